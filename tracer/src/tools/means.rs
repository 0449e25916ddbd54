//! What a tool traces with: eBPF, or where that is refused, what a process's owner may use.

use anyhow::{Result, ensure};
use sonde_unprivileged::{Selection, Target};

use super::flags::Flags;
use super::header::Header;
use super::target::cgroup_directory;
use crate::privileges;

#[derive(Debug, Clone)]
pub enum Means {
    Kernel,
    /// Perf events, ptrace or /proc. The tool's probes that need the kernel are left out, and the
    /// libraries of its `fallback:` lines take the place of those that it uses.
    Process(Target),
}

impl Means {
    pub fn choose(header: &Header, flags: &Flags) -> Result<Self> {
        let has_fallback = header.all("fallback").next().is_some();
        let Some(refusal) = has_fallback.then(privileges::refusal).flatten() else {
            return Ok(Self::Kernel);
        };
        for flag in ["kernel-stacks-only", "kernel-threads-only", "include-idle"] {
            ensure!(!flags.is_set(flag), "--{flag} needs eBPF. {refusal}");
        }
        let selection = match (flags.ids("pid"), flags.ids("tid"), flags.text("cgroup")) {
            (pids, ..) if !pids.is_empty() => Selection::Processes(pids),
            (_, tids, _) if !tids.is_empty() => Selection::Threads(tids),
            (.., Some(path)) => Selection::Cgroup(cgroup_directory(path)?),
            // For a command, the run fills in the child.
            _ => Selection::Own,
        };
        let is_strace = header.all("syscalls").next().is_some();
        let follows_all = match selection {
            Selection::Own => !is_strace || flags.is_set("follow-forks"),
            Selection::Cgroup(_) => true,
            _ => flags.is_set("follow-forks"),
        };
        Ok(Self::Process(Target {
            follows_threads: follows_all || !(is_strace || flags.is_set("tid")),
            follows_children: follows_all,
            selection,
        }))
    }
}
