//! `sonde dotnet dump`, `diagnose` and `symbol`, as an ordinary user, on `faults.cs`.

mod collecting;
mod damage;
mod planted;
mod prompt;
mod symbols;

use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::*;

/// Small stacks keep the dumps small.
fn faults(version: u32, arguments: &[&str]) -> Cmd {
    (dotnet(version, "faults").args(arguments))
        .env("DOTNET_PROCESSOR_COUNT", 2)
        .under(["prlimit", "--stack=524288"])
        .as_user()
}

#[track_caller]
fn ready(program: Cmd) -> Process {
    let mut process = program.timeout(120).spawn();
    process.wait_for("ready");
    process
}

fn collect(target: &Process, kind: &str, to: &Path) -> Cmd {
    sonde(["dotnet", "dump", "collect", "--type", kind, "-p"])
        .arg(target.pid())
        .arg("-o")
        .arg(to.display())
}

struct Dump {
    path: PathBuf,
    folder: TempDir,
}

impl Dump {
    #[track_caller]
    fn of(target: &Process, kind: &str) -> Self {
        let folder = user_folder();
        let path = folder.path().join("app.dump");
        collect(target, kind, &path).as_user().run();
        Self { path, folder }
    }

    fn analyze(&self, commands: &[&str]) -> Cmd {
        let commands = commands.iter().flat_map(|command| ["-c", command]);
        let analyze = sonde(["dotnet", "dump", "analyze"]).arg(self.path.display());
        analyze.args(commands).timeout(180).as_user()
    }

    /// One for each command, none of which may warn.
    #[track_caller]
    fn answers<const N: usize>(&self, commands: [&str; N]) -> [Value; N] {
        let out = self.analyze(&commands).arg("--json").run();
        out.stderr_lacks("WARNING").json().try_into().unwrap()
    }
}

/// The value at a JSON pointer in each row of a list.
#[track_caller]
fn column(list: &Value, pointer: &str) -> Value {
    let rows = list.as_array().unwrap_or_else(|| panic!("{list}")).iter();
    rows.map(|row| row.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value}"))
}

/// The line of `faults.cs` that has `code`.
fn line_of(code: &str) -> usize {
    let source = std::fs::read_to_string(repository("tracer/tests/workloads/faults.cs")).unwrap();
    source.lines().position(|line| line.contains(code)).unwrap() + 1
}
