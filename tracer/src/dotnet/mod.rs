//! `sonde dotnet TOOL`: Microsoft's diagnostic tools, with their verbs and flags.

mod background;
pub mod counters;
mod dump;
mod duration;
mod first_collection;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod gcdump;
mod growing;
mod keeper;
pub mod last_words;
mod launch;
pub mod monitor;
mod ps;
mod response_files;
pub mod roster;
mod stack;
mod stream;
mod symbol;
mod target;
mod trace;

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Command;
use sonde_report::script::Calendar;

pub use self::trace::read_profile;
use crate::log::Log;
use crate::{run, tools};

pub struct Tool {
    name: &'static str,
    /// Empty for one that only sonde itself runs.
    summary: &'static str,
    /// The first word is the tool's name. Returns the exit status.
    main: fn(&[OsString]) -> Result<u8>,
    syntax: fn() -> Command,
}

const TOOLS: &[Tool] = &[
    Tool {
        name: "ps",
        summary: "List the .NET processes that can be traced",
        main: ps::main,
        syntax: ps::syntax,
    },
    Tool {
        name: "gcdump",
        summary: "Take and read snapshots of the managed heap",
        main: gcdump::main,
        syntax: gcdump::syntax,
    },
    Tool {
        name: "trace",
        summary: "Record events in a nettrace file, and read one",
        main: trace::main,
        syntax: trace::syntax,
    },
    Tool {
        name: "counters",
        summary: "Watch or record counters and metrics",
        main: counters::main,
        syntax: counters::syntax,
    },
    Tool {
        name: "stack",
        summary: "Print each thread's managed stack",
        main: stack::main,
        syntax: stack::syntax,
    },
    Tool {
        name: "dump",
        summary: "Take a memory dump, and run commands on one",
        main: dump::main,
        syntax: dump::syntax,
    },
    Tool {
        name: "diagnose",
        summary: "Find why a process hangs or leaks",
        main: dump::diagnose,
        syntax: dump::diagnose_syntax,
    },
    Tool {
        name: "symbol",
        summary: "Fetch a dump's DAC, modules and symbols",
        main: symbol::main,
        syntax: symbol::syntax,
    },
    Tool {
        name: "monitor",
        summary: "Serve dumps, traces, logs and counters over HTTP",
        main: monitor::main,
        syntax: monitor::syntax,
    },
    dump::HOST_TOOL,
];

impl Tool {
    fn named(name: &str) -> Option<&'static Self> {
        TOOLS.iter().find(|tool| tool.name == name)
    }

    /// The tool that a link such as `dotnet-trace` stands for.
    pub fn linked_as(name: &str) -> Option<&'static Self> {
        Self::named(name.strip_prefix("dotnet-")?)
    }

    pub fn run(&self, words: &[OsString]) -> Result<u8> {
        (self.main)(&response_files::expand(words)?)
    }
}

pub fn main(words: &[OsString]) -> Result<u8> {
    let Some(name) = words.get(1).map(|name| name.to_string_lossy()) else {
        Log::default().write(&usage());
        return Ok(2);
    };
    if let Some(tool) = Tool::named(&name) {
        return tool.run(&words[1..]);
    }
    match tools::Tool::named(&format!("dotnet-{name}")) {
        Some(script) => script.main(&words[1..]),
        None if matches!(&*name, "-h" | "--help" | "help") => run::print(&usage()),
        None => bail!("'{name}' is not a .NET tool. `sonde dotnet --help` lists them."),
    }
}

const SUMMARY: &str = "Diagnose .NET programs, as their own user and with no SDK.";

pub fn syntax() -> Command {
    let shown = TOOLS.iter().filter(|tool| !tool.summary.is_empty());
    Command::new("dotnet")
        .about(SUMMARY)
        .subcommand_required(true)
        .subcommands(shown.map(|tool| (tool.syntax)().name(tool.name)))
        .subcommands(tools::Tool::syntaxes(true))
}

/// The local time, for the name of a new file.
fn date_and_time() -> String {
    let (mut text, now) = (Vec::new(), Duration::from_nanos(crate::report::now()));
    Calendar::default().write(&mut text, b"%Y%m%d_%H%M%S", &[], now);
    String::from_utf8_lossy(&text).into()
}

fn usage() -> String {
    let shown = TOOLS.iter().filter(|tool| !tool.summary.is_empty());
    let all = shown.map(|tool| (tool.name, tool.summary));
    let all = all.chain(tools::Tool::for_dotnet());
    let rows = all.map(|(name, summary)| format!("    {name:<13}{summary}\n"));
    format!(
        "{SUMMARY}\n\n\
         Usage: sonde dotnet TOOL [VERB] [FLAGS]\n\n\
         Tools:\n{}\n\
         `sonde dotnet TOOL --help` describes one. A link named dotnet-TOOL runs it too.\n",
        rows.collect::<String>()
    )
}
