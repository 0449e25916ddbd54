//! Interpreters' frames for a thread that is stopped or asleep, read from outside.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::instance::Instance;
use super::machine::Machine;
use super::program::{Register, Step};
use crate::process::{Processes, SpaceId};
use crate::trace::Trace;
use crate::unwind::LiveThread;

#[derive(Default)]
pub struct Interpreters {
    /// By pid.
    found: HashMap<u32, Found>,
}

struct Found {
    instance: Instance,
    /// By thread pointer.
    memos: HashMap<u64, u64>,
}

impl Interpreters {
    /// Whether the process runs an interpreter whose frames can be read.
    pub fn present(&mut self, processes: &Processes, space: SpaceId) -> bool {
        self.find(processes, space).is_some()
    }

    fn find(&mut self, processes: &Processes, space: SpaceId) -> Option<&mut Found> {
        const MOST_PROCESSES: usize = 1024;
        if self.found.len() > MOST_PROCESSES {
            self.found.clear();
        }
        match self.found.entry(space.pid()) {
            Entry::Occupied(entry)
                if entry.get().instance.space == space && !entry.get().instance.is_full() =>
            {
                Some(entry.into_mut())
            }
            entry => {
                let instance = Instance::find(processes, space)?;
                let found = Found {
                    instance: instance
                        .inspect_err(|name| processes.warn_of_version(name))
                        .ok()?,
                    memos: HashMap::default(),
                };
                Some(entry.insert_entry(found).into_mut())
            }
        }
    }

    /// Adds the thread's interpreted frames, if it has any, to its native stack.
    pub fn mix(&mut self, processes: &Processes, thread: &LiveThread<'_>, trace: &mut Trace) {
        let Some(Found { instance, memos }) = self.find(processes, thread.space) else {
            return;
        };
        let Some(thread_pointer) = thread.thread_pointer() else {
            return;
        };
        let (build, memo) = (instance.build(), memos.entry(thread_pointer).or_default());
        let mut machine = Machine::new(&build.walker, thread.memory);
        *machine.register(Register::THREAD) = thread_pointer;
        *machine.register(Register::ROOT) = instance.root();
        *machine.register(Register::PINNED) = thread.registers.pinned().unwrap_or(0);
        *machine.register(Register::MEMO) = *memo;
        let mut steps = Vec::new();
        let is_whole = machine.walk(|machine, step, function| {
            steps.push(step);
            if let Step::Frame { stamp, .. } = step
                && !instance.knows(stamp)
                && let Some(description) = machine.describe(function)
            {
                instance.define(stamp, description);
            }
        });
        *memo = *machine.register(Register::MEMO);
        instance.mix(trace, &steps, is_whole, None);
    }
}
