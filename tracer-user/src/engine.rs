//! The [`Engine`]: reads a feed whenever the run loop asks for an event and there is none.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use sonde_dsl::engine::{Engine, EngineError, Fault, Fired, Result, Row};
use sonde_dsl::ir::{AfterRead, EventId, MapId, ProbeId, Program};
use sonde_dsl::record::Record;

use crate::clock::{self, Clocks};
use crate::merge;
use crate::mixed::{KernelHalf, Split};
use crate::runner::Runner;

/// A source of events. Its times are nanoseconds on the monotonic clock of whoever made them.
pub trait Feed {
    fn start(&mut self) -> Result<()>;

    /// Gives the runner some events, without waiting for any.
    fn pump(&mut self, runner: &mut Runner) -> Result<Progress>;

    /// Asks for the end. The events up to now are still to be pumped.
    fn stop(&mut self);

    /// One is readable when there is more to pump.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// For a recording: when it began, on its own clock and since 1970.
    fn recorded_at(&self) -> Option<(u64, u64)>;

    /// The time of the latest event of a recording, or else the time now.
    fn now(&self) -> u64;

    /// Rewrites a user stack so that those which would be printed alike are equal.
    fn unify(&self, stack: &mut [u8]);

    fn losses(&self) -> Vec<Fault>;

    fn take_warnings(&mut self) -> Vec<EngineError>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    More,
    Idle(Lull),
    Ended,
}

impl Progress {
    /// Of two sources together.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Ended, only) | (only, Self::Ended) => only,
            (Self::Idle(a), Self::Idle(b)) => Self::Idle(Lull {
                complete_until: a.complete_until.min(b.complete_until),
                patience: a.patience.min(b.patience),
            }),
            _ => Self::More,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lull {
    /// No event from before this time is still to come.
    pub complete_until: u64,
    /// The longest to wait for a descriptor.
    pub patience: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Loaded,
    Attached,
    /// What the feed still has is read to its end.
    Draining,
    Detached,
}

pub struct UserEngine {
    runner: Runner,
    feed: Box<dyn Feed>,
    phase: Phase,
    progress: Progress,
    failure: Option<EngineError>,
}

impl UserEngine {
    /// For a program that does not [`crate::needs_kernel`].
    pub fn new(program: &Program, feed: Box<dyn Feed>) -> Self {
        Self::with(Arc::new(program.clone()), None, feed)
    }

    /// `kernel` has [`Split::kernel`] loaded.
    pub fn mixed(split: Split, kernel: Box<dyn Engine>, feed: Box<dyn Feed>) -> Self {
        let (program, kernel) = KernelHalf::new(split, kernel);
        Self::with(program, Some(kernel), feed)
    }

    fn with(program: Arc<Program>, kernel: Option<KernelHalf>, feed: Box<dyn Feed>) -> Self {
        let clocks = match feed.recorded_at() {
            Some((start, unix_time)) => Clocks::of_recording(start, unix_time),
            None => Clocks::of_machine(),
        };
        Self {
            runner: Runner::new(program, kernel, clocks),
            feed,
            phase: Phase::Loaded,
            progress: Progress::More,
            failure: None,
        }
    }

    fn pump(&mut self) {
        if let Some(kernel) = &mut self.runner.kernel {
            kernel.collect();
        }
        let progress = self.feed.pump(&mut self.runner).unwrap_or_else(|error| {
            self.failure.get_or_insert(error);
            Progress::Ended
        });
        let until = match progress {
            Progress::More => None,
            Progress::Idle(lull) => Some(lull.complete_until),
            Progress::Ended => Some(self.feed.now()),
        };
        self.progress = match until.is_some_and(|time| self.runner.advance(time)) {
            true => progress,
            false => Progress::More,
        };
    }

    /// Runs probes until one has output, or none is left to run.
    fn drain(&mut self) {
        while self.phase == Phase::Draining && !self.runner.has_output() {
            self.pump();
            match self.progress {
                Progress::More => {}
                Progress::Idle(lull) => _ = sleep(&self.feed.descriptors(), lull.patience),
                Progress::Ended => self.phase = Phase::Detached,
            }
        }
    }
}

impl Engine for UserEngine {
    fn fire(&mut self, probe: ProbeId, repeat: u32) -> Result<Fired> {
        if self.phase == Phase::Detached {
            self.runner.reopen();
        }
        if let Some(fired) = (self.runner.kernel.as_mut()).and_then(|it| it.fire(probe, repeat)) {
            // The next probe may look at what this one has still to do in user space.
            while self.phase != Phase::Attached
                && !self.runner.advance(clock::now())
                && !self.runner.has_output()
            {}
            return fired;
        }
        let start = Instant::now();
        let mut result = 0;
        for _ in 0..repeat {
            result = self.runner.fire(probe, 0, self.feed.now());
        }
        let elapsed = start.elapsed();
        Ok(Fired { result, elapsed })
    }

    fn attach(&mut self) -> Result<Vec<EngineError>> {
        self.feed.start()?;
        let skipped = self.runner.kernel.as_mut().map(|it| it.engine.attach());
        self.runner.start_timers(self.feed.now());
        self.phase = Phase::Attached;
        skipped.unwrap_or(Ok(Vec::new()))
    }

    fn detach(&mut self) {
        if let Some(kernel) = &mut self.runner.kernel {
            kernel.engine.detach();
        }
        self.runner.stop_timers(self.feed.now());
        self.feed.stop();
        self.phase = Phase::Draining;
    }

    fn unwatch(&mut self, address: u64) {
        if let Some(kernel) = &mut self.runner.kernel {
            kernel.engine.unwatch(address);
        }
    }

    fn wait(&mut self, others: &[BorrowedFd<'_>], timeout: Duration) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        let Progress::Idle(lull) = self.progress else {
            return Ok(());
        };
        let quiet = Duration::from_nanos(self.runner.quiet_for(lull.complete_until));
        let timeout = timeout.min(lull.patience).min(quiet);
        let watched = [&self.feed.descriptors(), others].concat();
        match self.runner.kernel.as_mut().filter(|it| it.has_room()) {
            Some(kernel) => kernel.engine.wait(&watched, timeout),
            None => sleep(&watched, timeout),
        }
    }

    fn next_event(&mut self) -> Option<(EventId, Record<'_>)> {
        match self.phase {
            _ if self.runner.has_output() => {}
            Phase::Attached if self.runner.has_exited() => {}
            Phase::Attached => self.pump(),
            Phase::Draining => self.drain(),
            Phase::Loaded | Phase::Detached => {
                while !self.runner.advance(self.feed.now()) && !self.runner.has_output() {}
            }
        }
        self.runner.next_event()
    }

    fn read_map(&mut self, map: MapId, after: AfterRead) -> Result<Vec<Row>> {
        let mut rows = self.runner.read_map(map, after)?;
        let map = &self.runner.evaluator.program().maps[map.index()];
        merge::unify_stacks(map, &mut rows, |stack| self.feed.unify(stack));
        Ok(rows)
    }

    fn supply(&mut self, map: MapId, key: u64, value: Record<'_>) -> Result<()> {
        match self.runner.kernel.as_mut().filter(|it| it.has_map(map)) {
            Some(kernel) => kernel.engine.supply(map, key, value),
            None => self.runner.evaluator.supply(map, key, value),
        }
    }

    fn faults(&mut self) -> Vec<Fault> {
        let mut faults = self.runner.evaluator.faults();
        faults.extend(self.feed.losses());
        if let Some(kernel) = &mut self.runner.kernel {
            faults.extend(kernel.engine.faults());
        }
        faults
    }

    fn is_finished(&self) -> bool {
        self.progress == Progress::Ended && self.failure.is_none()
    }

    fn take_warnings(&mut self) -> Vec<EngineError> {
        let mut warnings = self.feed.take_warnings();
        if let Some(kernel) = &mut self.runner.kernel {
            warnings.extend(kernel.engine.take_warnings());
        }
        // It came too late to end the run.
        warnings.extend(self.failure.take_if(|_| self.phase != Phase::Attached));
        warnings
    }
}

fn sleep(descriptors: &[BorrowedFd<'_>], timeout: Duration) -> Result<()> {
    let mut watched = Vec::from_iter(descriptors.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
    match poll(&mut watched, Timespec::try_from(timeout).ok().as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(error) => Err(EngineError::new(format!("cannot wait for events: {error}"))),
    }
}
