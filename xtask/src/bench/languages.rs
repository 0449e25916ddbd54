//! Profiles of language runtimes: how right they are, and what they cost beside py-spy and rbspy.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xtask::chain::Tally;
use xtask::conda;
use xtask::runtimes::{RUNTIMES, Runtime};

use super::process::Process;
use super::table::{Row, Target, Unit};
use super::{Bench, folded};

/// The newest runtime of each kind that every run of the tests uses.
fn newest() -> Vec<Runtime> {
    let usual = Vec::from_iter(RUNTIMES.iter().copied().filter(|it| it.is_usual));
    let same_kind =
        |a: &Runtime, b: &Runtime| a.language() == b.language() && a.compiles() == b.compiles();
    (usual
        .chunk_by(same_kind)
        .filter_map(|kind| kind.last().copied()))
    .collect()
}

pub fn accuracy(bench: &Bench) -> Result<Vec<Row>> {
    let (output, profile) = (bench.file("output"), bench.file("profile"));
    let mut rows = Vec::new();
    for runtime in newest()
        .into_iter()
        .filter(|it| bench.wants("languages", it.language()))
    {
        let mut target = workload(runtime, 60, 1)?;
        let target = Process::start(&mut target, File::create(&output)?)?;
        target.wait_until(|| fs::read_to_string(&output).is_ok_and(|it| it.contains("ready")))?;
        let mut sonde = bench.sonde();
        sonde.args([
            "profile",
            "-f",
            "-U",
            "-F",
            "997",
            "-p",
            &target.pid().to_string(),
            "4",
        ]);
        Process::start(&mut sonde, File::create(&profile)?)?.finish()?;
        let mut tally = Tally::default();
        folded::read(&profile, |frames, count| tally.add(frames, count))?;
        ensure!(
            tally.samples > 0.0,
            "the profile of {} is empty",
            runtime.name
        );

        let row =
            |what, value| Row::alone(format!("{what}: {}", runtime.name), Unit::Percent, value);
        let least = if runtime.compiles() { 95.0 } else { 99.0 };
        rows.extend([
            row("Samples with the whole, right chain", tally.percent_right())
                .target(Target::AtLeast(least))
                .note(format!("of {}", tally.samples)),
            row("Points from a 75/25 split", tally.split_error()).target(Target::AtMost(3.0)),
        ]);
    }
    Ok(rows)
}

pub fn cost(bench: &Bench) -> Result<Vec<Row>> {
    const ROUNDS: usize = 2;
    const SECONDS: u32 = 2;
    let (output, profile) = (bench.file("output"), bench.file("profile"));
    let raw = bench.file("raw").display().to_string();
    let peers: [(_, _, &[&str]); 2] = [
        ("python-3.13", "py-spy", &["--format=raw", "--output"]),
        (
            "ruby-3.4",
            "rbspy",
            &[
                "--silent",
                "--format=collapsed",
                "--raw-file",
                &raw,
                "--file",
            ],
        ),
    ];
    let mut rows = Vec::new();
    for (name, peer, flags) in peers {
        let runtime = Runtime::named(name)?;
        if !bench.wants("interpreters", runtime.language()) {
            continue;
        }
        for threads in [1, 100] {
            let mut sonde = bench.sonde();
            sonde.args(["profile", "-f", "-F", "100", "-o"]);
            let mut theirs = Command::new(conda::prefix(peer)?.join("bin").join(peer));
            theirs.args(["record", "--rate=100"]).args(flags);
            let bare = workload(runtime, SECONDS, threads)?;
            for profiler in [&mut sonde, &mut theirs] {
                profiler
                    .arg(&profile)
                    .arg("--")
                    .arg(bare.get_program())
                    .args(bare.get_args());
            }
            let mut commands = [bare, sonde, theirs];
            // The most rounds that the workload did, and the least CPU time in all and in a second.
            let mut best = [(0.0_f64, f64::INFINITY, f64::INFINITY); 3];
            for _ in 0..ROUNDS {
                for (command, (work, cpu, steady)) in commands.iter_mut().zip(&mut best) {
                    File::create(&profile)?;
                    let process = Process::start(command, Stdio::from(File::create(&output)?))?;
                    let is_ready =
                        || fs::read_to_string(&output).is_ok_and(|it| it.contains("ready"));
                    process.wait_until(is_ready)?;
                    sleep(Duration::from_millis(500));
                    let before = process.cpu_seconds()?;
                    sleep(Duration::from_secs(1));
                    *steady = steady.min(process.cpu_seconds()? - before);
                    *cpu = cpu.min(process.cpu_seconds_at_exit()?);
                    // py-spy may fail to wait for its child, after it has done its work.
                    let is_profiler = command.get_args().any(|word| word == "--");
                    let has_profile = fs::metadata(&profile)?.len() > 0;
                    ensure!(
                        has_profile == is_profiler,
                        "{command:?} failed\n{}",
                        process.stderr()
                    );
                    let printed = fs::read_to_string(&output)?;
                    let done = printed.lines().find_map(|line| line.parse().ok());
                    *work =
                        work.max(done.with_context(|| format!("{command:?} printed no count"))?);
                }
            }
            let [(alone, ..), profiled @ ..] = best;
            let row = |what, unit, both| {
                Row::beside(
                    format!("{what}: {name}, {threads} threads, {peer}"),
                    unit,
                    both,
                )
                .target(Target::TimesBetter(3.0))
            };
            let slowdown = profiled.map(|(work, ..)| (100.0 * (alone / work - 1.0)).max(0.0));
            rows.extend([
                row(
                    "Profiler's CPU in a second of sampling",
                    Unit::Seconds,
                    profiled.map(|(.., steady)| steady),
                ),
                row(
                    "Profiler's CPU",
                    Unit::Seconds,
                    profiled.map(|(_, cpu, _)| cpu),
                )
                .note(format!("in a run of {SECONDS} s, with start and output")),
                row("Slowdown", Unit::Percent, slowdown).note(format!("best of {ROUNDS}")),
            ]);
        }
    }
    Ok(rows)
}

fn workload(runtime: Runtime, seconds: u32, threads: u32) -> Result<Command> {
    let words = runtime.command("chain")?;
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .args([seconds, threads].map(|it| it.to_string()));
    Ok(command)
}
