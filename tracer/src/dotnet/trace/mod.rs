//! `sonde dotnet trace`.

mod chromium;
mod collect;
mod convert;
mod profile;
pub mod providers;
mod report;
mod stopping;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use clap::{CommandFactory, Parser};
use sonde_dotnet::nettrace::Reader;
use sonde_report::profile::decompressed;

pub use self::collect::record;
pub use self::profile::read_profile;
pub use self::stopping::StoppingEvent;
use super::ps;
use crate::log::{Log, reason};
use crate::run;
use crate::tools::explain_usage;

/// Record a process's events in a nettrace file, and read such files.
#[derive(Parser)]
#[command(bin_name = "sonde dotnet trace")]
enum Verb {
    Collect(Box<collect::Arguments>),
    /// List the sets of providers that --profile names
    ListProfiles,
    Convert(convert::Arguments),
    Report(report::Arguments),
    /// List the .NET processes
    Ps,
}

pub fn syntax() -> clap::Command {
    Verb::command()
}

pub fn main(words: &[OsString]) -> Result<u8> {
    match Verb::try_parse_from(words) {
        Ok(Verb::Collect(arguments)) => collect::run(&arguments),
        Ok(Verb::ListProfiles) => run::print(&providers::list_profiles()),
        Ok(Verb::Convert(arguments)) => convert::run(&arguments),
        Ok(Verb::Report(arguments)) => report::run(&arguments),
        Ok(Verb::Ps) => ps::list(),
        Err(error) => explain_usage(&error),
    }
}

/// Gives `work` the trace in a file, which may be gzipped. `-` is standard input.
fn read_file<T>(path: &Path, work: impl FnOnce(Reader<&mut dyn Read>) -> Result<T>) -> Result<T> {
    let name = path.display();
    let mut file: Box<dyn Read> = match File::open(path) {
        _ if path == Path::new("-") => Box::new(io::stdin()),
        file => Box::new(file.map_err(|error| anyhow!("cannot open {name}: {}", reason(error)))?),
    };
    let read = || work(Reader::new(&mut decompressed(&mut file)?));
    read().with_context(|| name.to_string())
}

/// For a trace that has been read.
fn warn_of_gaps<R>(reader: &Reader<R>) {
    if let lost @ 1.. = reader.lost() {
        Log::default().warning(format_args!(
            "the trace lacks {lost} events that the runtime dropped"
        ));
    }
    if reader.is_cut_off() {
        Log::default().warning("the trace is cut off: its last events and names may be missing");
    }
}
