//! The life of a loaded script: `begin`, attach, events, detach, `end`, maps.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use sonde_dsl::Mode;
use sonde_dsl::diagnostic::Severity;
use sonde_dsl::engine::{Engine, EngineError};
use sonde_dsl::ir::{AfterRead, MapId, Probe, ProbeId, Program};
use sonde_dsl::probe::{self, ProbeKind};
use sonde_dsl::source::Sources;
use sonde_report::script::{Printer, Views};

use super::external::Captures;
use super::faults::Reported;
use super::signals::Signals;
use super::speculations::{Committed, Held};
use super::{Buffering, Goal, Settings, Sink, Target, destination, explain, notify};

/// How often the engine's fault counters are read, and a busy script's output is written.
const HOUSEKEEPING: Duration = Duration::from_millis(200);
/// The same for a script that runs for weeks, whose idle cost is mostly that of waking.
const SERVED_HOUSEKEEPING: Duration = Duration::from_secs(5);

pub struct Session<'a> {
    pub(super) program: &'a Program,
    pub(super) sources: &'a Sources,
    pub(super) settings: &'a Settings,
    pub(super) engine: &'a mut dyn Engine,
    pub(super) printer: Printer<'a>,
    pub(super) sink: &'a mut dyn Sink,
    pub(super) captures: Captures<'a>,
    pub(super) signals: Signals,
    pub(super) reported: Reported,
    pub(super) views: Views,
    pub(super) held: Held,
    pub(super) committed: Committed,
    /// What the script passed to `exit`, until it is acted on.
    pub(super) exit: Option<u8>,
    /// How many times the script has called `errorf`.
    pub(super) errors: u64,
    pub(super) skipped_commands: u64,
    /// The `end` probes have started.
    pub(super) is_ending: bool,
    target: Target,
}

fn signal_of(probe: &Probe) -> Option<i32> {
    match probe.points.first()?.target {
        probe::Target::Signal(number) => Some(number),
        _ => None,
    }
}

/// The probes that `wanted` picks, in the script's order.
fn probes(program: &Program, wanted: impl Fn(&Probe) -> bool) -> impl Iterator<Item = ProbeId> {
    let numbered = (0..).map(ProbeId).zip(&program.probes);
    numbered.filter_map(move |(id, probe)| wanted(probe).then_some(id))
}

pub fn probes_of(program: &Program, kind: ProbeKind) -> impl Iterator<Item = ProbeId> {
    probes(program, move |probe| {
        probe.points.iter().any(|point| point.kind == kind)
    })
}

impl<'a> Session<'a> {
    pub fn new(
        sources: &'a Sources,
        settings: &'a Settings,
        engine: &'a mut dyn Engine,
        printer: Printer<'a>,
        target: Target,
        sink: &'a mut dyn Sink,
    ) -> Result<Self> {
        let program = printer.values.program;
        let handled = program.probes.iter().filter_map(signal_of);
        Ok(Self {
            captures: Captures::create(program)?,
            signals: Signals::catch(handled.chain([libc::SIGUSR1]))?,
            reported: Reported::default(),
            views: Views::default(),
            held: Held::default(),
            committed: Committed::default(),
            exit: None,
            errors: 0,
            skipped_commands: 0,
            is_ending: false,
            program,
            sources,
            settings,
            engine,
            printer,
            sink,
            target,
        })
    }

    /// Returns the exit status.
    pub fn run(mut self) -> Result<u8> {
        let status = self.run_phases();
        self.printer.output.flush();
        let status = match self.printer.output.failure() {
            Some(error) if status.is_ok() => destination::status_after(error),
            _ => status,
        };
        match (status, &mut self.target) {
            (Err(error), Target::Child(child)) if child.outlasts_failure() => {
                self.engine.detach();
                self.settings.log.error(format_args!("{error:#}"));
                child.wait_untraced(self.signals);
                Ok(1)
            }
            (status, _) => status,
        }
    }

    fn run_phases(&mut self) -> Result<u8> {
        self.name_cgroups()?;
        for probe in probes_of(self.program, ProbeKind::Begin) {
            self.engine.fire(probe, 1)?;
        }
        let mode = self.settings.compiler.mode;
        if mode != Mode::Trace {
            self.printer.output.start();
        }
        let all_passed = match mode {
            Mode::Test => self.run_tests()?,
            Mode::Bench => self.run_benches()?,
            Mode::Trace => {
                let count = self.attach()?;
                if self.settings.goal == Goal::Attach {
                    return Ok(0);
                }
                self.trace(count)?;
                true
            }
        };
        let status = self.run_end_probes()?;
        self.views.finish(&mut self.printer);

        if self.settings.blank_lines_at_exit {
            self.printer.end_of_events();
        }
        if mode == Mode::Trace && self.program.config.print_maps_on_exit {
            self.print_all_maps()?;
        }
        self.sink.last_words(&mut self.printer);
        self.flush()?;
        self.sink.finish(self.engine, &mut self.printer.values)?;
        self.report_fault_totals();
        Ok(if all_passed { status } else { 1 })
    }

    /// Returns how many probes there are, as bpftrace counts them.
    fn attach(&mut self) -> Result<usize> {
        let skipped = self.engine.attach()?;
        // Those that were made while the probes were being attached.
        self.name_cgroups()?;
        let own = self
            .program
            .probes
            .iter()
            .filter(|probe| !probe.is_implicit());
        // The sites of one USDT probe are several points with one name.
        let names = own.flat_map(|probe| {
            let span = self.program.sites[probe.site.index()].span;
            probe.points.iter().map(move |point| (span, &point.name))
        });
        let count = names.collect::<HashSet<_>>().len();
        let count = count.saturating_sub(skipped.len());
        for error in skipped {
            self.diagnose(&explain(error, Severity::Warning, self.program));
        }
        if count == 0 {
            return Err(EngineError::new("Attachment failed for all probes.").into());
        }
        Ok(count)
    }

    fn announce(&mut self, count: usize) {
        let log = self.settings.log;
        if log.quiet {
        } else if self.printer.is_json() {
            (self.printer).json_count("attached_probes", "probes", count as u64);
            self.printer.output.flush();
        } else {
            log.write(&format!(
                "Attached {count} probe{}\n",
                if count == 1 { "" } else { "s" }
            ));
        }
        self.notify(notify::READY);
    }

    fn notify(&self, state: &str) {
        if !self.settings.is_one_of_many {
            notify::send(state, self.settings.log);
        }
    }

    fn trace(&mut self, count: usize) -> Result<()> {
        let attached_at = Instant::now();
        self.printer.output.start();
        self.announce(count);
        self.sink.attached(self.engine, &mut self.printer.values)?;
        self.sink.idle(&mut self.printer);
        // What `begin` printed, such as a heading, goes ahead of what the command prints.
        self.handle_events()?;
        if self.exit.is_none() {
            self.flush_unless_full_buffering()?;
            if let Target::Child(child) = &mut self.target {
                child.release()?;
            }
            self.run_iterators()?;
            let waits = |kind: ProbeKind| kind == ProbeKind::Signal || !kind.is_fired_by_tracer();
            let mut points = self.program.probes.iter().flat_map(|probe| &probe.points);
            if self.settings.always_waits || points.any(|point| waits(point.kind)) {
                self.until_stopped(attached_at)?;
            }
        }

        self.notify(notify::STOPPING);
        self.flush_unless_full_buffering()?;
        self.engine.detach();
        let has_exited = self.target.has_exited();
        let failure = self.printer.output.failure();
        let has_failed = failure.is_some_and(|error| destination::status_after(error).is_err());
        if let Target::Child(child) = &mut self.target
            && !(has_failed && child.outlasts_failure())
        {
            child.terminate();
        }
        self.drain()?;
        if has_exited {
            self.flush_unless_full_buffering()?;
            self.sink.target_exited();
        }
        Ok(())
    }

    fn run_iterators(&mut self) -> Result<()> {
        for probe in probes_of(self.program, ProbeKind::Iterator) {
            self.engine.fire(probe, 1)?;
            for point in &self.program.probes[probe.index()].points {
                if let probe::Target::Iterator { pin: Some(pin), .. } = &point.target {
                    let path = std::path::Path::new("/sys/fs/bpf").join(pin);
                    (self.printer)
                        .verbatim(format!("Program pinned to {}\n", path.display()).as_bytes());
                }
            }
        }
        Ok(())
    }

    /// Handles events until the script, the user, the clock, the target or the reader ends it.
    fn until_stopped(&mut self, attached_at: Instant) -> Result<()> {
        let deadline = self
            .settings
            .duration
            .and_then(|time| attached_at.checked_add(time));
        self.sink.started(self.engine, &mut self.printer.values)?;
        let mut next_tick = self.sink.period().map(|period| attached_at + period);
        let mut next_housekeeping = attached_at;
        loop {
            let is_idle = self.handle_events()?;
            for signal in self.signals.take() {
                self.handle_signal(signal)?;
            }
            let now = Instant::now();
            let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
            if self.exit.is_some()
                || self.signals.stop_is_requested()
                || self.printer.output.failure().is_some()
                || is_due(deadline)
                || self.target.has_exited()
                || self.engine.is_finished()
            {
                return Ok(());
            }
            if is_due(next_tick) || self.sink.bell().is_some_and(|(_, has_rung)| has_rung) {
                self.flush()?;
                if self
                    .sink
                    .tick(self.engine, &mut self.printer.values)?
                    .is_break()
                {
                    return Ok(());
                }
                let after = |(last, period): (Instant, Duration)| (last + period).max(now);
                if is_due(next_tick) {
                    next_tick = next_tick.zip(self.sink.period()).map(after);
                }
            }
            let keeps_house = next_housekeeping <= now;
            if keeps_house {
                self.report_new_faults();
                next_housekeeping = match self.settings.is_one_of_many {
                    true => now + SERVED_HOUSEKEEPING,
                    false => now + HOUSEKEEPING,
                };
            }
            if is_idle {
                self.sink.idle(&mut self.printer);
            }
            if is_idle || keeps_house {
                self.flush_unless_full_buffering()?;
            }
            if is_idle {
                let wake_at = [deadline, next_tick]
                    .into_iter()
                    .flatten()
                    .fold(next_housekeeping, Instant::min);
                let bell = self.sink.bell().map(|(bell, _)| bell);
                let others = [Some(self.signals.waker()), self.target.pidfd(), bell];
                let others = &Vec::from_iter(others.into_iter().flatten());
                self.engine
                    .wait(others, wake_at.saturating_duration_since(now))?;
            }
        }
    }

    /// Runs the probes for this signal. SIGUSR1 with none prints the maps.
    fn handle_signal(&mut self, signal: i32) -> Result<()> {
        let mut handlers =
            probes(self.program, |probe| signal_of(probe) == Some(signal)).peekable();
        if handlers.peek().is_none() && signal == libc::SIGUSR1 {
            return self.print_all_maps();
        }
        for probe in handlers {
            self.engine.fire(probe, 1)?;
        }
        Ok(())
    }

    /// Returns the status that the script's last `exit` gave.
    fn run_end_probes(&mut self) -> Result<u8> {
        self.is_ending = true;
        let status = self.exit.take();
        for probe in probes_of(self.program, ProbeKind::End) {
            self.engine.fire(probe, 1)?;
            self.drain()?;
        }
        self.report_new_faults();
        Ok(self.exit.take().or(status).unwrap_or(0))
    }

    fn print_all_maps(&mut self) -> Result<()> {
        let mut maps: Vec<_> = (0..).map(MapId).zip(&self.program.maps).collect();
        maps.retain(|(_, map)| !map.is_hidden());
        maps.sort_by_key(|(_, map)| &map.name);
        maps.into_iter()
            .try_for_each(|(id, _)| self.print_map(id, AfterRead::Keep, None))
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.printer.output.flush();
        self.captures.flush()
    }

    fn flush_unless_full_buffering(&mut self) -> Result<()> {
        match self.settings.buffering {
            Buffering::Full => Ok(()),
            _ => self.flush(),
        }
    }
}
