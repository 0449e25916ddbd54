//! What a compiled D program's events and maps mean, for whoever prints them.

use super::{ProbeName, Settings};
use crate::diagnostic::Diagnostic;
use crate::format::{self, Conversion, Style};

#[derive(Debug, Default)]
pub struct Layout {
    pub settings: Settings,
    /// Each event is a tuple: an index into this, the CPU, the function, then the steps' values.
    pub records: Vec<Record>,
    /// In the order of their first use.
    pub aggregations: Vec<Aggregation>,
    /// How many probes each piece of the program matched.
    pub matched: Vec<usize>,
    /// The process that every probe in user code is for, if there is just one.
    pub user_process: Option<u32>,
    pub(super) warnings: Vec<Diagnostic>,
}

/// What one clause prints.
#[derive(Debug)]
pub struct Record {
    /// Without its function.
    pub probe: ProbeName,
    pub steps: Vec<Step>,
}

/// Aggregations are given by their index in [`Layout::aggregations`].
#[derive(Debug)]
pub enum Step {
    /// One value.
    Trace(View),
    /// A value for each field, after one for each of its stars.
    Printf(Format),
    Printa(Option<Format>, Vec<usize>),
    /// One value: how many of the largest rows to keep, or of the smallest if it is negative.
    Truncate(usize),
    /// One value: the divisor.
    Normalize(usize),
    Clear(usize),
    /// For [`Settings::set`].
    SetOption(String),
}

/// What to show of an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum View {
    /// The module, the function and the offset.
    #[default]
    Whole,
    Function,
    Module,
}

#[derive(Debug)]
pub struct Aggregation {
    /// That of its map.
    pub name: String,
    pub fold: Fold,
    /// One for each key.
    pub views: Vec<View>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fold {
    Count,
    Sum,
    Min,
    Max,
    Average,
    Deviation,
    /// A sum, with one more key at the end: the bucket.
    Distribution(Scale),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scale {
    /// Bucket 63 is zero, and each step away from it doubles.
    Powers,
    /// Bucket 0 is for what lies below the first of these, and each starts the next bucket.
    Edges(Vec<i64>),
}

#[derive(Debug, Default)]
pub struct Format(pub Vec<Part>);

#[derive(Debug)]
pub enum Part {
    Text(Vec<u8>),
    Field(Field),
}

#[derive(Debug, Clone, Copy)]
pub struct Field {
    /// D's own letters are [`Style::Text`] here.
    pub conversion: Conversion,
    pub letter: u8,
    /// `%@d` takes an aggregation's value.
    pub is_total: bool,
    /// Whether a `*` stands for the width, and for the precision.
    pub stars: [bool; 2],
}

impl Format {
    pub(super) fn parse(mut rest: &[u8]) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some(percent) = memchr::memchr(b'%', rest) {
            let (text, field) = (&rest[..percent], &rest[percent + 1..]);
            let end = field
                .iter()
                .position(|byte| !b"0123456789-+ #.*@?'hlLjz".contains(byte));
            let end = end.ok_or("the format ends inside a conversion")?;
            parts.push(Part::Text(text.into()));
            parts.push(match field[end] {
                b'%' => Part::Text(b"%".into()),
                letter => Part::Field(Field::parse(&field[..end], letter)?),
            });
            rest = &field[end + 1..];
        }
        parts.push(Part::Text(rest.into()));
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Ok(Self(parts))
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.0.iter().filter_map(|part| match part {
            Part::Field(field) => Some(field),
            Part::Text(_) => None,
        })
    }
}

impl Field {
    fn parse(modifiers: &[u8], letter: u8) -> Result<Self, String> {
        let mut plain = b"%".to_vec();
        for &byte in modifiers {
            match byte {
                b'?' => plain.extend(b"16"),
                b'@' | b'*' | b'\'' | b'L' => {}
                _ => plain.push(byte),
            }
        }
        plain.push(match letter {
            b'd' | b'i' | b'u' | b'o' | b'x' | b'X' | b'c' => letter,
            b'p' => b'x',
            // An address and a port, which are never looked up.
            b'I' => b's',
            b'P' => b'd',
            b's' | b'S' | b'C' | b'a' | b'A' | b'k' | b'Y' | b'T' => b's',
            b'e' | b'E' | b'f' | b'g' | b'G' => {
                return Err("D has no floating-point arithmetic".into());
            }
            _ => return Err(format!("%{} is not a conversion", letter.escape_ascii())),
        });
        let conversion = format::Format::parse(&plain)?.conversions().next().copied();
        let point = memchr::memchr(b'.', modifiers).unwrap_or(modifiers.len());
        Ok(Self {
            conversion: conversion.ok_or("a conversion is cut short")?,
            letter,
            is_total: modifiers.contains(&b'@'),
            stars: [&modifiers[..point], &modifiers[point..]].map(|half| half.contains(&b'*')),
        })
    }

    pub fn takes_number(&self) -> bool {
        self.conversion.style != Style::Text || matches!(self.letter, b'Y' | b'T' | b'C')
    }
}
