//! What a tool traces with: eBPF, or where that is refused, what a process's owner may use.

use std::path::Path;

use anyhow::{Result, ensure};
use sonde_dotnet::ipc::Runtime;
use sonde_stacks::runtime::knows_dotnet;
use sonde_unprivileged::{Selection, Target, access, cgroup_members};

use super::Tool;
use super::flags::Flags;
use super::header::Header;
use super::target::{PINNED_SETS, cgroup_directory};
use crate::log::Log;
use crate::privileges;
use crate::run::find_program;

#[derive(Debug, Clone)]
pub enum Means {
    Kernel,
    /// Perf events, ptrace or /proc. The tool's probes that need the kernel are left out, and the
    /// libraries of its `fallback:` lines take the place of those that it uses.
    Process(Target),
    /// A .NET runtime's own events: of these processes, or else of the command or a file. Probes
    /// that need the kernel are left out, and the libraries of the tool's `eventpipe:` lines are
    /// used, unless it is a tool for .NET alone.
    EventPipe(Vec<u32>),
}

const EVENTPIPE_FOR_CPU: &str = "Using EventPipe, since eBPF is refused and this process cannot be \
    sampled from outside. It sees only managed frames, and a thread only where the runtime can stop \
    it, so a hot method's time can go to its caller, or to a call nearby.\n";
const EVENTPIPE_FOR_WAITS: &str = "Using EventPipe, since eBPF is refused. It cannot see native or \
    kernel frames, threads that run no managed code, or the holders of locks.\n";

impl Means {
    pub fn choose(tool: Tool, header: &Header, flags: &Flags) -> Result<Self> {
        if tool.is_for_dotnet() {
            let Some(path) = flags.text("cgroup") else {
                let mut pids = flags.processes();
                if flags.is_set("follow") && flags.is_set("pid") {
                    pids.retain(has_runtime);
                    ensure!(!pids.is_empty(), "no .NET program is among the descendants");
                }
                return Ok(Self::EventPipe(pids));
            };
            let mut pids = cgroup_members(&cgroup_directory(path)?);
            pids.retain(has_runtime);
            ensure!(!pids.is_empty(), "no .NET program runs in cgroup {path}");
            return Ok(Self::EventPipe(pids));
        }
        let has_fallback = header.all("fallback").next().is_some();
        let Some(refusal) = has_fallback.then(privileges::refusal).flatten() else {
            return Ok(Self::Kernel);
        };
        let of_kernel = ["kernel-stacks-only", "kernel-threads-only", "include-idle"];
        for flag in of_kernel
            .into_iter()
            .chain(PINNED_SETS.map(|(flag, _)| flag))
        {
            ensure!(!flags.is_set(flag), "--{flag} needs eBPF. {refusal}");
        }
        if header.all("eventpipe").next().is_some() && suits_eventpipe(flags) {
            let is_for_cpu = (header.all("eventpipe")).any(|it| it.contains("eventpipe-samples"));
            // The runtime's sampler is biased, which misplaces work but not waits.
            if !(is_for_cpu && can_sample_from_outside(flags)) {
                Log::default().write(match is_for_cpu {
                    true => EVENTPIPE_FOR_CPU,
                    false => EVENTPIPE_FOR_WAITS,
                });
                return Ok(Self::EventPipe(flags.ids("pid")));
            }
        }
        let selection = match (flags.processes(), flags.ids("tid"), flags.text("cgroup")) {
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

/// Whether the whole target is .NET, and the flags ask for nothing that EventPipe lacks.
fn suits_eventpipe(flags: &Flags) -> bool {
    let pids = flags.ids("pid");
    let is_dotnet = match &flags.command {
        Some(words) => find_program(words[0].as_ref()).is_some_and(|it| is_dotnet_host(&it)),
        None => !pids.is_empty() && pids.iter().all(has_runtime),
    };
    is_dotnet
        && !["cpu", "state", "all", "follow"]
            .iter()
            .any(|flag| flags.is_set(flag))
}

/// Whether perf events or ptrace can take samples of the .NET target, and its methods be named.
fn can_sample_from_outside(flags: &Flags) -> bool {
    let is_readable = |pid: u32| {
        let runtime = Runtime::find(pid).ok().filter(|it| it.pid() == pid)?;
        let info = runtime.info().ok()?;
        let major = info.version.split('.').next()?.parse().ok()?;
        // The assemblies of a single-file program are no files, and so give no names.
        let maps = std::fs::read(format!("/proc/{pid}/maps")).ok()?;
        let has_files = String::from_utf8_lossy(&maps).contains(&format!("/{}.dll", info.assembly));
        Some(has_files && knows_dotnet(major) && access::memory_of(pid).is_ok())
    };
    (access::perf_events().is_ok() || access::ptrace().is_ok())
        && flags
            .ids("pid")
            .into_iter()
            .all(|pid| is_readable(pid) == Some(true))
}

fn has_runtime(pid: &u32) -> bool {
    Runtime::find(*pid).is_ok()
}

/// `dotnet` itself, or the launcher that the SDK puts beside a program.
fn is_dotnet_host(program: &Path) -> bool {
    let program = program.canonicalize().unwrap_or_default();
    program.ends_with("dotnet") || program.with_added_extension("runtimeconfig.json").exists()
}
