//! Clearing a map while probes write to it, with no update lost or counted twice.
//!
//! Such a map has two sides, and probes use the one that a word names. User space changes that
//! word, waits for the probes that may have read it before, and then has the old side to itself.
//!
//! The kernel's own way to wait, an RCU grace period, takes about 10 ms. So a probe counts itself in
//! before it reads the word, and out when it is done. There are two counters, and newcomers are
//! steered away from the one being waited for, so the wait ends however busy the probes are.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::striped::Striped;
use crate::arch::STORES_ARE_ORDERED;
use crate::asm::{Atomic, Builder, Operand, Place};
use crate::codegen::Emitter;
use crate::load::Loaded;
use crate::object::{Global, Object};

/// A probe leaves within nanoseconds, unless it was preempted.
const SPINS: u32 = 200;
const WAIT_FOR_PREEMPTED: Duration = Duration::from_micros(50);

/// Counts the probes that are writing to any map with sides.
#[derive(Debug, Clone, Copy)]
pub struct Writers {
    /// The offset of the counter that newcomers use: 0 or 8.
    phase: Global,
    counters: Striped,
}

impl Writers {
    pub fn new(object: &mut Object) -> Self {
        Self {
            phase: object.global(64),
            counters: Striped::per_cpu(object, 16, u32::MAX),
        }
    }

    /// Returns once every probe that was counted in at the call has left.
    fn wait(self, loaded: &Loaded) {
        let phase = &loaded.words(self.phase)[0];
        for _ in 0..2 {
            let closed = phase.fetch_xor(8, SeqCst) as usize / 8;
            for counters in self.counters.each(loaded) {
                let is_empty = || counters[closed].load(SeqCst) == 0;
                while !(0..SPINS).any(|_| is_empty()) {
                    std::thread::sleep(WAIT_FOR_PREEMPTED);
                }
            }
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Sides {
    One,
    Two { current: Global, writers: Writers },
}

impl Sides {
    pub fn count(self) -> u32 {
        match self {
            Self::One => 1,
            Self::Two { .. } => 2,
        }
    }

    /// The side to read: 0 or 1.
    pub fn current(self, b: &mut Builder) -> Operand {
        let Self::Two { current, .. } = self else {
            return 0.into();
        };
        let side = b.load_word(current.place());
        b.and(side, 1).into()
    }

    /// Runs `write` with the side to change. It must not jump out.
    pub fn writing(self, cx: &mut Emitter<'_>, write: impl FnOnce(&mut Emitter<'_>, Operand)) {
        let Self::Two { writers, .. } = self else {
            return write(cx, 0.into());
        };
        let counters = writers.counters.here(cx);
        let phase = cx.load_word(writers.phase.place());
        let offset = cx.and(phase, 8);
        let counter = cx.index(counters, offset);
        add_in_order(cx, counter, 1);
        let side = self.current(cx);
        write(cx, side);
        add_in_order(cx, counter, -1);
    }

    /// The side that probes use now.
    pub fn in_use(self, loaded: &Loaded) -> usize {
        match self {
            Self::One => 0,
            Self::Two { current, .. } => loaded.words(current)[0].load(SeqCst) as usize,
        }
    }

    /// Gives a side that no probe changes any more. The caller must empty it.
    pub fn retire(self, loaded: &Loaded) -> usize {
        let Self::Two { current, writers } = self else {
            return 0;
        };
        let old = loaded.words(current)[0].fetch_xor(1, SeqCst);
        writers.wait(loaded);
        old as usize
    }
}

/// The part of some memory that belongs to `side`.
pub fn side_of(b: &mut Builder, both: Place, side: Operand, bytes_each: u32) -> Place {
    match side {
        Operand::Imm(side) => both.plus(side as u32 * bytes_each),
        side => {
            let offset = b.mul(side, bytes_each);
            b.index(both, offset)
        }
    }
}

/// An addition that no load or store moves across.
fn add_in_order(b: &mut Builder, at: Place, amount: i32) {
    if STORES_ARE_ORDERED {
        b.atomic_add(at, amount);
    } else {
        b.fetch(Atomic::Add, at, amount);
    }
}
