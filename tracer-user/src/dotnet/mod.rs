//! The feed for `dotnet` probes: EventPipe sessions, or a recorded trace.

mod cpu;
mod endpoint;
mod event;
mod fields;
mod names;
mod plan;
mod stream;
mod threads;

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::Duration;

use sonde_dotnet::ipc::{Port, Runtime};
use sonde_dsl::engine::{EngineError, Fault, Result};
use sonde_dsl::ir::{Cause, Program};

pub use self::names::{Names, Symbol};
use self::plan::Plan;
use self::stream::Stream;
use crate::{Feed, Lull, Progress, Runner, clock};

/// How often a port is asked for new runtimes: until the first has come, and from then on.
const PORT_PERIODS: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(50)];

/// Where the events come from.
pub enum Origin {
    /// None, for a script with no `dotnet` probe.
    Running(Vec<Runtime>),
    /// Each runtime that connects, from its first instruction.
    Starting(Port),
    File(PathBuf),
}

pub struct DotnetFeed {
    plan: Plan,
    origin: Origin,
    streams: Vec<Stream>,
    names: Names,
    /// The stream to read first, so that a busy one cannot starve the others.
    turn: usize,
    is_stopped: bool,
    has_ended: bool,
}

fn failed(error: impl ToString) -> EngineError {
    EngineError::new(error.to_string())
}

impl DotnetFeed {
    /// Opens a file now, and a session only when the feed starts.
    pub fn new(program: &Program, origin: Origin, names: Names) -> Result<Self> {
        let plan = Plan::new(program);
        let mut streams = Vec::new();
        if let Origin::File(path) = &origin {
            let open = || {
                let file = File::open(path).map_err(sonde_dotnet::Error::io("open it"))?;
                Stream::recorded(file, &plan, names.of_file(path))
            };
            let located = |error| failed(format!("{}: {error}", path.display()));
            streams.push(open().map_err(located)?);
        }
        Ok(Self {
            plan,
            origin,
            streams,
            names,
            turn: 0,
            is_stopped: false,
            has_ended: false,
        })
    }

    fn open(&mut self, runtime: &Runtime, is_starting: bool) -> sonde_dotnet::Result<()> {
        let code = match self.plan.needs_names {
            true => self.names.of_runtime(runtime, is_starting)?,
            false => self.names.of_nothing(),
        };
        self.streams.push(Stream::live(runtime, &self.plan, code)?);
        Ok(())
    }

    /// A runtime that has connected waits for us, whatever else goes wrong.
    fn admit(&mut self) -> Result<()> {
        while let Origin::Starting(port) = &self.origin
            && let Some(runtime) = port.accept(Duration::ZERO).map_err(failed)?
        {
            let opened = match self.is_stopped {
                true => Ok(()),
                false => self.open(&runtime, true),
            };
            if let Err(error) = opened.and(runtime.resume()) {
                let pid = runtime.id();
                (self.plan).warn(failed(format!("Process {pid} is not traced: {error}")));
            }
        }
        Ok(())
    }

    fn recording(&self) -> Option<&Stream> {
        let is_file = matches!(self.origin, Origin::File(_));
        self.streams.first().filter(|_| is_file)
    }
}

impl Feed for DotnetFeed {
    fn start(&mut self) -> Result<()> {
        if let Origin::Running(runtimes) = &self.origin {
            for runtime in runtimes.clone() {
                let pid = runtime.id();
                let opened = self.open(&runtime, false);
                opened.map_err(|error| failed(format!("Cannot trace process {pid}: {error}")))?;
            }
        }
        Ok(())
    }

    fn pump(&mut self, runner: &mut Runner) -> Result<Progress> {
        self.admit()?;
        let (count, mut all) = (self.streams.len(), Progress::Ended);
        self.turn += 1;
        for index in (0..count).map(|step| (self.turn + step) % count) {
            let progress = self.streams[index].pump(&mut self.plan, runner);
            all = all.and(progress.map_err(|error| match &self.origin {
                Origin::File(path) => failed(format!("{}: {error}", path.display())),
                _ => failed(format!("The runtime's events are broken: {error}")),
            })?);
        }
        let patience = match &self.origin {
            _ if self.is_stopped => None,
            Origin::Starting(_) => Some(PORT_PERIODS[usize::from(count > 0)]),
            Origin::Running(_) if count == 0 => Some(Duration::MAX),
            Origin::Running(_) | Origin::File(_) => None,
        };
        if let Some(patience) = patience {
            all = all.and(Progress::Idle(Lull {
                complete_until: clock::now(),
                patience,
            }));
        }
        if all == Progress::Ended && !std::mem::replace(&mut self.has_ended, true) {
            self.plan.warn_of_what_never_came();
        }
        Ok(all)
    }

    fn stop(&mut self) {
        self.is_stopped = true;
        // A runtime ends one session at a time, and the probes may wait for the names.
        self.names.stop();
        self.streams.iter_mut().for_each(Stream::stop);
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.streams.iter().filter_map(Stream::descriptor).collect()
    }

    fn recorded_at(&self) -> Option<(u64, u64)> {
        self.recording().map(Stream::start)
    }

    fn now(&self) -> u64 {
        self.recording().map_or_else(clock::now, Stream::latest)
    }

    fn unify(&self, stack: &mut [u8]) {
        self.names.unify(stack);
    }

    fn losses(&self) -> Vec<Fault> {
        let count = self.streams.iter().map(Stream::lost).sum();
        let site = self.plan.site().filter(|_| count > 0);
        let cause = Cause::EventDropped;
        Vec::from_iter(site.map(|site| Fault { site, cause, count }))
    }

    fn take_warnings(&mut self) -> Vec<EngineError> {
        self.plan.take_warnings()
    }
}
