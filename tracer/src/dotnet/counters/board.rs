//! The latest counters of many processes, as metrics for Prometheus.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sonde_dotnet::counters::{Measure, Reading, Selection, Settings};
use sonde_dotnet::ipc::{Presence, Runtime};
use sonde_report::metrics::{Family, Kind, Labels, Value, identifier};
use sonde_report::profile::printable;

use super::names::Naming;
use super::watcher::{View, Watcher};
use crate::dotnet::ps::Process;
use crate::dotnet::roster::Member;
use crate::dotnet::stream::Stream;
use crate::log::Log;
use crate::threads::lock;

/// The EventCounters that dotnet-monitor takes unless it is told otherwise.
pub const USUAL: &str = "EventCounters\\System.Runtime,EventCounters\\Microsoft.AspNetCore.Hosting,\
                         EventCounters\\Grpc.AspNetCore.Server";
/// Series for the EventCounters, which the process's own limit does not cover.
const SPARE_SERIES: usize = 500;
/// Of a name, and of all the tags of a series.
const LONGEST_NAME: usize = 256;
const LONGEST_TAGS: usize = 2048;
const MOST_TAGS: usize = 32;
const MOST_COUNTERS: usize = 2000;
const MOST_QUANTILES: usize = 16;
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);
/// A value that was not renewed in this many intervals is no longer the process's present one.
const STALE_AFTER: f64 = 3.0;

pub struct Board {
    selection: Selection,
    settings: Settings,
    naming: Naming,
    sheets: Mutex<Vec<Arc<Sheet>>>,
}

/// The counters of one process.
struct Sheet {
    runtime: Runtime,
    labels: Vec<(String, String)>,
    naming: Naming,
    most_series: usize,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    /// By provider and name.
    counters: BTreeMap<(String, String), Counter>,
    series: usize,
    dropped: u64,
    /// Another tool may have set a longer one than ours.
    interval_seconds: f64,
    heard_at: Option<Instant>,
}

struct Counter {
    name: String,
    title: String,
    kind: Kind,
    scale: f64,
    /// By their tags.
    series: BTreeMap<String, Series>,
}

struct Series {
    labels: Labels,
    /// Of a histogram, the count.
    value: f64,
    sum: f64,
    quantiles: Vec<(f64, f64)>,
    /// An interval's quantiles come before its count.
    next_quantiles: Vec<(f64, f64)>,
    set_at: Instant,
}

impl Board {
    pub fn new(selection: Selection, settings: Settings, naming: Naming) -> Self {
        Self {
            selection,
            settings,
            naming,
            sheets: Mutex::default(),
        }
    }

    /// Shows a process's counters for as long as it lives.
    pub fn follow(&self, member: &Arc<Member>, process: &Process) {
        let sheet = self.add_sheet(member, process);
        let start = |config: &_, _| {
            let watched = Arc::clone(member);
            Stream::unattended(&member.runtime, config, None, move || watched.is_gone())
        };
        let (mut view, mut has_complained) = (&*sheet, false);
        let mut watcher = Watcher::new(&member.runtime, &mut view);
        loop {
            let outcome = watcher.watch(&self.selection, self.settings, None, &start);
            lock(&sheet.contents).heard_at = None;
            if !member.stays_for(TRY_AGAIN_AFTER) {
                break;
            }
            if let Some(error) = outcome.err().filter(|_| !has_complained) {
                let (pid, cause) = (member.runtime.id(), format!("{error:#}"));
                Log::default().warning(format_args!(
                    "no counters of process {pid}: {}",
                    printable(&cause)
                ));
                has_complained = true;
            }
        }
        lock(&self.sheets).retain(|other| !Arc::ptr_eq(other, &sheet));
    }

    fn add_sheet(&self, member: &Member, process: &Process) -> Arc<Sheet> {
        let mut labels = vec![
            ("pid".into(), member.runtime.id().to_string()),
            ("process".into(), process.title().into()),
        ];
        let mut sheets = lock(&self.sheets);
        // Containers that share no pids with us may each have a process 1. One that has been
        // restarted takes over its old series.
        sheets.retain(|other| other.labels != labels || other.runtime.presence() != Presence::Gone);
        if sheets.iter().any(|other| other.labels == labels) {
            labels.push(("uid".into(), process.uid()));
        }
        let sheet = Arc::new(Sheet {
            runtime: member.runtime.clone(),
            labels,
            naming: self.naming,
            most_series: self.settings.most_series as usize + SPARE_SERIES,
            contents: Mutex::new(Contents {
                interval_seconds: self.settings.interval_seconds,
                ..Contents::default()
            }),
        });
        sheets.push(Arc::clone(&sheet));
        sheet
    }

    pub fn families(&self) -> Vec<Family> {
        let sheets = lock(&self.sheets).clone();
        let mut families = Vec::from_iter(sheets.iter().flat_map(|sheet| sheet.families()));
        // Two programs may each have an instrument of one name, and of different kinds.
        let mut kinds = BTreeMap::new();
        for family in &mut families {
            if *kinds.entry(family.name.clone()).or_insert(family.kind) != family.kind {
                family.name += &format!("_{}", family.kind as u8);
            }
        }
        families
    }
}

impl Sheet {
    fn families(&self) -> Vec<Family> {
        let contents = lock(&self.contents);
        let is_fresh = |at: Instant| {
            at.elapsed().as_secs_f64() < STALE_AFTER * contents.interval_seconds + 2.0
        };
        let is_up = contents.heard_at.is_some_and(is_fresh);
        let own = |name, help, number: f64| {
            Family::of_numbers(name, help, [(self.labels_with(""), number)])
        };
        let mut families = vec![
            own(
                "sonde_dotnet_up",
                "Whether a .NET process is sending its counters",
                u8::from(is_up).into(),
            ),
            own(
                "sonde_dotnet_dropped_values_total",
                "Values that were past a limit of size or number",
                contents.dropped as f64,
            ),
        ];
        for counter in contents.counters.values().filter(|_| is_up) {
            let series = counter.series.values();
            let series = series.filter(|it| counter.kind != Kind::Gauge || is_fresh(it.set_at));
            families.push(Family {
                name: counter.name.clone(),
                help: counter.title.clone(),
                kind: counter.kind,
                series: Vec::from_iter(series.map(|it| (it.labels.clone(), counter.value(it)))),
            });
        }
        families
    }

    /// `tags` is `key=value,key=value`, in which nothing is escaped.
    fn labels_with(&self, tags: &str) -> Labels {
        let mut pairs = self.labels.clone();
        for part in tags.split(',').filter(|it| !it.is_empty()) {
            let has_tags = pairs.len() > self.labels.len();
            match (part.split_once('='), pairs.last_mut()) {
                (Some((key, value)), _) => {
                    let mut key = identifier(key);
                    let is_taken = |key: &str| pairs.iter().any(|it| it.0 == key);
                    if ["", "le", "quantile"].contains(&&*key) || is_taken(&key) {
                        key.insert_str(0, "tag_");
                    }
                    if is_taken(&key) {
                        key = format!("{key}_{}", pairs.len());
                    }
                    pairs.push((key, value.into()));
                }
                (None, Some((_, value))) if has_tags => value.extend([",", part]),
                (None, _) => {}
            }
        }
        Labels::new(pairs.iter().map(|(key, value)| (&**key, value)))
    }

    fn counter(
        &self,
        reading: &Reading,
        others: &BTreeMap<(String, String), Counter>,
    ) -> Option<Counter> {
        let kind = match reading.measure {
            _ if reading.percentile().is_some() => Kind::Summary,
            Measure::Rate(_) if self.naming == Naming::Prometheus => Kind::Counter,
            _ => Kind::Gauge,
        };
        let name = |name: &str| {
            self.naming
                .metric(&reading.provider, name, &reading.unit, kind)
        };
        // `a-b` and `a.b` are two counters.
        let numbered = (2..5).map(|number| name(&format!("{}_{number}", reading.name)));
        let mut names = std::iter::once(name(&reading.name)).chain(numbered);
        let free = names.find(|(name, _)| others.values().all(|other| other.name != *name));
        let (name, scale) = free?;
        Some(Counter {
            name,
            title: reading.title.chars().take(LONGEST_NAME).collect(),
            kind,
            scale,
            series: BTreeMap::new(),
        })
    }

    /// Gives `None` if there is no room.
    fn record(&self, contents: &mut Contents, reading: &Reading) -> Option<()> {
        let percentile = reading.percentile();
        let own_tags = percentile.map_or(&*reading.tags, |it| it.1);
        let tags = [&*reading.meter_tags, &reading.instrument_tags, own_tags].join(",");
        let name_length = reading.provider.len() + reading.name.len() + reading.unit.len();
        if name_length > LONGEST_NAME
            || tags.len() > LONGEST_TAGS
            || tags.matches('=').count() > MOST_TAGS
        {
            return None;
        }
        let key = (reading.provider.clone(), reading.name.clone());
        let has_room = contents.series < self.most_series;
        if has_room
            && contents.counters.len() < MOST_COUNTERS
            && !contents.counters.contains_key(&key)
        {
            // A histogram with no values yet has not said what its unit is.
            if reading.sum.is_some() {
                return Some(());
            }
            let counter = self.counter(reading, &contents.counters)?;
            contents.counters.insert(key.clone(), counter);
        }
        let counter = contents.counters.get_mut(&key)?;
        if has_room && !counter.series.contains_key(&tags) {
            let series = Series {
                labels: self.labels_with(&tags),
                value: 0.0,
                sum: 0.0,
                quantiles: Vec::new(),
                next_quantiles: Vec::new(),
                set_at: Instant::now(),
            };
            counter.series.insert(tags.clone(), series);
            contents.series += 1;
        }
        let series = counter.series.get_mut(&tags)?;
        series.set_at = Instant::now();
        match (counter.kind, percentile) {
            (Kind::Gauge, _) => series.value = reading.value,
            (_, Some((percent, _))) => {
                series.next_quantiles.truncate(MOST_QUANTILES);
                series
                    .next_quantiles
                    .push((percent / 100.0, reading.value * counter.scale));
            }
            _ if reading.value.is_finite() => {
                series.value += reading.value;
                series.sum += reading.sum.unwrap_or(0.0);
                series.quantiles = std::mem::take(&mut series.next_quantiles);
            }
            _ => {}
        }
        Some(())
    }
}

impl Counter {
    fn value(&self, series: &Series) -> Value {
        match self.kind {
            Kind::Summary => Value::Summary {
                count: series.value as u64,
                sum: series.sum * self.scale,
                quantiles: series.quantiles.clone(),
            },
            _ => Value::Number(series.value * self.scale),
        }
    }
}

impl View for &Sheet {
    fn add(&mut self, _: Duration, reading: Reading) -> io::Result<()> {
        let mut contents = lock(&self.contents);
        contents.heard_at = Some(Instant::now());
        if let Measure::Rate(seconds) = reading.measure {
            contents.interval_seconds = contents.interval_seconds.max(seconds);
        }
        if self.record(&mut contents, &reading).is_none() {
            contents.dropped += 1;
        }
        Ok(())
    }

    fn remove(&mut self, provider: &str, name: &str) {
        let mut contents = lock(&self.contents);
        if let Some(counter) = contents.counters.remove(&(provider.into(), name.into())) {
            contents.series -= counter.series.len();
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
