//! What a tracer costs before and after it traces.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use super::Bench;
use super::memory::Memory;
use super::process::{Process, measure};
use super::table::{Row, Target, Unit};

const RUNS: usize = 9;

struct Case {
    name: &'static str,
    title: &'static str,
    args: &'static [&'static str],
    /// Proof that the script ran.
    prints: &'static str,
    times_faster: f64,
}

const CASES: [Case; 2] = [
    Case {
        name: "begin",
        title: "A begin-only script",
        args: &["-e", r#"begin { printf("hello\n"); exit(); }"#],
        prints: "hello",
        times_faster: 30.0,
    },
    Case {
        name: "tracepoint",
        title: "A tracepoint one-liner",
        args: &[
            "-e",
            "t:syscalls:sys_enter_exit_group /pid == cpid/ { @[comm] = count(); exit(); }",
            "-c",
            "/bin/true",
        ],
        prints: "@[true]: 1",
        times_faster: 20.0,
    },
];

const WILDCARD: Case = Case {
    name: "syscalls",
    title: "`t:syscalls:sys_enter_*`",
    args: &[
        "-e",
        "t:syscalls:sys_enter_* /pid == cpid/ { @[probe] = count(); }",
        "-c",
        "/bin/true",
    ],
    prints: "sys_enter_exit_group]: 1",
    times_faster: 200.0,
};

pub fn time(bench: &Bench) -> Result<Vec<Row>> {
    let cases = CASES
        .iter()
        .filter(|case| bench.wants("startup", case.name));
    cases.map(|case| case.time(bench, RUNS)).collect()
}

pub fn wildcard(bench: &Bench) -> Result<Vec<Row>> {
    // One run of bpftrace takes as long as all the rest.
    Ok(vec![WILDCARD.time(bench, 1)?])
}

pub fn memory(bench: &Bench) -> Result<Vec<Row>> {
    let cases = CASES.iter().filter(|case| bench.wants("memory", case.name));
    cases.map(|case| case.memory(bench)).collect()
}

impl Case {
    fn time(&self, bench: &Bench, peer_runs: usize) -> Result<Row> {
        let [mut sonde, mut peer] = bench.tracers(self.args);
        // Also brings sonde's file into the page cache.
        self.peak_memory(bench, &mut sonde)?;
        let seconds = [
            median_time(&mut sonde, RUNS)?,
            median_time(&mut peer, peer_runs)?,
        ];
        let row = Row::beside(self.title, Unit::Seconds, seconds);
        Ok(row.target(Target::TimesBetter(self.times_faster)))
    }

    fn memory(&self, bench: &Bench) -> Result<Row> {
        let [mut sonde, mut peer] = bench.tracers(self.args);
        let both = [
            self.peak_memory(bench, &mut sonde)?,
            self.peak_memory(bench, &mut peer)?,
        ];
        let [ours, theirs] = both.map(|memory| Unit::Bytes.show(memory.kernel));
        let row = Row::beside(self.title, Unit::Bytes, both.map(|memory| memory.total));
        Ok(row
            .target(Target::TimesBetter(12.0))
            .note(format!("in the kernel: {ours} and {theirs}")))
    }

    fn peak_memory(&self, bench: &Bench, tracer: &mut Command) -> Result<Memory> {
        let output = bench.file("output");
        let usage = measure(tracer, &output)?;
        let printed = fs::read_to_string(output)?;
        ensure!(
            printed.contains(self.prints),
            "{tracer:?} printed {printed:?}"
        );
        Ok(usage.memory)
    }
}

fn median_time(tracer: &mut Command, runs: usize) -> Result<f64> {
    let times = (0..runs).map(|_| Process::start(tracer, Stdio::null())?.finish());
    let mut times = times.collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[runs / 2])
}
