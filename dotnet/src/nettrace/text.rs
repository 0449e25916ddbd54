//! Strings, left in the encoding that they came in.

use std::fmt::{self, Write};

/// What is not valid Unicode reads as U+FFFD.
#[derive(Debug, Clone, Copy)]
pub enum Text<'a> {
    Utf16(&'a [[u8; 2]]),
    Utf8(&'a [u8]),
}

impl<'a> Text<'a> {
    pub fn chars(self) -> impl Iterator<Item = char> + 'a {
        let (wide, narrow): (&[[u8; 2]], &[u8]) = match self {
            Self::Utf16(units) => (units, &[]),
            Self::Utf8(bytes) => (&[], bytes),
        };
        let wide = char::decode_utf16(wide.iter().map(|unit| u16::from_le_bytes(*unit)));
        let narrow = narrow.utf8_chunks().flat_map(|chunk| {
            let is_broken = !chunk.invalid().is_empty();
            (chunk.valid().chars()).chain(is_broken.then_some(char::REPLACEMENT_CHARACTER))
        });
        (wide.map(|it| it.unwrap_or(char::REPLACEMENT_CHARACTER))).chain(narrow)
    }

    /// As UTF-8.
    #[inline]
    pub fn append_to(self, out: &mut Vec<u8>) {
        match self {
            Self::Utf16(units) if is_ascii(units) => out.extend(units.iter().map(|unit| unit[0])),
            _ => (self.chars()).for_each(|it| out.extend(it.encode_utf8(&mut [0; 4]).bytes())),
        }
    }

    pub fn is_empty(self) -> bool {
        matches!(self, Self::Utf16([]) | Self::Utf8([]))
    }
}

#[inline]
fn is_ascii(units: &[[u8; 2]]) -> bool {
    let bits = |all, unit: &[u8; 2]| all | u16::from_le_bytes(*unit);
    units.iter().fold(0, bits) < 0x80
}

impl From<Text<'_>> for String {
    fn from(text: Text<'_>) -> Self {
        let mut bytes = Vec::new();
        text.append_to(&mut bytes);
        Self::from_utf8(bytes).unwrap_or_default()
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.chars().try_for_each(|it| f.write_char(it))
    }
}

impl PartialEq<str> for Text<'_> {
    fn eq(&self, other: &str) -> bool {
        self.chars().eq(other.chars())
    }
}

impl PartialEq<&str> for Text<'_> {
    fn eq(&self, other: &&str) -> bool {
        self == *other
    }
}
