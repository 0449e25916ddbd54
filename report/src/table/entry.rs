//! One row of a tool's output: the fields of a record, and what maps hold for it.

use std::io::Write;
use std::sync::Arc;

use sonde_dsl::record::Record;
use sonde_dsl::types::Type;

use super::Statistics;
use crate::profile::rows::{NamedFrame, name_frames};
use crate::script::{Notation, Values, for_terminal};

/// The map that has the largest of the values in a tool's histogram.
const MOST: &str = "@most";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Datum {
    Number(i128),
    /// Not yet escaped.
    Text(Vec<u8>),
    /// Strings that each end in a zero byte, from a buffer.
    Words(Vec<u8>),
    /// Innermost first.
    Stack(Vec<String>),
}

#[derive(Debug, Clone, Default)]
pub struct Entry {
    pub fields: Vec<(Arc<str>, Datum)>,
    /// By the name of the map.
    pub statistics: Vec<(String, Statistics)>,
    /// Rows of a finer map that belong under this one.
    pub details: Vec<Entry>,
}

impl Datum {
    pub(crate) fn read(ty: &Type, record: &mut Record, values: &mut Values) -> Datum {
        match ty {
            Type::Bool | Type::Int(_) | Type::Pointer(_) => {
                let word = record.word();
                Datum::Number(ty.as_int().map_or(0, |int| int.number(word)))
            }
            Type::Buffer(_) => Datum::Words(record.bytes().into()),
            Type::Stack(stack) => Datum::of_frames(name_frames(values, stack.user, record.bytes())),
            _ => {
                let mut text = Vec::new();
                values.write(&mut text, ty, record, Notation::Raw);
                Datum::Text(text)
            }
        }
    }

    pub fn of_frames(frames: Vec<NamedFrame>) -> Datum {
        let name = |frame: NamedFrame| match frame.offset {
            Some(offset) => format!("{}+{offset:#x}", frame.name),
            None => frame.name,
        };
        Datum::Stack(frames.into_iter().map(name).collect())
    }

    pub fn words(&self) -> impl Iterator<Item = &[u8]> {
        let bytes: &[u8] = if let Datum::Words(bytes) = self {
            bytes
        } else {
            &[]
        };
        bytes
            .split_inclusive(|&byte| byte == 0)
            .map(|word| word.strip_suffix(&[0]).unwrap_or(word))
    }

    /// Safe to show, and on one line.
    pub fn text(&self) -> String {
        let line = |bytes: &[u8]| {
            for_terminal(bytes)
                .replace('\n', "\\n")
                .replace('\r', "\\r")
        };
        match self {
            Datum::Number(number) => number.to_string(),
            Datum::Text(text) => line(text),
            Datum::Words(_) => line(&self.words().collect::<Vec<_>>().join(&b' ')),
            Datum::Stack(frames) => line(frames.first().map_or(&[], |frame| frame.as_bytes())),
        }
    }
}

impl Entry {
    /// Anything but a record is one field, called `key`. An empty tuple is no field at all.
    pub fn read(ty: &Type, mut record: Record, values: &mut Values) -> Entry {
        let whole = [("key".into(), ty.clone())];
        let fields = if let Type::Record(fields) = ty {
            fields
        } else {
            &whole[..]
        };
        let present = fields
            .iter()
            .filter(|(_, ty)| !matches!(ty, Type::Tuple(parts) if parts.is_empty()));
        let fields = present.map(|(name, ty)| (name.clone(), Datum::read(ty, &mut record, values)));
        Entry {
            fields: fields.collect(),
            ..Entry::default()
        }
    }

    /// A field, or a statistic such as `@calls` or `@time.average`. One that no map has is 0.
    pub fn get(&self, source: &str) -> Option<Datum> {
        if !source.starts_with('@') {
            return self
                .fields
                .iter()
                .find(|(name, _)| &**name == source)
                .map(|(_, datum)| datum.clone());
        }
        let (map, statistic) = source.split_once('.').unwrap_or((source, ""));
        let number = self
            .of_map(map)
            .and_then(|statistics| statistics.get(statistic));
        // A percentile is the middle of a bucket, which can lie past the largest value in it.
        let most = self.of_map(MOST).and_then(|most| most.get(""));
        let most = most.filter(|_| statistic.starts_with('p'));
        Some(Datum::Number(
            number.unwrap_or(0).min(most.unwrap_or(i128::MAX)),
        ))
    }

    pub fn of_map(&self, map: &str) -> Option<&Statistics> {
        self.statistics
            .iter()
            .find(|(name, _)| name == map)
            .map(|(_, statistics)| statistics)
    }

    /// The entry's stacks, side by side if it has several, each under its field's name. `skip`
    /// leaves out frames that a column has shown.
    pub fn write_stacks(&self, out: &mut Vec<u8>, skip: usize) {
        let stacks = self.fields.iter().filter_map(|(name, datum)| match datum {
            Datum::Stack(frames) => Some((name, frames)),
            _ => None,
        });
        let several = stacks.clone().count() > 1;
        let lines = |(name, frames): (&Arc<str>, &Vec<String>)| -> Vec<String> {
            let heading = several.then(|| format!("{}:", name.replace('_', " ")));
            heading
                .into_iter()
                .chain(
                    frames
                        .iter()
                        .skip(skip)
                        .map(|frame| {
                            if several {
                                abridged(frame)
                            } else {
                                frame.clone()
                            }
                        })
                        .map(|frame| Datum::Text(frame.into()).text()),
                )
                .collect()
        };
        let stacks: Vec<_> = stacks.map(lines).collect();
        let widths: Vec<_> = stacks
            .iter()
            .map(|lines| {
                lines
                    .iter()
                    .map(|line| line.chars().count())
                    .max()
                    .unwrap_or(0)
            })
            .collect();
        for depth in 0..stacks.iter().map(Vec::len).max().unwrap_or(0) {
            let cell = |(lines, &width): (&Vec<String>, &usize)| {
                format!("{:width$}", lines.get(depth).map_or("", String::as_str))
            };
            let cells: Vec<_> = stacks.iter().zip(&widths).map(cell).collect();
            let _ = writeln!(out, "        {}", cells.join("    ").trim_end());
        }
    }
}

/// Two C++ stacks fit side by side only without their parameters and template arguments.
fn abridged(frame: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0);
    for character in frame.chars() {
        // A bracket that follows no name starts a place in a file, or one of Rust's types.
        let follows_name =
            short.ends_with(|last: char| last.is_alphanumeric() || "_>".contains(last));
        match character {
            '(' | '<' if depth > 0 || follows_name => depth += 1,
            ')' | '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => short.push(character),
            _ => {}
        }
    }
    // An operator's brackets do not pair.
    if depth == 0 && !frame.contains("operator") {
        short
    } else {
        frame.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_lose_only_their_parameters() {
        for (frame, short) in [
            (
                "pool<int>::wait(std::unique_lock<std::mutex>&)+0xf1",
                "pool::wait+0xf1",
            ),
            ("basket (shop.py:24)", "basket (shop.py:24)"),
            ("<module> (shop.py:1)", "<module> (shop.py:1)"),
            ("main.(*Shop).Buy+0x1", "main.(*Shop).Buy+0x1"),
            ("operator<(Key, Key)", "operator<(Key, Key)"),
        ] {
            assert_eq!(abridged(frame), short);
        }
    }

    #[test]
    fn no_percentile_is_past_the_largest_value() {
        let statistics = vec![
            (
                "@latency".into(),
                Statistics::Ranges([((90, 110), 1)].into()),
            ),
            (MOST.into(), Statistics::Number(92)),
        ];
        let entry = Entry {
            statistics,
            ..Entry::default()
        };
        assert_eq!(entry.get("@latency.p99"), Some(Datum::Number(92)));
    }
}
