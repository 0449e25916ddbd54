//! What a tool's header says of its rows, with the user's flags filled in.

use std::io::Write;

use anyhow::{Context, Result, anyhow, bail};
use regex_lite::Regex;
use sonde_report::profile::rows::expand;
use sonde_report::table::{Column, Datum, Entry, Style, write_histogram};

use crate::tools::invocation::Invocation;

pub struct Layout<'a> {
    invocation: &'a Invocation,
    columns: Vec<Column>,
    /// Fields that must match for a row to be shown.
    filters: Vec<(&'static str, Regex)>,
    /// A map, and the name of its unit.
    histogram: Option<(String, String)>,
    /// How many frames of a stack to keep, after those at its top that match.
    frames: Option<(usize, Regex)>,
    /// Present if the tool prints maps.
    pub summary: Option<Summary>,
    is_json: bool,
    is_csv: bool,
}

#[derive(Default)]
pub struct Summary {
    pub maps: Vec<String>,
    /// A map with finer keys, and how many of its rows go under each row.
    pub details: Option<(String, usize)>,
    pub sort: Option<String>,
    pub top: Option<usize>,
    pub is_ascending: bool,
    /// Each summary includes the ones before it.
    pub is_cumulative: bool,
    pub clears_screen: bool,
    /// The rows are the cycles among locks.
    pub finds_cycles: bool,
    /// Leave out the rows whose details show only idle threads.
    pub hides_idle: bool,
}

impl<'a> Layout<'a> {
    pub fn new(invocation: &'a Invocation) -> Result<Self> {
        let filled = |key| {
            invocation
                .entries(key)
                .map(|text| expand(text, |name| invocation.describe(name)))
        };
        let column =
            |line: &str| Column::parse(line).with_context(|| format!("bad column '{line}'"));
        let mut filters = Vec::new();
        for (field, flag) in invocation
            .entries("match")
            .filter_map(|line| line.split_once(' '))
        {
            let (flag, is_list) = flag
                .strip_prefix("in ")
                .map_or((flag, false), |flag| (flag, true));
            if let Some(pattern) = invocation.flags.text(flag) {
                let pattern = &if is_list {
                    format!("^({})$", pattern.replace(',', "|"))
                } else {
                    pattern.into()
                };
                filters.push((
                    field,
                    Regex::new(pattern).map_err(|error| anyhow!("--{flag}: {error}"))?,
                ));
            }
        }
        let frames = filled("frames").next().map(|line| -> Result<_> {
            let (depth, skipped) = line.split_once(' ').context("bad 'frames' entry")?;
            Ok((depth.parse()?, Regex::new(skipped)?))
        });
        let words: Vec<_> = filled("summary").collect();
        Ok(Self {
            invocation,
            columns: invocation
                .entries("column")
                .map(column)
                .collect::<Result<_>>()?,
            filters,
            frames: frames.transpose()?,
            histogram: filled("histogram").find_map(|line| {
                line.split_once(' ')
                    .map(|(map, unit)| (map.into(), unit.into()))
            }),
            summary: (!words.is_empty())
                .then(|| Summary::parse(&words.join(" ")))
                .transpose()?,
            is_json: invocation.flags.is_set("json"),
            is_csv: invocation.flags.is_set("csv"),
        })
    }

    pub fn accepts(&self, entry: &Entry) -> bool {
        let matches = |(field, pattern): &(&str, Regex)| {
            entry
                .get(field)
                .is_some_and(|datum| pattern.is_match(&datum.text()))
        };
        self.filters.iter().all(matches)
    }

    pub fn trim(&self, datum: &mut Datum) {
        if let (Datum::Stack(frames), Some((depth, skipped))) = (datum, &self.frames) {
            frames.drain(
                ..frames
                    .iter()
                    .take_while(|frame| skipped.is_match(frame))
                    .count(),
            );
            frames.truncate(*depth);
        }
    }

    /// Text for a person, which JSON leaves out.
    pub fn say(&self, out: &mut Vec<u8>, text: &str) {
        if !self.is_json {
            out.extend(text.bytes());
        }
    }

    /// The first line of the header with this key, if there is one, filled in from `entry`.
    pub fn write_line(&self, out: &mut Vec<u8>, key: &'static str, entry: &Entry) {
        let Some(template) = self
            .invocation
            .entries(key)
            .next()
            .filter(|_| !self.is_json)
        else {
            return;
        };
        let line = expand(template, |name| {
            let (source, style) = name.split_once(' ').unwrap_or((name, ""));
            match (entry.get(source), Style::parse(style)) {
                (Some(datum), Some(style)) => style.apply(&datum),
                _ if name == "loadavg" => std::fs::read_to_string("/proc/loadavg")
                    .unwrap_or_default()
                    .trim()
                    .into(),
                _ => self.invocation.describe(name),
            }
        });
        let _ = writeln!(out, "{line}");
    }

    pub fn write_headings(&self, out: &mut Vec<u8>) {
        if !self.is_json {
            Column::write_headings(&self.columns, self.is_csv, out);
        }
    }

    pub fn write_entry(&self, out: &mut Vec<u8>, entry: &Entry) {
        if self.is_json {
            return entry.write_json(out);
        }
        let histogram = self
            .histogram
            .as_ref()
            .and_then(|(map, unit)| Some((entry.of_map(map)?, unit)));
        if histogram.is_some() && !entry.fields.is_empty() {
            out.push(b'\n');
        }
        Column::write_row(&self.columns, entry, self.is_csv, out);
        self.write_line(out, "label", entry);
        let is_stack = |column: &Column| matches!(entry.get(&column.source), Some(Datum::Stack(_)));
        entry.write_stacks(out, self.columns.iter().any(is_stack).into());
        if let Some((statistics, unit)) = histogram {
            write_histogram(out, unit, statistics);
        }
        for detail in &entry.details {
            self.write_line(out, "detail", detail);
            let mut own_fields = detail.fields.iter().skip(entry.fields.len());
            if own_fields.any(|(_, datum)| matches!(datum, Datum::Stack(_))) {
                detail.write_stacks(out, 0);
            }
        }
        self.write_line(out, "tail", entry);
    }
}

impl Summary {
    fn parse(words: &str) -> Result<Self> {
        let mut summary = Self::default();
        for word in words.split_whitespace() {
            match word.split_once('=').unwrap_or((word, "")) {
                (map, "") if map.starts_with('@') => summary.maps.push(map.into()),
                (map, count) if map.starts_with('@') => {
                    summary.details = Some((map.into(), count.parse()?))
                }
                ("sort", source) => summary.sort = Some(source.into()),
                ("top", count) => summary.top = count.parse().ok().filter(|&count| count > 0),
                ("ascending", "") => summary.is_ascending = true,
                ("cumulative", "") => summary.is_cumulative = true,
                ("cycles", "") => summary.finds_cycles = true,
                ("contended", "") => summary.hides_idle = true,
                ("screen", "") => summary.clears_screen = true,
                _ => bail!("unknown word in 'summary: {words}'"),
            }
        }
        Ok(summary)
    }

    pub fn is_detail(&self, map: &str) -> bool {
        self.details.as_ref().is_some_and(|(own, _)| own == map)
    }

    pub fn reads(&self, map: &str) -> bool {
        self.maps.iter().any(|own| own == map) || self.is_detail(map)
    }
}
