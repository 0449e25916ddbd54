//! Which counters are wanted, and their values as a sequence of JSON.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use serde_json::json;
use sonde_dotnet::counters::{Measure, Reading, Selection};

use super::{Job, RECORD_SEPARATOR};
use crate::dotnet::counters::{USUAL, View, Watcher, timestamp};
use crate::dotnet::monitor::section::Section;

/// From `IncludeDefaultProviders`, `Providers` and `Meters`.
pub fn selection(section: &Section) -> Result<Selection> {
    let has_usual = section.flag("IncludeDefaultProviders")?.unwrap_or(true);
    let mut groups = Vec::from_iter(has_usual.then(|| USUAL.to_owned()));
    for provider in section.list("Providers") {
        groups.push(of_source(
            provider.needed("ProviderName")?,
            &provider.values("CounterNames"),
        ));
    }
    for meter in section.list("Meters") {
        groups.push(of_meter(
            meter.needed("MeterName")?,
            &meter.values("InstrumentNames"),
        ));
    }
    ensure!(!groups.is_empty(), "no provider or meter is named");
    parse(&groups.join(","))
}

pub fn of_source(source: &str, counters: &[&str]) -> String {
    format!("EventCounters\\{}", of_meter(source, counters))
}

pub fn of_meter(meter: &str, instruments: &[&str]) -> String {
    format!("{meter}[{}]", instruments.join(","))
}

pub fn parse(groups: &str) -> Result<Selection> {
    groups
        .parse()
        .map_err(|_| anyhow!("the name of a counter, or of its provider, has one of [ ] \" ;"))
}

pub fn collect(selection: &Selection, job: &Job<'_>, out: &mut dyn Write) -> Result<()> {
    let start = |config: &_, left| job.start(config, left);
    Watcher::new(&job.member.runtime, &mut Sequence(out)).watch(
        selection,
        job.monitor.counters,
        job.duration,
        &start,
    )?;
    Ok(())
}

struct Sequence<'a>(&'a mut dyn Write);

impl View for Sequence<'_> {
    fn add(&mut self, time: Duration, reading: Reading) -> io::Result<()> {
        let record = json!({
            "timestamp": timestamp(time),
            "provider": reading.provider,
            "name": reading.name,
            "displayName": reading.title,
            "unit": reading.unit,
            "counterType": if reading.measure == Measure::Value { "Metric" } else { "Rate" },
            "tags": reading.tags,
            "value": if reading.value.is_finite() { reading.value } else { 0.0 },
            "meterTags": reading.meter_tags,
            "instrumentTags": reading.instrument_tags,
        });
        self.0
            .write_all(format!("{RECORD_SEPARATOR}{record}\n").as_bytes())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
