//! Where a command's answer goes: to text, to JSON, or to the next command of the line.
//!
//! An answer is some named lists of rows, which are written as they are found.

use std::fmt::{self, Display, Write as _};
use std::io::Write;

use anyhow::Result;
use serde::{Serialize, Serializer};
pub use sonde_report::digits::grouped;
use sonde_report::script::terminal_text;

use crate::Observer;

const BUFFER: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    /// One object, on one line, for each line of commands.
    Json,
}

/// The answer could not be written, so there is no point in further commands.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct WriteError(pub std::io::Error);

/// What one command hands to the next: an object, a thread, or an object found from a thread.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Subject {
    pub object: Option<u64>,
    pub thread: Option<u32>,
}

impl Subject {
    pub fn object(address: Hex) -> Self {
        Self::default().with(address.0)
    }

    pub fn thread(number: Option<usize>) -> Self {
        Self {
            object: None,
            thread: number.map(|number| number as u32),
        }
    }

    pub fn with(self, address: u64) -> Self {
        Self {
            object: Some(address),
            ..self
        }
    }
}

/// Its text ends with a newline.
pub trait Row: Serialize + Display {
    fn subject(&self) -> Subject {
        Subject::default()
    }
}

pub struct Output<'a> {
    to: &'a mut dyn Write,
    observer: &'a dyn Observer,
    format: Format,
    /// While this is set, rows go here and nothing is written.
    pub piped: Option<Vec<Subject>>,
    buffer: Vec<u8>,
    scratch: String,
    /// How many rows the JSON list that is open has.
    open_list: Option<usize>,
    has_text: bool,
    rows: u64,
}

impl<'a> Output<'a> {
    pub fn new(
        to: &'a mut dyn Write,
        observer: &'a dyn Observer,
        format: Format,
        line: &str,
    ) -> Result<Self> {
        let mut output = Self {
            to,
            observer,
            format,
            piped: None,
            buffer: Vec::new(),
            scratch: String::new(),
            open_list: None,
            has_text: false,
            rows: 0,
        };
        if format == Format::Json {
            output.buffer.extend(b"{\"command\":");
            output.json(&line)?;
        }
        Ok(output)
    }

    fn writes(&self, format: Format) -> bool {
        self.piped.is_none() && self.format == format
    }

    /// Starts a list. Text shows `heading`, after an empty line unless it is the first.
    pub fn list(&mut self, name: &str, heading: impl Display) -> Result<()> {
        if self.writes(Format::Json) {
            self.key(name)?;
            self.buffer.push(b'[');
            self.open_list = Some(0);
        }
        let (gap, heading) = (if self.has_text { "\n" } else { "" }, heading.to_string());
        match heading.is_empty() {
            true => Ok(()),
            false => self.note(format_args!("{gap}{heading}")),
        }
    }

    pub fn row(&mut self, row: &impl Row) -> Result<()> {
        self.rows += 1;
        if self.rows.is_multiple_of(1024) {
            self.observer.progress("", 0, 0)?;
        }
        if let Some(subjects) = &mut self.piped {
            subjects.extend(Some(row.subject()).filter(|&it| it != Subject::default()));
            return Ok(());
        }
        match &mut self.open_list {
            Some(count) => {
                self.buffer.extend((*count > 0).then_some(b','));
                *count += 1;
                self.json(row)
            }
            None => self.text(format_args!("{row}")),
        }
    }

    /// A row that is the only one of its name.
    pub fn single(&mut self, name: &str, row: &(impl Serialize + Display)) -> Result<()> {
        if self.writes(Format::Json) {
            self.key(name)?;
            return self.json(row);
        }
        self.text(format_args!("{row}"))
    }

    /// A line that only text has, since it says what the rows say.
    pub fn note(&mut self, line: impl Display) -> Result<()> {
        self.text(format_args!("{line}\n"))
    }

    fn text(&mut self, text: fmt::Arguments) -> Result<()> {
        if self.writes(Format::Text) {
            self.scratch.clear();
            self.scratch.write_fmt(text)?;
            terminal_text(&mut self.buffer, self.scratch.as_bytes());
            self.has_text = true;
        }
        self.spill(BUFFER)
    }

    fn key(&mut self, name: &str) -> Result<()> {
        self.buffer.extend(self.open_list.take().map(|_| b']'));
        Ok(write!(self.buffer, ",\"{name}\":")?)
    }

    fn json(&mut self, value: &impl Serialize) -> Result<()> {
        let start = self.buffer.len();
        serde_json::to_writer(&mut self.buffer, value)?;
        // JSON allows the control characters above ASCII's, which a terminal may obey.
        if self.buffer[start..].iter().any(|&byte| byte >= 0x7f) {
            for character in String::from_utf8(self.buffer.split_off(start))?.chars() {
                match character.is_control() {
                    true => write!(self.buffer, "\\u{:04x}", character as u32)?,
                    false => write!(self.buffer, "{character}")?,
                }
            }
        }
        self.spill(BUFFER)
    }

    fn spill(&mut self, least: usize) -> Result<()> {
        if self.buffer.len() >= least {
            self.observer.clear();
            let written = self.to.write_all(&self.buffer);
            self.buffer.clear();
            written.map_err(WriteError)?;
        }
        Ok(())
    }

    pub fn finish(mut self, warnings: &[String], error: Option<&anyhow::Error>) -> Result<()> {
        if self.format == Format::Json {
            if !warnings.is_empty() {
                self.key("warnings")?;
                self.json(&warnings)?;
            }
            if let Some(error) = error {
                self.key("error")?;
                self.json(&format!("{error:#}"))?;
            }
            self.buffer.extend(self.open_list.map(|_| b']'));
            self.buffer.extend(b"}\n");
        }
        self.spill(0)?;
        self.to.flush().map_err(WriteError)?;
        warnings.iter().for_each(|it| self.observer.warning(it));
        Ok(())
    }
}

/// An address. JSON has it as text, since it may be too large for a number there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hex(pub u64);

impl Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:012x}", self.0)
    }
}

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", grouped(count as u64))
}

pub fn size(bytes: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", bytes as f64 / (1u64 << shift) as f64),
        None => format!("{bytes} bytes"),
    }
}

/// What is there, or else nothing, in a column of text.
pub fn or_blank(value: Option<impl Display>) -> String {
    value.map_or_else(String::new, |value| value.to_string())
}

pub fn joined(values: impl IntoIterator<Item = impl Display>, between: &str) -> String {
    let texts: Vec<_> = values.into_iter().map(|it| it.to_string()).collect();
    texts.join(between)
}

/// Gives a type its text, and the subject that it hands on, if any.
macro_rules! row {
    ($kind:ty, |$row:ident, $f:ident| $text:expr $(, $subject:expr)?) => {
        impl std::fmt::Display for $kind {
            fn fmt(&self, $f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let $row = self;
                $text
            }
        }

        impl $crate::output::Row for $kind {
            $(fn subject(&self) -> $crate::output::Subject {
                let $row = self;
                $subject
            })?
        }
    };
}
pub(crate) use row;
