//! One stream of events, from one runtime or file, on its way to the probes.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::Duration;

use sonde_dotnet::Result;
use sonde_dotnet::ipc::{Runtime, Session};
use sonde_dotnet::nettrace::{Event, Ordered, Reader, Value};
use sonde_dsl::engine::EngineError;

use super::cpu::CpuTimes;
use super::event::Firing;
use super::names::Code;
use super::plan::{Binding, Plan};
use super::threads::Threads;
use crate::{Lull, Progress, Runner, clock};

/// Events between two looks at the run loop's signals.
const BATCH: usize = 1 << 14;
/// A runtime sends what it has every 100 ms. This allows for one such batch being late.
const LATENESS: u64 = 250_000_000;
/// After this much silence a batch is over, so none of its events is still to be sorted in.
const END_OF_BATCH: u64 = 5_000_000;
/// How long a runtime may be silent after it was asked for the end of its session.
const PATIENCE: u64 = 5_000_000_000;

enum Bytes {
    Live(Session),
    Recorded(File),
    Closed,
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Live(session) => session.read(buffer),
            Self::Recorded(file) => file.read(buffer),
            Self::Closed => Ok(0),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Reading,
    /// The reader's current event has not had its turn.
    Holding,
    Ended,
}

pub struct Stream {
    events: Ordered<Bytes>,
    state: State,
    is_live: bool,
    is_stopped: bool,
    lost_at_exit: Option<u64>,
    /// By the index of the event's type.
    bindings: Vec<Option<Binding>>,
    threads: Threads,
    cpu_times: CpuTimes,
    code: Rc<Code>,
    text: Vec<u8>,
    /// When bytes last came, and how many had come by then.
    heard: (u64, u64),
    /// No event counts as later than this when it takes its turn.
    horizon: u64,
}

impl Stream {
    fn new(bytes: Bytes, plan: &Plan, code: Rc<Code>) -> Self {
        let is_live = matches!(bytes, Bytes::Live(_));
        Self {
            events: Ordered::new(Reader::new(bytes))
                .sorting_only_if(plan.needs_order || plan.needs_cpu_times),
            state: State::Reading,
            is_live,
            is_stopped: false,
            lost_at_exit: None,
            bindings: Vec::new(),
            threads: Threads::default(),
            cpu_times: CpuTimes::default(),
            code,
            text: Vec::new(),
            heard: (clock::now(), 0),
            horizon: if is_live { 0 } else { u64::MAX },
        }
    }

    pub fn live(runtime: &Runtime, plan: &Plan, code: Rc<Code>) -> Result<Self> {
        let cpu_times = match plan.needs_cpu_times && runtime.pid() != 0 {
            true => CpuTimes::watch(runtime.pid()),
            false => CpuTimes::default(),
        };
        let session = runtime.start(&plan.config)?;
        session.set_nonblocking(true)?;
        Ok(Self {
            threads: Threads::of(runtime.pid(), runtime.own_pid()),
            cpu_times,
            ..Self::new(Bytes::Live(session), plan, code)
        })
    }

    /// Reads up to the first event, so that the header is known.
    pub fn recorded(file: File, plan: &Plan, code: Rc<Code>) -> Result<Self> {
        let mut stream = Self::new(Bytes::Recorded(file), plan, code);
        if stream.events.advance()? {
            stream.state = State::Holding;
        }
        stream.code.latest_event.set(stream.start().0);
        Ok(stream)
    }

    /// On the trace's clock, and since 1970.
    pub fn start(&self) -> (u64, u64) {
        let header = self.events.reader().header();
        (header.start_time, header.start_unix_ns)
    }

    pub fn latest(&self) -> u64 {
        self.code.latest_event.get()
    }

    pub fn lost(&self) -> u64 {
        self.lost_at_exit.unwrap_or(self.events.reader().lost())
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        match self.events.reader().get_ref() {
            Bytes::Live(session) => Some(session.as_fd()),
            _ => None,
        }
    }

    pub fn stop(&mut self) {
        self.is_stopped = true;
        self.heard.0 = clock::now();
        match self.events.reader().get_ref() {
            // If the process has gone, its stream ends by itself.
            Bytes::Live(session) => _ = session.stopper().stop(),
            _ => self.state = State::Ended,
        }
    }

    pub fn pump(&mut self, plan: &mut Plan, runner: &mut Runner) -> Result<Progress> {
        let progress = self.feed(plan, runner);
        if matches!(progress, Ok(Progress::Ended) | Err(_)) {
            // After an error, a runtime that has more to send would wait for us.
            (self.state, *self.events.get_mut()) = (State::Ended, Bytes::Closed);
        }
        progress
    }

    fn feed(&mut self, plan: &mut Plan, runner: &mut Runner) -> Result<Progress> {
        if self.state == State::Ended {
            return Ok(Progress::Ended);
        }
        // The rest is read all the same. Closing a session while the runtime stops it can end the
        // next session that anybody starts, before its first event.
        let has_exited = runner.has_exited();
        if has_exited {
            self.lost_at_exit = Some(self.lost());
        }
        for _ in 0..BATCH {
            if self.state == State::Reading {
                match self.events.advance() {
                    Ok(true) => {}
                    Ok(false) => return Ok(self.end(plan)),
                    Err(error) if error.would_block() => return Ok(self.idle(plan)),
                    Err(error) => return Err(error),
                }
            }
            if !has_exited && !self.deliver(plan, runner) {
                self.state = State::Holding;
                break;
            }
            self.state = State::Reading;
        }
        Ok(Progress::More)
    }

    /// Gives `false` if it is not the current event's turn yet.
    #[inline]
    fn deliver(&mut self, plan: &mut Plan, runner: &mut Runner) -> bool {
        let event = self.events.current();
        // A process in a time namespace has another clock, which must not hurry the timers.
        if event.time > self.horizon {
            self.horizon = clock::now();
        }
        if !runner.advance(event.time.min(self.horizon)) {
            return false;
        }
        self.code.latest_event.update(|it| it.max(event.time));
        if plan.needs_names && !self.is_live {
            self.code.observe(&event);
        }
        if self.bindings.len() <= event.ty.index {
            self.bindings.resize_with(event.ty.index + 1, || None);
        }
        let binding = self.bindings[event.ty.index].get_or_insert_with(|| plan.bind(event.ty));
        let mut derived = [0; 2];
        if binding.is_sample && plan.needs_cpu_times {
            let tid = self.threads.tid(event.thread);
            derived = self.cpu_times.divide(tid, &event, &self.code);
        } else if binding.tells_rethrows {
            derived[0] = is_rethrow(&event, &self.code).into();
        }
        for &(probe, point) in &binding.probes {
            let mut firing = Firing {
                event: &event,
                paths: &binding.paths,
                point,
                derived,
                address_space: self.code.address_space,
                clocks: runner.clocks,
                threads: &mut self.threads,
                text: &mut self.text,
            };
            runner.run(probe, &mut firing);
        }
        true
    }

    fn end(&self, plan: &mut Plan) -> Progress {
        if !self.is_live {
            self.code.complete();
        }
        if !self.events.reader().is_complete() && self.lost_at_exit.is_none() {
            plan.warn(EngineError::new(match self.is_live {
                true => "The process ended abruptly, and took its last events with it.",
                false => "The trace is cut off. The events before the cut were replayed.",
            }));
        }
        Progress::Ended
    }

    fn idle(&mut self, plan: &mut Plan) -> Progress {
        let (now, bytes) = (clock::now(), self.events.reader().whole_bytes());
        if bytes != self.heard.1 {
            self.heard = (now, bytes);
        }
        let silence = now - self.heard.0;
        let mut complete_until = now.saturating_sub(LATENESS);
        let mut patience = LATENESS;
        if self.events.is_holding() {
            if silence >= END_OF_BATCH {
                self.events.flush();
                return Progress::More;
            }
            (complete_until, patience) = (0, END_OF_BATCH - silence);
        } else if self.is_stopped && silence > PATIENCE {
            let message = "The process does not answer, so its last events are missing.";
            plan.warn(EngineError::new(message));
            return Progress::Ended;
        }
        Progress::Idle(Lull {
            complete_until,
            patience: Duration::from_nanos(patience),
        })
    }
}

/// The runtime flags `throw;`, but not what `await`, `Task.Result` and reflection do.
fn is_rethrow(event: &Event<'_>, code: &Code) -> bool {
    const RETHROWN: u64 = 4;
    const RETHROWERS: [&str; 2] = [
        "System.Runtime.ExceptionServices.ExceptionDispatchInfo.Throw",
        "System.Reflection.MethodBaseInvoker.InterpretedInvoke_",
    ];
    let flags = event.value("ExceptionFlags").and_then(Value::as_u64);
    let mut names = (event.stack.iter()).map_while(|&address| Some(code.symbol(address)?.name));
    // From .NET 9 on, the stack starts with the runtime's own dispatch.
    let thrower = names.find(|name| !name.starts_with("System.Runtime.EH."));
    flags.is_some_and(|flags| flags & RETHROWN != 0)
        || thrower.is_some_and(|name| RETHROWERS.iter().any(|it| name.starts_with(it)))
}
