//! A map with keys: the code for each operation, over its fast path and its pools.

use sonde_dsl::ir::{Cause, Dest, Leaf, MapId};

use super::cache::Cache;
use super::cell::{Cell, Change};
use super::key::{Key, KeyLayout, tag};
use super::pool::{Pool, state};
use super::sides::{Sides, side_of};
use super::slots::Slots;
use crate::asm::{Atomic, Control, Helper, Label, Operand, Place, Var};
use crate::codegen::{Buffer, Emitter};
use crate::events::SPILL;
use crate::features::Feature;
use crate::object::Global;

/// What a spilled record has before its cell: its tag, and the map's number.
pub const SPILL_HEADER: u32 = 16;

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
    /// Each bucket of a histogram is a count with a key of its own, so empty ones take no room.
    pub sparse: bool,
    /// An update that no pool takes is sent to user space.
    pub spills: bool,
    pub cache: Option<Cache>,
    pub slots: Option<Slots>,
}

impl Table {
    pub fn get(&self, cx: &mut Emitter<'_>, leaves: &[Leaf], value: &[Dest]) -> Operand {
        let found = cx.var(1);
        cx.block(|cx, done| {
            cx.block(|cx, missing| {
                let side = self.sides.current(cx);
                if let Some(slots) = &self.slots {
                    slots.get(cx, leaves[0], &self.cell, value, done);
                    self.skip_if_pools_are_empty(cx, missing);
                }
                let key = self.build_key(cx, side, None, leaves);
                let pointer = cx.unset();
                self.in_pool(cx, key, |cx, pool| {
                    let found = pool.find(cx, key.place);
                    cx.jump_if(found.equals(0), missing);
                    cx.set(pointer, found);
                });
                self.cell.load(cx, pointer.at(0), value);
                cx.jump(done);
            });
            value.iter().for_each(|&dest| cx.clear(dest));
            cx.set(found, 0);
        });
        found.into()
    }

    pub fn set(&self, cx: &mut Emitter<'_>, leaves: &[Leaf], value: &[Leaf]) {
        self.pools.iter().for_each(|pool| pool.await_growth(cx));
        self.sides.writing(cx, |cx, side| {
            cx.block(|cx, done| {
                if let Some(slots) = &self.slots {
                    slots.set(cx, leaves[0], &self.cell, value, done, |cx, in_pool| {
                        self.jump_if_in_pool(cx, leaves, in_pool)
                    });
                }
                let key = self.build_key(cx, side, None, leaves);
                let cell = self.value_space(cx);
                self.cell.store(cx, cell, value);
                let error = cx.unset();
                self.in_pool(cx, key, |cx, pool| {
                    let outcome = self.set_in(cx, pool, side, key, cell, done);
                    cx.set(error, outcome);
                });
                // Another probe has set or deleted the key meanwhile, as it might have just after.
                for harmless in [0, -libc::EEXIST, -libc::ENOENT] {
                    cx.jump_if(error.equals(harmless), done);
                }
                count_failure(cx, error);
            })
        });
    }

    fn set_in(
        &self,
        cx: &mut Emitter<'_>,
        pool: &Pool,
        side: Operand,
        key: Key,
        cell: Place,
        done: Label,
    ) -> Var {
        let (error, pointer) = (cx.unset(), pool.find(cx, key.place));
        let insert = |cx: &mut Emitter<'_>| {
            let outcome = self.insert(cx, pool, side, key, cell);
            cx.set(error, outcome);
        };
        cx.either(pointer.equals(0), insert, |cx| {
            if self.cell.size() == 8 && !self.deletes && !self.evicts {
                cx.copy(pointer.at(0), cell, 8);
                return cx.jump(done);
            }
            let outcome = pool.replace(cx, key.place, cell);
            cx.set(error, outcome);
        });
        error
    }

    pub fn change(&self, cx: &mut Emitter<'_>, leaves: &[Leaf], change: Change) {
        let (bucket, change) = match change {
            Change::Fold(bucket) if self.sparse => (Some(bucket), Change::Fold(1.into())),
            _ => (None, change),
        };
        self.pools.iter().for_each(|pool| pool.await_growth(cx));
        self.sides.writing(cx, |cx, side| {
            let key = self.build_key(cx, side, bucket, leaves);
            cx.block(|cx, done| {
                let pointer = cx.unset();
                cx.block(|cx, found| {
                    if let Some(cache) = &self.cache {
                        cache.find_or_add(
                            cx,
                            side,
                            key,
                            (&self.cell, change),
                            (pointer, found),
                            done,
                        );
                    }
                    self.find_or_add(cx, side, key, change, (pointer, found), done);
                });
                self.cell.change(cx, pointer.at(0), change);
            });
        });
    }

    /// Goes to `found` with `pointer` at a cell that is still to be changed, or else to `done`.
    fn find_or_add(
        &self,
        cx: &mut Emitter<'_>,
        side: Operand,
        key: Key,
        change: Change,
        (pointer, found): (Var, Label),
        done: Label,
    ) {
        let is_dense = matches!(self.cell, Cell::Buckets(_));
        let first = match is_dense {
            true => cx.object.constant(&vec![0; self.widest_value() as usize]),
            false => self.value_space(cx),
        };
        let error = cx.unset();
        self.in_pool(cx, key, |cx, pool| {
            let find = |cx: &mut Emitter<'_>| {
                let cell = pool.find(cx, key.place);
                cx.set(pointer, cell);
                cx.jump_if(pointer.differs(0), found);
            };
            find(cx);
            if !is_dense {
                self.cell.start(cx, first, change);
            }
            let outcome = self.insert(cx, pool, side, key, first);
            cx.set(error, outcome);
            if !is_dense {
                cx.jump_if(error.equals(0), done);
            }
            find(cx);
            // It was there, so another probe has deleted it, as it might have just after.
            cx.jump_if(error.equals(0), done);
            if !self.spills {
                cx.jump_if(error.equals(-libc::EEXIST), done);
            } else if let Some(growth) = &pool.growth {
                cx.when(error.equals(-libc::E2BIG), |cx| {
                    let grow_at = cx.load_word(growth.word(state::GROW_AT));
                    cx.when(grow_at.differs(state::NEVER), |cx| {
                        cx.set(error, -libc::EAGAIN)
                    });
                });
            }
        });
        if self.spills {
            cx.when(error.differs(-libc::E2BIG), |cx| {
                self.spill(cx, key, first);
                cx.jump(done);
            });
        }
        count_failure(cx, error);
        cx.jump(done);
    }

    fn spill(&self, cx: &mut Emitter<'_>, key: Key, cell: Place) {
        let before = self.spill_prefix();
        let record = Place::new(key.place.base, key.place.offset - before as i32);
        cx.store_word(record, SPILL);
        cx.store_word(record.plus(8), self.id.0);
        cx.copy(record.plus(SPILL_HEADER), cell, self.cell.size());
        let size = match key.size_up_to(cx, key.largest) {
            Operand::Imm(size) => (size + i64::from(before)).into(),
            size => cx.add(size, before).into(),
        };
        cx.events.send(cx, record, size, Cause::MapUpdateFailed);
    }

    /// The bytes of a spilled record that come before its key.
    pub fn spill_prefix(&self) -> u32 {
        if self.spills {
            SPILL_HEADER + self.cell.size()
        } else {
            0
        }
    }

    pub fn delete(&self, cx: &mut Emitter<'_>, leaves: &[Leaf], found: Option<Var>) {
        self.sides.writing(cx, |cx, side| {
            cx.block(|cx, done| {
                if let Some(slots) = &self.slots {
                    slots.delete(cx, leaves[0], found);
                    self.skip_if_pools_are_empty(cx, done);
                }
                let key = self.build_key(cx, side, None, leaves);
                self.in_pool(cx, key, |cx, pool| {
                    let removed = pool.remove(cx, key.place);
                    cx.jump_if(removed.equals(0), done);
                    if let Some(length) = self.length_of(cx, side) {
                        let change = cx.negate(removed);
                        cx.atomic_add(length, change);
                    }
                });
                found.into_iter().for_each(|found| cx.set(found, 1));
            })
        });
    }

    pub fn length(&self, cx: &mut Emitter<'_>) -> Operand {
        if let (true, Some(table)) = (self.evicts, self.pools[0].first)
            && Feature::ForEachMapElement.is_present()
        {
            // The kernel evicts without telling, so the keys have to be counted.
            let count = cx.scratch(8);
            cx.callback::<4>(
                |_, _, _| {},
                |cx, each| {
                    let arguments = (table, each.function, each.environment, 0);
                    let visited = cx.call(Helper::ForEachMapElement, arguments);
                    cx.store_word(count, visited);
                },
            );
            return cx.load_word(count).into();
        }
        let side = self.sides.current(cx);
        let Some(length) = self.length_of(cx, side) else {
            return 0.into();
        };
        let length = cx.load_word(length);
        self.limit
            .map_or(length, |limit| cx.clamp(length, limit))
            .into()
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
        let Some(length) = self.length_of(cx, side) else {
            return pool.insert(cx, key.place, cell);
        };
        let error = cx.var(-libc::E2BIG);
        cx.block(|cx, refused| {
            match self.limit.filter(|_| !self.evicts) {
                Some(limit) => {
                    let before = cx.fetch(Atomic::Add, length, 1);
                    cx.jump_if(before.signed_at_least(limit), refused);
                }
                None => cx.atomic_add(length, 1),
            }
            let outcome = pool.insert(cx, key.place, cell);
            cx.set(error, outcome);
        });
        cx.when(error.differs(0), |cx| cx.atomic_add(length, -1));
        error
    }

    fn length_of(&self, cx: &mut Emitter<'_>, side: Operand) -> Option<Place> {
        Some(side_of(cx, self.lengths?.place(), side, 8))
    }

    /// For a table with slots, which has one side.
    fn skip_if_pools_are_empty(&self, cx: &mut Emitter<'_>, label: Label) {
        if let Some(lengths) = self.lengths {
            let length = cx.load_word(lengths.place());
            cx.jump_if(length.equals(0), label);
        }
    }

    fn jump_if_in_pool(&self, cx: &mut Emitter<'_>, leaves: &[Leaf], label: Label) {
        cx.block(|cx, absent| {
            self.skip_if_pools_are_empty(cx, absent);
            let key = self.build_key(cx, 0.into(), None, leaves);
            self.in_pool(cx, key, |cx, pool| {
                let pointer = pool.find(cx, key.place);
                cx.jump_if(pointer.differs(0), label);
            });
        });
    }

    /// The tag of this map's keys on `side`, with no bucket.
    pub fn tag(&self, cx: &mut Emitter<'_>, side: Operand) -> Operand {
        let map = u64::from(self.id.0) << tag::MAP_SHIFT;
        match side {
            Operand::Imm(side) => (map | side as u64).into(),
            side => cx.or(side, map).into(),
        }
    }

    fn build_key(
        &self,
        cx: &mut Emitter<'_>,
        side: Operand,
        bucket: Option<Operand>,
        leaves: &[Leaf],
    ) -> Key {
        let mut tag = self.tag(cx, side);
        if let Some(bucket) = bucket {
            let bucket = cx.shl(bucket, tag::BUCKET_SHIFT);
            tag = cx.or(bucket, tag).into();
        }
        let widest = self.pools.last().map_or(0, |pool| pool.key_size);
        self.key.build(cx, tag, leaves, self.spill_prefix(), widest)
    }

    /// Runs `body` with the pool that `key` belongs in, and the key padded for it.
    fn in_pool(
        &self,
        cx: &mut Emitter<'_>,
        key: Key,
        mut body: impl FnMut(&mut Emitter<'_>, &Pool),
    ) {
        cx.block(|cx, done| {
            for (index, pool) in self.pools.iter().enumerate() {
                cx.block(|cx, larger| {
                    if index + 1 < self.pools.len() {
                        let size = key.size(cx);
                        cx.jump_if(size.above(pool.key_size), larger);
                    }
                    key.pad(cx, pool.key_size);
                    body(cx, pool);
                    cx.jump(done);
                });
            }
        });
    }

    fn widest_value(&self) -> u32 {
        self.pools[0].value_size
    }

    /// Room for a value that is to be inserted.
    fn value_space(&self, cx: &mut Emitter<'_>) -> Place {
        let is_simple = self
            .cell
            .leaves()
            .all(|(shape, _)| !Buffer::is_counted(shape));
        match is_simple && self.widest_value() == self.cell.size() {
            true => cx.temporary(self.widest_value()),
            false => cx.scratch(self.widest_value()),
        }
    }
}

fn count_failure(cx: &mut Emitter<'_>, error: Var) {
    cx.either(
        error.equals(-libc::E2BIG),
        |cx| cx.fault(Cause::MapFull),
        |cx| cx.fault(Cause::MapUpdateFailed),
    );
}
