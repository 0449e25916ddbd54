//! One value of any type.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use sonde_dsl::ir::Program;
use sonde_dsl::record::Record;
use sonde_dsl::types::{Clock, Field, Int, Type};

use super::escape::{self, escaped_byte, is_printable};
use super::number;
use super::time::{ALL_FRACTIONS, Calendar};
use crate::names::Names;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notation {
    /// Text that is safe to show in a terminal.
    Terminal,
    /// The same text with no byte escaped, for a caller that does its own escaping.
    Raw,
    /// Raw text with no spaces for layout: how a map's key reads inside a JSON string.
    Key,
    Json,
}

impl Notation {
    /// Appends text that came from outside the script.
    #[inline]
    pub(super) fn traced_text(self, out: &mut Vec<u8>, text: &[u8]) {
        match self {
            Self::Terminal => escape::terminal_text(out, text),
            Self::Raw | Self::Key | Self::Json => out.extend_from_slice(text),
        }
    }

    pub(super) fn number(self, out: &mut Vec<u8>, number: i128) {
        match self {
            Self::Json => number::json(out, number),
            _ => number::decimal(out, number),
        }
    }

    /// Appends `{ .a = 1, .b = 2 }` or its JSON form.
    pub(super) fn fields<'n, T>(
        self,
        out: &mut Vec<u8>,
        fields: impl IntoIterator<Item = (&'n str, T)>,
        mut write: impl FnMut(&mut Vec<u8>, T),
    ) {
        let [open, before_name, after_name, between, close] = match self {
            Self::Terminal | Self::Raw => ["{ ", ".", " = ", ", ", " }"],
            Self::Key => ["{", ".", "=", ",", "}"],
            Self::Json => ["{", "\"", "\": ", ", ", "}"],
        };
        let mut fields = fields.into_iter().peekable();
        if fields.peek().is_none() {
            return out.extend(b"{}");
        }
        list(out, [open, between, close], fields, |out, (name, field)| {
            out.extend(before_name.as_bytes());
            // A struct's names come from a traced program's debug info.
            let safe = |byte| is_printable(byte) && !matches!(byte, b'"' | b'\\');
            out.extend(
                name.bytes()
                    .map(|byte| if safe(byte) { byte } else { b'?' }),
            );
            out.extend(after_name.as_bytes());
            write(out, field);
        });
    }
}

pub(super) const ARRAY: [&str; 3] = ["[", ",", "]"];

/// Appends `items` with an opening, separators and a closing.
pub(super) fn list<T>(
    out: &mut Vec<u8>,
    [open, between, close]: [&str; 3],
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T),
) {
    out.extend(open.as_bytes());
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.extend(between.as_bytes());
        }
        write(out, item);
    }
    out.extend(close.as_bytes());
}

/// Turns the leaves of one program's records into text.
pub struct Values<'a> {
    pub program: &'a Program,
    pub names: &'a mut dyn Names,
    pub(super) calendar: Calendar,
}

impl<'a> Values<'a> {
    pub fn new(program: &'a Program, names: &'a mut dyn Names) -> Self {
        Self {
            program,
            names,
            calendar: Calendar::default(),
        }
    }

    /// For a recording, whose clocks read zero at this time since the epoch.
    pub fn set_clock_origin(&mut self, origin: Duration) {
        self.calendar.set_origin(origin);
    }

    /// The string that an interned word stands for.
    pub fn constant(&self, word: u64) -> &'a [u8] {
        let constant = self.program.constants.get(word as usize);
        constant.map_or(&[], |text| text)
    }

    /// The time since the epoch at which the boot clock read `nanoseconds`.
    pub fn wall_time(&mut self, nanoseconds: u64) -> Duration {
        self.calendar.wall_time(Clock::Boot, nanoseconds)
    }

    /// Appends a time on the boot clock, or the time now, by a `strftime` format with `%f`.
    pub fn write_time(&mut self, out: &mut Vec<u8>, format: &[u8], nanoseconds: Option<u64>) {
        let time = nanoseconds.map_or_else(super::time::now, |time| self.wall_time(time));
        self.calendar.write(out, format, ALL_FRACTIONS, time);
    }

    /// The local time now, as `13:05:59`.
    pub fn time_of_day(&mut self) -> String {
        let mut text = Vec::new();
        (self.calendar).write(&mut text, b"%H:%M:%S", ALL_FRACTIONS, super::time::now());
        String::from_utf8_lossy(&text).into()
    }

    /// Appends the value of type `ty` that comes next in `record`.
    pub fn write(&mut self, out: &mut Vec<u8>, ty: &Type, record: &mut Record, notation: Notation) {
        let json = notation == Notation::Json;
        match ty {
            Type::Void | Type::Forward(_) => out.extend(b"null"),
            Type::Bool | Type::Int(_) | Type::Enum(_) | Type::Pointer(_) => {
                scalar(out, ty, record.word(), notation);
            }
            Type::Array(..) | Type::Struct(_) => block(out, ty, record.bytes(), false, notation),
            Type::Tuple(elements) => {
                let punctuation = match notation {
                    Notation::Terminal | Notation::Raw => ["(", ", ", ")"],
                    Notation::Key => ["(", ",", ")"],
                    Notation::Json => ARRAY,
                };
                list(out, punctuation, &**elements, |out, ty| {
                    self.write(out, ty, record, notation);
                });
            }
            Type::Record(fields) => {
                let fields = fields.iter().map(|(name, ty)| (&**name, ty));
                notation.fields(out, fields, |out, ty| self.write(out, ty, record, notation));
            }
            Type::Dynamic => super::dynamic::write(out, record, notation),
            Type::Buffer(_) if json => list(out, ARRAY, record.bytes(), |out, &byte| {
                number::decimal(out, (byte as i8).into());
            }),
            _ if json => escape::quoted(out, |out| self.write(out, ty, record, Notation::Raw)),
            Type::Buffer(_) => printable_or_hex(out, record.bytes()),
            Type::String(_) => self.string(out, record.bytes(), notation),
            Type::Interned(_) => out.extend_from_slice(self.constant(record.word())),
            Type::Stack(stack) => self.stack(out, *stack, record.bytes(), notation),
            Type::KernelSymbol | Type::UserSymbol => {
                let address_space = (*ty == Type::UserSymbol).then(|| record.word());
                let address = record.word();
                match self.names.symbols().symbol(address_space, address) {
                    Some(name) => notation.traced_text(out, name.as_bytes()),
                    None => number::address(out, address),
                }
            }
            Type::Inet => inet(out, record.word(), record.bytes()),
            Type::MacAddress => list(
                out,
                ["", ":", ""],
                padded::<6>(record.bytes()),
                |out, byte| {
                    let _ = write!(out, "{byte:02X}");
                },
            ),
            Type::Timestamp(clock) => {
                let format = self.constant(record.word());
                let time = self.calendar.wall_time(*clock, record.word());
                self.calendar.write(out, format, ALL_FRACTIONS, time);
            }
            Type::CgroupPath => {
                let filter = self.constant(record.word());
                notation.traced_text(out, self.names.cgroup_paths(record.word(), filter));
            }
            Type::Formula(..) => notation.number(out, number::Number::read(ty, record).whole()),
            Type::Username => {
                notation.traced_text(out, self.names.user(record.word()).unwrap_or_default());
            }
        }
    }

    /// Strings are read with one byte more than is shown, to tell whether they were cut.
    #[inline]
    pub(super) fn string(&self, out: &mut Vec<u8>, text: &[u8], notation: Notation) {
        let config = &self.program.config;
        let longest = config.max_strlen as usize;
        if text.len() == longest + 1 {
            notation.traced_text(out, &text[..longest]);
            out.extend(config.str_trunc_trailer.as_bytes());
        } else {
            notation.traced_text(out, text);
        }
    }
}

/// The first `N` bytes, with zeros for any that are missing.
pub(super) fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes
        .first_chunk()
        .copied()
        .unwrap_or_else(|| std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)))
}

pub(super) fn printable_or_hex(out: &mut Vec<u8>, bytes: &[u8]) {
    for &byte in bytes {
        if is_printable(byte) {
            out.push(byte);
        } else {
            escaped_byte(out, byte);
        }
    }
}

fn scalar(out: &mut Vec<u8>, ty: &Type, word: u64, notation: Notation) {
    let int = ty.as_int().unwrap_or(Int::U64);
    let name = match ty {
        Type::Bool if word == 0 => Some("false"),
        Type::Bool => Some("true"),
        _ if notation == Notation::Json => None,
        Type::Pointer(_) => {
            out.extend(b"0x");
            return number::hex(out, word);
        }
        Type::Enum(definition) => (definition.variants.iter())
            .find(|(_, value)| *value == int.wrap(word))
            .map(|(name, _)| name.as_str()),
        _ => None,
    };
    match name {
        Some(name) => notation.traced_text(out, name.as_bytes()),
        None => notation.number(out, int.number(word)),
    }
}

/// A value in C layout. Inside a struct, an array of `char` is a string.
fn block(out: &mut Vec<u8>, ty: &Type, bytes: &[u8], in_struct: bool, notation: Notation) {
    let from = |offset: usize| bytes.get(offset..).unwrap_or_default();
    match ty {
        _ if ty.float_name().is_some() => match number::float(ty, bytes) {
            number if notation == Notation::Json && !number.is_finite() => out.extend(b"null"),
            number => _ = write!(out, "{number:?}"),
        },
        Type::Array(element, _) if in_struct && **element == Type::Int(Int::I8) => {
            c_string(out, bytes, ty.size(), notation);
        }
        Type::String(size) => c_string(out, bytes, *size, notation),
        Type::Array(element, length) => {
            let size = element.size() as usize;
            list(out, ARRAY, 0..*length as usize, |out, index| {
                block(out, element, from(index * size), in_struct, notation);
            });
        }
        Type::Struct(definition) => {
            let fields = (definition.fields.iter()).map(|field| (field.name.as_str(), field));
            notation.fields(
                out,
                fields,
                |out,
                 Field {
                     ty, offset, bits, ..
                 }| {
                    let bytes = from(*offset as usize);
                    let Some(bits) = bits else {
                        return block(out, ty, bytes, true, notation);
                    };
                    let field = (u128::from_le_bytes(padded(bytes)) >> (bits.shift & 127)) as u64;
                    let unused = 64 - u32::from(bits.width.clamp(1, 64));
                    let word = match ty.as_int() {
                        Some(int) if int.signed => ((field << unused) as i64 >> unused) as u64,
                        _ => field << unused >> unused,
                    };
                    scalar(out, ty, word, notation);
                },
            );
        }
        _ => match ty.as_int() {
            Some(int) => scalar(
                out,
                ty,
                int.wrap(u64::from_le_bytes(padded(bytes))),
                notation,
            ),
            None => out.extend(b"null"),
        },
    }
}

fn c_string(out: &mut Vec<u8>, bytes: &[u8], size: u32, notation: Notation) {
    let bytes = &bytes[..bytes.len().min(size as usize)];
    let text = &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())];
    match notation {
        Notation::Json => escape::json_string(out, text),
        _ => notation.traced_text(out, text),
    }
}

/// An address of any other family has no text.
fn inet(out: &mut Vec<u8>, family: u64, address: &[u8]) {
    let _ = match family as i32 {
        libc::AF_INET => write!(out, "{}", Ipv4Addr::from(padded::<4>(address))),
        libc::AF_INET6 => write!(out, "{}", Ipv6Addr::from(padded::<16>(address))),
        _ => Ok(()),
    };
}
