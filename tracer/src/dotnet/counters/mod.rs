//! `sonde dotnet counters`.

mod board;
mod export;
mod names;
mod screen;
mod watcher;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use sonde_dotnet::counters::{Selection, Settings};

pub use self::board::{Board, USUAL};
pub use self::export::timestamp;
use self::export::{Export, ExportFormat};
pub use self::names::Naming;
use self::screen::Screen;
pub use self::watcher::{View, Watcher};
use super::launch::{Subject, Watch};
use super::ps;
use super::stream::Stream;
use crate::log::Log;
use crate::run;
use crate::tools::explain_usage;

/// Watch a process's EventCounters and System.Diagnostics.Metrics.
#[derive(Parser)]
#[command(bin_name = "sonde dotnet counters")]
enum Verb {
    /// Show the values as they change
    Monitor {
        /// Add a column with each value's last change
        #[arg(long = "showDeltas", alias = "show-deltas")]
        show_deltas: bool,
        #[command(flatten)]
        flags: Flags,
    },
    /// Write the values to a file
    Collect {
        #[arg(long, ignore_case = true, default_value = "csv")]
        format: ExportFormat,
        /// The file, which gets the format's ending; `-` is standard output
        #[arg(short, long, value_name = "FILE", default_value = "counter")]
        output: PathBuf,
        #[command(flatten)]
        flags: Flags,
    },
    /// List the .NET processes
    Ps,
}

#[derive(clap::Args)]
struct Flags {
    /// EventSources and meters. EventCounters\NAME leaves out the meter of that name
    #[arg(
        long,
        value_name = "NAME[COUNTER,...],...",
        default_value = "System.Runtime"
    )]
    counters: Selection,
    /// The seconds between values
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = interval)]
    refresh_interval: f64,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    watch: Watch,
}

#[derive(clap::Args)]
pub struct Limits {
    /// The most series that the process keeps for its meters
    #[arg(long = "maxTimeSeries", alias = "max-time-series", value_name = "N")]
    #[arg(default_value = "10000", value_parser = clap::value_parser!(u32).range(1..1 << 31))]
    most_series: u32,
    /// The most of those that are histograms
    #[arg(long = "maxHistograms", alias = "max-histograms", value_name = "N")]
    #[arg(default_value = "500", value_parser = clap::value_parser!(u32).range(1..1 << 31))]
    most_histograms: u32,
}

impl Limits {
    pub fn every(&self, interval_seconds: f64) -> Settings {
        Settings {
            interval_seconds,
            most_series: self.most_series,
            most_histograms: self.most_histograms,
        }
    }
}

pub fn interval(text: &str) -> Result<f64, &'static str> {
    let seconds = text.parse().ok().filter(|it| (0.1..=86400.0).contains(it));
    seconds.ok_or("it is a number of seconds, from 0.1 to a day's")
}

pub fn syntax() -> clap::Command {
    Verb::command()
}

pub fn main(words: &[OsString]) -> Result<u8> {
    match Verb::try_parse_from(words) {
        Ok(Verb::Monitor { show_deltas, flags }) => {
            let subject = flags.watch.open()?;
            let mut screen = Screen::new(subject.runtime.id(), show_deltas)?;
            watch(&flags, subject, &mut screen)
        }
        Ok(Verb::Collect {
            format,
            output,
            flags,
        }) => {
            let subject = flags.watch.open()?;
            let mut export = Export::create(&output, format, &subject.runtime)?;
            watch(&flags, subject, &mut export)
        }
        Ok(Verb::Ps) => ps::list(),
        Err(error) => explain_usage(&error),
    }
}

fn watch(flags: &Flags, subject: Subject, view: &mut dyn View) -> Result<u8> {
    let mut watcher = Watcher::new(&subject.runtime, view);
    let start = |config: &_, left| Stream::start(&subject, config, left);
    let settings = flags.limits.every(flags.refresh_interval);
    match watcher.watch(&flags.counters, settings, flags.watch.duration, &start) {
        Ok(was_stopped) => {
            if !watcher.has_values {
                Log::default()
                    .warning("no value came: check the names in --counters, or watch for longer");
            }
            Ok(subject.finish(was_stopped))
        }
        Err(error) => run::status_after(&error.downcast()?),
    }
}
