//! Integers as digits.

use super::escape::quoted;

/// Appends a number that came from a 64-bit word of either sign, or is a little past one.
#[inline]
pub fn decimal(out: &mut Vec<u8>, number: i128) {
    let mut digits = itoa::Buffer::new();
    let digits = match u64::try_from(number) {
        Ok(word) => digits.format(word),
        Err(_) => digits.format(number),
    };
    out.extend_from_slice(digits.as_bytes());
}

/// Appends the digits of `word` in the base that has `bits` bits to a digit.
pub fn power_of_two_digits(out: &mut Vec<u8>, word: u64, bits: u32) {
    let count = (word | 1).ilog2() / bits + 1;
    let digit = |place| b"0123456789abcdef"[(word >> (place * bits)) as usize & ((1 << bits) - 1)];
    out.extend((0..count).rev().map(digit));
}

pub fn hex(out: &mut Vec<u8>, word: u64) {
    power_of_two_digits(out, word, 4);
}

/// As a C++ stream shows a pointer: `0x` and hex digits, or a bare `0`.
pub fn address(out: &mut Vec<u8>, word: u64) {
    if word != 0 {
        out.extend(b"0x");
    }
    hex(out, word);
}

/// Most JSON readers hold numbers as doubles, so one that a double would round goes as a string.
pub fn json(out: &mut Vec<u8>, number: i128) {
    let magnitude = number.unsigned_abs();
    if magnitude == 0 || magnitude >> magnitude.trailing_zeros() < 1 << f64::MANTISSA_DIGITS {
        decimal(out, number);
    } else {
        quoted(out, |out| decimal(out, number));
    }
}

/// The number that `word` stands for.
pub fn of_word(word: u64, signed: bool) -> i128 {
    if signed {
        (word as i64).into()
    } else {
        word.into()
    }
}

/// The largest unit of time that `nanoseconds` fills, and how many decimals of a second it has.
pub fn time_unit(nanoseconds: u64) -> (&'static str, u32) {
    match nanoseconds {
        1_000_000_000.. => ("s", 0),
        1_000_000.. => ("ms", 3),
        1_000.. => ("μs", 6),
        _ => ("ns", 9),
    }
}
