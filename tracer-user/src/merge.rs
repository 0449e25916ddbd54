//! Adds up rows of one aggregation.

use sonde_dsl::engine::Row;
use sonde_dsl::ir::{Map, Shape, Storage};
use sonde_dsl::record::Record;
use sonde_dsl::types::Type;

/// Whether the kernel and the evaluator can each keep a part of this map.
pub fn is_possible(map: &Map) -> bool {
    fn is_dynamic(ty: &Type) -> bool {
        *ty == Type::Dynamic || ty.parts().into_iter().any(is_dynamic)
    }
    let adds_up = matches!(map.storage(), Storage::Aggregate(_));
    adds_up && map.declaration.is_none() && !map.key.as_ref().is_some_and(is_dynamic)
}

/// Adds up the rows that have the same key, if the map is an aggregation.
pub fn merge(map: &Map, rows: &mut Vec<Row>) {
    let Storage::Aggregate(aggregation) = map.storage() else {
        return;
    };
    rows.sort_unstable_by(|a, b| unpadded(&a.key).cmp(unpadded(&b.key)));
    rows.dedup_by(|row, kept| {
        unpadded(&row.key) == unpadded(&kept.key) && kept.cell.add(aggregation, &row.cell)
    });
}

/// Lets `unify` rewrite each user stack in the keys, and adds up the rows that become the same.
pub fn unify_stacks(map: &Map, rows: &mut Vec<Row>, unify: impl Fn(&mut [u8])) {
    let shapes = map.key_shapes();
    let is_stack = |shape: &Shape| matches!(shape, Shape::Stack { user: true, .. });
    if !shapes.iter().any(is_stack) {
        return;
    }
    for Row { key, .. } in rows.iter_mut() {
        let mut start = 0;
        for shape in &shapes {
            let length = match shape {
                Shape::Word => 0,
                _ => Record(&key[start..]).bytes().len(),
            };
            start += 8;
            if is_stack(shape) {
                unify(&mut key[start..start + length]);
            }
            start += length.next_multiple_of(8);
        }
    }
    merge(map, rows);
}

fn unpadded(key: &[u8]) -> &[u8] {
    &key[..key
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |at| at + 1)]
}
