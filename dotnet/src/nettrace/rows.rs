//! The headers of the events in a block.

use super::Cursor;

/// A header's fields. A compressed header gives only those that differ from the one before.
#[derive(Debug, Clone, Default)]
pub(super) struct Row {
    pub type_id: u32,
    pub sequence: u32,
    /// The thread that wrote the event. A sample is about another.
    pub writer: u64,
    pub processor: u32,
    pub thread: u64,
    pub stack_id: u32,
    pub ticks: u64,
    pub labels_id: u32,
    pub activities: [[u8; 16]; 2],
    pub payload_size: u32,
}

/// Flags, which say what a header has.
pub(super) mod has {
    pub const TYPE: u8 = 1;
    pub const WRITER: u8 = 2;
    pub const THREAD: u8 = 4;
    pub const STACK: u8 = 8;
    /// In version 6, the labels.
    pub const ACTIVITY: u8 = 16;
    pub const RELATED_ACTIVITY: u8 = 32;
    /// No later event in the stream is older.
    pub const ORDER: u8 = 64;
    pub const SIZE: u8 = 128;
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Encoding {
    is_compressed: bool,
    has_labels: bool,
}

impl Encoding {
    /// Reads the start of a block.
    pub fn parse(from: &mut Cursor<'_>, version: u32) -> Option<Self> {
        let (size, flags) = (from.u16()?, from.u16()?);
        from.skip(usize::from(size).checked_sub(4)?)?;
        Some(Self {
            is_compressed: flags & 1 == 1,
            has_labels: version >= 6,
        })
    }

    /// The bytes between a payload and the next header.
    #[inline]
    pub fn padding(self, payload_size: u32) -> usize {
        match self.is_compressed || self.has_labels {
            true => 0,
            false => payload_size.wrapping_neg() as usize % 4,
        }
    }
}

impl Row {
    /// Reads the next header, and gives its flags.
    #[inline(always)]
    pub fn update(&mut self, from: &mut Cursor<'_>, encoding: Encoding) -> Option<u8> {
        if !encoding.is_compressed {
            let (flags, rest) = self.replace(*from, encoding)?;
            *from = rest;
            return Some(flags);
        }
        let flags = from.u8()?;
        if flags & has::TYPE != 0 {
            self.type_id = from.varint()? as u32;
        }
        if flags & has::WRITER != 0 {
            self.sequence = self.sequence.wrapping_add(from.varint()? as u32);
            self.writer = from.varint()?;
            self.processor = from.varint()? as u32;
        }
        self.sequence = self.sequence.wrapping_add(1);
        if flags & has::THREAD != 0 {
            self.thread = from.varint()?;
        }
        if flags & has::STACK != 0 {
            self.stack_id = from.varint()? as u32;
        }
        self.ticks = self.ticks.wrapping_add(from.varint()?);
        if flags & has::ACTIVITY != 0 {
            match encoding.has_labels {
                true => self.labels_id = from.varint()? as u32,
                false => self.activities[0] = from.array()?,
            }
        }
        if flags & has::RELATED_ACTIVITY != 0 && !encoding.has_labels {
            self.activities[1] = from.array()?;
        }
        if flags & has::SIZE != 0 {
            self.payload_size = from.varint()? as u32;
        }
        Some(flags)
    }

    #[inline(never)]
    fn replace<'a>(
        &mut self,
        mut from: Cursor<'a>,
        encoding: Encoding,
    ) -> Option<(u8, Cursor<'a>)> {
        let (_size, type_and_order) = (from.u32()?, from.u32()?);
        self.type_id = type_and_order & 0x7fff_ffff;
        self.sequence = from.u32()?;
        self.thread = from.u64()?;
        self.writer = from.u64()?;
        self.processor = from.u32()?;
        self.stack_id = from.u32()?;
        self.ticks = from.u64()?;
        match encoding.has_labels {
            true => self.labels_id = from.u32()?,
            false => self.activities = [from.array()?, from.array()?],
        }
        self.payload_size = from.u32()?;
        let is_ordered = type_and_order >> 31 == 1;
        Some((if is_ordered { !0 } else { !has::ORDER }, from))
    }
}
