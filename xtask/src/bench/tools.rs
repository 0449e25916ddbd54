//! The packaged tools beside their namesakes in libbpf-tools.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Bench;
use super::namesakes::{NAMESAKES, Namesake};
use super::process::Process;
use super::program_time::Stopwatch;
use super::table::{Row, Target, Unit, geometric_mean};
use super::workload::{self, Caller};
use crate::shell::Run;

const ROUNDS: usize = 3;
const BATCHES: u64 = 15;
/// In nanoseconds.
const LEAST_NOISE: f64 = 5.0;
/// Their own times vary by more than any tracer adds.
const SLOW_EVENTS: [&str; 2] = ["disk", "exec"];
const KPROBES: &str = "/sys/bus/event_source/devices/kprobe";

/// The best figures of sonde and of its peer.
struct Costs {
    start: [f64; 2],
    event: Option<Added>,
}

/// In nanoseconds.
struct Added {
    times: [f64; 2],
    bare: f64,
    /// The gap between the best and the second best measurement with nothing attached.
    noise: f64,
    /// The times are those of the BPF programs alone.
    in_programs: bool,
}

pub fn cost(bench: &Bench) -> Result<Vec<Row>> {
    let mut cc = Command::new("cc");
    cc.args(["-O1", "-static", "-nostartfiles", "-o"]);
    cc.arg(bench.file("nothing"));
    cc.arg(workload::source("nothing.c")).run()?;
    let cgroup = Cgroup::create()?;

    let (mut starts, mut events, mut unmeasured) = (Vec::new(), Vec::new(), Vec::new());
    for tool in NAMESAKES.iter().filter(|t| bench.wants("tools", t.name)) {
        if tool.peer_needs_kprobes && !Path::new(KPROBES).exists() {
            let reason = "the peer needs kprobes or fentry, and this kernel has neither";
            unmeasured.push(Row::unmeasured(tool.name, reason));
            continue;
        }
        match measure(bench, tool, &cgroup) {
            Ok(costs) => {
                starts.push((tool.name, costs.start));
                events.extend(costs.event.map(|added| (tool, added)));
            }
            Err(error) => {
                let reason = Vec::from_iter(format!("{error:#}").lines().take(2)).join(": ");
                unmeasured.push(
                    Row::unmeasured(tool.name, &reason).target(Target::NoWorse { noise: 0.0 }),
                );
            }
        }
    }

    let mut rows = Vec::new();
    for (name, seconds) in &starts {
        let row = Row::beside(format!("{name}: start"), Unit::Seconds, *seconds);
        rows.push(row.target(Target::NoWorse { noise: 0.0 }));
    }
    let pairs = starts.iter().map(|(_, seconds)| *seconds);
    rows.extend(mean("start", Unit::Seconds, pairs.collect()));
    for (tool, added) in &events {
        let Added {
            times, bare, noise, ..
        } = added;
        let title = format!("{}: `{}`", tool.name, tool.event.unwrap_or_default());
        let row = Row::beside(title, Unit::Nanoseconds, *times);
        let note = match added.in_programs {
            true => format!("{bare:.0} ns untraced; time in BPF programs"),
            false => format!("{bare:.0} ns untraced; noise {noise:.0} ns"),
        };
        rows.push(row.target(Target::NoWorse { noise: *noise }).note(note));
    }
    // A time that is lost in the noise must not count as a great gain.
    let clear = |added: &Added| added.times.map(|time| time.max(added.noise));
    let pairs = events.iter().map(|(_, added)| clear(added));
    rows.extend(mean("event", Unit::Nanoseconds, pairs.collect()));
    rows.extend(unmeasured);
    Ok(rows)
}

fn mean(what: &str, unit: Unit, pairs: Vec<[f64; 2]>) -> Option<Row> {
    let means = [0, 1].map(|tracer| geometric_mean(pairs.iter().map(|pair| pair[tracer])));
    let row = Row::beside(format!("**Geometric mean: {what}**"), unit, means);
    (pairs.len() > 1).then(|| row.target(Target::TimesBetter(2.0)))
}

fn measure(bench: &Bench, tool: &Namesake, cgroup: &Cgroup) -> Result<Costs> {
    let mut caller = Caller::start(bench)?;
    fs::write(cgroup.0.join("cgroup.procs"), caller.pid())?;
    let mut tracers = [bench.sonde(), bench.peer(&format!("{}-libbpf", tool.name))];
    tracers[0].arg(tool.name);
    for (tracer, arguments) in tracers.iter_mut().zip(tool.arguments) {
        tracer.args(arguments.split_whitespace().map(|word| match word {
            "PID" => caller.pid(),
            "CGROUP" => cgroup.0.display().to_string(),
            _ => word.into(),
        }));
    }

    let mut start = [f64::INFINITY; 2];
    for _ in 0..2 {
        for (tracer, best) in tracers.iter_mut().zip(&mut start) {
            *best = best.min(Process::time_to_first_output(tracer)?);
        }
    }
    let Some(event) = tool.event else {
        return Ok(Costs { start, event: None });
    };

    let output = bench.file("output");
    let in_programs = SLOW_EVENTS.contains(&event);
    let stopwatch = in_programs.then(Stopwatch::start).transpose()?;
    let (mut bare, mut traced) = (Vec::new(), [f64::INFINITY; 2]);
    for _ in 0..ROUNDS {
        await_detaching()?;
        bare.push(caller.time(event, BATCHES)?);
        for which in [1, 0] {
            let running = Process::start(&mut tracers[which], File::create(&output)?)?;
            sleep(Duration::from_secs_f64(0.05 + 2.0 * start[which]));
            let time = match &stopwatch {
                Some(stopwatch) => {
                    let before = stopwatch.read(running.pid());
                    let events = caller.count(event, BATCHES)?;
                    (stopwatch.read(running.pid()) - before) / events
                }
                None => caller.time(event, BATCHES)?,
            };
            traced[which] = traced[which].min(time);
            running.stop()?;
            if which == 0 {
                check(tool, &output, &running.stderr())?;
            }
        }
    }
    bare.sort_by(f64::total_cmp);
    let [least, next] = if in_programs {
        [0.0; 2]
    } else {
        [bare[0], bare[1]]
    };
    let added = Added {
        times: traced.map(|time| time - least),
        bare: bare[0],
        noise: (next - least).max(LEAST_NOISE),
        in_programs,
    };
    Ok(Costs {
        start,
        event: Some(added),
    })
}

/// The kernel detaches sonde's probes after it has exited, and until then a socket stays bound.
fn await_detaching() -> Result<()> {
    for _ in 0..100 {
        if !fs::read_to_string("/proc/net/unix")?.contains("@sonde-detaching") {
            break;
        }
        sleep(Duration::from_millis(20));
    }
    sleep(Duration::from_millis(100));
    Ok(())
}

fn check(tool: &Namesake, output: &Path, stderr: &str) -> Result<()> {
    let has_seen = String::from_utf8_lossy(&fs::read(output)?).contains(tool.shows);
    ensure!(has_seen, "sonde did not show {:?} {stderr}", tool.shows);
    let has_lost = stderr.contains("Lost") || stderr.contains("ERROR");
    ensure!(!has_lost, "sonde said: {stderr}");
    Ok(())
}

/// A cgroup for the workload, for the peers that have no other way to leave other processes out.
struct Cgroup(PathBuf);

impl Cgroup {
    fn create() -> Result<Self> {
        let roots = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
        let is_unified = |root: &&Path| root.join("cgroup.controllers").exists();
        let root = roots.into_iter().find(is_unified);
        let root = root.context("the unified cgroup hierarchy is not mounted")?;
        let path = root.join(format!("sonde-bench-{}", std::process::id()));
        fs::create_dir(&path)?;
        Ok(Self(path))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
