//! A script's probes and maps, shared by a source's thread and the run loop.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use sonde_dsl::engine::Engine;
use sonde_dsl::eval::Evaluator;
use sonde_dsl::ir::{EventId, ProbeId, Program};
use sonde_dsl::record::{push_bytes, push_word};

use super::Kind;
use super::world::{ATTACHMENT, Event};
use crate::procfs::Thread;
use crate::sight::{Futex, Sight};
use crate::stack::Stack;

/// With this much output waiting for a slow reader, the source waits too.
const MOST_OUTPUT_BYTES: usize = 8 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Syscall {
    pub number: i64,
    pub is_32_bit: bool,
    pub arguments: [u64; 6],
}

pub struct State {
    pub evaluator: Evaluator,
    /// For each event that the script has sent: its id, then its record as a leaf of bytes.
    output: Vec<u8>,
    /// The run loop sleeps until it is told of output.
    is_awaited: bool,
    /// What the source could not record, with how often.
    pub losses: BTreeMap<&'static str, u64>,
}

pub struct Probes {
    state: Mutex<State>,
    by_kind: [Vec<ProbeId>; Kind::COUNT],
    has_room: Condvar,
    has_output: OwnedFd,
    is_stopping: AtomicBool,
    stop: OwnedFd,
}

/// The side of the sources.
impl Probes {
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    /// Ends early if it is time to stop, or one of `others` is readable.
    pub fn sleep(&self, time: Duration, others: &[BorrowedFd<'_>]) {
        wait_for(self.stop.as_fd(), others, time);
    }

    pub fn count_loss(&self, what: &'static str, count: u64) {
        *self.state().losses.entry(what).or_default() += count;
    }

    /// `place` is the label that stands for the kernel's frames.
    pub fn sample(&self, thread: &Thread, time: u64, cpu: u32, stack: &Stack, place: &str) {
        let event = Event {
            cpu,
            attachment: place.as_bytes(),
            stack: Some(stack.clone()),
            ..Event::new(thread, time)
        };
        self.run(Kind::Sample, event);
    }

    /// Accounts for CPU time that gave no stack, so that the total is right.
    pub fn unsampled(&self, thread: &Thread, count: u64, place: &str) {
        // No CPU has this number, so -C leaves it out.
        (0..count).for_each(|_| self.sample(thread, crate::now(), !0, &Stack::default(), place));
    }

    pub fn wait(&self, thread: &Thread, (since, until): (u64, u64), sight: &Sight) {
        let event = Event {
            arguments: &[since, sight.state],
            attachment: sight.kernel.as_bytes(),
            stack: Some(sight.stack.clone()),
            ..Event::new(thread, until)
        };
        self.run(Kind::Wait, event);
    }

    pub fn lock_wait(
        &self,
        thread: &Thread,
        (since, until): (u64, u64),
        futex: Futex,
        waiter: &Stack,
        holder: Option<&Stack>,
    ) {
        let start = Event {
            arguments: &[futex.address, futex.expected.into()],
            stack: Some(waiter.clone()),
            ..Event::new(thread, since)
        };
        self.run(Kind::LockWait, start);
        let end = Event {
            stack: holder.cloned(),
            ..Event::new(thread, until)
        };
        self.run(Kind::LockTaken, end);
    }

    /// The start of a call, or with a result its end. The thread must be stopped there.
    pub fn syscall(
        &self,
        thread: &Thread,
        call: &Syscall,
        result: Option<i64>,
        take_stack: &mut dyn FnMut() -> Stack,
    ) {
        let mut arguments = [0; 10];
        let start = [result.unwrap_or(call.number), call.number];
        arguments[1..3].copy_from_slice(&start.map(i64::cast_unsigned));
        arguments[3] = call.is_32_bit.into();
        arguments[4..].copy_from_slice(&call.arguments);
        let event = Event {
            arguments: &arguments,
            take_stack: Some(take_stack),
            ..Event::new(thread, crate::now())
        };
        self.run(
            result.map_or(Kind::SyscallEntry, |_| Kind::SyscallExit),
            event,
        );
    }

    /// `details` is a `siginfo_t`.
    pub fn signal(&self, thread: &Thread, signal: i32, details: &[u8]) {
        let event = Event {
            arguments: &[signal as u64, ATTACHMENT],
            attachment: details,
            ..Event::new(thread, crate::now())
        };
        self.run(Kind::Signal, event);
    }

    /// `status` is as `wait` gives it.
    pub fn exit(&self, thread: &Thread, status: i32) {
        let event = Event {
            arguments: &[status as u64],
            ..Event::new(thread, crate::now())
        };
        self.run(Kind::Exit, event);
    }

    fn run(&self, kind: Kind, mut event: Event<'_>) {
        let is_full =
            |state: &mut State| state.output.len() > MOST_OUTPUT_BYTES && !self.is_stopping();
        let state = self.has_room.wait_while(self.state(), is_full);
        let mut state = state.unwrap_or_else(PoisonError::into_inner);
        for &probe in &self.by_kind[kind as usize] {
            state.run(probe, &mut event);
        }
        if !state.output.is_empty() && std::mem::take(&mut state.is_awaited) {
            signal(&self.has_output);
        }
    }
}

/// The side of the run loop.
impl Probes {
    pub fn new(program: &Program) -> io::Result<Self> {
        let mut by_kind: [Vec<ProbeId>; Kind::COUNT] = Default::default();
        for (id, probe) in (0..).map(ProbeId).zip(&program.probes) {
            for kind in probe.points.iter().filter_map(Kind::of) {
                by_kind[kind as usize].push(id);
            }
        }
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        Ok(Self {
            state: Mutex::new(State {
                evaluator: Evaluator::new(program.clone()),
                output: Vec::new(),
                is_awaited: false,
                losses: BTreeMap::new(),
            }),
            by_kind,
            has_room: Condvar::new(),
            has_output: eventfd(0, flags)?,
            is_stopping: AtomicBool::new(false),
            stop: eventfd(0, flags)?,
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn want(&self, kind: Kind) -> bool {
        !self.by_kind[kind as usize].is_empty()
    }

    /// Runs a probe that belongs to no event.
    pub fn fire(&self, probe: ProbeId) -> u64 {
        let nobody = Thread::default();
        (self.state()).run(probe, &mut Event::new(&nobody, crate::now()))
    }

    /// Swaps the output so far for `empty`.
    pub fn take_output(&self, empty: &mut Vec<u8>) {
        std::mem::swap(&mut self.state().output, empty);
        self.has_room.notify_one();
    }

    /// With `is_eager`, output ends the wait too.
    pub fn wait_for_output(&self, others: &[BorrowedFd<'_>], time: Duration, is_eager: bool) {
        let _ = rustix::io::read(&self.has_output, &mut [0; 8]);
        let mut state = self.state();
        state.is_awaited = is_eager;
        if !is_eager || state.output.is_empty() {
            drop(state);
            wait_for(self.has_output.as_fd(), others, time);
        }
    }

    pub fn stop(&self) {
        let _no_source_is_about_to_wait = self.state();
        self.is_stopping.store(true, SeqCst);
        self.has_room.notify_one();
        signal(&self.stop);
    }
}

impl State {
    fn run(&mut self, probe: ProbeId, event: &mut Event<'_>) -> u64 {
        let result = self.evaluator.run(probe, event);
        while let Some((EventId(id), record)) = self.evaluator.next_event() {
            push_word(&mut self.output, id.into());
            push_bytes(&mut self.output, record.0);
        }
        result
    }
}

fn signal(event: &OwnedFd) {
    let _ = rustix::io::write(event, &1u64.to_ne_bytes());
}

fn wait_for(first: BorrowedFd<'_>, others: &[BorrowedFd<'_>], time: Duration) {
    let all = [&first].into_iter().chain(others);
    let mut waits = Vec::from_iter(all.map(|fd| PollFd::new(fd, PollFlags::IN)));
    let _ = poll(&mut waits, Timespec::try_from(time).ok().as_ref());
}
