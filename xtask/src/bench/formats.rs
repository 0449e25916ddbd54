//! The CPU time of each kind of output, on an input of the usual size and on ten times that.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use super::process::Process;
use super::table::{Row, Target, Unit};
use super::{Bench, workload};
use crate::shell::{self, Run};

const SIZES: [u64; 2] = [10_000, 100_000];
/// Ten times the input, with room for sorting it and for its leaving the processor's caches.
const LINEAR: Target = Target::AtMost(20.0);

/// A title, a format, and what the script does at each of keys.c's calls.
const SCRIPTS: [(&str, &str, &str); 5] = [
    ("A map as text", "text", "@[args.offset] = count()"),
    ("A map as JSON", "json", "@[args.offset, comm] = count()"),
    (
        "Histograms",
        "text",
        "@[args.offset / 10] = hist(args.whence)",
    ),
    ("Lines", "text", r#"printf("%d %s\n", args.offset, comm)"#),
    ("Lines as JSON", "json", "print((args.offset, comm))"),
];

const LISTINGS: [&str; 3] = ["-l t:*", "-lv t:*", "-l uprobe:libc:*"];

/// A title, the arguments of `sonde report`, and a peer's command. A later one reads what an earlier
/// one wrote.
#[rustfmt::skip]
const REPORTS: [(&str, &str, &str); 12] = [
    ("Folded to folded",     "a.folded",              ""),
    ("Folded to SVG",        "a.folded -o a.svg",     "inferno-flamegraph --minwidth=0.005 a.folded"),
    ("Folded to HTML",       "a.folded -o a.html",    ""),
    ("Folded to pprof",      "a.folded -o a.pprof",   ""),
    ("Folded to speedscope", "a.folded -o a.json",    ""),
    ("SVG to folded",        "a.svg",                 ""),
    ("HTML to folded",       "a.html",                ""),
    ("speedscope to folded", "a.json",                ""),
    ("pprof to pprof",       "a.pprof -o copy.pprof", "pprof -symbolize=none -proto a.pprof"),
    ("`perf script` to folded", "a.perf",             "inferno-collapse-perf a.perf"),
    ("A difference, folded", "--diff a.folded b.folded", "inferno-diff-folded a.folded b.folded"),
    ("A difference as HTML", "--diff a.folded b.folded -o diff.html", ""),
];

/// One job at one size.
struct Timed {
    title: String,
    size: Option<u64>,
    sonde: f64,
    peer: Option<(String, f64)>,
}

pub fn cost(bench: &Bench) -> Result<Vec<Row>> {
    let mut all = Vec::new();
    for size in SIZES {
        if bench.wants("formats", "scripts") {
            all.extend(scripts(bench, size)?);
        }
        if bench.wants("formats", "reports") {
            all.extend(reports(bench, size)?);
        }
        if bench.wants("formats", "fmt") {
            all.push(fmt(bench, size / 10)?);
        }
    }
    let (small, large) = all.split_at(all.len() / 2);
    let growths = small.iter().zip(large);
    let growths = growths.map(|(small, large)| (large.sonde / small.sonde, &large.title));
    let greatest = growths.max_by(|a, b| a.0.total_cmp(&b.0));

    let pairs = small.iter().zip(large).flat_map(<[_; 2]>::from);
    let mut rows = Vec::from_iter(pairs.map(Timed::row));
    rows.extend(greatest.map(|(growth, title)| {
        let measure = "**Greatest growth**, for ten times the input";
        let row = Row::alone(measure, Unit::Count, growth);
        row.target(LINEAR).note(title)
    }));
    if bench.wants("formats", "listings") {
        for query in LISTINGS {
            let words = Vec::from_iter(query.split(' '));
            rows.push(beside_bpftrace(bench, &format!("`{query}`"), None, &words)?.row());
        }
    }
    Ok(rows)
}

impl Timed {
    fn row(&self) -> Row {
        let title = match self.size {
            Some(size) => format!("{}: {size}", self.title),
            None => self.title.clone(),
        };
        match &self.peer {
            Some((name, seconds)) => Row::beside(title, Unit::Seconds, [self.sonde, *seconds])
                .target(Target::NoWorse { noise: 0.0 })
                .note(name),
            None => Row::alone(title, Unit::Seconds, self.sonde),
        }
    }
}

/// Leaves its standard output in the file `output`.
fn cpu_seconds(bench: &Bench, command: &mut Command) -> Result<f64> {
    command.current_dir(bench.scratch.path());
    let mut process = Process::start_at_once(command, File::create(bench.file("output"))?)?;
    let seconds = process.cpu_seconds_at_exit()?;
    process.finish()?;
    Ok(seconds)
}

fn beside_bpftrace(bench: &Bench, title: &str, size: Option<u64>, args: &[&str]) -> Result<Timed> {
    let [mut sonde, mut peer] = bench.tracers(args);
    // By default it would keep 4,096 keys.
    peer.env("BPFTRACE_MAX_MAP_KEYS", size.unwrap_or(1).to_string());
    let peer = Some(("bpftrace".into(), cpu_seconds(bench, &mut peer)?));
    let sonde = cpu_seconds(bench, &mut sonde)?;
    let bytes = bench.file("output").metadata()?.len();
    ensure!(bytes > size.unwrap_or(0), "{title} printed {bytes} bytes");
    Ok(Timed {
        title: title.into(),
        size,
        sonde,
        peer,
    })
}

fn scripts(bench: &Bench, size: u64) -> Result<Vec<Timed>> {
    let child = format!("{} {size}", workload::compile(bench, "keys")?.display());
    let time = |(title, format, action): (&str, &str, &str)| {
        let script = format!("t:syscalls:sys_enter_lseek /pid == cpid/ {{ {action} }}");
        let args = ["-f", format, "-e", &script, "-c", &child];
        beside_bpftrace(bench, title, Some(size), &args)
    };
    SCRIPTS.into_iter().map(time).collect()
}

fn fmt(bench: &Bench, probes: u64) -> Result<Timed> {
    let probe = |n| format!("k:f{n} /pid=={n}/ {{if(arg0>1){{@[comm]=count();}}}} // {n}\n");
    fs::write(
        bench.file("a.bt"),
        String::from_iter((0..probes).map(probe)),
    )?;
    Ok(Timed {
        title: "`sonde fmt`".into(),
        size: Some(probes),
        sonde: cpu_seconds(bench, bench.sonde().args(["fmt", "a.bt"]))?,
        peer: None,
    })
}

fn reports(bench: &Bench, stacks: u64) -> Result<Vec<Timed>> {
    write_profiles(bench, stacks)?;
    let time = |(title, arguments, peer): (&str, &str, &str)| {
        let sonde = cpu_seconds(
            bench,
            bench.sonde().arg("report").args(arguments.split(' ')),
        )?;
        let (name, arguments) = peer.split_once(' ').unwrap_or_default();
        let time_peer = |program| {
            let seconds = cpu_seconds(bench, Command::new(program).args(arguments.split(' ')))?;
            anyhow::Ok((name.into(), seconds))
        };
        Ok(Timed {
            title: title.into(),
            size: Some(stacks),
            sonde,
            peer: find_peer(bench, name).map(time_peer).transpose()?,
        })
    };
    REPORTS.into_iter().map(time).collect()
}

fn find_peer(bench: &Bench, name: &str) -> Option<PathBuf> {
    if name == "pprof" {
        let path = Command::new("go").args(["tool", "-n", name]).read_quietly();
        return Some(path.ok()?.trim().into());
    }
    let among_peers = std::path::absolute(bench.options.peers.join(name)).ok();
    (among_peers.filter(|path| path.is_file())).or_else(|| shell::find_program(name))
}

/// Two profiles that have half their stacks in common, and the first as `perf script` prints it.
fn write_profiles(bench: &Bench, stacks: u64) -> Result<()> {
    const DEPTH: u64 = 20;
    // Stacks share their outer frames, and come in no order.
    let frames = |stack: u64| {
        (0..DEPTH).map(move |depth| {
            let branch = stack % (1 << depth);
            format!("server::layer{depth}::handler_{}", branch % (stacks / 50))
        })
    };
    for (name, first) in [("a.folded", 0), ("b.folded", stacks / 2)] {
        let mut file = BufWriter::new(File::create(bench.file(name))?);
        for stack in first..first + stacks {
            let text = Vec::from_iter(frames(stack)).join(";");
            writeln!(file, "server;{text} {}", 1 + stack % 7)?;
        }
        file.flush()?;
    }
    let mut file = BufWriter::new(File::create(bench.file("a.perf"))?);
    for stack in 0..stacks {
        writeln!(file, "server 7 [000] 100.{stack:06}: 1 cpu-clock:")?;
        for frame in frames(stack).rev() {
            writeln!(file, "\t    55d0a1b2c3d4 {frame}+0x1a (/usr/bin/server)")?;
        }
        writeln!(file)?;
    }
    Ok(file.flush()?)
}
