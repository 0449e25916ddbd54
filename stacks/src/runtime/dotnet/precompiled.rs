//! The machine code that an assembly was shipped with, in the ReadyToRun format.

use super::bounds;
use super::frame::Piece;
use crate::assembly::{Assembly, Table, compressed, token};
use crate::file::Bytes;

const PIECES: u32 = 102;
const METHODS: u32 = 103;
const DEBUG_INFO: u32 = 105;
const INSTANCES: u32 = 109;
/// From this version of the format on.
const PACKED_BOUNDS: u32 = 16;
const DEEPEST_TYPE: usize = 32;

pub struct Precompiled {
    version: u32,
    pieces: Bytes,
    debug_info: Bytes,
    /// Each method's first piece, in order, and its token. One from another assembly has none.
    methods: Vec<(u32, Option<u32>)>,
    /// No method is missing, so a piece that starts none belongs to the one before.
    is_complete: bool,
}

pub struct Found {
    pub piece: Piece,
    pub method: Option<u32>,
    first: u32,
}

impl Precompiled {
    pub fn new(assembly: &Assembly) -> Option<Self> {
        let header = assembly.native_header()?;
        header.strip_prefix(b"RTR\0")?;
        let section = |wanted| {
            let count = fixed(&header, 12, 4)?.min(256) as usize;
            let mut entries = (0..count).map(|index| 16 + 12 * index);
            let entry = entries.find(|&entry| fixed(&header, entry, 4) == Some(wanted))?;
            (assembly.at(fixed(&header, entry + 4, 4)?)?)
                .slice(0, fixed(&header, entry + 8, 4)?.into())
        };
        let mut methods = Vec::new();
        let table = section(METHODS)?;
        let rows = assembly.metadata()?.rows(Table::MethodDef);
        methods.extend((0..rows).filter_map(|index| {
            let first = first_piece(element(&table, index)?)?;
            Some((first, Some(token(Table::MethodDef, index + 1))))
        }));
        let instances = section(INSTANCES).map(|table| add_instances(&table, &mut methods));
        methods.sort_unstable();
        Some(Self {
            version: fixed(&header, 4, 2)?,
            pieces: section(PIECES)?,
            debug_info: section(DEBUG_INFO).unwrap_or_default(),
            methods,
            is_complete: instances != Some(None),
        })
    }

    fn pieces(&self) -> &[[u8; Piece::SIZE]] {
        self.pieces.as_chunks().0
    }

    /// `None` for a stub.
    pub fn find(&self, rva: u32) -> Option<Found> {
        let after = (self.pieces()).partition_point(|piece| Piece::new(piece).start <= rva);
        let index = after.checked_sub(1)?;
        let piece = Some(Piece::new(&self.pieces()[index])).filter(|piece| rva < piece.end)?;
        let begun = (self.methods).partition_point(|&(first, _)| first as usize <= index);
        let &(first, method) = self.methods[..begun].last()?;
        Some(Found {
            piece,
            method: method.filter(|_| self.is_complete || first as usize == index),
            first,
        })
    }

    pub fn il_offset(&self, found: &Found, rva: u32) -> Option<u32> {
        let mut entry = element(&self.debug_info, found.first)?;
        let at = self.debug_info.len() - entry.len();
        // Methods with the same debug info share it.
        if let back @ 1.. = unsigned(&mut entry)? {
            entry = &self.debug_info[at.checked_sub(back as usize)?..];
        }
        let (start, length) = bounds::locate(entry)?;
        let map = entry.get(start as usize..)?.get(..length as usize)?;
        let offset = rva.checked_sub(Piece::new(self.pieces().get(found.first as usize)?).start)?;
        bounds::il_offset(map, self.version >= PACKED_BOUNDS, offset)
    }
}

fn fixed(bytes: &[u8], at: usize, width: usize) -> Option<u32> {
    let digits = bytes.get(at..)?.get(..width)?.iter().rev();
    Some(digits.fold(0, |value, &byte| value << 8 | u32::from(byte)))
}

/// Takes a number whose low bits give its length. Gives it with its number of bits.
fn variable(bytes: &mut &[u8]) -> Option<(u32, u32)> {
    let length = bytes.first()?.trailing_ones() + 1;
    let taken = bytes.split_off(..length as usize)?;
    match length {
        1..=4 => Some((fixed(taken, 0, taken.len())? >> length, 7 * length)),
        5 => Some((fixed(taken, 1, 4)?, 32)),
        _ => None,
    }
}

fn unsigned(bytes: &mut &[u8]) -> Option<u32> {
    variable(bytes).map(|(value, _)| value)
}

fn signed(bytes: &mut &[u8]) -> Option<i32> {
    variable(bytes).map(|(value, bits)| ((value << (32 - bits)) as i32) >> (32 - bits))
}

/// A sparse array: an index of blocks of 16 elements, each a binary tree.
fn element(mut array: &[u8], index: u32) -> Option<&[u8]> {
    let header = unsigned(&mut array).filter(|header| index < header >> 2)?;
    let width = 1 << (header & 3);
    let mut node = array.get(fixed(array, index as usize / 16 * width, width)? as usize..)?;
    for bit in [8, 4, 2, 1] {
        let mut next = node;
        let links = unsigned(&mut next)?;
        node = match (index & bit != 0, links & 3) {
            (true, 2 | 3) => node.get(links as usize >> 2..)?,
            (false, 1 | 3) => next,
            (_, 0) if links >> 2 == index % 16 => return Some(next),
            _ => return None,
        };
    }
    Some(node)
}

fn first_piece(mut entry: &[u8]) -> Option<u32> {
    let number = unsigned(&mut entry)?;
    let has_fixups = number & 1;
    Some(number >> (1 + has_fixups))
}

/// Generic methods are in a hash table, each with its signature. `None` if any cannot be read.
fn add_instances(table: &[u8], methods: &mut Vec<(u32, Option<u32>)>) -> Option<()> {
    let (&header, body) = table.split_first()?;
    let (buckets, width) = (1usize.checked_shl((header >> 2).into())?, 1 << (header & 3));
    let start = fixed(body, 0, width)? as usize;
    let end = fixed(body, buckets.checked_mul(width)?, width)? as usize;
    let mut entries = body.get(start..end)?;
    let mut outcome = Some(());
    while let Some(_hash) = entries.split_off_first() {
        let at = end - entries.len();
        let target = at.checked_add_signed(signed(&mut entries)? as isize)?;
        let signature = body.get(target..)?;
        // A signature is short, whatever a hostile file says.
        let method = instance(&signature[..signature.len().min(4096)]);
        outcome = outcome.and(method.map(|method| methods.push(method)));
    }
    outcome
}

fn instance(mut bytes: &[u8]) -> Option<(u32, Option<u32>)> {
    const INSTANTIATED: u32 = 0x04;
    const NOT_A_DEFINITION: u32 = 0x18;
    const CONSTRAINED: u32 = 0x20;
    const HAS_OWNER: u32 = 0x40;
    const OTHER_MODULE: u32 = 0x80;
    let flags = compressed(&mut bytes)?;
    let has = |flag| flags & flag != 0;
    if has(OTHER_MODULE) {
        compressed(&mut bytes)?;
    }
    let is_foreign = has(OTHER_MODULE | NOT_A_DEFINITION);
    if has(HAS_OWNER) {
        skip_type(&mut bytes, DEEPEST_TYPE)?;
    }
    let row = compressed(&mut bytes)?;
    let arguments = has(INSTANTIATED).then(|| compressed(&mut bytes));
    for _ in 0..arguments.unwrap_or(Some(0))? + u32::from(has(CONSTRAINED)) {
        skip_type(&mut bytes, DEEPEST_TYPE)?;
    }
    let method = (!is_foreign).then(|| token(Table::MethodDef, row));
    Some((first_piece(bytes)?, method))
}

fn skip_type(bytes: &mut &[u8], depth: usize) -> Option<()> {
    let depth = depth.checked_sub(1)?;
    let skip_numbers =
        |bytes: &mut &[u8], count| (0..count).try_for_each(|_| compressed(bytes).map(drop));
    match bytes.split_off_first()? {
        // Built in, or standing for any reference type.
        0x01..=0x0e | 0x16 | 0x18 | 0x19 | 0x1c | 0x3e => Some(()),
        // Pointers and simple arrays.
        0x0f | 0x10 | 0x1d | 0x3d | 0x45 => skip_type(bytes, depth),
        // Named types, and parameters.
        0x11..=0x13 | 0x1e | 0x3b => skip_numbers(bytes, 1),
        // Modified, or of another module.
        0x1f | 0x20 | 0x3f => skip_numbers(bytes, 1).and_then(|()| skip_type(bytes, depth)),
        // An array with a rank, sizes and lower bounds.
        0x14 => {
            skip_type(bytes, depth)?;
            skip_numbers(bytes, 1)?;
            (0..2).try_for_each(|_| compressed(bytes).and_then(|count| skip_numbers(bytes, count)))
        }
        // A generic type and its arguments.
        0x15 => {
            skip_type(bytes, depth)?;
            (0..compressed(bytes)?).try_for_each(|_| skip_type(bytes, depth))
        }
        _ => None,
    }
}
