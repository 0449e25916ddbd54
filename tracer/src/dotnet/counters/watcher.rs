//! Follows a process's counters, sharing its meters with any other tool that watches them.

use std::io;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashSet;
use sonde_dotnet::counters::{Counters, Reading, Selection, Settings, Update};
use sonde_dotnet::ipc::{Runtime, SessionConfig};
use sonde_dotnet::nettrace::Reader;
use sonde_report::profile::printable;

use crate::dotnet::stream::Stream;
use crate::log::Log;
use crate::report;
use crate::threads::spawn;

const MOST_PROBLEMS: usize = 20;

/// Where values go.
pub trait View {
    /// `time` is since 1970.
    fn add(&mut self, time: Duration, reading: Reading) -> io::Result<()>;
    fn remove(&mut self, _provider: &str, _name: &str) {}
    /// Called between batches of values.
    fn flush(&mut self) -> io::Result<()>;
    fn finish(&mut self) -> io::Result<()> {
        self.flush()
    }
}

pub struct Watcher<'a> {
    runtime: &'a Runtime,
    view: &'a mut dyn View,
    problems: HashSet<String>,
    pub has_values: bool,
}

impl<'a> Watcher<'a> {
    pub fn new(runtime: &'a Runtime, view: &'a mut dyn View) -> Self {
        Self {
            runtime,
            view,
            problems: HashSet::default(),
            has_values: false,
        }
    }

    /// Gives whether we ended the session, rather than the process.
    pub fn watch(
        &mut self,
        selection: &Selection,
        mut settings: Settings,
        duration: Option<Duration>,
        start_session: &dyn Fn(&SessionConfig, Option<Duration>) -> Result<Stream>,
    ) -> Result<bool> {
        let (start, mut may_yield) = (Instant::now(), true);
        let reader = loop {
            let client = format!("sonde-{}-{}", std::process::id(), report::now());
            let mut counters = Counters::new(selection.clone(), settings, client);
            let left = duration.map(|it| it.saturating_sub(start.elapsed()));
            let primer = counters.prime(self.runtime);
            let mut reader = Reader::new(start_session(&counters.session(), left)?);
            if let Some(primer) = primer {
                let drain = |mut rest| _ = io::copy(&mut rest, &mut io::sink());
                let _ = spawn("sonde-primer", move || _ = primer.finish().map(drain));
            }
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
