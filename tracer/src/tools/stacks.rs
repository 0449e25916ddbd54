//! The output of a tool that sums into `@stacks`.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use sonde_dsl::engine::{Engine, Row};
use sonde_dsl::ir::{AfterRead, Map, MapId, Program};
use sonde_report::profile::rows::{FrameStyle, Listing, Notation, StackRow, expand};
use sonde_report::profile::{About, Format, Profile, Unit};
use sonde_report::script::Values;

use super::asleep::Asleep;
use super::invocation::Invocation;
use super::live::LiveView;
use crate::report::{Destination, format_for, now};
use crate::run::Sink;

pub(super) const MAP: &str = "@stacks";
/// The kernel's rows are moved here this often, so that a long run does not fill its map.
const DRAIN_PERIOD: Duration = Duration::from_secs(1);

enum View {
    Listing(Listing),
    File(Format),
    Live(LiveView),
}

pub struct Stacks<'a> {
    invocation: &'a Invocation,
    view: View,
    /// The weights since the last summary, unless the view is a listing.
    profile: Profile,
    /// From the map's unit to the one that is shown.
    divisor: u64,
    /// The time between summaries, if there is more than one.
    interval: Option<Duration>,
    since: Instant,
    /// `None` until the threads that were asleep at the start have been looked at.
    asleep: Option<Asleep>,
    destination: Destination,
}

pub(super) fn map_named<'p>(program: &'p Program, name: &str) -> Option<(MapId, &'p Map)> {
    (0..)
        .map(MapId)
        .zip(&program.maps)
        .find(|(_, map)| map.name == name)
}

/// `words` is the value of the header's `stacks:`. The map holds a time in nanoseconds.
pub(super) fn describe(invocation: &Invocation, words: &str) -> Result<About> {
    let unit = words.split(' ').next();
    let title = invocation.entries("title").next().unwrap_or_default();
    Ok(About {
        title: expand(title, |name| invocation.describe(name)),
        unit: match unit {
            Some("samples") => Unit::Samples,
            Some("count") => Unit::Count,
            Some("bytes") => Unit::Bytes,
            Some("time" | "blocked") => Unit::Microseconds,
            _ => bail!("unknown unit in 'stacks: {words}'"),
        },
        off_cpu: unit == Some("blocked"),
        annotated: invocation.flags.is_set("annotations"),
        ..About::default()
    })
}

impl<'a> Stacks<'a> {
    /// `words` is the value of the header's `stacks:`.
    pub fn new(invocation: &'a Invocation, words: &str) -> Result<Self> {
        let flags = &invocation.flags;
        let has = |word| words.split(' ').any(|found| found == word);
        let about = describe(invocation, words)?;
        let (unit, divisor) = (
            about.unit,
            if about.unit == Unit::Microseconds {
                1000
            } else {
                1
            },
        );
        let style = FrameStyle {
            address: has("address") || flags.is_set("address"),
            offset: has("offset") || flags.is_set("offset"),
            module: has("module"),
        };
        let mut interval = flags.seconds("interval");
        let view = match flags.output.as_deref().and_then(format_for) {
            _ if has("live") => {
                interval = interval.or(Some(Duration::from_secs(1)));
                View::Live(LiveView::new(flags))
            }
            _ if flags.is_set("json") => {
                View::Listing(Listing::new(Notation::Json(unit.name()), style))
            }
            Some(Format::Folded) => View::File(Format::Folded),
            Some(format) => {
                ensure!(
                    !flags.is_set("folded"),
                    "-f and the name after -o ask for different formats"
                );
                ensure!(
                    interval.is_none(),
                    "-i prints many summaries, and this format holds one"
                );
                View::File(format)
            }
            None if flags.is_set("folded") => View::File(Format::Folded),
            None => {
                let lines = invocation.entries("row").map(String::from).collect();
                View::Listing(Listing::new(Notation::Template(lines), style))
            }
        };
        Ok(Self {
            profile: Profile::new(about),
            destination: Destination::new(flags.output.clone()),
            since: Instant::now(),
            asleep: None,
            invocation,
            view,
            divisor,
            interval,
        })
    }

    pub fn has_timeline(&self) -> bool {
        matches!(self.view, View::File(format) if format.has_timeline())
    }

    pub fn status(&self) -> u8 {
        self.destination.status()
    }

    fn is_text(&self) -> bool {
        matches!(self.view, View::Listing(_)) && !self.invocation.flags.is_set("json")
    }

    /// Prints the header's line of this key, where the output is for a person.
    fn announce(&mut self, key: &'static str, program: &Program) -> Result<()> {
        let Some(template) = self
            .invocation
            .entries(key)
            .next()
            .filter(|_| self.is_text())
        else {
            return Ok(());
        };
        let line = expand(template, |name| match name {
            "points" => Invocation::points(program).to_string(),
            _ => self.invocation.describe(name),
        });
        self.destination.append(|out| writeln!(out, "{line}"))
    }

    fn summarize(&mut self, values: &mut Values) -> Result<()> {
        let elapsed = std::mem::replace(&mut self.since, Instant::now()).elapsed();
        let next = Profile::new(self.profile.about.clone());
        let mut profile = std::mem::replace(&mut self.profile, next);
        profile.divide(self.divisor);
        profile.about.duration = elapsed.as_nanos() as u64;
        let time = values.time_of_day();
        let heading = match self.invocation.flags.is_set("timestamp") {
            _ if !self.is_text() => String::new(),
            true => format!("\n{time}\n"),
            false => "\n".into(),
        };
        let is_document = matches!(self.view, View::File(_)) && self.interval.is_none();
        let lists_nothing = matches!(&self.view, View::Listing(listing) if listing.is_empty());
        let (view, divisor) = (&mut self.view, self.divisor);
        let write = |out: &mut dyn Write| -> io::Result<()> {
            out.write_all(heading.as_bytes())?;
            match view {
                View::Listing(listing) => listing.write(divisor, out),
                View::File(format) => format.write(&profile, out),
                View::Live(live) => live.draw(&profile, &time, out),
            }
        };
        if !is_document {
            if lists_nothing && self.interval.is_none() {
                self.destination.report(&profile);
            }
            return self.destination.append(write);
        }
        self.destination.write(write)?;
        self.destination.report(&profile);
        Ok(())
    }
}

impl Sink for Stacks<'_> {
    fn compiled(&mut self, _: &Program) -> Result<()> {
        self.destination.open()
    }

    fn drains(&self, map: &Map) -> bool {
        map.name == MAP
    }

    fn attached(&mut self, _: &mut dyn Engine, values: &mut Values) -> Result<()> {
        self.since = Instant::now();
        self.profile.about.start = now();
        self.announce("banner", values.program)
    }

    fn started(&mut self, engine: &mut dyn Engine, values: &mut Values) -> Result<()> {
        let processes = &self.invocation.processes;
        self.asleep = Some(Asleep::look(engine, values.program, processes)?);
        Ok(())
    }

    fn period(&self) -> Option<Duration> {
        Some(self.interval.unwrap_or(DRAIN_PERIOD))
    }

    fn tick(&mut self, engine: &mut dyn Engine, values: &mut Values) -> Result<ControlFlow<()>> {
        if let Some((id, map)) = map_named(values.program, MAP) {
            self.map(map, engine.read_map(id, AfterRead::Clear)?, values)?;
        }
        if self.interval.is_some() {
            self.summarize(values)?;
        }
        Ok(match self.status() {
            0 => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        })
    }

    /// The tool's other maps are its working state.
    fn takes(&self, _: &Map) -> bool {
        true
    }

    fn map(&mut self, map: &Map, rows: Vec<Row>, values: &mut Values) -> Result<()> {
        let delimited = self.invocation.flags.is_set("delimited");
        let hides_kernel = self.invocation.flags.is_set("user-stacks-only");
        let waker = (self.invocation.entries("waker").next()).map(|at| at.trim_end_matches('*'));
        for row in rows.iter().filter(|_| map.name == MAP) {
            let Some(mut row) = StackRow::read(map, row, values) else {
                continue;
            };
            if let Some(asleep) = &self.asleep {
                asleep.fill_in(&mut row, values);
            }
            if let Some(prefix) = waker {
                row.blame_interrupts(prefix);
                let hidden = |name: &str| hides_kernel && name == "waker_kernel";
                row.fields.retain(|(name, _)| !hidden(name));
            }
            match &mut self.view {
                View::Listing(listing) => listing.add(&row),
                _ => row.add_to(&mut self.profile, delimited),
            }
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut dyn Engine, values: &mut Values) -> Result<()> {
        self.summarize(values)?;
        self.announce("footer", values.program)
    }
}
