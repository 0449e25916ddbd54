//! Go's table of functions, `.gopclntab`, which survives stripping. It gives names, lines, inlined
//! calls and the size of each frame, from Go 1.16 on.

use crate::elf::{Elf, Section};
use crate::file::Bytes;

const FLAG_OUTERMOST: u8 = 1;
const FLAG_SWITCHES_STACK: u8 = 2;
const PCDATA_INLINE_INDEX: usize = 2;
const FUNCDATA_INLINE_TREE: usize = 3;
const DEEPEST_INLINING: usize = 256;

/// Each layout is named for the release that brought it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd)]
enum Layout {
    Go116,
    Go118,
    Go120,
}

#[derive(Debug, Clone)]
pub struct GoTable {
    layout: Layout,
    /// Instruction addresses are multiples of this.
    quantum: u64,
    count: usize,
    text: u64,
    names: Bytes,
    units: Bytes,
    files: Bytes,
    values: Bytes,
    functions: Bytes,
    /// What the offsets of inline trees count from.
    function_data: Option<Bytes>,
}

#[derive(Debug, Clone, Copy)]
pub struct GoFunction<'a> {
    table: &'a GoTable,
    pub address: u64,
    pub size: u64,
    /// The function's record, past its address.
    record: &'a [u8],
}

/// A function that is running at an address, and where in its source.
#[derive(Debug, Clone, Copy)]
pub struct GoCall<'a> {
    pub name: &'a [u8],
    pub source: Option<(&'a [u8], u32)>,
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn word_at(bytes: &[u8], index: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(index * 8..)?.first_chunk()?))
}

impl GoTable {
    /// `None` unless the file is a 64-bit Go program.
    pub fn new(elf: &Elf) -> Option<Self> {
        let named = elf
            .section(".gopclntab")
            .or_else(|| elf.section(".data.rel.ro.gopclntab"));
        if let Some(section) = named {
            return Self::parse(elf, &section);
        }
        // An external linker merges the table into its neighbours.
        elf.section(".go.buildinfo")?;
        let Section { address, bytes } = elf.section(".data.rel.ro")?;
        let mut headers = memchr::memmem::find_iter(&bytes, b"\xff\xff\xff\0\0").take(64);
        headers.find_map(|found| {
            let start = found.checked_sub(1)? as u64;
            let bytes = bytes.slice(start, bytes.len() as u64 - start)?;
            Self::parse(
                elf,
                &Section {
                    address: address.wrapping_add(start),
                    bytes,
                },
            )
        })
    }

    fn parse(elf: &Elf, section: &Section) -> Option<Self> {
        let bytes = &section.bytes;
        let (layout, first_offset) = match bytes.first_chunk()? {
            [0xfa, 0xff, 0xff, 0xff, 0, 0, 1 | 2 | 4, 8] => (Layout::Go116, 3),
            [0xf0, 0xff, 0xff, 0xff, 0, 0, 1 | 2 | 4, 8] => (Layout::Go118, 4),
            [0xf1, 0xff, 0xff, 0xff, 0, 0, 1 | 2 | 4, 8] => (Layout::Go120, 4),
            _ => return None,
        };
        let part = |index| {
            let offset = word_at(bytes, first_offset + index)?;
            bytes.slice(offset, (bytes.len() as u64).checked_sub(offset)?)
        };
        let module = module_data(elf, section.address, word_at(bytes, first_offset)?);
        let text = || {
            const MODULE_TEXT: usize = 22;
            let in_header = word_at(bytes, 3).filter(|&text| text != 0);
            let in_module = || word_at(module.as_ref()?, MODULE_TEXT);
            in_header
                .or_else(in_module)
                .or_else(|| Some(elf.section(".text")?.address))
        };
        let mut table = Self {
            layout,
            quantum: bytes[6].into(),
            count: (word_at(bytes, 1)? as usize).min(bytes.len() / 8),
            text: if layout == Layout::Go116 { 0 } else { text()? },
            names: part(0)?,
            units: part(1)?,
            files: part(2)?,
            values: part(3)?,
            functions: part(4)?,
            function_data: None,
        };
        if layout > Layout::Go116 {
            table.function_data = module.and_then(|module| table.find_function_data(elf, &module));
        }
        Some(table)
    }

    /// The field moves from release to release. The right one makes every inline tree that we try
    /// start with the name of a function.
    fn find_function_data(&self, elf: &Elf, module: &[u8]) -> Option<Bytes> {
        let trees = self
            .functions()
            .filter_map(|function| function.inline_tree());
        let trees: Vec<_> = trees.take(32).collect();
        let is_name = |offset: usize| {
            offset > 0 && matches!(self.names.get(offset - 1..=offset), Some([0, 1..=255]))
        };
        let mut candidates = (38..46).filter_map(|index| elf.loaded_at(word_at(module, index)?));
        candidates.find(|data| {
            let name = |&tree| self.inlined_call(data, tree, 0);
            trees
                .iter()
                .all(|tree| name(tree).is_some_and(|(name, _)| is_name(name)))
        })
    }

    /// The offset of an inlined function's name, and that of the instruction that called it.
    fn inlined_call(&self, data: &[u8], tree: usize, index: usize) -> Option<(usize, u64)> {
        let name = match self.layout {
            Layout::Go120 => tree + index * 16 + 4,
            _ => tree + index * 20 + 12,
        };
        Some((u32_at(data, name)? as usize, u32_at(data, name + 4)?.into()))
    }

    /// A function's address, and the offset of its record past the address there.
    fn entry(&self, index: usize) -> Option<(u64, usize)> {
        let table = &self.functions;
        if self.layout == Layout::Go116 {
            let record = word_at(table, index * 2 + 1).unwrap_or(0) as u32;
            return Some((word_at(table, index * 2)?, record as usize + 8));
        }
        let address = self.text.wrapping_add(u32_at(table, index * 8)?.into());
        Some((
            address,
            u32_at(table, index * 8 + 4).unwrap_or(0) as usize + 4,
        ))
    }

    fn function(&self, index: usize) -> Option<GoFunction<'_>> {
        let (address, record) = self.entry(index)?;
        Some(GoFunction {
            table: self,
            address,
            size: self.entry(index + 1)?.0.checked_sub(address)?,
            record: self.functions.get(record..)?,
        })
    }

    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'_>> {
        (0..self.count).filter_map(|index| self.function(index))
    }

    /// The function that holds an address as linked.
    pub fn find(&self, address: u64) -> Option<GoFunction<'_>> {
        let (mut low, mut high) = (0, self.count);
        while high - low > 1 {
            let middle = low.midpoint(high);
            *(if self.entry(middle)?.0 <= address {
                &mut low
            } else {
                &mut high
            }) = middle;
        }
        self.function(low)
            .filter(|function| address.wrapping_sub(function.address) < function.size)
    }
}

/// The runtime's description of the program, which starts with pointers to the table and its names.
fn module_data(elf: &Elf, table: u64, names_offset: u64) -> Option<Bytes> {
    let start = [table, table.wrapping_add(names_offset)]
        .map(u64::to_le_bytes)
        .concat();
    [".go.module", ".noptrdata"].into_iter().find_map(|name| {
        let bytes = elf.section(name)?.bytes;
        let offset = memchr::memmem::find(&bytes, &start)?;
        bytes.slice(offset as u64, (bytes.len() - offset) as u64)
    })
}

impl<'a> GoFunction<'a> {
    fn field(&self, index: usize) -> Option<usize> {
        u32_at(self.record, index * 4).map(|value| value as usize)
    }

    /// The field that holds the flags and the count of data, and is the last of the fixed ones.
    fn last_field(&self) -> usize {
        if self.table.layout == Layout::Go120 {
            9
        } else {
            8
        }
    }

    fn has_flag(&self, flag: u8) -> bool {
        self.field(self.last_field())
            .is_some_and(|field| (field >> 8) as u8 & flag != 0)
    }

    pub fn name(&self) -> &'a [u8] {
        self.field(0)
            .and_then(|offset| self.table.names.text_at(offset))
            .unwrap_or_default()
    }

    /// Whether a stack starts here. The scheduler's does at the last two, which drop their caller.
    pub fn is_outermost(&self) -> bool {
        // Go's own unwinder stops at a signal frame. Ours goes through.
        (self.has_flag(FLAG_OUTERMOST) && !self.name().starts_with(b"runtime.sigtramp"))
            || matches!(
                self.name(),
                b"runtime.goexit" | b"runtime.mcall" | b"runtime.morestack"
            )
    }

    pub fn switches_stack(&self) -> bool {
        self.has_flag(FLAG_SWITCHES_STACK)
    }

    /// How far the stack pointer has moved since the function's entry.
    pub fn frame_size(&self, address: u64) -> Option<usize> {
        self.value(self.field(3)?, address)
    }

    /// The calls in progress at `address`, innermost first. The last is this function.
    pub fn calls(&self, mut address: u64) -> Vec<GoCall<'a>> {
        let mut calls = Vec::new();
        while calls.len() < DEEPEST_INLINING
            && let Some((name, caller)) = self.inlined_at(address)
        {
            calls.push(GoCall {
                name,
                source: self.source(address),
            });
            address = caller;
        }
        calls.push(GoCall {
            name: self.name(),
            source: self.source(address),
        });
        calls
    }

    fn source(&self, address: u64) -> Option<(&'a [u8], u32)> {
        let file = self.field(7)? + self.value(self.field(4)?, address)?;
        let name = self
            .table
            .files
            .text_at(u32_at(&self.table.units, file * 4)? as usize)?;
        Some((name, self.value(self.field(5)?, address)? as u32))
    }

    fn inline_tree(&self) -> Option<usize> {
        let data_count = self.field(self.last_field())? >> 24;
        let tree = self.field(self.last_field() + 1 + self.field(6)? + FUNCDATA_INLINE_TREE)?;
        (FUNCDATA_INLINE_TREE < data_count && tree != u32::MAX as usize).then_some(tree)
    }

    fn inlined_at(&self, address: u64) -> Option<(&'a [u8], u64)> {
        self.field(6).filter(|&count| PCDATA_INLINE_INDEX < count)?;
        let index = self.value(
            self.field(self.last_field() + 1 + PCDATA_INLINE_INDEX)?,
            address,
        )?;
        let data = self.table.function_data.as_ref()?;
        let (name, caller) = self.table.inlined_call(data, self.inline_tree()?, index)?;
        Some((
            self.table.names.text_at(name)?,
            self.address.wrapping_add(caller),
        ))
    }

    /// Looks `address` up in a run of pairs: a change in the value, and how many instructions
    /// have it. `None` for a negative value.
    fn value(&self, offset: usize, address: u64) -> Option<usize> {
        const LONGEST_RUN: usize = 1 << 20;
        let run = self.table.values.get(offset..).filter(|_| offset != 0)?;
        let mut run =
            gimli::EndianSlice::new(&run[..run.len().min(LONGEST_RUN)], gimli::LittleEndian);
        let (mut value, mut end) = (-1i32, self.address);
        loop {
            let change = gimli::leb128::read::unsigned(&mut run).ok()? as u32;
            if change == 0 && end != self.address {
                return None;
            }
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let instructions = gimli::leb128::read::unsigned(&mut run).ok()?;
            end = end.checked_add(instructions.checked_mul(self.table.quantum)?)?;
            if address < end {
                return value.try_into().ok();
            }
        }
    }
}
