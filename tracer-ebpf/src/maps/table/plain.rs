//! Reading, setting, deleting and counting keys.

use sonde_dsl::ir::{Dest, Leaf};

use super::{Room, Table, count_failure};
use crate::asm::{Control, Helper, Label, Operand, Var};
use crate::codegen::Emitter;
use crate::features::Feature;
use crate::maps::key::Key;
use crate::maps::pool::Pool;
use crate::maps::slots::Slots;

impl Table {
    /// Returns whether the key is there.
    pub fn get(&self, cx: &mut Emitter<'_>, leaves: &[Leaf], value: &[Dest]) -> Operand {
        let found = cx.var(1);
        cx.block(|cx, done| {
            cx.block(|cx, missing| {
                if let Some(slots) = &self.slots {
                    slots.get(cx, leaves[0], &self.cell, value, done);
                    self.skip_if_pools_are_empty(cx, missing);
                }
                let room = self.room(cx, leaves, false);
                let cell = if self.outlined.is_some() {
                    let copied = self.perform(cx, "get", 0.into(), |cx, _| self.copy_out(cx, room));
                    cx.jump_if(copied.equals(0), missing);
                    room.cell
                } else {
                    self.find(cx, room.key, missing).at(0)
                };
                self.cell.load(cx, cell, value);
                cx.jump(done);
            });
            value.iter().for_each(|&dest| cx.clear(dest));
            cx.set(found, 0);
        });
        found.into()
    }

    /// A pointer to the key's cell in the pools.
    fn find(&self, cx: &mut Emitter<'_>, key: Key, missing: Label) -> Var {
        let (side, pointer) = (self.sides.current(cx), cx.unset());
        self.stamp(cx, key, side, None);
        let look_up = |cx: &mut Emitter<'_>, pool: &Pool| {
            let found = pool.find(cx, key.place);
            cx.jump_if(found.equals(0), missing);
            cx.set(pointer, found);
        };
        self.in_pool(cx, key, look_up, |cx| cx.jump(missing));
        pointer
    }

    fn copy_out(&self, cx: &mut Emitter<'_>, room: Room) -> Var {
        let copied = cx.var(0);
        cx.block(|cx, missing| {
            let pointer = self.find(cx, room.key, missing);
            cx.copy(room.cell, pointer.at(0), self.cell.size());
            cx.set(copied, 1);
        });
        copied
    }

    pub fn set(&self, cx: &mut Emitter<'_>, leaves: &[Leaf], value: &[Leaf]) {
        if let Some(slots) = &self.slots {
            return self.set_with_slots(cx, slots, leaves, value);
        }
        let room = self.room(cx, leaves, true);
        self.cell.store(cx, room.cell, value);
        let error = self.perform(cx, "set", 0.into(), |cx, _| {
            self.await_growth(cx);
            let error = cx.var(0);
            self.sides.writing(cx, |cx, side| {
                self.stamp(cx, room.key, side, None);
                self.in_pool(
                    cx,
                    room.key,
                    |cx, pool| self.set_in(cx, pool, side, room, error),
                    |cx| cx.set(error, -libc::EINVAL),
                );
            });
            error
        });
        count_failure(cx, error);
    }

    /// Such a table has one side and one pool, and few keys go there. So the code for the pool is
    /// short rather than fast: it tries to replace and then to insert, with no look-up.
    fn set_with_slots(&self, cx: &mut Emitter<'_>, slots: &Slots, key: &[Leaf], value: &[Leaf]) {
        let (pool, side, error) = (&self.pools[0], Operand::Imm(0), cx.unset());
        let fill = |cx: &mut Emitter<'_>| {
            let room = self.room(cx, key, true);
            self.cell.store(cx, room.cell, value);
            self.stamp(cx, room.key, side, None);
            room.key.pad(cx, pool.key_size);
            room
        };
        cx.block(|cx, done| {
            cx.block(|cx, settled| {
                slots.set(cx, key[0], &self.cell, value, done, |cx| {
                    cx.block(|cx, absent| {
                        self.skip_if_pools_are_empty(cx, absent);
                        let outcome = cx.scope(|cx| {
                            let room = fill(cx);
                            pool.replace(cx, room.key.place, room.cell)
                        });
                        cx.set(error, outcome);
                        cx.jump_if(error.differs(-libc::ENOENT), settled);
                    });
                });
                let room = fill(cx);
                self.await_growth(cx);
                let outcome = self.insert(cx, pool, side, room.key, room.cell);
                cx.set(error, outcome);
                // Another probe has set the key meanwhile, which might have come just after.
                cx.jump_if(error.equals(-libc::EEXIST), done);
            });
            count_failure(cx, error);
        });
    }

    fn set_in(&self, cx: &mut Emitter<'_>, pool: &Pool, side: Operand, room: Room, error: Var) {
        // If another probe sets or deletes the key meanwhile, that might have come just after.
        let unless = |cx: &mut Emitter<'_>, outcome: Var, harmless: i32| {
            cx.when(outcome.differs(-harmless), |cx| cx.set(error, outcome));
        };
        let pointer = pool.find(cx, room.key.place);
        let insert = |cx: &mut Emitter<'_>| {
            let outcome = self.insert(cx, pool, side, room.key, room.cell);
            unless(cx, outcome, libc::EEXIST);
        };
        cx.either(pointer.equals(0), insert, |cx| {
            if self.cell.size() == 8 && !self.deletes && !self.evicts {
                return cx.copy(pointer.at(0), room.cell, 8);
            }
            let outcome = pool.replace(cx, room.key.place, room.cell);
            unless(cx, outcome, libc::ENOENT);
        });
    }

    /// Sets `found` to 1 if the key was there.
    pub fn delete(&self, cx: &mut Emitter<'_>, leaves: &[Leaf], found: Option<Var>) {
        cx.block(|cx, done| {
            if let Some(slots) = &self.slots {
                slots.delete(cx, leaves[0], found);
                self.skip_if_pools_are_empty(cx, done);
            }
            let Room { key, .. } = self.room(cx, leaves, false);
            let removed = self.perform(cx, "delete", 0.into(), |cx, _| {
                let removed = cx.unset();
                self.sides.writing(cx, |cx, side| {
                    self.stamp(cx, key, side, None);
                    let remove = |cx: &mut Emitter<'_>, pool: &Pool| {
                        let entries = pool.remove(cx, key.place);
                        cx.set(removed, entries);
                    };
                    self.in_pool(cx, key, remove, |cx| cx.set(removed, 0));
                    if let Some(length) = self.length_of(cx, side) {
                        let change = cx.negate(removed);
                        cx.when(change.differs(0), |cx| cx.atomic_add(length, change));
                    }
                });
                removed
            });
            if let Some(found) = found {
                cx.when(removed.differs(0), |cx| cx.set(found, 1));
            }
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

    /// For a table with slots, which has one side.
    fn skip_if_pools_are_empty(&self, cx: &mut Emitter<'_>, label: Label) {
        if let Some(lengths) = self.lengths {
            let length = cx.load_word(lengths.place());
            cx.jump_if(length.equals(0), label);
        }
    }
}
