//! Runs probes in order of time, and stops whenever the run loop has to catch up.

use std::sync::Arc;

use sonde_dsl::engine::{Engine, Result, Row};
use sonde_dsl::eval::{Evaluator, World};
use sonde_dsl::ir::{Action, AfterRead, EventId, Input, MapId, ProbeId, Program};
use sonde_dsl::probe::{Rate, Target};
use sonde_dsl::record::Record;

use crate::clock::Clocks;
use crate::mixed::{Arrival, KernelHalf};

/// Timers and kernel events that may run before the run loop gets a look at its signals.
const MOST_AT_ONCE: usize = 4096;

pub struct Runner {
    pub(crate) evaluator: Evaluator,
    pub(crate) kernel: Option<KernelHalf>,
    pub(crate) clocks: Clocks,
    timers: Vec<Timer>,
    /// Up to this time, nothing needs to run but the feed's events.
    next_due: u64,
    /// No timer fires after this time.
    end: u64,
    /// An event that a probe in the kernel sent, whose turn has come.
    passed_on: Option<EventId>,
    /// By event.
    is_exit: Vec<bool>,
    has_exited: bool,
}

struct Timer {
    probe: ProbeId,
    point: usize,
    period: u64,
    due: u64,
}

/// What a probe sees when no event fired it.
struct Tracer {
    clocks: Clocks,
    time: u64,
    point: usize,
}

impl World for Tracer {
    fn input(&mut self, input: Input) -> u64 {
        use rustix::process::{getgid, getuid};
        match input {
            Input::PointIndex => self.point as u64,
            Input::Pid | Input::GlobalPid | Input::Tid | Input::GlobalTid => {
                std::process::id().into()
            }
            Input::Uid => getuid().as_raw().into(),
            Input::Gid => getgid().as_raw().into(),
            Input::Cpu => rustix::thread::sched_getcpu() as u64,
            _ => self.clocks.input(input, self.time),
        }
    }

    fn comm(&mut self, _pid: Option<u64>) -> &[u8] {
        b"sonde"
    }

    fn stack(&mut self, _user: bool) -> Option<&[u64]> {
        Some(&[])
    }
}

impl Runner {
    pub(crate) fn new(program: Arc<Program>, kernel: Option<KernelHalf>, clocks: Clocks) -> Self {
        Self {
            is_exit: Vec::from_iter(program.events.iter().map(|it| it.action == Action::Exit)),
            evaluator: Evaluator::new(program),
            kernel,
            clocks,
            timers: Vec::new(),
            next_due: 0,
            end: u64::MAX,
            passed_on: None,
            has_exited: false,
        }
    }

    /// Runs whatever is due by `time`. If this gives `false`, the feed must keep its event and
    /// return: a probe has left something for the run loop, such as a map to print as it is now.
    #[inline]
    pub fn advance(&mut self, time: u64) -> bool {
        !self.has_output() && (time < self.next_due || self.run_due(time))
    }

    #[inline]
    pub fn run(&mut self, probe: ProbeId, event: &mut impl World) {
        self.evaluator.run(probe, event);
    }

    /// Whether the script has called `exit`, after which a feed runs no probe.
    #[inline]
    pub fn has_exited(&self) -> bool {
        self.has_exited
    }

    #[inline]
    pub(crate) fn has_output(&self) -> bool {
        self.evaluator.has_events() || self.passed_on.is_some()
    }

    #[cold]
    fn run_due(&mut self, time: u64) -> bool {
        for _ in 0..MOST_AT_ONCE {
            let timers = self.timers.iter_mut().filter(|timer| timer.due <= self.end);
            let timer = timers.min_by_key(|timer| timer.due);
            let timer_due = timer.as_ref().map_or(u64::MAX, |timer| timer.due);
            let kernel_due = (self.kernel.as_mut()).map_or(u64::MAX, |it| it.next_due(time));
            self.next_due = timer_due.min(kernel_due);
            if self.has_exited {
                self.next_due = u64::MAX;
            }
            if self.next_due > time || self.next_due == u64::MAX {
                return true;
            }
            match timer.filter(|_| timer_due <= kernel_due) {
                Some(timer) => {
                    timer.due = timer.due.saturating_add(timer.period);
                    let (probe, point) = (timer.probe, timer.point);
                    self.fire(probe, point, timer_due);
                }
                None => self.run_kernel_event(),
            }
            if self.has_output() {
                break;
            }
        }
        false
    }

    fn run_kernel_event(&mut self) {
        match self.kernel.as_mut().and_then(KernelHalf::take) {
            Some(Arrival::Output(event)) => self.passed_on = Some(event),
            Some(Arrival::Captured(probe, mut inputs)) => {
                self.evaluator.run(probe, &mut inputs);
            }
            None => {}
        }
    }

    /// Nanoseconds from `time` until something is due.
    pub(crate) fn quiet_for(&self, time: u64) -> u64 {
        let kernel = self.kernel.as_ref().and_then(KernelHalf::earliest);
        let due = self.timers.iter().map(|timer| timer.due).chain(kernel);
        let due = due.min().filter(|_| !self.has_exited);
        due.unwrap_or(u64::MAX).saturating_sub(time)
    }

    pub(crate) fn fire(&mut self, probe: ProbeId, point: usize, time: u64) -> u64 {
        let clocks = self.clocks;
        let mut tracer = Tracer {
            clocks,
            time,
            point,
        };
        self.evaluator.run(probe, &mut tracer)
    }

    /// Lets what the kernel has sent since `exit` have its turn, for an `end` probe there.
    pub(crate) fn reopen(&mut self) {
        if std::mem::take(&mut self.has_exited)
            && let Some(kernel) = &mut self.kernel
        {
            kernel.discard();
        }
        self.next_due = 0;
    }

    pub(crate) fn start_timers(&mut self, start: u64) {
        let probes = (0..).map(ProbeId).zip(&self.evaluator.program().probes);
        let probes = probes.filter(|(id, _)| self.kernel.as_ref().is_none_or(|it| !it.has(*id)));
        for (probe, body) in probes {
            for (point, place) in body.points.iter().enumerate() {
                let period = match place.target {
                    Target::Timer(Rate::Hertz(rate)) => (1_000_000_000 / rate).max(1),
                    Target::Timer(Rate::Nanoseconds(period)) => period,
                    _ => continue,
                };
                self.timers.push(Timer {
                    probe,
                    point,
                    period,
                    due: start.saturating_add(period),
                });
            }
        }
        self.next_due = 0;
    }

    pub(crate) fn stop_timers(&mut self, time: u64) {
        self.end = if self.has_exited { 0 } else { time };
    }

    pub(crate) fn next_event(&mut self) -> Option<(EventId, Record<'_>)> {
        let (id, record) = match (self.passed_on.take(), &mut self.kernel) {
            (Some(id), Some(kernel)) => (id, kernel.record()),
            _ => self.evaluator.next_event()?,
        };
        self.has_exited |= self.is_exit[id.index()];
        Some((id, record))
    }

    pub(crate) fn read_map(&mut self, map: MapId, after: AfterRead) -> Result<Vec<Row>> {
        let mut rows = self.evaluator.read_map(map, after)?;
        if let Some(kernel) = &mut self.kernel {
            kernel.add_rows(map, after, &mut rows)?;
        }
        Ok(rows)
    }
}
