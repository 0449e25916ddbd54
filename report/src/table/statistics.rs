//! What maps hold for one key, and the joining of several maps by their keys.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use sonde_dsl::engine::{Cell, Moments, Row};
use sonde_dsl::ir::{Map, MapValue};
use sonde_dsl::record::Record;

use super::{Datum, Entry, json_list};
use crate::script::{Values, logarithmic_range, magnitude};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Statistics {
    Number(i128),
    Mean {
        count: u64,
        total: i128,
    },
    Moments(Box<Moments>),
    /// The count for each range of values, both ends included.
    Ranges(BTreeMap<(i128, i128), u64>),
}

impl Statistics {
    fn read(value: &MapValue, cell: Cell) -> Statistics {
        use MapValue::{Average, Max, Min, Plain, Stats, Sum};
        let signed = match *value {
            Sum { signed }
            | Min { signed }
            | Max { signed }
            | Average { signed }
            | Stats { signed } => signed,
            Plain(ref ty) => ty.as_int().is_some_and(|int| int.signed),
            _ => false,
        };
        let number = |word: u64| {
            if signed {
                i128::from(word as i64)
            } else {
                word.into()
            }
        };
        match cell {
            Cell::Word(word) => Statistics::Number(number(word)),
            Cell::Leaves(leaves) => Statistics::Number(number(Record(&leaves).word())),
            Cell::Mean { count, total } => Statistics::Mean {
                count,
                total: number(total),
            },
            Cell::Moments(moments) => Statistics::Moments(moments),
            Cell::Buckets(_) if matches!(value, MapValue::Quantiles | MapValue::Distinct) => {
                Statistics::Number(magnitude(value, &cell).unwrap_or(0))
            }
            Cell::Buckets(buckets) => {
                let bits = if let MapValue::Histogram { bits } = value {
                    *bits
                } else {
                    0
                };
                Statistics::Ranges(
                    buckets
                        .into_iter()
                        .map(|(index, count)| (range(index, bits.into()), count))
                        .collect(),
                )
            }
        }
    }

    /// Keys that differ in the kernel can read the same, as stacks of two processes do.
    fn merge(&mut self, other: Statistics, value: &MapValue) {
        match (self, other) {
            (Statistics::Number(own), Statistics::Number(other)) => match value {
                MapValue::Min { .. } => *own = other.min(*own),
                MapValue::Max { .. } => *own = other.max(*own),
                _ => *own += other,
            },
            (
                Statistics::Mean { count, total },
                Statistics::Mean {
                    count: more,
                    total: added,
                },
            ) => {
                *count += more;
                *total += added;
            }
            (Statistics::Moments(own), Statistics::Moments(other)) => own.merge(&other),
            (Statistics::Ranges(own), Statistics::Ranges(other)) => {
                other
                    .into_iter()
                    .for_each(|(range, count)| *own.entry(range).or_default() += count);
            }
            _ => {}
        }
    }

    /// `count`, `total`, `average`, `deviation`, or a percentile such as `p99`. With no name, the main one.
    pub fn get(&self, statistic: &str) -> Option<i128> {
        match (self, statistic) {
            (Statistics::Number(number), "") => Some(*number),
            (Statistics::Mean { total, .. }, "" | "total") => Some(*total),
            (Statistics::Mean { count, .. }, "count") => Some((*count).into()),
            (Statistics::Mean { count, total }, "average") => total.checked_div((*count).into()),
            (Statistics::Moments(moments), "deviation") => Some(moments.deviation() as i128),
            (Statistics::Moments(moments), _) => Self::mean_of(moments).get(statistic),
            (Statistics::Ranges(ranges), "" | "count") => Some(ranges.values().sum::<u64>().into()),
            // To within the width of the buckets.
            (Statistics::Ranges(ranges), "total") => Some(
                ranges
                    .iter()
                    .map(|((low, high), &count)| (low + high) / 2 * i128::from(count))
                    .sum(),
            ),
            (Statistics::Ranges(ranges), _) => {
                let percent: i128 = statistic.strip_prefix('p')?.parse().ok()?;
                let mut left = (self.get("count")? * percent + 99) / 100;
                let ((low, high), _) = ranges.iter().find(|&(_, &count)| {
                    left -= i128::from(count);
                    left <= 0
                })?;
                Some((low + high) / 2)
            }
            _ => None,
        }
    }

    fn mean_of(&Moments { count, total, .. }: &Moments) -> Self {
        Statistics::Mean { count, total }
    }

    pub(super) fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Statistics::Moments(moments) => {
                let (count, total, deviation) = (moments.count, moments.total, moments.deviation());
                _ = write!(
                    out,
                    r#"{{"count": {count}, "total": {total}, "deviation": {deviation:.0}}}"#
                )
            }
            Statistics::Number(number) => _ = write!(out, "{number}"),
            Statistics::Mean { count, total } => {
                _ = write!(out, r#"{{"count": {count}, "total": {total}}}"#)
            }
            Statistics::Ranges(ranges) => json_list(out, ranges, |out, ((low, high), count)| {
                let _ = write!(out, r#"{{"min": {low}, "max": {high}, "count": {count}}}"#);
            }),
        }
    }
}

/// The values that a bucket of [`MapValue::Histogram`] counts. Negative ones count as 0.
fn range(index: u32, bits: u32) -> (i128, i128) {
    logarithmic_range(index.saturating_sub(1), bits)
}

/// A key's fields, by name.
type Key = Vec<(Arc<str>, Datum)>;

/// The rows of several maps, joined where their keys read the same.
#[derive(Debug, Default)]
pub struct Joined(BTreeMap<Key, Vec<(String, Statistics)>>);

impl Joined {
    /// `adjust` can change each field of a key first.
    pub fn add(
        &mut self,
        map: &Map,
        rows: Vec<Row>,
        values: &mut Values,
        adjust: impl Fn(&mut Datum),
    ) {
        for Row { key, cell } in rows {
            let fields = map
                .key
                .as_ref()
                .map(|ty| Entry::read(ty, Record(&key), values).fields);
            let mut fields = fields.unwrap_or_default();
            fields.iter_mut().for_each(|(_, datum)| adjust(datum));
            let known = self.0.entry(fields).or_default();
            let statistics = Statistics::read(&map.value, cell);
            match known.iter_mut().find(|(name, _)| *name == map.name) {
                Some((_, own)) => own.merge(statistics, &map.value),
                None => known.push((map.name.clone(), statistics)),
            }
        }
    }

    /// In the order of their keys, or largest first by `source`.
    pub fn sorted(self, source: Option<&str>) -> Vec<Entry> {
        let entry = |(fields, statistics)| Entry {
            fields,
            statistics,
            details: Vec::new(),
        };
        let mut entries: Vec<_> = self.0.into_iter().map(entry).collect();
        if let Some(source) = source {
            entries.sort_by_cached_key(|entry| std::cmp::Reverse(entry.get(source)));
        }
        entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_tile_the_numbers() {
        for bits in 0..=5 {
            let mut next = 0;
            for index in 1..=(64 - bits) << bits {
                let (low, high) = range(index, bits);
                assert_eq!(low, next);
                next = high + 1;
            }
            assert_eq!(next, 1 << 63);
        }
    }

    #[test]
    fn percentiles() {
        let ranges = Statistics::Ranges([((10, 10), 50), ((20, 20), 49), ((90, 110), 1)].into());
        assert_eq!(
            ["p50", "p51", "p99", "p100"].map(|p| ranges.get(p).unwrap()),
            [10, 20, 20, 100]
        );
    }
}
