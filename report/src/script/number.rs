//! Numbers as digits, and the arithmetic that is done as they are printed.

use std::cmp::Ordering;

use sonde_dsl::ir::FieldPart;
use sonde_dsl::record::Record;
use sonde_dsl::types::{Arithmetic, Type};

use super::escape::quoted;
use super::value::padded;

/// Whole for as long as that is exact.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Whole(i128),
    Real(f64),
}

impl Number {
    /// Reads an integer, an event's field or a [`Type::Formula`].
    pub fn read(ty: &Type, record: &mut Record) -> Self {
        match ty {
            Type::Formula(arithmetic, sides) => {
                let left = Self::read(&sides[0], record);
                left.apply(*arithmetic, Self::read(&sides[1], record))
            }
            Type::Dynamic => {
                let [nearest, excess, _kind] = [(); 3].map(|()| record.word() as i64);
                record.bytes();
                let fraction = Self::quotient(excess.into(), 1 << FieldPart::EXCESS_BITS);
                Self::Whole(nearest.into()).apply(Arithmetic::Add, fraction)
            }
            _ if ty.float_name().is_some() => Self::Real(float(ty, record.bytes())),
            _ => {
                let word = record.word();
                Self::Whole(ty.as_int().map_or(0, |int| int.number(word)))
            }
        }
    }

    pub fn quotient(dividend: i128, divisor: i128) -> Self {
        match dividend.checked_rem(divisor) {
            Some(0) => Self::Whole(dividend / divisor),
            _ => Self::Real(dividend as f64 / divisor as f64),
        }
    }

    pub fn apply(self, arithmetic: Arithmetic, other: Self) -> Self {
        let whole = match (self, arithmetic, other) {
            (Self::Whole(a), Arithmetic::Add, Self::Whole(b)) => a.checked_add(b),
            (Self::Whole(a), Arithmetic::Subtract, Self::Whole(b)) => a.checked_sub(b),
            (Self::Whole(a), Arithmetic::Multiply, Self::Whole(b)) => a.checked_mul(b),
            (Self::Whole(a), Arithmetic::Divide, Self::Whole(b)) => return Self::quotient(a, b),
            _ => None,
        };
        let (a, b) = (self.real(), other.real());
        let real = match arithmetic {
            Arithmetic::Add => a + b,
            Arithmetic::Subtract => a - b,
            Arithmetic::Multiply => a * b,
            Arithmetic::Divide => a / b,
        };
        whole.map_or(Self::Real(real), Self::Whole)
    }

    pub fn real(self) -> f64 {
        match self {
            Self::Whole(number) => number as f64,
            Self::Real(number) => number,
        }
    }

    /// Rounded toward zero.
    pub fn whole(self) -> i128 {
        match self {
            Self::Whole(number) => number,
            Self::Real(number) => number as i128,
        }
    }

    /// What a division by zero gave is no number, and comes before all that are.
    pub fn is_defined(self) -> bool {
        self.real().is_finite()
    }

    pub fn compare(self, other: Self) -> Ordering {
        let rank = |number: Self| match number.is_defined() {
            true => (true, number.whole(), number.real().fract()),
            false => (false, 0, 0.0),
        };
        rank(self)
            .partial_cmp(&rank(other))
            .unwrap_or(Ordering::Equal)
    }
}

/// The value of a [`Type::float`]. A `float` keeps its own shortest digits: 0.1, not 0.10000000149.
pub fn float(ty: &Type, bytes: &[u8]) -> f64 {
    match ty.size() {
        4 => (f32::from_le_bytes(padded(bytes)).to_string().parse()).unwrap_or(f64::NAN),
        _ => f64::from_le_bytes(padded(bytes)),
    }
}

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
