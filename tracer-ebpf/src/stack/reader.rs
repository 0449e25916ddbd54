//! The thread that empties the ring of stacks, and the answer to "which stack is this id?".

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use sonde_dsl::engine::{EngineError, Result};
use sonde_stacks::runtime::may_interpret;
use sonde_stacks::{Processes, Trace};

use super::learner::Learner;
use super::pace::{Pace, SHORTEST_PAUSE};
use super::patterns::Patterns;
use super::shared::SharedWords;
use super::walkers::Walkers;
use super::walks::Walks;
use super::{Plan, Stacks, layout};

use crate::events::{Ring, StackSource, spawn_urgent, split_record};
use crate::load::Loaded;

/// The longest that a timer's sample waits. Reports of processes, such as an exit, end the wait too.
const BATCH_TIME: Duration = Duration::from_millis(100);

struct Inbox {
    map: OwnedFd,
    ring: Ring,
    learner: Learner,
}

/// Does nothing for a script with no stacks.
pub struct StackReader(Option<Running>);

struct Running {
    inbox: Arc<Mutex<Inbox>>,
    stop: Arc<OwnedFd>,
    thread: Option<JoinHandle<()>>,
}

impl Stacks {
    /// Call this before any probe runs.
    pub fn open(&self, loaded: &Loaded) -> Result<StackReader> {
        let running = self
            .plan
            .map(|plan| Running::start(plan, loaded, self.processes.clone(), &self.targets))
            .transpose();
        running.map(StackReader).map_err(|error| {
            let failure = EngineError::new(format!("Cannot prepare to take stacks: {error}"));
            match crate::attach::perf_refusal(&error) {
                Some(remedy) => failure.with_remedy(remedy),
                None => failure,
            }
        })
    }
}

impl Running {
    fn start(
        plan: Plan,
        loaded: &Loaded,
        processes: Processes,
        targets: &[u32],
    ) -> io::Result<Self> {
        let (mut reports, mut unread) = (Vec::new(), Vec::new());
        if plan.cache.has_walks {
            processes.note_loaded();
        }
        if plan.watches_processes {
            reports = processes.watch(targets.is_empty())?;
            if targets.is_empty() {
                unread = sonde_procfs::processes();
            }
            // An event in an interpreter that is not known yet would have only native frames.
            let interpreters = unread.extract_if(.., |pid| may_interpret(*pid));
            for pid in targets.iter().copied().chain(interpreters) {
                processes.follow(pid);
            }
        }
        let map = loaded.map(plan.ring).try_clone_to_owned()?;
        let words = SharedWords::map(loaded.map(plan.cache_map), plan.cache.words())?;
        let waiter = Waiter {
            ring: map.try_clone()?,
            stop: Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?),
            reports,
            unread,
            longest_sleep: plan.has_timers.then_some(BATCH_TIME),
            // So at most two samples of a new interpreter come before it is known.
            pace: Pace::new(
                plan.user_period.saturating_mul(2).min(BATCH_TIME),
                Instant::now(),
            ),
            processes: processes.clone(),
        };
        let walkers = Walkers::new(processes.clone(), words.clone(), plan.cache);
        let mut learner = Learner::new(
            processes.clone(),
            Patterns::new(words, plan.cache),
            Walks::new(processes.clone(), walkers),
            plan.measures,
        );
        // Their interpreters are known before the first event.
        learner.follow_processes();
        let inbox = Arc::new(Mutex::new(Inbox {
            ring: Ring::open(map.as_fd(), plan.ring_bytes)?,
            map,
            learner,
        }));
        let weak = Arc::downgrade(&inbox);
        processes.on_unknown_token(move || {
            if let Some(inbox) = weak.upgrade() {
                lock(&inbox).flush();
            }
        });
        let (stop, shared) = (waiter.stop.clone(), inbox.clone());
        let thread = Some(spawn_urgent("sonde-stacks", move || waiter.run(&shared))?);
        Ok(Self {
            inbox,
            stop,
            thread,
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = rustix::io::write(&self.stop, &1u64.to_ne_bytes());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl StackReader {
    pub fn is_worth_sweeping(&self) -> bool {
        (self.0.iter()).any(|running| lock(&running.inbox).learner.known.is_worth_sweeping())
    }

    /// Call this just after every id in the script's maps has been expanded.
    pub fn sweep(&self) {
        if let Some(running) = &self.0 {
            let mut inbox = lock(&running.inbox);
            inbox.flush();
            inbox.learner.sweep();
        }
    }
}

impl StackSource for StackReader {
    fn expand(&mut self, id: u64, user: bool, out: &mut Vec<u8>) {
        let Some(running) = self.0.as_ref().filter(|_| id != 0) else {
            return;
        };
        let mut inbox = lock(&running.inbox);
        if id != layout::LOST && inbox.learner.known.stack(id).is_none() {
            inbox.flush();
        }
        match inbox.learner.known.stack(id) {
            Some(stack) => out.extend(stack),
            None => out.extend(Trace::lost(user).encode()),
        }
    }
}

fn lock(inbox: &Mutex<Inbox>) -> MutexGuard<'_, Inbox> {
    inbox.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Inbox {
    fn drain(&mut self) {
        let records = self.ring.take(self.map.as_fd()).unwrap_or_default();
        let mut rest = &records[..];
        while let Some((tag, record, after)) = split_record(rest) {
            self.learner.take(tag.into(), record);
            rest = after;
        }
        self.learner.follow_processes();
    }

    /// Takes all that has been sent so far. A record that is still being written holds up those
    /// behind it, and its writer may have been preempted.
    fn flush(&mut self) {
        const PATIENCE: Duration = Duration::from_secs(1);
        let (produced, start) = (self.ring.produced(), Instant::now());
        self.drain();
        while self.ring.consumed() < produced && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_micros(20));
            self.drain();
        }
    }
}

struct Waiter {
    ring: OwnedFd,
    stop: Arc<OwnedFd>,
    reports: Vec<OwnedFd>,
    /// Processes that were running before we were. Each is read in a spare moment, since one that
    /// exits just after an event cannot be read then.
    unread: Vec<u32>,
    longest_sleep: Option<Duration>,
    pace: Pace,
    processes: Processes,
}

impl Waiter {
    fn run(mut self, inbox: &Mutex<Inbox>) {
        const STOP: usize = 0;
        const FIRST_REPORT: usize = 2;
        let all = [&*self.stop, &self.ring].into_iter().chain(&self.reports);
        let mut waits: Vec<_> = all
            .map(|descriptor| PollFd::new(descriptor, PollFlags::IN))
            .collect();
        let mut paused_until = Instant::now();
        while waits[STOP].revents().is_empty() {
            let pause = paused_until.checked_duration_since(Instant::now());
            // The thread outranks the traced programs, so even with work to do it leaves them room.
            let timeout = match self.unread.is_empty() {
                true => pause.or(self.longest_sleep),
                false => Some(SHORTEST_PAUSE / 10),
            };
            let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
            let watched = pause.map_or(waits.len(), |_| FIRST_REPORT);
            let _ = poll(&mut waits[..watched], timeout.as_ref());
            if let Some(pid) = self.unread.pop() {
                self.processes.follow(pid);
            }
            lock(inbox).drain();
            let (news, now) = (self.processes.take_news(), Instant::now());
            if news.reports > 0 {
                paused_until = now + self.pace.pause(news, now);
            }
        }
    }
}
