//! Why a probe could not be attached, and what to do about it.

use std::io::{Error, ErrorKind};

use rustix::thread::{CapabilitySet, capabilities};
use sonde_dsl::engine::EngineError;

use super::source::Source;

/// The kernel's own number for "not supported", which leaks out of some calls.
const ENOTSUPP: i32 = 524;

/// What is wrong with this one source, which `missing_probes` may excuse.
pub fn cause(source: &Source, error: &Error) -> String {
    use Source::{Counter, Kprobe, Trampoline, Uprobe, Watchpoint};
    if let Some(remedy) = perf_refusal(error) {
        return remedy;
    }
    let known = match (source, error.raw_os_error().unwrap_or(0)) {
        (Kprobe { .. }, 0) if error.kind() == ErrorKind::Unsupported => {
            "This kernel has no kprobes. Use a tracepoint or fentry, or a kernel built with CONFIG_KPROBE_EVENTS=y."
        }
        (Uprobe(_), 0) if error.kind() == ErrorKind::Unsupported => {
            "This kernel has no uprobes. Use one built with CONFIG_UPROBE_EVENTS=y."
        }
        (Kprobe { .. }, libc::EILSEQ) => {
            "Possible attachment attempt in the middle of an instruction, try a different offset."
        }
        (Kprobe { .. }, libc::EADDRNOTAVAIL) => {
            "Several kernel functions have this name. Give the module, or an address with --unsafe."
        }
        (Kprobe { .. } | Trampoline { .. }, libc::EINVAL | libc::ENOENT | libc::ESRCH) => {
            "The kernel does not let this function be traced. List those that it does with -l."
        }
        (Trampoline { .. }, libc::EBUSY | libc::ENODEV | ENOTSUPP) => {
            "fentry and fexit need function tracing: CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS=y and the sysctl kernel.ftrace_enabled=1."
        }
        (Uprobe(_), ENOTSUPP | libc::EOPNOTSUPP | libc::ENOEXEC) => {
            "The kernel cannot put a probe on this kind of instruction. Try an offset."
        }
        (Counter { hardware: true, .. }, libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP) => {
            "This machine has no such hardware counter; virtual machines often have none. Use profile or software:cpu-clock."
        }
        (_, libc::E2BIG) => {
            "The kernel takes no more programs on this event: 64 on a tracepoint, 38 on a function. Stop other tracers."
        }
        (Watchpoint { .. }, libc::ENOSPC) => "No more HW registers left. Use fewer watchpoints.",
        (_, libc::EMFILE) => "There are too many open files. Raise the limit with 'ulimit -n'.",
        (_, libc::EPERM | libc::EACCES) if is_locked_down() => {
            "The kernel is in lockdown, which forbids this. See kernel_lockdown(7)."
        }
        (_, libc::EPERM | libc::EACCES) if rustix::process::geteuid().is_root() => {
            "The kernel refuses this type of probe even to root. In a container, grant CAP_SYS_ADMIN; otherwise use another type."
        }
        (_, libc::EPERM | libc::EACCES) => {
            "Run as root, or with CAP_BPF and CAP_PERFMON; uprobes may also need CAP_SYS_ADMIN."
        }
        _ => return format!("The kernel said: {error}."),
    };
    known.into()
}

/// Debian's and Ubuntu's kernels have a level at which `CAP_PERFMON` is not enough.
pub fn perf_refusal(error: &Error) -> Option<String> {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok()?;
    let level: i32 = level.trim().parse().ok()?;
    let is_admin = capabilities(None)
        .ok()?
        .effective
        .contains(CapabilitySet::SYS_ADMIN);
    (error.raw_os_error() == Some(libc::EACCES) && level > 2 && !is_admin).then(|| {
        format!("kernel.perf_event_paranoid is {level}. Set it to 2, or grant CAP_SYS_ADMIN.")
    })
}

fn is_locked_down() -> bool {
    let state = std::fs::read_to_string("/sys/kernel/security/lockdown");
    state.is_ok_and(|state| !state.contains("[none]"))
}

pub fn unable(name: &str, cause: &str, fatal: bool) -> EngineError {
    let outcome = match fatal {
        true => "If this is expected, set the 'missing_probes' config variable to 'warn'.",
        false => "Skipping.",
    };
    EngineError::new(format!("Unable to attach probe: {name}. {outcome}")).with_remedy(cause)
}
