//! The stack that each id stands for.
//!
//! A run that never ends sweeps this table. Each sweep starts a generation, and drops the ids that
//! nothing has defined, expanded or held in the last few.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use sonde_stacks::{End, SpaceId, Trace};

use super::layout;

/// An id can be missed while a probe moves it from one map to another, but not twice running.
const GENERATIONS_KEPT: u32 = 2;
/// Fewer new ids than this are not worth a sweep.
const FEWEST_NEW: usize = 256;

struct Known {
    /// The other half of the digest.
    check: u64,
    stack: Arc<[u8]>,
    space: Option<SpaceId>,
    is_whole: bool,
    used_in: u32,
}

#[derive(Default)]
pub struct KnownStacks {
    /// Ids must hold their stacks' lengths.
    measures: bool,
    by_id: HashMap<u64, Known>,
    /// The id that a pattern gives each stack: the first that it had.
    by_stack: HashMap<Arc<[u8]>, u64>,
    generation: u32,
    /// How many ids the last sweep left.
    survivors: usize,
}

impl KnownStacks {
    pub fn new(measures: bool) -> Self {
        Self {
            measures,
            ..Self::default()
        }
    }

    pub fn distinct(&self) -> usize {
        self.by_stack.len()
    }

    pub fn stack(&mut self, id: u64) -> Option<&[u8]> {
        let known = self.by_id.get_mut(&id)?;
        known.used_in = self.generation;
        Some(&known.stack)
    }

    pub fn space(&self, id: u64) -> Option<SpaceId> {
        self.by_id.get(&id)?.space
    }

    /// Records what a digest's id stands for, and gives the id for its pattern.
    pub fn define(&mut self, [id, check]: [u64; 2], trace: &Trace) -> u64 {
        let (is_whole, used_in) = (trace.end == End::Whole, self.generation);
        // Two stacks with one id are all but impossible, and must not pass for one.
        let collides = (self.by_id.get(&id)).is_some_and(|known| known.check != check);
        let encoded = if collides {
            Trace::lost(trace.space.is_some()).encode()
        } else {
            trace.encode()
        };
        let known = |stack| Known {
            check,
            stack,
            space: trace.space,
            is_whole,
            used_in,
        };
        let (stack, lasting) = match self.by_stack.get_key_value(&*encoded) {
            Some((stack, &lasting)) => (stack.clone(), lasting),
            None => {
                let (stack, lasting) = (Arc::<[u8]>::from(encoded), self.lasting_id(id, trace));
                self.by_stack.insert(stack.clone(), lasting);
                self.by_id.insert(lasting, known(stack.clone()));
                (stack, lasting)
            }
        };
        if collides || self.by_id.get(&id).is_none_or(|known| !known.is_whole) {
            self.by_id.insert(id, known(stack));
        }
        self.stack(id);
        self.stack(lasting);
        lasting
    }

    fn lasting_id(&self, digest: u64, trace: &Trace) -> u64 {
        let id = match self.measures {
            true => digest & !layout::FRAMES_MASK | trace.locations.len() as u64,
            false => digest,
        };
        // A stack that was cut for want of room may come again whole, under the same digest.
        match trace.end {
            End::Whole => id,
            _ => id ^ layout::LOST,
        }
    }

    /// So that sweeps take time in proportion to the growth.
    pub fn is_worth_sweeping(&self) -> bool {
        self.by_id.len() >= self.survivors + FEWEST_NEW.max(self.survivors / 8)
    }

    /// Returns the spaces of the stacks that are left.
    pub fn sweep(&mut self) -> HashSet<SpaceId> {
        let generation = self.generation;
        (self.by_id).retain(|_, known| generation - known.used_in < GENERATIONS_KEPT);
        (self.by_stack).retain(|_, lasting| self.by_id.contains_key(lasting));
        (self.generation, self.survivors) = (generation + 1, self.by_id.len());
        self.by_id.values().filter_map(|it| it.space).collect()
    }
}

#[cfg(test)]
mod tests {
    use sonde_stacks::Location;

    use super::*;

    #[test]
    fn sweeps_keep_what_is_used_and_nothing_else() {
        let trace = |space| Trace {
            space: Some(SpaceId(space)),
            locations: vec![Location::at(0x1000)],
            end: End::Whole,
        };
        let mut known = KnownStacks::new(false);
        let lasting = known.define([1, 1], &trace(7));
        known.define([2, 2], &trace(8));
        for _ in 0..GENERATIONS_KEPT {
            assert_eq!(known.sweep().len(), 2);
            // Another digest of the first stack.
            assert_eq!(known.define([3, 3], &trace(7)), lasting);
        }
        assert_eq!(Vec::from_iter(known.sweep()), [SpaceId(7)]);
        assert_eq!(known.stack(lasting), Some(&*trace(7).encode()));
        assert_eq!((known.distinct(), known.stack(2)), (1, None));
    }
}
