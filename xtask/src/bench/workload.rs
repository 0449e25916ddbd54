//! The programs in xtask/workloads.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result};

use super::Bench;
use crate::shell::{Run, repository};

/// As in syscalls.c.
pub const CALLS_PER_BATCH: u64 = 5000;

pub fn source(file: &str) -> PathBuf {
    repository().join("xtask/workloads").join(file)
}

/// Builds a C program, with frame pointers.
pub fn compile(bench: &Bench, name: &str) -> Result<PathBuf> {
    let binary = bench.file(name);
    if !binary.exists() {
        let mut cc = Command::new("cc");
        cc.args(["-O1", "-Wall", "-fno-omit-frame-pointer", "-pthread", "-o"]);
        cc.arg(&binary).arg(source(&format!("{name}.c"))).run()?;
    }
    Ok(binary)
}

/// A running syscalls.c.
pub struct Caller {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Caller {
    pub fn start(bench: &Bench) -> Result<Self> {
        let mut command = Command::new(compile(bench, "syscalls")?);
        let mut child = command
            .current_dir(bench.scratch.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(child.stdout.take().context("no pipe")?);
        let mut caller = Self { child, answers };
        // It has finished starting once it answers.
        caller.time("getuid", 1)?;
        Ok(caller)
    }

    pub fn pid(&self) -> String {
        self.child.id().to_string()
    }

    /// Makes the calls, and returns the nanoseconds that each took.
    pub fn time(&mut self, call: &str, batches: u64) -> Result<f64> {
        Ok(self.make(call, batches)?[0])
    }

    /// Makes the calls, and returns how many they were.
    pub fn count(&mut self, call: &str, batches: u64) -> Result<f64> {
        Ok(self.make(call, batches)?[1])
    }

    fn make(&mut self, call: &str, batches: u64) -> Result<[f64; 2]> {
        writeln!(
            self.child.stdin.as_ref().context("no pipe")?,
            "{call} {batches}"
        )?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer)?;
        let (time, count) = answer.split_once(' ').context("the workload died")?;
        Ok([time.parse()?, count.trim().parse()?])
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        // This closes its standard input, which ends it.
        let _ = self.child.wait();
    }
}
