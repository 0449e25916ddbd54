//! `cargo xtask fuzz`: every parser under libFuzzer, one at a time.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Run, repository};
use crate::{cargo, packages};

/// An input that takes longer is a finding.
const SECONDS_PER_INPUT: u32 = 20;

#[derive(clap::Args)]
pub struct Options {
    /// Only the targets whose names contain one of these
    names: Vec<String>,
    /// For each target
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Run the target on this one input, such as a finding
    #[arg(long, value_name = "FILE", requires = "names")]
    replay: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    packages::install(packages::BUILD)?;
    packages::install(packages::TEST)?;
    packages::install(packages::FUZZ)?;
    let home = repository().join("target/fuzz");
    let fuzzer = build(&home)?;
    let all = Command::new(&fuzzer).arg("fuzz").read()?;
    let is_chosen = |target: &&str| {
        options.names.is_empty() || options.names.iter().any(|name| target.contains(name))
    };
    let chosen = Vec::from_iter(all.lines().filter(is_chosen));
    ensure!(!chosen.is_empty(), "the targets are:\n{all}");

    println!(
        "{:<20}{:>12}{:>8}  Findings",
        "Target", "Executions", "Edges"
    );
    let mut found = 0;
    for target in chosen {
        let folder = home.join(target);
        let [corpus, findings] = ["corpus", "findings"].map(|name| folder.join(name));
        fs::create_dir_all(&corpus)?;
        let mut command = shell::as_root(&fuzzer);
        command.args(["fuzz", target]).arg(&folder);
        command.arg(format!("-timeout={SECONDS_PER_INPUT}"));
        command.arg(format!("-artifact_prefix={}/", findings.display()));
        fs::create_dir_all(&findings)?;
        match &options.replay {
            Some(input) => command.arg(input).run()?,
            None => found += explore(target, command.arg(corpus), &folder, options.seconds)?,
        }
    }
    ensure!(
        found == 0,
        "see the findings and the log under {}",
        home.display()
    );
    Ok(())
}

/// Prints the target's row, and returns the number of its findings.
fn explore(target: &str, command: &mut Command, folder: &Path, seconds: u32) -> Result<usize> {
    let findings = || Ok::<_, anyhow::Error>(fs::read_dir(folder.join("findings"))?.count());
    let status = command
        .arg(format!("-max_total_time={seconds}"))
        .args(["-print_final_stats=1", "-report_slow_units=1000"])
        .stderr(File::create(folder.join("log"))?)
        .status()?;
    let log = String::from_utf8_lossy(&fs::read(folder.join("log"))?).into_owned();
    let after = |mark| {
        log.rsplit_once(mark)
            .and_then(|it| it.1.split_whitespace().next())
    };
    let [runs, edges] = ["executed_units:", " cov:"].map(|mark| after(mark).unwrap_or("?"));
    let found = findings()?.max(usize::from(!status.success()));
    println!("{target:<20}{runs:>12}{edges:>8}  {found}");
    Ok(found)
}

/// A sonde with coverage counters, whose verb `fuzz` runs a target.
fn build(home: &Path) -> Result<PathBuf> {
    let mut rustc = cargo::command(&["rustc", "--package=sonde", "--bin=sonde", "--features=fuzz"]);
    rustc.env(
        "RUSTC_WORKSPACE_WRAPPER",
        repository().join("fuzz/instrument"),
    );
    rustc.arg("--").arg(format!("-Clink-arg={}", library()?));
    rustc.arg("-Clink-arg=-lstdc++").run()?;
    // The next ordinary build puts its own there again.
    let (built, fuzzer) = (repository().join("target/debug/sonde"), home.join("sonde"));
    fs::create_dir_all(home)?;
    fs::rename(built, &fuzzer)?;
    Ok(fuzzer)
}

fn library() -> Result<String> {
    let name = format!("libclang_rt.fuzzer_no_main-{}.a", std::env::consts::ARCH);
    let list = format!("ls /usr/lib/llvm-*/lib/clang/*/lib/linux/{name} | tail -n 1");
    let found = Command::new("sh").args(["-c", &list]).read()?;
    (found.lines().next().map(String::from)).with_context(|| format!("cannot find {name}"))
}
