//! The [`Engine`] that runs a tool's script on the evaluator, fed by a source.
//!
//! The source has a thread to itself. So no work of the run loop holds up a thread that ptrace has
//! stopped, and the end of that thread lets go of any tracee that cannot be stopped.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use sonde_dsl::engine::{Engine, EngineError, Fault, Fired, Result, Row};
use sonde_dsl::ir::{self, AfterRead, EventId, MapId, Op, ProbeId, Program};
use sonde_dsl::probe::{self, Rate};
use sonde_dsl::record::Record;
use sonde_stacks::Processes;

use crate::script::{Kind, Probes};
use crate::source::Request;
use crate::target::Target;

/// While output keeps coming it is fetched this often, which spares the source a wake-up for each.
const BATCH_TIME: Duration = Duration::from_millis(10);

pub struct Unprivileged {
    probes: Arc<Probes>,
    request: Request,
    source: Option<JoinHandle<io::Result<()>>>,
    /// Shows a line of status.
    tell: Box<dyn Fn(&str)>,
    output: Vec<u8>,
    taken: usize,
    has_had_output: bool,
}

impl Unprivileged {
    /// `program` was compiled for [`crate::StandIn`].
    pub fn new(
        program: &Program,
        target: Target,
        processes: Processes,
        tell: Box<dyn Fn(&str)>,
    ) -> io::Result<Self> {
        let probes = Probes::new(program)?;
        let mut points = program.probes.iter().flat_map(|probe| &probe.points);
        let period = points.find_map(|point| match point.target {
            probe::Target::Timer(Rate::Hertz(rate)) => Some(1_000_000_000 / rate),
            probe::Target::Timer(Rate::Nanoseconds(period))
            | probe::Target::Counter { period, .. } => Some(period),
            _ => None,
        });
        let mut stacks = false;
        for probe in &program.probes {
            ir::walk(&probe.body.code, &mut |inst| {
                stacks |= matches!(inst.op, Op::Stack { .. });
            });
        }
        let request = Request {
            target,
            processes,
            // The kernel's timers go no faster.
            period: period.map(|period| period.max(10_000)),
            waits: probes.want(Kind::Wait),
            locks: probes.want(Kind::LockWait),
            syscalls: probes.want(Kind::SyscallExit),
            stacks,
        };
        Ok(Self {
            probes: Arc::new(probes),
            request,
            source: None,
            tell,
            output: Vec::new(),
            taken: 0,
            has_had_output: false,
        })
    }

    fn join(&mut self) -> Result<()> {
        let outcome = self.source.take().and_then(|thread| thread.join().ok());
        let failed = |error| EngineError::new(format!("Tracing failed: {error}"));
        outcome.unwrap_or(Ok(())).map_err(failed)
    }
}

/// Runs the first source that opens. `opened` gets its description, or why none did.
fn run_source(
    request: &Request,
    probes: &Probes,
    opened: &mpsc::Sender<std::result::Result<String, String>>,
) -> io::Result<()> {
    let mut refusal = String::new();
    for open in request.sources() {
        match open(request) {
            Ok(mut source) => {
                let (name, limits) = (source.name(), source.limits());
                let _ = opened.send(Ok(format!("Using {name}, since eBPF is refused. {limits}")));
                return source.run(probes);
            }
            Err(reason) => refusal = reason,
        }
    }
    let _ = opened.send(Err(refusal));
    Ok(())
}

impl Engine for Unprivileged {
    fn fire(&mut self, probe: ProbeId, repeat: u32) -> Result<Fired> {
        let start = Instant::now();
        let result = (0..repeat).fold(0, |_, _| self.probes.fire(probe));
        let elapsed = start.elapsed();
        Ok(Fired { result, elapsed })
    }

    fn attach(&mut self) -> Result<Vec<EngineError>> {
        let (probes, request) = (self.probes.clone(), self.request.clone());
        let (opened, outcome) = mpsc::channel();
        let thread = std::thread::Builder::new()
            .name("sonde-source".into())
            .spawn(move || run_source(&request, &probes, &opened));
        let failed = |error| EngineError::new(format!("Cannot start a thread: {error}"));
        self.source = Some(thread.map_err(failed)?);
        let outcome = outcome.recv().unwrap_or_else(|_| Err(String::new()));
        (self.tell)(&outcome.map_err(|reason| {
            EngineError::new(format!("eBPF is refused, and {reason}."))
                .with_remedy("`sonde doctor` says what works here.")
        })?);
        Ok(Vec::new())
    }

    fn detach(&mut self) {
        self.probes.stop();
        if let Err(error) = self.join() {
            (self.tell)(&format!("ERROR: {error}"));
        }
        for (what, count) in std::mem::take(&mut self.probes.state().losses) {
            (self.tell)(&format!("WARNING: {what}: {count}"));
        }
    }

    fn unwatch(&mut self, _address: u64) {}

    fn wait(&mut self, others: &[BorrowedFd<'_>], timeout: Duration) -> Result<()> {
        if self.source.as_ref().is_some_and(JoinHandle::is_finished) {
            self.join()?;
        }
        let is_busy = std::mem::take(&mut self.has_had_output);
        let longest = if is_busy { BATCH_TIME } else { timeout };
        (self.probes).wait_for_output(others, timeout.min(longest), !is_busy);
        Ok(())
    }

    fn next_event(&mut self) -> Option<(EventId, Record<'_>)> {
        if self.taken == self.output.len() {
            let was_batch = std::mem::take(&mut self.taken) > 0;
            self.output.clear();
            // To fetch again at once would fight the source for the lock over each event.
            if was_batch && !self.probes.is_stopping() {
                return None;
            }
            self.probes.take_output(&mut self.output);
        }
        let mut rest = Record(Some(&self.output[self.taken..]).filter(|rest| !rest.is_empty())?);
        let event = (EventId(rest.word() as u32), Record(rest.bytes()));
        self.taken = self.output.len() - rest.0.len();
        self.has_had_output = true;
        Some(event)
    }

    fn read_map(&mut self, map: MapId, after: AfterRead) -> Result<Vec<Row>> {
        self.probes.state().evaluator.read_map(map, after)
    }

    fn faults(&mut self) -> Vec<Fault> {
        self.probes.state().evaluator.faults()
    }
}

impl Drop for Unprivileged {
    fn drop(&mut self) {
        self.probes.stop();
        let _ = self.join();
    }
}
