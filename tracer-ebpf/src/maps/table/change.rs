//! Changing a key's cell in place, and making the cell if there is none.

use sonde_dsl::ir::Leaf;

use super::{Room, SPILL_HEADER, Table, count_failure};
use crate::asm::{Control, Label, Operand, Place, Var};
use crate::codegen::Emitter;
use crate::events::SPILL;
use crate::maps::cell::{Cell, Change, MAXIMA_IN_A_PIECE, Search};
use crate::maps::pool::{Pool, state};

impl Table {
    pub fn change(&self, cx: &mut Emitter<'_>, leaves: &[Leaf], change: Change) {
        let room = self.room(cx, leaves, !self.is_dense());
        let (operation, operand) = match change {
            Change::Fold(value) => ("fold".into(), value),
            Change::Update { op, operand, old } => {
                (format!("{op:?}_{}", old.is_some()).to_lowercase(), operand)
            }
        };
        let error = self.perform(cx, &operation, operand, |cx, operand| match change {
            Change::Fold(_) => self.change_in(cx, room, Change::Fold(operand)),
            Change::Update {
                op, old: Some(_), ..
            } if self.outlined.is_some() => {
                let before = cx.var(0);
                let error = self.change_in(
                    cx,
                    room,
                    Change::Update {
                        op,
                        operand,
                        old: Some(before),
                    },
                );
                cx.store_word(room.cell, before);
                error
            }
            Change::Update { op, old, .. } => {
                self.change_in(cx, room, Change::Update { op, operand, old })
            }
        });
        if let (Change::Update { old: Some(old), .. }, Some(_)) = (change, self.outlined) {
            let before = cx.load_word(room.cell);
            cx.set(old, before);
        }
        count_failure(cx, error);
    }

    /// Whether a cell is a whole histogram or sketch.
    fn is_dense(&self) -> bool {
        self.cell.is_array() && !self.sparse
    }

    /// Returns 0 or a negative errno.
    fn change_in(&self, cx: &mut Emitter<'_>, room: Room, change: Change) -> Var {
        let (bucket, change) = match change {
            Change::Fold(value) if self.sparse && self.cell != Cell::Total => {
                let span = MAXIMA_IN_A_PIECE << 8;
                let (piece, within) = (cx.shr(value, span.ilog2()), cx.and(value, span - 1));
                (Some(piece.into()), Change::Fold(within.into()))
            }
            Change::Fold(bucket) if self.sparse => (Some(bucket), Change::Fold(1.into())),
            _ => (None, change),
        };
        self.await_growth(cx);
        let error = cx.var(0);
        self.sides.writing(cx, |cx, side| {
            self.stamp(cx, room.key, side, bucket);
            let (pointer, found, done) = (cx.unset(), cx.label(), cx.label());
            let search = Search {
                side,
                key: room.key,
                change,
                pointer,
                found,
                done,
            };
            if let Some(cache) = &self.cache {
                cache.find_or_add(cx, &self.cell, search);
            }
            let first = match self.is_dense() {
                true => cx.object.constant(&vec![0; self.value_size() as usize]),
                false => room.cell,
            };
            let find_or_add = |cx: &mut Emitter<'_>, pool: &Pool| {
                let outcome = self.find_or_add(cx, pool, search, first);
                cx.set(error, outcome);
            };
            self.in_pool(cx, room.key, find_or_add, |cx| {
                if self.spills {
                    self.cell.start(cx, first, change);
                }
                cx.set(error, -libc::EINVAL);
            });
            if self.spills {
                cx.jump_if(error.equals(-libc::E2BIG), done);
                self.spill(cx, room, done);
                cx.set(error, 0);
            }
            cx.jump(done);
            cx.bind(found);
            self.cell
                .change(cx, pointer.at(0), change, |cx| cx.set(error, -libc::EAGAIN));
            cx.bind(done);
        });
        error
    }

    /// Falls through only if the key can be neither found nor added, with a negative errno. That is
    /// `E2BIG` only if there never will be room.
    fn find_or_add(&self, cx: &mut Emitter<'_>, pool: &Pool, search: Search, first: Place) -> Var {
        let find = |cx: &mut Emitter<'_>| {
            let cell = pool.find(cx, search.key.place);
            cx.set(search.pointer, cell);
            cx.jump_if(search.pointer.differs(0), search.found);
        };
        find(cx);
        if !self.is_dense() {
            self.cell.start(cx, first, search.change);
        }
        let error = self.insert(cx, pool, search.side, search.key, first);
        if !self.is_dense() {
            cx.jump_if(error.equals(0), search.done);
        }
        find(cx);
        if !self.spills {
            // It was there, so another probe has deleted it, as it might have just after.
            cx.jump_if(error.equals(0), search.done);
            cx.jump_if(error.equals(-libc::EEXIST), search.done);
        } else if let Some(growth) = &pool.growth {
            cx.when(error.equals(-libc::E2BIG), |cx| {
                let grow_at = cx.load_word(growth.word(state::GROW_AT));
                cx.when(grow_at.differs(state::NEVER), |cx| {
                    cx.set(error, -libc::EAGAIN)
                });
            });
        }
        error
    }

    /// Sends the key and the cell that could not be inserted.
    fn spill(&self, cx: &mut Emitter<'_>, Room { key, cell }: Room, lost: Label) {
        let before = self.spill_prefix();
        let record = Place::new(key.place.base, key.place.offset - before as i32);
        cx.store_word(record, SPILL);
        cx.store_word(record.plus(8), self.id.0);
        cx.copy(record.plus(SPILL_HEADER), cell, self.cell.size());
        let size = match key.size_up_to(cx, key.largest) {
            Operand::Imm(size) => (size + i64::from(before)).into(),
            size => cx.add(size, before).into(),
        };
        cx.events.send(cx, record, size, |cx| cx.jump(lost));
    }
}
