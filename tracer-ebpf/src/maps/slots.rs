//! Direct-mapped slots in front of a plain map whose key is one word: a thread, a request.
//!
//! Such maps mostly hold a few keys for a short time, from an entry to its exit. A key has one slot
//! that it can be in, and goes to the pools if another key is there. Unlike the kernel's storage for
//! tasks, slots can be printed, outlive their thread, and make all idle tasks one key, 0.
//!
//! A slot is a state word, then the cell. The state is 0, or the key shifted left over two flags.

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
const FLAG_BITS: u32 = 2;
/// The state of a slot that no key may use, which is not one that a key can give it.
const CLOSED: u64 = 1 << FLAG_BITS;

const MOST_SLOTS: u32 = 1024;
const FEWEST_SLOTS: u32 = 16;
const MOST_BYTES: u32 = 128 << 10;

#[derive(Debug, Clone, Copy)]
pub struct Slots {
    pub memory: Global,
    /// A power of two.
    count: u32,
    /// Whole cache lines, since neighbours are used on different CPUs.
    stride: u32,
}

/// Where a key would be.
struct Home {
    slot: Place,
    /// The key, shifted.
    mark: Var,
}

impl Slots {
    /// `None` if `budget` bytes are too few.
    pub fn plan(object: &mut Object, cell: &Cell, budget: u32) -> Option<Self> {
        let stride = (8 + cell.size()).next_multiple_of(64);
        let count = (budget.min(MOST_BYTES) / stride).min(MOST_SLOTS);
        let count = 1 << count.checked_ilog2()?;
        (count >= FEWEST_SLOTS).then(|| Self {
            memory: object.global(count * stride),
            count,
            stride,
        })
    }

    /// Goes to `unfit` for a key that needs all its bits.
    fn home(&self, cx: &mut Emitter<'_>, key: Leaf, unfit: Label) -> Home {
        let key = match key {
            Leaf::Word(word) => cx.word(word),
            Leaf::Data(_) => unreachable!("only maps keyed by a word have slots"),
        };
        let mark = cx.shl(key, FLAG_BITS);
        let restored = cx.alu(Alu::SignedShr, mark, FLAG_BITS);
        cx.jump_if(restored.differs(key), unfit);
        let hash = cx.mul(key, SCRAMBLE);
        let index = cx.shr(hash, 64 - self.count.ilog2());
        let offset = cx.mul(index, self.stride);
        let slot = cx.index(self.memory.place(), offset);
        Home { slot, mark }
    }

    /// Goes to `found` with the value loaded, or falls through.
    pub fn get(&self, cx: &mut Emitter<'_>, key: Leaf, cell: &Cell, value: &[Dest], found: Label) {
        cx.block(|cx, absent| {
            let home = self.home(cx, key, absent);
            home.jump_unless_present(cx, absent);
            // The key may be one of the registers to load, and the pools still need it.
            let copy = cx.load_word(home.slot.plus(8));
            if let [Dest::Reg(reg)] = *value {
                home.jump_unless_present(cx, absent);
                cx.define(reg, copy);
            } else {
                cell.load(cx, home.slot.plus(8), value);
            }
            cx.jump(found);
        });
    }

    /// Goes to `done`, or falls through if the key belongs in the pools. `jump_if_pooled` is for a
    /// key that went there while its slot was taken.
    pub fn set(
        &self,
        cx: &mut Emitter<'_>,
        key: Leaf,
        cell: &Cell,
        value: &[Leaf],
        done: Label,
        jump_if_pooled: impl FnOnce(&mut Emitter<'_>, Label),
    ) {
        cx.block(|cx, elsewhere| {
            let home = self.home(cx, key, elsewhere);
            let (state, settled) = (cx.load_word(home.slot), cx.or(home.mark, PRESENT));
            cx.block(|cx, contested| {
                cx.when(state.differs(settled), |cx| {
                    cx.jump_if(state.differs(0), contested);
                    jump_if_pooled(cx, elsewhere);
                });
                let claimed = cx.or(state, home.mark);
                let claimed = cx.or(claimed, WRITING);
                let before = cx.compare_exchange(home.slot, state, claimed);
                cx.when(before.equals(state), |cx| {
                    cell.store(cx, home.slot.plus(8), value);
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
            cx.jump_if(flags.below(PRESENT | WRITING), done);
        });
    }

    /// Sets `found` to 1 if the key was in its slot.
    pub fn delete(&self, cx: &mut Emitter<'_>, key: Leaf, found: Option<Var>) {
        cx.block(|cx, absent| {
            let home = self.home(cx, key, absent);
            home.jump_unless_present(cx, absent);
            let settled = cx.or(home.mark, PRESENT);
            // If a probe is writing, that comes just after the deletion.
            let before = cx.compare_exchange(home.slot, settled, 0);
            if let Some(found) = found {
                let before = cx.and(before, !WRITING as i64);
                cx.when(before.equals(settled), |cx| cx.set(found, 1));
            }
        });
    }

    fn each(self, loaded: &Loaded) -> impl Iterator<Item = &[AtomicU64]> {
        loaded.words(self.memory).chunks(self.stride as usize / 8)
    }

    /// Visits each key and its cell.
    pub fn read(self, loaded: &Loaded, mut visit: impl FnMut(u64, &[u8])) {
        for slot in self.each(loaded) {
            let state = || slot[0].load(Acquire) & !WRITING;
            let before = state();
            if before & PRESENT != 0 {
                let cell = super::read::bytes_of(&slot[1..]);
                if state() == before {
                    visit((before as i64 >> FLAG_BITS) as u64, &cell);
                }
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
    fn jump_unless_present(&self, b: &mut Builder, label: Label) {
        let state = b.load_word(self.slot);
        let flags = b.xor(state, self.mark);
        let flags = b.or(flags, WRITING);
        b.jump_if(flags.differs(PRESENT | WRITING), label);
    }
}
