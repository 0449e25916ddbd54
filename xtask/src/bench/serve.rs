//! `sonde serve`: what it costs on a busy machine, and how long a scrape takes.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::Bench;
use super::memory::Memory;
use super::process::Process;
use super::table::{Row, Target, Unit};

const MIB: f64 = (1 << 20) as f64;
const SCRAPE_EVERY: Duration = Duration::from_secs(15);
/// In scrapes.
const HALF_HOUR: u32 = 120;
/// Keeps a core busy with processes that live for some milliseconds.
const CHURN: &str = "echo $$ > $0/cgroup.procs; while :; do ls -R /usr/include | sort | gzip; done";

pub fn cost(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    if bench.wants("serve", "scrape") {
        rows.push(scrape(bench)?);
    }
    if bench.wants("serve", "busy") {
        rows.extend(busy(bench, 4)?);
    }
    if bench
        .options
        .names
        .iter()
        .any(|name| name == "serve/half-hour")
    {
        rows.extend(busy(bench, HALF_HOUR)?);
    }
    Ok(rows)
}

fn start(bench: &Bench, operands: &[&str]) -> Result<(Process, String)> {
    let mut command = bench.sonde();
    let sonde = Process::start(
        command.args(["serve", "--listen", "0"]).args(operands),
        Stdio::null(),
    )?;
    let address = address_of(&sonde)?;
    Ok((sonde, address))
}

pub fn address_of(sonde: &Process) -> Result<String> {
    let address = || {
        Some(
            sonde
                .stderr()
                .split_once("Serving http://")?
                .1
                .split_once('\n')?
                .0
                .to_owned(),
        )
    };
    sonde.wait_until(|| address().is_some())?;
    address().context("no address")
}

pub fn metrics(address: &str) -> Result<String> {
    get(address, "/metrics")
}

fn get(address: &str, route: &str) -> Result<String> {
    let (mut stream, mut text) = (TcpStream::connect(address)?, String::new());
    stream.write_all(format!("GET {route} HTTP/1.0\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut text)?;
    Ok(text)
}

fn scrape(bench: &Bench) -> Result<Row> {
    let text = "interval:ms:50 { for $key : 0..10000 { @calls[\"server\", $key] = count(); } }";
    let (sonde, address) = start(bench, &["-e", text])?;
    let mut times = Vec::new();
    for _ in 0..11 {
        std::thread::sleep(Duration::from_millis(150));
        let start = Instant::now();
        let text = metrics(&address)?;
        times.push(start.elapsed().as_secs_f64());
        ensure!(
            text.matches("\nsonde_calls_total{").count() == 10_000,
            "series are missing"
        );
    }
    sonde.interrupt()?;
    times.sort_by(f64::total_cmp);
    Ok(
        Row::alone("A scrape of 10,000 series", Unit::Seconds, times[5])
            .target(Target::AtMost(0.05)),
    )
}

/// The first quarter of the scrapes is for warming up.
fn busy(bench: &Bench, scrapes: u32) -> Result<Vec<Row>> {
    let roots = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
    let root = roots
        .into_iter()
        .find(|root| root.join("cgroup.procs").exists());
    let cgroup = root.context("no cgroups of version 2")?.join("sonde-bench");
    std::fs::create_dir_all(&cgroup)?;
    let churn = || {
        Process::start(
            Command::new("sh").args(["-c", CHURN]).arg(&cgroup),
            Stdio::null(),
        )
    };
    let load = [churn()?, churn()?];
    let tools = ["biolatency", "runqlat", "syscount", "profile -F 19"];
    let tools = tools.map(|tool| format!("{tool} --cgroup {}", cgroup.display()));
    let (sonde, address) = start(bench, &tools.each_ref().map(String::as_str))?;
    let mut memory = Memory::default();
    let mut after = |scrapes: u32| -> Result<_> {
        let mut cpu = None;
        for _ in 0..scrapes {
            std::thread::sleep(SCRAPE_EVERY);
            let text = metrics(&address)?;
            let line = text
                .lines()
                .find_map(|it| it.strip_prefix("process_cpu_seconds_total "));
            cpu = line.and_then(|seconds| seconds.parse::<f64>().ok());
            memory.observe(sonde.pid());
        }
        Ok((Instant::now(), cpu.context("no CPU time")?, memory.total))
    };
    let (start, cpu_before, memory_before) = after(scrapes / 4)?;
    let (end, cpu, memory) = after(scrapes - scrapes / 4)?;
    let stacks = get(&address, "/profile?format=folded")?;
    ensure!(
        stacks.contains(";__libc_start_main") && !stacks.contains("[lost]"),
        "the last minute's stacks are lost or have no names"
    );
    drop(load);
    sonde.wait_until(|| std::fs::remove_dir(&cgroup).is_ok())?;
    sonde.interrupt()?;
    let share = 100.0 * (cpu - cpu_before) / (end - start).as_secs_f64();
    let growth = 100.0 * (memory / memory_before - 1.0);
    let name = |what| format!("{what}, over {} s", scrapes * SCRAPE_EVERY.as_secs() as u32);
    let mut rows = vec![
        Row::alone(name("Share of a core"), Unit::Percent, share).target(Target::AtMost(0.5)),
        Row::alone(name("Peak memory"), Unit::Bytes, memory).target(Target::AtMost(60.0 * MIB)),
    ];
    // A short run is all warming up: the profile's history alone fills for ten minutes.
    if scrapes == HALF_HOUR {
        let name = name("Its growth after the first quarter");
        rows.push(Row::alone(name, Unit::Percent, growth).target(Target::AtMost(5.0)));
    }
    Ok(rows)
}
