//! What sets off a rule.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use sonde_dotnet::counters::{Reading, Selection};

use super::Surroundings;
use super::requests::{self, Requests};
use crate::dotnet::counters::{View, Watcher};
use crate::dotnet::monitor::Monitor;
use crate::dotnet::monitor::artifact::counters;
use crate::dotnet::monitor::section::Section;
use crate::dotnet::roster::Member;

const USUAL_WINDOW: Duration = Duration::from_secs(60);
const MOST_SERIES: usize = 1 << 12;

#[derive(Clone, Copy)]
enum Kind {
    Startup,
    EventCounter,
    EventMeter,
    /// A counter of `System.Runtime`, and its usual threshold.
    Shortcut(&'static str, f64),
    Requests(requests::Kind),
}

const KINDS: [(&str, Kind); 9] = [
    ("Startup", Kind::Startup),
    ("EventCounter", Kind::EventCounter),
    ("EventMeter", Kind::EventMeter),
    ("CPUUsage", Kind::Shortcut("cpu-usage", 50.0)),
    ("GCHeapSize", Kind::Shortcut("gc-heap-size", 10.0)),
    (
        "ThreadpoolQueueLength",
        Kind::Shortcut("threadpool-queue-length", 200.0),
    ),
    ("AspNetRequestCount", Kind::Requests(requests::Kind::Count)),
    (
        "AspNetRequestDuration",
        Kind::Requests(requests::Kind::Duration),
    ),
    (
        "AspNetResponseStatus",
        Kind::Requests(requests::Kind::Status),
    ),
];

pub enum Trigger {
    Startup,
    Threshold(Threshold),
    Requests(Requests),
}

/// A counter stays between two values for a time.
pub struct Threshold {
    selection: Selection,
    percentile: Option<f64>,
    above: f64,
    below: f64,
    window: Duration,
}

impl Trigger {
    pub fn read(section: &Section, around: &Surroundings<'_>) -> Result<Self> {
        let kind = section.needed_choice("Type", &KINDS)?;
        let none = section.empty_child("Settings");
        let settings = section.at("Settings").unwrap_or(&none);
        let window = around.or_default(Some(settings), "Triggers", |it| {
            it.duration("SlidingWindowDuration")
        })?;
        let window = window.unwrap_or(USUAL_WINDOW);
        let named =
            |group, member| anyhow::Ok((settings.needed(group)?, [settings.needed(member)?]));
        let (selection, usual) = match kind {
            Kind::Startup => return Ok(Self::Startup),
            Kind::Requests(kind) => {
                return Requests::read(kind, settings, window, around).map(Self::Requests);
            }
            Kind::Shortcut(name, usual) => {
                (counters::of_source("System.Runtime", &[name]), Some(usual))
            }
            Kind::EventCounter => (
                named("ProviderName", "CounterName").map(|it| counters::of_source(it.0, &it.1))?,
                None,
            ),
            Kind::EventMeter => (
                named("MeterName", "InstrumentName").map(|it| counters::of_meter(it.0, &it.1))?,
                None,
            ),
        };
        let bound = |name| settings.parsed(name, str::parse::<f64>);
        let (above, below) = match (bound("GreaterThan")?, bound("LessThan")?) {
            (None, None) => (
                usual.with_context(|| settings.missing("GreaterThan or LessThan"))?,
                f64::INFINITY,
            ),
            (above, below) => (
                above.unwrap_or(f64::NEG_INFINITY),
                below.unwrap_or(f64::INFINITY),
            ),
        };
        ensure!(
            above < below,
            "in {}, no value is both GreaterThan {above} and LessThan {below}",
            settings.path
        );
        Ok(Self::Threshold(Threshold {
            selection: counters::parse(&selection)?,
            percentile: settings.choice(
                "HistogramPercentile",
                &[("50", 50.0), ("95", 95.0), ("99", 99.0)],
            )?,
            above,
            below,
            window,
        }))
    }

    pub fn is_startup(&self) -> bool {
        matches!(self, Self::Startup)
    }

    /// Gives false if the `limit` or the session ends first.
    pub fn wait(
        &self,
        monitor: &Monitor,
        member: &Arc<Member>,
        limit: Option<Duration>,
    ) -> Result<bool> {
        let has_fired = Arc::new(AtomicBool::new(false));
        let start = |config: &_, left| {
            let has_fired = Arc::clone(&has_fired);
            monitor
                .sessions
                .start(member, config, left, move || has_fired.load(Relaxed))
        };
        let settings = monitor.counters;
        match self {
            Self::Startup => return Ok(true),
            Self::Requests(requests) => {
                requests.watch(start(&requests::session(), limit)?, &has_fired)?
            }
            Self::Threshold(threshold) => {
                let mut view = Crossings {
                    threshold,
                    interval: Duration::from_secs_f64(settings.interval_seconds),
                    spells: HashMap::default(),
                    has_fired: &has_fired,
                };
                Watcher::new(&member.runtime, &mut view).watch(
                    &threshold.selection,
                    settings,
                    limit,
                    &start,
                )?;
            }
        }
        Ok(has_fired.load(Relaxed))
    }
}

struct Crossings<'a> {
    threshold: &'a Threshold,
    interval: Duration,
    /// By their tags, since when each series has been past the threshold.
    spells: HashMap<String, Duration>,
    has_fired: &'a AtomicBool,
}

impl View for Crossings<'_> {
    fn add(&mut self, time: Duration, reading: Reading) -> io::Result<()> {
        let Threshold {
            percentile,
            above,
            below,
            window,
            ..
        } = *self.threshold;
        let (share, tags) = reading
            .percentile()
            .map_or((None, &*reading.tags), |it| (Some(it.0), it.1));
        let was_idle = percentile.is_some() && reading.sum.is_some() && reading.value == 0.0;
        if share != percentile && !was_idle {
            return Ok(());
        }
        if was_idle || !(above < reading.value && reading.value < below) {
            self.spells.remove(tags);
        } else if self.spells.len() < MOST_SERIES || self.spells.contains_key(tags) {
            let since = *self.spells.entry(tags.into()).or_insert(time);
            // Values come a little early or late.
            if time.saturating_sub(since) + self.interval / 2 >= window {
                self.has_fired.store(true, Relaxed);
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use sonde_dotnet::counters::Measure;

    use super::*;

    /// At which of these values, a second apart, a rule for three seconds over 10 fires.
    fn fires_at(values: &[f64]) -> Option<usize> {
        let threshold = Threshold {
            selection: Selection::default(),
            percentile: None,
            above: 10.0,
            below: f64::INFINITY,
            window: Duration::from_secs(3),
        };
        let has_fired = AtomicBool::new(false);
        let mut view = Crossings {
            threshold: &threshold,
            interval: Duration::from_secs(1),
            spells: HashMap::default(),
            has_fired: &has_fired,
        };
        values.iter().zip(0..).position(|(&value, second)| {
            let reading = Reading {
                value,
                measure: Measure::Value,
                ..Reading::default()
            };
            view.add(Duration::from_secs(second), reading).unwrap();
            has_fired.load(Relaxed)
        })
    }

    #[test]
    fn a_value_must_stay_past_the_threshold() {
        assert_eq!(fires_at(&[11.0; 9]), Some(3));
        assert_eq!(
            fires_at(&[11.0, 11.0, 11.0, 10.0, 11.0, 11.0, 11.0, 11.0]),
            Some(7)
        );
        assert_eq!(fires_at(&[11.0, f64::NAN, 11.0, 11.0, 11.0]), None);
    }
}
