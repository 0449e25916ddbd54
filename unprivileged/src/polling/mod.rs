//! The last source of samples and waits: a look at each thread, many times a second.
//!
//! /proc gives each thread's CPU time, and where it sleeps. Only a thread that is running is
//! stopped, with ptrace, and its stack stands for the CPU time that it has used since its last one.
//! The time that it spent neither on a CPU nor in a queue for one goes to the places where it was
//! found asleep before and after.

mod audit;
mod caution;
mod watched;

use std::io;
use std::time::Duration;

use foldhash::HashMap;
use rustix::time::ClockId;

use self::audit::Audit;
use self::watched::{Wait, Watched};
use crate::access;
use crate::procfs::{Blocked, Stat, Thread, Usage};
use crate::ptrace::{Paused, Pauser};
use crate::script::Probes;
use crate::sight::{Futex, Lookout};
use crate::source::{Request, Source, cannot_see};
use crate::target::Census;

/// Nanoseconds between looks, unless samples set the pace.
const PERIOD: u64 = 10_000_000;
/// Rounds of looks between two readings of the processes' totals.
const AUDIT_ROUNDS: u64 = 25;

struct Polling {
    request: Request,
    census: Census,
    threads: HashMap<u32, Watched>,
    /// Processes whose first thread has exited. Another takes its id if it calls exec.
    leaderless: Vec<u32>,
    /// By process.
    layouts: HashMap<u32, [u64; 3]>,
    lookout: Lookout,
    audit: Audit,
    pauser: Option<Pauser>,
    /// The locks that threads were found waiting for in this round.
    held: Vec<Futex>,
}

pub fn open(request: &Request) -> Result<Box<dyn Source>, String> {
    let mut source = Polling {
        request: request.clone(),
        census: Census::new(&request.target),
        threads: HashMap::default(),
        leaderless: Vec::new(),
        layouts: HashMap::default(),
        lookout: Lookout::new(request, false),
        pauser: Pauser::if_allowed(),
        audit: Audit::new(&request.target),
        held: Vec::new(),
    };
    source.find_threads(Usage::read);
    if request.target.is_named() {
        source
            .threads
            .keys()
            .try_for_each(|&tid| access::memory_of(tid))?;
    }
    if source.pauser.is_none() && !request.watches_sleep() {
        let reasons = [access::perf_events().err(), access::ptrace().err()];
        return Err(Vec::from_iter(reasons.into_iter().flatten()).join(", and "));
    }
    Ok(Box::new(source))
}

impl Polling {
    /// `usage` gives what a new thread has used that does not count.
    fn find_threads(&mut self, usage: fn(u32) -> Option<Usage>) {
        let mut news = self.census.news();
        self.leaderless.retain(|&pid| {
            match Stat::read(pid) {
                Some(stat) if stat.has_exited() => return true,
                Some(_) => news.push((pid, pid)),
                None => _ = self.layouts.remove(&pid),
            }
            false
        });
        for (pid, tid) in news {
            self.threads.entry(tid).or_insert_with(|| Watched {
                thread: Thread::read(pid, tid),
                usage: usage(tid).unwrap_or_default(),
                ..Watched::default()
            });
        }
    }

    /// Accounts for one thread's `span`, and says whether it should be stopped for its stack.
    /// `None` if it has exited.
    fn look(&mut self, watched: &mut Watched, span: (u64, u64), probes: &Probes) -> Option<bool> {
        let Thread { pid, tid, .. } = watched.thread;
        let usage = Usage::read(tid)?;
        let before = std::mem::replace(&mut watched.usage, usage);
        if let Some(wait) = &mut watched.wait
            && usage == before
            && (usage.turns > 0 || Blocked::read(tid) == Some(wait.place))
        {
            (wait.span.1, wait.pieces) = (span.1, 1);
            self.held.extend(wait.sight.futex);
            return Some(false);
        }
        if usage == before && watched.is_asleep && !self.request.watches_sleep() && usage.turns > 0
        {
            return Some(false);
        }
        let stat = Stat::read(tid).filter(|stat| !stat.has_exited())?;
        if self.request.target.command() == Some(pid) && tid == pid && !stat.has_called_exec {
            return Some(false);
        }
        if *self.layouts.entry(pid).or_insert(stat.layout) != stat.layout {
            self.layouts.insert(pid, stat.layout);
            self.request.processes.note_exec(pid);
            watched.thread = Thread::read(pid, tid);
        }
        (watched.thread.name, watched.cpu) = (stat.name, stat.cpu);
        let running = usage.running.saturating_sub(before.running);
        let queued = usage.queued.saturating_sub(before.queued);
        self.audit.count(pid, running.cast_signed());
        watched.running += running;
        watched.queued += queued;

        watched.is_asleep = stat.state != 'R';
        let asleep = (span.1 - span.0).cast_signed() - (running + queued).cast_signed();
        watched.asleep += asleep;
        watched.extend_wait(watched.is_asleep, span.1);
        watched.end_wait(&self.lookout, probes);

        if !watched.is_asleep {
            let is_due = self.request.period.is_some_and(|p| watched.running >= p)
                || (self.request.waits && watched.queued >= PERIOD);
            return Some(watched.caution.allows_stop(tid, running) && is_due);
        }
        let Some(place) = Blocked::read(tid) else {
            return Some(false);
        };
        if stat.state == 'S' {
            watched.caution.saw_asleep(&place);
        }
        if self.request.watches_sleep()
            && let Some(sight) = self.lookout.look(&watched.thread, &place)
        {
            let (span, turns) = (
                watched.take_sleep(span.1),
                usage.turns.saturating_sub(before.turns),
            );
            let pieces = turns * (span.1 - span.0) / asleep.max(1).cast_unsigned();
            self.held.extend(sight.futex);
            watched.wait = Some(Wait {
                pieces: pieces.clamp(1, turns.max(1) * 8),
                sight,
                place,
                span,
            });
        }
        Some(false)
    }

    fn pause(&mut self, pid: u32, tid: u32, probes: &Probes) {
        let Some(pauser) = &mut self.pauser else {
            return;
        };
        if pauser.request(pid, tid).is_err() && Stat::read(tid).is_some_and(|s| !s.has_exited()) {
            probes.count_loss("Stacks not taken because ptrace could not attach", 1);
        }
        // It should not have to stand still for the rest of the round.
        self.collect(0, probes);
    }

    fn collect(&mut self, deadline: u64, probes: &Probes) {
        let Some(mut pauser) = self.pauser.take() else {
            return;
        };
        pauser.collect(deadline, |paused| self.take_stack(paused, probes));
        self.pauser = Some(pauser);
    }

    fn take_stack(&mut self, paused: &Paused, probes: &Probes) {
        let start = crate::now();
        let stack = self.lookout.taker.stack(&paused.position);
        let (pid, tid) = (paused.position.pid, paused.position.tid);
        for &futex in self.held.iter().filter(|futex| futex.holder == Some(tid)) {
            self.lookout.note_holder(pid, futex, &stack);
        }
        if let Some(watched) = self.threads.get_mut(&tid) {
            // The stop was none of the program's waits.
            watched.asleep -= (crate::now() - start).cast_signed();
            watched.stopped(paused, stack, self.request.period, probes);
        }
    }

    fn finish(&mut self, watched: Watched, probes: &Probes) {
        // Many such remainders add up to samples.
        let remainder = self
            .request
            .period
            .map_or(0, |period| watched.running % period);
        self.audit
            .count(watched.thread.pid, -remainder.cast_signed());
        watched.finish(&self.lookout, self.request.period, probes);
    }

    fn round(&mut self, span: (u64, u64), probes: &Probes) {
        self.find_threads(|_| None);
        self.held.clear();
        for tid in Vec::from_iter(self.threads.keys().copied()) {
            let Some(mut watched) = self.threads.remove(&tid) else {
                continue;
            };
            match self.look(&mut watched, span, probes) {
                Some(wants_stack) => {
                    let pid = watched.thread.pid;
                    self.threads.insert(tid, watched);
                    if wants_stack {
                        self.pause(pid, tid, probes);
                    }
                }
                None => {
                    // It left its wait at some time since the last look, which can be long ago.
                    if let Some(wait) = &mut watched.wait {
                        wait.span.1 += (span.1 - span.0) / 2;
                    }
                    if tid == watched.thread.pid && !self.leaderless.contains(&tid) {
                        self.leaderless.push(tid);
                    }
                    self.finish(watched, probes);
                }
            }
        }
        let mut holders = Vec::from_iter(self.held.iter().filter_map(|futex| futex.holder));
        holders.sort_unstable();
        holders.dedup();
        for tid in holders {
            if let Some(Watched { thread, .. }) = self.threads.get(&tid)
                && Stat::read(tid).is_some_and(|stat| stat.state == 'R')
            {
                self.pause(thread.pid, tid, probes);
            }
        }
    }
}

impl Source for Polling {
    fn name(&self) -> &'static str {
        match self.pauser {
            Some(_) => "ptrace and /proc",
            None => "/proc",
        }
    }

    fn limits(&self) -> String {
        let request = &self.request;
        cannot_see([
            (!request.target.is_named(), "other users' processes"),
            (!request.locks, "kernel stacks"),
            (self.pauser.is_none(), "the stacks of running threads"),
            (
                true,
                "the stacks of threads that live for less than a period",
            ),
            (
                request.watches_sleep(),
                "single short waits, which are estimated",
            ),
            (request.locks, "holders other than those of glibc's mutexes"),
        ])
    }

    fn run(&mut self, probes: &Probes) -> io::Result<()> {
        let period = self.request.period.unwrap_or(PERIOD).min(2 * PERIOD);
        let (mut last, mut next) = (crate::now(), 0u64);
        for round in 1.. {
            probes.sleep(Duration::from_nanos(next.saturating_sub(crate::now())), &[]);
            let (is_last, start) = (probes.is_stopping(), crate::now());
            let spent = crate::read_clock(ClockId::ThreadCPUTime);
            let totals = (is_last || round % AUDIT_ROUNDS == 0).then(|| self.audit.totals());
            self.round((std::mem::replace(&mut last, start), start), probes);
            // Looks at a fixed rate could fall in step with the program. With very many threads
            // they become rarer, so as not to take a whole CPU.
            let pause = period / 2 + fastrand::u64(..period);
            let spent = crate::read_clock(ClockId::ThreadCPUTime) - spent;
            next = start + pause.max(4 * spent.min(10 * period));
            self.collect(next, probes);
            for (_, watched) in self.threads.extract_if(|_, _| is_last).collect::<Vec<_>>() {
                self.finish(watched, probes);
            }
            if let Some((totals, period)) = totals.zip(self.request.period) {
                self.audit.report(&totals, period, probes);
            }
            if is_last {
                break;
            }
        }
        Ok(())
    }
}
