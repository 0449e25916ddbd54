//! A map with no key: global memory, reached with no look-up.

use sonde_dsl::ir::{Block, Cause, Dest, Leaf};

use super::cell::{Cell, Change};
use super::sides::{Sides, side_of};
use super::striped::Striped;
use crate::asm::{Atomic, Control, Operand, Place, Var};
use crate::codegen::Emitter;

/// Each side of each copy is a word that says whether the entry is there, then the cell.
#[derive(Debug, Clone)]
pub struct Scalar {
    pub cell: Cell,
    pub sides: Sides,
    /// Has several copies only for an aggregation that is never deleted.
    pub memory: Striped,
}

impl Scalar {
    pub fn entry_size(cell: &Cell) -> u32 {
        cell.size().saturating_add(8)
    }

    fn writing(&self, cx: &mut Emitter<'_>, write: impl FnOnce(&mut Emitter<'_>, Place)) {
        self.sides.writing(cx, |cx, side| {
            let copy = self.memory.here(cx);
            let entry = side_of(cx, copy, side, Self::entry_size(&self.cell));
            write(cx, entry);
        });
    }

    pub fn set(&self, cx: &mut Emitter<'_>, value: &[Leaf]) {
        self.writing(cx, |cx, entry| {
            self.cell.store(cx, entry.plus(8), value);
            cx.store_word(entry, 1);
        });
    }

    pub fn change(&self, cx: &mut Emitter<'_>, change: Change) {
        self.writing(cx, |cx, entry| {
            let lost = |cx: &mut Emitter<'_>| cx.fault(Cause::MapUpdateFailed);
            self.cell.change(cx, entry.plus(8), change, lost);
            cx.store_word(entry, 1);
        });
    }

    pub fn delete(&self, cx: &mut Emitter<'_>, found: Option<Var>) {
        self.writing(cx, |cx, entry| {
            match found {
                Some(found) => {
                    let present = cx.fetch(Atomic::Exchange, entry, 0);
                    cx.set(found, present);
                }
                None => cx.store_word(entry, 0),
            }
            cx.zero(entry.plus(8), self.cell.size());
        });
    }

    /// Returns whether the entry is there. An absent one is all zeros.
    pub fn get(&self, cx: &mut Emitter<'_>, value: &[Dest]) -> Operand {
        let side = self.sides.current(cx);
        let mut entry = side_of(cx, self.memory.first(), side, Self::entry_size(&self.cell));
        if self.memory.copies > 1 {
            entry = self.gather(cx, entry);
        }
        let present = cx.load_word(entry);
        self.cell.load(cx, entry.plus(8), value);
        present.into()
    }

    /// An entry that stands for all the copies of `first`. Of a histogram, only its presence.
    fn gather(&self, cx: &mut Emitter<'_>, first: Place) -> Place {
        let all = cx.scratch(24);
        cx.zero(all, 24);
        cx.repeat(self.memory.size(), self.memory.stride, |cx, offset, _| {
            let one = cx.index(first, offset);
            let (before, present) = (cx.load_word(all), cx.load_word(one));
            let present = cx.or(before, present);
            cx.store_word(all, present);
            if self.cell.has_summary() {
                self.cell.gather(cx, all.plus(8), one.plus(8));
            }
        });
        all
    }

    pub fn for_each(&self, cx: &mut Emitter<'_>, value: &[Dest], body: &Block) {
        let visited = cx.scratch(8);
        cx.store_word(visited, 0);
        cx.long_loop(|cx, labels| {
            let again = cx.load_word(visited);
            cx.jump_if(again.differs(0), labels.done);
            cx.store_word(visited, 1);
            let present = self.get(cx, value);
            cx.jump_if(present.equals(0), labels.done);
            cx.loop_body(body, labels);
        });
    }
}
