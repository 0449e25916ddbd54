//! Methods that were compiled at run time.
//!
//! The word before a method's code points to its header, which lists the code's pieces and points to
//! the method's description. That leads through a chunk of descriptions and a type to a module.

use super::bounds;
use super::frame::Piece;
use super::layout::Layout;
use crate::assembly::{Table, token};
use crate::runtime::Inspector;
use crate::runtime::inspector::as_pointer;

const LARGEST_CODE: u64 = 1 << 20;
const MOST_PIECES: u64 = 4096;

/// In the header.
const DEBUG_INFO: u64 = 0;
const DESCRIPTION: u64 = 24;
const PIECE_COUNT: u64 = 32;
const PIECES: u64 = 36;
/// In a description.
const CHUNK_INDEX: u64 = 2;
const FLAGS: u64 = 6;
const DYNAMIC: u64 = 7;
/// A token's row is split between the description and its chunk.
const LOW_BITS: u32 = 12;
const CHUNK_SIZE: u64 = 24;
const CHUNK_TOKENS: u64 = 18;
/// In a method table.
const MODULE: u64 = 24;

pub struct Jitted {
    header: u64,
    pub start: u64,
    /// What the piece's numbers count from.
    pub base: u64,
    pub piece: Piece,
}

pub enum Identity {
    /// Made with no metadata: a stub, or a `DynamicMethod`.
    Dynamic(String),
    Defined {
        module: u64,
        owner: u32,
        method: u32,
    },
}

impl Jitted {
    /// `None` for a stub, which has no header.
    pub fn around(process: &Inspector, pc: u64, lowest: u64) -> Option<Self> {
        let lowest = lowest.max(pc.saturating_sub(LARGEST_CODE));
        let (header, start, (base, pieces)) = process.search_down(lowest..pc, |at, word| {
            // Bytes of code seldom look like an aligned address that high.
            let header = as_pointer(word).filter(|&it| it % 8 == 0 && it >> 32 != 0)?;
            Some((header, at + 8, pieces(process, header, at + 8)?))
        })?;
        process.anchor(start - 8)?;
        let holds = |it: &Piece| (it.start.into()..it.end.into()).contains(&(pc - base));
        Some(Self {
            header,
            start,
            base,
            piece: pieces.into_iter().find(holds)?,
        })
    }

    pub fn identity(&self, process: &Inspector, layout: &Layout) -> Option<Identity> {
        let version = layout.version;
        let description = process.anchored_pointer(self.header + DESCRIPTION)?;
        if process.u16(description + FLAGS)? & 7 == DYNAMIC {
            let address = process.anchored_pointer(description + version.dynamic_name)?;
            let name = process.text(address)?;
            for offset in (0..name.len() as u64).step_by(8) {
                process.anchor(address + offset);
            }
            return Some(Identity::Dynamic(name));
        }
        let chunk = CHUNK_SIZE + 8 * process.u8(description + CHUNK_INDEX)?;
        let chunk = description.checked_sub(chunk)?;
        let bits = |address| Some(process.u16(address)? as u32 & ((1 << LOW_BITS) - 1));
        let row = bits(chunk + CHUNK_TOKENS)? << LOW_BITS | bits(description)?;
        let table = process.pointer(chunk)?;
        let field = (version.overrides_modules)
            .then(|| module_override(process, table))
            .flatten();
        let (offset, shift) = version.type_row;
        Some(Identity::Defined {
            module: process.pointer(table + field.unwrap_or(MODULE))?,
            owner: token(Table::TypeDef, process.u32(table + offset)? as u32 >> shift),
            method: token(Table::MethodDef, row),
        })
    }

    pub fn il_offset(&self, process: &Inspector, layout: &Layout, pc: u64) -> Option<u32> {
        const PATCHPOINT: u64 = 1;
        const RICH: u64 = 2;
        let mut at = process.pointer(self.header + DEBUG_INFO)?;
        let extras = process.u8(at)?;
        at += 1;
        if extras & PATCHPOINT != 0 {
            let (locals, size) = layout.version.patchpoint;
            at += size + 4 * process.u32(at + locals)?;
        }
        if extras & RICH != 0 {
            at += 4 + process.u32(at)?;
        }
        let (start, length) = bounds::locate(&process.some_bytes(at, 24)?)?;
        let map = process.bytes(at + start, length)?;
        bounds::il_offset(&map, layout.version.packs_bounds, (pc - self.start) as u32)
    }
}

/// The base address and the pieces, if `header` is that of code that starts at `code`.
fn pieces(process: &Inspector, header: u64, code: u64) -> Option<(u64, Vec<Piece>)> {
    let count = process.u32(header + PIECE_COUNT)?;
    (1..=MOST_PIECES).contains(&count).then_some(())?;
    let bytes = process.bytes(header + PIECES, count * Piece::SIZE as u64)?;
    let pieces: Vec<_> = bytes.as_chunks().0.iter().map(Piece::new).collect();
    let base = code.checked_sub(pieces[0].start.into())?;
    let is_sound = |piece: &Piece| piece.start < piece.end && piece.end <= piece.description;
    (base % 8 == 0 && pieces.iter().all(is_sound)).then_some((base, pieces))
}

/// Optional pointers fill two places in a method table, and then follow its virtual methods.
fn module_override(process: &Inspector, table: u64) -> Option<u64> {
    const PRESENT: u64 = 0x10;
    let present = process.u16(table + 8).filter(|it| it & PRESENT != 0)?;
    Some(match u64::from((present & (PRESENT - 1)).count_ones()) {
        index @ 0..2 => 48 + 8 * index,
        index => 48 + 8 * (index + process.u16(table + 12)?.div_ceil(8)),
    })
}
