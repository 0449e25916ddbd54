//! `printa` and `top`: maps joined by their keys, with columns that are worked out here.

use foldhash::HashMap;
use sonde_dsl::engine::{Cell, Row};
use sonde_dsl::format::{Conversion, Format, Piece, Style};
use sonde_dsl::ir::{Column, Map, MapValue, Program, Statistic, Table};
use sonde_dsl::record::Record;
use sonde_dsl::types::Type;

use super::statistic::statistic;
use super::{is_drawn, magnitude, order};
use crate::script::escape::json_string;
use crate::script::number::Number;
use crate::script::printf::{fixed, pad};
use crate::script::value::{ARRAY, Notation, Values, list};

/// In a live view, longer text is cut so that the numbers after it stay in sight.
const WIDEST: usize = 60;
/// The decimals in a live view.
const PLAIN_FIXED: Conversion = Conversion {
    precision: Some(2),
    ..Conversion::plain(Style::Fixed)
};

/// The rows of a table, in the order in which they are shown.
pub struct Joined<'a> {
    pub table: &'a Table,
    maps: Vec<&'a Map>,
    arguments: Vec<Number>,
    pub lines: Vec<Line>,
}

pub struct Line {
    pub key: Vec<u8>,
    /// By map.
    pub cells: Vec<Option<Cell>>,
}

impl<'a> Joined<'a> {
    /// `rows` is by map. At most `top` lines are kept, unless that is 0.
    pub fn new(
        program: &'a Program,
        table: &'a Table,
        rows: Vec<Vec<Row>>,
        arguments: Vec<Number>,
        top: usize,
    ) -> Self {
        let maps: Vec<_> = table
            .maps
            .iter()
            .map(|id| &program.maps[id.index()])
            .collect();
        let mut cells: HashMap<Vec<u8>, Vec<Option<Cell>>> = HashMap::default();
        for (index, rows) in rows.into_iter().enumerate() {
            for Row { key, cell } in rows {
                cells.entry(key).or_insert_with(|| vec![None; maps.len()])[index] = Some(cell);
            }
        }
        let cell = Cell::Word(0);
        let keys: Vec<_> = cells
            .keys()
            .map(|key| Row {
                key: key.clone(),
                cell: cell.clone(),
            })
            .collect();
        let by_key = order::sorted_by(program, maps[0], &keys, 0, |_| 0).into_iter();
        let lines = by_key.filter_map(|row| cells.remove_entry(&row.key));
        let mut joined = Self {
            table,
            maps,
            arguments,
            lines: Vec::new(),
        };
        // In the order of the keys, `top` still picks the greatest values.
        let column = &table.columns[table.by.unwrap_or(0)];
        let rank = |(position, (key, cells))| {
            let line = Line { key, cells };
            (joined.number(column, &line), position, line)
        };
        let mut ranked: Vec<_> = lines.enumerate().map(rank).collect();
        ranked.sort_by(|a, b| a.0.compare(b.0));
        if top > 0 {
            ranked.drain(..ranked.len().saturating_sub(top));
        }
        if table.by.is_none() {
            ranked.sort_unstable_by_key(|&(_, position, _)| position);
        }
        if table.descending {
            ranked.reverse();
        }
        joined.lines = ranked.into_iter().map(|(.., line)| line).collect();
        joined
    }

    fn number(&self, column: &Column, line: &Line) -> Number {
        match column {
            Column::Argument(index) => self.arguments[*index],
            Column::Formula(arithmetic, sides) => {
                let [left, right] = sides.each_ref().map(|side| self.number(side, line));
                left.apply(*arithmetic, right)
            }
            Column::Map(index, wanted) => {
                let value = &self.maps[*index].value;
                let wanted = wanted.or(match value {
                    MapValue::Average { .. } | MapValue::Stats { .. } => Some(Statistic::Average),
                    MapValue::Deviation { .. } => Some(Statistic::Deviation),
                    _ => None,
                });
                let of = |cell: &Cell| match (wanted, value, cell) {
                    (Some(wanted), ..) => statistic(value, cell, wanted),
                    (_, MapValue::Plain(ty), Cell::Leaves(leaves)) => {
                        Some(Number::read(ty, &mut Record(leaves)))
                    }
                    _ => magnitude(value, cell).map(Number::Whole),
                };
                line.cells[*index]
                    .as_ref()
                    .and_then(of)
                    .unwrap_or(Number::Whole(0))
            }
        }
    }

    /// The map and the cell of a column that is a map as a whole.
    fn whole<'l>(&self, column: &Column, line: &'l Line) -> Option<(&'a Map, &'l Cell)> {
        static ABSENT: Cell = Cell::Leaves(Vec::new());
        let Column::Map(index, None) = *column else {
            return None;
        };
        Some((
            self.maps[index],
            line.cells[index].as_ref().unwrap_or(&ABSENT),
        ))
    }

    fn key_parts(&self) -> Vec<&'a Type> {
        self.maps[0].key.iter().flat_map(Type::columns).collect()
    }

    /// One line by `printa`'s format, which the checker has matched with the table.
    pub fn format(
        &self,
        values: &mut Values,
        out: &mut Vec<u8>,
        format: &Format,
        line: &Line,
        notation: Notation,
    ) {
        let (mut parts, mut key) = (self.key_parts().into_iter(), Record(&line.key));
        let mut columns = self.table.columns.iter();
        for piece in &format.0 {
            match piece {
                Piece::Text(text) => out.extend_from_slice(text),
                Piece::Conversion(conversion) if !conversion.flags.column => {
                    let ty = parts.next().unwrap_or(&Type::Void);
                    values.convert(out, conversion, ty, &mut key, notation);
                }
                Piece::Conversion(conversion) => {
                    if let Some(column) = columns.next() {
                        self.convert(values, out, conversion, (column, line), notation);
                    }
                }
            }
        }
    }

    fn convert(
        &self,
        values: &mut Values,
        out: &mut Vec<u8>,
        conversion: &Conversion,
        (column, line): (&Column, &Line),
        notation: Notation,
    ) {
        let (start, number) = (out.len(), self.number(column, line));
        match self.whole(column, line) {
            Some((
                Map {
                    value: MapValue::Plain(ty),
                    ..
                },
                Cell::Leaves(leaves),
            )) => {
                values.convert(out, conversion, ty, &mut Record(leaves), notation);
            }
            Some((map, cell)) if conversion.style == Style::Text || is_drawn(map) => {
                if !is_drawn(map) || matches!(cell, Cell::Buckets(_)) {
                    values.cell(out, &map.value, cell, 1, notation);
                }
                pad(out, conversion, start, None);
            }
            _ if conversion.style == Style::Fixed || !number.is_defined() => {
                fixed(out, conversion, number)
            }
            _ => {
                let whole = number.whole().clamp(i64::MIN.into(), u64::MAX.into());
                let ty = if whole < 0 { Type::I64 } else { Type::U64 };
                // Unlike a register, a total is never a narrower number in disguise.
                let mut conversion = Conversion {
                    bytes: conversion.bytes.or(Some(8)),
                    ..*conversion
                };
                if conversion.style == Style::Signed && whole > i64::MAX.into() {
                    conversion.style = Style::Unsigned;
                }
                let word = (whole as u64).to_ne_bytes();
                values.convert(out, &conversion, &ty, &mut Record(&word), notation);
            }
        }
    }

    /// The text of each part of the key and each column, and whether it is a number.
    fn fields(&self, values: &mut Values, line: &Line, notation: Notation) -> Vec<(Vec<u8>, bool)> {
        let mut write = |ty: &Type, record: &mut Record| {
            let mut text = Vec::new();
            values.write(&mut text, ty, record, notation);
            (text, matches!(ty, Type::Int(_)))
        };
        let mut key = Record(&line.key);
        let mut fields: Vec<_> = self
            .key_parts()
            .into_iter()
            .map(|ty| write(ty, &mut key))
            .collect();
        for column in &self.table.columns {
            let (mut text, number) = (Vec::new(), self.number(column, line));
            match self.whole(column, line) {
                Some((
                    Map {
                        value: MapValue::Plain(ty),
                        ..
                    },
                    Cell::Leaves(leaves),
                )) => {
                    fields.push(write(ty, &mut Record(leaves)));
                    continue;
                }
                _ if notation == Notation::Json => match number {
                    Number::Whole(whole) => notation.number(&mut text, whole),
                    _ if !number.is_defined() => text.extend(b"null"),
                    Number::Real(real) => text.extend(real.to_string().bytes()),
                },
                _ if divides(column) => fixed(&mut text, &PLAIN_FIXED, number),
                _ => notation.number(&mut text, number.whole()),
            }
            fields.push((text, true));
        }
        fields
    }

    /// An array with an object for each line.
    pub fn json(&self, values: &mut Values, out: &mut Vec<u8>, headings: &[String]) {
        list(out, ARRAY, &self.lines, |out, line| {
            let fields = headings
                .iter()
                .zip(self.fields(values, line, Notation::Json));
            list(
                out,
                ["{", ", ", "}"],
                fields,
                |out, (heading, (text, _))| {
                    json_string(out, heading.to_lowercase().as_bytes());
                    out.extend(b": ");
                    out.extend(text);
                },
            );
        });
    }

    /// The headings, and then each line, in columns.
    pub fn align(&self, values: &mut Values, headings: &[String]) -> Vec<String> {
        let on_one_line = |(text, is_number): (Vec<u8>, bool)| {
            let text = String::from_utf8_lossy(&text);
            let parts = text.split(['\n', '\r', '\t']).map(str::trim);
            let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
            (parts.join(" "), is_number)
        };
        let mut rows: Vec<Vec<_>> = (self.lines.iter())
            .map(|line| {
                self.fields(values, line, Notation::Terminal)
                    .into_iter()
                    .map(on_one_line)
                    .collect()
            })
            .collect();
        let heading = |(at, text): (usize, &String)| {
            (text.clone(), rows.first().is_some_and(|row| row[at].1))
        };
        rows.insert(0, headings.iter().enumerate().map(heading).collect());
        let width = |at: usize| rows.iter().map(|row| row[at].0.chars().count()).max();
        let widths: Vec<_> = (0..headings.len())
            .map(|at| width(at).unwrap_or(0).min(WIDEST))
            .collect();
        let field = |((text, is_number), &width): (&(String, bool), &usize)| match is_number {
            true => format!("{text:>width$}"),
            false => format!("{text:width$.width$}"),
        };
        let line = |row: &Vec<_>| Vec::from_iter(row.iter().zip(&widths).map(field)).join("  ");
        rows.iter().map(|row| line(row).trim_end().into()).collect()
    }
}

fn divides(column: &Column) -> bool {
    matches!(column, Column::Formula(arithmetic, sides)
        if *arithmetic == sonde_dsl::types::Arithmetic::Divide || sides.iter().any(divides))
}
