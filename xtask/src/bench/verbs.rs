//! The verbs of `sonde dotnet`, on a process with many of everything and on one with ten times that.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xtask::dotnet;

use super::Bench;
use super::process::{Process, children_cpu_seconds, measure};
use super::table::{Row, Target, Unit};

const SCALES: [u32; 2] = [1, 10];
/// The larger process's stacks are also a quarter deeper, and caches serve it less well.
const MOST_GROWTH: f64 = 15.0;

/// The words after `sonde dotnet`, and what the answer must have. These make the files.
const LIVE: [(&str, &str); 4] = [
    ("dump collect --type Heap -o wide.dump -p", ""),
    ("gcdump collect -o wide.gcdump -p", ""),
    ("stack report -p", "Wide.Program.Descend"),
    (
        "counters collect --counters Wide --duration 3 -o - -p",
        "queue=299",
    ),
];
const TRACE: &str = "trace collect -o wide.nettrace -p";
const ON_FILES: [(&str, &str); 10] = [
    ("gcdump report wide.gcdump", "Wide.Entry"),
    ("gcdump report wide.gcdump --roots Entry", "Dictionary"),
    ("gcdump report wide.gcdump -o wide.html", ""),
    ("gcdump diff wide.gcdump wide.gcdump", "GC Heap bytes"),
    ("trace report wide.nettrace topN", "Wait"),
    ("trace report wide.nettrace print", "planted"),
    ("trace convert wide.nettrace --format speedscope", ""),
    ("trace convert wide.nettrace --format chromium", ""),
    ("exceptions -c --replay wide.nettrace", "InvalidOperation"),
    ("diagnose wide.dump", "Wide.Gate"),
];
const ANALYSES: [(&str, &str); 10] = [
    ("clrstack -all -a", "Wide.Gate"),
    ("pstacks", "Descend"),
    ("syncblk", "Wide.Gate"),
    ("threadpoolqueue", "<Main>"),
    ("dumpheap -stat", "Wide.Pair"),
    ("dumpheap -type Wide.Pair | do", "next"),
    ("dumpheap -type Wide.Entry | get Name", "name 49999"),
    ("dumpheap -type Wide.Link | first 5000 | gcroot", "more"),
    ("gcroot -type System.String", "._entries"),
    ("dumpasync --coalesce", "Awaits"),
];

struct Cost {
    name: String,
    /// With that of the DAC's process.
    cpu_seconds: f64,
    memory: f64,
}

pub fn growth(bench: &Bench) -> Result<Vec<Row>> {
    let [small, large] = SCALES.map(|scale| costs(bench, scale));
    let row = |(small, large): (Cost, Cost)| {
        Row::alone(
            format!("`{}`", large.name),
            Unit::Seconds,
            large.cpu_seconds,
        )
        .target(Target::AtMost(MOST_GROWTH * small.cpu_seconds))
        .note(format!(
            "{}; a tenth takes {} and {}",
            Unit::Bytes.show(large.memory),
            Unit::Seconds.show(small.cpu_seconds),
            Unit::Bytes.show(small.memory),
        ))
    };
    Ok(small?.into_iter().zip(large?).map(row).collect())
}

fn costs(bench: &Bench, scale: u32) -> Result<Vec<Cost>> {
    let (folder, answer) = (bench.file("wide"), bench.file("answer"));
    fs::create_dir(&folder)?;
    let sonde = |words: &str| {
        let mut command = bench.sonde();
        command
            .current_dir(&folder)
            .arg("dotnet")
            .args(words.split(' '));
        command
    };
    let mut costs = Vec::new();
    let mut run = |name: &str, command: &mut Command, expected: &str| {
        let before = children_cpu_seconds()?;
        let memory = measure(command, &answer)?.memory.total;
        ensure!(
            fs::read_to_string(&answer)?.contains(expected),
            "`{name}` did not show {expected}"
        );
        costs.push(Cost {
            name: name.into(),
            cpu_seconds: children_cpu_seconds()? - before,
            memory,
        });
        Ok(())
    };

    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads/wide.cs");
    let mut program = Command::new(dotnet::host(10)?)
        .arg(dotnet::compile(&source)?)
        .arg(scale.to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (pid, mut input) = (
        program.id().to_string(),
        program.stdin.take().context("no input")?,
    );
    let mut lines = BufReader::new(program.stdout.take().context("no output")?).lines();
    lines.next().context("the program ended")??;
    for (words, expected) in LIVE {
        let verb = Vec::from_iter(words.split(' ').take(2)).join(" ");
        run(&verb, sonde(words).arg(&pid), expected)?;
    }
    let trace = Process::start(sonde(TRACE).arg(&pid), Stdio::null())?;
    trace.wait_until(|| trace.stderr().contains("Recording"))?;
    writeln!(input)?;
    // The dump's writer has printed there too.
    while lines.next().context("the program ended")?? != "done" {}
    trace.interrupt()?;
    drop(input);
    program.wait()?;

    for (words, expected) in ON_FILES {
        run(words, &mut sonde(words), expected)?;
    }
    for (command, expected) in ANALYSES {
        run(
            command,
            sonde("dump analyze wide.dump -c").arg(command),
            expected,
        )?;
    }
    fs::remove_dir_all(folder)?;
    Ok(costs)
}
