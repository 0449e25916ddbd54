//! Two profiles as one: their sum, or both for a differential graph.

use foldhash::HashMap;

use super::{About, FrameId, Profile, StackId, ThreadId};

impl Profile {
    /// The weights of `after`, with those of `before` as their baseline. Frames match by name,
    /// since not every format records their kinds. Threads and times are left out. `normalize`
    /// scales `before` to the total of `after`.
    pub fn difference(before: &Profile, after: &Profile, normalize: bool) -> Profile {
        let mut both = Profile::new(About {
            differential: true,
            ..after.about.clone()
        });
        let mut frames_by_name = HashMap::default();

        both.import_weights(after, &mut frames_by_name);

        let (to, from) = match normalize {
            true => (after.total(), before.total().max(1)),
            false => (1, 1),
        };
        let stacks = both.import_stacks(before, &mut frames_by_name);
        let mut carry = u128::from(from / 2);
        for sample in &before.samples {
            let scaled = u128::from(sample.weight) * u128::from(to) + carry;
            carry = scaled % u128::from(from);
            let weight = (scaled / u128::from(from)) as u64;
            both.add_baseline(ThreadId::UNKNOWN, stacks[sample.stack.index()], weight);
        }
        both
    }

    /// Adds the weights of `other`, without their threads and times.
    pub fn absorb(&mut self, other: &Profile) {
        self.import_weights(other, &mut HashMap::default());
    }

    fn import_weights<'a>(
        &mut self,
        other: &'a Profile,
        frames_by_name: &mut HashMap<&'a str, FrameId>,
    ) {
        let stacks = self.import_stacks(other, frames_by_name);
        for sample in &other.samples {
            self.add(
                ThreadId::UNKNOWN,
                stacks[sample.stack.index()],
                sample.weight,
                None,
            );
        }
    }

    /// What each of the other profile's stacks is in this one.
    fn import_stacks<'a>(
        &mut self,
        other: &'a Profile,
        frames_by_name: &mut HashMap<&'a str, FrameId>,
    ) -> Vec<StackId> {
        let mut stacks = vec![StackId::EMPTY];
        let mut frames = vec![None; other.frames.all.len()];
        for node in &other.nodes[1..] {
            let frame = *frames[node.frame.index()].get_or_insert_with(|| {
                let theirs = &other.frames[node.frame];
                let intern = || self.frame(&theirs.name, theirs.kind, &theirs.module);
                *frames_by_name.entry(&theirs.name).or_insert_with(intern)
            });
            stacks.push(self.call(stacks[node.caller.index()], frame));
        }
        stacks
    }
}
