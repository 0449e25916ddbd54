//! Whole maps.

mod heat;
mod histogram;
mod order;
mod series;
mod statistic;
mod table;
mod views;

use sonde_dsl::engine::{Cell, Row};
use sonde_dsl::ir::{Map, MapValue, Statistic};
use sonde_dsl::record::Record;
use sonde_dsl::types::Type;

pub(crate) use self::histogram::Histogram;
use self::statistic::distinct_values;
pub(crate) use self::statistic::{logarithmic_range, statistic};
pub use self::views::{Screen, Views};
use super::escape::{json_string, quoted};
use super::number::{Number, of_word};
use super::printer::Printer;
use super::value::{Notation, Values, list};

/// The arguments of `print(@map, top, divisor)`. Zero turns either off.
#[derive(Debug, Clone, Copy, Default)]
pub struct Selection {
    pub top: u64,
    pub divisor: u64,
}

impl Printer<'_> {
    /// Prints a map that the script asked for: a single value that was never set reads as zero.
    pub fn requested_map(&mut self, map: &Map, rows: &[Row], selection: Selection) {
        if rows.is_empty() && map.key.is_none() && !is_drawn(map) {
            let unset = Row {
                key: Vec::new(),
                cell: Cell::Leaves(Vec::new()),
            };
            self.map(map, &[unset], selection);
        } else {
            self.map(map, rows, selection);
        }
    }

    pub fn map(&mut self, map: &Map, rows: &[Row], selection: Selection) {
        if let MapValue::Series(series) = map.value {
            let graphs = series::graphs(map, series, rows);
            let entries = graphs.iter().map(|(key, graph)| (*key, graph));
            return self.entries(map, entries, |values, out, graph, notation| {
                graph.write(out, &mut values.calendar, notation);
            });
        }
        let sorted = order::sorted(self.values.program, map, rows, selection.top);
        let entries = sorted.into_iter().map(|row| (&*row.key, &row.cell));
        let divisor = i128::from(selection.divisor.max(1));
        self.entries(map, entries, |values, out, cell, notation| {
            values.cell(out, &map.value, cell, divisor, notation);
        });
    }

    /// Prints each key with what `write` makes of its value.
    fn entries<'r, T>(
        &mut self,
        map: &Map,
        entries: impl ExactSizeIterator<Item = (&'r [u8], T)>,
        mut write: impl FnMut(&mut Values, &mut Vec<u8>, T, Notation),
    ) {
        if self.is_json() {
            return self.json_entries(map, entries, write);
        }
        for (key, value) in entries {
            let out = &mut self.output.buffer;
            out.extend_from_slice(map.name.as_bytes());
            if let Some(ty) = &map.key {
                out.push(b'[');
                self.values.key(out, ty, key, Notation::Terminal);
                out.push(b']');
            }
            out.extend(if is_drawn(map) { b":\n" } else { b": " });
            write(&mut self.values, out, value, Notation::Terminal);
            self.verbatim(b"\n");
        }
    }

    fn json_entries<'r, T>(
        &mut self,
        map: &Map,
        entries: impl ExactSizeIterator<Item = (&'r [u8], T)>,
        mut write: impl FnMut(&mut Values, &mut Vec<u8>, T, Notation),
    ) {
        let kind = match map.value {
            MapValue::Average { .. } | MapValue::Stats { .. } => "stats",
            _ if entries.len() == 0 => return,
            MapValue::Histogram { .. } | MapValue::LinearHistogram { .. } => "hist",
            MapValue::Series(_) => "tseries",
            MapValue::Quantiles => "quantiles",
            _ => "map",
        };
        let braces = map.key.is_some() || entries.len() == 0;
        self.open_message(kind);
        self.verbatim(b"{");
        json_string(&mut self.output.buffer, map.name.as_bytes());
        self.verbatim(if braces { b": {" } else { b": " });
        for (index, (key, value)) in entries.enumerate() {
            self.verbatim(if index > 0 { b", " } else { b"" });
            let out = &mut self.output.buffer;
            if let Some(ty) = &map.key {
                quoted(out, |out| self.values.key(out, ty, key, Notation::Key));
                out.extend(b": ");
            }
            write(&mut self.values, out, value, Notation::Json);
        }
        self.verbatim(if braces { b"}}}\n" } else { b"}}\n" });
    }
}

/// Whether a value takes lines of its own.
fn is_drawn(map: &Map) -> bool {
    use MapValue::{Histogram, LinearHistogram, Series};
    matches!(
        map.value,
        Histogram { .. } | LinearHistogram { .. } | Series(_)
    )
}

/// The one number that a value shows and is sorted by, if it has one.
pub(crate) fn magnitude(value: &MapValue, cell: &Cell) -> Option<i128> {
    let of = |wanted| statistic(value, cell, wanted).map_or(0, Number::whole);
    let word = match cell {
        Cell::Moments(_) => return Some(of(Statistic::Deviation)),
        Cell::Buckets(_) if *value == MapValue::Quantiles => return Some(of(Statistic::MEDIAN)),
        Cell::Buckets(registers) if *value == MapValue::Distinct => {
            return Some(distinct_values(registers));
        }
        Cell::Word(word) | Cell::Mean { total: word, .. } => *word,
        Cell::Leaves(leaves) => Record(leaves).word(),
        Cell::Buckets(buckets) => return Some(buckets.iter().map(|&(_, n)| i128::from(n)).sum()),
    };
    Some(match *value {
        MapValue::Plain(Type::Int(int)) => int.number(word),
        MapValue::Plain(Type::Dynamic) => of_word(word, true),
        MapValue::Plain(Type::Enum(ref definition)) => definition.int.number(word),
        MapValue::Plain(_) | MapValue::Series(_) => return None,
        MapValue::Deviation { .. } | MapValue::Quantiles | MapValue::Distinct => 0,
        MapValue::Count | MapValue::Histogram { .. } | MapValue::LinearHistogram { .. } => {
            word.into()
        }
        MapValue::Sum { signed } | MapValue::Min { signed } | MapValue::Max { signed } => {
            of_word(word, signed)
        }
        MapValue::Average { signed } | MapValue::Stats { signed } => match cell {
            Cell::Mean {
                count: count @ 1.., ..
            } => of_word(word, signed) / i128::from(*count),
            _ => 0,
        },
    })
}

impl Values<'_> {
    /// A tuple loses its parentheses when it is the whole key.
    fn key(&mut self, out: &mut Vec<u8>, ty: &Type, key: &[u8], notation: Notation) {
        let record = &mut Record(key);
        let Type::Tuple(elements) = ty else {
            return self.write(out, ty, record, notation);
        };
        let between = if notation == Notation::Key { "," } else { ", " };
        list(out, ["", between, ""], &**elements, |out, ty| {
            self.write(out, ty, record, notation)
        });
    }

    fn cell(
        &mut self,
        out: &mut Vec<u8>,
        value: &MapValue,
        cell: &Cell,
        divisor: i128,
        notation: Notation,
    ) {
        let divided = || match magnitude(value, cell).unwrap_or(0) {
            number if divisor == 1 => number,
            number => number / divisor,
        };
        match (value, cell) {
            (MapValue::Plain(ty), Cell::Leaves(leaves)) if !matches!(ty, Type::Int(_)) => {
                self.write(out, ty, &mut Record(leaves), notation);
            }
            (MapValue::Quantiles, _) => {
                let of = |name| {
                    let number =
                        Statistic::named(name).and_then(|wanted| statistic(value, cell, wanted));
                    number.map_or(0, Number::whole) / if name == "count" { 1 } else { divisor }
                };
                let fields =
                    ["count", "p50", "p90", "p99", "p99_9", "max"].map(|name| (name, of(name)));
                notation.fields(out, fields, |out, number| notation.number(out, number));
            }
            (MapValue::Distinct, _) => notation.number(out, divided()),
            (_, Cell::Buckets(buckets)) => {
                Histogram::new(value, buckets, divisor as u64).write(out, notation);
            }
            (MapValue::Stats { signed }, _) => {
                let (count, total) = match *cell {
                    Cell::Mean { count, total } => (count.into(), of_word(total, *signed)),
                    _ => (0, 0),
                };
                let fields = [("count", count), ("average", divided()), ("total", total)];
                notation.fields(out, fields, |out, number| notation.number(out, number));
            }
            _ => notation.number(out, divided()),
        }
    }
}
