//! `sonde dotnet gcdump`: snapshots of the managed heap.

mod flame;
mod tables;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{CommandFactory, Parser};
use sonde_dotnet::heap::{self, Snapshot};
use sonde_report::profile::{Format, Profile, printable};

use super::ps::{self, Process};
use super::target::Target;
use crate::log::{Log, reason};
use crate::report::{Destination, format_for};
use crate::run;
use crate::tools::explain_usage;

pub const DEFAULT_TIMEOUT: u64 = 30;

/// Take and read snapshots of the managed heap: its objects, and what keeps them alive.
#[derive(Parser)]
#[command(bin_name = "sonde dotnet gcdump", after_help = EXAMPLES)]
enum Verb {
    /// Write a process's heap to a .gcdump file. This causes one full collection.
    Collect {
        #[command(flatten)]
        target: Target,
        /// [default: DATE_TIME_PID.gcdump]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Show progress even if standard error is not a terminal
        #[arg(short, long)]
        verbose: bool,
        /// Give up if the process sends nothing of its heap for this long
        #[arg(short, long, value_name = "SECONDS", default_value_t = DEFAULT_TIMEOUT)]
        timeout: u64,
    },
    /// Show counts, sizes and retained sizes by type, or the paths from the roots to a type
    Report {
        /// A .gcdump file, or a trace that holds a heap walk
        #[arg(conflicts_with = "target", required_unless_present = "target")]
        file: Option<PathBuf>,
        #[command(flatten)]
        target: Target,
        #[arg(short = 't', long, ignore_case = true, value_parser = ["heapstat"])]
        report_type: Option<String>,
        /// Show what keeps the objects of this type alive; a part of its name will do
        #[arg(long, value_name = "TYPE", conflicts_with = "output")]
        roots: Option<String>,
        #[command(flatten)]
        view: View,
    },
    /// Show what grew and what shrank between two snapshots
    Diff {
        before: PathBuf,
        after: PathBuf,
        #[command(flatten)]
        view: View,
    },
    /// Turn the heap walk in a trace into a .gcdump file
    Convert {
        input: PathBuf,
        /// [default: INPUT with the ending .gcdump]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// List the .NET processes
    Ps,
}

#[derive(clap::Args)]
struct View {
    /// Draw retained memory as a flame graph: .html, .svg, .folded, .pprof or .json
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["top", "json"])]
    output: Option<PathBuf>,
    /// Show only the first N rows
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// One JSON object for each row
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
    sonde dotnet gcdump collect -p 1234 -o before.gcdump
    sonde dotnet gcdump diff before.gcdump after.gcdump --top 10
    sonde dotnet gcdump report after.gcdump --roots Order
    sonde dotnet gcdump report after.gcdump -o heap.html";

pub fn syntax() -> clap::Command {
    Verb::command()
}

pub fn main(words: &[OsString]) -> Result<u8> {
    let verb = match Verb::try_parse_from(words) {
        Ok(verb) => verb,
        Err(error) => return explain_usage(&error),
    };
    match verb {
        Verb::Collect {
            target,
            output,
            verbose,
            timeout,
        } => {
            let runtime = target.runtime()?;
            let path = match output {
                Some(path) if path.extension().is_some() || path.exists() => path,
                Some(path) => path.with_extension("gcdump"),
                None => format!("{}_{}.gcdump", super::date_and_time(), runtime.id()).into(),
            };
            save(&path, || take(&runtime, timeout, verbose))
        }
        Verb::Report {
            file,
            target,
            roots,
            view,
            ..
        } => {
            let format = view.format()?;
            let snapshot = match &file {
                Some(path) => read(path)?,
                None => take(&target.runtime()?, DEFAULT_TIMEOUT, false)?,
            };
            match (format, roots) {
                (Some(format), _) => view.draw(format, &flame::retained(&snapshot)),
                (_, Some(name)) => run::print(&tables::roots(&snapshot.graph, &name, &view)?),
                _ => run::print(&tables::by_type(&snapshot.graph, &view)),
            }
        }
        Verb::Diff {
            before,
            after,
            view,
        } => match view.format()? {
            Some(format) => {
                let profile = |path| read(path).map(|snapshot| flame::retained(&snapshot));
                let mut both = Profile::difference(&profile(&before)?, &profile(&after)?, false);
                both.about.title = format!("{} → {}", before.display(), after.display());
                view.draw(format, &both)
            }
            None => {
                let totals = |path| read(path).map(|it| tables::totals_by_name(&it.graph));
                run::print(&tables::changes(totals(&before)?, totals(&after)?, &view))
            }
        },
        Verb::Convert { input, output } => {
            let path = output.unwrap_or_else(|| input.with_extension("gcdump"));
            save(&path, || read(&input))
        }
        Verb::Ps => ps::list(),
    }
}

impl View {
    fn format(&self) -> Result<Option<Format>> {
        let format =
            |path| format_for(path).context("-o takes .html, .svg, .folded, .pprof or .json");
        self.output.as_deref().map(format).transpose()
    }

    fn draw(&self, format: Format, profile: &Profile) -> Result<u8> {
        let mut destination = Destination::new(self.output.clone());
        destination.write(|out| format.write(profile, out))?;
        destination.report(profile);
        Ok(destination.status())
    }
}

pub fn take(runtime: &sonde_dotnet::ipc::Runtime, timeout: u64, verbose: bool) -> Result<Snapshot> {
    let process_name = Process::of(runtime).title().to_owned();
    let is_terminal = io::stderr().is_terminal();
    let mut progress = |objects| match (is_terminal, verbose) {
        (true, _) => Log::default().write(&format!("{objects} objects\r")),
        (_, true) => Log::default().write(&format!("{objects} objects\n")),
        _ => {}
    };
    let snapshot = heap::collect(runtime, Duration::from_secs(timeout), &mut progress);
    if is_terminal {
        Log::default().write("\x1b[K");
    }
    let snapshot = Snapshot {
        process_name,
        ..snapshot?
    };
    warn_of_gaps(&snapshot);
    Ok(snapshot)
}

/// A bad path is refused before the process is paused, and a failure leaves no file.
fn save(path: &Path, snapshot: impl FnOnce() -> Result<Snapshot>) -> Result<u8> {
    let failed = |error| anyhow!("cannot write {}: {}", path.display(), reason(error));
    let mut file = run::OutputFile::reserve(path).map_err(failed)?;
    let bytes = snapshot()?.to_file()?;
    file.replace(|out| out.write_all(&bytes)).map_err(failed)?;
    Log::default().write(&format!(
        "Wrote {} ({} bytes)\n",
        path.display(),
        bytes.len()
    ));
    Ok(0)
}

fn read(path: &Path) -> Result<Snapshot> {
    let name = path.display();
    ensure!(!path.is_dir(), "{name} is a directory");
    let file = File::open(path).map_err(|e| anyhow!("cannot open {name}: {}", reason(e)))?;
    let snapshot = Snapshot::read(file).with_context(|| name.to_string())?;
    warn_of_gaps(&snapshot);
    Ok(snapshot)
}

fn warn_of_gaps(snapshot: &Snapshot) {
    for gap in &snapshot.gaps {
        Log::default().warning(format_args!(
            "the snapshot is incomplete: {}",
            printable(gap)
        ));
    }
}
