//! Atomic operations on aligned words.
//!
//! Before Linux 5.12 the only one is an addition that returns nothing. There the others take a
//! lock built from it, and change the word by adding the difference, so they stay atomic with
//! respect to each other and to [`Builder::atomic_add`].

use libbpf_rs::libbpf_sys as sys;

use super::inst::Inst;
use super::{Alu, Builder, Control, Linkage, Operand, Place, Var};
use crate::features::Feature;

/// A holder of the lock can be interrupted by a probe that wants it, so waiting has to end.
const LOCK_ATTEMPTS: u32 = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Atomic {
    Add,
    And,
    Or,
    Xor,
    Exchange,
}

impl Builder {
    pub fn atomic_add(&mut self, at: Place, operand: impl Into<Operand>) {
        let (code, operand) = (sys::BPF_ADD as i32, operand.into());
        self.push(Inst::Atomic {
            code,
            at,
            operand,
            old: None,
        });
    }

    /// Changes the word and returns what it was.
    pub fn fetch(&mut self, op: Atomic, at: Place, operand: impl Into<Operand>) -> Var {
        let operand = operand.into();
        let (code, alu) = match op {
            Atomic::Add => (sys::BPF_ADD, Some(Alu::Add)),
            Atomic::And => (sys::BPF_AND, Some(Alu::And)),
            Atomic::Or => (sys::BPF_OR, Some(Alu::Or)),
            Atomic::Xor => (sys::BPF_XOR, Some(Alu::Xor)),
            Atomic::Exchange => (sys::BPF_XCHG, None),
        };
        if !Feature::Atomics.is_present() {
            return self.change_under_lock(at, |b, old| match alu {
                Some(alu) => b.alu(alu, old, operand),
                None => b.var(operand),
            });
        }
        let (code, old) = ((code | sys::BPF_FETCH) as i32, self.unset());
        self.push(Inst::Atomic {
            code,
            at,
            operand,
            old: Some(old),
        });
        old
    }

    /// Stores `new` if the word is `expected`. Returns what it was.
    pub fn compare_exchange(
        &mut self,
        at: Place,
        expected: impl Into<Operand>,
        new: impl Into<Operand>,
    ) -> Var {
        let (expected, new) = (expected.into(), new.into());
        if !Feature::Atomics.is_present() {
            return self.change_under_lock(at, |b, old| {
                let value = b.var(old);
                b.when(old.equals(expected), |b| b.set(value, new));
                value
            });
        }
        let old = self.unset();
        self.push(Inst::CompareExchange {
            at,
            expected,
            new,
            old,
        });
        old
    }

    /// Takes a word from 0 to 1, on any kernel without a lock. Returns 0 if that worked; then the
    /// caller owes a [`Self::release`].
    pub fn try_claim(&mut self, at: Place) -> Var {
        if Feature::Atomics.is_present() {
            return self.fetch(Atomic::Exchange, at, 1);
        }
        self.atomic_add(at, 1);
        let claimants = self.load_word(at);
        let others = self.sub(claimants, 1);
        self.when(others.differs(0), |b| b.atomic_add(at, -1));
        others
    }

    pub fn release(&mut self, at: Place) {
        if Feature::Atomics.is_present() && crate::arch::STORES_ARE_ORDERED {
            self.store_word(at, 0);
        } else if Feature::Atomics.is_present() {
            self.fetch(Atomic::Exchange, at, 0);
        } else {
            self.atomic_add(at, -1);
        }
    }

    fn change_under_lock(&mut self, at: Place, new: impl FnOnce(&mut Self, Var) -> Var) -> Var {
        let lock = self.object.named_global("atomics_lock", 64).place();
        let acquire = self.routine("acquire_lock", Linkage::Global, |b, []| {
            b.repeat(LOCK_ATTEMPTS, 1, |b, _, _| {
                let others = b.try_claim(lock);
                b.when(others.equals(0), |b| b.ret(0));
                // Two that collide must not retry in step.
                b.call(super::Helper::MonotonicTime, ());
            });
            b.atomic_add(lock, 1);
        });
        self.call_function(acquire, ());
        let old = self.load_word(at);
        let new = new(self, old);
        let difference = self.sub(new, old);
        self.atomic_add(at, difference);
        self.release(lock);
        old
    }
}
