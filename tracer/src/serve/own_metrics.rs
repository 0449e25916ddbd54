//! What `sonde serve` says of itself: its losses, and its cost.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use rustix::time::{ClockId, clock_gettime};
use sonde_dsl::engine::Fault;
use sonde_report::metrics::{Family, Labels, identifier};

use super::{Agent, lock};

pub const PREFIX: &str = "sonde_serve_";

fn family(name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) -> Family {
    Family::of_numbers(&format!("{PREFIX}{name}"), help, series)
}

fn by_outcome<const N: usize>(counts: [(&str, u64); N]) -> [(Labels, f64); N] {
    counts.map(|(outcome, count)| (Labels::new([("outcome", outcome)]), count as f64))
}

pub fn losses(source: &str, faults: Vec<Fault>) -> Family {
    // Present from the start, so that an alert sees the first loss.
    let usual = ["event_dropped", "map_full", "probe_missed", "stack_failed"];
    let mut by_cause = BTreeMap::from(usual.map(|cause| (cause.to_owned(), 0)));
    for fault in faults {
        *by_cause
            .entry(identifier(&format!("{:?}", fault.cause)))
            .or_default() += fault.count;
    }
    let series = by_cause.iter().map(|(cause, &count)| {
        (
            Labels::new([("source", source), ("cause", cause)]),
            count as f64,
        )
    });
    family(
        "faults_total",
        "Events that were lost, and values that were made up",
        series,
    )
}

pub fn is_up(source: &str, is_up: bool) -> Family {
    let series = (Labels::new([("source", source)]), u8::from(is_up).into());
    family(
        "up",
        "Whether a script or tool is running and answering",
        [series],
    )
}

pub fn of_agent(agent: &Agent) -> Vec<Family> {
    let [worked, failed] = *lock(&agent.reloads);
    let reloads = by_outcome([("ok", worked), ("failed", failed)]);
    let mut families = vec![family("reloads_total", "Reloads of a script", reloads)];
    families.extend(agent.profiles.push_counts().map(|counts| {
        let counts = [
            ("ok", &counts.sent),
            ("failed", &counts.failed),
            ("dropped", &counts.dropped),
        ];
        let series = by_outcome(counts.map(|(outcome, count)| (outcome, count.load(Relaxed))));
        family(
            "pushes_total",
            "Slices of profiles that were to be pushed",
            series,
        )
    }));

    let one = |number: f64| [(Labels::default(), number)];
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    let cpu = cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident = 1024.0 * field(&status, "VmRSS:");
    let [locked, nanoseconds, runs] = kernel_costs();
    families.extend([
        Family::of_numbers(
            "process_cpu_seconds_total",
            "CPU time of sonde's threads",
            one(cpu),
        ),
        Family::of_numbers(
            "process_resident_memory_bytes",
            "Resident memory",
            one(resident),
        ),
        family(
            "kernel_memory_bytes",
            "Memory of sonde's maps and programs",
            one(locked),
        ),
    ]);
    // The kernel times programs only while the sysctl kernel.bpf_stats_enabled is set.
    if runs > 0.0 {
        families.extend([
            family(
                "probe_seconds_total",
                "CPU time of the probes",
                one(nanoseconds / 1e9),
            ),
            family("probe_runs_total", "Runs of the probes", one(runs)),
        ]);
    }
    families
}

fn kernel_costs() -> [f64; 3] {
    let mut sums = [0.0; 3];
    for entry in std::fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten()
    {
        let is_ours = |kind: std::path::PathBuf| {
            matches!(
                kind.to_str(),
                Some("anon_inode:bpf-map" | "anon_inode:bpf-prog")
            )
        };
        if entry.path().read_link().is_ok_and(is_ours) {
            let facts = std::path::Path::new("/proc/self/fdinfo").join(entry.file_name());
            let facts = std::fs::read_to_string(facts).unwrap_or_default();
            for (sum, name) in sums
                .iter_mut()
                .zip(["memlock:", "run_time_ns:", "run_cnt:"])
            {
                *sum += field(&facts, name);
            }
        }
    }
    sums
}

fn field(text: &str, name: &str) -> f64 {
    let rest = text.lines().find_map(|line| line.strip_prefix(name));
    let number = rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    number.unwrap_or(0.0)
}
