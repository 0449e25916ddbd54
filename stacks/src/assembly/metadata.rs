//! Metadata: tables whose cells index heaps of strings and blobs, read in place.

use std::ops::Range;

use super::schema::{Column, TABLES, Table, tag_bits};
use super::{u16_at, u32_at};
use crate::file::Bytes;

/// How deep types may nest in each other. It ends a hostile cycle.
const DEEPEST: usize = 32;
const ROW: u32 = 0x00ff_ffff;

#[derive(Debug, Clone, Default)]
pub struct Metadata {
    tables: Bytes,
    strings: Bytes,
    literals: Bytes,
    blobs: Bytes,
    pub(super) pdb: Bytes,
    /// By table number.
    layouts: Vec<Layout>,
}

#[derive(Debug, Clone, Default)]
struct Layout {
    start: usize,
    rows: u32,
    row_size: usize,
    columns: Vec<(Column, Range<usize>)>,
}

/// The token of a row. Rows count from 1.
pub fn token(table: Table, row: u32) -> u32 {
    (table as u32) << 24 | row & ROW
}

/// Takes an unsigned integer of 1, 2 or 4 bytes from the front of `bytes`.
pub fn compressed(bytes: &mut &[u8]) -> Option<u32> {
    let (length, mask) = match bytes.first()? {
        0..0x80 => (1, 0x7f),
        0x80..0xc0 => (2, 0x3fff),
        0xc0..0xe0 => (4, 0x1fff_ffff),
        _ => return None,
    };
    let digits = bytes.split_off(..length)?.iter();
    Some(digits.fold(0, |value, &byte| value << 8 | u32::from(byte)) & mask)
}

impl Metadata {
    /// `bytes` starts at the signature `BSJB`.
    pub fn new(bytes: Bytes) -> Option<Self> {
        bytes.strip_prefix(b"BSJB")?;
        let mut at = 20 + u32_at(&bytes, 12)? as usize;
        let mut metadata = Self::default();
        for _ in 0..u16_at(&bytes, at - 2)?.min(16) {
            let stream = bytes.slice(u32_at(&bytes, at)?.into(), u32_at(&bytes, at + 4)?.into())?;
            let name = bytes.text_at(at + 8)?;
            match name {
                b"#~" | b"#-" => metadata.tables = stream,
                b"#Strings" => metadata.strings = stream,
                b"#US" => metadata.literals = stream,
                b"#Blob" => metadata.blobs = stream,
                b"#Pdb" => metadata.pdb = stream,
                _ => {}
            }
            at += 8 + (name.len() + 1).next_multiple_of(4);
        }
        metadata.layouts = lay_out(&metadata.tables)?;
        Some(metadata)
    }

    pub fn rows(&self, table: Table) -> u32 {
        self.layouts.get(table as usize).map_or(0, |it| it.rows)
    }

    /// A number, or an index into a heap or a table. A coded index comes as a token. `row` may be
    /// a token.
    pub fn cell(&self, table: Table, row: u32, column: usize) -> Option<u32> {
        let layout = self.layouts.get(table as usize)?;
        let index = (row & ROW).checked_sub(1).filter(|&it| it < layout.rows)?;
        let (kind, place) = layout.columns.get(column)?;
        let at = layout.start + index as usize * layout.row_size + place.start;
        let value = match place.len() {
            2 => u16_at(&self.tables, at)?.into(),
            _ => u32_at(&self.tables, at)?,
        };
        let Column::Coded(tables) = kind else {
            return Some(value);
        };
        let bits = tag_bits(tables);
        let table = tables.get((value & ((1 << bits) - 1)) as usize)?;
        Some(token(*table, value >> bits))
    }

    pub fn text(&self, table: Table, row: u32, column: usize) -> Option<&str> {
        str::from_utf8(
            self.strings
                .text_at(self.cell(table, row, column)? as usize)?,
        )
        .ok()
    }

    pub fn blob(&self, index: u32) -> Option<&[u8]> {
        counted(&self.blobs, index)
    }

    /// The operand of `ldstr`.
    pub fn literal(&self, token: u32) -> Option<String> {
        let (units, _) = counted(&self.literals, token & ROW)?.as_chunks();
        let units: Vec<_> = units.iter().copied().map(u16::from_le_bytes).collect();
        Some(String::from_utf16_lossy(&units))
    }

    /// The last row whose cell is at most `value`, in a column that is sorted.
    pub fn last_at_most(&self, table: Table, column: usize, value: u32) -> Option<u32> {
        let (mut low, mut high) = (0, self.rows(table));
        while low < high {
            let middle = high - (high - low) / 2;
            if self.cell(table, middle, column)? <= value {
                low = middle;
            } else {
                high = middle - 1;
            }
        }
        (low > 0).then_some(low)
    }

    /// The tokens of a type's fields or methods, as `table` says.
    pub fn members(&self, type_token: u32, table: Table) -> Range<u32> {
        let start = |row| self.cell(Table::TypeDef, row, member_column(table));
        let end = self.rows(table) + 1;
        let place = |row| token(table, start(row).map_or(end, |start| start.min(end)));
        place(type_token)..place(type_token.wrapping_add(1))
    }

    /// The full name of a type, method or field: `Namespace.Outer+Inner.Member`.
    pub fn name(&self, token: u32) -> Option<String> {
        self.name_within(token, DEEPEST)
    }

    fn name_within(&self, of: u32, depth: usize) -> Option<String> {
        let depth = depth.checked_sub(1)?;
        let table = Table::of(of)?;
        let inside = |outer, mark, column| {
            let (outer, name) = (
                self.name_within(outer, depth)?,
                self.text(table, of, column)?,
            );
            Some(format!("{outer}{mark}{name}"))
        };
        match table {
            Table::TypeDef | Table::TypeRef => match self.enclosing(table, of) {
                Some(outer) => inside(outer, '+', 1),
                None => match (self.text(table, of, 2)?, self.text(table, of, 1)?) {
                    ("", name) => Some(name.into()),
                    (space, name) => Some(format!("{space}.{name}")),
                },
            },
            Table::Field | Table::MethodDef => {
                let owner = self.last_at_most(Table::TypeDef, member_column(table), of & ROW)?;
                let column = if table == Table::Field { 1 } else { 3 };
                inside(token(Table::TypeDef, owner), '.', column)
            }
            Table::MemberRef => inside(self.cell(table, of, 0)?, '.', 1),
            Table::MethodSpec => self.name_within(self.cell(table, of, 0)?, depth),
            Table::TypeSpec => self.signature(&mut self.blob(self.cell(table, of, 0)?)?, depth),
            _ => None,
        }
    }

    fn enclosing(&self, table: Table, of: u32) -> Option<u32> {
        if table == Table::TypeRef {
            return (self.cell(table, of, 0)).filter(|&scope| Table::of(scope) == Some(table));
        }
        let row = self.last_at_most(Table::NestedClass, 0, of & ROW)?;
        let outer = token(table, self.cell(Table::NestedClass, row, 1)?);
        (self.cell(Table::NestedClass, row, 0)? == of & ROW).then_some(outer)
    }

    /// The type that a field is declared with.
    pub fn field_type(&self, field: u32) -> Option<String> {
        let signature = self.blob(self.cell(Table::Field, field, 2)?)?;
        self.signature(&mut signature.get(1..)?, DEEPEST)
    }

    /// Takes one type from the front of a signature.
    fn signature(&self, bytes: &mut &[u8], depth: usize) -> Option<String> {
        #[rustfmt::skip]
        const BUILT_IN: [&str; 14] = [
            "Void", "Boolean", "Char", "SByte", "Byte", "Int16", "UInt16", "Int32", "UInt32",
            "Int64", "UInt64", "Single", "Double", "String",
        ];
        let depth = depth.checked_sub(1)?;
        Some(match compressed(bytes)? {
            kind @ 1..=14 => format!("System.{}", BUILT_IN[kind as usize - 1]),
            0x0f => self.signature(bytes, depth)? + "*",
            0x10 => self.signature(bytes, depth)? + "&",
            0x11 | 0x12 => {
                let coded = compressed(bytes)?;
                let table = [Table::TypeDef, Table::TypeRef].get(coded as usize & 3)?;
                self.name_within(token(*table, coded >> 2), depth)?
            }
            0x13 => format!("!{}", compressed(bytes)?),
            0x15 => {
                let generic = self.signature(bytes, depth)?;
                let arguments = (0..compressed(bytes)?).map(|_| self.signature(bytes, depth));
                let arguments: Vec<_> = arguments.collect::<Option<_>>()?;
                format!("{generic}<{}>", arguments.join(", "))
            }
            0x18 => "System.IntPtr".into(),
            0x19 => "System.UIntPtr".into(),
            0x1c => "System.Object".into(),
            0x1d => self.signature(bytes, depth)? + "[]",
            0x1e => format!("!!{}", compressed(bytes)?),
            // A modifier, such as `volatile`.
            0x1f | 0x20 => compressed(bytes).and_then(|_| self.signature(bytes, depth))?,
            _ => return None,
        })
    }
}

/// The column of `TypeDef` where a type's run of rows in `table` starts.
fn member_column(table: Table) -> usize {
    if table == Table::Field { 4 } else { 5 }
}

fn counted(heap: &[u8], index: u32) -> Option<&[u8]> {
    let mut rest = heap.get(index as usize..)?;
    let length = compressed(&mut rest)?;
    rest.get(..length as usize)
}

fn lay_out(stream: &[u8]) -> Option<Vec<Layout>> {
    const EXTRA_WORD: u8 = 0x40;
    let heaps = *stream.get(6)?;
    let present = u64::from_le_bytes(*stream.get(8..)?.first_chunk()?);
    let mut layouts = vec![Layout::default(); 64];
    let mut at = 24;
    for table in (0..64).filter(|table| present >> table & 1 == 1) {
        layouts[table].rows = u32_at(stream, at).filter(|&rows| rows < ROW)?;
        at += 4;
    }
    at += if heaps & EXTRA_WORD == 0 { 0 } else { 4 };
    let counts: Vec<_> = layouts.iter().map(|layout| layout.rows).collect();
    let is_wide = |column| match column {
        Column::U16 => false,
        Column::U32 => true,
        Column::Text => heaps & 1 != 0,
        Column::Guid => heaps & 2 != 0,
        Column::Blob => heaps & 4 != 0,
        Column::Row(table) => counts[table as usize] >> 16 != 0,
        Column::Coded(tables) => {
            (tables.iter()).any(|&table| counts[table as usize] >> (16 - tag_bits(tables)) != 0)
        }
    };
    for &(table, columns) in TABLES {
        let layout = &mut layouts[table as usize];
        for &column in columns {
            let start = layout.row_size;
            layout.row_size += if is_wide(column) { 4 } else { 2 };
            layout.columns.push((column, start..layout.row_size));
        }
        layout.start = at;
        at += layout.rows as usize * layout.row_size;
    }
    (at <= stream.len()).then_some(layouts)
}
