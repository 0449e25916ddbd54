//! Threads that must run as soon as a probe asks for them.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::thread::JoinHandleExt;
use std::thread::{Builder, JoinHandle};

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu};

use crate::syscalls::preemption;

/// The lowest real-time priority, and the next.
const URGENT: libc::sched_param = libc::sched_param { sched_priority: 1 };
const MORE_URGENT: libc::sched_param = libc::sched_param { sched_priority: 2 };

/// How many CPUs this process may run on.
pub fn usable_cpus() -> u64 {
    sched_getaffinity(None).map_or(1, |cpus| cpus.count().into())
}

/// The usable CPUs in two sets, or in one if there is only one.
pub fn cpu_halves() -> io::Result<Vec<CpuSet>> {
    let allowed = sched_getaffinity(None)?;
    let mut halves = vec![CpuSet::new(); allowed.count().clamp(1, 2) as usize];
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    cpus.enumerate()
        .for_each(|(index, cpu)| halves[index % 2].set(cpu));
    Ok(halves)
}

/// Keeps a thread on the caller's CPU, which is known not to be held up.
pub fn keep_here(thread: &JoinHandle<()>) {
    let mut here = CpuSet::new();
    here.set(sched_getcpu());
    confine(thread, &here);
}

/// Does `work` on a thread that takes no signal and that nobody waits for, if one can be started.
pub fn spawn_aside(work: impl FnOnce() + Send + 'static) {
    drop(with_signals_blocked(|| Builder::new().spawn(work)));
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
    // SAFETY: the handle keeps the thread's id valid.
    unsafe { libc::pthread_setschedparam(thread.as_pthread_t(), libc::SCHED_FIFO, &URGENT) };
    Ok(thread)
}

/// Does some short `work` ahead of every ordinary or urgent thread, where that is allowed.
///
/// During a map's system call the kernel skips all tracepoint and kprobe programs on that CPU. If
/// the caller were preempted there, the events of whatever ran in its place would be lost.
pub fn unpreempted<T>(work: impl FnOnce() -> T) -> T {
    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
    if !preemption::is_enabled() || IS_INSIDE.replace(true) {
        return work();
    }
    // SAFETY: it takes no pointer.
    let policy = unsafe { libc::sched_getscheduler(0) };
    // SAFETY: the reference outlives the call.
    let set = |policy, priority| unsafe { libc::sched_setscheduler(0, policy, priority) == 0 };
    let is_ordinary = matches!(
        policy,
        libc::SCHED_OTHER | libc::SCHED_BATCH | libc::SCHED_IDLE
    );
    let is_raised = is_ordinary && set(libc::SCHED_FIFO, &MORE_URGENT);
    let result = work();
    if is_raised {
        set(policy, &libc::sched_param { sched_priority: 0 });
    }
    IS_INSIDE.set(false);
    result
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

/// Where that is refused, the thread is only slower to respond.
pub fn confine(thread: &JoinHandle<()>, cpus: &CpuSet) {
    let (size, cpus) = (size_of::<CpuSet>(), std::ptr::from_ref(cpus).cast());
    // SAFETY: the handle keeps the id valid, and a `CpuSet` is the kernel's bit mask.
    unsafe { libc::pthread_setaffinity_np(thread.as_pthread_t(), size, cpus) };
}
