//! One traced value or key. Addresses are named first, so that keys with one name are one key.

use std::io::Write;
use std::time::Duration;

use sonde_dsl::dtrace::{Field, View};
use sonde_dsl::format::{Conversion, Style};
use sonde_dsl::record::Record;
use sonde_dsl::types::{Int, Type};

use crate::names::{Detail, Frame};
use crate::script::escape::{is_printable, terminal_text};
use crate::script::time::ALL_FRACTIONS;
use crate::script::value::{Notation, Values};
use crate::script::{number, printf};

const STACK_INDENT: usize = 14;

/// Text is already safe for a terminal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Datum {
    Number(i128),
    Text(Vec<u8>),
    Symbol(Vec<u8>),
    /// A stack or a dump of memory, which starts on a new line.
    Lines(Vec<u8>),
}

impl Datum {
    pub fn read(ty: &Type, record: &mut Record, view: View, values: &mut Values) -> Self {
        if let Some(int) = ty.as_int() {
            return Self::Number(int.number(record.word()));
        }
        let mut text = Vec::new();
        match ty {
            Type::Stack(stack) => {
                text.push(b'\n');
                let mut line = |frame: &Frame| {
                    text.resize(text.len() + STACK_INDENT, b' ');
                    place(&mut text, frame, stack.user, View::Whole);
                    text.push(b'\n');
                };
                let end = (values.names.symbols()).stack(
                    stack.user,
                    record.bytes(),
                    Detail::Function,
                    &mut line,
                );
                if let Some(mark) = end.mark() {
                    let _ = writeln!(text, "{:STACK_INDENT$}{mark}", "");
                }
                Self::Lines(text)
            }
            Type::KernelSymbol | Type::UserSymbol => {
                let space = (*ty == Type::UserSymbol).then(|| record.word());
                Self::Symbol(symbol(space, record.word(), view, values))
            }
            Type::Buffer(_) => Self::Lines(dump(record.bytes())),
            _ => {
                values.write(&mut text, ty, record, Notation::Terminal);
                Self::Text(text)
            }
        }
    }

    /// As `trace` shows it.
    pub fn trace(&self, out: &mut Vec<u8>, ty: &Type, is_quiet: bool) {
        match self {
            Self::Number(value) if is_quiet => number::decimal(out, *value),
            Self::Text(text) if is_quiet => out.extend(text),
            Self::Text(text) => column(out, text, 33),
            _ => self.key(out, ty),
        }
    }

    /// As a key, with no format.
    pub fn key(&self, out: &mut Vec<u8>, ty: &Type) {
        match self {
            Self::Number(value) => {
                let width = if ty.size() > 4 { 16 } else { 8 };
                let _ = write!(out, " {value:width$}");
            }
            Self::Text(text) | Self::Symbol(text) => column(out, text, 50),
            Self::Lines(text) => out.extend(text),
        }
    }

    /// As a field of a format asks.
    pub fn fill(&self, out: &mut Vec<u8>, field: &Field, ty: &Type, values: &mut Values) {
        let (start, conversion) = (out.len(), &field.conversion);
        match (self, field.letter) {
            (Self::Number(time), b'Y' | b'T') => {
                let format = if field.letter == b'Y' {
                    "%Y %b %e %T"
                } else {
                    "%a, %d %b %Y %T %Z"
                };
                let time = Duration::from_nanos((*time).max(0) as u64);
                values
                    .calendar
                    .write(out, format.as_bytes(), ALL_FRACTIONS, time);
            }
            (Self::Number(address), b'a') => {
                out.extend(symbol(None, *address as u64, View::Whole, values))
            }
            (Self::Number(byte), b'c') => terminal_text(out, &[*byte as u8]),
            (Self::Number(byte), b'C') => out.extend((*byte as u8).escape_ascii()),
            (Self::Number(value), _) => return integer(out, conversion, *value, ty),
            (Self::Text(text), b'S') => out.extend(text.escape_ascii()),
            (Self::Text(text) | Self::Symbol(text), _) => out.extend(text),
            (Self::Lines(text), _) => return out.extend(text),
        }
        if let Some(most) = conversion.precision {
            printf::shorten(out, start, most as usize);
        }
        printf::pad(out, conversion, start, None);
    }
}

/// In D the value's type gives the size, and `%d` shows an unsigned value as unsigned.
fn integer(out: &mut Vec<u8>, conversion: &Conversion, value: i128, ty: &Type) {
    let (style, bytes) = match conversion.style {
        Style::Signed | Style::Text if value < 0 => (Style::Signed, 8),
        Style::Signed | Style::Text if value > i64::MAX.into() => (Style::Unsigned, 8),
        Style::Signed | Style::Text => (Style::Signed, 8),
        style if value < 0 && ty.size() <= 4 => (style, 4),
        style => (style, 8),
    };
    let conversion = Conversion {
        style,
        bytes: Some(bytes),
        ..*conversion
    };
    printf::integer(out, &conversion, Int::I64, value as u64);
}

fn column(out: &mut Vec<u8>, text: &[u8], width: usize) {
    out.extend(b"  ");
    out.extend(text);
    out.resize(out.len() + width.saturating_sub(text.len()), b' ');
}

fn symbol(space: Option<u64>, address: u64, view: View, values: &mut Values) -> Vec<u8> {
    let mut text = Vec::new();
    values.names.symbols().frame(space, address, &mut |frame| {
        text.clear();
        place(&mut text, frame, space.is_some(), view);
    });
    text
}

/// ``libc.so.6`read+0x15``, or as much of it as is known and wanted.
fn place(out: &mut Vec<u8>, frame: &Frame, is_user: bool, view: View) {
    let file = frame.module.and_then(|path| path.rsplit('/').next());
    let module = match is_user {
        true => file,
        false => file
            .filter(|name| !name.starts_with('['))
            .or(frame.function.and(Some("vmlinux"))),
    };
    if let Some(module) = module {
        terminal_text(out, module.as_bytes());
        if view == View::Module {
            return;
        }
        out.push(b'`');
    }
    let Some(function) = frame.function else {
        out.extend(b"0x");
        return number::hex(out, frame.address);
    };
    terminal_text(out, function.as_bytes());
    match (view, frame.source) {
        (View::Whole, Some((file, line))) if frame.offset == 0 => {
            terminal_text(out, format!(" ({file}:{line})").as_bytes());
        }
        (View::Whole, _) if frame.offset != 0 => _ = write!(out, "+{:#x}", frame.offset),
        _ => {}
    }
}

fn dump(bytes: &[u8]) -> Vec<u8> {
    let mut text = b"\n           ".to_vec();
    (0..16).for_each(|digit| _ = write!(text, "  {digit:x}"));
    text.extend(b"  0123456789abcdef\n");
    for (row, bytes) in bytes.chunks(16).enumerate() {
        let _ = write!(text, "{:10x}:", 16 * row);
        bytes
            .iter()
            .for_each(|byte| _ = write!(text, " {byte:02x}"));
        text.resize(text.len() + 3 * (16 - bytes.len()) + 2, b' ');
        text.extend(
            bytes
                .iter()
                .map(|&byte| if is_printable(byte) { byte } else { b'.' }),
        );
        text.push(b'\n');
    }
    text
}
