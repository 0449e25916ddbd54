//! C's integer and character constants.

use crate::types::Int;

/// An integer with its C type.
#[derive(Debug, Clone, Copy)]
pub struct Number {
    pub word: u64,
    pub int: Int,
}

impl Number {
    pub fn new(word: u64, int: Int) -> Self {
        let word = int.wrap(word);
        Self { word, int }
    }

    /// As an `int` if it fits, as an enum's variant is.
    pub fn narrowest(value: i128) -> Self {
        let int = [Int::I32, Int::U32, Int::I64]
            .into_iter()
            .find(|int| int.holds(value));
        Self::new(value as u64, int.unwrap_or(Int::U64))
    }

    pub fn value(self) -> i128 {
        self.int.number(self.word)
    }

    /// `narrowest` is the size of `int`.
    pub fn from_digits(text: &str, narrowest: u8) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let digits = text.trim_end_matches(['u', 'l']);
        let suffix = &text[digits.len()..];
        let (digits, radix) = match digits.as_bytes() {
            [b'0', b'x', ..] => (&digits[2..], 16),
            [b'0', b'b', ..] => (&digits[2..], 2),
            [b'0', ..] => (digits, 8),
            _ => (digits, 10),
        };
        let word = u64::from_str_radix(digits, radix).ok()?;
        let least = if suffix.contains('l') { 8 } else { narrowest };
        let allowed = |int: &Int| match int.signed {
            true => !suffix.contains('u'),
            false => suffix.contains('u') || radix != 10,
        };
        let mut ints = [Int::I32, Int::U32, Int::I64].into_iter().filter(allowed);
        let int = ints.find(|int| int.bytes >= least && int.holds(word.into()));
        Some(Self::new(word, int.unwrap_or(Int::U64)))
    }

    /// With its quotes.
    pub fn from_character(text: &str) -> Option<Self> {
        let text = text.strip_prefix('L').unwrap_or(text);
        let inside = text.strip_prefix('\'')?.strip_suffix('\'')?;
        let byte = match *inside.as_bytes() {
            [b'\\', b'x', ..] => u8::from_str_radix(&inside[2..], 16).ok()?,
            [b'\\', b'0'..=b'7', ..] => u8::from_str_radix(&inside[1..], 8).ok()?,
            [b'\\', letter] => match b"abtnvfr".iter().position(|&known| known == letter) {
                Some(index) => 7 + index as u8,
                None => letter,
            },
            [byte] => byte,
            _ => return None,
        };
        Some(Self::new(byte as i8 as u64, Int::I32))
    }
}
