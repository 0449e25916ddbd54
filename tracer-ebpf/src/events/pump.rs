//! The threads that keep the ring empty.
//!
//! There are two, on different CPUs, and whichever runs first does the work. One CPU can be out of
//! reach for a long time: in a probe that runs without preemption, or taken away by a hypervisor.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};

use super::drain::Drain;
use super::thread::{confine, cpu_halves, spawn_urgent};

/// How long an event can wait in the ring while others are flowing.
const NAP: Duration = Duration::from_millis(5);
/// A wake-up can be lost, as when a probe in an NMI finds the ring locked. That takes other events,
/// so sleeps grow from the first of these to the second while there are none.
const FIRST_SLEEP: Duration = Duration::from_millis(250);
const LONGEST_SLEEP: Duration = Duration::from_secs(4);

const RING: u64 = 0;
const STOP: u64 = 1;

pub struct Pump {
    threads: Vec<JoinHandle<()>>,
    stop: OwnedFd,
    shared: Arc<Shared>,
}

struct Shared {
    drain: Arc<Mutex<Drain>>,
    queued: OwnedFd,
    /// When there last were records, until the ring has been quiet for a nap.
    active_at: Mutex<Option<Instant>>,
}

impl Pump {
    pub fn start(ring: BorrowedFd<'_>, drain: Arc<Mutex<Drain>>) -> io::Result<Self> {
        let flag = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let (queued, active_at) = (flag()?, Mutex::default());
        let shared = Arc::new(Shared {
            drain,
            queued,
            active_at,
        });
        let mut pump = Self {
            threads: Vec::new(),
            stop: flag()?,
            shared,
        };
        for cpus in cpu_halves()? {
            let poller = epoll::create(CreateFlags::CLOEXEC)?;
            // Edge-triggered: records count only if a probe has asked for a wake-up.
            let on_wake_up = EventFlags::IN | EventFlags::ET;
            epoll::add(&poller, ring, EventData::new_u64(RING), on_wake_up)?;
            epoll::add(
                &poller,
                &pump.stop,
                EventData::new_u64(STOP),
                EventFlags::IN,
            )?;
            let shared = Arc::clone(&pump.shared);
            let thread = spawn_urgent("sonde-events", move || shared.run(&poller))?;
            confine(&thread, &cpus);
            pump.threads.push(thread);
        }
        Ok(pump)
    }

    /// Readable when the queue has grown since [`Self::acknowledge`].
    pub fn queued(&self) -> BorrowedFd<'_> {
        self.shared.queued.as_fd()
    }

    pub fn acknowledge(&self) {
        let _ = rustix::io::read(&self.shared.queued, &mut [0; 8]);
    }

    /// Whether it carries on while the caller holds one CPU.
    pub fn is_on_two_cpus(&self) -> bool {
        self.threads.len() > 1
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        raise(&self.stop);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

fn raise(flag: &OwnedFd) {
    let _ = rustix::io::write(flag, &1u64.to_ne_bytes());
}

impl Shared {
    fn run(&self, poller: &OwnedFd) {
        let mut sleep = FIRST_SLEEP;
        loop {
            let (mut space, timeout) = ([MaybeUninit::uninit(); 2], Timespec::try_from(sleep).ok());
            if let Ok((ready, _)) = epoll::wait(poller, &mut space, timeout.as_ref())
                && ready.iter().any(|event| event.data.u64() == STOP)
            {
                return;
            }
            sleep = match self.round() {
                true => NAP,
                false => (2 * sleep).clamp(FIRST_SLEEP, LONGEST_SLEEP),
            };
        }
    }

    /// Returns whether to come back after a nap.
    fn round(&self) -> bool {
        let mut drain = self.drain.lock().unwrap_or_else(PoisonError::into_inner);
        let mut active_at = self
            .active_at
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let pass = drain.pass_if_room();
        if pass.queued {
            raise(&self.queued);
        }
        if pass.active {
            *active_at = Some(Instant::now());
        }
        // One more nap after going quiet catches a probe that had just chosen not to wake us.
        let naps = active_at.is_some();
        *active_at = active_at.filter(|time| time.elapsed() < NAP);
        match *active_at {
            Some(_) => drain.wake_after_batch(),
            None => drain.wake_at_once(),
        }
        naps
    }
}
