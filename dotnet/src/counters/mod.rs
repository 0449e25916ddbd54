//! A process's counters: EventCounters, and the instruments of System.Diagnostics.Metrics.
//!
//! A name may be that of an EventSource or of a Meter, so a session asks for both. The process
//! aggregates, and sends each value once in an interval.

mod selection;

use foldhash::HashSet;

pub use self::selection::Selection;
use crate::ipc::{Provider, Runtime, Session, SessionConfig};
use crate::nettrace::{Event, Value};

const METRICS_PROVIDER: &str = "System.Diagnostics.Metrics";
const TIME_SERIES_KEYWORD: u64 = 0x2;
/// From .NET 8, tools that use this name and the same settings can watch a process at once.
const SHARED: &str = "SHARED";
const FIRST_TO_SHARE: u32 = 8;
const MOST_INSTRUMENTS: usize = 1 << 16;
/// The runtime declares these as sums, but their rates would hide a pool that stays starved.
const LEVELS: [&str; 2] = [
    "dotnet.thread_pool.queue.length",
    "dotnet.thread_pool.thread.count",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Settings {
    pub interval_seconds: f64,
    pub most_series: u32,
    pub most_histograms: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Measure {
    /// A level, a mean or a percentile.
    #[default]
    Value,
    /// The increase over this many seconds.
    Rate(f64),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reading {
    /// The EventSource or the Meter.
    pub provider: String,
    pub name: String,
    /// The name for people. Only EventCounters have one that differs.
    pub title: String,
    pub unit: String,
    /// `key=value,key=value`.
    pub tags: String,
    pub meter_tags: String,
    pub instrument_tags: String,
    pub measure: Measure,
    pub value: f64,
    /// Beside the count of a histogram's values in an interval, their sum.
    pub sum: Option<f64>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Update {
    Reading(Reading),
    /// A counter will have no more values.
    Ended {
        provider: String,
        name: String,
    },
    /// Another tool is watching the process's meters, with these settings.
    Conflict(Settings),
    /// Something that the user should know.
    Problem(String),
}

/// The tags of a meter and of its instrument.
type Tags = [String; 2];

pub struct Counters {
    selection: Selection,
    settings: Settings,
    client: String,
    /// The selected names that have turned out to be meters.
    meters: HashSet<String>,
    /// The source and name of each EventCounter so far.
    shown: HashSet<(String, String)>,
    /// By the instrument's id.
    tags: foldhash::HashMap<u64, Tags>,
}

impl Counters {
    /// `client` must differ from that of any other session with the process.
    pub fn new(selection: Selection, settings: Settings, client: String) -> Self {
        Self {
            selection,
            settings,
            client,
            meters: HashSet::default(),
            shown: HashSet::default(),
            tags: foldhash::HashMap::default(),
        }
    }

    pub fn session(&self) -> SessionConfig {
        // Counters are sent whatever the level, so ask for as few other events as possible.
        let interval = format!("EventCounterIntervalSec={}", self.settings.interval_seconds);
        let source = |name| Provider::new(name, 0, 1).with_arguments(&interval);
        let sources = self.selection.sources().map(source);
        config(sources.chain(self.meters_for(&self.client)).collect())
    }

    /// A session of the meters alone, to be ended once [`Self::session`] has started.
    ///
    /// A runtime that has never used its pool of arrays deadlocks if it first polls EventCounters
    /// while it is turning on meters: each thread then holds one of the two locks that setting up
    /// the pool needs. Turning on the meters first sets it up.
    pub fn prime(&self, runtime: &Runtime) -> Option<Session> {
        let meters = self.meters_for(&format!("{}-primer", self.client))?;
        let major: u32 = runtime
            .info()
            .ok()?
            .version
            .split('.')
            .next()?
            .parse()
            .ok()?;
        (major >= FIRST_TO_SHARE).then(|| runtime.start(&config(vec![meters])).ok())?
    }

    fn meters_for(&self, client: &str) -> Option<Provider> {
        let Settings {
            interval_seconds,
            most_series,
            most_histograms,
        } = self.settings;
        let meters = Some(self.selection.meters()).filter(|it| !it.is_empty())?;
        Some(
            Provider::new(METRICS_PROVIDER, TIME_SERIES_KEYWORD, 4).with_arguments(format!(
                "SessionId={SHARED};ClientId={client};Metrics=\"{meters}\";\
             RefreshInterval={interval_seconds};MaxTimeSeries={most_series};\
             MaxHistograms={most_histograms}"
            )),
        )
    }

    /// Takes any event of the session.
    pub fn observe(&mut self, event: &Event<'_>, updates: &mut Vec<Update>) {
        if event.ty.provider == METRICS_PROVIDER {
            self.metric(event, updates);
        } else if event.ty.name == "EventCounters" {
            let Some(reading) = self.event_counter(event) else {
                return;
            };
            if self.shown.len() < MOST_INSTRUMENTS {
                (self.shown).insert((reading.provider.clone(), reading.name.clone()));
            }
            updates.push(Update::Reading(reading));
        }
    }

    /// A polled counter and a plain one give a mean; the two incrementing kinds give a sum.
    fn event_counter(&self, event: &Event<'_>) -> Option<Reading> {
        let payload = event.value("Payload")?;
        let text = |name| payload.field(name).map(|it| it.to_string());
        let number = |name| payload.field(name)?.as_f64();
        let (provider, name) = (&event.ty.provider, text("Name")?);
        let has_meter = self.meters.contains(provider);
        if !self.selection.has_event_counter(provider, &name, has_meter) {
            return None;
        }
        let (measure, value) = match number("Increment") {
            Some(increment) => {
                // With another listener, the shorter of our two intervals is in force.
                let series = text("Series").unwrap_or_default();
                let millis = series
                    .strip_prefix("Interval=")
                    .and_then(|it| it.parse().ok());
                let seconds = millis.map_or(self.settings.interval_seconds, |it: f64| it / 1e3);
                (Measure::Rate(seconds), increment)
            }
            None => (Measure::Value, number("Mean")?),
        };
        let metadata = text("Metadata").unwrap_or_default();
        let tags = metadata.split(',').map(|pair| pair.replacen(':', "=", 1));
        Some(Reading {
            provider: provider.clone(),
            title: (text("DisplayName").filter(|it| !it.is_empty())).unwrap_or(name.clone()),
            name,
            unit: text("DisplayUnits").unwrap_or_default(),
            tags: tags.collect::<Vec<_>>().join(","),
            meter_tags: String::new(),
            instrument_tags: String::new(),
            measure,
            value,
            sum: None,
        })
    }

    fn metric(&mut self, event: &Event<'_>, updates: &mut Vec<Update>) -> Option<()> {
        let text = |name| event.value(name).map(|it| it.to_string());
        let number = |name| text(name)?.parse::<f64>().ok();
        let mut problem = |text: &str| updates.push(Update::Problem(text.into()));
        match &*event.ty.name {
            "MultipleSessionsNotSupportedError" => {
                problem(
                    "another tool has the process's meters to itself, so only EventCounters are shown",
                );
            }
            "MultipleSessionsConfiguredIncorrectlyError" if text("clientId")? == self.client => {
                updates.push(Update::Conflict(Settings {
                    interval_seconds: number("expectedRefreshInterval")?,
                    most_series: number("expectedMaxTimeSeries")? as u32,
                    most_histograms: number("expectedMaxHistograms")? as u32,
                }));
            }
            _ if text("sessionId")? != SHARED => {}
            "TimeSeriesLimitReached" => problem("some series are missing: raise --maxTimeSeries"),
            "HistogramLimitReached" => {
                problem("some histograms are missing: raise --maxHistograms")
            }
            "Error" | "ObservableInstrumentCallbackError" => {
                problem(&format!("the process reports: {}", text("errorMessage")?));
            }
            kind => {
                let (provider, name) = (text("meterName")?, text("instrumentName")?);
                if !self.selection.has_instrument(&provider, &name) {
                    return None;
                }
                self.note_meter(&provider, updates);
                let id = event.value("instrumentId").and_then(Value::as_u64);
                match kind {
                    "BeginInstrumentReporting" if self.tags.len() < MOST_INSTRUMENTS => {
                        (self.tags).insert(id?, [text("meterTags")?, text("instrumentTags")?]);
                    }
                    "EndInstrumentReporting" => {
                        id.and_then(|id| self.tags.remove(&id));
                        updates.push(Update::Ended { provider, name });
                    }
                    _ => {
                        let tags = id.and_then(|id| self.tags.get(&id));
                        let [meter_tags, instrument_tags] = tags.cloned().unwrap_or_default();
                        let reading = Reading {
                            provider,
                            title: name.clone(),
                            name,
                            unit: text("unit")?,
                            tags: text("tags")?,
                            meter_tags,
                            instrument_tags,
                            measure: Measure::Value,
                            value: 0.0,
                            sum: None,
                        };
                        self.values(event, &reading, updates);
                    }
                }
            }
        }
        Some(())
    }

    /// A meter may start later than the source with its name, whose counters it then replaces.
    fn note_meter(&mut self, meter: &str, updates: &mut Vec<Update>) {
        if self.meters.len() < MOST_INSTRUMENTS && self.meters.insert(meter.into()) {
            let replaced = self.shown.extract_if(|(source, name)| {
                source == meter && !self.selection.has_event_counter(source, name, true)
            });
            updates.extend(replaced.map(|(provider, name)| Update::Ended { provider, name }));
        }
    }

    /// An empty value means that there is none for this interval.
    fn values(&self, event: &Event<'_>, base: &Reading, updates: &mut Vec<Update>) -> Option<()> {
        let text = |name| event.value(name).map(|it| it.to_string());
        let with = |measure, value: &str| {
            let value = value.parse().ok()?;
            Some(Reading {
                measure,
                value,
                ..base.clone()
            })
        };
        let rate = Measure::Rate(self.settings.interval_seconds);
        let reading = match &*event.ty.name {
            "CounterRateValuePublished" if LEVELS.contains(&&*base.name) => {
                with(Measure::Value, &text("value")?)?
            }
            "CounterRateValuePublished" => with(rate, &text("rate")?)?,
            "UpDownCounterRateValuePublished" => with(Measure::Value, &text("value")?)?,
            "GaugeValuePublished" => with(Measure::Value, &text("lastValue")?)?,
            "HistogramValuePublished" => {
                let comma = if base.tags.is_empty() { "" } else { "," };
                for pair in text("quantiles")?.split_terminator(';').take(100) {
                    let (quantile, value) = pair.split_once('=')?;
                    let percent = (quantile.parse::<f64>().ok()? * 1e4).round() / 100.0;
                    updates.push(Update::Reading(Reading {
                        tags: format!("{}{comma}Percentile={percent}", base.tags),
                        ..with(Measure::Value, value)?
                    }));
                }
                Reading {
                    unit: String::new(),
                    sum: text("sum").and_then(|it| it.parse().ok()),
                    ..with(rate, &text("count")?)?
                }
            }
            _ => return None,
        };
        updates.push(Update::Reading(reading));
        Some(())
    }
}

fn config(providers: Vec<Provider>) -> SessionConfig {
    SessionConfig {
        buffer_mb: 64,
        stacks: false,
        ..SessionConfig::new(providers)
    }
}

impl Reading {
    /// Of one of a histogram's percentiles: which it is, and the other tags.
    pub fn percentile(&self) -> Option<(f64, &str)> {
        let (others, percent) = self.tags.rsplit_once("Percentile=")?;
        let others = others
            .strip_suffix(',')
            .or(others.is_empty().then_some(""))?;
        Some((percent.parse().ok()?, others))
    }

    /// As in `Working Set (MB)` or `Gen 0 GC Count (Count / 1 sec)`.
    pub fn label(&self) -> String {
        let title = &self.title;
        match (self.measure, &*self.unit) {
            (Measure::Value, "") => title.clone(),
            (Measure::Value, unit) => format!("{title} ({unit})"),
            (Measure::Rate(seconds), "") => format!("{title} (Count / {seconds} sec)"),
            (Measure::Rate(seconds), unit) => format!("{title} ({unit} / {seconds} sec)"),
        }
    }
}
