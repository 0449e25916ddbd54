//! The order of a map's rows: by value where that is a number, then by key.
//!
//! Comparing two keys means two cache misses, and in a large map most rows tie on their value.
//! So rows are sorted by one word that stands beside them, and each run of ties is then sorted by
//! the next word of the key. A row's own memory is read once for each word that it needs.

use sonde_dsl::engine::Row;
use sonde_dsl::ir::{Map, Program, Shape};
use sonde_dsl::record::Record;
use sonde_dsl::types::Type;

use super::magnitude;
use crate::script::value::padded;

/// How one leaf of a key sorts.
#[derive(Clone, Copy)]
enum Collation {
    Signed,
    Unsigned,
    Interned,
    Bytes,
}

fn collations(ty: &Type) -> Vec<Collation> {
    match ty {
        Type::Tuple(_) | Type::Record(_) => ty.parts().into_iter().flat_map(collations).collect(),
        Type::Interned(_) => vec![Collation::Interned],
        Type::Dynamic => {
            use Collation::{Bytes, Signed};
            vec![Signed, Signed, Signed, Bytes]
        }
        _ if ty.as_int().is_some_and(|int| int.signed) => vec![Collation::Signed],
        _ => (ty.shapes().into_iter())
            .map(|shape| {
                if shape == Shape::Word {
                    Collation::Unsigned
                } else {
                    Collation::Bytes
                }
            })
            .collect(),
    }
}

/// A place in a key.
#[derive(Clone, Copy, Default)]
struct Position {
    leaf: usize,
    /// Into a leaf of bytes.
    offset: usize,
}

/// A word of bytes holds this many of them, and then how many there are, or [`MORE`].
const CHUNK: usize = 7;
const MORE: u8 = 8;

struct Keys<'a> {
    program: &'a Program,
    collations: Vec<Collation>,
}

impl Keys<'_> {
    /// The part of `key` at `position`, as a word that sorts as it should.
    fn word_at(&self, key: &[u8], Position { leaf, offset }: Position) -> u64 {
        let mut key = Record(key);
        for skipped in &self.collations[..leaf] {
            match skipped {
                Collation::Bytes => _ = key.bytes(),
                _ => _ = key.word(),
            }
        }
        let bytes = match self.collations[leaf] {
            Collation::Signed => return key.word() ^ (1 << 63),
            Collation::Unsigned => return key.word(),
            Collation::Interned => {
                (self.program.constants.get(key.word() as usize)).map_or(&[][..], |text| text)
            }
            Collation::Bytes => key.bytes(),
        };
        let mut word = padded(&bytes[offset..]);
        word[CHUNK] = (bytes.len() - offset).min(MORE.into()) as u8;
        u64::from_be_bytes(word)
    }

    /// What follows `word`, which was at `position`.
    fn after(&self, Position { leaf, offset }: Position, word: u64) -> Position {
        match self.collations[leaf] {
            Collation::Interned | Collation::Bytes if word as u8 == MORE => Position {
                leaf,
                offset: offset + CHUNK,
            },
            _ => Position {
                leaf: leaf + 1,
                offset: 0,
            },
        }
    }
}

/// The last `top` rows (all, for 0), least first.
pub fn sorted<'r>(program: &Program, map: &Map, rows: &'r [Row], top: u64) -> Vec<&'r Row> {
    let value = |row: &Row| magnitude(&map.value, &row.cell).unwrap_or(0);
    sorted_by(program, map, rows, top, value)
}

/// As [`sorted`], by another value.
pub fn sorted_by<'r>(
    program: &Program,
    map: &Map,
    rows: &'r [Row],
    top: u64,
    value: impl Fn(&Row) -> i128 + Copy,
) -> Vec<&'r Row> {
    let collations = map.key.as_ref().map(collations).unwrap_or_default();
    let keys = Keys {
        program,
        collations,
    };
    let least = rows.iter().map(value).min().unwrap_or(0);
    let rank = |row| ((value(row) - least).try_into().unwrap_or(u64::MAX), row);
    let mut ranked: Vec<(u64, &Row)> = rows.iter().map(rank).collect();
    let hidden = if top == 0 {
        0
    } else {
        rows.len().saturating_sub(top as usize)
    };

    // Runs that tie so far, each with where in the key its words came from.
    let mut runs = vec![(0..rows.len(), None)];
    while let Some((run, position)) = runs.pop() {
        let mut end = run.start;
        let run = &mut ranked[run];
        if let Some(position) = position {
            (run.iter_mut()).for_each(|(word, row)| *word = keys.word_at(&row.key, position));
        }
        run.sort_unstable_by_key(|&(word, _)| word);
        for ties in run.chunk_by(|left, right| left.0 == right.0) {
            end += ties.len();
            let next = position.map_or(Position::default(), |at| keys.after(at, ties[0].0));
            if ties.len() > 1 && end > hidden && next.leaf < keys.collations.len() {
                runs.push((end - ties.len()..end, Some(next)));
            }
        }
    }
    ranked[hidden..].iter().map(|&(_, row)| row).collect()
}
