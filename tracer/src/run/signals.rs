//! Signals to sonde itself. Handlers, rather than a signalfd, so that a second Ctrl-C works even
//! while the run loop is stuck writing to a pipe that nobody reads.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use rustix::time::{ClockId, clock_gettime};

/// `timeout` and `sudo` can deliver one request twice: to the process, and to its group.
const ECHO_MILLISECONDS: u64 = 500;

/// When the first request to stop came, in milliseconds; 0 before that.
static STOP_REQUESTED_AT: AtomicU64 = AtomicU64::new(0);
/// Bit `n - 1` is signal `n`.
static PENDING: AtomicU64 = AtomicU64::new(0);
static IS_WOKEN: AtomicBool = AtomicBool::new(false);
static WAKER: OnceLock<OwnedFd> = OnceLock::new();

#[derive(Clone, Copy)]
pub struct Signals(&'static OwnedFd);

impl Signals {
    /// From now on SIGINT and SIGTERM are requests to stop, and `others` can be taken. So is SIGHUP a
    /// request, unless it is ignored, as under `nohup`, or has a meaning already.
    pub fn catch(others: impl Iterator<Item = i32>) -> io::Result<Self> {
        // A file that reaches its size limit then gives an error that can be reported.
        let signals = Self::note(libc::SIGXFSZ)?;
        for signal in others {
            install(signal, note)?;
        }
        if handler_of(libc::SIGHUP) == libc::SIG_DFL {
            install(libc::SIGHUP, request_stop)?;
        }
        install(libc::SIGINT, request_stop)?;
        install(libc::SIGTERM, request_stop)?;
        Ok(signals)
    }

    /// From now on `signal` can be taken, and does nothing else.
    pub fn note(signal: i32) -> io::Result<Self> {
        let waker = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let waker = WAKER.get_or_init(|| waker);
        install(signal, note).map(|()| Self(waker))
    }

    /// The requests to stop end the process again.
    pub fn release() {
        let is_request =
            |signal: &i32| handler_of(*signal) == request_stop as extern "C" fn(i32) as usize;
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP]
            .into_iter()
            .filter(is_request)
        {
            // SAFETY: the default action runs none of our code.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
    }

    #[inline]
    pub fn stop_is_requested(self) -> bool {
        STOP_REQUESTED_AT.load(SeqCst) != 0
    }

    pub fn time_since_stop(self) -> Option<Duration> {
        let since = || milliseconds().saturating_sub(STOP_REQUESTED_AT.load(SeqCst));
        self.stop_is_requested()
            .then(|| Duration::from_millis(since()))
    }

    /// Readable while there is a signal to take, and once a stop is requested.
    pub fn waker(self) -> BorrowedFd<'static> {
        self.0.as_fd()
    }

    /// The other signals that have come since the last call.
    pub fn take(self) -> impl Iterator<Item = i32> {
        // A script may trace reads, so one for each turn of the loop would feed it for ever.
        if IS_WOKEN.swap(false, SeqCst) {
            let _ = rustix::io::read(self.0, &mut [0; 8]);
        }
        let pending = PENDING.swap(0, SeqCst);
        (1..=64).filter(move |signal| pending >> (signal - 1) & 1 == 1)
    }
}

fn handler_of(signal: i32) -> libc::sighandler_t {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call changes nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction
    }
}

fn install(signal: i32, handler: extern "C" fn(i32)) -> io::Result<()> {
    // SAFETY: all zeros is a valid `sigaction`, and both handlers are async-signal-safe.
    let result = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_RESTART;
        libc::sigaction(signal, &action, std::ptr::null_mut())
    };
    if result == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

/// rustix makes raw system calls, so `errno` is left alone.
fn wake() {
    if let Some(waker) = WAKER.get() {
        let _ = rustix::io::write(waker, &1u64.to_ne_bytes());
        IS_WOKEN.store(true, SeqCst);
    }
}

extern "C" fn note(signal: i32) {
    PENDING.fetch_or(1 << (signal - 1), SeqCst);
    wake();
}

/// Never 0.
fn milliseconds() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000 + 1
}

extern "C" fn request_stop(signal: i32) {
    let now = milliseconds();
    match STOP_REQUESTED_AT.compare_exchange(0, now, SeqCst, SeqCst) {
        // A terminal that closes can send any number of these.
        Err(_) if signal == libc::SIGHUP => {}
        // SAFETY: both calls are async-signal-safe. The kernel detaches the probes as we die.
        Err(first) if now.saturating_sub(first) > ECHO_MILLISECONDS => unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        },
        _ => wake(),
    }
}
