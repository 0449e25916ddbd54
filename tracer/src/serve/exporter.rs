//! A served script's part in its run: it turns maps into metrics and profiles.
//!
//! A map that the script only writes is emptied into bounded totals here, so that keys which come
//! and go do not pile up in the kernel. What the script clears by itself is added to them too.

use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sonde_dsl::engine::{Cell, Engine, Row};
use sonde_dsl::ir::{Action, AfterRead, Map, MapId, MapValue, Program};
use sonde_dsl::record::Record;
use sonde_dsl::source::Source;
use sonde_dsl::types::Type;
use sonde_report::metrics::{Family, MapMetric, Meaning, identifier};
use sonde_report::profile::rows::StackRow;
use sonde_report::profile::{About, Unit};
use sonde_report::script::{Printer, Values};
use sonde_report::table::Entry;

use super::job::{Mailbox, Name, Question};
use super::profiles::Recorder;
use super::usage::Usage;
use super::{Agent, lock, own_metrics};
use crate::run::{self, Settings, Sink};

/// How often maps are emptied when nobody asks for them.
const PERIOD: Duration = Duration::from_secs(10);

/// What a tool's header says of its maps. The others are its working state.
pub struct ToolMaps<'a> {
    /// Each map to serve, and how many of its units make a second if it holds times.
    pub maps: Vec<(String, Option<f64>)>,
    /// For a map of stacks: what its profile measures, and what a weight is multiplied by.
    pub stacks: Option<(About, u64)>,
    /// Whether a row or an event passes the tool's flags.
    pub accepts: &'a dyn Fn(&Entry) -> bool,
}

enum Outlet {
    Metric(Box<MapMetric>),
    Profile(Box<Recorder>),
}

struct Served {
    id: MapId,
    outlet: Outlet,
    is_drained: bool,
}

pub struct Exporter<'a> {
    name: &'a str,
    agent: &'a Agent,
    mailbox: &'a Mailbox,
    check: &'a dyn Fn(&[Name]) -> Result<()>,
    attached: Sender<Vec<Name>>,
    tool: Option<ToolMaps<'a>>,
    maps: Vec<Served>,
    drained_names: Vec<String>,
    /// For a tool that prints a record for each event: their count.
    events: Option<MapMetric>,
    drained_at: Instant,
}

impl<'a> Exporter<'a> {
    pub(super) fn new(
        name: &'a str,
        agent: &'a Agent,
        mailbox: &'a Mailbox,
        check: &'a dyn Fn(&[Name]) -> Result<()>,
        attached: Sender<Vec<Name>>,
    ) -> Self {
        Self {
            name,
            agent,
            mailbox,
            check,
            attached,
            tool: None,
            maps: Vec::new(),
            drained_names: Vec::new(),
            events: None,
            drained_at: Instant::now(),
        }
    }

    pub fn run(
        self,
        script: Source,
        mut settings: Settings,
        tool: Option<ToolMaps<'_>>,
    ) -> Result<u8> {
        settings.log.quiet = true;
        settings.is_one_of_many = true;
        run::run(script, &settings, &mut Exporter { tool, ..self })
    }

    fn serve(&self, program: &Program, id: MapId, map: &Map) -> Option<Served> {
        let (usage, own_name) = (Usage::of(program, id), identifier(&map.name));
        let file = identifier(&Path::new(self.name).file_stem()?.to_string_lossy());
        let (name, per_second) = match &self.tool {
            Some(tool) => {
                let (_, per_second) = tool.maps.iter().find(|(name, _)| *name == map.name)?;
                (format!("{file}_{own_name}"), *per_second)
            }
            None if map.is_hidden() || map.name.starts_with("@_") => return None,
            None if own_name.is_empty() => (file.clone(), None),
            None => (own_name, None),
        };
        let is_weight = matches!(map.value, MapValue::Count | MapValue::Sum { .. });
        let profile = match &self.tool {
            Some(tool) => tool
                .stacks
                .clone()
                .map(|(about, scale)| (file, about, scale)),
            None if is_weight && usage.is_write_only && StackRow::can_read(map) => {
                let (title, unit) = (format!("{} of {}", map.name, self.name), Unit::Count);
                Some((
                    name.clone(),
                    About {
                        title,
                        unit,
                        ..About::default()
                    },
                    1,
                ))
            }
            None => None,
        };
        if let Some((name, about, scale)) = profile {
            let outlet = Outlet::Profile(Recorder::new(name, about, scale).into());
            return Some(Served {
                id,
                outlet,
                is_drained: true,
            });
        }
        let meaning = Meaning {
            name: format!("sonde_{name}{}", per_second.map_or("", |_| "_seconds")),
            help: format!("{} of {}", map.name, self.name),
            divisor: per_second.unwrap_or(1.0),
            only_counts: usage.only_counts,
        };
        let metric = MapMetric::new(map, meaning, self.agent.most_series)?;
        Some(Served {
            id,
            is_drained: usage.is_write_only && (metric.accumulates() || !usage.is_cleared),
            outlet: Outlet::Metric(metric.into()),
        })
    }

    fn names(&self) -> Vec<Name> {
        let names = self.maps.iter().map(|served| match &served.outlet {
            Outlet::Metric(metric) => Name::Metric(metric.name()),
            Outlet::Profile(recorder) => Name::Profile(recorder.name.clone()),
        });
        names.collect()
    }

    fn accepts(&self) -> &'a dyn Fn(&Entry) -> bool {
        self.tool.as_ref().map_or(&|_| true, |tool| tool.accepts)
    }

    /// Empties the maps of stacks into the store of profiles, or else the others into their totals.
    fn drain(&mut self, stacks: bool, engine: &mut dyn Engine, values: &mut Values) -> Result<()> {
        for index in 0..self.maps.len() {
            let Served {
                id,
                outlet,
                is_drained,
            } = &self.maps[index];
            if *is_drained && stacks == matches!(outlet, Outlet::Profile(_)) {
                self.emptied(*id, &engine.read_map(*id, AfterRead::Clear)?, values);
                if let Outlet::Profile(recorder) = &mut self.maps[index].outlet {
                    recorder.hand_over(&self.agent.profiles)?;
                }
            }
        }
        Ok(())
    }

    fn metrics(&mut self, engine: &mut dyn Engine, values: &mut Values) -> Result<Vec<Family>> {
        self.drain(false, engine, values)?;
        let accepts = self.accepts();
        let mut families = vec![own_metrics::losses(self.name, engine.faults())];
        for served in &mut self.maps {
            if let Outlet::Metric(metric) = &mut served.outlet {
                let rows = match served.is_drained {
                    true => Vec::new(),
                    false => engine.read_map(served.id, AfterRead::Keep)?,
                };
                families.push(metric.family(&rows, values, accepts));
            }
        }
        families.extend(
            self.events
                .as_mut()
                .map(|it| it.family(&[], values, accepts)),
        );
        Ok(families)
    }

    /// The count of a tool's events, by command if they name one.
    fn event_counter(&self, program: &Program, has_comm: bool) -> Option<MapMetric> {
        let map = Map {
            name: "@events".into(),
            key: has_comm.then_some(Type::String(16)),
            key_texts: vec!["comm".into()],
            value: MapValue::Count,
            declaration: None,
            site: program.probes.first()?.site,
        };
        let meaning = Meaning {
            name: format!("sonde_{}_events", identifier(self.name)),
            help: format!("Rows of {}", self.name),
            divisor: 1.0,
            only_counts: true,
        };
        MapMetric::new(&map, meaning, self.agent.most_series)
    }
}

impl Sink for Exporter<'_> {
    fn compiled(&mut self, program: &Program) -> Result<()> {
        let maps = || (0..).map(MapId).zip(&program.maps);
        self.maps = maps()
            .filter_map(|(id, map)| self.serve(program, id, map))
            .collect();
        let drained = self.maps.iter().filter(|served| served.is_drained);
        self.drained_names = drained
            .map(|it| program.maps[it.id.index()].name.clone())
            .collect();
        if self.tool.as_ref().is_some_and(|tool| tool.maps.is_empty()) {
            let has_comm = |ty: &Type| matches!(ty, Type::Record(fields) if fields.iter().any(|it| &*it.0 == "comm"));
            let mut printed = program.events.iter().flat_map(|event| &event.arguments);
            self.events = self.event_counter(program, printed.any(has_comm));
        }
        let names = self.names();
        for (index, name) in names.iter().enumerate() {
            ensure!(
                !names[..index].contains(name),
                "two maps would both be {name}"
            );
            ensure!(
                !matches!(name, Name::Metric(name) if name.starts_with(own_metrics::PREFIX)),
                "{name} is a name that sonde keeps"
            );
        }
        (self.check)(&names)
    }

    fn drains(&self, map: &Map) -> bool {
        self.drained_names.contains(&map.name)
    }

    fn attached(&mut self, _: &mut dyn Engine, _: &mut Values) -> Result<()> {
        let _ = self.attached.send(self.names());
        Ok(())
    }

    fn period(&self) -> Option<Duration> {
        Some(PERIOD)
    }

    fn bell(&self) -> Option<(BorrowedFd<'_>, bool)> {
        Some((
            self.mailbox.bell.as_fd(),
            self.mailbox.has_mail.load(SeqCst),
        ))
    }

    fn tick(&mut self, engine: &mut dyn Engine, values: &mut Values) -> Result<ControlFlow<()>> {
        if self.mailbox.has_mail.swap(false, SeqCst) {
            let _ = rustix::io::read(&self.mailbox.bell, &mut [0; 8]);
        }
        let questions = std::mem::take(&mut *lock(&self.mailbox.questions));
        for question in questions {
            match question {
                Question::Metrics(answer) => _ = answer.send(self.metrics(engine, values)?),
                Question::Stacks(answer) => _ = answer.send(self.drain(true, engine, values)?),
            }
        }
        // A tick can come a little less than a period after the last.
        if self.drained_at.elapsed() > PERIOD * 9 / 10 {
            self.drained_at = Instant::now();
            self.drain(false, engine, values)?;
            self.drain(true, engine, values)?;
            // A speculation's lines are named only when they are committed.
            if !(values.program.events.iter()).any(|event| event.action == Action::Commit) {
                engine.forget_unused()?;
            }
        }
        Ok(match self.mailbox.must_stop.load(SeqCst) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        })
    }

    fn value(&mut self, ty: &Type, record: Record, printer: &mut Printer) {
        let accepts = self.accepts();
        let Some(counter) = &mut self.events else {
            return printer.value(ty, record);
        };
        let event = Entry::read(ty, record, &mut printer.values);
        if event.get(crate::tools::CONTINUED).is_none() && accepts(&event) {
            let mut key = Vec::new();
            let comm = event
                .get("comm")
                .map(|comm| comm.text())
                .unwrap_or_default();
            sonde_dsl::record::push_bytes(&mut key, comm.as_bytes());
            let row = Row {
                key,
                cell: Cell::Word(1),
            };
            counter.absorb(&[row], &mut printer.values, &|_| true);
        }
    }

    fn takes(&self, _: &Map) -> bool {
        true
    }

    fn emptied(&mut self, id: MapId, rows: &[Row], values: &mut Values) {
        let accepts = self.accepts();
        let Some(served) = self.maps.iter_mut().find(|served| served.id == id) else {
            return;
        };
        match &mut served.outlet {
            Outlet::Profile(recorder) => {
                recorder.add(&values.program.maps[id.index()], rows, values)
            }
            Outlet::Metric(metric) if served.is_drained || metric.accumulates() => {
                metric.absorb(rows, values, accepts);
            }
            Outlet::Metric(_) => {}
        }
    }

    fn finish(&mut self, engine: &mut dyn Engine, values: &mut Values) -> Result<()> {
        *lock(&self.mailbox.last_metrics) = self.metrics(engine, values)?;
        self.drain(true, engine, values)
    }
}
