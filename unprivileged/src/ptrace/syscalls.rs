//! The source of system calls, signals and exits. A thread stops at each start and end of a call,
//! and the probes read its memory while it stands there.

use std::io;
use std::time::Duration;

use foldhash::HashMap;

use super::alarm::Alarm;
use super::calls::{self, Boundary, Stop, Tracee};
use super::partial::{self, Postponed};
use super::restart;
use crate::access;
use crate::procfs::{self, Stat, Thread};
use crate::script::{Probes, Syscall};
use crate::source::{Request, Source};
use crate::stack::{Stack, StackTaker};
use crate::target::{Census, Selection};

/// How often an idle wait looks whether it is time to stop.
const TICK: Duration = Duration::from_millis(50);
/// The same, while a thread's stop is postponed.
const SHORT_TICK: Duration = Duration::from_millis(2);
/// Nanoseconds to wait for threads to stop, in order to let them go.
const PATIENCE: u64 = 200_000_000;
/// The result of a call that goes on as `restart_syscall`.
const RESTART_WITH_BLOCK: i64 = -516;

#[derive(Default)]
struct Traced {
    thread: Thread,
    /// The call that it is in, or was last in.
    call: Syscall,
    is_in_call: bool,
    /// When that call first began.
    since: Option<u64>,
    /// Its next call is that one again, which only the tracing interrupted.
    restarts: bool,
    /// It is a command that has not called exec yet.
    is_held: bool,
}

struct Syscalls {
    request: Request,
    threads: HashMap<u32, Traced>,
    /// Threads that are seized, but have not been asked to stop.
    postponed: HashMap<u32, Postponed>,
    taker: StackTaker,
    alarm: Alarm,
}

pub fn open(request: &Request) -> Result<Box<dyn Source>, String> {
    let target = &request.target;
    if target.selection == Selection::Own {
        return Err("ptrace needs a target: give -p PID or a command".into());
    }
    if let Some(harm) = crate::arch::HARM_OF_A_STOP {
        return Err(harm.into());
    }
    let forks = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
    let options = libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_TRACEEXEC
        | (libc::PTRACE_O_TRACECLONE * i32::from(target.follows_threads))
        | (forks * i32::from(target.follows_children));
    let mut source = Syscalls {
        request: request.clone(),
        threads: HashMap::default(),
        postponed: HashMap::default(),
        taker: StackTaker::new(&request.processes, true),
        alarm: Alarm::new().map_err(|error| format!("no timer can be made: {error}"))?,
    };
    let mut census = Census::new(target);
    // Stopping one of them and then giving up would disturb it for nothing.
    for (_, tid) in census.threads().into_iter().filter(|(pid, tid)| pid == tid) {
        access::memory_of(tid)?;
    }
    // A thread that is not seized yet may start another. One that is seized soon stops.
    let mut is_complete = false;
    while !std::mem::replace(&mut is_complete, true) {
        for (pid, tid) in census.threads() {
            if !source.threads.contains_key(&tid) && source.seize(pid, tid, options)? {
                is_complete = false;
            }
        }
    }
    match source.threads.is_empty() {
        true => Err("the target has no thread that ptrace can attach to".into()),
        false => Ok(Box::new(source)),
    }
}

impl Syscalls {
    /// Returns whether the thread is newly traced.
    fn seize(&mut self, pid: u32, tid: u32, options: i32) -> Result<bool, String> {
        if let Err(error) = Tracee(tid).seize(options) {
            let tracer = procfs::status_number(tid, "TracerPid");
            let is_inherited = tracer == Some(rustix::thread::gettid().as_raw_pid() as u32);
            return match is_inherited || Stat::read(tid).is_none_or(|stat| stat.has_exited()) {
                true => Ok(false),
                false => Err(access::why_not_traced(tid, &error)),
            };
        }
        match Postponed::of(tid) {
            Some(postponed) => _ = self.postponed.insert(tid, postponed),
            None => Tracee(tid).interrupt(),
        }
        let traced = Traced {
            thread: Thread::read(pid, tid),
            since: Some(crate::now()),
            is_held: self.request.target.command() == Some(tid),
            ..Traced::default()
        };
        self.threads.insert(tid, traced);
        Ok(true)
    }

    fn stop_postponed(&mut self) {
        for (tid, _) in self.postponed.extract_if(|&tid, it| it.is_over(tid)) {
            Tracee(tid).interrupt();
        }
        if self.postponed.is_empty() {
            self.alarm.ring_every(TICK);
        }
    }

    fn handle(&mut self, tracee: Tracee, stop: Stop, probes: &Probes) {
        let tid = tracee.0;
        self.postponed.remove(&tid);
        if stop == Stop::Executed {
            self.note_exec(tracee);
        }
        let traced = self.threads.entry(tid).or_insert_with(|| Traced {
            thread: Thread::read(procfs::status_number(tid, "Tgid").unwrap_or(tid), tid),
            ..Traced::default()
        });
        match stop {
            Stop::Gone(status) => {
                probes.exit(&traced.thread, status);
                self.threads.remove(&tid);
                tracee.release();
            }
            Stop::Syscall => {
                if let Some(result) = traced.pass(tracee) {
                    let mut take_stack = || stack_of(&mut self.taker, traced.thread.pid, tracee);
                    probes.syscall(&traced.thread, &traced.call, result, &mut take_stack);
                    if self.request.stacks && result.is_some() && maps_code(&traced.call) {
                        self.request.processes.reread(traced.thread.pid);
                    }
                }
                traced.thread.tid = tid;
                tracee.resume(0);
            }
            Stop::Signal(signal) => {
                traced.repair(tracee);
                probes.signal(&traced.thread, signal, &tracee.signal_details());
                tracee.resume(signal);
            }
            Stop::Interrupted => {
                if (tracee.registers()).is_some_and(|it| it.was_cut_short(tracee)) {
                    probes.count_loss(partial::CUT_SHORT, 1);
                }
                traced.repair(tracee);
                tracee.resume(0);
            }
            Stop::Suspended => tracee.listen(),
            Stop::Executed | Stop::Forked => tracee.resume(0),
        }
    }

    /// The thread that calls exec becomes the first one. The call ends under the id that began it.
    fn note_exec(&mut self, tracee: Tracee) {
        let pid = tracee.0;
        if let Some(mut traced) = tracee.former_id().and_then(|tid| self.threads.remove(&tid)) {
            traced.thread = Thread {
                tid: traced.thread.tid,
                ..Thread::read(pid, pid)
            };
            self.threads.insert(pid, traced);
        }
        if self.request.stacks {
            self.request.processes.note_exec(pid);
        }
    }

    /// The end of this thread would let every tracee go, but one that is stopped then, or has an
    /// ignored signal on its way, could be left with an EINTR.
    fn leave(&mut self, probes: &Probes) {
        let deadline = crate::now() + PATIENCE;
        // The exit that ended the run may not have been reported yet.
        self.serve_each(probes);
        self.threads
            .retain(|tid, _| !self.postponed.contains_key(tid));
        self.threads
            .retain(|&tid, traced| traced.interrupt(Tracee(tid)));
        while !self.threads.is_empty() && crate::now() < deadline {
            let (tracee, stop) = match calls::next_stop() {
                Ok(Some(found)) => found,
                Ok(None) => continue,
                Err(_) => return,
            };
            let mut traced = self.threads.remove(&tracee.0).unwrap_or_default();
            match stop {
                Stop::Gone(_) => tracee.release(),
                Stop::Suspended => _ = tracee.detach(0),
                Stop::Interrupted | Stop::Signal(_) => {
                    traced.repair(tracee);
                    tracee.detach(stop.signal());
                }
                // Any stop cancels an interrupt, and only the interrupt's own allows a repair.
                Stop::Syscall | Stop::Executed | Stop::Forked => {
                    traced.pass(tracee);
                    if traced.interrupt(tracee) {
                        self.threads.insert(tracee.0, traced);
                    }
                    tracee.run_on();
                }
            }
        }
    }

    /// `wait` favours the first threads, and a few busy ones could keep the rest waiting.
    fn serve_each(&mut self, probes: &Probes) {
        for tracee in Vec::from_iter(self.threads.keys().copied().map(Tracee)) {
            if let Some(stop) = tracee.poll() {
                self.handle(tracee, stop, probes);
            }
        }
    }
}

impl Traced {
    /// Notes the start or the end of a call. Gives `None` if it is not to be shown, and otherwise
    /// the result, if there is one yet.
    fn pass(&mut self, tracee: Tracee) -> Option<Option<i64>> {
        let result = match tracee.boundary()? {
            Boundary::Entry(call) => {
                let goes_on = call == self.call || call.number == libc::SYS_restart_syscall;
                if !(std::mem::take(&mut self.restarts) && goes_on) {
                    (self.call, self.since) = (call, Some(crate::now()));
                }
                self.is_in_call = true;
                self.is_held &= call.number != libc::SYS_execve;
                None
            }
            Boundary::Exit(result) => {
                std::mem::take(&mut self.is_in_call).then_some(())?;
                if self.call.number == libc::SYS_prctl {
                    self.thread = Thread::read(self.thread.pid, self.thread.tid);
                }
                Some(result)
            }
        };
        (!self.is_held).then_some(result)
    }

    /// Returns whether it was asked to stop.
    fn interrupt(&self, tracee: Tracee) -> bool {
        let is_harmless = !(self.is_in_call && partial::can_be_cut_short(self.call.number));
        if is_harmless {
            tracee.interrupt();
        }
        is_harmless
    }

    fn repair(&mut self, tracee: Tracee) {
        let Some(registers) = tracee.registers() else {
            return;
        };
        let is_repaired = restart::repair(
            tracee,
            &registers,
            self.since.map_or(0, |since| crate::now() - since),
        );
        if let Some((call, result)) = registers.call()
            && (is_repaired || result == RESTART_WITH_BLOCK)
        {
            self.restarts = true;
            if call.number != libc::SYS_restart_syscall || self.call == Syscall::default() {
                self.call = call;
            }
        }
    }
}

fn stack_of(taker: &mut StackTaker, pid: u32, tracee: Tracee) -> Stack {
    let take = |registers: calls::SavedRegisters| taker.stack(&registers.position(pid, tracee));
    tracee.registers().map_or_else(Stack::lost, take)
}

fn maps_code(call: &Syscall) -> bool {
    [libc::SYS_mmap, libc::SYS_mprotect].contains(&call.number)
        && call.arguments[2] & libc::PROT_EXEC as u64 != 0
}

impl Source for Syscalls {
    fn name(&self) -> &'static str {
        "ptrace"
    }

    fn limits(&self) -> String {
        let late = self.postponed.keys().map(|tid| {
            format!(" Thread {tid} is in a call that a stop would cut short, and is traced from just after it.")
        });
        "It stops the target at every call, so it cannot see the program's true speed.".to_owned()
            + &String::from_iter(late)
    }

    fn run(&mut self, probes: &Probes) -> io::Result<()> {
        self.alarm.ring_every(SHORT_TICK);
        let (mut stops, mut next_look) = (0, Some(0));
        while !probes.is_stopping() {
            if next_look.is_some_and(|time| time <= crate::now()) {
                self.stop_postponed();
                let soon = crate::now() + SHORT_TICK.as_nanos() as u64 / 2;
                next_look = (!self.postponed.is_empty()).then_some(soon);
            }
            match calls::next_stop() {
                Ok(Some((tracee, stop))) => self.handle(tracee, stop, probes),
                Ok(None) => {}
                Err(error) if error.raw_os_error() == Some(libc::ECHILD) => break,
                Err(error) => return Err(error),
            }
            stops += 1;
            if self.threads.len() > 1 && stops > 32 + 4 * self.threads.len() {
                stops = 0;
                self.serve_each(probes);
            }
        }
        self.leave(probes);
        Ok(())
    }
}
