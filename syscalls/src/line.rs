//! The text of one call, and how words, strings and structures are spelled in it.

use std::fmt::Arguments;
use std::io::Write;

use crate::constants::signal_name;
use crate::signature::{Field, Flags, Form, Member, Names, Structure, Word};
use crate::{Call, Memory, Moment};

pub struct Line<'a> {
    pub out: &'a mut Vec<u8>,
    pub call: &'a Call,
    pub memory: &'a dyn Memory,
    /// The most bytes of a string, and the most elements of an array, to show.
    pub limit: usize,
}

/// The unsigned integer of `size` bytes at `offset`; 0 past the end.
pub fn field(bytes: &[u8], offset: usize, size: usize) -> u64 {
    let mut word = [0; 8];
    if let Some(bytes) = bytes.get(offset..offset + size) {
        word[..size].copy_from_slice(bytes);
    }
    u64::from_le_bytes(word)
}

pub fn name_in(names: Names, value: u64) -> Option<&'static str> {
    names
        .iter()
        .find(|(own, _)| *own as u32 == value as u32)
        .map(|(_, name)| *name)
}

impl Line<'_> {
    pub fn push(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    /// Lets `write!` add to a line, which cannot fail.
    pub fn write_fmt(&mut self, text: Arguments) {
        let _ = self.out.write_fmt(text);
    }

    pub fn number(&mut self, number: impl itoa::Integer) {
        self.push(itoa::Buffer::new().format(number));
    }

    pub(crate) fn hex(&mut self, word: u64) {
        match word {
            0 => self.push("0"),
            _ => write!(self, "{word:#x}"),
        }
    }

    pub(crate) fn word(&mut self, kind: Word, word: u64) {
        match kind {
            Word::Int => self.number(word as i32),
            Word::Uint => self.number(word as u32),
            Word::Long => self.number(word as i64),
            Word::Size => self.number(word),
            Word::Pointer if word == 0 => self.push("NULL"),
            Word::Hex | Word::Pointer => self.hex(word),
            Word::Permissions => write!(self, "0{:02o}", word as u16),
            Word::Descriptor | Word::Directory => {
                self.descriptor(Moment::Entry, word as i32, matches!(kind, Word::Directory))
            }
            Word::Signal => match signal_name(word as u32) {
                Some(name) => self.push(&name),
                None => self.number(word as i32),
            },
            Word::Choice(names) => match name_in(names, word) {
                Some(name) => self.push(name),
                None => self.number(word as i32),
            },
            Word::Flags(flags) => self.flags(flags, word),
            Word::Custom(show) => show(self, word),
        }
    }

    pub(crate) fn descriptor(&mut self, moment: Moment, descriptor: i32, may_be_directory: bool) {
        match descriptor {
            libc::AT_FDCWD if may_be_directory => self.push("AT_FDCWD"),
            _ => self.number(descriptor),
        }
        if let Some(path) = self.memory.path(moment, descriptor) {
            self.push("<");
            let gone = path.strip_suffix(b" (deleted)");
            self.escaped(gone.unwrap_or(&path), b"<>");
            self.push(if gone.is_some() { ">(deleted)" } else { ">" });
        }
    }

    pub(crate) fn flags(&mut self, flags: &Flags, word: u64) {
        let start = self.out.len();
        let part = |line: &mut Self, name: &str| {
            if line.out.len() > start {
                line.push("|");
            }
            line.push(name);
        };
        // The upper half of a register that holds an `int` can be anything.
        let is_wide = flags.bits.iter().any(|(bits, _)| *bits as u32 == 0);
        let mut rest = if is_wide {
            word
        } else {
            word & u64::from(u32::MAX)
        };
        let (mask, choices) = flags.choice;
        if let Some(name) = name_in(choices, rest & mask) {
            part(self, name);
            rest &= !mask;
        }
        for &(bits, name) in flags.bits {
            // A negative constant is an `int` with its top bit set.
            let bits = if (bits as i64) < 0 {
                u64::from(bits as u32)
            } else {
                bits
            };
            if rest & bits == bits {
                part(self, name);
                rest &= !bits;
            }
        }
        if rest != 0 {
            part(self, &format!("{rest:#x}"));
        } else if self.out.len() == start {
            self.push(flags.none);
        }
    }

    /// Only printable ASCII comes out, whatever the bytes are.
    fn escaped(&mut self, bytes: &[u8], also: &[u8]) {
        self.out.reserve(bytes.len() * 4);
        for (position, &byte) in bytes.iter().enumerate() {
            match byte {
                b'"' | b'\\' => self.out.extend([b'\\', byte]),
                b'\t'..=b'\r' => self
                    .out
                    .extend([b'\\', b"tnvfr"[usize::from(byte - b'\t')]]),
                b' '..=b'~' if !also.contains(&byte) => self.out.push(byte),
                _ => {
                    let digits = [byte >> 6, byte >> 3 & 7, byte & 7].map(|digit| b'0' + digit);
                    // A digit that follows must not read as part of the escape.
                    let needs_all = matches!(bytes.get(position + 1), Some(b'0'..=b'7'));
                    match byte {
                        ..8 if !needs_all => self.out.extend([b'\\', digits[2]]),
                        ..64 if !needs_all => self.out.extend([b'\\', digits[1], digits[2]]),
                        _ => self.out.extend([b'\\', digits[0], digits[1], digits[2]]),
                    }
                }
            }
        }
    }

    pub(crate) fn quoted(&mut self, bytes: &[u8]) {
        self.push("\"");
        self.escaped(bytes, b"");
        self.push("\"");
    }

    /// The start of something `length` bytes long.
    pub(crate) fn excerpt(&mut self, bytes: &[u8], length: usize) {
        let shown = &bytes[..bytes.len().min(self.limit).min(length)];
        self.quoted(shown);
        if shown.len() < length {
            self.push("...");
        }
    }

    /// Shows up to `limit` items in square brackets.
    pub(crate) fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        total: usize,
        mut show: impl FnMut(&mut Self, T),
    ) {
        self.push("[");
        let mut shown = 0;
        for item in items.into_iter().take(self.limit.min(total)) {
            self.push(if shown > 0 { ", " } else { "" });
            show(self, item);
            shown += 1;
        }
        if shown < total {
            self.push(if shown > 0 { ", ..." } else { "..." });
        }
        self.push("]");
    }

    pub(crate) fn structure(&mut self, structure: &Structure, bytes: &[u8]) {
        match structure.form {
            Form::Boxed(_) => {
                self.push("[");
                self.element(structure, bytes);
                self.push("]");
            }
            Form::Repeated(element) => {
                let elements = bytes.chunks_exact(element.size.into());
                self.list(elements.clone(), elements.len(), |line, bytes| {
                    line.element(element, bytes)
                });
            }
            Form::Fields(fields) => {
                self.push("{");
                self.fields(fields, bytes);
                self.push("}");
            }
            Form::Custom(show) => show(self, bytes),
        }
    }

    /// A structure that is already inside square brackets.
    pub(crate) fn element(&mut self, structure: &Structure, bytes: &[u8]) {
        match structure.form {
            Form::Boxed(kind) => self.word(kind, field(bytes, 0, structure.size.into())),
            _ => self.structure(structure, bytes),
        }
    }

    pub(crate) fn fields(&mut self, fields: &[Field], bytes: &[u8]) {
        for (position, Field(name, offset, member)) in fields.iter().enumerate() {
            self.push(if position > 0 { ", " } else { "" });
            self.push(name);
            let rest = bytes.get(usize::from(*offset)..).unwrap_or_default();
            let within = |size: u16| &rest[..rest.len().min(size.into())];
            if !matches!(member, Member::Omitted) {
                self.push("=");
            }
            match *member {
                Member::Word(size, kind) => self.word(kind, field(rest, 0, size.into())),
                Member::Text(size) => self.quoted(before_terminator(within(size))),
                Member::Nested(inner) => self.structure(inner, within(inner.size)),
                Member::Omitted => {}
            }
        }
    }
}

pub fn before_terminator(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
