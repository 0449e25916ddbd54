//! An interpreter in one process: the functions that are known so far, and stacks made of them.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::machine::Machine;
use super::program::{Part, Program, Step};
use super::weave::{Role, weave};
use super::{Build, Function, suggests_interpreter};
use crate::process::{Processes, SpaceId};
use crate::runtime::Host;
use crate::runtime::SourceFrame;
use crate::trace::{End, Location, Trace};
use crate::unwind::{LiveMemory, ProcessMemory};

pub struct Instance {
    processes: Processes,
    pub space: SpaceId,
    host: Host,
    build: Arc<Build>,
    /// By stamp.
    functions: HashMap<u64, Function>,
    /// By stamp and position. `None` for a frame that is not shown.
    frames: HashMap<(u64, u64), Option<Location>>,
    /// Roughly, of those two.
    bytes: usize,
}

impl Instance {
    /// The interpreter in a space. An error is the name of a version that is not known.
    pub fn find(processes: &Processes, space: SpaceId) -> Option<Result<Self, Arc<str>>> {
        let host = processes
            .tracker()
            .find_host(space, suggests_interpreter, |module| {
                module.interpreter().is_some()
            })?;
        let recognised = host.module.interpreter()?.clone();
        Some(recognised.map(|build| Self {
            processes: processes.clone(),
            space,
            host,
            build,
            functions: HashMap::default(),
            frames: HashMap::default(),
            bytes: 0,
        }))
    }

    pub fn walker(&self) -> &Program {
        &self.build.walker
    }

    /// The value for [`super::program::Register::ROOT`].
    pub fn root(&self) -> u64 {
        self.build.interpreter.root().wrapping_add(self.host.bias)
    }

    pub(super) fn build(&self) -> Arc<Build> {
        self.build.clone()
    }

    pub(super) fn knows(&self, stamp: u64) -> bool {
        self.functions.contains_key(&stamp)
    }

    /// Whether it is time to start again. A program can make new functions without end.
    pub fn is_full(&self) -> bool {
        const MOST_BYTES: usize = 32 << 20;
        self.bytes > MOST_BYTES
    }

    pub fn define(&mut self, stamp: u64, description: Vec<Part>) {
        const OVERHEAD: usize = 256;
        self.bytes += OVERHEAD + description.iter().map(|it| it.bytes.len()).sum::<usize>();
        if let Entry::Vacant(entry) = self.functions.entry(stamp)
            && let Some(function) = self.build.interpreter.function(description)
        {
            entry.insert(function);
        }
    }

    /// Finishes a description that the kernel began, and gave up at a page that was not in memory.
    /// The start shows whether the function at that address is still the same.
    pub fn define_from_process(&mut self, stamp: u64, function: u64, start: &[Part]) {
        let describe = |memory| {
            Machine::new(self.walker(), &LiveMemory::new(Some(&memory))).describe(function)
        };
        let parts = ProcessMemory::open(self.space.pid())
            .ok()
            .and_then(describe);
        let agrees = |(whole, begun): (&Part, &Part)| {
            whole.value == begun.value && whole.bytes.starts_with(&begun.bytes)
        };
        if let Some(parts) = parts.filter(|parts| parts.iter().zip(start).all(agrees)) {
            self.define(stamp, parts);
        }
    }

    /// Adds the frames of a walk to the native stack of the same moment.
    pub fn mix(&mut self, trace: &mut Trace, steps: &[Step], is_whole: bool, limit: Option<usize>) {
        let (mut groups, mut group) = (Vec::new(), Vec::new());
        for &step in steps {
            match step {
                Step::Frame { stamp, position } => group.extend(self.frame(stamp, position)),
                Step::Boundary => groups.push(std::mem::take(&mut group)),
            }
        }
        groups.push(group);
        if groups.iter().all(Vec::is_empty) {
            return;
        }
        let mut roles = Vec::from_iter(trace.locations.iter().map(|&location| self.role(location)));
        if !is_whole {
            // The frames that are missing belong just outside the last that was read.
            let mut entries = (0..roles.len()).filter(|&index| roles[index] == Role::Entry);
            let length = entries
                .nth(groups.len() - 1)
                .map_or(roles.len(), |index| index + 1);
            roles.truncate(length);
            trace.locations.truncate(length);
            trace.end = End::Cut;
        }
        weave(trace, roles, groups, limit);
    }

    fn role(&self, location: Location) -> Role {
        let evaluator = self.build.evaluator(&self.host.module);
        let address = location.instruction().wrapping_sub(self.host.bias);
        let is_in = |code: &[Range<u64>]| code.iter().any(|code| code.contains(&address));
        if is_in(&evaluator.entry) {
            return Role::Entry;
        } else if is_in(&evaluator.core) {
            return Role::Core;
        } else if !self.host.module.code_at(address).is_empty() {
            return Role::Other;
        }
        let code = (self.processes.tracker()).code(self.space, location.instruction());
        let is_switcher = |name: &str| evaluator.switcher.is_some_and(|it| name.contains(it));
        match code {
            Some(code) if code.place.is_none() && evaluator.compiles => Role::Core,
            Some(code) if code.place.is_none() => Role::Generated,
            Some(code)
                if code
                    .file
                    .as_ref()
                    .is_some_and(|file| is_switcher(&file.name)) =>
            {
                Role::Switch
            }
            _ => Role::Other,
        }
    }

    fn frame(&mut self, stamp: u64, position: u64) -> Option<Location> {
        let intern = |function, file, line| {
            self.processes.intern(SourceFrame {
                language: self.build.language,
                function,
                file,
                line,
                inlined: false,
            })
        };
        let Some(Function { name, file, line }) = self.functions.get(&stamp) else {
            return Some(intern("[unknown]".into(), None, 0));
        };
        *self.frames.entry((stamp, position)).or_insert_with(|| {
            (!name.is_empty()).then(|| intern(name.clone(), file.clone(), line(position)))
        })
    }
}
