//! Call frame information: `.eh_frame`, and `.debug_frame` for code that has only that.
//!
//! Nothing is decoded ahead of need. The linker's sorted index finds a function's entry, so the
//! first stack through a large library costs a few page faults.

use std::sync::OnceLock;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice,
    FrameDescriptionEntry, LittleEndian, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection,
};
use object::Object;

use super::arch::{self, REGISTER_COUNT};
use super::rule::{Address, Rule, Saved};
use crate::elf::{Elf, Section};
use crate::file::Bytes;

type Slice<'a> = EndianSlice<'a, LittleEndian>;
/// Each function's address and the offset of its entry, by address.
type Index = Vec<(u64, usize)>;

/// The library's default allows for hundreds of registers, and allocates.
struct Rows;

impl gimli::UnwindContextStorage<usize> for Rows {
    type Rules = [(gimli::Register, RegisterRule<usize>); 2 * REGISTER_COUNT];
    type Stack = [gimli::UnwindTableRow<usize, Self>; 4];
}

#[derive(Debug)]
pub struct FrameTables {
    elf: Elf,
    entry_point: u64,
    bases: BaseAddresses,
    header: Option<Section>,
    eh_frame: Option<Section>,
    /// For a file with no header, as static programs often are.
    eh_frame_index: OnceLock<Index>,
    debug_frame: OnceLock<Option<(Bytes, Index)>>,
}

impl FrameTables {
    pub fn new(elf: &Elf) -> Self {
        let header = elf.unwind_header();
        let mut bases = BaseAddresses::default()
            .set_eh_frame_hdr(header.as_ref().map_or(0, |header| header.address));
        let through_header = || {
            let parsed = EhFrameHdr::new(&header.as_ref()?.bytes, LittleEndian).parse(&bases, 8);
            let address = parsed.ok()?.eh_frame_ptr().direct().ok()?;
            Some(Section {
                address,
                bytes: elf.loaded_at(address)?,
            })
        };
        let eh_frame = through_header().or_else(|| elf.section(".eh_frame"));
        bases = bases.set_eh_frame(eh_frame.as_ref().map_or(0, |section| section.address));
        Self {
            entry_point: elf.object().map_or(0, |object| object.entry()),
            elf: elf.clone(),
            bases,
            header,
            eh_frame,
            eh_frame_index: OnceLock::new(),
            debug_frame: OnceLock::new(),
        }
    }

    /// Whether an address is in the few instructions from the file's entry point. Those of the dynamic
    /// loader have no entry in its tables.
    pub fn is_start_up(&self, address: u64) -> bool {
        const LENGTH: u64 = 80;
        self.entry_point != 0 && address.wrapping_sub(self.entry_point) < LENGTH
    }

    /// Whether the function has anything but its return address on the stack at an address.
    pub fn has_frame_at(&self, address: u64) -> Option<bool> {
        Some(self.rule(address)?.frame != arch::sized_frame(0, false).frame)
    }

    pub(crate) fn rule(&self, address: u64) -> Option<Rule> {
        self.in_eh_frame(address)
            .or_else(|| self.in_debug_frame(address))
    }

    /// The function that holds an address, by `.eh_frame`.
    pub fn function(&self, address: u64) -> Option<std::ops::Range<u64>> {
        let (bytes, offset) = self.entry_in_eh_frame(address)?;
        let section = eh_frame(bytes);
        let entry = section.fde_from_offset(&self.bases, offset.into(), EhFrame::cie_from_offset);
        let entry = entry.ok().filter(|entry| entry.contains(address))?;
        Some(entry.initial_address()..entry.end_address())
    }

    fn in_eh_frame(&self, address: u64) -> Option<Rule> {
        let (bytes, offset) = self.entry_in_eh_frame(address)?;
        self.decode(&eh_frame(bytes), bytes, offset, address)
    }

    /// The section, and the offset of the last entry that starts at or before an address.
    fn entry_in_eh_frame(&self, address: u64) -> Option<(&Bytes, usize)> {
        let Section {
            bytes,
            address: start,
        } = self.eh_frame.as_ref()?;
        let section = eh_frame(bytes);
        let header = self
            .header
            .as_ref()
            .map(|header| EhFrameHdr::new(&header.bytes, LittleEndian));
        let header = header.and_then(|header| header.parse(&self.bases, 8).ok());
        let offset = match header.as_ref().and_then(|header| header.table()) {
            Some(table) => table
                .lookup(address, &self.bases)
                .ok()?
                .direct()
                .ok()?
                .checked_sub(*start)? as usize,
            None => search(
                self.eh_frame_index
                    .get_or_init(|| index(&section, &self.bases)),
                address,
            )?,
        };
        Some((bytes, offset))
    }

    fn in_debug_frame(&self, address: u64) -> Option<Rule> {
        let load = || {
            let bytes = self.elf.section(".debug_frame")?.bytes;
            let index = index(&debug_frame(&bytes), &self.bases);
            Some((bytes, index))
        };
        let (bytes, index) = self.debug_frame.get_or_init(load).as_ref()?;
        self.decode(&debug_frame(bytes), bytes, search(index, address)?, address)
    }

    fn decode<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        bytes: &Bytes,
        offset: usize,
        address: u64,
    ) -> Option<Rule> {
        /// Bounds the work that one frame can ask for.
        const LONGEST_ENTRY: usize = 256 << 10;
        let entry = section
            .fde_from_offset(&self.bases, offset.into(), S::cie_from_offset)
            .ok()?;
        if !entry.contains(address)
            || entry.entry_len().max(entry.cie().entry_len()) > LONGEST_ENTRY
        {
            return None;
        }
        let mut context = UnwindContext::<usize, Rows>::new_in();
        let row = entry
            .unwind_info_for_address(section, &self.bases, &mut context, address)
            .ok()?;
        let computed = |code: &UnwindExpression<usize>| {
            const LONGEST: usize = 256;
            let code = bytes.get(code.offset..)?.get(..code.length)?;
            (code.len() <= LONGEST).then(|| Address::Computed(code.into()))
        };
        let frame = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Address::Register(register.0.into(), *offset)
            }
            CfaRule::Expression(code) => computed(code)?,
        };
        let mut saved = Vec::new();
        for (register, rule) in row
            .registers()
            .filter(|(register, _)| usize::from(register.0) < REGISTER_COUNT)
        {
            let place = match rule {
                RegisterRule::SameValue => continue,
                RegisterRule::Offset(offset) => Saved::At(Address::Frame(*offset)),
                RegisterRule::ValOffset(offset) => Saved::Is(Address::Frame(*offset)),
                RegisterRule::Register(other) => Saved::InRegister(other.0.into()),
                RegisterRule::Expression(code) => Saved::At(computed(code)?),
                RegisterRule::ValExpression(code) => Saved::Is(computed(code)?),
                _ => Saved::Nowhere,
            };
            saved.push((register.0.into(), place));
        }
        let rule = Rule {
            is_signal: entry.is_signal_trampoline(),
            ..Rule::new(frame, saved)
        };
        let column = entry.cie().return_address_register();
        Some(arch::with_return_address(rule, column.0.into()))
    }
}

fn eh_frame(bytes: &[u8]) -> EhFrame<Slice<'_>> {
    let mut section = EhFrame::new(bytes, LittleEndian);
    section.set_vendor(arch::VENDOR);
    section
}

fn debug_frame(bytes: &[u8]) -> DebugFrame<Slice<'_>> {
    let mut section = DebugFrame::new(bytes, LittleEndian);
    section.set_vendor(arch::VENDOR);
    section
}

fn index<'a, S: UnwindSection<Slice<'a>>>(section: &S, bases: &BaseAddresses) -> Index {
    let mut index = Index::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry {
            let entry: Option<FrameDescriptionEntry<_>> = partial.parse(S::cie_from_offset).ok();
            index.extend(entry.map(|entry| (entry.initial_address(), entry.offset())));
        }
    }
    index.sort_unstable();
    index
}

fn search(index: &Index, address: u64) -> Option<usize> {
    let after = index.partition_point(|&(start, _)| start <= address);
    index[..after].last().map(|&(_, offset)| offset)
}
