//! `sonde dotnet monitor collect`: what it takes while it only keeps a service's counters.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use xtask::dotnet;

use super::Bench;
use super::memory::Memory;
use super::process::Process;
use super::serve::{address_of, metrics};
use super::table::{Row, Target, Unit};

const MIB: f64 = (1 << 20) as f64;
/// The counters' usual interval.
const SCRAPE_EVERY: Duration = Duration::from_secs(5);
const SCRAPES: u32 = 4;

pub fn idle(bench: &Bench) -> Result<Vec<Row>> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tracer/tests/workloads/watched.cs");
    let (dll, port) = (dotnet::compile(&source)?, bench.file("port"));
    let mut command = bench.sonde();
    command.args("dotnet monitor collect --urls 0 --metricUrls 0 --diagnostic-port".split(' '));
    let sonde = Process::start(command.arg(&port), Stdio::null())?;
    let address = address_of(&sonde)?;
    // It ends when its input does.
    let mut service = Command::new(dotnet::host(10)?)
        .arg(dll)
        .env("DOTNET_DiagnosticPorts", &port)
        .stdin(Stdio::piped())
        .stdout(fs::File::create(bench.file("output"))?)
        .spawn()?;
    let has_counters = || metrics(&address).is_ok_and(|it| it.contains("working_set_bytes{"));
    sonde.wait_until(|| {
        std::thread::sleep(Duration::from_millis(500));
        has_counters()
    })?;

    let (start, cpu_before, mut memory) = (Instant::now(), sonde.cpu_seconds()?, Memory::default());
    for _ in 0..SCRAPES {
        std::thread::sleep(SCRAPE_EVERY);
        ensure!(has_counters(), "the counters have stopped");
    }
    memory.observe(sonde.pid());
    let share = 100.0 * (sonde.cpu_seconds()? - cpu_before) / start.elapsed().as_secs_f64();
    service.wait()?;
    sonde.interrupt()?;
    Ok(vec![
        Row::alone("Peak memory", Unit::Bytes, memory.total).target(Target::AtMost(15.0 * MIB)),
        Row::alone("Share of a core", Unit::Percent, share),
    ])
}
