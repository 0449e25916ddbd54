//! Commands on a dump of ten million objects.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xtask::dotnet;

use super::Bench;
use super::process::measure;
use super::table::{Row, Target, Unit};
use crate::shell::Run;

const OBJECTS: u32 = 10_000_000;
/// Each command, the seconds that it may take, and what its answer must have.
const COMMANDS: [(&str, Option<f64>, &str); 3] = [
    (
        "dumpheap -stat",
        Some(3.0),
        "10,000,000    240,000,000 Planted.Link",
    ),
    (
        "gcroot -type Planted.Link",
        None,
        "10,000,000 objects, 240,000,000 bytes",
    ),
    ("diagnose", None, "in 10,000,000 Planted.Link"),
];

pub fn cost(bench: &Bench) -> Result<Vec<Row>> {
    let (dump, output) = (bench.file("objects.dump"), bench.file("answer"));
    collect(bench, &dump)?;
    let size = dump.metadata()?.len() as f64;
    let mut rows = Vec::new();
    for (command, limit, expected) in COMMANDS {
        let mut analyze = bench.sonde();
        analyze
            .args(["dotnet", "dump", "analyze", "-c", command])
            .arg(&dump);
        let start = Instant::now();
        let answer = analyze.read_quietly()?;
        let time = Row::alone(
            format!("`{command}`"),
            Unit::Seconds,
            start.elapsed().as_secs_f64(),
        );
        ensure!(answer.contains(expected), "{command} gave\n{answer}");
        rows.push(
            limit
                .map(Target::AtMost)
                .into_iter()
                .fold(time, Row::target),
        );
        let memory = measure(&mut analyze, &output)?.memory.total;
        let row = Row::alone(format!("`{command}`, peak memory"), Unit::Bytes, memory);
        rows.push(
            row.target(Target::AtMost(size))
                .note("the target is the dump's size"),
        );
    }
    fs::remove_file(dump)?;
    Ok(rows)
}

fn collect(bench: &Bench, dump: &Path) -> Result<()> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tracer/tests/workloads/faults.cs");
    let mut program = Command::new(dotnet::host(10)?)
        .arg(dotnet::compile(&source)?)
        .arg(OBJECTS.to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let output = program.stdout.take().context("no output")?;
    BufReader::new(output).read_line(&mut String::new())?;
    let mut collect = bench.sonde();
    collect.args(["dotnet", "dump", "collect", "--type", "Heap", "-p"]);
    let collected = (collect.arg(program.id().to_string()).arg("-o").arg(dump)).read_quietly();
    // It ends when its input does.
    program.wait()?;
    collected.map(drop)
}
