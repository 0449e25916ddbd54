//! The output of a tool that prints a record for each event, or summarises maps.

mod cycles;
mod idle;
mod layout;

use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;
use sonde_dsl::engine::{Engine, Row};
use sonde_dsl::ir::{AfterRead, Map, MapId, Program};
use sonde_dsl::probe::ProbeKind;
use sonde_dsl::record::Record;
use sonde_dsl::types::Type;
use sonde_report::script::{Printer, Values};
use sonde_report::table::{Datum, Entry, Joined};

use self::cycles::Graph;
pub use self::layout::Layout;
use super::asleep::Asleep;
use super::invocation::Invocation;
use super::stacks::map_named;
use crate::run::{Sink, probes_of};

/// A record with this field is the start of the next record's buffer, from the same `tid`.
pub const CONTINUED: &str = "continued";
const DEADLOCK_PERIOD: Duration = Duration::from_millis(500);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub struct Table<'a> {
    invocation: &'a Invocation,
    layout: Layout<'a>,
    /// Text that waits for a hook that can print.
    out: Vec<u8>,
    unfinished: HashMap<i128, Vec<u8>>,
    rows: Joined,
    details: Joined,
    cycles: Vec<Entry>,
    summaries_left: Option<u64>,
}

impl<'a> Table<'a> {
    pub fn new(invocation: &'a Invocation) -> Result<Self> {
        let layout = Layout::new(invocation)?;
        Ok(Self {
            summaries_left: invocation
                .flags
                .number("count")
                .filter(|_| layout.summary.is_some()),
            invocation,
            layout,
            out: Vec::new(),
            unfinished: HashMap::default(),
            rows: Joined::default(),
            details: Joined::default(),
            cycles: Vec::new(),
        })
    }

    fn finds_cycles(&self) -> bool {
        self.layout
            .summary
            .as_ref()
            .is_some_and(|summary| summary.finds_cycles)
    }

    fn deadlocks(&self, engine: &mut dyn Engine, values: &mut Values) -> Result<Vec<Entry>> {
        if let Some((sleepers, _)) = map_named(values.program, "@asleep") {
            engine.read_map(sleepers, AfterRead::Clear)?;
        }
        fire(engine, values.program, ProbeKind::Iterator)?;
        let asleep = Asleep::look(engine, values.program, &self.invocation.processes)?;
        Ok(Graph::of_sleepers(&asleep, values).cycles("Deadlock"))
    }

    fn hand_over(&mut self, printer: &mut Printer) {
        printer.verbatim(&self.out);
        self.out.clear();
    }

    /// Joins a buffer that came in pieces. `None` until its last piece.
    fn complete(&mut self, mut entry: Entry) -> Option<Entry> {
        let Some(Datum::Number(tid)) = entry.get("tid") else {
            return Some(entry);
        };
        for (name, datum) in &mut entry.fields {
            match datum {
                Datum::Words(piece) if &**name == CONTINUED => {
                    self.unfinished.entry(tid).or_default().append(piece);
                    return None;
                }
                Datum::Words(last) => {
                    drop(last.splice(..0, self.unfinished.remove(&tid).unwrap_or_default()))
                }
                _ => {}
            }
        }
        Some(entry)
    }

    fn summarize(&mut self, values: &mut Values) {
        let (Some(summary), flags) = (&self.layout.summary, &self.invocation.flags) else {
            return;
        };
        let mut entries = std::mem::take(&mut self.rows).sorted(summary.sort.as_deref());
        entries.append(&mut self.cycles);
        entries.retain(|entry| self.layout.accepts(entry));
        let by_weight = summary.details.as_ref().map(|(map, _)| map.as_str());
        let details = std::mem::take(&mut self.details).sorted(by_weight);
        if summary.hides_idle {
            idle::leave_out(&mut entries, &details);
        }
        entries.truncate(summary.top.unwrap_or(usize::MAX));
        if summary.is_ascending {
            entries.reverse();
        }
        if let Some((_, most)) = &summary.details {
            for detail in details {
                let owner = entries
                    .iter_mut()
                    .find(|entry| detail.fields.starts_with(&entry.fields));
                owner
                    .into_iter()
                    .filter(|owner| owner.details.len() < *most)
                    .for_each(|owner| owner.details.push(detail.clone()));
            }
        }

        let clears =
            summary.clears_screen && flags.output.is_none() && std::io::stdout().is_terminal();
        let time = Datum::Text(values.time_of_day().into());
        self.layout
            .say(&mut self.out, if clears { CLEAR_SCREEN } else { "\n" });
        if flags.is_set("timestamp") {
            self.layout
                .say(&mut self.out, &format!("{}\n", time.text()));
        }
        let now = Entry {
            fields: vec![("time".into(), time)],
            ..Entry::default()
        };
        self.layout.write_line(&mut self.out, "title", &now);
        self.layout.write_headings(&mut self.out);
        if entries.is_empty() {
            self.layout.write_line(&mut self.out, "empty", &now);
        }
        for mut entry in entries {
            if flags.is_set("json") && flags.is_set("interval") {
                entry.fields.splice(..0, now.fields.clone());
            }
            self.layout.write_entry(&mut self.out, &entry);
        }
    }
}

impl Sink for Table<'_> {
    fn drains(&self, map: &Map) -> bool {
        self.period().is_some()
            && self
                .layout
                .summary
                .as_ref()
                .is_some_and(|summary| summary.reads(&map.name) && !summary.is_cumulative)
    }

    fn attached(&mut self, _: &mut dyn Engine, values: &mut Values) -> Result<()> {
        let points = Datum::Number(Invocation::points(values.program) as i128);
        let facts = Entry {
            fields: vec![("points".into(), points)],
            ..Entry::default()
        };
        self.layout.write_line(&mut self.out, "banner", &facts);
        if self.layout.summary.is_none() {
            self.layout.write_headings(&mut self.out);
        }
        Ok(())
    }

    fn period(&self) -> Option<Duration> {
        if self.finds_cycles() {
            return Some(DEADLOCK_PERIOD);
        }
        self.invocation
            .flags
            .seconds("interval")
            .filter(|_| self.layout.summary.is_some())
    }

    fn tick(&mut self, engine: &mut dyn Engine, values: &mut Values) -> Result<ControlFlow<()>> {
        let program = values.program;
        if self.finds_cycles() {
            // A thread can wake while the others are looked at, but not out of a real deadlock.
            if !self.deadlocks(engine, values)?.is_empty() {
                self.cycles = self.deadlocks(engine, values)?;
            }
            return Ok(if self.cycles.is_empty() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            });
        }
        // A tool works out its summary in a `self:signal` probe, if it has to.
        fire(engine, program, ProbeKind::Signal)?;
        for (id, map) in (0..).map(MapId).zip(&program.maps) {
            if self
                .layout
                .summary
                .as_ref()
                .is_some_and(|summary| summary.reads(&map.name))
            {
                let after = if self.drains(map) {
                    AfterRead::Clear
                } else {
                    AfterRead::Keep
                };
                self.map(map, engine.read_map(id, after)?, values)?;
            }
        }
        self.summarize(values);
        self.summaries_left = self.summaries_left.map(|left| left.saturating_sub(1));
        Ok(if self.summaries_left == Some(0) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    }

    fn value(&mut self, ty: &Type, record: Record, printer: &mut Printer) {
        let entry = self.complete(Entry::read(ty, record, &mut printer.values));
        if let Some(entry) = entry.filter(|entry| self.layout.accepts(entry)) {
            self.layout.write_entry(&mut self.out, &entry);
        }
        self.hand_over(printer);
    }

    fn idle(&mut self, printer: &mut Printer) {
        self.hand_over(printer);
    }

    /// The tool's other maps are its working state.
    fn takes(&self, _: &Map) -> bool {
        true
    }

    fn map(&mut self, map: &Map, rows: Vec<Row>, values: &mut Values) -> Result<()> {
        match &self.layout.summary {
            Some(summary) if summary.is_detail(&map.name) => {
                self.details
                    .add(map, rows, values, |datum| self.layout.trim(datum))
            }
            Some(summary) if summary.reads(&map.name) => {
                self.rows
                    .add(map, rows, values, |datum| self.layout.trim(datum))
            }
            Some(summary) if summary.finds_cycles && map.name == "@results" => {
                self.cycles
                    .extend(Graph::of_orders(map, rows, values).cycles("Potential deadlock"));
            }
            _ => {}
        }
        Ok(())
    }

    fn last_words(&mut self, printer: &mut Printer) {
        if self.summaries_left != Some(0) {
            self.summarize(&mut printer.values);
        }
        self.layout
            .write_line(&mut self.out, "footer", &Entry::default());
        self.hand_over(printer);
    }
}

fn fire(engine: &mut dyn Engine, program: &Program, kind: ProbeKind) -> Result<()> {
    probes_of(program, kind).try_for_each(|probe| Ok(engine.fire(probe, 1).map(drop)?))
}
