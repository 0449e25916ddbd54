//! `sonde dotnet counters`.

mod export;
mod screen;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use foldhash::HashSet;
use sonde_dotnet::counters::{Counters, Reading, Selection, Settings, Update};
use sonde_dotnet::nettrace::Reader;
use sonde_report::profile::printable;

use self::export::{Export, ExportFormat};
use self::screen::Screen;
use super::launch::{Subject, Watch};
use super::ps;
use super::stream::Stream;
use crate::log::Log;
use crate::tools::explain_usage;
use crate::{report, run};

const MOST_PROBLEMS: usize = 20;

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
    /// The most series that the process keeps for its meters
    #[arg(long = "maxTimeSeries", alias = "max-time-series", value_name = "N")]
    #[arg(default_value = "10000", value_parser = clap::value_parser!(u32).range(1..1 << 31))]
    most_series: u32,
    /// The most of those that are histograms
    #[arg(long = "maxHistograms", alias = "max-histograms", value_name = "N")]
    #[arg(default_value = "500", value_parser = clap::value_parser!(u32).range(1..1 << 31))]
    most_histograms: u32,
    #[command(flatten)]
    watch: Watch,
}

fn interval(text: &str) -> Result<f64, &'static str> {
    let seconds = text.parse().ok().filter(|it| (0.1..=86400.0).contains(it));
    seconds.ok_or("it is a number of seconds, from 0.1 to a day's")
}

/// Where values go.
trait View {
    /// `time` is since 1970.
    fn add(&mut self, time: Duration, reading: Reading) -> io::Result<()>;
    fn remove(&mut self, _provider: &str, _name: &str) {}
    /// Called between batches of values.
    fn flush(&mut self) -> io::Result<()>;
    fn finish(&mut self) -> io::Result<()> {
        self.flush()
    }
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

struct Watcher<'a> {
    view: &'a mut dyn View,
    problems: HashSet<String>,
    has_values: bool,
}

fn watch(flags: &Flags, subject: Subject, view: &mut dyn View) -> Result<u8> {
    let mut watcher = Watcher {
        view,
        problems: HashSet::default(),
        has_values: false,
    };
    match watcher.watch(flags, &subject) {
        Ok(was_stopped) => Ok(subject.finish(was_stopped)),
        Err(error) => run::status_after(&error.downcast()?),
    }
}

impl Watcher<'_> {
    /// Gives whether we ended the session, rather than the process.
    fn watch(&mut self, flags: &Flags, subject: &Subject) -> Result<bool> {
        let mut settings = Settings {
            interval_seconds: flags.refresh_interval,
            most_series: flags.most_series,
            most_histograms: flags.most_histograms,
        };
        let (start, mut may_yield) = (Instant::now(), true);
        let reader = loop {
            let client = format!("sonde-{}-{}", std::process::id(), report::now());
            let mut counters = Counters::new(flags.counters.clone(), settings, client);
            let left = (flags.watch.duration).map(|it| it.saturating_sub(start.elapsed()));
            let mut reader = Reader::new(Stream::start(subject, &counters.session(), left)?);
            match self.follow(&mut reader, &mut counters, may_yield)? {
                Some(theirs) => (settings, may_yield) = (theirs, false),
                None => break reader,
            }
            self.warn(format!(
                "another tool is watching the process's meters, so its interval of {} s and its \
                 limits apply",
                settings.interval_seconds
            ));
        };
        self.view.finish()?;
        if let lost @ 1.. = reader.lost() {
            self.warn(format!(
                "the runtime dropped {lost} events, so values are missing"
            ));
        }
        if !self.has_values {
            self.warn("no value came: check the names in --counters, or watch for longer".into());
        }
        Ok(reader.get_ref().was_stopped())
    }

    /// Reads a session to its end. If it `may_yield`, another tool's settings end it and are given.
    fn follow(
        &mut self,
        reader: &mut Reader<Stream>,
        counters: &mut Counters,
        may_yield: bool,
    ) -> Result<Option<Settings>> {
        let (mut updates, mut theirs) = (Vec::new(), None);
        loop {
            match reader.advance() {
                Ok(true) => counters.observe(&reader.current(), &mut updates),
                Ok(false) => return Ok(theirs),
                Err(error) if error.would_block() => self.view.flush()?,
                Err(error) => return Err(error.into()),
            }
            for update in updates.drain(..) {
                match update {
                    Update::Reading(reading) if theirs.is_none() => {
                        let time = reader.header().unix_time(reader.current().time);
                        self.view.add(Duration::from_nanos(time), reading)?;
                        self.has_values = true;
                    }
                    Update::Ended { provider, name } if !reader.get_ref().was_stopped() => {
                        self.view.remove(&provider, &name);
                    }
                    Update::Conflict(settings) if may_yield => {
                        theirs = Some(settings);
                        reader.get_mut().stop();
                    }
                    Update::Conflict(_) => {
                        self.warn("the process's meters cannot be shared".into())
                    }
                    Update::Problem(text) => self.warn(text),
                    Update::Reading(_) | Update::Ended { .. } => {}
                }
            }
        }
    }

    /// Says each thing once.
    fn warn(&mut self, text: String) {
        if self.problems.len() < MOST_PROBLEMS && self.problems.insert(text.clone()) {
            Log::default().warning(printable(text.lines().next().unwrap_or_default()));
        }
    }
}
