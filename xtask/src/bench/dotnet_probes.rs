//! Scripts with `dotnet` probes, on a program that emits events as fast as it can.

use std::fs;

use anyhow::{Context, Result};
use xtask::dotnet;

use super::process::measure;
use super::table::{Row, Target, Unit};
use super::{Bench, workload};

const TICK: &str = "dotnet:Bench-Emitter:Tick";
const MOST_BYTES: f64 = (20 << 20) as f64;

/// Each has a name, a runtime, a number of events, and a body that counts them.
const CASES: [(&str, u32, u64, &str); 5] = [
    ("count", 10, 30_000_000, "@ = count();"),
    ("count-8", 8, 5_000_000, "@ = count();"),
    ("field", 10, 10_000_000, "@[args.number % 8]++;"),
    ("sorted", 10, 10_000_000, "if (args.number >= @) { @++; }"),
    ("ustack", 10, 5_000_000, "@[ustack] = count();"),
];

pub fn flood(bench: &Bench) -> Result<Vec<Row>> {
    let dll = dotnet::compile(&workload::source("emitter.cs"))?;
    let (output, mut rows) = (bench.file("output"), Vec::new());
    for (name, version, events, body) in CASES {
        if !bench.wants("dotnet-probes", name) {
            continue;
        }
        let host = dotnet::host(version)?;
        let emitter = format!("{} {} {events} 0", host.display(), dll.display());
        let mut sonde = bench.sonde();
        sonde.args(["-e", &format!("{TICK} {{ {body} }}"), "-c", &emitter]);
        let usage = measure(&mut sonde, &output)?;
        let text = fs::read_to_string(&output)?;
        let counts = text.lines().filter_map(|line| line.rsplit_once(": "));
        let counted: u64 = counts.flat_map(|(_, count)| count.parse::<u64>()).sum();
        let lost = events
            .checked_sub(counted)
            .context("too many were counted")?;

        let title = |what| format!("`{body}` on .NET {version}: {what}");
        let per_event = usage.cpu_seconds * 1e9 / events as f64;
        rows.extend([
            Row::alone(title("events lost"), Unit::Count, lost as f64)
                .target(Target::AtMost(0.0))
                .note(format!("of {events}")),
            Row::alone(title("CPU per event"), Unit::Nanoseconds, per_event),
            Row::alone(title("memory"), Unit::Bytes, usage.memory.total)
                .target(Target::AtMost(MOST_BYTES)),
        ]);
    }
    Ok(rows)
}
