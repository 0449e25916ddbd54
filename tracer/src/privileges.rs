//! Whether this process may use eBPF, asked up front so that the answer names the remedy.

use std::fmt;
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, bail};
use rustix::thread::{CapabilitySet, capabilities};

/// The inode of the user namespace that the kernel starts with.
const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    Missing(Vec<&'static str>),
    /// The capabilities count only within a user namespace.
    Namespace,
    /// The capabilities are there, and the system call fails all the same.
    Blocked,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(names) => {
                let noun = match names.len() {
                    1 => "capability",
                    _ => "capabilities",
                };
                let remedy = match rustix::process::geteuid().is_root() {
                    true => "give this container or service that privilege",
                    false => "run sonde as the root user",
                };
                write!(
                    f,
                    "Missing {} {noun}, please {remedy}.",
                    names.join(" and ")
                )
            }
            Self::Namespace => f.write_str(
                "Missing CAP_BPF and CAP_PERFMON capabilities outside this user namespace, \
                 please run sonde as the host's root user.",
            ),
            Self::Blocked => f.write_str(
                "The bpf system call is blocked, please allow it in the seccomp profile or the \
                 security module's policy.",
            ),
        }
    }
}

/// `None` if nothing is known to stand in the way.
pub fn refusal() -> Option<Refusal> {
    let sets = capabilities(None).ok()?;
    let has = |capability| sets.effective.contains(capability);
    let needed = [
        (CapabilitySet::BPF, "CAP_BPF"),
        (CapabilitySet::PERFMON, "CAP_PERFMON"),
    ];
    // CAP_SYS_ADMIN is what both were split from.
    let missing: Vec<_> = (needed.into_iter())
        .filter(|&(capability, _)| !has(capability) && !has(CapabilitySet::SYS_ADMIN))
        .map(|(_, name)| name)
        .collect();
    let namespace = std::fs::metadata("/proc/self/ns/user");
    if !missing.is_empty() {
        Some(Refusal::Missing(missing))
    } else if namespace.is_ok_and(|file| file.ino() != FIRST_USER_NAMESPACE) {
        Some(Refusal::Namespace)
    } else {
        is_call_blocked().then_some(Refusal::Blocked)
    }
}

/// The kernel's own answer to an empty program is that it is malformed.
#[allow(unsafe_code)]
fn is_call_blocked() -> bool {
    const PROG_LOAD: i32 = 5;
    // SAFETY: with a size of zero, the kernel reads nothing through the pointer.
    unsafe { libc::syscall(libc::SYS_bpf, PROG_LOAD, 0usize, 0usize) };
    let error = std::io::Error::last_os_error().raw_os_error();
    matches!(error, Some(libc::EPERM | libc::EACCES | libc::ENOSYS))
}

pub fn check() -> Result<()> {
    match refusal() {
        None => Ok(()),
        Some(refusal) => bail!("{refusal}\nHINT: `sonde doctor` says what works without eBPF."),
    }
}
