//! The bytes of a profile, and errors that say where in them the fault is.

use std::fmt;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::read::MultiGzDecoder;

const LOOK_AHEAD: u64 = 1 << 16;
const MOST_LINE_BYTES: u64 = 16 << 20;
pub(super) const MOST_DOCUMENT_BYTES: u64 = 1 << 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Position {
    Whole,
    Line(u64),
    Column(usize, usize),
    /// After decompression.
    Byte(u64),
}

/// Displays as `line 3: what is wrong`.
#[derive(Debug, thiserror::Error)]
pub struct ReadError {
    position: Position,
    message: String,
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position {
            Position::Whole => Ok(()),
            Position::Line(line) => write!(f, "line {line}: "),
            Position::Column(line, column) => write!(f, "line {line}, column {column}: "),
            Position::Byte(byte) => write!(f, "byte {byte}: "),
        }?;
        f.write_str(&crate::profile::printable(&self.message))
    }
}

impl ReadError {
    fn new(position: Position, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { position, message }
    }

    pub(super) fn whole(message: impl Into<String>) -> Self {
        Self::new(Position::Whole, message)
    }

    pub(super) fn at_line(line: u64, message: impl Into<String>) -> Self {
        Self::new(Position::Line(line), message)
    }

    pub(super) fn at_column(line: usize, column: usize, message: impl Into<String>) -> Self {
        Self::new(Position::Column(line, column), message)
    }

    pub(super) fn at_byte(byte: usize, message: impl Into<String>) -> Self {
        Self::new(Position::Byte(byte as u64), message)
    }

    /// At the line and column of a byte of `text`.
    pub(super) fn in_text(text: &[u8], byte: usize, message: impl Into<String>) -> Self {
        let before = &text[..byte.min(text.len())];
        let line = memchr::memchr_iter(b'\n', before).count() + 1;
        let line_start = memchr::memrchr(b'\n', before).map_or(0, |at| at + 1);
        Self::at_column(line, before.len() - line_start + 1, message)
    }
}

/// The end of a long text, in quotes, for a message.
pub(super) fn quoted(text: &str) -> String {
    match text.ceil_char_boundary(text.len().saturating_sub(60)) {
        0 => format!("'{text}'"),
        start => format!("'...{}'", &text[start..]),
    }
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "the compressed data is cut off".into(),
        _ => error.to_string(),
    }
}

/// A stream with compression and any byte order mark taken off, whose start can be looked at.
pub(super) struct Input<'a> {
    start: Vec<u8>,
    rest: Box<dyn Read + 'a>,
}

impl<'a> Input<'a> {
    pub fn open(source: &'a mut dyn Read) -> Result<Self, ReadError> {
        let mut input = Self::look_ahead(Box::new(source))?;
        if input.start.starts_with(&[0x1f, 0x8b]) {
            input = Self::look_ahead(Box::new(MultiGzDecoder::new(input.into_stream())))?;
        }
        match input.start[..] {
            [0xef, 0xbb, 0xbf, ..] => drop(input.start.drain(..3)),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
                return Err(ReadError::whole("the file is in UTF-16; save it as UTF-8"));
            }
            _ => {}
        }
        Ok(input)
    }

    fn look_ahead(mut rest: Box<dyn Read + 'a>) -> Result<Self, ReadError> {
        let mut start = Vec::new();
        match rest.by_ref().take(LOOK_AHEAD).read_to_end(&mut start) {
            Ok(_) => Ok(Self { start, rest }),
            Err(error) => Err(ReadError::at_byte(start.len(), describe(&error))),
        }
    }

    pub fn start(&self) -> &[u8] {
        &self.start
    }

    pub fn into_stream(self) -> impl Read + 'a {
        Cursor::new(self.start).chain(self.rest)
    }

    pub fn into_bytes(self) -> Result<Vec<u8>, ReadError> {
        let mut bytes = Vec::new();
        let mut stream = self.into_stream().take(MOST_DOCUMENT_BYTES + 1);
        match stream.read_to_end(&mut bytes) {
            Err(error) => Err(ReadError::at_byte(bytes.len(), describe(&error))),
            Ok(_) if stream.limit() == 0 => Err(ReadError::whole("the file is larger than 1 GiB")),
            Ok(_) => Ok(bytes),
        }
    }

    /// Gives `each` every line, without trailing white space. Returns how many there were.
    pub fn for_each_line(
        self,
        mut each: impl FnMut(&str) -> Result<(), String>,
    ) -> Result<u64, ReadError> {
        if self.start.trim_ascii_end().contains(&b'\r') && !self.start.contains(&b'\n') {
            let message = "lines end in a carriage return alone; save the file with LF or CRLF";
            return Err(ReadError::at_line(1, message));
        }
        let mut stream = BufReader::with_capacity(1 << 16, self.into_stream());
        let mut line = Vec::new();
        let mut lines = 0;
        loop {
            line.clear();
            let mut limited = stream.by_ref().take(MOST_LINE_BYTES);
            let outcome = match limited.read_until(b'\n', &mut line) {
                Ok(0) => return Ok(lines),
                Ok(_) if limited.limit() == 0 => Err("the line is longer than 16 MiB".into()),
                Ok(_) => match str::from_utf8(&line) {
                    Ok(text) => each(text.trim_end()),
                    Err(_) => each(String::from_utf8_lossy(&line).trim_end()),
                },
                Err(error) => Err(describe(&error)),
            };
            lines += 1;
            outcome.map_err(|message| ReadError::at_line(lines, message))?;
        }
    }
}
