//! Source lines and inlined calls, from DWARF.

use std::cell::Cell;

use gimli::{Dwarf, Reader, SectionId};

use super::limited::{LimitedReader, reads_for, with_limits};
use crate::elf::Elf;

const DEEPEST_INLINING: usize = 256;

/// A function that is running at an address.
pub struct Call {
    /// Mangled, where the language does that.
    pub name: Option<Vec<u8>>,
    pub source: Option<(String, u32)>,
}

pub struct Lines {
    context: addr2line::Context<LimitedReader>,
    size: usize,
    reads_left: Cell<u64>,
}

impl Lines {
    pub fn new(debug: &Elf, supplement: Option<&Elf>) -> Option<Self> {
        let size = Cell::new(0);
        let section = |file: &Elf, id: SectionId| {
            // These say where variables are, and are among the largest to decompress.
            let unused = matches!(
                id,
                SectionId::DebugLoc
                    | SectionId::DebugLocLists
                    | SectionId::DebugMacro
                    | SectionId::DebugMacinfo
                    | SectionId::DebugTypes
                    | SectionId::DebugNames
            );
            let section = (!unused).then(|| file.section(id.name())).flatten();
            let bytes = section.map(|section| section.bytes).unwrap_or_default();
            size.set(size.get() + bytes.len());
            Ok::<_, gimli::Error>(LimitedReader::from(bytes))
        };
        let mut dwarf = Dwarf::load(|id| section(debug, id)).ok()?;
        if let Some(supplement) = supplement {
            dwarf.load_sup(|id| section(supplement, id)).ok()?;
        }
        let reads_left = Cell::new(reads_for(size.get()));
        let context = with_limits(&reads_left, || addr2line::Context::from_dwarf(dwarf)).ok()?;
        Some(Self {
            context,
            size: size.get(),
            reads_left,
        })
    }

    /// The calls in progress at an address as linked, innermost first.
    pub fn calls(&self, address: u64) -> Vec<Call> {
        const READS_PER_LOOKUP: u64 = 1024;
        self.reads_left
            .set(self.reads_left.get() + READS_PER_LOOKUP);
        with_limits(&self.reads_left, || self.find_calls(address))
    }

    fn find_calls(&self, address: u64) -> Vec<Call> {
        let mut calls = Vec::new();
        let Ok(mut frames) = self.context.find_frames(address).skip_all_loads() else {
            return calls;
        };
        while calls.len() < DEEPEST_INLINING
            && let Ok(Some(frame)) = frames.next()
        {
            let name = frame
                .function
                .and_then(|function| Some(function.name.to_slice().ok()?.into_owned()));
            let source = frame
                .location
                .and_then(|location| Some((location.file?.into(), location.line?)));
            calls.push(Call { name, source });
        }
        calls
    }

    /// A rough measure: the sections, whose decoded form is of the same order.
    pub fn memory(&self) -> usize {
        self.size
    }
}
