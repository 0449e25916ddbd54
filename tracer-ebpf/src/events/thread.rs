//! Threads that must run as soon as a probe asks for them.
#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::thread::JoinHandleExt;
use std::thread::{Builder, JoinHandle};

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// How many CPUs this process may run on.
pub fn usable_cpus() -> u64 {
    sched_getaffinity(None).map_or(1, |cpus| cpus.count().into())
}

/// Starts a thread that takes no signal and, where that is allowed, runs ahead of every ordinary
/// one. So its work must be short, and never more than the probes have caused.
pub fn spawn_urgent(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let builder = Builder::new().name(name.into()).stack_size(256 << 10);
    let thread = with_signals_blocked(|| {
        builder.spawn(|| {
            // For where real-time scheduling is refused, as in most containers.
            let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), -20);
            work();
        })
    })?;
    let lowest = libc::sched_param { sched_priority: 1 };
    // SAFETY: the handle keeps the thread's id valid.
    unsafe { libc::pthread_setschedparam(thread.as_pthread_t(), libc::SCHED_FIFO, &lowest) };
    Ok(thread)
}

fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = work();
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    result
}

/// Keeps the calling thread on its CPU and another thread off that CPU, until it is dropped.
pub struct Apart<'a> {
    other: &'a JoinHandle<()>,
    allowed: CpuSet,
}

impl<'a> Apart<'a> {
    /// `None` if there is only one CPU.
    pub fn from(other: &'a JoinHandle<()>) -> Option<Self> {
        let allowed = sched_getaffinity(None).ok()?;
        let (cpu, mut here, mut elsewhere) = (sched_getcpu(), CpuSet::new(), allowed);
        here.set(cpu);
        elsewhere.unset(cpu);
        let apart = Self { other, allowed };
        let moved = confine(other, &elsewhere) && sched_setaffinity(None, &here).is_ok();
        moved.then_some(apart)
    }
}

impl Drop for Apart<'_> {
    fn drop(&mut self) {
        let _ = sched_setaffinity(None, &self.allowed);
        confine(self.other, &self.allowed);
    }
}

fn confine(thread: &JoinHandle<()>, cpus: &CpuSet) -> bool {
    let (size, cpus) = (size_of::<CpuSet>(), std::ptr::from_ref(cpus).cast());
    // SAFETY: the handle keeps the id valid, and a `CpuSet` is the kernel's bit mask.
    unsafe { libc::pthread_setaffinity_np(thread.as_pthread_t(), size, cpus) == 0 }
}
