//! The variables of a deferred probe whose values the kernel may not know, because they depend on
//! a map.

use foldhash::{HashMap, HashSet};
use sonde_dsl::ir::{Inst, Leaf, Op, walk};

#[derive(Default)]
pub struct Taint {
    tainted: HashSet<Leaf>,
    /// The branch in which each variable is first written, among those that a map decides.
    homes: HashMap<Leaf, usize>,
    branches: usize,
}

impl Taint {
    pub fn of(code: &[Inst]) -> Self {
        let mut taint = Self::default();
        loop {
            let count = taint.tainted.len();
            (taint.homes, taint.branches) = Default::default();
            taint.block(code, 0);
            if taint.tainted.len() == count {
                return taint;
            }
        }
    }

    pub fn has(&self, leaf: impl Into<Leaf>) -> bool {
        self.tainted.contains(&leaf.into())
    }

    /// Whether the kernel can do all that this instruction does, nested ones included.
    pub fn is_early(&self, inst: &Inst) -> bool {
        let mut is_early = true;
        walk(std::slice::from_ref(inst), &mut |Inst { op, .. }| {
            let is_late = op.map().is_some() || matches!(op, Op::Emit { .. } | Op::Return(_));
            is_early &= !is_late && !op.reads().into_iter().any(|leaf| self.has(leaf));
        });
        is_early
    }

    fn block(&mut self, block: &[Inst], branch: usize) {
        for inst in block {
            if let Op::If { condition, .. } = inst.op {
                let is_unknown = self.has(Leaf::Word(condition));
                for inner in inst.op.blocks() {
                    self.branches += 1;
                    self.block(inner, if is_unknown { self.branches } else { branch });
                }
                continue;
            }
            let is_early = self.is_early(inst);
            walk(std::slice::from_ref(inst), &mut |inner| {
                for leaf in inner.op.writes().into_iter().map(Leaf::from) {
                    // The kernel may run both branches, and the wrong one may write last.
                    if !is_early || *self.homes.entry(leaf).or_insert(branch) != branch {
                        self.tainted.insert(leaf);
                    }
                }
            });
        }
    }
}
