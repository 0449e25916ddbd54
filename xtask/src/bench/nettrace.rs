//! Recording a .NET process's events, and reading them back.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use xtask::dotnet;

use super::process::{Process, measure};
use super::table::{Row, Target, Unit};
use super::{Bench, workload};

const EVENTS: u64 = 10_000_000;
const MIB: f64 = (1 << 20) as f64;
/// Three times the rate of TraceEvent, Microsoft's reader, in a quarter of its memory.
const MOST_NANOSECONDS: f64 = 1e9 / (3.0 * 4.7e6);
const MOST_READING_BYTES: f64 = 108.0 * MIB / 4.0;

pub fn cost(bench: &Bench) -> Result<Vec<Row>> {
    let (host, dll) = (
        dotnet::host(10)?,
        dotnet::compile(&workload::source("emitter.cs"))?,
    );
    let (trace, output) = (bench.file("flood.nettrace"), bench.file("output"));
    let mut collect = bench.sonde();
    (collect.args([
        "dotnet",
        "trace",
        "collect",
        "--providers",
        "Bench-Emitter",
        "-o",
    ]))
    .args([&trace, &"--".into(), &host, &dll])
    .args([&EVENTS.to_string(), "0"]);
    let recording = measure(&mut collect, &output)?;
    ensure!(
        !recording.stderr.contains("WARNING"),
        "{}",
        recording.stderr
    );
    let per_event = |seconds: f64| seconds * 1e9 / EVENTS as f64;
    let mut rows = vec![
        Row::alone(
            "`trace collect`: CPU per event",
            Unit::Nanoseconds,
            per_event(recording.cpu_seconds),
        ),
        Row::alone(
            "`trace collect`: memory",
            Unit::Bytes,
            recording.memory.total,
        )
        .target(Target::AtMost(20.0 * MIB)),
    ];

    let [mut counts, mut stacks] = [bench.sonde(), bench.sonde()];
    counts
        .args(["dotnet", "trace", "report"])
        .arg(&trace)
        .arg("events");
    stacks.args(["report", "--event", "Tick"]).arg(&trace);
    for (name, mut command) in [
        ("`trace report events`", counts),
        ("`sonde report`", stacks),
    ] {
        let usage = measure(&mut command, &output)?;
        let text = fs::read_to_string(&output)?;
        let lines = text
            .lines()
            .filter(|line| line.contains("Emitter/Tick") || line.contains("Emitter.Main"));
        let counted = lines.flat_map(|line| line.split(' ').find_map(|it| it.parse::<u64>().ok()));
        ensure!(counted.sum::<u64>() == EVENTS, "{name} miscounts:\n{text}");
        rows.extend([
            Row::alone(
                format!("{name}: CPU per event"),
                Unit::Nanoseconds,
                per_event(usage.cpu_seconds),
            )
            .target(Target::AtMost(MOST_NANOSECONDS)),
            Row::alone(format!("{name}: memory"), Unit::Bytes, usage.memory.total)
                .target(Target::AtMost(MOST_READING_BYTES)),
        ]);
    }

    for (name, pause) in [("back to back", "0"), ("1 ms apart", "1")] {
        let mut emitter = Command::new(&host);
        emitter.arg(&dll).args([&i64::MAX.to_string(), pause]);
        let emitter = Process::start(&mut emitter, Stdio::null())?;
        emitter.wait_until(|| emitter.stderr().contains("ready"))?;
        let mut script = bench.sonde();
        (script.args(["-p", &emitter.pid().to_string(), "-e"]))
            .arg("dotnet:Bench-Emitter:Tick { print(args.number); exit(); }");
        let times = (0..5).map(|_| Process::time_to_first_output(&mut script));
        let mut times = times.collect::<Result<Vec<_>>>()?;
        times.sort_by(f64::total_cmp);
        let row = Row::alone(
            format!("Time to a script's first event, {name}"),
            Unit::Seconds,
            times[2],
        );
        rows.push(row.target(Target::AtMost(0.05)));
    }
    Ok(rows)
}
