//! A timer that interrupts this thread's waits, since `waitid` has no timeout.

#![allow(unsafe_code)]

use std::time::Duration;
use std::{io, mem, ptr};

pub struct Alarm(libc::timer_t);

extern "C" fn do_nothing(_: i32) {}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let signal = libc::SIGRTMIN();
        let mut timer = ptr::null_mut();
        // SAFETY: all zeros is valid for each struct, and the handler does nothing.
        let result = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = do_nothing as extern "C" fn(i32) as usize;
            libc::sigaction(signal, &action, ptr::null_mut());
            libc::sigaddset(&mut action.sa_mask, signal);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &action.sa_mask, ptr::null_mut());

            let mut event: libc::sigevent = mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = signal;
            event.sigev_notify_thread_id = rustix::thread::gettid().as_raw_pid();
            libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer)
        };
        match result {
            0 => Ok(Self(timer)),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// It repeats, so a ring just before a wait does no harm. Zero turns it off.
    pub fn ring_every(&self, period: Duration) {
        let period = libc::timespec {
            tv_sec: period.as_secs() as i64,
            tv_nsec: period.subsec_nanos().into(),
        };
        let setting = libc::itimerspec {
            it_interval: period,
            it_value: period,
        };
        // SAFETY: the timer exists until this is dropped.
        unsafe { libc::timer_settime(self.0, 0, &setting, ptr::null_mut()) };
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // SAFETY: the timer exists, and is not used again.
        unsafe { libc::timer_delete(self.0) };
    }
}
