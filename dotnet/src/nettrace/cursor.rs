//! Little-endian values from a run of bytes.

use super::Text;

/// Each method gives `None` when too few bytes are left.
#[derive(Debug, Clone, Copy)]
pub struct Cursor<'a> {
    rest: &'a [u8],
    pub(super) pointer_size: u8,
}

macro_rules! integers {
    ($($name:ident),*) => {$(
        #[inline]
        pub fn $name(&mut self) -> Option<$name> {
            self.array().map($name::from_le_bytes)
        }
    )*};
}

impl<'a> Cursor<'a> {
    /// With pointers of 8 bytes.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self::with_pointer_size(bytes, 8)
    }

    #[inline]
    pub(super) fn with_pointer_size(rest: &'a [u8], pointer_size: u8) -> Self {
        Self { rest, pointer_size }
    }

    integers!(u8, u16, u32, u64);

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*first)
    }

    #[inline]
    pub fn pointer(&mut self) -> Option<u64> {
        match self.pointer_size {
            4 => self.u32().map(u64::from),
            _ => self.u64(),
        }
    }

    /// Seven bits to a byte, the lowest first.
    #[inline]
    pub fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in 0..10 {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << (7 * shift);
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..count)
    }

    #[inline]
    pub fn skip(&mut self, count: usize) -> Option<()> {
        self.take(count).map(drop)
    }

    /// A string that ends with a zero.
    #[inline]
    pub fn utf16(&mut self) -> Option<Text<'a>> {
        let units = self.rest.as_chunks().0;
        let length = units.iter().position(|unit| *unit == [0; 2])?;
        self.skip(2 * length + 2)?;
        Some(Text::Utf16(&units[..length]))
    }

    /// A string that ends with a zero.
    pub fn utf8(&mut self) -> Option<Text<'a>> {
        let length = self.rest.iter().position(|byte| *byte == 0)?;
        Some(Text::Utf8(&self.take(length + 1)?[..length]))
    }

    /// A string of version 6: a varint, then that many bytes.
    pub(super) fn counted_utf8(&mut self) -> Option<Text<'a>> {
        let length = self.varint()?;
        self.take(length as usize).map(Text::Utf8)
    }

    /// A part whose size comes first, in two bytes.
    pub fn sized(&mut self) -> Option<Self> {
        let size = self.u16()?;
        self.take(size.into()).map(Self::new)
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }
}
