//! A program of the plan, once it is in the kernel.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use sonde_dsl::engine::{EngineError, Result};
use sonde_dsl::ir::{ProbeId, SiteId};
use sonde_dsl::probe::BtfId;

use super::calls::{self, LinkTo};
use super::event::Event;
use super::link::Attachment;
use super::plan::{Role, Unit};
use super::source::{Source, Traced};
use super::{batch, explain};
use crate::features::Feature;
use crate::load::Loaded;
use crate::object::{FunctionRef, ProgramKind};

/// A program for one event, or why the kernel will not trace that event.
type Outcome = std::result::Result<Arc<OwnedFd>, String>;

pub struct LoadedUnit {
    pub role: Role,
    /// The first probe that it runs.
    pub probe: ProbeId,
    pub site: SiteId,
    entry: FunctionRef,
    events: Vec<Event>,
    /// For each event: its point's name, and the program.
    names: Vec<String>,
    programs: Vec<Outcome>,
    /// The attach type, if the events are attached in batches.
    batched: Option<u32>,
    process: Option<u32>,
    /// Each with the index of its first event.
    links: Vec<(usize, OwnedFd)>,
    missed_at_detach: Option<u64>,
    fallback: Option<Box<Unit>>,
}

impl LoadedUnit {
    pub fn load(unit: Unit, loaded: &Loaded, process: Option<u32>) -> Result<Self> {
        let Unit {
            entry,
            events,
            role,
            names,
            site,
            fallback,
        } = unit;
        let mut unit = Self {
            role,
            probe: events[0].runs[0].probe,
            site,
            entry,
            names,
            programs: Vec::new(),
            batched: batch::attach_type(&events, process),
            events,
            process,
            links: Vec::new(),
            missed_at_detach: None,
            fallback,
        };
        unit.load_programs(loaded)?;
        Ok(unit)
    }

    fn load_programs(&mut self, loaded: &Loaded) -> Result<()> {
        self.programs.clear();
        for event in &self.events {
            // These programs are verified against their one target.
            let is_own = matches!(
                event.source,
                Source::Trampoline { .. } | Source::TypedTracepoint(_) | Source::Iterator { .. }
            );
            let program = match self.programs.first() {
                Some(shared) if !is_own => shared.clone(),
                _ => self.load_for(&event.source, loaded)?,
            };
            self.programs.push(program);
        }
        Ok(())
    }

    fn load_for(&self, source: &Source, loaded: &Loaded) -> Result<Outcome> {
        let owner = match source {
            Source::TypedTracepoint(id) => id.module.as_deref().map(calls::module_btf),
            Source::Trampoline { function, .. } => match function {
                Traced::Kernel(BtfId { module, .. }) => module.as_deref().map(calls::module_btf),
                Traced::Bpf { program, .. } => Some(calls::program_by_id(*program)),
            },
            _ => None,
        };
        let owner = match owner.transpose() {
            Ok(owner) => owner,
            Err(error) => return Ok(Err(explain::cause(source, &error))),
        };
        let mut kind = ProgramKind {
            attach_to: owner.as_ref().map(AsFd::as_fd),
            ..source.program_kind()
        };
        kind.attach_type = self.batched.unwrap_or(kind.attach_type);
        if self.role == Role::Pager {
            kind.flags |= libbpf_rs::libbpf_sys::BPF_F_SLEEPABLE;
        }
        match loaded.program(self.entry, kind) {
            Ok(program) => Ok(Ok(Arc::new(program))),
            Err(error)
                if self.fallback.is_some()
                    || matches!(self.role, Role::Pager | Role::ReplayAtExec) =>
            {
                Ok(Err(error.message))
            }
            // Try first, and ask why only after a failure: if the kernel refuses even a program
            // that does nothing, the fault is the target's.
            Err(error) => match calls::load_empty(kind) {
                Err(refusal) => Ok(Err(explain::cause(source, &refusal))),
                Ok(_) => Err(error),
            },
        }
    }

    pub fn programs(&self) -> impl Iterator<Item = (&Source, &Arc<OwnedFd>)> {
        let pairs = self.events.iter().zip(&self.programs);
        pairs.filter_map(|(event, program)| Some((&event.source, program.as_ref().ok()?)))
    }

    fn unable(&self, index: usize, cause: &str, fatal: bool) -> EngineError {
        explain::unable(&self.names[index], cause, fatal).at(self.site)
    }

    /// Returns what failed. If a failure is `fatal`, it stops at the first.
    pub fn attach(&mut self, loaded: &Loaded, fatal: bool) -> Result<Vec<EngineError>> {
        let failures = self.attach_events(loaded, fatal)?;
        match self.fallback.take().filter(|_| !failures.is_empty()) {
            Some(fallback) => {
                *self = Self::load(*fallback, loaded, self.process)?;
                self.attach_events(loaded, fatal)
            }
            None => Ok(failures),
        }
    }

    fn attach_events(&mut self, loaded: &Loaded, fatal: bool) -> Result<Vec<EngineError>> {
        if let (Some(_), Ok(program)) = (self.batched, self.programs[0].clone()) {
            if let Some(failures) = self.attach_batches(&program, fatal) {
                return Ok(failures);
            }
            self.batched = None;
            self.load_programs(loaded)?;
        }
        let mut failures = Vec::new();
        for (index, event) in self.events.iter().enumerate() {
            let links = self.programs[index].clone().and_then(|program| {
                let attachment = Attachment {
                    program: program.as_fd(),
                    cookie: index as u64,
                    process: self.process,
                };
                attachment
                    .open(&event.source)
                    .map_err(|error| explain::cause(&event.source, &error))
            });
            match links {
                Ok(links) => self
                    .links
                    .extend(links.into_iter().map(|link| (index, link))),
                Err(cause) if fatal => return Ok(vec![self.unable(index, &cause, fatal)]),
                Err(cause) => failures.push(self.unable(index, &cause, fatal)),
            }
        }
        Ok(failures)
    }

    /// `None` if the kernel was built without batches.
    fn attach_batches(&mut self, program: &OwnedFd, fatal: bool) -> Option<Vec<EngineError>> {
        let mut failures = Vec::new();
        let mut batches = batch::divide(&self.events);
        while let Some(mut batch) = batches.pop().filter(|_| !fatal || failures.is_empty()) {
            let source = &self.events[batch[0]].source;
            match batch::open(program.as_fd(), &self.events, &batch, self.process) {
                Ok(link) => self.links.push((batch[0], link)),
                Err(error)
                    if error.raw_os_error() == Some(libc::EOPNOTSUPP) && self.links.is_empty() =>
                {
                    return None;
                }
                Err(error) if batch.len() == 1 => {
                    failures.push(self.unable(batch[0], &explain::cause(source, &error), fatal));
                }
                // The kernel does not say which one it refused.
                Err(_) => batches.extend([batch.split_off(batch.len() / 2), batch]),
            }
        }
        Some(failures)
    }

    /// Whether its events are opened on certain CPUs.
    pub fn is_on_cpus(&self) -> bool {
        match self.events[0].source {
            Source::Clock { .. } => true,
            Source::Counter { .. } => self.process.is_none(),
            _ => false,
        }
    }

    /// Attaches it anew, to the CPUs that are online now. Returns what failed.
    pub fn reattach(&mut self, loaded: &Loaded) -> Vec<EngineError> {
        self.links.clear();
        (self.attach_events(loaded, false)).unwrap_or_else(|error| vec![error])
    }

    /// Returns the links that are slow to close.
    pub fn detach(&mut self) -> Vec<OwnedFd> {
        self.missed_at_detach = Some(self.missed());
        let links = self.links.drain(..);
        let slow = links.filter(|(index, _)| self.events[*index].source.is_slow_to_detach());
        slow.map(|(_, link)| link).collect()
    }

    pub fn is_detached(&self) -> bool {
        self.missed_at_detach.is_some()
    }

    pub fn unwatch(&mut self, unwanted: u64) {
        self.links.retain(|(index, _)| {
            !matches!(self.events[*index].source, Source::Watchpoint { address, .. } if address == unwanted)
        });
    }

    pub fn missed(&self) -> u64 {
        self.missed_at_detach.unwrap_or_else(|| {
            let mut programs: Vec<_> = self.programs().map(|(_, program)| program).collect();
            programs.dedup_by(|a, b| Arc::ptr_eq(a, b));
            let of_programs = programs
                .iter()
                .map(|program| calls::program_misses(program.as_fd()));
            let are_kprobes = matches!(self.events[0].source, Source::Kprobe { .. });
            let links = self
                .links
                .iter()
                .filter(|_| are_kprobes && Feature::KprobeMisses.is_present());
            of_programs
                .chain(links.map(|(_, link)| calls::kprobe_misses(link.as_fd())))
                .sum()
        })
    }

    pub fn iterate(&self) -> Result<()> {
        for (index, event) in self.events.iter().enumerate() {
            let Source::Iterator { of_tasks, pin, .. } = &event.source else {
                continue;
            };
            let process = self
                .process
                .filter(|_| *of_tasks && Feature::IterateOneProcess.is_present());
            let run = |program: Arc<OwnedFd>| {
                let link = calls::link(program.as_fd(), LinkTo::Iterator { process })?;
                match pin {
                    Some(path) => calls::pin(link.as_fd(), path),
                    None => drain(calls::open_iterator(link.as_fd())?.into()),
                }
            };
            let explained =
                |program| run(program).map_err(|error| explain::cause(&event.source, &error));
            let outcome = self.programs[index].clone().and_then(explained);
            outcome.map_err(|cause| self.unable(index, &cause, true))?;
        }
        Ok(())
    }
}

fn drain(mut iterator: File) -> io::Result<()> {
    loop {
        match iterator.read(&mut [0; 4096]) {
            Ok(0) => return Ok(()),
            // The kernel pauses after a million objects that wrote nothing.
            Err(error)
                if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                return Err(error);
            }
            _ => {}
        }
    }
}
