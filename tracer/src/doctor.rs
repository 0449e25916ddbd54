//! `sonde doctor`: what works on this machine for this user, and how to get the rest.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::{CommandFactory, Parser};
use sonde_unprivileged::{access, procfs};

use crate::privileges::{self, Refusal};
use crate::run;
use crate::tools::explain_usage;

/// Say what works on this machine for this user, and how to get the rest.
#[derive(Parser)]
#[command(bin_name = "sonde doctor")]
struct Arguments {
    /// Check that this process can be looked into, too
    #[arg(short, long)]
    pid: Option<u32>,
}

struct Check {
    name: String,
    works: bool,
    detail: String,
    remedy: &'static str,
}

impl Check {
    /// `outcome` has what to say either way. `remedy` is for a failure.
    fn new(name: &str, outcome: Result<&str, String>, remedy: &'static str) -> Self {
        Self {
            name: name.into(),
            works: outcome.is_ok(),
            remedy: if outcome.is_ok() { "" } else { remedy },
            detail: outcome.map_or_else(|reason| reason, String::from),
        }
    }
}

pub fn syntax() -> clap::Command {
    Arguments::command()
}

pub fn main(words: &[OsString]) -> Result<u8> {
    let arguments = match Arguments::try_parse_from(words) {
        Ok(arguments) => arguments,
        Err(error) => return explain_usage(&error),
    };
    let (ebpf, perf, ptrace) = (ebpf(), perf_events(), ptrace());
    let uses = uses(ebpf.works, perf.works, ptrace.works);
    let kernel = ebpf.works.then(kernel_features);
    let mut checks = vec![ebpf, perf, ptrace];
    checks.extend(kernel.into_iter().flatten());
    if let Some(pid) = arguments.pid {
        let is_running = procfs::Stat::read(pid).is_some();
        ensure!(is_running, "nothing is running with pid {pid}");
        checks.push(process(pid));
    }

    let system = rustix::system::uname();
    let (release, user) = (
        system.release().to_string_lossy(),
        rustix::process::geteuid(),
    );
    let mut text = format!("Linux {release}, as user {}\n", user.as_raw());
    for (heading, rows) in [("What is allowed", &checks), ("What works", &uses)] {
        let width = rows.iter().map(|row| row.name.len()).max().unwrap_or(0);
        writeln!(text, "\n{heading}:")?;
        for Check {
            name,
            works,
            detail,
            ..
        } in rows
        {
            let verdict = if *works { "yes" } else { "no " };
            writeln!(
                text,
                "{}",
                format!("  {name:width$}  {verdict}  {detail}").trim_end()
            )?;
        }
    }
    checks.retain(|check| !check.remedy.is_empty());
    if !checks.is_empty() {
        writeln!(text, "\nTo get the rest:")?;
    }
    for Check { name, remedy, .. } in checks {
        writeln!(text, "  {name}: {}", remedy.replace('\n', "\n    "))?;
    }
    run::print(&text)
}

fn ebpf() -> Check {
    let (outcome, remedy) = match privileges::refusal() {
        None => (Ok(""), ""),
        Some(Refusal::Missing(names)) => (
            Err(format!("this process lacks {}", names.join(" and "))),
            "run sonde as root. In a container, be root and add the capabilities BPF, PERFMON\n\
             and SYS_PTRACE (docker run --cap-add; securityContext.capabilities.add in Kubernetes).",
        ),
        Some(Refusal::Namespace) => (
            Err("capabilities in a user namespace do not count".into()),
            "run sonde as the host's root, outside this user namespace.",
        ),
        Some(Refusal::Blocked) => (
            Err("the bpf system call is blocked".into()),
            "allow bpf in the seccomp profile, or in the security module's policy.",
        ),
    };
    Check::new("eBPF", outcome, remedy)
}

fn perf_events() -> Check {
    let scope = |sees_kernel| match sees_kernel {
        true => "with samples in the kernel",
        false => "on your own processes, with no samples in the kernel",
    };
    let remedy = "set kernel.perf_event_paranoid to 2 or less, and allow perf_event_open in\n\
                  the seccomp profile. Docker's default allows it with the capability PERFMON.";
    Check::new("perf events", access::perf_events().map(scope), remedy)
}

fn ptrace() -> Check {
    if let Some(harm) = access::HARM_OF_A_STOP {
        return Check::new(
            "ptrace",
            Err::<&str, _>(harm.into()),
            "run as root, which needs no ptrace.",
        );
    }
    if access::ptrace().is_ok() && access::is_limited_to_descendants() {
        let scope = "only on commands that sonde starts: kernel.yama.ptrace_scope is 1";
        return Check {
            remedy: "for -p, set kernel.yama.ptrace_scope to 0, or add CAP_SYS_PTRACE.",
            ..Check::new("ptrace", Ok(scope), "")
        };
    }
    let scope = match access::may_trace_any() {
        true => "on any process",
        false => "on your own processes",
    };
    let remedy = "allow ptrace in the seccomp profile, and set kernel.yama.ptrace_scope to 0.\n\
                  Once that is 3, only a reboot lowers it.";
    Check::new("ptrace", access::ptrace().map(|()| scope), remedy)
}

fn kernel_features() -> Vec<Check> {
    let present = |is_there: bool, loss: &str| is_there.then_some("").ok_or(loss.into());
    let exists = |path| Path::new(path).exists();
    let lockdown = std::fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    vec![
        Check::new(
            "kernel types",
            present(exists("/sys/kernel/btf/vmlinux"), "most tools need BTF"),
            "use a kernel built with CONFIG_DEBUG_INFO_BTF.",
        ),
        Check::new(
            "kernel memory",
            present(
                !lockdown.contains("[confidentiality]"),
                "the kernel is locked down",
            ),
            "boot with lockdown=integrity, or with none.",
        ),
        Check::new(
            "tracepoints",
            present(
                sonde_host::syscalls::common_events().is_some(),
                "tracefs cannot be read",
            ),
            "mount tracefs at /sys/kernel/tracing. A container needs it as a volume.",
        ),
        Check::new(
            "kprobes",
            present(
                exists("/sys/bus/event_source/devices/kprobe"),
                "this kernel has none",
            ),
            "use a kernel built with CONFIG_KPROBE_EVENTS.",
        ),
        Check::new(
            "uprobes, USDT",
            present(
                exists("/sys/bus/event_source/devices/uprobe"),
                "this kernel has none",
            ),
            "use a kernel built with CONFIG_UPROBE_EVENTS.",
        ),
    ]
}

fn process(pid: u32) -> Check {
    let outcome = access::memory_of(pid).and_then(|()| {
        match procfs::status_number(pid, "TracerPid").unwrap_or(0) {
            0 => Ok("its memory can be read"),
            tracer => Err(format!("{tracer} traces it, so ptrace cannot attach")),
        }
    });
    let remedy = "run sonde as that process's user or as root, with no debugger attached.";
    Check::new(&format!("process {pid}"), outcome, remedy)
}

/// Follows the order in which the tools try their sources.
fn uses(ebpf: bool, perf: bool, ptrace: bool) -> Vec<Check> {
    let first = |name, sources: &[(bool, &str)], needs: &str| {
        let found = sources.iter().find(|(is_allowed, _)| *is_allowed);
        let outcome = found
            .map(|(_, source)| *source)
            .ok_or(format!("needs {needs}"));
        Check::new(name, outcome, "")
    };
    let (by_ebpf, by_polling) = ((ebpf, "with eBPF"), (ptrace, "with ptrace and /proc"));
    let by_proc = (true, "with /proc, for sleeping threads only");
    vec![
        first("kernel probes, most tools", &[by_ebpf], "eBPF"),
        first(
            "profile, top",
            &[by_ebpf, (perf, "with perf events"), by_polling],
            "eBPF, perf events or ptrace, except for .NET",
        ),
        first(
            "offcputime, locks",
            &[
                by_ebpf,
                (perf, "with perf events and /proc"),
                by_polling,
                by_proc,
            ],
            "",
        ),
        first(
            "strace, syscount",
            &[by_ebpf, (ptrace, "with ptrace")],
            "eBPF or ptrace",
        ),
        first("stack", &[by_polling, by_proc], ""),
        first(
            "dotnet, dotnet: probes",
            &[(true, "with EventPipe, on the runtimes that you can reach")],
            "",
        ),
    ]
}
