//! The order of a map's rows: by value where that is a number, then by key.

use std::cmp::Ordering;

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

impl Collation {
    /// The next leaf, as something that sorts as it should. The word alone often decides.
    fn next<'a>(self, program: &'a Program, key: &mut Record<'a>) -> (u64, &'a [u8]) {
        let bytes = match self {
            Self::Signed => return (key.word() ^ (1 << 63), &[]),
            Self::Unsigned => return (key.word(), &[]),
            Self::Interned => {
                (program.constants.get(key.word() as usize)).map_or(&[][..], |text| text)
            }
            Self::Bytes => key.bytes(),
        };
        (u64::from_be_bytes(padded(bytes)), bytes)
    }
}

/// The last `top` rows (all, for 0), least first.
pub fn sorted<'r>(program: &Program, map: &Map, rows: &'r [Row], top: u64) -> Vec<&'r Row> {
    let collations = map.key.as_ref().map(collations).unwrap_or_default();
    // Most comparisons end at these two numbers, and so touch no row's own memory.
    let rank = |row: &'r Row| {
        let first = collations.first();
        let prefix = first.map_or(0, |leaf| leaf.next(program, &mut Record(&row.key)).0);
        ((magnitude(&map.value, &row.cell).unwrap_or(0), prefix), row)
    };
    let by_key = |left: &Row, right: &Row| {
        let (mut left, mut right) = (Record(&left.key), Record(&right.key));
        (collations.iter())
            .map(|leaf| {
                leaf.next(program, &mut left)
                    .cmp(&leaf.next(program, &mut right))
            })
            .find(|order| order.is_ne())
            .unwrap_or(Ordering::Equal)
    };
    type Ranked<'r> = ((i128, u64), &'r Row);
    let compare =
        |left: &Ranked, right: &Ranked| left.0.cmp(&right.0).then_with(|| by_key(left.1, right.1));

    let mut ranked: Vec<_> = rows.iter().map(rank).collect();
    if top > 0 && top < rows.len() as u64 {
        let skipped = rows.len() - top as usize;
        ranked.select_nth_unstable_by(skipped, compare);
        ranked.drain(..skipped);
    }
    ranked.sort_unstable_by(compare);
    ranked.into_iter().map(|(_, row)| row).collect()
}
