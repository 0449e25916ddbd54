//! Decodes entries from the kernel's layouts, and merges those of one key into a row.

use std::hash::BuildHasher;

use foldhash::HashMap;
use sonde_dsl::engine::{self, Moments, Row};
use sonde_dsl::ir::{Shape, Storage};
use sonde_dsl::record::{Record, push_bytes, push_word};

use crate::codegen::Buffer;
use crate::events::{StackSource, expand_stacks, has_stacks};
use crate::maps::cell::Cell;
use crate::maps::key::{KeyLayout, tag};
use crate::maps::moments;
use crate::maps::table::Table;

/// What is known so far about one key.
#[derive(Debug, Clone)]
enum Total {
    /// A record in which each stack is still one word.
    Leaves(Vec<u8>),
    Sums([u64; 2]),
    /// As in [`Cell::Extreme`].
    Greatest([u64; 2]),
    Buckets(Vec<(u32, u64)>),
    Maxima(Vec<(u32, u64)>),
    Moments(Box<Moments>),
}

impl Total {
    fn decode(cell: &Cell, bytes: &[u8]) -> Self {
        let mut words = Record(&bytes[..cell.size() as usize]);
        match *cell {
            Cell::Leaves(_) => {
                let mut record = Vec::new();
                for (shape, offset) in cell.leaves() {
                    push_leaf(&mut record, shape, &bytes[offset as usize..]);
                }
                Self::Leaves(record)
            }
            Cell::Total | Cell::Mean { .. } => Self::Sums([words.word(), words.word()]),
            Cell::Extreme { .. } => Self::Greatest([words.word(), words.word()]),
            Cell::Buckets(count) => {
                let buckets = (0..count).map(|bucket| (bucket, words.word()));
                Self::Buckets(buckets.filter(|&(_, count)| count != 0).collect())
            }
            Cell::Maxima(count) => Self::maxima(0, &bytes[..count as usize]),
            Cell::Moments { .. } => Self::Moments(moments::decode(words).into()),
        }
    }

    fn maxima(first: u32, bytes: &[u8]) -> Self {
        let maxima = (first..).zip(bytes.iter().map(|&byte| u64::from(byte)));
        Self::Maxima(maxima.filter(|&(_, byte)| byte != 0).collect())
    }

    fn merge(&mut self, other: Self) {
        match (self, other) {
            (Self::Sums(ours), Self::Sums(theirs)) => {
                *ours = [0, 1].map(|word| ours[word].wrapping_add(theirs[word]));
            }
            (Self::Greatest(ours), Self::Greatest(theirs)) => {
                *ours = [0, 1].map(|word| ours[word].max(theirs[word]));
            }
            (Self::Buckets(ours), Self::Buckets(theirs)) => {
                merge_elements(ours, theirs, u64::wrapping_add);
            }
            (Self::Maxima(ours), Self::Maxima(theirs)) => merge_elements(ours, theirs, u64::max),
            (Self::Moments(ours), Self::Moments(theirs)) => ours.merge(&theirs),
            // The first is the one that probes find.
            _ => {}
        }
    }
}

fn merge_elements(ours: &mut Vec<(u32, u64)>, theirs: Vec<(u32, u64)>, both: fn(u64, u64) -> u64) {
    for (index, value) in theirs {
        match ours.binary_search_by_key(&index, |&(index, _)| index) {
            Ok(at) => ours[at].1 = both(ours[at].1, value),
            Err(at) => ours.insert(at, (index, value)),
        }
    }
}

/// By key: a record in which each stack is still one word.
#[derive(Debug, Clone, Default)]
pub struct Totals {
    entries: Vec<(Vec<u8>, Total)>,
    /// From a key's hash, or the next free number, to its entry. With a million keys, a table of the
    /// keys themselves spends its time on cache misses as it grows.
    index: HashMap<u64, usize>,
}

impl Totals {
    fn merge(&mut self, key: Vec<u8>, total: Total) {
        let mut hash = self.index.hasher().hash_one(&key);
        loop {
            let at = *self.index.entry(hash).or_insert(self.entries.len());
            match self.entries.get_mut(at) {
                None => return self.entries.push((key, total)),
                Some((known, so_far)) if *known == key => return so_far.merge(total),
                Some(_) => hash = hash.wrapping_add(1),
            }
        }
    }

    /// Adds a cell under a key that is a record already.
    pub fn add(&mut self, key: Vec<u8>, cell: &Cell, bytes: &[u8]) {
        self.merge(key, Total::decode(cell, bytes));
    }

    /// Adds an entry as the kernel holds it.
    pub fn add_entry(&mut self, table: &Table, key: &[u8], cell: &[u8]) {
        let total = if table.sparse {
            let bucket = Record(key).word() as u32 >> tag::BUCKET_SHIFT;
            match table.cell {
                Cell::Maxima(count) => Total::maxima(bucket * count, &cell[..count as usize]),
                _ => Total::Buckets(vec![(bucket, Record(cell).word())]),
            }
        } else {
            Total::decode(&table.cell, cell)
        };
        self.merge(decode_key(&table.key, key), total);
    }

    /// Adds the keys of `other`, with nothing aggregated.
    pub fn add_keys_of(&mut self, other: &Self) {
        for (key, total) in &other.entries {
            let zero = match total {
                Total::Greatest(_) => Total::Greatest([0; 2]),
                Total::Buckets(_) => Total::Buckets(Vec::new()),
                Total::Maxima(_) => Total::Maxima(Vec::new()),
                Total::Moments(_) => Total::Moments(Box::default()),
                _ => Total::Sums([0; 2]),
            };
            self.merge(key.clone(), zero);
        }
    }

    pub fn into_rows(
        mut self,
        key_shapes: &[Shape],
        storage: &Storage,
        cell: &Cell,
        stacks: &mut dyn StackSource,
    ) -> Vec<Row> {
        let mut expand = |shapes: &[Shape], record: Vec<u8>| {
            let mut expanded = Vec::new();
            expand_stacks(shapes, Record(&record), stacks, &mut expanded);
            expanded
        };
        if has_stacks(key_shapes) {
            // Several ids can stand for one stack.
            for (key, total) in std::mem::take(&mut self).entries {
                self.merge(expand(key_shapes, key), total);
            }
        }
        let row = |(key, total)| {
            let cell = match (total, cell, storage) {
                (Total::Leaves(record), Cell::Leaves(shapes), _) if has_stacks(shapes) => {
                    engine::Cell::Leaves(expand(shapes, record))
                }
                (Total::Leaves(record), ..) => engine::Cell::Leaves(record),
                (Total::Sums([sum, _]), _, Storage::Leaves(_)) => {
                    engine::Cell::Leaves(sum.to_ne_bytes().into())
                }
                (Total::Sums([count, total]), Cell::Mean { .. }, _) => {
                    engine::Cell::Mean { count, total }
                }
                (Total::Greatest([rank, 1]), Cell::Extreme { flip }, _) => {
                    engine::Cell::Word(rank ^ flip)
                }
                (Total::Greatest(_), ..) => engine::Cell::Word(0),
                (Total::Sums([sum, _]), ..) => engine::Cell::Word(sum),
                (Total::Buckets(elements) | Total::Maxima(elements), ..) => {
                    engine::Cell::Buckets(elements)
                }
                (Total::Moments(moments), ..) => engine::Cell::Moments(moments),
            };
            Row { key, cell }
        };
        drop(self.index);
        self.entries.into_iter().map(row).collect()
    }
}

fn decode_key(layout: &KeyLayout, key: &[u8]) -> Vec<u8> {
    let mut record = Vec::with_capacity(layout.fixed as usize);
    let mut packed = Record(&key[layout.fixed as usize..]);
    for &(shape, offset) in &layout.leaves {
        match offset {
            Some(offset) => push_leaf(&mut record, shape, &key[offset as usize..]),
            None => push_bytes(&mut record, packed.bytes()),
        }
    }
    record
}

/// Encodes the [`Buffer`] that `bytes` start with.
fn push_leaf(record: &mut Vec<u8>, shape: Shape, bytes: &[u8]) {
    let capacity = Buffer::capacity(shape) as usize;
    let leaf = match shape {
        Shape::Word | Shape::Stack { .. } => return push_word(record, Record(bytes).word()),
        _ if Buffer::is_counted(shape) => Record(&bytes[..8 + capacity]).bytes(),
        Shape::Text(_) => bytes[..capacity]
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default(),
        _ => &bytes[..capacity],
    };
    push_bytes(record, leaf);
}
