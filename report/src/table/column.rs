//! A column: where its values come from and how they are spelled.

use std::io::Write;

use super::{Datum, Entry};
use crate::profile::printable;
use crate::profile::rows::expand;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Style {
    Plain,
    /// `/1e6.2`: divided by this, with this many decimals.
    Scaled(f64, usize),
    Hex,
    Octal,
    /// Nanoseconds in the unit that suits them.
    Duration,
    /// A status from `wait`.
    ExitStatus,
    /// An error number, by name.
    Errno,
    /// Each word between quotes.
    Quoted,
    /// A symbol's name, and nothing for an address that has none.
    Name,
    /// The same, after a space and in parentheses.
    Aside,
}

#[derive(Debug, Clone)]
pub struct Column {
    pub source: String,
    /// Negative to align left.
    width: i32,
    style: Style,
    heading: String,
}

impl Style {
    pub fn parse(word: &str) -> Option<Style> {
        Some(match word {
            "" => Style::Plain,
            "hex" => Style::Hex,
            "octal" => Style::Octal,
            "duration" => Style::Duration,
            "status" => Style::ExitStatus,
            "errno" => Style::Errno,
            "quoted" => Style::Quoted,
            "name" => Style::Name,
            "aside" => Style::Aside,
            _ => {
                let (divisor, decimals) = word.strip_prefix('/')?.split_once('.')?;
                Style::Scaled(divisor.parse().ok()?, decimals.parse().ok()?)
            }
        })
    }

    pub fn apply(self, datum: &Datum) -> String {
        match (self, datum) {
            (Style::Scaled(divisor, decimals), &Datum::Number(number)) => {
                format!("{:.decimals$}", number as f64 / divisor)
            }
            (Style::Hex, &Datum::Number(number)) => format!("{:#x}", number as u64),
            (Style::Octal, &Datum::Number(number)) => format!("{:08o}", number as u32),
            (Style::Duration, &Datum::Number(number)) => {
                let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
                match units.into_iter().find(|(size, _)| number as f64 >= *size) {
                    Some((size, unit)) => format!("{:.1} {unit}", number as f64 / size),
                    None => format!("{number} ns"),
                }
            }
            (Style::ExitStatus, &Datum::Number(status)) => match (status & 0x7f, status >> 8) {
                (0, 0) => "0".into(),
                (0, code) => format!("code {code}"),
                (signal, _) => {
                    let name = sonde_syscalls::signal_name(signal as u32).unwrap_or_default();
                    let dump = if status & 0x80 != 0 {
                        ", core dumped"
                    } else {
                        ""
                    };
                    format!("signal {signal} ({}){dump}", name.trim_start_matches("SIG"))
                }
            },
            (Style::Errno, &Datum::Number(error)) => {
                sonde_syscalls::error_name(error as u32).map_or_else(|| datum.text(), Into::into)
            }
            (Style::Quoted, Datum::Words(_)) => {
                let quoted = |word: &[u8]| self.apply(&Datum::Text(word.into()));
                datum.words().map(quoted).collect::<Vec<_>>().join(" ")
            }
            (Style::Quoted, _) => format!("\"{}\"", datum.text().replace('"', "\\\"")),
            (Style::Name | Style::Aside, Datum::Text(name)) if name.starts_with(b"0x") => {
                String::new()
            }
            (Style::Aside, _) => format!(" ({})", datum.text()),
            _ => datum.text(),
        }
    }
}

impl Column {
    /// `SOURCE WIDTH [STYLE]`, two spaces, and the heading.
    pub fn parse(line: &str) -> Option<Column> {
        let (layout, heading) = line.split_once("  ").unwrap_or((line, ""));
        let mut words = layout.split_whitespace();
        Some(Column {
            source: words.next()?.into(),
            width: words.next()?.parse().ok()?,
            style: Style::parse(words.next().unwrap_or_default())?,
            heading: heading.into(),
        })
    }

    pub fn write_headings(columns: &[Column], as_csv: bool, out: &mut Vec<u8>) {
        write_line(columns, as_csv, out, |column| column.heading.clone());
    }

    pub fn write_row(columns: &[Column], entry: &Entry, as_csv: bool, out: &mut Vec<u8>) {
        write_line(columns, as_csv, out, |column| {
            let text = |source: &str| {
                let datum = entry.get(source);
                datum.map_or("-".into(), |datum| column.style.apply(&datum))
            };
            match column.source.contains('{') {
                true => expand(&column.source, text),
                false => text(&column.source),
            }
        });
    }
}

/// Text that stays one cell, and that a spreadsheet does not take for a formula.
pub fn csv_cell(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) {
        "'"
    } else {
        ""
    };
    let text = format!("{guard}{}", printable(text));
    match text.contains([',', '"']) {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text,
    }
}

fn write_line(
    columns: &[Column],
    as_csv: bool,
    out: &mut Vec<u8>,
    text: impl Fn(&Column) -> String,
) {
    if as_csv {
        let cells = Vec::from_iter(columns.iter().map(|column| csv_cell(&text(column))));
        let _ = writeln!(out, "{}", cells.join(","));
        return;
    }
    let start = out.len();
    for column in columns {
        let (text, width) = (text(column), column.width.unsigned_abs() as usize);
        let _ = if column.width < 0 {
            write!(out, "{text:width$} ")
        } else {
            write!(out, "{text:>width$} ")
        };
    }
    out.truncate(start + out[start..].trim_ascii_end().len());
    out.extend(if columns.is_empty() { &b""[..] } else { b"\n" });
}
