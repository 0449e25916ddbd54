//! `cargo xtask bench`: sonde beside its peers, in one run. docs/performance.md has the method.

mod aggregations;
mod dotnet_probes;
mod dumps;
mod events;
mod folded;
mod formats;
mod languages;
mod memory;
mod namesakes;
mod nettrace;
mod off_cpu;
mod process;
mod profile;
mod program_time;
mod programs;
mod scale;
mod serve;
mod sidecar;
mod startup;
mod strace;
mod table;
mod tools;
mod unprivileged;
mod verbs;
mod workload;

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use tempfile::TempDir;

use crate::shell::{self, Run};
use crate::{cargo, packages};
use table::Row;

struct Benchmark {
    name: &'static str,
    title: &'static str,
    peer: &'static str,
    run: fn(&Bench) -> Result<Vec<Row>>,
}

const BENCHMARKS: &[Benchmark] = &[
    Benchmark {
        name: "startup",
        title: "Start to exit",
        peer: "bpftrace",
        run: startup::time,
    },
    Benchmark {
        name: "memory",
        title: "Peak memory, the kernel's included",
        peer: "bpftrace",
        run: startup::memory,
    },
    Benchmark {
        name: "wildcard",
        title: "Attaching and detaching many probes",
        peer: "bpftrace",
        run: startup::wildcard,
    },
    Benchmark {
        name: "events",
        title: "Time added per event",
        peer: "bpftrace",
        run: events::cost,
    },
    Benchmark {
        name: "aggregations",
        title: "Time added per event by the other aggregations",
        peer: "bpftrace's `hist`",
        run: aggregations::cost,
    },
    Benchmark {
        name: "dtrace",
        title: "Time added per event by D programs",
        peer: "bpftrace",
        run: events::cost_in_d,
    },
    Benchmark {
        name: "printf",
        title: "A flood of output",
        peer: "bpftrace",
        run: events::flood,
    },
    Benchmark {
        name: "profile",
        title: "From start to folded stacks, at 999 Hz",
        peer: "perf",
        run: profile::cost,
    },
    Benchmark {
        name: "slowdown",
        title: "Slowdown of the target at 99 Hz",
        peer: "",
        run: profile::slowdown,
    },
    Benchmark {
        name: "languages",
        title: "Profiles of language runtimes",
        peer: "",
        run: languages::accuracy,
    },
    Benchmark {
        name: "interpreters",
        title: "Profiling Python and Ruby at 100 Hz",
        peer: "peer",
        run: languages::cost,
    },
    Benchmark {
        name: "switches",
        title: "Time added per context switch",
        peer: "offcputime-libbpf",
        run: off_cpu::cost,
    },
    Benchmark {
        name: "waits",
        title: "Off-CPU totals",
        peer: "",
        run: off_cpu::accuracy,
    },
    Benchmark {
        name: "scale",
        title: "Long profiles and large files",
        peer: "",
        run: scale::growth,
    },
    Benchmark {
        name: "formats",
        title: "CPU time of each kind of output, at two sizes",
        peer: "peer",
        run: formats::cost,
    },
    Benchmark {
        name: "nettrace",
        title: "Recording and reading .NET's events",
        peer: "",
        run: nettrace::cost,
    },
    Benchmark {
        name: "strace",
        title: "Time added to each syscall of `dd bs=1k`",
        peer: "peer",
        run: strace::cost,
    },
    Benchmark {
        name: "tools",
        title: "The packaged tools: start-up, and time added per event",
        peer: "libbpf-tools",
        run: tools::cost,
    },
    Benchmark {
        name: "dotnet-probes",
        title: "Scripts on a flood of .NET events",
        peer: "",
        run: dotnet_probes::flood,
    },
    Benchmark {
        name: "unprivileged",
        title: "Without eBPF, as an ordinary user",
        peer: "peer",
        run: unprivileged::cost,
    },
    Benchmark {
        name: "dumps",
        title: "Commands on a .NET dump of ten million objects",
        peer: "",
        run: dumps::cost,
    },
    Benchmark {
        name: "verbs",
        title: "CPU time of the .NET verbs, on ten times the usual size",
        peer: "",
        run: verbs::growth,
    },
    Benchmark {
        name: "serve",
        title: "Serving metrics and a profile",
        peer: "",
        run: serve::cost,
    },
    Benchmark {
        name: "sidecar",
        title: "The .NET sidecar, idle",
        peer: "",
        run: sidecar::idle,
    },
];

#[derive(clap::Args)]
pub struct Options {
    /// The folder that holds bpftrace, perf, strace, and libbpf-tools as NAME-libbpf
    #[arg(long, value_name = "DIR")]
    peers: PathBuf,
    /// Measure this binary instead of a fresh release build
    #[arg(long, value_name = "FILE")]
    sonde: Option<PathBuf>,
    /// Benchmarks such as `events`, or single rows such as `events/hist` [default: all]
    names: Vec<String>,
}

/// What a benchmark works with.
struct Bench<'a> {
    options: &'a Options,
    sonde: PathBuf,
    scratch: TempDir,
}

impl Bench<'_> {
    fn sonde(&self) -> Command {
        Command::new(&self.sonde)
    }

    fn peer(&self, name: &str) -> Command {
        Command::new(self.options.peers.join(name))
    }

    /// sonde and bpftrace, in that order, with the same arguments.
    fn tracers(&self, args: &[&str]) -> [Command; 2] {
        [self.sonde(), self.peer("bpftrace")].map(|mut tracer| {
            tracer.args(args);
            tracer
        })
    }

    fn file(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn wants(&self, benchmark: &str, row: &str) -> bool {
        let names = &self.options.names;
        let chosen = |name: &String| name == benchmark || *name == format!("{benchmark}/{row}");
        names.is_empty() || names.iter().any(chosen)
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let benchmarks = select(&options.names)?;
    let sonde = match &options.sonde {
        Some(path) => std::path::absolute(path)?,
        None => cargo::build_release()?,
    };
    if !shell::is_root() {
        let mut again = shell::as_root(std::env::current_exe()?);
        again.args(["bench", "--sonde"]).arg(sonde);
        again
            .arg("--peers")
            .arg(&options.peers)
            .args(&options.names);
        return Ok(ExitCode::from(u8::from(!again.status()?.success())));
    }
    packages::install(packages::BENCH)?;
    let bench = Bench {
        options,
        sonde,
        scratch: TempDir::new()?,
    };
    println!("{}", describe_machine(&bench)?);

    let (mut met, mut missed, mut failed) = (0, 0, Vec::new());
    let start = Instant::now();
    for benchmark in benchmarks {
        println!("\n### {} (`{}`)\n", benchmark.title, benchmark.name);
        let outcome = (benchmark.run)(&bench).and_then(|rows| {
            ensure!(!rows.is_empty(), "it has no row of that name");
            Ok(rows)
        });
        match outcome {
            Ok(rows) => {
                print!("{}", table::markdown(benchmark.peer, &rows));
                met += rows.iter().filter(|row| row.met() == Some(true)).count();
                missed += rows.iter().filter(|row| row.met() == Some(false)).count();
            }
            Err(error) => {
                println!("Not measured: {error:#}");
                failed.push(benchmark.name);
            }
        }
    }
    let seconds = start.elapsed().as_secs();
    println!("\n{met} targets met and {missed} missed, in {seconds} s.");
    ensure!(failed.is_empty(), "not measured: {}", failed.join(", "));
    Ok(ExitCode::SUCCESS)
}

fn select(names: &[String]) -> Result<Vec<&'static Benchmark>> {
    let names: Vec<_> = names
        .iter()
        .flat_map(|name| name.split('/').next())
        .collect();
    let known: Vec<_> = BENCHMARKS.iter().map(|benchmark| benchmark.name).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(name)) {
        bail!(
            "no benchmark is named {unknown}; there are: {}",
            known.join(", ")
        );
    }
    let chosen = |benchmark: &&Benchmark| names.is_empty() || names.contains(&benchmark.name);
    Ok(BENCHMARKS.iter().filter(chosen).collect())
}

fn describe_machine(bench: &Bench) -> Result<String> {
    let processors = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = memory::field(&processors, "model name").unwrap_or("an unknown processor");
    let cores = std::thread::available_parallelism()?;
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let load = std::fs::read_to_string("/proc/loadavg")?;
    let bpftrace = bench.peer("bpftrace").arg("--version").read_quietly()?;
    Ok(format!(
        "{cores} cores of {model}, Linux {}, {}. Load average at the start: {}.",
        kernel.trim(),
        bpftrace.trim(),
        load.split(' ').next().unwrap_or_default(),
    ))
}
