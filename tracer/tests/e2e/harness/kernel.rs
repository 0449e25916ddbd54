//! Which kernels a test runs on. Features are detected without sonde's help, so that a fault in
//! sonde cannot turn a failure into a skip.

use std::fs::{self, File, OpenOptions};
use std::io::{Read, Write};
use std::path::Path;

/// Set by `cargo xtask guest`.
const GUEST_VARIABLE: &str = "SONDE_GUEST";
/// Names the file from which `cargo xtask test` learns what to run in guests and what was skipped.
const JOURNAL_VARIABLE: &str = "SONDE_TEST_JOURNAL";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// A throwaway machine, with a scratch disk at /dev/vda.
    Guest,
    /// This version of Linux or a later one.
    Linux(u32, u32),
    Kprobes,
    KprobeMulti,
    Fentry,
    HardwareCounters,
    /// The arm64 guest has none.
    Compiler,
}

impl Need {
    fn is_met(self) -> bool {
        match self {
            Self::Guest => in_guest(),
            Self::Linux(major, minor) => kernel_version() >= (major, minor),
            Self::Kprobes => has_event_source("kprobe"),
            Self::KprobeMulti => has_function_tracing() && has_symbol("register_fprobe_ips"),
            Self::Fentry => has_function_tracing(),
            Self::HardwareCounters => has_event_source("cpu"),
            Self::Compiler => Path::new("/usr/bin/cc").exists(),
        }
    }

    /// Whether this kernel is known to have it. We know how the guests' kernels are configured.
    fn is_promised(self) -> bool {
        match self {
            Self::Kprobes | Self::Fentry => in_guest(),
            Self::KprobeMulti => {
                let since = if cfg!(target_arch = "x86_64") {
                    (6, 12)
                } else {
                    (6, 14)
                };
                in_guest() && kernel_version() >= since
            }
            Self::Compiler => !in_guest(),
            Self::Guest | Self::Linux(..) | Self::HardwareCounters => false,
        }
    }

    fn describe(self) -> String {
        match self {
            Self::Guest => "a guest".into(),
            Self::Linux(major, minor) => format!("Linux {major}.{minor}"),
            Self::Compiler => "a C compiler".into(),
            Self::Kprobes => "kprobes".into(),
            Self::KprobeMulti => "kprobe_multi".into(),
            Self::Fentry => "function tracing".into(),
            Self::HardwareCounters => "hardware counters".into(),
        }
    }
}

/// What [`needs!`] calls.
#[track_caller]
pub fn satisfied(needs: &[Need]) -> bool {
    if !matches!(needs, [Need::Compiler]) {
        on_every_kernel();
    }
    let Some(need) = needs.iter().find(|need| !need.is_met()) else {
        return true;
    };
    let what = need.describe();
    assert!(!need.is_promised(), "this kernel should have {what}");
    if !journal("skipped", &format!("needs {what}")) {
        // Not `eprintln!`, which the test runner hides when a test passes.
        let line = format!("SKIPPED {}: needs {what}\n", test_name());
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
    false
}

/// Has `cargo xtask test` run this test in every guest too. Guests are emulated and some thirty
/// times slower, so choose small tests of what differs between kernels.
pub fn on_every_kernel() {
    journal("portable", "");
}

pub fn in_guest() -> bool {
    std::env::var_os(GUEST_VARIABLE).is_some()
}

pub fn kernel_version() -> (u32, u32) {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit());
    let mut next = || numbers.next().unwrap().parse().unwrap();
    (next(), next())
}

fn has_event_source(name: &str) -> bool {
    Path::new("/sys/bus/event_source/devices")
        .join(name)
        .exists()
}

fn has_function_tracing() -> bool {
    File::open("/sys/kernel/tracing/available_filter_functions")
        .and_then(|mut functions| functions.read_exact(&mut [0]))
        .is_ok()
}

fn has_symbol(name: &str) -> bool {
    fs::read_to_string("/proc/kallsyms").is_ok_and(|all| all.contains(&format!(" {name}\n")))
}

/// Returns whether there is a journal.
fn journal(kind: &str, detail: &str) -> bool {
    let Some(path) = std::env::var_os(JOURNAL_VARIABLE) else {
        return false;
    };
    let file = OpenOptions::new().create(true).append(true).open(path);
    let line = format!("{kind}\t{}\t{detail}\n", test_name());
    file.unwrap().write_all(line.as_bytes()).unwrap();
    true
}

/// The test runner names each test's thread after it.
fn test_name() -> String {
    std::thread::current().name().unwrap_or_default().into()
}
