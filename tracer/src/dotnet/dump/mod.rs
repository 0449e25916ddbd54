//! `sonde dotnet dump` and `sonde dotnet diagnose`.

mod analyze;
mod collect;
mod progress;
mod prompt;
mod stage;
mod unpaused;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use sonde_dotnet::ipc::Runtime;

pub use self::analyze::open;
use self::analyze::{HOST, Reading, host};
use self::collect::NoPtrace;
pub use self::collect::{Kind, Request};
pub use self::stage::sweep;
use super::target::Target;
use crate::tools::explain_usage;

/// Take memory dumps, and look into them.
#[derive(Parser)]
#[command(bin_name = "sonde dotnet dump", after_help = DUMP_EXAMPLES)]
enum Verb {
    /// Write a process's memory to a file that only you can read. The process pauses meanwhile.
    Collect {
        #[command(flatten)]
        target: Target,
        /// `-` is standard output [default: core_DATE_TIME]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        request: Request,
    },
    /// Run commands on a dump: from -c, from standard input, or at a prompt
    Analyze {
        file: PathBuf,
        /// Run this first. `-c help` lists the commands
        #[arg(short, long, value_name = "COMMAND")]
        command: Vec<String>,
        #[command(flatten)]
        reading: Reading,
    },
    /// List the .NET processes
    Ps,
}

const DUMP_EXAMPLES: &str = "\
Examples:
    sonde dotnet dump collect -p 1234 --type Heap -o app.dump
    sonde dotnet dump analyze app.dump
    sonde dotnet dump analyze app.dump -c 'dumpheap -stat' -c exit
    sonde dotnet dump analyze app.dump --json -c 'rooted 12 -type Connection | get Session.Id'";

pub fn syntax() -> clap::Command {
    Verb::command()
}

pub fn main(words: &[OsString]) -> Result<u8> {
    match Verb::try_parse_from(words) {
        Err(error) => explain_usage(&error),
        Ok(Verb::Collect {
            target,
            output,
            request,
        }) => {
            let output =
                output.unwrap_or_else(|| format!("core_{}", super::date_and_time()).into());
            request.save(&target.runtime()?, &output).map(|_| 0)
        }
        Ok(Verb::Analyze {
            file,
            command,
            reading,
        }) => reading.analyze(&file, &command),
        Ok(Verb::Ps) => super::ps::list(),
    }
}

/// Find why a .NET process hangs or leaks.
///
/// It looks for lock cycles, locks held across I/O, thread pool starvation, sync-over-async waits
/// and piles of dynamic assemblies, and shows what retains the most memory. A running process
/// pauses while it writes a dump, which is then deleted.
#[derive(Parser)]
#[command(bin_name = "sonde dotnet diagnose")]
struct Diagnose {
    /// A process, or a dump of one
    #[arg(
        value_name = "PID|FILE",
        conflicts_with = "target",
        required_unless_present = "target"
    )]
    subject: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
    /// Keep the process's dump in this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

pub fn diagnose_syntax() -> clap::Command {
    Diagnose::command()
}

pub fn diagnose(words: &[OsString]) -> Result<u8> {
    let Diagnose {
        subject,
        target,
        output,
        reading,
    } = match Diagnose::try_parse_from(words) {
        Ok(arguments) => arguments,
        Err(error) => return explain_usage(&error),
    };
    crate::static_build::check_dac_can_load()?;
    let pid = |path: &Path| path.to_str()?.parse().ok().filter(|_| !path.is_file());
    let runtime = match subject.as_deref().map(|path| (path, pid(path))) {
        Some((path, None)) => {
            anyhow::ensure!(output.is_none(), "-o is for the dump of a running process");
            return reading.diagnose(open(path, reading.search(path))?);
        }
        Some((_, Some(pid))) => Runtime::find(pid)?,
        None => target.runtime()?,
    };
    let request = Request::of(Kind::Heap);
    anyhow::ensure!(
        output.as_deref().is_none_or(collect::is_replaceable),
        "-o takes a plain file"
    );
    let search = || sonde_dumps::Search {
        root: sonde_stacks::file::Root::of_process(runtime.pid()).unwrap_or_default(),
        ..reading.search(output.as_deref().unwrap_or("/".as_ref()))
    };
    let file = match &output {
        Some(path) => request.save(&runtime, path),
        None => request.unnamed(&runtime),
    };
    let dump = match file {
        Err(error) if error.is::<NoPtrace>() && output.is_none() => (unpaused::copy(&runtime, search))
            .context("the runtime may not use ptrace to write a dump, and no copy could be made; `sonde dotnet stack report` still works")?,
        file => sonde_dumps::Dump::new(file?, search())?,
    };
    reading.diagnose(dump)
}

pub const HOST_TOOL: super::Tool = super::Tool {
    name: HOST,
    summary: "",
    main: host,
    syntax: clap::Command::default,
};
