//! Memory must follow the number of distinct stacks, not the number of samples or lines.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;

use super::folded::Reach;
use super::process::{Process, measure};
use super::table::{Row, Target, Unit};
use super::{Bench, workload};

const MILLION: u64 = 1_000_000;
/// In percent, for ten times the input.
const LITTLE_GROWTH: Target = Target::AtMost(10.0);

pub fn growth(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    if bench.wants("scale", "profile") {
        let title = "Memory growth, from the samples of 1 minute at 99 Hz to those of 10";
        rows.push(long_profile(bench, title, 4999, 12.0)?);
    }
    // It takes longer than all the rest together, so it runs only when named.
    if bench
        .options
        .names
        .iter()
        .any(|name| name == "scale/ten-minutes")
    {
        let title = "Memory growth, from 1 minute at 99 Hz to 10";
        rows.push(long_profile(bench, title, 99, 600.0)?);
    }
    if bench.wants("scale", "file") {
        rows.push(long_file(bench)?);
    }
    if bench.wants("scale", "page") {
        rows.extend(large_page(bench)?);
    }
    Ok(rows)
}

fn long_profile(bench: &Bench, title: &str, hertz: u32, seconds: f64) -> Result<Row> {
    let output = bench.file("output");
    let peak = |seconds: f64| -> Result<f64> {
        let mut sonde = bench.sonde();
        sonde.args(["profile", "-f", "-F", &hertz.to_string(), "--"]);
        sonde
            .arg(workload::compile(bench, "spin")?)
            .arg(seconds.to_string());
        Ok(measure(&mut sonde, &output)?.memory.total)
    };
    let peaks = [peak(seconds / 10.0)?, peak(seconds)?];
    let samples = Reach::of_folded(&output)?.samples;
    Ok(growth_row(title, peaks, &format!("{samples} samples")))
}

fn long_file(bench: &Bench) -> Result<Row> {
    const DISTINCT: u64 = 10_000;
    let peak = |lines| -> Result<f64> {
        let mut sonde = convert(bench, &write_folded(bench, lines, DISTINCT)?);
        Ok(measure(&mut sonde, &bench.file("output"))?.memory.total)
    };
    let title = "Memory growth, from 100,000 folded lines to a million";
    let peaks = [peak(MILLION / 10)?, peak(MILLION)?];
    Ok(growth_row(title, peaks, "10,000 distinct stacks"))
}

fn large_page(bench: &Bench) -> Result<[Row; 2]> {
    let make_and_open = |stacks| -> Result<_> {
        let mut sonde = convert(bench, &write_folded(bench, stacks, stacks)?);
        let usage = measure(&mut sonde, &bench.file("output"))?;
        Ok((
            usage,
            Process::start(&mut screenshot(bench), Stdio::null())?.finish()?,
        ))
    };
    // The first start of a browser is slow.
    make_and_open(1)?;
    let (_, nearly_empty) = make_and_open(1)?;
    let (usage, large) = make_and_open(MILLION)?;
    let size = Unit::Bytes.show(bench.file("page.html").metadata()?.len() as f64);
    let memory = Unit::Bytes.show(usage.memory.total);
    Ok([
        Row::alone(
            "CPU time to make a page of a million distinct stacks",
            Unit::Seconds,
            usage.cpu_seconds,
        )
        .note(format!("{memory} of memory; the page is {size}")),
        Row::alone(
            "Time to open that page, over a page of one stack",
            Unit::Seconds,
            large - nearly_empty,
        )
        .target(Target::AtMost(3.0))
        .note("in headless Chromium, up to a screenshot"),
    ])
}

fn growth_row(title: &str, [small, large]: [f64; 2], input: &str) -> Row {
    let [from, to] = [small, large].map(|bytes| Unit::Bytes.show(bytes));
    Row::alone(title, Unit::Percent, 100.0 * (large / small - 1.0))
        .target(LITTLE_GROWTH)
        .note(format!("{from} to {to}; {input}"))
}

/// A stack's frames are the digits of its number, so stacks share their outer frames.
fn write_folded(bench: &Bench, lines: u64, distinct: u64) -> Result<PathBuf> {
    let path = bench.file("input.folded");
    let mut file = BufWriter::new(File::create(&path)?);
    for line in 0..lines {
        write!(file, "server;main")?;
        for (depth, digit) in format!("{:06}", line % distinct).chars().enumerate() {
            write!(file, ";layer{depth}::handler_{digit}")?;
        }
        writeln!(file, " {}", 1 + line % 7)?;
    }
    file.flush()?;
    Ok(path)
}

fn convert(bench: &Bench, input: &Path) -> Command {
    let mut sonde = bench.sonde();
    sonde
        .arg("report")
        .arg(input)
        .arg("-o")
        .arg(bench.file("page.html"));
    sonde
}

fn screenshot(bench: &Bench) -> Command {
    let mut chromium = Command::new("chromium");
    // The benchmark runs as root, where Chromium starts only without its sandbox.
    chromium
        .args([
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--no-first-run",
        ])
        .args([
            "--disable-background-networking",
            "--disable-component-update",
        ])
        .args([
            "--disable-sync",
            "--disable-quic",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ])
        .arg(format!(
            "--user-data-dir={}",
            bench.file("chromium").display()
        ))
        .arg(format!("--screenshot={}", bench.file("page.png").display()))
        .arg(bench.file("page.html"));
    chromium
}
