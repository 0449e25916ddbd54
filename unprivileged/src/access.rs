//! What the kernel lets this user do to a process, and why not more.

use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use perf_event::Builder;
use perf_event::events::Software;
use rustix::thread::{CapabilitySet, capabilities};
use sonde_stacks::unwind::ProcessMemory;

pub use crate::arch::HARM_OF_A_STOP;
use crate::procfs;

fn setting(name: &str) -> Option<i32> {
    let path = format!("/proc/sys/{}", name.replace('.', "/"));
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn has_seccomp_filter() -> bool {
    procfs::status_number(std::process::id(), "Seccomp") == Some(2)
}

pub fn may_trace_any() -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_PTRACE))
}

/// Whether perf events can be opened on the user's own processes, and if so whether they give
/// samples in the kernel. The error says why not.
pub fn perf_events() -> Result<bool, String> {
    let Err(error) = Builder::new(Software::TASK_CLOCK).build() else {
        return Ok(Builder::new(Software::TASK_CLOCK)
            .include_kernel()
            .build()
            .is_ok());
    };
    Err(match setting("kernel.perf_event_paranoid") {
        Some(level @ 3..) => format!("kernel.perf_event_paranoid is {level}"),
        _ if has_seccomp_filter() => "a seccomp filter blocks perf_event_open".into(),
        None => "this kernel has no perf events".into(),
        _ => format!("perf_event_open fails: {error}"),
    })
}

/// Whether ptrace can be called at all. The error says why not.
pub fn ptrace() -> Result<(), String> {
    if let Some(harm) = HARM_OF_A_STOP {
        return Err(harm.into());
    }
    match setting("kernel.yama.ptrace_scope") {
        _ if !crate::ptrace::can_be_called() => Err("a seccomp filter blocks ptrace".into()),
        Some(3) => Err("kernel.yama.ptrace_scope is 3".into()),
        Some(2) if !may_trace_any() => Err("kernel.yama.ptrace_scope is 2".into()),
        _ => Ok(()),
    }
}

/// Whether ptrace and a process's memory are only for its ancestors.
pub fn is_limited_to_descendants() -> bool {
    setting("kernel.yama.ptrace_scope") == Some(1) && !may_trace_any()
}

/// Whether a thread's memory and registers can be read through /proc. The error says why not.
pub fn memory_of(tid: u32) -> Result<(), String> {
    match ProcessMemory::open(tid) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(why_closed(tid)),
        _ => Ok(()),
    }
}

/// Why ptrace failed to attach to a thread, as a clause.
pub(crate) fn why_not_traced(tid: u32, error: &io::Error) -> String {
    match (ptrace(), procfs::status_number(tid, "TracerPid")) {
        (Err(reason), _) => reason,
        (_, Some(tracer @ 1..)) => format!("process {tid} is already traced by {tracer}"),
        _ if error.raw_os_error() == Some(libc::EPERM) => why_closed(tid),
        _ => format!("ptrace cannot attach to {tid}: {error}"),
    }
}

fn why_closed(tid: u32) -> String {
    let user = rustix::process::geteuid().as_raw();
    let is_dumpable = fs::metadata(format!("/proc/{tid}/mem")).is_ok_and(|mem| mem.uid() == user);
    let other_owner = procfs::status_number(tid, "Uid").filter(|&owner| owner != user);
    let reason = match (other_owner, setting("kernel.yama.ptrace_scope")) {
        _ if may_trace_any() => {
            return format!("a security module or a user namespace guards process {tid}");
        }
        (Some(owner), _) => format!("it belongs to user {owner}"),
        _ if !is_dumpable => "it has changed its credentials, or is not dumpable".into(),
        (_, Some(scope @ 1..)) if procfs::is_open_to_us(tid) => {
            format!("kernel.yama.ptrace_scope is {scope}")
        }
        _ => "it has groups or capabilities that sonde lacks".into(),
    };
    format!("process {tid} needs CAP_SYS_PTRACE: {reason}")
}
