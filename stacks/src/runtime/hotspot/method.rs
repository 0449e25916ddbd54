//! A Java method's name and lines.

use std::ops::Range;

use super::layout::Layout;
use crate::runtime::inspector::LONGEST_NAME;
use crate::runtime::{Call, Inspector};

const HAS_LINES: u64 = 1;
/// A method has at most 65,535 bytes of code, and few have a line for every four.
const LONGEST_LINE_TABLE: u64 = 64 << 10;

/// HotSpot's compressed numbers.
pub struct Numbers<'a> {
    pub bytes: &'a [u8],
    pub lowest_byte: u32,
}

impl Numbers<'_> {
    fn byte(&mut self) -> Option<u32> {
        self.bytes.split_off_first().map(|&byte| byte.into())
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        const FIRST_CONTINUED: u32 = 192;
        let mut sum = 0u32;
        for shift in [0, 6, 12, 18, 24] {
            let byte = self.byte()?;
            sum = sum.wrapping_add(byte.checked_sub(self.lowest_byte)? << shift);
            if byte < FIRST_CONTINUED {
                break;
            }
        }
        Some(sum)
    }

    fn signed(&mut self) -> Option<i64> {
        let folded = i64::from(self.unsigned()?);
        Some(folded >> 1 ^ -(folded & 1))
    }

    /// The line of the last statement that starts at or before a place in the bytecode.
    fn line_at(&mut self, index: i64) -> Option<u32> {
        let (mut start, mut line, mut best) = (0, 0, None);
        loop {
            let steps = match self.byte()? {
                0 => return best.and_then(|(_, line)| u32::try_from(line).ok()),
                0xff => (self.signed()?, self.signed()?),
                both => ((both >> 3).into(), (both & 7).into()),
            };
            (start, line) = (start + steps.0, line + steps.1);
            if start <= index && best.is_none_or(|(best, _)| best <= start) {
                best = Some((start, line));
            }
        }
    }
}

pub struct Method<'a> {
    process: &'a Inspector,
    layout: &'a Layout,
    constant_part: u64,
    pub bytecode: Range<u64>,
}

impl<'a> Method<'a> {
    pub fn read(process: &'a Inspector, layout: &'a Layout, address: u64) -> Option<Self> {
        let constant_part = process.pointer(address + layout.method.constant_part)?;
        let start = constant_part + layout.method.bytecode;
        Some(Self {
            process,
            layout,
            constant_part,
            bytecode: start..start + process.u16(constant_part + layout.method.code_size)?,
        })
    }

    /// Anchors what tells this method from one that takes its place once its class is unloaded.
    pub fn anchor(&self, address: u64) -> Option<()> {
        let (process, layout) = (self.process, &self.layout.method);
        process.anchor(address + layout.constant_part)?;
        let pool = process.anchored_pointer(self.constant_part + layout.pool)?;
        let index = process.u16(self.constant_part + layout.name_index)?;
        process.anchor(pool + layout.pool_entries + 8 * index)?;
        let class = process.anchored_pointer(pool + layout.holder)?;
        let name = process.anchored_pointer(class + layout.class_name)?;
        // Generated names differ at their ends. A symbol starts with a count that changes.
        let end = layout.symbol_text + process.u16(name + layout.symbol_length)?;
        process
            .anchor(name + end.saturating_sub(8).max(4))
            .map(drop)
    }

    /// `index` is a place in the bytecode.
    pub fn call(&self, index: u64) -> Option<Call> {
        let (process, layout) = (self.process, &self.layout.method);
        let pool = process.pointer(self.constant_part + layout.pool)?;
        let class = process.pointer(pool + layout.holder)?;
        let entry = |field| {
            let index = process.u16(field).filter(|&index| index > 0)?;
            // The lowest bit marks an entry as special.
            self.symbol(process.pointer(pool + layout.pool_entries + 8 * index)? & !1)
        };
        let name = entry(self.constant_part + layout.name_index)?;
        let class_name = self.symbol(process.pointer(class + layout.class_name)?)?;
        // A hidden class's name ends with its address, which differs from run to run.
        let class_name = class_name.split("+0x").next()?;
        let package = &class_name[..class_name.rfind('/').map_or(0, |slash| slash + 1)];
        let file = entry(
            layout
                .file_index
                .map_or_else(|at| class + at, |at| pool + at),
        );
        Some(Call {
            function: format!("{}.{name}", class_name.replace('/', ".")),
            file: file.map(|file| format!("{package}{file}")),
            line: self.line(index).unwrap_or(0),
        })
    }

    fn line(&self, index: u64) -> Option<u32> {
        let flags = (self.process).u16(self.constant_part + self.layout.method.flags)?;
        let read = |length| {
            let table = self.process.some_bytes(self.bytecode.end, length)?;
            let mut numbers = Numbers {
                bytes: &table,
                lowest_byte: self.layout.lowest_byte,
            };
            numbers.line_at(index as i64)
        };
        (flags & HAS_LINES != 0).then(|| read(512).or_else(|| read(LONGEST_LINE_TABLE)))?
    }

    fn symbol(&self, address: u64) -> Option<String> {
        let layout = &self.layout.method;
        let length = self.process.u16(address + layout.symbol_length)?;
        let bytes = (self.process).bytes(address + layout.symbol_text, length.min(LONGEST_NAME))?;
        let text = String::from_utf8_lossy(&bytes);
        // What is not a name comes of a stale pointer.
        (!text.is_empty() && !text.contains(char::is_control)).then(|| text.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_follow_short_and_long_steps_in_both_encodings() {
        // Line 200 at 0, 202 at 3, 201 at 40.
        let old = [0xff, 0, 208, 3, 3 << 3 | 2, 0xff, 74, 1, 0];
        let new = [0xff, 1, 209, 4, 3 << 3 | 2, 0xff, 75, 2, 0];
        for (bytes, lowest_byte) in [(&old, 0), (&new, 1)] {
            let line = |index| Numbers { bytes, lowest_byte }.line_at(index);
            assert_eq!(
                [0, 2, 3, 39, 40].map(line),
                [200, 200, 202, 202, 201].map(Some)
            );
        }
    }
}
