//! Code that no table describes, where the runtime that generated it can.
//!
//! A process is searched for a runtime only when one of its stacks reaches such code. A runtime may
//! free that code and put other code in its place, so what it says rests on [`Anchor`]s, and a stack
//! that is remembered elsewhere is good only while those hold.

use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Anchor;
use super::ahead::Exit;
use super::arch::{READS_GENERATED_CODE, STACK_POINTER};
use super::rule::Rule;
use crate::module::Module;
use crate::process::{Processes, SpaceId};
use crate::runtime::{self, Inspector, Signature, Target};
use crate::trace::Location;

const KINDS: &[Kind] = &[
    runtime::hotspot::KIND,
    runtime::v8::KIND,
    runtime::dotnet::KIND,
    runtime::ruby::yjit::KIND,
];

/// Each takes a descriptor.
const MOST_PROCESSES: usize = 256;

pub(crate) struct Kind {
    pub signature: Signature,
    pub open: fn(&Inspector) -> Result<Box<dyn Generated>, Refusal>,
}

pub(crate) enum Refusal {
    /// The runtime has not started yet, or has ended.
    NotRunning,
    /// With the runtime's name and version.
    Unknown(String),
}

pub(crate) trait Generated: Send {
    /// `None` if the code is not the runtime's.
    fn step(&mut self, process: &Inspector, frame: &mut Activation<'_>) -> Option<Step>;
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Step {
    /// Innermost first. With none, the frame is shown by its address.
    pub frames: Arc<[Location]>,
    /// `None` cuts the stack.
    pub rule: Option<Rule>,
}

/// A frame's registers and its thread's stack. All that is not only peeked at becomes a witness.
pub(crate) trait Thread {
    /// A register that points into the stack.
    fn link(&mut self, register: usize) -> Option<u64>;
    /// A register that points elsewhere.
    fn value(&mut self, register: usize) -> Option<u64>;
    /// A word of the stack that points elsewhere.
    fn word(&mut self, address: u64) -> Option<u64>;
    fn peek(&self, address: u64) -> Option<u64>;
    /// Says that another stack with the same witnesses may have a better outcome.
    fn doubt(&mut self);
}

/// One frame that is being unwound.
pub(crate) struct Activation<'a> {
    pub location: Location,
    /// The mapping that holds the code.
    pub mapping: Range<u64>,
    /// The ELF file that holds it, if one does.
    pub module: Option<&'a Module>,
    pub thread: &'a mut dyn Thread,
}

impl Activation<'_> {
    /// The rule for an exit that is only a guess, if there is a return address where it says.
    pub fn try_exit(&mut self, process: &Inspector, exit: Exit) -> Option<Rule> {
        let sp = self.thread.link(STACK_POINTER)?;
        let word = (self.thread).peek(sp.wrapping_add_signed(exit.return_address))?;
        process.is_return(word).then(|| exit.rule())?
    }
}

struct Process {
    space: SpaceId,
    /// Of its kind's signature.
    export: &'static str,
    inspector: Inspector,
    runtime: Box<dyn Generated>,
}

#[derive(Default)]
pub(super) struct Generators {
    /// By pid. One process can hold more than one runtime.
    processes: HashMap<u32, Vec<Process>>,
    /// The mappings, by their start, that have already caused a search.
    searched: HashSet<(SpaceId, u64)>,
    /// The process whose runtime had a say in the latest stack.
    latest: Option<u32>,
}

impl Generators {
    pub fn step(
        &mut self,
        processes: &Processes,
        space: SpaceId,
        frame: &mut Activation<'_>,
    ) -> Option<Step> {
        if self.searched.insert((space, frame.mapping.start)) {
            self.search(processes, space);
        }
        let runtimes = self.processes.get_mut(&space.pid())?.iter_mut();
        self.latest = Some(space.pid());
        runtimes
            .filter(|process| process.space == space)
            .find_map(|process| process.runtime.step(&process.inspector, frame))
    }

    fn search(&mut self, processes: &Processes, space: SpaceId) {
        if self.searched.len() > 64 * MOST_PROCESSES {
            self.searched.clear();
        }
        if self.processes.len() >= MOST_PROCESSES {
            let is_alive = |process: &Process| process.inspector.is_alive();
            self.processes.retain(|_, all| all.iter().any(is_alive));
        }
        if self.processes.len() >= MOST_PROCESSES {
            self.processes.clear();
            self.searched.clear();
        }
        let mut known = self.processes.remove(&space.pid()).unwrap_or_default();
        // Memory stays readable through a change of mappings, but not through exec.
        known.retain(|process| process.space == space || process.inspector.is_alive());
        for process in &mut known {
            process.space = space;
            process.inspector.target.space = space;
        }
        for kind in KINDS {
            let export = kind.signature.export;
            let has_it = |process: &Process| process.export == export;
            if !known.iter().any(has_it) {
                known.extend(open(processes, space, kind));
            }
        }
        if !known.is_empty() {
            self.processes.insert(space.pid(), known);
        }
    }

    /// What the stack since the last call rests on. `None` if no runtime was asked about it.
    pub fn end_stack(&mut self) -> Option<Vec<Anchor>> {
        let processes = self.processes.get(&self.latest.take()?)?.iter();
        let mut anchors: Vec<_> = processes.flat_map(|it| it.inspector.end_stack()).collect();
        anchors.sort_unstable();
        anchors.dedup();
        Some(anchors)
    }
}

fn open(processes: &Processes, space: SpaceId, kind: &Kind) -> Option<Process> {
    let target = Target::open(processes, space, kind.signature).ok()??;
    if !READS_GENERATED_CODE {
        processes.warn("on this processor, code from a JIT compiler is followed by frame pointers, and named only by a perf map");
        return None;
    }
    let inspector = Inspector::new(processes.clone(), target);
    match (kind.open)(&inspector) {
        Ok(runtime) => Some(Process {
            space,
            export: kind.signature.export,
            inspector,
            runtime,
        }),
        Err(Refusal::NotRunning) => None,
        Err(Refusal::Unknown(name)) => {
            processes.warn_of_version(&name);
            None
        }
    }
}
