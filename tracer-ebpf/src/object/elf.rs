//! An object as an ELF file, laid out as libbpf and other loaders expect it from a C compiler.

use std::collections::BTreeMap;

use libbpf_rs::libbpf_sys as sys;
use object::write::{self, Relocation, SectionId, Symbol, SymbolId, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, RelocationFlags, SectionKind, SymbolFlags};
use object::{SymbolKind, SymbolScope, elf};
use sonde_dsl::engine::{EngineError, Result};

use super::{Btf, CodeInfo, FunctionRef, Global, MapRef, MapSpec, Object, Reference, identifier};
use crate::asm::Linkage;

/// The functions of one section, each with its first instruction.
type Layout = Vec<(u32, FunctionRef)>;

struct Writer<'a> {
    object: &'a Object,
    file: write::Object<'static>,
    btf: Btf,
}

impl Object {
    /// The first word of each of `initial` starts with its value, and not as zero.
    pub fn to_elf(&self, initial: &[(Global, u64)]) -> Result<Vec<u8>> {
        let file = write::Object::new(BinaryFormat::Elf, Architecture::Bpf, Endianness::Little);
        let mut writer = Writer {
            object: self,
            file,
            btf: Btf::new(),
        };
        let maps = writer.maps(initial)?;
        let info = writer.code(&maps)?;
        writer.section(
            "license",
            SectionKind::Data,
            &[self.license.as_bytes(), &[0]].concat(),
        );
        let extension = writer.extension(&info);
        writer.section(".BTF", SectionKind::Other, &writer.btf.to_bytes());
        writer.section(".BTF.ext", SectionKind::Other, &extension);
        writer.file.write().map_err(failed)
    }
}

fn failed(error: write::Error) -> EngineError {
    EngineError::new(format!("Cannot write the ELF object: {error}"))
}

impl Writer<'_> {
    fn section(&mut self, name: &str, kind: SectionKind, bytes: &[u8]) -> SectionId {
        let section = self.file.add_section(Vec::new(), name.into(), kind);
        self.file.append_section_data(section, bytes, 8);
        section
    }

    fn symbol(
        &mut self,
        name: &str,
        kind: SymbolKind,
        global: bool,
        section: SectionId,
        [value, size]: [u32; 2],
    ) -> SymbolId {
        self.file.add_symbol(Symbol {
            name: name.into(),
            value: value.into(),
            size: size.into(),
            kind,
            scope: if global {
                SymbolScope::Dynamic
            } else {
                SymbolScope::Compilation
            },
            weak: false,
            section: SymbolSection::Section(section),
            flags: SymbolFlags::None,
        })
    }

    /// A section of variables, given by name, type and size.
    fn variables(
        &mut self,
        section: &str,
        kind: SectionKind,
        bytes: &[u8],
        variables: &[(String, u32, u32)],
    ) -> Vec<SymbolId> {
        let (id, mut offset) = (self.section(section, kind, bytes), 0);
        let (mut symbols, mut members) = (Vec::new(), Vec::new());
        for (name, ty, size) in variables {
            let variable = self.btf.add(
                name,
                sys::BTF_KIND_VAR,
                0,
                *ty,
                &[sys::BTF_VAR_GLOBAL_ALLOCATED],
            );
            members.extend([variable, offset, *size]);
            symbols.push(self.symbol(name, SymbolKind::Data, true, id, [offset, *size]));
            offset += size;
        }
        self.btf.add(
            section,
            sys::BTF_KIND_DATASEC,
            variables.len() as u32,
            offset,
            &members,
        );
        symbols
    }

    /// The symbol of each map. One whose value is addressed directly becomes a data section.
    fn maps(&mut self, initial: &[(Global, u64)]) -> Result<Vec<SymbolId>> {
        let references = || {
            self.object
                .functions
                .iter()
                .flat_map(|function| &function.references)
        };
        let (mut direct, mut looked_up) = (vec![false; self.object.maps.len()], Vec::new());
        for &(_, reference) in references() {
            match reference {
                Reference::Value(map, _) => direct[map.0 as usize] = true,
                Reference::Map(map) => looked_up.push(map),
                _ => {}
            }
        }
        if looked_up.iter().any(|map| direct[map.0 as usize]) {
            return Err(EngineError::new(
                "An ELF object cannot both look up a map and address its value",
            ));
        }

        let (mut symbols, mut definitions) = (Vec::new(), Vec::new());
        for ((map, spec), direct) in (0..).map(MapRef).zip(&self.object.maps).zip(direct) {
            let name = format!(
                "{}_{}",
                identifier(&spec.name).trim_start_matches('_'),
                map.0
            );
            let name = identifier(&name);
            if !direct {
                let (ty, size) = self.definition(spec);
                definitions.push((name, ty, size));
                symbols.push(None);
                continue;
            }
            let mut bytes = vec![0; spec.value_size as usize];
            for (global, value) in initial.iter().filter(|(global, _)| global.map == map) {
                bytes[global.offset as usize..][..8].copy_from_slice(&value.to_le_bytes());
            }
            let (section, kind, bytes) = match Some(map) {
                map if map == self.object.constants => (
                    ".rodata".into(),
                    SectionKind::ReadOnlyData,
                    &self.object.constant_bytes,
                ),
                map if map == self.object.globals => (".data".into(), SectionKind::Data, &bytes),
                _ => (format!(".data.{name}"), SectionKind::Data, &bytes),
            };
            let variable = (name, self.btf.bytes(spec.value_size), spec.value_size);
            symbols.push(self.variables(&section, kind, bytes, &[variable]).pop());
        }

        let zeros = vec![0; definitions.iter().map(|(.., size)| *size as usize).sum()];
        let mut defined = match definitions.is_empty() {
            true => Vec::new().into_iter(),
            false => self
                .variables(".maps", SectionKind::Data, &zeros, &definitions)
                .into_iter(),
        };
        Ok(symbols
            .into_iter()
            .filter_map(|symbol| symbol.or_else(|| defined.next()))
            .collect())
    }

    /// The struct that defines a map, and its size. A number is written as the length of an array
    /// that a member points to.
    fn definition(&mut self, spec: &MapSpec) -> (u32, u32) {
        let mut numbers = vec![
            ("type", spec.kind),
            ("max_entries", spec.entries),
            ("map_flags", spec.flags),
        ];
        let mut targets = Vec::new();
        if spec.needs_types() {
            targets.extend([
                ("key", Btf::INT),
                ("value", self.btf.bytes(spec.value_size)),
            ]);
        } else {
            numbers.extend([("key_size", spec.key_size), ("value_size", spec.value_size)]);
        }
        targets.extend(
            numbers
                .into_iter()
                .map(|(name, number)| (name, self.btf.array(Btf::INT, number))),
        );
        let mut members: Vec<_> = targets
            .iter()
            .map(|&(name, target)| (name, self.btf.pointer(target)))
            .collect();
        let size = 8 * members.len() as u32;
        if let Some(inner) = &spec.inner {
            let (inner, _) = self.definition(inner);
            let pointer = self.btf.pointer(inner);
            members.push(("values", self.btf.array(pointer, 0)));
        }
        let described = (0..)
            .zip(&members)
            .flat_map(|(index, &(name, ty))| [self.btf.string(name), ty, 64 * index]);
        let words: Vec<u32> = described.collect();
        (
            self.btf
                .add("", sys::BTF_KIND_STRUCT, members.len() as u32, size, &words),
            size,
        )
    }

    /// Writes each program in its own section, and what they call in `.text`.
    fn code(&mut self, maps: &[SymbolId]) -> Result<Vec<(u32, CodeInfo)>> {
        let object = self.object;
        let (mut layouts, mut starts) = (BTreeMap::<&str, (Layout, u32)>::new(), Vec::new());
        for (reference, function) in (0..).map(FunctionRef).zip(&object.functions) {
            let (layout, end) = layouts
                .entry(function.section.as_deref().unwrap_or(".text"))
                .or_default();
            layout.push((*end, reference));
            starts.push(*end as i32);
            *end += function.insns.len() as u32;
        }
        let text = self
            .file
            .add_section(Vec::new(), ".text".into(), SectionKind::Text);
        let text_symbol = self.file.section_symbol(text);

        let mut info = Vec::new();
        for (name, (layout, _)) in layouts {
            let section = if name == ".text" {
                text
            } else {
                self.section(name, SectionKind::Text, &[])
            };
            for &(start, reference) in &layout {
                let function = object.function(reference);
                let (mut insns, mut relocations) = (function.insns.clone(), Vec::new());
                for &(at, target) in &function.references {
                    let (r_type, symbol, immediate) = match target {
                        Reference::Map(map) => (elf::R_BPF_64_64, Some(maps[map.0 as usize]), 0),
                        Reference::Value(map, offset) => {
                            (elf::R_BPF_64_64, Some(maps[map.0 as usize]), offset)
                        }
                        Reference::Callback(callee) => (
                            elf::R_BPF_64_64,
                            Some(text_symbol),
                            8 * starts[callee.0 as usize],
                        ),
                        Reference::Call(callee) => (
                            elf::R_BPF_64_32,
                            Some(text_symbol),
                            starts[callee.0 as usize] - 1,
                        ),
                        // Like the offsets of fields, its id holds for this kernel only.
                        Reference::Kernel(kfunc) => (elf::R_BPF_64_32, None, kfunc.btf_id as i32),
                    };
                    let insn = &mut insns[at as usize];
                    insn.immediate = immediate;
                    insn.src = if r_type == elf::R_BPF_64_32 {
                        target.pseudo_register()
                    } else {
                        0
                    };
                    let (offset, flags) =
                        (8 * u64::from(start + at), RelocationFlags::Elf { r_type });
                    relocations.extend(symbol.map(|symbol| Relocation {
                        offset,
                        symbol,
                        addend: 0,
                        flags,
                    }));
                }
                let bytes: Vec<u8> = insns.into_iter().flat_map(|insn| insn.to_bytes()).collect();
                self.file.append_section_data(section, &bytes, 8);
                let (global, extent) = (
                    function.linkage == Linkage::Global,
                    [8 * start, bytes.len() as u32],
                );
                self.symbol(
                    &object.symbol(reference),
                    SymbolKind::Text,
                    global,
                    section,
                    extent,
                );
                for relocation in relocations {
                    self.file
                        .add_relocation(section, relocation)
                        .map_err(failed)?;
                }
            }
            info.push((
                self.btf.string(name),
                self.btf.describe(object, &layout, true),
            ));
        }
        Ok(info)
    }

    /// The `.BTF.ext` section, in which instructions are counted in bytes.
    fn extension(&self, sections: &[(u32, CodeInfo)]) -> Vec<u8> {
        let mut functions = vec![size_of::<sys::bpf_func_info>() as u32];
        let mut lines = vec![size_of::<sys::bpf_line_info>() as u32];
        for (name, info) in sections {
            functions.extend([*name, info.functions.len() as u32]);
            functions.extend(
                info.functions
                    .iter()
                    .flat_map(|f| [8 * f.insn_off, f.type_id]),
            );
            lines.extend([*name, info.lines.len() as u32]);
            lines.extend(
                info.lines
                    .iter()
                    .flat_map(|l| [8 * l.insn_off, l.file_name_off, l.line_off, l.line_col]),
            );
        }
        let [functions_size, lines_size] = [&functions, &lines].map(|words| 4 * words.len() as u32);
        let header = vec![
            Btf::MAGIC_AND_VERSION,
            32,
            0,
            functions_size,
            functions_size,
            lines_size,
            0,
            0,
        ];
        [header, functions, lines]
            .concat()
            .into_iter()
            .flat_map(u32::to_le_bytes)
            .collect()
    }
}
