//! Direct-mapped slots in front of a plain map whose key is one word: a thread, a request.
//!
//! Such maps mostly hold a few keys for a short time, from an entry to its exit. A key has one slot
//! that it can be in, and goes to the pools if another key is there. Unlike the kernel's storage for
//! tasks, slots can be printed, outlive their thread, and make all idle tasks one key, 0.
//!
//! A slot is a state word, then the cell. The state is 0, or the key shifted left over its flags.
//! A value of several words has two cells, written in turn, so that a reader sees it whole.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use sonde_dsl::ir::{Dest, Leaf};

use super::cache::SCRAMBLE;
use super::cell::Cell;
use crate::arch::STORES_ARE_ORDERED;
use crate::asm::{Alu, Atomic, Builder, Control, Label, Place, Var};
use crate::codegen::Emitter;
use crate::load::Loaded;
use crate::object::{Global, Object};

/// The cell has a value.
const PRESENT: u64 = 1;
/// A probe is writing the cell. Until it is done, the slot cannot go to another key.
const WRITING: u64 = 2;
/// The value is in the second cell.
const SECOND: u64 = 4;
const FLAG_BITS: u32 = 3;
const FLAGS: u64 = PRESENT | WRITING | SECOND;
/// The state of a slot that no key may use, which is not one that a key can give it.
const CLOSED: u64 = 1 << FLAG_BITS;

const READ_ATTEMPTS: u32 = 16;

const MOST_SLOTS: u32 = 1024;
const FEWEST_SLOTS: u32 = 16;
const MOST_BYTES: u32 = 256 << 10;

#[derive(Debug, Clone, Copy)]
pub struct Slots {
    pub memory: Global,
    /// A power of two.
    count: u32,
    /// Whole cache lines, since neighbours are used on different CPUs.
    stride: u32,
    /// How far the second cell is from the first; 0 if there is only one.
    second: u32,
}

/// Where a key would be.
struct Home {
    slot: Place,
    /// The key, shifted.
    mark: Var,
    /// Has high bits set for a key that needs all its bits, and so has no slot.
    misfit: Var,
}

impl Slots {
    /// `None` if `budget` bytes are too few.
    pub fn plan(object: &mut Object, cell: &Cell, budget: u32) -> Option<Self> {
        let second = if cell.size() > 8 { cell.size() } else { 0 };
        let stride = (8 + second + cell.size()).next_multiple_of(64);
        let count = (budget.min(MOST_BYTES) / stride).min(MOST_SLOTS);
        let count = 1 << count.checked_ilog2()?;
        (count >= FEWEST_SLOTS).then(|| Self {
            memory: object.global(count * stride),
            count,
            stride,
            second,
        })
    }

    fn home(&self, cx: &mut Emitter<'_>, key: Leaf) -> Home {
        let key = match key {
            Leaf::Word(word) => cx.word(word),
            Leaf::Data(_) => unreachable!("only maps keyed by a word have slots"),
        };
        let mark = cx.shl(key, FLAG_BITS);
        let restored = cx.alu(Alu::SignedShr, mark, FLAG_BITS);
        let misfit = cx.xor(restored, key);
        let hash = cx.mul(key, SCRAMBLE);
        let index = cx.shr(hash, 64 - self.count.ilog2());
        let offset = cx.mul(index, self.stride);
        let slot = cx.index(self.memory.place(), offset);
        Home { slot, mark, misfit }
    }

    /// The cell that `state` names.
    fn cell(&self, b: &mut Builder, home: &Home, state: Var) -> Place {
        if self.second == 0 {
            return home.slot.plus(8);
        }
        let flag = b.and(state, SECOND);
        let offset = b.mul(flag, self.second / SECOND as u32);
        b.index(home.slot.plus(8), offset)
    }

    /// Goes to `found` with the value loaded, or falls through.
    pub fn get(&self, cx: &mut Emitter<'_>, key: Leaf, cell: &Cell, value: &[Dest], found: Label) {
        cx.block(|cx, absent| {
            let home = self.home(cx, key);
            let state = cx.load_word(home.slot);
            home.jump_unless_present(cx, state, absent);
            let at = self.cell(cx, &home, state);
            if let [Dest::Reg(reg)] = *value {
                // The slot may have gone to another key meanwhile.
                let (word, state) = (cx.load_word(at), cx.load_word(home.slot));
                home.jump_unless_present(cx, state, absent);
                cx.define(reg, word);
            } else {
                cell.load(cx, at, value);
            }
            cx.jump(found);
        });
    }

    /// Goes to `done`, or falls through if the key belongs in the pools. Before that, or before it takes a
    /// slot, `replace_pooled` goes to `done` if the key is already there.
    pub fn set(
        &self,
        cx: &mut Emitter<'_>,
        key: Leaf,
        cell: &Cell,
        value: &[Leaf],
        done: Label,
        replace_pooled: impl FnOnce(&mut Emitter<'_>),
    ) {
        cx.block(|cx, elsewhere| {
            let home = self.home(cx, key);
            let state = cx.load_word(home.slot);
            cx.block(|cx, contested| {
                let flags = cx.xor(state, home.mark);
                let flags = cx.or(flags, home.misfit);
                let flags = cx.or(flags, SECOND);
                cx.when(flags.differs(PRESENT | SECOND), |cx| {
                    replace_pooled(cx);
                    cx.jump_if(home.misfit.differs(0), elsewhere);
                    cx.jump_if(state.differs(0), contested);
                });
                let ours = cx.or(state, home.mark);
                let claimed = cx.or(ours, WRITING);
                let before = cx.compare_exchange(home.slot, state, claimed);
                cx.when(before.equals(state), |cx| {
                    let settled = cx.or(ours, PRESENT);
                    if self.second != 0 {
                        cx.update(settled, Alu::Xor, SECOND);
                    }
                    let at = self.cell(cx, &home, settled);
                    cell.store(cx, at, value);
                    if STORES_ARE_ORDERED {
                        cx.store_word(home.slot, settled);
                    } else {
                        cx.fetch(Atomic::Exchange, home.slot, settled);
                    }
                    cx.jump(done);
                });
                cx.set(state, before);
            });
            // If another probe is setting this very key, its value comes just after ours.
            let flags = cx.xor(state, home.mark);
            let flags = cx.sub(flags, 1);
            cx.jump_if(flags.below(FLAGS), done);
        });
    }

    /// Sets `found` to 1 if the key was in its slot.
    pub fn delete(&self, cx: &mut Emitter<'_>, key: Leaf, found: Option<Var>) {
        cx.block(|cx, absent| {
            let home = self.home(cx, key);
            let state = cx.load_word(home.slot);
            home.jump_unless_present(cx, state, absent);
            // If a probe is setting the key, that comes just after the deletion.
            let settled = cx.and(state, !WRITING);
            let before = cx.compare_exchange(home.slot, settled, 0);
            if let Some(found) = found {
                home.jump_unless_present(cx, before, absent);
                cx.set(found, 1);
            }
        });
    }

    fn each(self, loaded: &Loaded) -> impl Iterator<Item = &[AtomicU64]> {
        loaded.words(self.memory).chunks(self.stride as usize / 8)
    }

    /// Visits each key and its cell.
    pub fn read(self, loaded: &Loaded, mut visit: impl FnMut(u64, &[u8])) {
        for slot in self.each(loaded) {
            // Should probes change it at each attempt, the last copy is as good as any.
            let mut entry = None;
            for _ in 0..READ_ATTEMPTS {
                let state = || slot[0].load(Acquire) & !WRITING;
                let before = state();
                let second = if before & SECOND != 0 { self.second } else { 0 };
                let cell = || super::read::bytes_of(&slot[1 + second as usize / 8..]);
                entry = (before & PRESENT != 0).then(|| (before as i64 >> FLAG_BITS, cell()));
                if state() == before {
                    break;
                }
            }
            if let Some((key, cell)) = entry {
                visit(key as u64, &cell);
            }
        }
    }

    /// No probe may be running.
    pub fn empty(self, loaded: &Loaded) {
        let taken = self
            .each(loaded)
            .filter(|slot| slot[0].load(Relaxed) != CLOSED);
        taken.for_each(|slot| slot[0].store(0, Relaxed));
    }

    /// Forgets all keys, and sends later ones to the pools. No probe may be running.
    pub fn close(self, loaded: &Loaded) {
        self.each(loaded)
            .for_each(|slot| slot[0].store(CLOSED, Relaxed));
    }
}

impl Home {
    fn jump_unless_present(&self, b: &mut Builder, state: Var, label: Label) {
        let flags = b.xor(state, self.mark);
        let flags = b.or(flags, self.misfit);
        let flags = b.or(flags, WRITING | SECOND);
        b.jump_if(flags.differs(FLAGS), label);
    }
}
