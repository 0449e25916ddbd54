//! The part of a profile that passes through some functions.

use super::{Profile, StackId};

impl Profile {
    /// Keeps the stacks that have a wanted frame, each from the outermost one.
    pub fn focus(&mut self, is_wanted: impl Fn(&str) -> bool) {
        let nodes = self.nodes.split_off(1);
        self.node_ids.clear();
        let mut kept = vec![None::<StackId>];
        let mut verdicts = foldhash::HashMap::default();
        for node in nodes {
            let name = &self.frames[node.frame].name;
            let starts = *verdicts
                .entry(node.frame)
                .or_insert_with(|| is_wanted(name));
            let caller = kept[node.caller.index()].or(starts.then_some(StackId::EMPTY));
            kept.push(caller.map(|caller| self.call(caller, node.frame)));
        }

        self.sample_ids.clear();
        let mut indices = Vec::new();
        for old in std::mem::take(&mut self.samples) {
            indices.push(kept[old.stack.index()].map(|stack| {
                self.add(old.thread, stack, old.weight, None);
                self.add_baseline(old.thread, stack, old.baseline);
                self.sample_index(old.thread, stack)
            }));
        }
        self.timeline.entries.retain_mut(|entry| {
            let index = indices[entry.sample as usize];
            index.map(|index| entry.sample = index).is_some()
        });
    }
}
