//! The latest values as a table. A terminal's is redrawn; a pipe gets each batch as it comes.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use sonde_dotnet::counters::Reading;
use sonde_report::digits::grouped;
use sonde_report::profile::printable;
use sonde_report::script::Calendar;

use super::View;
use crate::run;

const NAME_WIDTH: usize = 76;
const NUMBER_WIDTH: usize = 18;
/// A process that sends more is not keeping to --maxTimeSeries.
const MOST_ROWS: usize = 1 << 18;

struct Row {
    name: String,
    value: f64,
    change: Option<f64>,
    is_new: bool,
    has_ended: bool,
}

pub struct Screen {
    out: Box<dyn Write>,
    pid: u32,
    shows_changes: bool,
    redraws: bool,
    /// By provider, label and tags.
    rows: BTreeMap<[String; 3], Row>,
    /// The time of the last value, if it has not been shown.
    news_at: Option<Duration>,
}

impl Screen {
    pub fn new(pid: u32, shows_changes: bool) -> Result<Self> {
        Ok(Self {
            out: run::open(None)?,
            pid,
            shows_changes,
            redraws: io::stdout().is_terminal(),
            rows: BTreeMap::new(),
            news_at: None,
        })
    }

    fn lines(&self, time: Duration, columns: Option<usize>) -> Vec<String> {
        let numbers = (1 + usize::from(self.shows_changes)) * (NUMBER_WIDTH + 1);
        let width = columns.map_or(NAME_WIDTH, |it| {
            it.saturating_sub(numbers + 1).min(2 * NAME_WIDTH)
        });
        let line = |name: &str, value: &str, change: &str| {
            let name = printable(name);
            // On a terminal, a long name must not push its value out of sight.
            let most = if self.redraws { width } else { u16::MAX.into() };
            let change = if self.shows_changes { change } else { "" };
            let line =
                format!("{name:width$.most$} {value:>NUMBER_WIDTH$} {change:>NUMBER_WIDTH$}");
            line.trim_end().to_owned()
        };
        let mut clock = Vec::new();
        Calendar::default().write(&mut clock, b"%H:%M:%S", &[], time);
        let title = format!("{}  process {}", String::from_utf8_lossy(&clock), self.pid);
        let mut lines = vec![line(&title, "Current Value", "Last Delta")];
        let mut last = [None, None];
        for ([provider, label, tags], row) in &self.rows {
            if !self.redraws && !row.is_new {
                continue;
            }
            if last[0] != Some(provider) {
                lines.push(line(&format!("[{provider}]"), "", ""));
            }
            if !tags.is_empty() && last != [Some(provider), Some(label)] {
                lines.push(line(&format!("    {label}"), "", ""));
            }
            last = [Some(provider), Some(label)];
            let name = if tags.is_empty() {
                format!("    {label}")
            } else if self.redraws && tags.len() + 8 > width {
                format!("        {}", without_keys(tags))
            } else {
                format!("        {tags}")
            };
            lines.push(line(
                &name,
                &number(row.value),
                &row.change.map(number).unwrap_or_default(),
            ));
        }
        lines
    }
}

impl View for Screen {
    fn add(&mut self, time: Duration, reading: Reading) -> io::Result<()> {
        let label = reading.label();
        let key = [reading.provider, label, reading.tags];
        let before = self.rows.get(&key).map(|row| row.value);
        if before.is_some() || self.rows.len() < MOST_ROWS {
            let row = Row {
                name: reading.name,
                value: reading.value,
                change: before.map(|before| reading.value - before),
                is_new: true,
                has_ended: false,
            };
            self.rows.insert(key, row);
        }
        self.news_at = Some(time);
        Ok(())
    }

    fn remove(&mut self, provider: &str, name: &str) {
        let rows = self.rows.iter_mut().filter(|(key, _)| key[0] == provider);
        rows.for_each(|(_, row)| row.has_ended |= row.name == name);
    }

    fn flush(&mut self) -> io::Result<()> {
        let Some(time) = self.news_at.take() else {
            return Ok(());
        };
        self.rows.retain(|_, row| row.is_new || !row.has_ended);
        let screen = run::screen();
        let mut lines = self.lines(time, screen.map(|screen| screen.columns));
        self.rows.values_mut().for_each(|row| row.is_new = false);
        let Some(screen) = screen else {
            return self.out.write_all((lines.join("\n") + "\n\n").as_bytes());
        };
        let room = screen.rows.saturating_sub(2);
        if let more @ 2.. = lines.len().saturating_sub(room) {
            lines.splice(
                room..,
                [format!("({more} more lines: --counters chooses fewer)")],
            );
        }
        self.out.write_all(screen.redraw(&lines).as_bytes())
    }
}

/// For tags that do not fit. A percentile's value would mean nothing alone.
fn without_keys(tags: &str) -> String {
    let values = tags.split(',').map(|tag| match tag.split_once('=') {
        Some(("Percentile", percent)) => format!("p{percent}"),
        pair => pair.map_or(tag, |(_, value)| value).into(),
    });
    values.collect::<Vec<_>>().join(" ")
}

/// With commas between thousands, and three digits after the point or, if it is small, after its zeros.
fn number(value: f64) -> String {
    let text = match value.abs() {
        size if !size.is_finite() => return value.to_string(),
        size if size >= 1e15 || (size > 0.0 && size < 1e-9) => return format!("{value:.3e}"),
        size if size > 0.0 && size < 0.1 => {
            format!("{size:.*}", (2.0 - size.log10().floor()) as usize)
        }
        size => format!("{size:.3}"),
    };
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let (whole, fraction) = (grouped(whole), fraction.trim_end_matches('0'));
    let sign = if value < 0.0 { "-" } else { "" };
    let point = if fraction.is_empty() { "" } else { "." };
    [sign, &whole, point, fraction].concat()
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_are_easy_to_read() {
        let shown = [0.0, 1234567.0, -1234.5678, 0.00012345, 100.0].map(super::number);
        assert_eq!(shown, ["0", "1,234,567", "-1,234.568", "0.000123", "100"]);
    }
}
