//! `printf` formats. This runs for every event, so it formats in place and never allocates.

use std::io::Write;

use sonde_dsl::format::{Conversion, Format, Piece, Style};
use sonde_dsl::record::Record;
use sonde_dsl::types::{Int, Type};

use super::escape::{escaped_byte, hex_byte};
use super::number::Number;
use super::value::{Notation, Values, list};
use super::{gfp, number};

impl Values<'_> {
    /// Appends `format`, filled in from `record`, which holds values of the types `arguments`.
    pub fn format(
        &mut self,
        out: &mut Vec<u8>,
        format: &Format,
        arguments: &[Type],
        mut record: Record,
        notation: Notation,
    ) {
        let mut arguments = arguments.iter();
        for piece in &format.0 {
            match piece {
                Piece::Text(text) => out.extend_from_slice(text),
                Piece::Conversion(conversion) => {
                    let ty = arguments.next().unwrap_or(&Type::Void);
                    self.convert(out, conversion, ty, &mut record, notation);
                }
            }
        }
    }

    #[inline]
    pub(super) fn convert(
        &mut self,
        out: &mut Vec<u8>,
        conversion: &Conversion,
        ty: &Type,
        record: &mut Record,
        notation: Notation,
    ) {
        let start = out.len();
        match (conversion.style, ty, ty.as_int()) {
            (
                Style::Signed | Style::Unsigned | Style::Octal | Style::Hex | Style::UpperHex,
                _,
                Some(int),
            ) => {
                return integer(out, conversion, int, record.word());
            }
            (Style::Fixed, ..) => return fixed(out, conversion, Number::read(ty, record)),
            (style, Type::Dynamic, _) if style != Style::Text => {
                let mut nearest = *record;
                Number::read(ty, record);
                return self.convert(out, conversion, &Type::I64, &mut nearest, notation);
            }
            (Style::Pointer, _, Some(_)) => number::address(out, record.word()),
            (Style::Character, _, Some(_)) => notation.traced_text(out, &[record.word() as u8]),
            (Style::GfpFlags, _, Some(_)) => gfp::write(out, record.word()),
            (Style::EscapedBuffer, Type::Buffer(_), _) => {
                (record.bytes().iter()).for_each(|&byte| escaped_byte(out, byte));
            }
            (Style::HexBuffer, Type::Buffer(_), _) => {
                list(out, ["", " ", ""], record.bytes().iter().copied(), hex_byte);
            }
            (_, Type::String(_), _) => self.string(out, record.bytes(), notation),
            _ => self.write(out, ty, record, notation),
        }
        if let (Style::Text, Some(most)) = (conversion.style, conversion.precision) {
            shorten(out, start, most as usize);
        }
        let zeros = conversion.flags.zeros && !conversion.flags.left;
        pad(out, conversion, start, zeros.then_some(start));
    }
}

/// `%f`. What a division by zero gave is a dash.
pub(super) fn fixed(out: &mut Vec<u8>, conversion: &Conversion, number: Number) {
    let (start, flags) = (out.len(), conversion.flags);
    if !number.is_defined() {
        out.push(b'-');
        return pad(out, conversion, start, None);
    }
    match number.real() {
        ..0.0 => out.push(b'-'),
        _ if flags.plus => out.push(b'+'),
        _ if flags.space => out.push(b' '),
        _ => {}
    }
    let digits = out.len();
    // Rust's formatter takes no more.
    let decimals = conversion.precision.unwrap_or(6).min(u16::MAX.into()) as usize;
    let _ = match number {
        Number::Whole(whole) if decimals == 0 => write!(out, "{}", whole.unsigned_abs()),
        Number::Whole(whole) => write!(out, "{}.{:0decimals$}", whole.unsigned_abs(), 0),
        Number::Real(real) => write!(out, "{:.decimals$}", real.abs()),
    };
    pad(
        out,
        conversion,
        start,
        (flags.zeros && !flags.left).then_some(digits),
    );
}

/// Cuts the text from `start` to `most` bytes, but not in the middle of a character.
pub(super) fn shorten(out: &mut Vec<u8>, start: usize, most: usize) {
    let mut end = start + most;
    while end > start && out.get(end).is_some_and(|byte| byte & 0xc0 == 0x80) {
        end -= 1;
    }
    out.truncate(end);
}

/// Widens the field that begins at `start`: with zeros at `zeros_at`, or else with spaces.
#[inline]
pub(super) fn pad(
    out: &mut Vec<u8>,
    conversion: &Conversion,
    start: usize,
    zeros_at: Option<usize>,
) {
    let Some(width) = conversion.width else {
        return;
    };
    let missing = (width as usize).saturating_sub(out.len() - start);
    match zeros_at {
        Some(at) => insert(out, at, missing, b'0'),
        None if conversion.flags.left => out.resize(out.len() + missing, b' '),
        None => insert(out, start, missing, b' '),
    }
}

fn insert(out: &mut Vec<u8>, at: usize, count: usize, byte: u8) {
    let end = out.len();
    out.resize(end + count, byte);
    out.copy_within(at..end, at + count);
    out[at..at + count].fill(byte);
}

/// How many bytes of `word` a conversion with no length modifier reads.
///
/// C would read four, and scripts rely on that to show the `int` in a register: `%d` of
/// 0xfffffffe is -2. But they also pass times and totals to `%d` and `%u`, and half of such a
/// number is a wrong number. So a decimal reads four only where that drops nothing.
fn natural_size(ty: Int, word: u64, style: Style) -> u8 {
    /// Covers every errno and negated pid.
    const NEGATIVE_INTS: std::ops::Range<u64> = 0xff00_0000..0x1_0000_0000;
    let is_decimal = matches!(style, Style::Signed | Style::Unsigned);
    let negative_int = style == Style::Signed && NEGATIVE_INTS.contains(&word);
    if !is_decimal || ty.bytes <= 4 || negative_int || Int::I32.wrap(word) == word {
        4
    } else {
        8
    }
}

#[inline]
pub(super) fn integer(out: &mut Vec<u8>, conversion: &Conversion, ty: Int, word: u64) {
    let Conversion {
        style,
        flags,
        precision,
        ..
    } = *conversion;
    let signed = style == Style::Signed;
    let bytes = (conversion.bytes).unwrap_or_else(|| natural_size(ty, word, style));
    let mut magnitude = Int::new(bytes, signed).wrap(word);

    let start = out.len();
    match style {
        Style::Signed if (magnitude as i64) < 0 => {
            magnitude = magnitude.wrapping_neg();
            out.push(b'-');
        }
        Style::Signed if flags.plus => out.push(b'+'),
        Style::Signed if flags.space => out.push(b' '),
        _ if !flags.alternate || magnitude == 0 => {}
        Style::Octal => out.push(b'0'),
        Style::Hex | Style::UpperHex => out.extend(b"0x"),
        _ => {}
    }
    let digits = out.len();
    match style {
        Style::Octal => number::power_of_two_digits(out, magnitude, 3),
        Style::Hex | Style::UpperHex => number::hex(out, magnitude),
        _ => number::decimal(out, magnitude.into()),
    }
    if style == Style::UpperHex {
        out[start..].make_ascii_uppercase();
    }
    if let Some(least) = precision {
        let missing = (least as usize).saturating_sub(out.len() - digits);
        insert(out, digits, missing, b'0');
    }
    let zeros = flags.zeros && !flags.left && precision.is_none();
    pad(out, conversion, start, zeros.then_some(digits));
}
