//! `sonde strace` beside strace and `perf trace`, on a program that does nothing but syscalls.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::process::Process;
use super::table::{Row, Target, Unit};
use super::{Bench, workload};

/// Each is one read and one write.
const BLOCKS: u64 = 100_000;
const ROUNDS: usize = 5;

/// The best of a tracer's runs.
pub struct Traced {
    /// Nanoseconds for each call, by dd's own clock.
    pub per_call: f64,
    /// From the tracer's start to its exit.
    seconds: f64,
    /// The fewest of dd's writes that any run showed.
    pub writes: u64,
}

pub fn cost(bench: &Bench) -> Result<Vec<Row>> {
    let output = bench.file("output");
    let run = |mut tracer: Command, flags: &str, rounds| {
        tracer.args(flags.split(' ')).arg(&output).arg("--");
        trace(tracer, BLOCKS, rounds, Some(&output))
    };
    // `env` stands in for a tracer.
    let bare = trace(Command::new("env"), BLOCKS, ROUNDS, None)?.per_call;
    let mut empty = Command::new(workload::compile(bench, "floor")?);
    let empty = Process::attach(empty.args(["sys_enter", "sys_exit"]), &output)?;
    let floor = trace(Command::new("env"), BLOCKS, ROUNDS, None)?.per_call - bare;
    empty.interrupt()?;

    let row = |title: &str, ours: &Traced, theirs: &Traced, times| {
        let added = [ours, theirs].map(|traced| traced.per_call - bare);
        let [whole, peer] = [ours, theirs].map(|traced| Unit::Seconds.show(traced.seconds));
        let mut note = format!("floor {floor:.0} ns; start to exit, {whole} and {peer}");
        if theirs.writes < BLOCKS {
            note += &format!("; the peer lost {} writes", BLOCKS - theirs.writes);
        }
        let row = Row::beside(title, Unit::Nanoseconds, added);
        row.target(Target::TimesBetter(times)).note(note)
    };
    let mut rows = Vec::new();
    if bench.wants("strace", "count") {
        let ours = run(bench.sonde(), "strace -c -o", ROUNDS)?;
        ensure!(
            ours.writes >= BLOCKS,
            "sonde counted {} of {BLOCKS} writes",
            ours.writes
        );
        let strace = run(bench.peer("strace"), "-c -o", 1)?;
        let perf = run(bench.peer("perf"), "trace -s -o", 1)?;
        rows.push(row("`-c`, beside `strace -c`", &ours, &strace, 100.0));
        rows.push(row("`-c`, beside `perf trace -s`", &ours, &perf, 10.0));
    }
    if bench.wants("strace", "print") {
        let ours = run(bench.sonde(), "strace -o", ROUNDS)?;
        let strace = run(bench.peer("strace"), "-o", 1)?;
        let perf = run(bench.peer("perf"), "trace -o", 1)?;
        let (name, faster) = match strace.per_call < perf.per_call {
            true => ("strace", &strace),
            false => ("perf trace", &perf),
        };
        let title = format!("Every call to a file, beside the faster peer, `{name}`");
        rows.push(row(&title, &ours, faster, 10.0));
        let lines = [ours.writes as f64, faster.writes as f64];
        let row = Row::beside("Lines in that file for dd's writes", Unit::Count, lines);
        rows.push(row.target(Target::AtLeast(BLOCKS as f64)));
    }
    Ok(rows)
}

pub fn trace(
    mut tracer: Command,
    blocks: u64,
    rounds: usize,
    output: Option<&Path>,
) -> Result<Traced> {
    tracer.args(["dd", "if=/dev/zero", "of=/dev/null", "bs=1k"]);
    tracer.arg(format!("count={blocks}")).env("LC_ALL", "C");
    let mut best = Traced {
        per_call: f64::INFINITY,
        seconds: f64::INFINITY,
        writes: u64::MAX,
    };
    for _ in 0..rounds {
        let mut process = Process::start(&mut tracer, Stdio::null())?;
        best.seconds = best.seconds.min(process.finish()?);
        let seconds = copying_time(&process.stderr()).context("dd did not give its time")?;
        best.per_call = best.per_call.min(seconds * 1e9 / (2 * blocks) as f64);
        if let Some(output) = output {
            let lines = BufReader::new(File::open(output)?).split(b'\n');
            let writes = lines.map(|line| Ok(writes_on(&String::from_utf8_lossy(&line?))));
            best.writes = best.writes.min(writes.sum::<Result<_>>()?);
            std::fs::remove_file(output)?;
        }
    }
    Ok(best)
}

fn copying_time(report: &str) -> Option<f64> {
    let (_, rest) = report.split_once("copied, ")?;
    rest.split(' ').next()?.parse().ok()
}

/// How many writes a line accounts for: a row of either summary, or one whole call.
fn writes_on(line: &str) -> u64 {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["write", calls, ..] | [_, _, _, calls, .., "write"] => calls.parse().unwrap_or(0),
        [.., "=", "1024"] => line.contains("write(").into(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_are_counted_in_each_tracers_output() {
        let output = " 52.1 0.5 2 4000 write\n write 300 0 1.5 0.0\n 47.9 0.4 1 4000 read\n\
                      write(1, \"\\0\"..., 1024) = 1024\nread(0, \"\\0\"..., 1024) = 1024\n\
                      0.1 ( 0.001 ms): dd/7 write(fd: 1, count: 1024) = 1024\nLOST 9 events!";
        assert_eq!(output.lines().map(writes_on).sum::<u64>(), 4302);
    }
}
