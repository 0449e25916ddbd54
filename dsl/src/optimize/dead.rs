//! Removes instructions whose results nothing needs.
//!
//! An instruction is needed if it has an effect, writes a variable that a needed instruction
//! reads, or encloses a needed instruction. Each is marked once, so the pass is linear.

use foldhash::HashMap;

use crate::ir::{Block, Dest, Function, Inst, Leaf, Op};

pub fn remove_dead_code(function: &mut Function) {
    let mut graph = Graph::default();
    graph.add(&function.code, None);
    let (needed, writers_unneeded) = graph.mark();
    let mut sweep = Sweep {
        needed: needed.into_iter(),
        unread: writers_unneeded,
    };
    sweep.block(&mut function.code);
}

type Writers = HashMap<Leaf, Vec<usize>>;

#[derive(Default)]
struct Graph<'a> {
    /// In the order of the text, each with the index of the one that encloses it.
    instructions: Vec<(&'a Op, Option<usize>)>,
    writers: Writers,
    work: Vec<usize>,
}

impl<'a> Graph<'a> {
    fn add(&mut self, block: &'a [Inst], parent: Option<usize>) {
        for Inst { op, .. } in block {
            let index = self.instructions.len();
            self.instructions.push((op, parent));
            for dest in op.writes() {
                self.writers.entry(dest.into()).or_default().push(index);
            }
            // These end by themselves, so they matter only for what is in them.
            let encloses = matches!(op, Op::If { .. } | Op::Range { .. } | Op::ForEach { .. });
            if op.has_effects() && !encloses {
                self.work.push(index);
            }
            for nested in op.blocks() {
                self.add(nested, Some(index));
            }
        }
    }

    /// Which instructions are needed, and the variables that none of those reads.
    fn mark(mut self) -> (Vec<bool>, Writers) {
        let mut needed = vec![false; self.instructions.len()];
        while let Some(index) = self.work.pop() {
            if !std::mem::replace(&mut needed[index], true) {
                let (op, parent) = self.instructions[index];
                self.work.extend(parent);
                for leaf in op.reads() {
                    self.work
                        .extend(self.writers.remove(&leaf).into_iter().flatten());
                }
            }
        }
        (needed, self.writers)
    }
}

struct Sweep {
    needed: std::vec::IntoIter<bool>,
    unread: Writers,
}

impl Sweep {
    fn block(&mut self, block: &mut Block) {
        block.retain_mut(|Inst { op, .. }| {
            let needed = self.needed.next() == Some(true);
            op.blocks_mut()
                .into_iter()
                .for_each(|nested| self.block(nested));
            if let Op::MapGet {
                found: optional, ..
            }
            | Op::MapDelete {
                found: optional, ..
            }
            | Op::MapUpdate { old: optional, .. } = op
            {
                optional.take_if(|reg| self.unread.contains_key(&Dest::Reg(*reg).into()));
            }
            needed
        });
    }
}
