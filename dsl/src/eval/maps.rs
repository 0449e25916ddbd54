//! Maps, as hash tables keyed by records.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::bytes::push_fitted;
use crate::config::Config;
use crate::engine::{Cell, Moments, Row};
use crate::ir::{AfterRead, Aggregation, Map, Shape, Storage};
use crate::record::push_word;
use crate::types::Int;

/// Bounds the memory of a map whose script sets no limit.
const MOST_KEYS: u32 = 1 << 24;

#[derive(Debug)]
pub struct Table {
    pub key_shapes: Vec<Shape>,
    /// One word for an aggregation.
    pub value_shapes: Vec<Shape>,
    /// What a new or zeroed entry holds.
    zero: Value,
    entries: HashMap<Box<[u8]>, Entry>,
    most_keys: usize,
    evicts: bool,
    /// Counts accesses.
    clock: u64,
}

#[derive(Debug)]
struct Entry {
    value: Value,
    last_used: u64,
}

#[derive(Debug, Clone)]
pub enum Value {
    /// A record.
    Leaves(Vec<u8>),
    /// How many values were folded, and into what.
    Folded(Aggregation, u64, u64),
    Buckets(BTreeMap<u32, u64>, u32),
    Maxima(BTreeMap<u32, u64>, u32),
    /// Whether the values are signed.
    Moments(Box<Moments>, bool),
}

impl Table {
    pub fn new(map: &Map, config: &Config) -> Self {
        let (zero, value_shapes) = match map.storage() {
            Storage::Leaves(shapes) => (Value::Leaves(zero_record(&shapes)), shapes),
            Storage::Aggregate(Aggregation::Buckets(count)) => {
                (Value::Buckets(BTreeMap::new(), count), vec![Shape::Word])
            }
            Storage::Aggregate(Aggregation::Maxima(count)) => {
                (Value::Maxima(BTreeMap::new(), count), vec![Shape::Word])
            }
            Storage::Aggregate(Aggregation::Moments { signed }) => {
                (Value::Moments(Box::default(), signed), vec![Shape::Word])
            }
            Storage::Aggregate(fold) => (Value::Folded(fold, 0, 0), vec![Shape::Word]),
        };
        let declared = map.declaration.map(|declared| declared.most_keys);
        let most_keys = declared.or(config.max_map_keys).unwrap_or(MOST_KEYS);
        Self {
            key_shapes: map.key_shapes(),
            value_shapes,
            zero,
            entries: HashMap::default(),
            most_keys: most_keys.max(1) as usize,
            evicts: map.declaration.is_some_and(|declared| declared.evicts),
            clock: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Adds the key's value to `record`, or zeros if it is missing. Says whether it was there.
    pub fn get(&mut self, key: &[u8], record: &mut Vec<u8>) -> bool {
        self.clock += 1;
        let Some(entry) = self.entries.get_mut(key) else {
            self.zero.encode(record);
            return false;
        };
        entry.last_used = self.clock;
        entry.value.encode(record);
        true
    }

    /// Changes the key's value, which starts as zero. `None` if the map is full.
    #[inline]
    pub fn update<T>(&mut self, key: &[u8], change: impl FnOnce(&mut Value) -> T) -> Option<T> {
        self.clock += 1;
        let now = self.clock;
        let entry = match self.entries.get_mut(key) {
            Some(entry) => entry,
            None => self.insert(key)?,
        };
        entry.last_used = now;
        Some(change(&mut entry.value))
    }

    fn insert(&mut self, key: &[u8]) -> Option<&mut Entry> {
        if self.len() >= self.most_keys {
            self.evicts.then(|| self.evict())?;
        }
        let entry = Entry {
            value: self.zero.clone(),
            last_used: 0,
        };
        Some(self.entries.entry(key.into()).or_insert(entry))
    }

    /// Forgets the oldest keys: a share of them at once, so that the search is paid for.
    fn evict(&mut self) {
        let mut uses: Vec<_> = self.entries.values().map(|e| e.last_used).collect();
        let (_, &mut newest_to_go, _) = uses.select_nth_unstable(self.entries.len() / 32);
        self.entries.retain(|_, e| e.last_used > newest_to_go);
    }

    pub fn delete(&mut self, key: &[u8]) -> bool {
        self.entries.remove(key).is_some()
    }

    /// Sorted, so that a run can be repeated.
    pub fn keys(&self) -> Vec<Box<[u8]>> {
        let mut keys: Vec<_> = self.entries.keys().cloned().collect();
        keys.sort_unstable();
        keys
    }

    pub fn rows(&mut self, after: AfterRead) -> Vec<Row> {
        let entries = self.entries.iter();
        let rows = entries.map(|(key, entry)| Row {
            // Whole words: the byte that stands for no key is left out.
            key: key[..key.len() / 8 * 8].to_vec(),
            cell: entry.value.cell(),
        });
        let rows = rows.collect();
        match after {
            AfterRead::Keep => {}
            AfterRead::Clear => self.entries.clear(),
            AfterRead::Zero => {
                for entry in self.entries.values_mut() {
                    entry.value = self.zero.clone();
                }
            }
        }
        rows
    }
}

fn zero_record(shapes: &[Shape]) -> Vec<u8> {
    let mut record = Vec::new();
    for &shape in shapes {
        match shape {
            Shape::Word => push_word(&mut record, 0),
            _ => push_fitted(shape, &[], &mut record),
        }
    }
    record
}

impl Value {
    #[inline]
    pub fn fold(&mut self, word: u64) {
        match self {
            Value::Leaves(_) => {}
            Value::Buckets(buckets, count) => {
                let last = *count - 1;
                *buckets.entry(word.min(last.into()) as u32).or_default() += 1;
            }
            Value::Maxima(maxima, count) => {
                let index = (word >> 8).min((*count - 1).into());
                let greatest = maxima.entry(index as u32).or_default();
                *greatest = (word & 0xff).max(*greatest);
            }
            Value::Moments(moments, signed) => {
                moments.merge(&Moments::of(Int::new(8, *signed).number(word)));
            }
            Value::Folded(aggregation, count, folded) => {
                *folded = match *aggregation {
                    Aggregation::Count => *folded + 1,
                    _ if *count == 0 => word,
                    Aggregation::Min { signed: true } => (*folded as i64).min(word as i64) as u64,
                    Aggregation::Max { signed: true } => (*folded as i64).max(word as i64) as u64,
                    Aggregation::Min { signed: false } => word.min(*folded),
                    Aggregation::Max { signed: false } => word.max(*folded),
                    _ => folded.wrapping_add(word),
                };
                *count += 1;
            }
        }
    }

    /// The record of a value that is not an aggregation.
    pub fn leaves(&mut self) -> Option<&mut Vec<u8>> {
        match self {
            Value::Leaves(record) => Some(record),
            _ => None,
        }
    }

    /// As a probe reads it.
    fn encode(&self, record: &mut Vec<u8>) {
        match *self {
            Value::Leaves(ref leaves) => record.extend_from_slice(leaves),
            Value::Folded(Aggregation::Mean { signed }, count, total) => {
                let mean = crate::ir::BinaryOp::Div { signed }.apply(total, count);
                push_word(record, mean);
            }
            Value::Folded(_, _, word) => push_word(record, word),
            Value::Buckets(ref buckets, _) => push_word(record, buckets.values().sum()),
            Value::Maxima(..) | Value::Moments(..) => push_word(record, 0),
        }
    }

    /// As the run loop reads it.
    fn cell(&self) -> Cell {
        match *self {
            Value::Leaves(ref record) => Cell::Leaves(record.clone()),
            Value::Folded(Aggregation::Mean { .. }, count, total) => Cell::Mean { count, total },
            Value::Folded(_, _, word) => Cell::Word(word),
            Value::Buckets(ref buckets, _) | Value::Maxima(ref buckets, _) => {
                Cell::Buckets(buckets.clone().into_iter().collect())
            }
            Value::Moments(ref moments, _) => Cell::Moments(moments.clone()),
        }
    }
}
