//! One ELF file: its functions, its USDT probes and its debug information, each read on first use.

use std::cell::OnceCell;
use std::path::PathBuf;

use foldhash::HashMap;
use object::{Endianness, Object, ObjectKind, ObjectSymbol, elf};
use sonde_dsl::host::UserSymbol;
use sonde_dsl::probe::UserSite;
use sonde_stacks::debuginfo::DebugSearch;
use sonde_stacks::elf::{Elf, Segment};
use sonde_stacks::file::Bytes;
use sonde_stacks::go::GoTable;
use sonde_stacks::unwind::FrameTables;

use super::functions::{Function, Functions};
use super::imports::{self, Import};
use super::notes::{self, Note};
use super::{Located, zip};
use crate::Settings;
use crate::arch::transfer::{Kind, Lead, Transfer};
use crate::arch::{self, Code};
use crate::dwarf::DebugInfo;
use crate::names::describe;

pub struct Binary {
    file: Located,
    /// Its name and offset, if it is in an archive.
    member: Option<(String, u64)>,
    /// Among the files that have been opened.
    pub index: usize,
    /// The indices of the files that share a process with it.
    pub neighbours: OnceCell<Vec<usize>>,
    pub entry_point: u64,
    elf: Elf,
    segments: Vec<Segment>,
    debug_directories: Vec<PathBuf>,
    debug_file: OnceCell<Option<Elf>>,
    debug_info: OnceCell<Option<DebugInfo>>,
    own_functions: OnceCell<Functions>,
    all_functions: OnceCell<Functions>,
    go: OnceCell<Option<GoTable>>,
    notes: OnceCell<Vec<Note>>,
    unwinds: OnceCell<bool>,
    holds_libc: OnceCell<bool>,
    frames: OnceCell<FrameTables>,
    imports: OnceCell<HashMap<u64, Import>>,
}

impl Binary {
    /// The error completes a sentence about the file.
    pub fn open(
        file: Located,
        member: Option<&str>,
        index: usize,
        settings: &Settings,
    ) -> Result<Self, String> {
        let bytes = file.open().and_then(|file| Bytes::map(&file));
        let mut bytes = bytes.map_err(|error| format!("cannot be read: {}", describe(&error)))?;
        let mut start = 0;
        if let Some(member) = member {
            let (offset, size) = zip::find_member(&bytes, member)?;
            (bytes, start) = (bytes.slice(offset, size).ok_or("is cut off")?, offset);
        }
        let elf = Elf::from_bytes(bytes).map_err(|_| "is not an ELF file")?;
        let kind = elf
            .object()
            .map(|object| (object.architecture(), object.kind()));
        if !matches!(
            kind,
            Some((arch::ELF, ObjectKind::Executable | ObjectKind::Dynamic))
        ) {
            return Err("is not a 64-bit program or library for this machine".into());
        }
        // A relative directory may also be meant from the file's own.
        let beside = file.path.parent().unwrap_or(&file.path);
        let directories = settings.debug_directories.iter();
        Ok(Self {
            debug_directories: directories
                .flat_map(|dir| [beside.join(dir), dir.clone()])
                .collect(),
            file,
            member: member.map(|member| (member.into(), start)),
            index,
            neighbours: OnceCell::new(),
            entry_point: elf.object().map_or(0, |object| object.entry()),
            segments: elf.segments(),
            elf,
            debug_file: OnceCell::new(),
            debug_info: OnceCell::new(),
            own_functions: OnceCell::new(),
            all_functions: OnceCell::new(),
            go: OnceCell::new(),
            notes: OnceCell::new(),
            unwinds: OnceCell::new(),
            holds_libc: OnceCell::new(),
            frames: OnceCell::new(),
            imports: OnceCell::new(),
        })
    }

    pub fn is(&self, file: &Located, member: Option<&str>) -> bool {
        self.file.identity == file.identity
            && self.member.as_ref().map(|(name, _)| &**name) == member
    }

    pub fn holds(&self, site: &UserSite) -> bool {
        self.file.attach_path.get() == Some(&site.path)
            && self.file_offset(site.address) == Some(site.file_offset)
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        let start = self.member.as_ref().map_or(0, |(_, start)| *start);
        let segment = self.segment(address)?;
        segment
            .file_offset
            .checked_add(address - segment.address)?
            .checked_add(start)
    }

    fn segment(&self, address: u64) -> Option<&Segment> {
        self.segments
            .iter()
            .find(|segment| address.wrapping_sub(segment.address) < segment.size)
    }

    /// `None` unless `address` is in the file's code.
    pub fn site(&self, address: u64) -> Option<UserSite> {
        self.segment(address).filter(|segment| segment.executable)?;
        Some(UserSite {
            path: self.file.attach_path(),
            file_offset: self.file_offset(address)?,
            address,
            semaphore: None,
            on_return: false,
            cheaper_after: 0,
            tail: None,
        })
    }

    pub fn code(&self, function: &Function) -> Code<'_> {
        let address = function.address;
        let bytes = self.segment(address).and_then(|segment| {
            let start = segment.file_offset.checked_add(address - segment.address)?;
            self.elf
                .bytes()
                .get(start as usize..)?
                .get(..function.size as usize)
        });
        Code {
            bytes: bytes.unwrap_or_default(),
            address,
        }
    }

    fn frames(&self) -> &FrameTables {
        self.frames.get_or_init(|| FrameTables::new(&self.elf))
    }

    /// `None` where no table describes the stack.
    pub fn has_frame_at(&self, address: u64) -> Option<bool> {
        self.frames().has_frame_at(address)
    }

    /// The function or fragment that holds an address, with no name, so also in a stripped file.
    pub fn code_around(&self, address: u64) -> Option<Function> {
        match self.frames().function(address) {
            Some(range) => Some(Function::nameless(
                range.start,
                range.end.checked_sub(range.start)?,
            )),
            None => self.function_at(address).cloned(),
        }
    }

    /// Leaves out the computed jumps that cannot be tail calls. `None` if it cannot be decoded.
    pub fn transfers(&self, function: &Function) -> Option<Vec<Transfer>> {
        let code = match function.size {
            0 => self.code(&self.code_around(function.address)?),
            _ => self.code(function),
        };
        let mut transfers = code.transfers().filter(|_| !code.bytes.is_empty())?;
        transfers.retain(|Transfer { at, kind }| {
            *kind != Kind::Jump(Lead::Computed) || self.has_frame_at(*at) != Some(true)
        });
        Some(transfers)
    }

    pub fn stub_slot(&self, address: u64) -> Option<u64> {
        const LONGEST_STUB: u64 = 24;
        self.code(&Function::nameless(address, LONGEST_STUB))
            .stub_slot()
    }

    pub fn import(&self, slot: u64) -> Option<&Import> {
        let read = || imports::read(&self.elf).unwrap_or_default();
        self.imports.get_or_init(read).get(&slot)
    }

    pub fn exports(&self, name: &str) -> bool {
        self.elf.export(name).is_some()
    }

    /// Whether it is that library, or a static program.
    pub fn holds_the_c_library(&self) -> bool {
        let look = || self.elf.symbol("__libc_start_main").is_some();
        *self.holds_libc.get_or_init(look)
    }

    pub fn is_program(&self) -> bool {
        let is_fixed = (self.elf.object()).is_some_and(|it| it.kind() == ObjectKind::Executable);
        is_fixed || (self.elf.has_section(".interp") && !self.exports("__libc_start_main"))
    }

    pub fn path(&self) -> &std::path::Path {
        &self.file.path
    }

    /// The functions that a resolver picks from, each under the resolver's name.
    pub fn implementations(&self, resolver: &Function) -> Vec<Function> {
        // A resolver also takes the address of data, which may share a segment with code.
        let text = self.elf.section(".text");
        let is_code = |address: &u64| {
            text.as_ref()
                .is_some_and(|text| address.wrapping_sub(text.address) < text.bytes.len() as u64)
        };
        let implementation = |address| Function {
            name: resolver.name.clone(),
            address,
            size: self.function_at(address).map_or(0, |found| found.size),
            is_resolver: false,
        };
        let code = self.code(resolver);
        let found = code.addresses_taken().filter(is_code).map(implementation);
        Functions::new(found.collect()).to_vec()
    }

    /// Whether a C++ exception or a Rust panic may pass through its functions.
    pub fn has_exception_tables(&self) -> bool {
        *self.unwinds.get_or_init(|| {
            self.elf.has_section(".gcc_except_table") && {
                let is_personality = |name: &str| {
                    name.contains("__gxx_personality") || name.contains("rust_eh_personality")
                };
                let mut found = false;
                each_symbol(&self.elf, |name, _| found |= is_personality(name));
                found
            }
        })
    }

    pub fn notes(&self) -> &[Note] {
        self.notes.get_or_init(|| notes::read(&self.elf))
    }

    pub fn go(&self) -> Option<&GoTable> {
        self.go.get_or_init(|| GoTable::new(&self.elf)).as_ref()
    }

    fn search(&self) -> DebugSearch {
        DebugSearch::new(self.debug_directories.clone())
    }

    fn debug_file(&self) -> Option<&Elf> {
        let find = || {
            let path = std::fs::canonicalize(&self.file.path)
                .ok()
                .filter(|_| self.file.root.is_ours());
            self.search().find(
                &self.elf,
                path.as_ref().unwrap_or(&self.file.path),
                &self.file.root,
            )
        };
        self.debug_file
            .get_or_init(|| find().or_else(|| self.named_debug_file()))
            .as_ref()
    }

    /// `NAME.debug` in a directory that the user gave, for a file that has no debug link.
    fn named_debug_file(&self) -> Option<Elf> {
        let name = self.file.path.with_added_extension("debug");
        let name = name.file_name()?;
        let mut files = self
            .debug_directories
            .iter()
            .filter_map(|dir| Elf::open(&dir.join(name)).ok());
        files.find(|debug| debug.build_id() == self.elf.build_id())
    }

    pub fn debug_info(&self) -> Option<&DebugInfo> {
        let read = || {
            let has_info = |elf: &&Elf| elf.has_section(".debug_info");
            let elf = Some(&self.elf)
                .filter(has_info)
                .or_else(|| self.debug_file().filter(has_info))?;
            let supplement = self.search().find_supplement(elf, &self.file.root);
            DebugInfo::new(elf, supplement.as_ref(), &self.file, self.index)
        };
        self.debug_info.get_or_init(read).as_ref()
    }

    /// The functions that the file itself names, by name.
    pub fn own_functions(&self) -> &Functions {
        self.own_functions.get_or_init(|| {
            let mut functions = functions(&self.elf);
            // Go's own table survives stripping.
            let go = self.go().filter(|_| !self.elf.has_section(".symtab"));
            functions.extend(
                go.iter()
                    .flat_map(|table| table.functions())
                    .map(|function| Function {
                        name: String::from_utf8_lossy(function.name()).into_owned(),
                        address: function.address,
                        size: function.size,
                        is_resolver: false,
                    }),
            );
            Functions::new(functions)
        })
    }

    /// With those that were stripped into a debug file.
    pub fn all_functions(&self) -> &Functions {
        if self.elf.has_section(".symtab") {
            return self.own_functions();
        }
        self.all_functions.get_or_init(|| {
            let debug = self
                .debug_file()
                .cloned()
                .or_else(|| self.elf.mini_debug_info());
            let mut all = debug.as_ref().map(functions).unwrap_or_default();
            all.extend_from_slice(self.own_functions());
            Functions::new(all)
        })
    }

    /// Several source files may each have a function of one name.
    pub fn functions_named(&self, name: &str) -> &[Function] {
        match self.own_functions().named(name) {
            [] => self.all_functions().named(name),
            found => found,
        }
    }

    pub fn function_at(&self, address: u64) -> Option<&Function> {
        (self.own_functions().at(address)).or_else(|| self.all_functions().at(address))
    }

    /// A symbol of any type.
    pub fn symbol(&self, wanted: &str) -> Option<UserSymbol> {
        let relocated = self.elf.object()?.kind() == ObjectKind::Dynamic;
        let find = |elf: &Elf| {
            let mut found = None;
            each_symbol(elf, |name, symbol| {
                if name == wanted && !symbol.is_undefined() {
                    found.get_or_insert(UserSymbol {
                        address: symbol.address(),
                        size: symbol.size(),
                        relocated,
                    });
                }
            });
            found
        };
        find(&self.elf).or_else(|| find(self.debug_file()?))
    }
}

type Symbol<'a, 'b> = object::read::elf::ElfSymbol64<'a, 'b, Endianness>;

/// Leaves out the old versions of a library's symbols, which mostly call the current ones.
fn each_symbol(elf: &Elf, mut visit: impl FnMut(&str, &Symbol<'_, '_>)) {
    let Some(object::File::Elf64(file)) = elf.object() else {
        return;
    };
    let versions = file
        .elf_section_table()
        .versions(file.endian(), file.data())
        .ok()
        .flatten();
    let is_current = |symbol: &Symbol<'_, '_>| {
        versions.as_ref().is_none_or(|table| {
            !table
                .version_index(file.endian(), symbol.index())
                .is_hidden()
        })
    };
    let exported = file.dynamic_symbols().filter(is_current);
    for (name, symbol) in elf.named(file.symbols().chain(exported)) {
        if let Ok(name) = str::from_utf8(name) {
            // A search for two characters would cost more than all the rest.
            let versioned = name.split_once('@');
            let current = versioned.filter(|(_, version)| version.starts_with('@'));
            visit(current.map_or(name, |(name, _)| name), &symbol);
        }
    }
}

fn functions(elf: &Elf) -> Vec<Function> {
    let mut functions = Vec::new();
    each_symbol(elf, |name, symbol| {
        let kind = symbol.elf_symbol().st_type();
        if matches!(kind, elf::STT_FUNC | elf::STT_GNU_IFUNC)
            && !symbol.is_undefined()
            && !name.is_empty()
        {
            functions.push(Function {
                name: name.into(),
                address: symbol.address(),
                size: symbol.size(),
                is_resolver: kind == elf::STT_GNU_IFUNC,
            });
        }
    });
    functions
}
