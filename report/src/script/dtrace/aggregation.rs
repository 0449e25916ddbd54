//! Aggregations, as DTrace keeps them: in user space, by keys that have been named.
//!
//! `@[func(arg0)]` has a row in the engine for each address, and a distribution has one for each
//! bucket. Only after those are merged do `trunc` and the order of rows mean what they do in D.

use std::borrow::Cow;
use std::io::Write;

use foldhash::{HashMap, HashSet};
use sonde_dsl::dtrace::{self, Fold, Format, Order, Part};
use sonde_dsl::engine::{Cell, Moments, Row};
use sonde_dsl::ir::Map;
use sonde_dsl::record::Record;
use sonde_dsl::types::Type;

use super::datum::Datum;
use super::distribution::{self, Buckets};
use crate::script::value::Values;

type Key = Vec<Datum>;

pub struct Aggregation<'a> {
    pub about: &'a dtrace::Aggregation,
    pub divisor: i64,
    pub is_printed: bool,
    key_types: Vec<Type>,
    /// The rows that have left the engine.
    taken: HashMap<Key, Total>,
    /// Those that it had when it was last read.
    seen: HashMap<Key, Total>,
}

/// What any of the functions keeps.
#[derive(Clone, Default)]
struct Total {
    /// For `min` and `max`, the total is the extreme. The count is 0 after `clear`.
    sums: Moments,
    buckets: Buckets,
}

impl Total {
    fn of(cell: &Cell) -> Self {
        let sum = |count, word| Moments {
            count,
            total: (word as i64).into(),
            squares: 0,
        };
        let sums = match cell {
            Cell::Word(word) => sum(1, *word),
            Cell::Mean { count, total } => sum(*count, *total),
            Cell::Moments(moments) => Moments::clone(moments),
            _ => Moments::default(),
        };
        Self {
            sums,
            buckets: Buckets::new(),
        }
    }

    fn add(&mut self, other: &Total, fold: &Fold) {
        let (own, new) = (&mut self.sums, &other.sums);
        match fold {
            Fold::Min if own.count > 0 => own.total = own.total.min(new.total),
            Fold::Max if own.count > 0 => own.total = own.total.max(new.total),
            _ => own.merge(new),
        }
        for (&bucket, &count) in &other.buckets {
            let own = self.buckets.entry(bucket).or_default();
            *own = own.wrapping_add(count);
        }
    }

    /// The number that is shown. Distributions are sorted by their totals.
    fn number(&self, fold: &Fold) -> i128 {
        match fold {
            Fold::Average => self.sums.total / i128::from(self.sums.count.max(1)),
            Fold::Deviation => self.sums.deviation() as i128,
            Fold::Distribution(scale) => {
                let weighted =
                    |(&bucket, &count)| distribution::value_of(scale, bucket) * i128::from(count);
                self.buckets
                    .iter()
                    .map(weighted)
                    .fold(0, i128::saturating_add)
            }
            _ => self.sums.total,
        }
    }
}

impl<'a> Aggregation<'a> {
    pub fn new(about: &'a dtrace::Aggregation) -> Self {
        Self {
            about,
            divisor: 1,
            is_printed: false,
            key_types: Vec::new(),
            taken: HashMap::default(),
            seen: HashMap::default(),
        }
    }

    pub fn update(&mut self, map: &Map, rows: &[Row], is_emptied: bool, values: &mut Values) {
        self.key_types = match &map.key {
            Some(Type::Tuple(parts)) => parts.to_vec(),
            key => key.iter().cloned().collect(),
        };
        self.seen.clear();
        let into = if is_emptied {
            &mut self.taken
        } else {
            &mut self.seen
        };
        for row in rows {
            let record = &mut Record(&row.key);
            let parts = self.key_types.iter().zip(&self.about.views);
            let key = parts
                .map(|(ty, view)| Datum::read(ty, record, *view, values))
                .collect();
            let mut total = Total::of(&row.cell);
            if let Fold::Distribution(_) = self.about.fold {
                total
                    .buckets
                    .insert(record.word() as u32, total.sums.total as i64);
            }
            into.entry(key).or_default().add(&total, &self.about.fold);
        }
    }

    /// Keeps the `count` largest rows, or the smallest if it is negative.
    pub fn truncate(&mut self, count: i64) {
        let ranked = self
            .taken
            .drain()
            .map(|(key, total)| (total.number(&self.about.fold), key, total));
        let mut rows: Vec<_> = ranked.collect();
        rows.sort_unstable_by(|left, right| (left.0, &left.1).cmp(&(right.0, &right.1)));
        if count > 0 {
            rows.reverse();
        }
        let kept = rows.into_iter().take(count.unsigned_abs() as usize);
        self.taken.extend(kept.map(|(_, key, total)| (key, total)));
    }

    /// The keys stay.
    pub fn clear(&mut self) {
        self.taken
            .values_mut()
            .for_each(|total| *total = Total::default());
    }

    /// Zero, for a key that it lacks.
    fn get(&self, key: &Key) -> Cow<'_, Total> {
        match (self.taken.get(key), self.seen.get(key)) {
            (Some(taken), Some(seen)) => {
                let mut total = taken.clone();
                total.add(seen, &self.about.fold);
                Cow::Owned(total)
            }
            (taken, seen) => taken.or(seen).map_or_else(Cow::default, Cow::Borrowed),
        }
    }

    fn write(&self, out: &mut Vec<u8>, key: &Key, number: impl FnOnce(&mut Vec<u8>, i128)) {
        let (total, divisor) = (
            self.get(key),
            if self.divisor == 0 { 1 } else { self.divisor },
        );
        match &self.about.fold {
            Fold::Distribution(scale) => distribution::draw(out, scale, &total.buckets, divisor),
            fold => number(out, total.number(fold) / i128::from(divisor)),
        }
    }
}

/// Prints a row for each key that any of `columns` has, and tells whether there was one.
pub fn print(
    out: &mut Vec<u8>,
    format: Option<&Format>,
    columns: &[&Aggregation],
    order: Order,
    values: &mut Values,
) -> bool {
    let keys = columns
        .iter()
        .flat_map(|column| column.taken.keys().chain(column.seen.keys()));
    let mut compared = columns.to_vec();
    compared.rotate_left(order.column % columns.len());
    let numbers = |key| {
        Vec::from_iter(
            compared
                .iter()
                .map(|column| column.get(key).number(&column.about.fold)),
        )
    };
    let mut rows: Vec<_> = HashSet::from_iter(keys)
        .into_iter()
        .map(|key| (numbers(key), key))
        .collect();
    rows.sort_unstable_by(|left, right| {
        let by_key = || (left.1.get(order.key), left.1).cmp(&(right.1.get(order.key), right.1));
        let ordering = if order.by_key {
            by_key()
        } else {
            left.0.cmp(&right.0).then_with(by_key)
        };
        if order.reversed {
            ordering.reverse()
        } else {
            ordering
        }
    });

    let types = columns
        .iter()
        .map(|column| &column.key_types)
        .find(|types| !types.is_empty());
    for (_, key) in &rows {
        let mut parts = key.iter().zip(types.into_iter().flatten());
        let Some(format) = format else {
            parts.for_each(|(datum, ty)| datum.key(out, ty));
            for column in columns {
                column.write(out, key, |out, number| _ = write!(out, " {number:16}"));
            }
            out.push(b'\n');
            continue;
        };
        let mut next_columns = columns.iter().chain(columns.last().into_iter().cycle());
        for part in &format.0 {
            match part {
                Part::Text(text) => out.extend(text),
                Part::Field(field) if field.is_total => {
                    let fill = |out: &mut Vec<u8>, number| {
                        Datum::Number(number).fill(out, field, &Type::I64, values)
                    };
                    if let Some(column) = next_columns.next() {
                        column.write(out, key, fill);
                    }
                }
                Part::Field(field) => {
                    if let Some((datum, ty)) = parts.next() {
                        datum.fill(out, field, ty, values);
                    }
                }
            }
        }
    }
    !rows.is_empty()
}
