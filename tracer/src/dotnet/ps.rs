//! `sonde dotnet ps`.

use std::ffi::OsString;
use std::fs;
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use sonde_dotnet::ipc::{ProcessInfo, Runtime};
use sonde_report::profile::printable;

use crate::log::Log;
use crate::run;
use crate::tools::explain_usage;

/// A stopped process must not hold up the list.
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);
const ASKED_AT_ONCE: usize = 64;

/// List the .NET processes that can be traced, in containers too.
#[derive(Parser)]
#[command(bin_name = "sonde dotnet ps")]
struct Arguments {}

pub struct Process {
    pub runtime: Runtime,
    /// Of the program's file.
    pub name: String,
    /// For a runtime that did not answer, what /proc has.
    pub info: ProcessInfo,
}

impl Process {
    pub fn of(runtime: &Runtime) -> Self {
        let info = runtime.clone().with_timeout(TIME_TO_ANSWER).info();
        let info = info.unwrap_or_else(|_| ProcessInfo {
            command_line: command_line(runtime.pid()).unwrap_or_default(),
            ..ProcessInfo::default()
        });
        let program = fs::read_link(format!("/proc/{}/exe", runtime.pid()));
        let program = program.unwrap_or(info.command_line.split(' ').take(1).collect());
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        Self {
            runtime: runtime.clone(),
            name: name.trim_end_matches(" (deleted)").into(),
            info,
        }
    }

    pub fn all() -> Vec<Self> {
        let ask = |runtimes: &[Runtime]| -> Vec<Self> {
            std::thread::scope(|scope| {
                let spawn =
                    |it| std::thread::Builder::new().spawn_scoped(scope, move || Self::of(it));
                let threads: Vec<_> = runtimes.iter().map(spawn).collect();
                let answers = threads.into_iter().map(|it| it.ok()?.join().ok());
                (answers.zip(runtimes))
                    .map(|(answer, runtime)| answer.unwrap_or_else(|| Self::of(runtime)))
                    .collect()
            })
        };
        Runtime::all().chunks(ASKED_AT_ONCE).flat_map(ask).collect()
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || self.info.assembly == name
    }

    /// The entry assembly, which says more than `dotnet` does.
    pub fn title(&self) -> &str {
        match &*self.info.assembly {
            "" => &self.name,
            assembly => assembly,
        }
    }
}

pub fn syntax() -> clap::Command {
    Arguments::command()
}

/// As /proc has it.
pub fn command_line(pid: u32) -> Option<String> {
    let words = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    Some(
        String::from_utf8_lossy(&words)
            .replace('\0', " ")
            .trim_end()
            .into(),
    )
}

pub fn main(words: &[OsString]) -> Result<u8> {
    match Arguments::try_parse_from(words) {
        Ok(Arguments {}) => list(),
        Err(error) => explain_usage(&error),
    }
}

pub fn list() -> Result<u8> {
    let processes = Process::all();
    if processes.is_empty() {
        Log::default().write("There is no .NET process that this user can trace.\n");
        return Ok(0);
    }
    let row = |[pid, own_pid, version, name, command]: [&str; 5]| {
        let line = format!("{pid:>7} {own_pid:>7} {version:<9} {name:<20} {command}");
        format!("{}\n", printable(line.trim_end()))
    };
    let mut text = row(["PID", "NSPID", "RUNTIME", "NAME", "COMMAND"]);
    for process in &processes {
        let Process { runtime, info, .. } = process;
        let version = info.version.split('+').find(|it| !it.is_empty());
        text += &row([
            &runtime.id().to_string(),
            &runtime.own_pid().to_string(),
            version.unwrap_or("?"),
            process.title(),
            &info.command_line,
        ]);
    }
    run::print(&text)
}
