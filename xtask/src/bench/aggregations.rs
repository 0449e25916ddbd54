//! What sonde's own aggregations add to each event, beside bpftrace's `hist` of the same values.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Bench;
use super::process::Process;
use super::table::{Row, Target, Unit};
use super::workload::{CALLS_PER_BATCH, Caller};

const ROUNDS: usize = 3;
const BATCHES: u64 = 60;
const NO_WORSE: Target = Target::NoWorse { noise: 5.0 };

/// Each function, the column that says how many events it saw, and how far off that may be.
const FUNCTIONS: [(&str, &str, f64); 3] = [
    ("quantiles", "@.count", 0.0),
    ("stddev", "@.count", 0.0),
    ("distinct", "@", 0.07),
];

/// The best time for a call under `tracer`. Disturbances only ever add.
fn time(bench: &Bench, caller: &mut Caller, mut tracer: Option<Command>) -> Result<f64> {
    let mut best = f64::INFINITY;
    for _ in 0..ROUNDS {
        let attach = |tracer| Process::attach(tracer, &bench.file("output"));
        let attached = tracer.as_mut().map(attach).transpose()?;
        best = best.min(caller.time("getppid", BATCHES)?);
        attached.map(Process::interrupt).transpose()?;
    }
    Ok(best)
}

pub fn cost(bench: &Bench) -> Result<Vec<Row>> {
    let mut caller = Caller::start(bench)?;
    let bare = time(bench, &mut caller, None)?;
    let mut added = |which: usize, action: &str, ending: &str| {
        let text = format!("t:syscalls:sys_enter_getppid /pid == $1/ {{ {action} }} {ending}");
        let tracer = bench
            .tracers(&["-e", &text, &caller.pid()])
            .into_iter()
            .nth(which);
        time(bench, &mut caller, tracer).map(|time| time - bare)
    };
    let mut rows = Vec::new();
    for map in ["@", "@[comm]"] {
        let peer = added(1, &format!("{map} = hist(rand)"), "")?;
        for (function, column, tolerance) in FUNCTIONS {
            let action = format!("{map} = {function}(rand)");
            let ending = format!(r#"end {{ printa("saw %@d\n", {column}); }}"#);
            let own = added(0, &action, &ending)?;
            let output = fs::read_to_string(bench.file("output"))?;
            let seen = output.lines().find_map(|line| line.strip_prefix("saw "));
            let seen: f64 = seen.context("no count")?.parse()?;
            let sent = (BATCHES * CALLS_PER_BATCH) as f64;
            ensure!(
                (seen - sent).abs() <= tolerance * sent,
                "{action} saw {seen} of {sent} events"
            );
            rows.push(
                Row::beside(format!("`{action}`"), Unit::Nanoseconds, [own, peer]).target(NO_WORSE),
            );
        }
    }
    Ok(rows)
}
