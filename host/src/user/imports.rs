//! The slots that the loader fills with the addresses of functions.

use foldhash::HashMap;
use object::elf;
use object::read::elf::{Rela, SectionHeader, Sym};
use sonde_stacks::elf::Elf;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Import {
    Named {
        name: String,
        /// Its version is one of glibc's.
        is_from_libc: bool,
    },
    /// One of the file's own functions, which a resolver picks.
    Picked,
}

/// By the address of the slot. Those that the program can change are left out.
pub fn read(elf: &Elf) -> Option<HashMap<u64, Import>> {
    let object::File::Elf64(file) = elf.object()? else {
        return None;
    };
    let (endian, data, sections) = (file.endian(), file.data(), file.elf_section_table());
    let symbols = file.elf_dynamic_symbol_table();
    let versions = sections.versions(endian, data).ok().flatten();
    let room = std::cell::Cell::new(elf.bytes().most_expanded());
    let named = |index| {
        let name = symbols.symbol(index).ok()?.name(endian, symbols.strings());
        room.update(|room| room.saturating_sub(name.map_or(room, |it| it.len() as u64)));
        let version = versions.as_ref().and_then(|table| {
            let version = table
                .version(table.version_index(endian, index).index())
                .ok()??;
            Some(version.name())
        });
        Some(Import::Named {
            name: String::from_utf8_lossy(name.ok()?).into(),
            is_from_libc: version.is_some_and(|version| version.starts_with(b"GLIBC_")),
        })
    };
    let tables = sections.iter().filter_map(|it| it.rela(endian, data).ok()?);
    // Tables can overlap, and any number of entries can share one long name.
    let entries = tables.flat_map(|(table, _)| table).take(elf.bytes().len());
    let entries = entries.take_while(|_| room.get() > 0);
    let imports = entries.filter_map(|entry| {
        let import = match entry.r_type(endian, false) {
            elf::R_X86_64_IRELATIVE | elf::R_AARCH64_IRELATIVE => Import::Picked,
            elf::R_X86_64_JUMP_SLOT
            | elf::R_X86_64_GLOB_DAT
            | elf::R_AARCH64_JUMP_SLOT
            | elf::R_AARCH64_GLOB_DAT => named(entry.symbol(endian, false)?)?,
            _ => return None,
        };
        Some((entry.r_offset(endian), import))
    });
    Some(imports.collect())
}
