//! `sonde offcputime`: what it costs, and whether its totals are right.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::memory::field;
use super::process::{Process, measure};
use super::table::{Row, Target, Unit};
use super::workload::{self, Caller};
use super::{Bench, folded};

const ROUNDS: usize = 3;
const BATCHES: u64 = 30;

pub fn cost(bench: &Bench) -> Result<Vec<Row>> {
    let mut caller = Caller::start(bench)?;
    let output = bench.file("output");
    let mut tools = [bench.sonde(), bench.peer("offcputime-libbpf")];
    tools[0].arg("offcputime");
    for tool in &mut tools {
        tool.args(["-p", &caller.pid()]);
    }
    let mut bare = f64::INFINITY;
    let mut best = [f64::INFINITY; 2];
    for _ in 0..ROUNDS {
        bare = bare.min(caller.time("switch", BATCHES)?);
        for (tool, best) in tools.iter_mut().zip(&mut best) {
            let running = Process::attach_tool(tool, &output)?;
            *best = best.min(caller.time("switch", BATCHES)?);
            running.interrupt()?;
            let saw_it = std::fs::read_to_string(&output)?.contains("hand_back");
            ensure!(saw_it, "{tool:?} did not show the workload's stack");
        }
    }
    let title = "Two threads with frame pointers that take turns on one CPU";
    let row = Row::beside(title, Unit::Nanoseconds, best.map(|time| time - bare));
    let note = format!("a turn takes {bare:.0} ns untraced");
    Ok(vec![row.target(Target::TimesBetter(2.0)).note(note)])
}

pub fn accuracy(bench: &Bench) -> Result<Vec<Row>> {
    let (error, note) = error(bench, bench.sonde())?;
    let title = "Error in the total of known waits, from 1 ms to 1 s each";
    let row = Row::alone(title, Unit::Percent, error);
    Ok(vec![row.target(Target::AtMost(2.0)).note(note)])
}

/// In percent, and as the two totals.
pub fn error(bench: &Bench, mut sonde: Command) -> Result<(f64, String)> {
    let output = bench.file("output");
    sonde
        .args(["offcputime", "-f", "--"])
        .arg(workload::compile(bench, "waits")?);
    let usage = measure(&mut sonde, &output)?;
    let truth = field(&usage.stderr, "waited").and_then(|text| text.parse::<f64>().ok());
    let truth = truth.context("the workload did not say how long it waited")?;
    let mut reported = 0.0;
    folded::read(&output, |frames, microseconds| {
        if frames.contains(&"known_wait") {
            reported += microseconds;
        }
    })?;
    let note = format!("{reported} of {truth} microseconds");
    Ok((100.0 * (reported / truth - 1.0).abs(), note))
}
