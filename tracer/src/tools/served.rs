//! A tool under `sonde serve`: which of its maps become metrics, and in what units.

use anyhow::{Result, bail, ensure};
use sonde_report::profile::{About, Unit};

use super::invocation::Invocation;
use super::stacks;
use super::table::Layout;
use crate::serve::{Exporter, ToolMaps};

const NANOSECONDS: u64 = 1_000_000_000;

impl Invocation {
    pub fn serve(self, exporter: Exporter<'_>) -> Result<u8> {
        let layout = Layout::new(&self)?;
        let (script, settings) = self.prepare()?;
        let summary = layout.summary.as_ref();
        if self.entries("syscalls").next().is_some()
            || summary.is_some_and(|summary| summary.finds_cycles)
            || script.text.contains("\nself:signal")
        {
            bail!("what this tool shows does not add up over time, so it cannot be served");
        }
        ensure!(
            settings.command.is_none(),
            "a served tool cannot start a command"
        );

        let mut maps = summary.map_or(Vec::new(), |summary| summary.maps.clone());
        let mut stacks = None;
        if let Some(words) = self.entries("stacks").next() {
            maps.push(stacks::MAP.into());
            stacks = Some(self.in_nanoseconds(stacks::describe(&self, words)?));
        }
        let maps = maps
            .into_iter()
            .map(|map| (self.units_per_second(&map), map));
        let tool = ToolMaps {
            maps: maps.map(|(units, map)| (map, units)).collect(),
            stacks,
            accepts: &|entry| layout.accepts(entry),
        };
        exporter.run(script, settings, Some(tool))
    }

    /// Profile stores know CPU samples only as time.
    fn in_nanoseconds(&self, mut about: About) -> (About, u64) {
        let mut scale = 1;
        if about.unit == Unit::Samples {
            let period = self
                .flags
                .number("frequency")
                .map(|hertz| NANOSECONDS / hertz);
            scale = self.flags.number("count").or(period).unwrap_or(1);
            about.on_cpu = true;
        }
        if matches!(about.unit, Unit::Samples | Unit::Microseconds) {
            about.unit = Unit::Nanoseconds;
        }
        (about, scale)
    }

    fn units_per_second(&self, map: &str) -> Option<f64> {
        let mut entries = self.entries("histogram").chain(self.entries("unit"));
        let entry = entries.find(|entry| entry.split(' ').any(|word| word == map))?;
        match entry.rsplit(' ').next()? {
            "nsecs" => Some(1e9),
            "usecs" => Some(1e6),
            "msecs" => Some(1e3),
            _ => None,
        }
    }
}
