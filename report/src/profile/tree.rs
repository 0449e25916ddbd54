//! A profile's stacks in the order that a flame graph draws them.

use super::{Profile, Sample, StackId};

/// A stack's place in a walk of the tree.
#[derive(Debug, Clone, Copy)]
pub(super) struct Visit {
    pub stack: StackId,
    /// 1 for an outermost frame.
    pub depth: u32,
}

impl Profile {
    /// Every stack that a sample passes through: callers first, callees in order of name.
    pub(super) fn walk(&self) -> Vec<Visit> {
        let mut by_name: Vec<_> = self.frames.all.iter().enumerate().collect();
        by_name.sort_unstable_by_key(|(_, frame)| (&frame.name, frame.kind as u8));
        let mut ranks = vec![0; by_name.len()];
        for (rank, (index, _)) in by_name.into_iter().enumerate() {
            ranks[index] = rank as u32;
        }

        let used = self.totals(|sample| sample.weight.max(sample.baseline));
        let nodes = self.nodes.iter().zip(0u32..).skip(1);
        let mut callees: Vec<(u32, u32, u32)> = nodes
            .filter(|&(_, id)| used[id as usize] > 0)
            .map(|(node, id)| (node.caller.0, ranks[node.frame.index()], id))
            .collect();
        callees.sort_unstable();
        let mut starts = vec![0u32; self.nodes.len() + 1];
        for &(caller, ..) in &callees {
            starts[caller as usize + 1] += 1;
        }
        for index in 1..starts.len() {
            starts[index] += starts[index - 1];
        }

        let callees_of = |id: u32| starts[id as usize]..starts[id as usize + 1];
        let mut visits = Vec::with_capacity(callees.len());
        let mut pending = vec![callees_of(0)];
        while let Some(siblings) = pending.last_mut() {
            let Some(next) = siblings.next() else {
                pending.pop();
                continue;
            };
            let (.., id) = callees[next as usize];
            visits.push(Visit {
                stack: StackId(id),
                depth: pending.len() as u32,
            });
            pending.push(callees_of(id));
        }
        visits
    }

    /// By stack, the measure of the samples that end in it.
    pub(super) fn selves(&self, measure: impl Fn(&Sample) -> u64) -> Vec<u64> {
        let mut sums = vec![0u64; self.nodes.len()];
        for sample in &self.samples {
            let sum = &mut sums[sample.stack.index()];
            *sum = sum.saturating_add(measure(sample));
        }
        sums
    }

    /// By stack, the measure of the samples that pass through it.
    pub(super) fn totals(&self, measure: impl Fn(&Sample) -> u64) -> Vec<u64> {
        let mut sums = self.selves(measure);
        for (index, node) in self.nodes.iter().enumerate().skip(1).rev() {
            sums[node.caller.index()] = sums[node.caller.index()].saturating_add(sums[index]);
        }
        sums
    }
}

/// The text of the stack that a walk is at, with semicolons between its frames.
#[derive(Debug, Default)]
pub(super) struct Path {
    text: String,
    /// The length of the text at each depth.
    ends: Vec<usize>,
}

impl Path {
    pub fn enter(&mut self, depth: u32, label: &str) -> &str {
        self.ends.truncate(depth as usize - 1);
        self.text.truncate(self.ends.last().copied().unwrap_or(0));
        if depth > 1 {
            self.text.push(';');
        }
        self.text += label;
        self.ends.push(self.text.len());
        &self.text
    }
}
