//! The tools without eBPF, beside strace and perf. Everything runs as an ordinary user.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use xtask::cache::public_copy;

use super::folded::Reach;
use super::process::measure;
use super::table::{Row, Target, Unit};
use super::{Bench, off_cpu, strace, workload};
use crate::shell::{Run, repository};

/// `nobody`.
const USER: u32 = 65534;
const HERTZ: &str = "999";
const ROUNDS: usize = 2;

/// Each with the calls that must fail for it to be chosen.
const SOURCES: [(&str, &str); 2] = [
    ("perf events", "none"),
    ("ptrace and /proc", "perf_event_open"),
];

struct User<'a> {
    bench: &'a Bench<'a>,
    /// A folder that the user can write to.
    home: PathBuf,
    sonde: PathBuf,
    launcher: PathBuf,
}

impl User<'_> {
    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.uid(USER).gid(USER);
        command.current_dir(&self.home).env("HOME", &self.home);
        command
    }

    fn sonde(&self, refused: &str) -> Command {
        let mut command = self.command(&self.launcher);
        command.arg(refused).arg(&self.sonde);
        command
    }

    fn peer(&self, name: &str) -> Command {
        self.command(&self.bench.options.peers.join(name))
    }
}

pub fn cost(bench: &Bench) -> Result<Vec<Row>> {
    let user = User {
        home: bench.file("home"),
        sonde: public_copy(&bench.sonde)?,
        launcher: bench.file("refuse"),
        bench,
    };
    fs::set_permissions(&bench.scratch, fs::Permissions::from_mode(0o711))?;
    fs::create_dir(&user.home)?;
    chown(&user.home, Some(USER), Some(USER))?;
    let source = repository().join("tracer/tests/workloads/refuse.c");
    Command::new("cc")
        .arg("-o")
        .arg(&user.launcher)
        .arg(source)
        .run()?;

    let mut rows = Vec::new();
    if bench.wants("unprivileged", "syscalls") {
        rows.extend(syscalls(&user)?);
    }
    if bench.wants("unprivileged", "profile") {
        rows.extend(profile(&user)?);
    }
    for (name, refused) in SOURCES {
        if bench.wants("unprivileged", "waits") {
            let (error, note) = off_cpu::error(bench, user.sonde(refused))?;
            let title = format!("Error in the total of known waits, with {name}");
            rows.push(Row::alone(title, Unit::Percent, error).note(note));
        }
    }
    Ok(rows)
}

fn syscalls(user: &User) -> Result<Vec<Row>> {
    const BLOCKS: u64 = 20_000;
    let output = user.home.join("output");
    let bare = strace::trace(Command::new("env"), BLOCKS, ROUNDS, None)?.per_call;
    let added = |mut tracer: Command, flags: &str| {
        tracer.args(flags.split(' ')).arg(&output).arg("--");
        let traced = strace::trace(tracer, BLOCKS, ROUNDS, Some(&output))?;
        ensure!(
            traced.writes >= BLOCKS,
            "{flags} showed {} writes",
            traced.writes
        );
        Ok(traced.per_call - bare)
    };
    let printing = added(user.peer("strace"), "-o")?;
    let counting = added(user.peer("strace"), "-c -o")?;
    let row = |(tool, peer, theirs): (&str, &str, f64)| {
        let ours = added(user.sonde("none"), &format!("{tool} -o"))?;
        let title = format!("Time that `{tool}` adds to each call, beside `{peer}`");
        let row = Row::beside(title, Unit::Nanoseconds, [ours, theirs]);
        Ok(row.target(Target::NoWorse {
            noise: theirs / 10.0,
        }))
    };
    let pairs = [
        ("strace", "strace", printing),
        ("strace -c", "strace -c", counting),
        ("syscount", "strace -c", counting),
    ];
    pairs.into_iter().map(row).collect()
}

fn profile(user: &User) -> Result<Vec<Row>> {
    let (output, data) = (user.bench.file("output"), user.home.join("perf.data"));
    let templates = user.home.join("templates.cpp");
    fs::copy(workload::source("templates.cpp"), &templates)?;
    let compile = |profiler: &mut Command| {
        profiler.args(["--", "g++", "-O1", "-S", "-o", "/dev/null"]);
        measure(profiler.arg(&templates), &output)
    };

    let mut record = user.peer("perf");
    record.args([
        "record",
        "--event=task-clock:u",
        // An ordinary user may not ask for kernel frames.
        "--user-callchains",
        "--call-graph=dwarf",
        "--no-buildid-cache",
        "-F",
        HERTZ,
    ]);
    let record = compile(record.arg("-o").arg(&data))?;
    let mut script = user.peer("perf");
    let script = measure(
        script.args(["script", "--no-inline", "-i"]).arg(&data),
        &output,
    )?;
    let theirs = Reach::of_perf_script(&output)?;
    let peer_seconds = record.cpu_seconds + script.cpu_seconds;
    let peer_bytes = record.memory.total.max(script.memory.total);

    let mut rows = Vec::new();
    for (name, refused) in SOURCES {
        let usage = compile(user.sonde(refused).args(["profile", "-f", "-F", HERTZ]))?;
        // perf leaves out the time that it has no stack for, so that is not counted against sonde.
        let text = fs::read_to_string(&output)?;
        let sampled = text.lines().filter(|line| !line.contains("unsampled]"));
        fs::write(
            &output,
            String::from_iter(sampled.map(|line| format!("{line}\n"))),
        )?;
        let ours = Reach::of_folded(&output)?;
        let row = |what, unit, both| {
            Row::beside(
                format!("Profiling g++ with {name}, beside perf: {what}"),
                unit,
                both,
            )
        };
        let whole = row(
            "whole stacks",
            Unit::Percent,
            [ours, theirs].map(Reach::percent),
        );
        let note = format!("of {} and {} samples", ours.samples, theirs.samples);
        rows.extend([
            whole.target(Target::AtLeast(99.0)).note(note),
            row("CPU time", Unit::Seconds, [usage.cpu_seconds, peer_seconds]),
            row("peak memory", Unit::Bytes, [usage.memory.total, peer_bytes]),
        ]);
    }
    Ok(rows)
}
