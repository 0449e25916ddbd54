//! A map with keys: the code for each operation, over its fast path and its pools.

mod change;
mod iterate;
mod plain;

use sonde_dsl::ir::{Cause, Leaf, MapId};
use sonde_dsl::types::Int;

pub use iterate::Roster;

use super::cache::Cache;
use super::cell::Cell;
use super::key::{Key, KeyLayout, tag};
use super::pool::Pool;
use super::sides::{Sides, side_of};
use super::slots::Slots;
use crate::asm::{Atomic, Control, Linkage, Operand, Place, Var};
use crate::codegen::{Buffer, Emitter};
use crate::object::Global;

/// What a spilled record has before its cell: its tag, and the map's number.
const SPILL_HEADER: u32 = 16;

#[derive(Debug, Clone)]
pub struct Table {
    pub id: MapId,
    pub key: KeyLayout,
    pub cell: Cell,
    pub sides: Sides,
    /// One for each size of key, smallest first.
    pub pools: Vec<Pool>,
    /// For each side, no fewer than the keys in the pools. Kept only if something needs it.
    pub lengths: Option<Global>,
    pub limit: Option<u32>,
    pub evicts: bool,
    /// Keys come and go, so a pointer to a value may come to point at another key's.
    pub deletes: bool,
    /// Each bucket of a histogram, or piece of a sketch, has a key of its own, so empty ones take no room.
    pub sparse: bool,
    /// An update that no pool takes is sent to user space.
    pub spills: bool,
    pub cache: Option<Cache>,
    pub slots: Option<Slots>,
    pub roster: Option<Roster>,
    /// For a map that a long script uses in many places: each operation is one routine, which the
    /// verifier checks once. They all work in one piece of scratch space, of this size.
    pub outlined: Option<u32>,
}

/// The memory that one operation works in.
#[derive(Debug, Clone, Copy)]
struct Room {
    /// Complete but for its tag.
    key: Key,
    /// A value on its way in or out, if the operation has asked for one.
    cell: Place,
}

impl Table {
    /// The bytes of a spilled record that come before its key.
    pub fn spill_prefix(&self) -> u32 {
        if self.spills {
            SPILL_HEADER + self.cell.size()
        } else {
            0
        }
    }

    /// The scratch space that an operation needs.
    pub fn room_size(&self) -> u32 {
        self.value_size() + self.key.space(self.spill_prefix(), self.widest_key())
    }

    fn widest_key(&self) -> u32 {
        self.pools.last().map_or(0, |pool| pool.key_size)
    }

    fn value_size(&self) -> u32 {
        self.pools[0].value_size
    }

    fn room(&self, cx: &mut Emitter<'_>, leaves: &[Leaf], with_cell: bool) -> Room {
        let key_space = self.key.space(self.spill_prefix(), self.widest_key());
        // The stack can neither be indexed by a variable nor be left partly unwritten.
        let mut take = |bytes, suits_stack| match suits_stack {
            true => cx.temporary(bytes),
            false => cx.scratch(bytes),
        };
        let (key, cell) = if let Some(size) = self.outlined {
            let shared = cx.fixed_scratch("maps", size);
            (shared.plus(self.value_size()), shared)
        } else {
            let key = take(key_space, !self.key.has_counted_leaf());
            let is_whole = self.value_size() == self.cell.size()
                && self
                    .cell
                    .leaves()
                    .all(|(shape, _)| !Buffer::is_counted(shape));
            (
                key,
                if with_cell {
                    take(self.value_size(), is_whole)
                } else {
                    key
                },
            )
        };
        let key = self.key.build(cx, key, self.spill_prefix(), leaves);
        Room { key, cell }
    }

    /// Writes `body` here, or as the routine for `operation` if the map is outlined. It is given
    /// `operand`, and takes no scratch space of its own.
    fn perform(
        &self,
        cx: &mut Emitter<'_>,
        operation: &str,
        operand: Operand,
        body: impl FnOnce(&mut Emitter<'_>, Operand) -> Var,
    ) -> Var {
        if self.outlined.is_none() {
            return body(cx, operand);
        }
        // Only some probes may wait, and that is part of the routine.
        let waits = if cx.events.is_patient(cx.probe()) {
            "_waiting"
        } else {
            ""
        };
        let name = format!("{operation}_map{}{waits}", self.id.0);
        let routine = cx.routine(&name, Linkage::Global, |cx, [slot, operand]| {
            cx.enter_scratch(slot);
            let result = body(cx, operand.into());
            cx.ret(result);
        });
        let slot = cx.scratch_slot();
        let result = cx.call_function(routine, (slot, operand));
        cx.need_scratch();
        cx.wrap(result, Int::I32)
    }

    /// The tag of this map's keys on `side`, with no bucket.
    fn tag(&self, cx: &mut Emitter<'_>, side: Operand) -> Operand {
        let map = u64::from(self.id.0) << tag::MAP_SHIFT;
        match side {
            Operand::Imm(side) => (map | side as u64).into(),
            side => cx.or(side, map).into(),
        }
    }

    fn stamp(&self, cx: &mut Emitter<'_>, key: Key, side: Operand, bucket: Option<Operand>) {
        if self.key.tagged {
            let mut tag = self.tag(cx, side);
            if let Some(bucket) = bucket {
                let bucket = cx.shl(bucket, tag::BUCKET_SHIFT);
                tag = cx.or(bucket, tag).into();
            }
            cx.store_word(key.place, tag);
        }
    }

    /// Runs `body` with the pool that `key` belongs in, and the key padded for it. On Linux 5.10 a
    /// key can be too long for any; then `otherwise` runs.
    fn in_pool(
        &self,
        cx: &mut Emitter<'_>,
        key: Key,
        mut body: impl FnMut(&mut Emitter<'_>, &Pool),
        otherwise: impl FnOnce(&mut Emitter<'_>),
    ) {
        cx.block(|cx, done| {
            for pool in &self.pools {
                cx.block(|cx, larger| {
                    if pool.key_size < key.largest {
                        let size = key.size(cx);
                        cx.jump_if(size.above(pool.key_size), larger);
                    }
                    key.pad(cx, pool.key_size);
                    body(cx, pool);
                    cx.jump(done);
                });
            }
            otherwise(cx);
        });
    }

    fn await_growth(&self, cx: &mut Emitter<'_>) {
        let links = self.roster.iter().map(|roster| &roster.links);
        self.pools
            .iter()
            .chain(links)
            .for_each(|pool| pool.await_growth(cx));
    }

    /// Inserts a key, within the limit. Returns 0 or a negative errno.
    fn insert(
        &self,
        cx: &mut Emitter<'_>,
        pool: &Pool,
        side: Operand,
        key: Key,
        cell: Place,
    ) -> Var {
        let (length, error) = (self.length_of(cx, side), cx.var(-libc::E2BIG));
        cx.block(|cx, refused| {
            match (length, self.limit.filter(|_| !self.evicts)) {
                (Some(length), Some(limit)) => {
                    let before = cx.fetch(Atomic::Add, length, 1);
                    cx.jump_if(before.signed_at_least(limit), refused);
                }
                (Some(length), None) => cx.atomic_add(length, 1),
                (None, _) => {}
            }
            let outcome = pool.insert(cx, key.place, cell);
            cx.set(error, outcome);
        });
        if let Some(length) = length {
            cx.when(error.differs(0), |cx| cx.atomic_add(length, -1));
        }
        if let Some(roster) = &self.roster {
            cx.when(error.equals(0), |cx| roster.enrol(cx, key.place));
        }
        error
    }

    fn length_of(&self, cx: &mut Emitter<'_>, side: Operand) -> Option<Place> {
        Some(side_of(cx, self.lengths?.place(), side, 8))
    }
}

/// Counts the loss, if `error` is a negative errno and not 0.
fn count_failure(cx: &mut Emitter<'_>, error: Var) {
    cx.when(error.differs(0), |cx| {
        cx.either(
            error.equals(-libc::E2BIG),
            |cx| cx.fault(Cause::MapFull),
            |cx| cx.fault(Cause::MapUpdateFailed),
        );
    });
}
