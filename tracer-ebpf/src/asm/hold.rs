//! Holds scratch space only on the part of each path that needs it.
//!
//! That part is the instructions that both follow a use and lead to one. A path cannot come back
//! to it once it has left, so a claim on each edge into it and a release on each edge out of it
//! pair up. An event that a predicate rejects thus pays for neither.

use super::inst::Inst;
use super::tidy::reachable;
use super::{Builder, Label, Operand, Var};

/// A point in the code of the function being written.
#[derive(Debug, Clone, Copy)]
pub struct Mark(usize);

impl Builder {
    /// Makes `pointer` what [`super::Base::Scratch`] stands for in this function.
    pub fn set_scratch(&mut self, pointer: impl Into<Operand>) {
        self.set(Var::SCRATCH, pointer);
    }

    pub fn mark(&self) -> Mark {
        Mark(self.draft.code.len())
    }

    pub fn uses_scratch(&self) -> bool {
        self.draft.code.iter().any(Inst::uses_scratch)
    }

    /// Keeps scratch space from being released before this point.
    pub fn need_scratch(&mut self) {
        self.push(Inst::NeedScratch);
    }

    /// If the code since `mark` uses scratch space, holds it around all of that code, which may
    /// keep pointers into it, or things that must not be abandoned when a claim fails.
    pub fn hold_since(&mut self, Mark(start): Mark) {
        if self.draft.code[start..].iter().any(Inst::uses_scratch) {
            self.draft.code.insert(start, Inst::NeedScratch);
            self.need_scratch();
        }
    }

    /// Adds claims and releases to the function, whose code must be complete.
    pub fn hold_scratch(&mut self, claim: impl Fn(&mut Self), release: impl Fn(&mut Self)) {
        let (code, labels) = (std::mem::take(&mut self.draft.code), self.draft.labels);
        // The added code can land where any of the stack is in use.
        self.draft.stack = self.draft.deepest_stack;
        let uses = (0..code.len()).filter(|&at| code[at].uses_scratch());
        let mut held = reachable(&code, labels, uses.collect());
        for (held, leads_to_use) in held.iter_mut().zip(leads_to_use(&code, labels)) {
            *held &= leads_to_use;
        }

        let mut held_at = vec![false; labels as usize];
        for (inst, &held) in code.iter().zip(&held) {
            if let Inst::Label(label) = inst {
                held_at[label.index()] = held;
            }
        }
        // Where a jump from the other side of the border goes, just ahead of the label.
        let mut crossings: Vec<Option<Label>> = vec![None; labels as usize];
        for (inst, &held) in code.iter().zip(&held) {
            if let Some(target) = inst.target().filter(|to| held_at[to.index()] != held) {
                crossings[target.index()].get_or_insert_with(|| self.label());
            }
        }

        let cross = |b: &mut Self, inward| if inward { claim(b) } else { release(b) };
        let mut held_before = Some(false);
        for (mut inst, held) in code.into_iter().zip(held) {
            let crosses = held_before == Some(!held);
            if let Inst::Label(label) = inst
                && let Some(crossing) = crossings[label.index()]
            {
                if !crosses {
                    self.jump(label);
                }
                self.bind(crossing);
                cross(self, held);
            } else if crosses {
                cross(self, held);
            }
            if let Some(target) = inst.target_mut().filter(|to| held_at[to.index()] != held) {
                *target = crossings[target.index()].unwrap_or(*target);
            }
            held_before = inst.falls_through().then_some(held);
            if !matches!(inst, Inst::NeedScratch) {
                self.push(inst);
            }
        }
    }
}

fn leads_to_use(code: &[Inst], labels: u32) -> Vec<bool> {
    let mut from_label = vec![false; labels as usize];
    let mut from_inst = vec![false; code.len()];
    loop {
        let (mut leads, mut changed) = (false, false);
        for (inst, from_inst) in code.iter().zip(&mut from_inst).rev() {
            leads = leads && inst.falls_through()
                || inst.uses_scratch()
                || inst.target().is_some_and(|label| from_label[label.index()]);
            if let Inst::Label(label) = inst {
                changed |= std::mem::replace(&mut from_label[label.index()], leads) != leads;
            }
            *from_inst = leads;
        }
        if !changed {
            return from_inst;
        }
    }
}
