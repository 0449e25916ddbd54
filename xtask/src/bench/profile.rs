//! CPU profiles of real programs: how whole the stacks are, and what they cost.

use std::process::{Command, Stdio};

use anyhow::Result;

use super::Bench;
use super::folded::Reach;
use super::process::{Process, measure};
use super::programs::{PROGRAMS, Prepared};
use super::table::{Row, Target, Unit};

const ROUNDS: usize = 7;

pub fn cost(bench: &Bench) -> Result<Vec<Row>> {
    const HERTZ: u32 = 999;
    let (output, data) = (bench.file("output"), bench.file("perf.data"));
    let mut tables = [Vec::new(), Vec::new(), Vec::new()];
    for program in PROGRAMS
        .iter()
        .filter(|program| bench.wants("profile", program.name))
    {
        let prepared = program.prepare(bench)?;
        let sonde = measure(&mut profiler(bench, HERTZ, &prepared), &output)?;
        let ours = Reach::of_folded(&output)?;

        let mut record = bench.peer("perf");
        record.args(["record", "--call-graph=dwarf", "--no-buildid-cache"]);
        record
            .arg(format!("--freq={HERTZ}"))
            .arg("--output")
            .arg(&data);
        let record = measure(record.arg("--").args(prepared.command()), &output)?;
        let mut script = bench.peer("perf");
        script.args(["script", "--no-inline", "--input"]).arg(&data);
        let script = measure(&mut script, &output)?;
        let theirs = Reach::of_perf_script(&output)?;

        let row = |what, unit, both| Row::beside(format!("{what}: {}", program.title), unit, both);
        let whole = [ours, theirs].map(Reach::percent);
        let cpu = [sonde.cpu_seconds, record.cpu_seconds + script.cpu_seconds];
        let memory = [
            sonde.memory.total,
            record.memory.total.max(script.memory.total),
        ];
        let rows = [
            row("Whole stacks", Unit::Percent, whole)
                .target(Target::AtLeast(99.0))
                .note(format!(
                    "of {} and {} samples",
                    ours.samples, theirs.samples
                )),
            row("CPU time", Unit::Seconds, cpu).target(Target::TimesBetter(5.0)),
            row("Peak memory", Unit::Bytes, memory).target(Target::TimesBetter(2.0)),
        ];
        tables
            .iter_mut()
            .zip(rows)
            .for_each(|(table, row)| table.push(row));
    }
    Ok(tables.into_iter().flatten().collect())
}

pub fn slowdown(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for program in PROGRAMS
        .iter()
        .filter(|program| bench.wants("slowdown", program.name))
    {
        let prepared = program.prepare(bench)?;
        let [shell, script] = prepared.command();
        let mut bare = Command::new(shell);
        bare.arg(script);
        let mut commands = [bare, profiler(bench, 99, &prepared)];
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (command, times) in commands.iter_mut().zip(&mut times) {
                Process::start(command, Stdio::null())?.finish()?;
                times.push(prepared.seconds()?);
            }
        }
        times
            .iter_mut()
            .for_each(|times| times.sort_by(f64::total_cmp));
        let [bare, profiled] = times;
        let over_best = |time: f64| 100.0 * (time / bare[0] - 1.0);
        let note = format!(
            "best of {ROUNDS} runs; alone it took {}, and {:.2}% more in its second best",
            Unit::Seconds.show(bare[0]),
            over_best(bare[1]),
        );
        let row = Row::alone(program.title, Unit::Percent, over_best(profiled[0]));
        rows.push(row.target(Target::AtMost(1.0)).note(note));
    }
    Ok(rows)
}

fn profiler(bench: &Bench, hertz: u32, program: &Prepared) -> Command {
    let mut sonde = bench.sonde();
    sonde.args(["profile", "-f", "-F", &hertz.to_string(), "--"]);
    sonde.args(program.command());
    sonde
}
