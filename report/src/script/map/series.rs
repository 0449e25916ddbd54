//! `tseries` values: folding each CPU's share of an interval, and drawing the graph.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use sonde_dsl::engine::{Cell, Row};
use sonde_dsl::ir::{Map, Series, SeriesFold, Shape};
use sonde_dsl::record::Record;
use sonde_dsl::types::{Clock, Type};

use crate::script::number::{of_word, time_unit};
use crate::script::time::{ALL_FRACTIONS, Calendar};
use crate::script::value::{ARRAY, Notation, list};

const WIDTH: usize = 53;

/// One interval's value so far, and its count or the time of its update.
#[derive(Clone, Copy)]
struct Share {
    value: i128,
    weight: u64,
}

impl Share {
    fn merge(self, other: Share, fold: SeriesFold) -> Share {
        let value = match fold {
            SeriesFold::Last => return std::cmp::max_by_key(self, other, |share| share.weight),
            SeriesFold::Sum | SeriesFold::Average => self.value + other.value,
            SeriesFold::Min => self.value.min(other.value),
            SeriesFold::Max => self.value.max(other.value),
        };
        let weight = self.weight.saturating_add(other.weight);
        Share { value, weight }
    }
}

pub struct Graph {
    series: Series,
    /// Consecutive intervals by number, and the value of each that has one.
    points: Vec<(u64, Option<i128>)>,
}

/// A graph for each of the script's keys. All end at the latest interval that any has a value in.
pub fn graphs<'r>(map: &Map, series: Series, rows: &'r [Row]) -> Vec<(&'r [u8], Graph)> {
    let shapes = map.key.as_ref().map(Type::shapes).unwrap_or_default();
    let mut by_key: BTreeMap<&[u8], BTreeMap<u64, Share>> = BTreeMap::new();
    for row in rows {
        let Cell::Leaves(leaves) = &row.cell else {
            continue;
        };
        let mut leaves = Record(leaves);
        let (interval, value) = (leaves.word(), of_word(leaves.word(), series.signed));
        let share = Share {
            value,
            weight: leaves.word(),
        };
        let shares = by_key.entry(leading(&row.key, &shapes)).or_default();
        if share.weight > 0 {
            (shares.entry(interval))
                .and_modify(|known| *known = known.merge(share, series.fold))
                .or_insert(share);
        }
    }
    let latest = by_key
        .values()
        .filter_map(|shares| shares.keys().next_back())
        .max();
    let last = latest.copied().unwrap_or(0);
    let window = last.saturating_sub(u64::from(series.intervals.max(1)) - 1)..=last;
    let graph = |shares: BTreeMap<u64, Share>| {
        let value = |share: &Share| match series.fold {
            SeriesFold::Average => share.value / i128::from(share.weight),
            _ => share.value,
        };
        let points = (window.clone())
            .map(|interval| (interval, shares.get(&interval).map(value)))
            .skip_while(|(_, value)| value.is_none())
            .collect();
        Graph { series, points }
    };
    by_key
        .into_iter()
        .map(|(key, shares)| (key, graph(shares)))
        .collect()
}

/// The part of `record` that holds leaves of these shapes.
fn leading<'r>(record: &'r [u8], shapes: &[Shape]) -> &'r [u8] {
    let mut rest = Record(record);
    for shape in shapes {
        match shape {
            Shape::Word => _ = rest.word(),
            _ => _ = rest.bytes(),
        }
    }
    &record[..record.len() - rest.0.len()]
}

impl Graph {
    pub fn write(&self, out: &mut Vec<u8>, calendar: &mut Calendar, notation: Notation) {
        match notation {
            Notation::Json => self.json(out, calendar),
            _ => self.draw(out, calendar),
        }
    }

    fn start_of(&self, interval: u64, calendar: &mut Calendar) -> Duration {
        calendar.wall_time(Clock::Tai, interval.wrapping_mul(self.series.interval))
    }

    fn json(&self, out: &mut Vec<u8>, calendar: &mut Calendar) {
        let points = (self.points.iter()).filter_map(|&(interval, value)| Some((interval, value?)));
        list(out, ARRAY, points, |out, (interval, value)| {
            out.extend(br#"{"interval_start":""#);
            let start = self.start_of(interval, calendar);
            calendar.write_utc(out, b"%Y-%m-%d %H:%M:%S.%k", start);
            let _ = write!(out, r#"","value":{value}}}"#);
        });
    }

    /// The values at the two edges of the graph.
    fn range(&self) -> Option<(i128, i128)> {
        let values = self.points.iter().filter_map(|(_, value)| *value);
        let (least, most) = (values.clone().min()?, values.max()?);
        if least < most {
            return Some((least, most));
        }
        let (lowest, highest) = match self.series.signed {
            true => (i64::MIN.into(), i64::MAX.into()),
            false => (0, u64::MAX.into()),
        };
        Some(((least - 1).max(lowest), (most + 1).min(highest)))
    }

    fn draw(&self, out: &mut Vec<u8>, calendar: &mut Calendar) {
        let Some((least, most)) = self.range() else {
            return out.extend(b"<no data>");
        };
        let spacing = if self.points.len() > 1 {
            self.series.interval
        } else {
            0
        };
        let (unit, decimals) = time_unit(spacing);
        let (heading, margin) = match decimals {
            0 => ("hh:mm:ss".to_owned(), 9),
            _ => (format!("hh:mm:ss.{unit}"), 10 + decimals as usize),
        };
        let scale = format!("{:margin$}{least:<21}{most:>32}", "");
        let rule = "_".repeat(WIDTH - 2);
        let _ = writeln!(out, "{scale}\n{heading:margin$}|{rule}|");

        let column = |value: i128, width: usize| {
            let column = width as f32 * (value - least) as f32 / (most - least) as f32;
            (column as usize).min(WIDTH - 1)
        };
        let mut background = [b' '; WIDTH];
        (background[0], background[WIDTH - 1]) = (b'|', b'|');
        if least < 0 && most > 0 && column(0, WIDTH) > 0 {
            background[column(0, WIDTH)] = b'.';
        }
        for &(interval, value) in &self.points {
            let (line, start) = (out.len(), self.start_of(interval, calendar));
            calendar.write(out, b"%H:%M:%S.%k", ALL_FRACTIONS, start);
            out.truncate(line + margin - 1);
            out.push(b' ');
            out.extend(background);
            let _ = match value {
                Some(value) => {
                    out[line + margin + column(value, WIDTH - 1)] = b'*';
                    writeln!(out, " {value}")
                }
                None => writeln!(out, " -"),
            };
        }
        let _ = writeln!(out, "{:margin$}v{rule}v\n{scale}", "");
    }
}
