//! What a script adds to each event, and to the syscalls that it does not trace.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::Bench;
use super::process::Process;
use super::table::{Row, Target, Unit, geometric_mean};
use super::workload::{self, CALLS_PER_BATCH, Caller};

const ROUNDS: usize = 3;
const BATCHES: u64 = 60;
/// How far two measurements of the same thing fall apart on an idle machine, in nanoseconds.
const NO_WORSE: Target = Target::NoWorse { noise: 5.0 };

struct Script {
    name: &'static str,
    syscall: &'static str,
    /// What it does on entry to the syscall, and on exit.
    actions: [Option<&'static str>; 2],
}

const fn on_entry(name: &'static str, syscall: &'static str, action: &'static str) -> Script {
    Script {
        name,
        syscall,
        actions: [Some(action), None],
    }
}

const SCRIPTS: [Script; 8] = [
    on_entry("count", "getppid", "@ = count()"),
    on_entry("comm", "getppid", "@[comm] = count()"),
    Script {
        name: "hist",
        syscall: "getppid",
        actions: [None, Some("@ = hist(args.ret)")],
    },
    Script {
        name: "latency",
        syscall: "getppid",
        actions: [
            Some("@s[tid] = nsecs"),
            Some("if (@s[tid]) { @ = hist(nsecs - @s[tid]); delete(@s, tid); }"),
        ],
    },
    on_entry("str", "openat", "@[str(args.filename)] = count()"),
    on_entry("ustack", "getppid", "@[ustack] = count()"),
    on_entry("kstack", "getppid", "@[kstack] = count()"),
    on_entry(
        "printf",
        "openat",
        r#"printf("%d %s %s\n", pid, comm, str(args.filename))"#,
    ),
];

/// Nanoseconds for each call of the traced syscall, and of one that is not traced.
#[derive(Clone, Copy)]
struct Times {
    traced: f64,
    untraced: f64,
}

impl Times {
    const UNKNOWN: Self = Self {
        traced: f64::INFINITY,
        untraced: f64::INFINITY,
    };

    /// Measures, and keeps the better times: disturbances only ever add.
    fn improve(&mut self, caller: &mut Caller, syscall: &str) -> Result<()> {
        self.untraced = self.untraced.min(caller.time("getuid", BATCHES)?);
        self.traced = self.traced.min(caller.time(syscall, BATCHES)?);
        Ok(())
    }

    fn less(self, bare: Self) -> Self {
        Self {
            traced: self.traced - bare.traced,
            untraced: self.untraced - bare.untraced,
        }
    }
}

/// The time added by each tracer and by empty programs.
struct Added {
    tracers: [Times; 2],
    floor: Times,
    lost_by_peer: f64,
}

impl Script {
    fn tracepoints(&self) -> impl Iterator<Item = (String, &str)> {
        let sides = ["enter", "exit"].into_iter().zip(self.actions);
        sides.filter_map(|(side, action)| Some((format!("sys_{side}_{}", self.syscall), action?)))
    }

    fn text(&self) -> String {
        let probe = |(point, action)| format!("t:syscalls:{point} /pid == $1/ {{ {action} }} ");
        self.tracepoints().map(probe).collect()
    }

    fn title(&self) -> String {
        match self.actions {
            [Some(entry), Some(_)] => format!("`{entry}` at entry, `hist` at exit"),
            [entry, exit] => format!("`{}`", entry.or(exit).unwrap_or_default()),
        }
    }

    fn empty_programs(&self, bench: &Bench) -> Result<Command> {
        let mut floor = Command::new(workload::compile(bench, "floor")?);
        for (point, _) in self.tracepoints() {
            let id = format!("/sys/kernel/tracing/events/syscalls/{point}/id");
            floor.arg(fs::read_to_string(id)?.trim());
        }
        Ok(floor)
    }

    fn measure(&self, bench: &Bench) -> Result<Added> {
        self.measure_with(bench, None)
    }

    /// `in_d` is what sonde runs instead of the script.
    fn measure_with(&self, bench: &Bench, in_d: Option<&str>) -> Result<Added> {
        let mut caller = Caller::start(bench)?;
        let output = bench.file("output");
        let [mut sonde, mut peer] = bench.tracers(&["-e", &self.text(), &caller.pid()]);
        if let Some(text) = in_d {
            sonde = bench.sonde();
            sonde.args(["dtrace", "-n", text, &caller.pid()]);
        }
        let mut empty = self.empty_programs(bench)?;
        let [mut bare, mut floor, mut ours, mut theirs] = [Times::UNKNOWN; 4];
        let sent = BATCHES * CALLS_PER_BATCH;
        let mut lost_by_peer = 0.0;
        for _ in 0..ROUNDS {
            bare.improve(&mut caller, self.syscall)?;
            let mut under = |tracer: &mut Command, times: &mut Times| {
                let tracer = Process::attach(tracer, &output)?;
                times.improve(&mut caller, self.syscall)?;
                tracer.interrupt()?;
                events_shown(&output)
            };
            under(&mut empty, &mut floor)?;
            let shown = under(&mut sonde, &mut ours)?;
            ensure!(shown == sent, "{sonde:?} showed {shown} of {sent} events");
            lost_by_peer = 100.0 * (1.0 - under(&mut peer, &mut theirs)? as f64 / sent as f64);
        }
        Ok(Added {
            tracers: [ours.less(bare), theirs.less(bare)],
            floor: floor.less(bare),
            lost_by_peer,
        })
    }
}

pub fn cost(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut results = Vec::new();
    for script in SCRIPTS
        .iter()
        .filter(|script| bench.wants("events", script.name))
    {
        let added = script.measure(bench)?;
        let times = added.tracers.map(|times| times.traced);
        let floor = added.floor.traced;
        let [ours, theirs] = times.map(|time| time - floor);
        let mut note = format!("floor {floor:.0} ns; over it, {ours:.0} and {theirs:.0}");
        if added.lost_by_peer > 0.0 {
            note += &format!("; bpftrace lost {:.0}%", added.lost_by_peer);
        }
        let row = Row::beside(script.title(), Unit::Nanoseconds, times);
        rows.push(row.target(NO_WORSE).note(note));
        results.push((script, added));
    }
    if results.len() == SCRIPTS.len() {
        let mean = |time: &dyn Fn(&Added) -> f64| {
            geometric_mean(results.iter().map(|(_, added)| time(added).max(1.0)))
        };
        let means = [0, 1].map(|tracer| mean(&|added| added.tracers[tracer].traced));
        let floor = mean(&|added| added.floor.traced);
        let row = Row::beside("**Geometric mean**", Unit::Nanoseconds, means);
        rows.push(
            row.target(Target::TimesBetter(3.0))
                .note(format!("floor {floor:.0} ns")),
        );
    }
    let excess = |added: &Added| added.tracers[0].untraced - added.tracers[1].untraced;
    if let Some((script, _)) = results
        .iter()
        .max_by(|a, b| excess(&a.1).total_cmp(&excess(&b.1)))
    {
        // The worst of eight figures is the one with the most noise, so it is taken afresh.
        let (name, worst) = (script.name, script.measure(bench)?);
        let times = worst.tracers.map(|times| times.untraced);
        let note = format!(
            "floor {:.0} ns; sonde's worst script, `{name}`",
            worst.floor.untraced
        );
        let row = Row::beside("An untraced syscall", Unit::Nanoseconds, times);
        rows.push(row.target(NO_WORSE).note(note));
    }
    Ok(rows)
}

/// D programs, each with the one of [`SCRIPTS`] that does the same.
const IN_D: [(&str, &str); 3] = [
    (
        "comm",
        r#"syscall::getppid:entry /pid == $1/ { @[execname] = count(); } END { printa("\n@[%s]: %@d\n", @); }"#,
    ),
    (
        "hist",
        "syscall::getppid:return /pid == $1/ { @ = quantize(arg0); }",
    ),
    (
        "latency",
        "syscall::getppid:entry /pid == $1/ { self->t = timestamp; } \
         syscall::getppid:return /self->t/ { @ = quantize(timestamp - self->t); self->t = 0; }",
    ),
];

pub fn cost_in_d(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (name, text) in IN_D
        .into_iter()
        .filter(|(name, _)| bench.wants("dtrace", name))
    {
        for script in SCRIPTS.iter().filter(|script| script.name == name) {
            let times = script
                .measure_with(bench, Some(text))?
                .tracers
                .map(|times| times.traced);
            rows.push(
                Row::beside(script.title() + ", in D", Unit::Nanoseconds, times).target(NO_WORSE),
            );
        }
    }
    Ok(rows)
}

pub fn flood(bench: &Bench) -> Result<Vec<Row>> {
    const CALLS: u64 = 3_000_000;
    let script = on_entry("flood", "getppid", r#"printf("%d %s\n", pid, comm)"#);
    let mut caller = Caller::start(bench)?;
    let output = bench.file("output");
    let mut lines = [0.0; 2];
    let tracers = bench.tracers(&["-e", &script.text(), &caller.pid()]);
    for (mut tracer, lines) in tracers.into_iter().zip(&mut lines) {
        let tracer = Process::attach(&mut tracer, &output)?;
        caller.time(script.syscall, CALLS / CALLS_PER_BATCH)?;
        tracer.interrupt()?;
        *lines = events_shown(&output)? as f64;
    }
    let title = "Lines in the file, of `printf` on 3,000,000 back-to-back syscalls";
    Ok(vec![
        Row::beside(title, Unit::Count, lines).target(Target::AtLeast(CALLS as f64)),
    ])
}

/// How many events a script's output accounts for.
fn events_shown(output: &Path) -> Result<u64> {
    let lines = BufReader::new(File::open(output)?).lines();
    lines.map(|line| Ok(events_on(&line?).unwrap_or(0))).sum()
}

fn events_on(line: &str) -> Option<u64> {
    let count = match line.chars().next()? {
        '0'..='9' => return Some(1),
        '[' => line.split('|').next()?.split_whitespace().last()?,
        ' ' => line.split_once('|')?.1.split_whitespace().last()?,
        '@' | ']' => line.rsplit_once(": ")?.1,
        _ => return None,
    };
    count.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_output_is_counted() {
        let output =
            "@: 1\n@[a: 9]: 20\n@[\n  f+9\n]: 300\n@: \n[8, 16)  4000 |@@|\n7 x\nLost 9 events";
        assert_eq!(output.lines().filter_map(events_on).sum::<u64>(), 4322);
    }
}
