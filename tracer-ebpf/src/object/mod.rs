//! A plain description of everything to be loaded: maps, data, functions and programs.

mod btf;
mod elf;
mod function;
mod lines;
mod link;
mod listing;

use foldhash::HashMap;
use libbpf_rs::libbpf_sys as sys;

pub use btf::{Btf, CodeInfo};
pub use function::{Function, Insn, Reference, opcode};
pub use lines::Lines;
pub use link::Linked;

use crate::asm::{Base, Place};

/// A declared map. As an operand it is the map itself, for helpers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct MapRef(pub(crate) u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FunctionRef(pub(crate) u32);

/// A function of the kernel that programs may call, from [`crate::kernel_types::kfunc`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Kfunc {
    pub name: &'static str,
    pub btf_id: u32,
}

/// A map to create. Task storage gets the BTF that the kernel wants for it.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct MapSpec {
    /// Any text: it is cut down to what the kernel allows.
    pub name: String,
    /// A `BPF_MAP_TYPE_*`.
    pub kind: u32,
    pub key_size: u32,
    pub value_size: u32,
    pub entries: u32,
    /// `BPF_F_*`.
    pub flags: u32,
    /// For a map of maps: what the inner ones are like.
    pub inner: Option<Box<MapSpec>>,
    /// The map exists already, in this file.
    pub pinned_at: Option<std::path::PathBuf>,
}

impl MapSpec {
    pub fn new(name: &str, kind: u32, key_size: u32, value_size: u32, entries: u32) -> Self {
        Self {
            name: name.into(),
            kind,
            key_size,
            value_size,
            entries,
            ..Self::default()
        }
    }

    pub fn array(name: &str, value_size: u32, entries: u32) -> Self {
        Self::new(name, sys::BPF_MAP_TYPE_ARRAY, 4, value_size, entries)
    }

    /// Whether the kernel takes longer to make it than to start a thread.
    pub fn is_large(&self) -> bool {
        match self.kind {
            sys::BPF_MAP_TYPE_RINGBUF => self.entries >= 1 << 20,
            sys::BPF_MAP_TYPE_ARRAY => self.entries.saturating_mul(self.value_size) >= 1 << 20,
            _ => self.entries >= 1 << 14,
        }
    }

    /// Whether the kernel wants to be told the types of its keys and values.
    pub fn needs_types(&self) -> bool {
        self.kind == sys::BPF_MAP_TYPE_TASK_STORAGE
    }

    pub fn with_flags(self, flags: u32) -> Self {
        Self { flags, ..self }
    }
}

/// Words that start as zeros and that programs and user space both reach directly: the one through
/// [`Global::place`], the other through [`crate::load::Loaded::words`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Global {
    pub(crate) map: MapRef,
    pub(crate) offset: u32,
    pub(crate) bytes: u32,
}

impl Global {
    pub fn place(self) -> Place {
        Place::new(Base::Value(self.map), self.offset as i32)
    }
}

/// How to load a function as a program.
#[derive(Debug, Clone, Copy, Default)]
pub struct ProgramKind<'a> {
    /// A `BPF_PROG_TYPE_*`.
    pub program_type: u32,
    /// The expected attach type: a `BPF_TRACE_*`, or 0.
    pub attach_type: u32,
    /// `BPF_F_*`.
    pub flags: u32,
    /// The function, tracepoint or iterator that a tracing program is for.
    pub attach_btf_id: u32,
    /// The module's BTF or the BPF program that `attach_btf_id` is in, if not the kernel itself.
    pub attach_to: Option<std::os::fd::BorrowedFd<'a>>,
}

impl ProgramKind<'_> {
    pub fn new(program_type: u32) -> Self {
        Self {
            program_type,
            ..Self::default()
        }
    }
}

#[derive(Debug, Default)]
pub struct Object {
    pub(crate) maps: Vec<MapSpec>,
    pub(crate) functions: Vec<Function>,
    pub(crate) license: String,
    pub(crate) lines: Lines,
    pub(crate) globals: Option<MapRef>,
    pub(crate) constants: Option<MapRef>,
    pub(crate) constant_bytes: Vec<u8>,
    /// The programs that `fentry:bpf:NAME` can find. They are loaded with BTF, which has the name.
    pub(crate) public_names: HashMap<FunctionRef, String>,
    constant_offsets: HashMap<Box<[u8]>, u32>,
    named_globals: HashMap<&'static str, Global>,
    function_names: HashMap<String, FunctionRef>,
}

impl Object {
    pub fn map(&mut self, spec: MapSpec) -> MapRef {
        self.maps.push(spec);
        MapRef(self.maps.len() as u32 - 1)
    }

    /// The same map each time that an equal one is asked for.
    pub fn shared_map(&mut self, spec: MapSpec) -> MapRef {
        let known = self.maps.iter().position(|known| *known == spec);
        known.map_or_else(|| self.map(spec), |index| MapRef(index as u32))
    }

    /// For sizes that are known only once the code is written.
    pub fn map_mut(&mut self, map: MapRef) -> &mut MapSpec {
        &mut self.maps[map.0 as usize]
    }

    /// One of 64 bytes or more starts a cache line.
    pub fn global(&mut self, bytes: u32) -> Global {
        let spec = || MapSpec::array(".bss", 0, 1).with_flags(sys::BPF_F_MMAPABLE);
        let map = self.globals.unwrap_or_else(|| self.map(spec()));
        self.globals = Some(map);
        let (bytes, size) = (bytes.next_multiple_of(8), &mut self.map_mut(map).value_size);
        let offset = size.next_multiple_of(if bytes >= 64 { 64 } else { 8 });
        *size = offset + bytes.max(8);
        Global { map, offset, bytes }
    }

    /// The same global each time that `name` is asked for.
    pub fn named_global(&mut self, name: &'static str, bytes: u32) -> Global {
        let global = self.find_global(name).unwrap_or_else(|| self.global(bytes));
        self.named_globals.insert(name, global);
        global
    }

    pub fn find_global(&self, name: &str) -> Option<Global> {
        self.named_globals.get(name).copied()
    }

    /// Read-only bytes, aligned to 8 and followed by zeros up to a multiple of 8, at least one.
    pub fn constant(&mut self, bytes: &[u8]) -> Place {
        let spec = || MapSpec::array(".rodata", 0, 1).with_flags(sys::BPF_F_RDONLY_PROG);
        let map = self.constants.unwrap_or_else(|| self.map(spec()));
        self.constants = Some(map);
        let all = &mut self.constant_bytes;
        let offset = *self
            .constant_offsets
            .entry(bytes.into())
            .or_insert_with(|| {
                let offset = all.len();
                all.extend(bytes);
                all.resize((all.len() + 1).next_multiple_of(8), 0);
                offset as u32
            });
        self.map_mut(map).value_size = self.constant_bytes.len() as u32;
        Place::new(Base::Value(map), offset as i32)
    }

    pub fn add_function(&mut self, function: Function) -> FunctionRef {
        let reference = FunctionRef(self.functions.len() as u32);
        self.function_names.insert(function.name.clone(), reference);
        self.functions.push(function);
        reference
    }

    pub fn function(&self, function: FunctionRef) -> &Function {
        &self.functions[function.0 as usize]
    }

    /// A name for the function that no other has.
    pub fn symbol(&self, function: FunctionRef) -> String {
        if let Some(name) = self.public_names.get(&function) {
            return name.clone();
        }
        format!(
            "{}_{}",
            identifier(&self.function(function).name),
            function.0
        )
    }

    pub fn find_function(&self, name: &str) -> Option<FunctionRef> {
        self.function_names.get(name).copied()
    }
}

/// `name` as C, BTF and the kernel allow it.
pub fn identifier(name: &str) -> String {
    const LONGEST: usize = 100;
    let lead = (!name.starts_with(|c: char| !c.is_ascii_digit())).then_some('_');
    let rest = name
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
    lead.into_iter().chain(rest).take(LONGEST).collect()
}
