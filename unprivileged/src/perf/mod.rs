//! Samples and waits from perf events on the user's own threads.

pub(crate) mod record;
mod rings;
mod samples;
mod waits;

use std::io;
use std::time::Duration;

use foldhash::HashMap;

use self::record::{Record, What};
use self::rings::Rings;
use self::samples::Root;
use self::waits::{Cause, Waits};
use crate::access;
use crate::procfs::{Blocked, Stat, Thread};
use crate::ptrace::Pauser;
use crate::script::Probes;
use crate::sight::{Lookout, Sight};
use crate::source::{Request, Source, cannot_see};
use crate::stack::Stack;
use crate::target::Census;

/// Nanoseconds of CPU time between samples that serve only to place preemptions and lock holders.
const BACKGROUND_PERIOD: u64 = 10_100_000;
/// Between looks at sleeping threads, while there are switches and while there are none.
const LOOK_PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(8));
/// Nanoseconds between two readings of the CPU clocks.
const AUDIT_PERIOD: u64 = 500_000_000;

struct Followed {
    thread: Thread,
    waits: Waits,
    /// Counts its samples, of which only some are kept.
    phase: u64,
    /// Samples that wait for a stack.
    owed: u64,
    /// It makes large writes, which a stop would cut short.
    is_spared: bool,
    cpu: u32,
}

struct Perf {
    request: Request,
    rings: Rings,
    /// The events fire `oversampling` times for each sample that is wanted.
    period: u64,
    oversampling: u64,
    roots: Vec<Root>,
    /// Indexes `roots`, by an event's id.
    events: HashMap<u64, usize>,
    threads: HashMap<u32, Followed>,
    /// Read, but not yet known to be in order.
    records: Vec<Record>,
    lookout: Lookout,
    /// For the threads of interpreters.
    pauser: Option<Pauser>,
    has_interpreter: bool,
}

pub fn open(request: &Request) -> Result<Box<dyn Source>, String> {
    // A thread's first sample on each CPU comes only after a whole period there, so short lives and
    // many CPUs need a shorter one.
    let wanted = request.period.unwrap_or(BACKGROUND_PERIOD);
    let oversampling = match request.target.command() {
        _ if request.period.is_none() => 1,
        Some(_) => 8,
        None => sonde_procfs::online_cpus().len() as u64 / 4,
    };
    let oversampling = oversampling.min(8).min(wanted / 2_000_000).max(1);
    let period = wanted / oversampling;
    let refused = |error: io::Error| format!("perf events cannot be opened: {error}");
    let mut source = Perf {
        request: request.clone(),
        rings: Rings::open(&request.target, period, request.watches_sleep()).map_err(refused)?,
        period,
        oversampling,
        roots: Vec::new(),
        events: HashMap::default(),
        threads: HashMap::default(),
        records: Vec::new(),
        lookout: Lookout::new(request, true),
        pauser: Pauser::if_allowed(),
        has_interpreter: false,
    };
    source.watch_all().map_err(refused)?;
    if request.watches_sleep() && request.target.is_named() {
        source
            .threads
            .keys()
            .take(2)
            .try_for_each(|&tid| access::memory_of(tid))?;
    }
    Ok(Box::new(source))
}

impl Perf {
    fn watch_all(&mut self) -> io::Result<()> {
        /// A thread that is not watched yet may start another.
        const PASSES: usize = 3;
        let mut census = Census::new(&self.request.target);
        for _ in 0..PASSES {
            let threads = census.threads();
            self.rings.drain(&mut self.records);
            for (pid, tid) in threads {
                let is_heir =
                    |it: &Record| it.tid == tid && matches!(it.what, What::Started { .. });
                if !self.threads.contains_key(&tid) && !self.records.iter().any(is_heir) {
                    self.watch(pid, tid)?;
                }
            }
        }
        Ok(())
    }

    fn watch(&mut self, pid: u32, tid: u32) -> io::Result<()> {
        let (target, since) = (&self.request.target, crate::now());
        let counters = match self.rings.watch(tid) {
            Err(_) if Stat::read(tid).is_none_or(|stat| stat.has_exited()) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !target.is_named() => {
                return Ok(());
            }
            counters => counters?,
        };
        let (thread, mut waits) = (Thread::read(pid, tid), Waits::default());
        if target.command().is_none() {
            let is_runnable = Stat::read(tid).is_some_and(|stat| stat.state == 'R');
            waits.begin(
                since,
                if is_runnable {
                    Cause::Runnable
                } else {
                    Cause::Unknown
                },
            );
        }
        self.request.processes.follow(pid);
        self.has_interpreter |= self.lookout.taker.has_interpreter(pid, since);
        let ids = counters
            .iter()
            .map(|counter| (counter.id(), self.roots.len()));
        self.events.extend(ids);
        self.roots.push(Root {
            thread: thread.clone(),
            counters,
            periods: 0,
        });
        self.follow(thread, waits);
        Ok(())
    }

    fn follow(&mut self, thread: Thread, waits: Waits) {
        let followed = Followed {
            owed: 0,
            is_spared: false,
            cpu: 0,
            phase: fastrand::u64(..self.oversampling),
            thread,
            waits,
        };
        self.threads.insert(followed.thread.tid, followed);
    }

    /// Handles the records from before this call, and says whether there were any.
    fn catch_up(&mut self, probes: &Probes) -> bool {
        let now = crate::now();
        self.rings.drain(&mut self.records);
        self.records.sort_by_key(|record| record.time);
        let later = (self.records).split_off(self.records.partition_point(|it| it.time <= now));
        let records = std::mem::replace(&mut self.records, later);
        let is_busy = !records.is_empty();
        for record in records {
            self.handle(record, probes);
        }
        is_busy
    }

    fn handle(&mut self, record: Record, probes: &Probes) -> Option<()> {
        let Record { pid, tid, time, .. } = record;
        if let Some(report) = record.report {
            self.request.processes.apply(*report);
        }
        match record.what {
            What::Sample(sample) => self.sample(tid, time, &sample, probes)?,
            What::SwitchedOut { is_preempted } => {
                let cause = if is_preempted {
                    Cause::Preempted
                } else {
                    Cause::Asleep
                };
                self.threads.get_mut(&tid)?.waits.begin(time, cause);
            }
            What::SwitchedIn => self.with_waits(tid, probes, |it, report| it.end(time, report))?,
            What::Exited => self.finish(tid, time, probes),
            What::Started { parent } => {
                let parent = self.threads.get(&parent)?.thread.clone();
                (parent.pid == pid || self.request.target.follows_children).then_some(())?;
                self.follow(Thread { pid, tid, ..parent }, Waits::default());
            }
            What::Named(name) => self.rename(pid, tid, &name),
            What::Lost(count) => {
                probes.count_loss("Perf records lost because sonde fell behind", count);
                self.recover(time);
            }
            What::Other => {}
        }
        Some(())
    }

    fn rename(&mut self, pid: u32, tid: u32, name: &[u8]) {
        // A thread that calls exec takes over the id of its leader, which has exited.
        let is_known = self.threads.values().any(|it| it.thread.pid == pid);
        if is_known && pid == tid && !self.threads.contains_key(&tid) {
            self.threads.retain(|_, it| it.thread.pid != pid);
            self.follow(Thread::read(pid, tid), Waits::default());
        }
        let followed = self.threads.values_mut().map(|it| &mut it.thread);
        for thread in followed.chain(self.roots.iter_mut().map(|root| &mut root.thread)) {
            if thread.tid == tid {
                thread.name = name.into();
            }
            if thread.pid == tid {
                thread.process_name = name.into();
            }
        }
    }

    /// After a loss, any thread may have switched, and new ones have started unseen.
    fn recover(&mut self, time: u64) {
        let mut pids = Vec::from_iter(self.threads.values().map(|it| it.thread.pid));
        pids.sort_unstable();
        pids.dedup();
        pids.retain(|_| self.request.target.follows_threads);
        for pid in pids {
            for tid in crate::procfs::threads(pid) {
                if !self.threads.contains_key(&tid) {
                    self.follow(Thread::read(pid, tid), Waits::default());
                }
            }
        }
        for followed in self.threads.values_mut() {
            followed.waits.doubt(time);
        }
    }

    fn finish(&mut self, tid: u32, time: u64, probes: &Probes) {
        self.with_waits(tid, probes, |waits, report| waits.finish(time, report));
        if let Some(Followed { thread, owed, .. }) = self.threads.remove(&tid) {
            probes.unsampled(&thread, owed, "[unsampled]");
        }
    }

    fn with_waits(
        &mut self,
        tid: u32,
        probes: &Probes,
        act: impl FnOnce(&mut Waits, waits::Report<'_>),
    ) -> Option<()> {
        let Followed { thread, waits, .. } = self.threads.get_mut(&tid)?;
        act(waits, &mut |span, sight| match sight {
            Ok(sight) => self.lookout.report(probes, thread, span, sight),
            Err(true) => probes.wait(thread, span, &Sight::preempted(Stack::default())),
            Err(false) if self.request.waits => probes.wait(thread, span, &Sight::missed()),
            Err(false) => probes.count_loss("Waits, on locks or not, that ended unseen", 1),
        });
        Some(())
    }

    fn look_at_sleepers(&mut self) {
        for Followed { thread, waits, .. } in self.threads.values_mut() {
            if !waits.needs_a_look() {
                continue;
            }
            let (before, place, after) = (crate::now(), Blocked::read(thread.tid), crate::now());
            match place.and_then(|place| self.lookout.look(thread, &place)) {
                Some(sight) => waits.saw((before, after), sight),
                None => waits.saw_runnable(crate::now()),
            }
        }
    }
}

impl Source for Perf {
    fn name(&self) -> &'static str {
        let pauses = self.has_interpreter && self.pauser.is_some();
        match (pauses, self.request.watches_sleep()) {
            (true, true) => "perf events, ptrace and /proc",
            (true, false) => "perf events and ptrace",
            (false, true) => "perf events and /proc",
            (false, false) => "perf events",
        }
    }

    fn limits(&self) -> String {
        let request = &self.request;
        let misses_calls = request.period.is_some() && !self.rings.sees_kernel;
        cannot_see([
            (!request.target.is_named(), "other users' processes"),
            (!request.locks, "kernel stacks"),
            (
                self.has_interpreter && self.pauser.is_none(),
                "an interpreter's frames at the very moment of a sample",
            ),
            (misses_calls, "which calls the time in the kernel is for"),
            (
                request.watches_sleep(),
                "the stack of every short wait, which is sampled",
            ),
            (request.locks, "holders other than those of glibc's mutexes"),
        ])
    }

    fn run(&mut self, probes: &Probes) -> io::Result<()> {
        let (mut next_audit, mut busy_at) = (crate::now() + AUDIT_PERIOD, crate::now());
        while !probes.is_stopping() {
            let start = crate::now();
            if self.catch_up(probes) {
                busy_at = start;
            }
            if start >= next_audit && self.request.period.is_some() {
                self.audit(probes);
                next_audit =
                    start + AUDIT_PERIOD.max(200 * (crate::now() - start).min(AUDIT_PERIOD / 20));
            }
            let mut pause = Duration::from_millis(100);
            if self.request.watches_sleep() {
                self.look_at_sleepers();
                let is_busy = start - busy_at < 100_000_000;
                pause = if is_busy {
                    LOOK_PAUSES.0
                } else {
                    LOOK_PAUSES.1
                };
                // A look at fixed times could fall in step with the program.
                pause = pause.mul_f32(0.5 + fastrand::f32());
            }
            match self.pauser.as_ref().is_some_and(Pauser::is_waiting) {
                true => self.collect_paused(probes),
                false => probes.sleep(pause, &self.rings.descriptors()),
            }
        }
        match self.request.period {
            Some(_) => self.audit(probes),
            None => _ = self.catch_up(probes),
        }
        if self.request.watches_sleep() {
            self.look_at_sleepers();
        }
        let end = crate::now();
        for tid in Vec::from_iter(self.threads.keys().copied()) {
            self.finish(tid, end, probes);
        }
        Ok(())
    }
}
