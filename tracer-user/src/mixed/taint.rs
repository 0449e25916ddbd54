//! The variables of a deferred probe whose values the kernel may not know, because they depend on
//! a map.

use foldhash::{HashMap, HashSet};
use sonde_dsl::ir::{Inst, Leaf, Op, Program, walk};

use super::describes_machine;

pub struct Taint<'a> {
    program: &'a Program,
    tainted: HashSet<Leaf>,
    /// The branch in which each variable is first written, among those that a map decides.
    homes: HashMap<Leaf, usize>,
    branches: usize,
    /// Addresses within the probe's own variables, which either half can read.
    own_addresses: HashSet<Leaf>,
}

impl<'a> Taint<'a> {
    pub fn of(code: &[Inst], program: &'a Program) -> Self {
        let mut taint = Self {
            program,
            tainted: HashSet::default(),
            homes: HashMap::default(),
            branches: 0,
            own_addresses: HashSet::default(),
        };
        walk(code, &mut |Inst { op, .. }| {
            let is_own = |leaf| taint.own_addresses.contains(leaf);
            let is_derived =
                matches!(op, Op::Copy { .. } | Op::Binary { .. }) && op.reads().iter().any(is_own);
            if is_derived || matches!(op, Op::AddressOf { .. }) {
                (taint.own_addresses).extend(op.writes().into_iter().map(Leaf::from));
            }
        });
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

    /// Whether only the kernel can answer this instruction.
    pub fn reads_machine(&self, op: &Op) -> bool {
        match *op {
            Op::Load { address, .. } | Op::Read { address, .. } | Op::ReadText { address, .. } => {
                let is_known = !op.reads().into_iter().any(|leaf| self.has(leaf));
                is_known || !self.own_addresses.contains(&Leaf::Word(address))
            }
            Op::Input { .. } | Op::Comm { .. } | Op::Stack { .. } | Op::SocketCookie { .. } => true,
            Op::PinnedHas { .. } => true,
            _ => false,
        }
    }

    pub fn has_early_map(&self, op: &Op) -> bool {
        op.map()
            .is_some_and(|map| describes_machine(self.program, map))
    }

    /// Whether the kernel can do all that this instruction does, nested ones included.
    pub fn is_early(&self, inst: &Inst) -> bool {
        let mut is_early = true;
        walk(std::slice::from_ref(inst), &mut |Inst { op, .. }| {
            let has_late_map = op.map().is_some() && !self.has_early_map(op);
            let is_late = has_late_map || matches!(op, Op::Emit { .. } | Op::Return(_));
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
