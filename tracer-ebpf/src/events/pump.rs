//! The thread that keeps the ring empty.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};

use super::drain::Drain;
use super::thread::{Apart, spawn_urgent};

/// How long an event can wait in the ring while others are flowing.
const NAP: Timespec = milliseconds(5);
/// A wake-up can be lost, as when a probe in an NMI finds the ring locked.
const LONGEST_SLEEP: Timespec = milliseconds(250);

const RING: u64 = 0;
const STOP: u64 = 1;

const fn milliseconds(count: i64) -> Timespec {
    Timespec {
        tv_sec: 0,
        tv_nsec: count * 1_000_000,
    }
}

pub struct Pump {
    thread: Option<JoinHandle<()>>,
    stop: OwnedFd,
    queued: Arc<OwnedFd>,
}

impl Pump {
    pub fn start(ring: BorrowedFd<'_>, drain: Arc<Mutex<Drain>>) -> io::Result<Self> {
        let flag = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let (stop, queued) = (flag()?, Arc::new(flag()?));
        let poller = epoll::create(CreateFlags::CLOEXEC)?;
        // Edge-triggered: a ring that has records counts only if a probe has asked for a wake-up.
        let on_wake_up = EventFlags::IN | EventFlags::ET;
        epoll::add(&poller, ring, EventData::new_u64(RING), on_wake_up)?;
        epoll::add(&poller, &stop, EventData::new_u64(STOP), EventFlags::IN)?;
        let signal = Arc::clone(&queued);
        let thread = spawn_urgent("sonde-events", move || run(&poller, &drain, &signal))?;
        Ok(Self {
            thread: Some(thread),
            stop,
            queued,
        })
    }

    /// Readable when the queue has grown since [`Self::acknowledge`].
    pub fn queued(&self) -> BorrowedFd<'_> {
        self.queued.as_fd()
    }

    pub fn acknowledge(&self) {
        let _ = rustix::io::read(&self.queued, &mut [0; 8]);
    }

    /// Gives the pump a CPU other than the caller's, if there is one.
    pub fn move_apart(&self) -> Option<Apart<'_>> {
        Apart::from(self.thread.as_ref()?)
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        raise(&self.stop);
        self.thread.take().map(JoinHandle::join);
    }
}

fn raise(flag: &OwnedFd) {
    let _ = rustix::io::write(flag, &1u64.to_ne_bytes());
}

fn run(poller: &OwnedFd, drain: &Mutex<Drain>, queued: &OwnedFd) {
    let mut timeout = LONGEST_SLEEP;
    let mut was_active = false;
    loop {
        let mut space = [MaybeUninit::uninit(); 2];
        if let Ok((ready, _)) = epoll::wait(poller, &mut space, Some(&timeout))
            && ready.iter().any(|event| event.data.u64() == STOP)
        {
            return;
        }
        let mut drain = drain.lock().unwrap_or_else(PoisonError::into_inner);
        let pass = drain.pass_if_room();
        if pass.active {
            drain.wake_after_batch();
        } else {
            drain.wake_at_once();
        }
        drop(drain);
        if pass.queued {
            raise(queued);
        }
        // One more nap after going quiet catches a probe that had just chosen not to wake us.
        let soon = pass.active || was_active;
        timeout = if soon { NAP } else { LONGEST_SLEEP };
        was_active = pass.active;
    }
}
