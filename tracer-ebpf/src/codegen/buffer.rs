//! How a run of bytes lies in kernel memory.
//!
//! | Shape | Form | Layout |
//! |---|---|---|
//! | Block, short text, stack | padded | The bytes, then zeros to the end of [`Buffer::size`] |
//! | Long text, bytes | counted | A word with the length, the bytes, zeros to a multiple of 8 |
//!
//! Text always ends in a zero byte. So a padded buffer is a ready hash key and compares by words,
//! while a counted one starts with its [`sonde_dsl::record`] encoding, and work on it costs its
//! length, not its capacity. A short counted buffer is zeroed to its end too. A stack is one word,
//! which names it. Zeroed memory is the empty value of every shape.

use sonde_dsl::ir::Shape;

use crate::asm::Place;

/// The longest text that is kept padded.
const LONGEST_PADDED_TEXT: u32 = 63;

/// Up to this many bytes are handled as a fixed run of words, with no variable offset.
pub(super) const SHORT: u32 = 64;

/// A buffer at some place, aligned to 8: a script's variable, or part of a key, value or record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Buffer {
    pub shape: Shape,
    /// Where it starts: at its length word, if it is counted.
    pub place: Place,
}

impl Buffer {
    pub fn at(shape: Shape, place: Place) -> Self {
        Self { shape, place }
    }

    pub fn is_counted(shape: Shape) -> bool {
        match shape {
            Shape::Word | Shape::Block(_) | Shape::Stack { .. } => false,
            Shape::Text(capacity) => capacity > LONGEST_PADDED_TEXT,
            Shape::Bytes(_) => true,
        }
    }

    /// The most bytes that a leaf of this shape holds.
    pub fn capacity(shape: Shape) -> u32 {
        match shape {
            Shape::Word | Shape::Stack { .. } => 8,
            Shape::Text(bytes) | Shape::Bytes(bytes) | Shape::Block(bytes) => bytes,
        }
    }

    /// The memory that a leaf of this shape takes: a multiple of 8.
    pub fn size(shape: Shape) -> u32 {
        let capacity = Self::capacity(shape);
        match shape {
            // Past the length word, there is room to store a word of zeros at any length.
            _ if Self::is_counted(shape) => 8 + capacity.next_multiple_of(8) + 8,
            Shape::Text(_) => (capacity + 1).next_multiple_of(8),
            _ => capacity.next_multiple_of(8),
        }
    }

    /// Whether all that it does not use is zeros.
    pub(super) fn is_whole(self) -> bool {
        !Self::is_counted(self.shape) || Self::capacity(self.shape) <= SHORT
    }

    pub(super) fn is_text(self) -> bool {
        matches!(self.shape, Shape::Text(_))
    }

    /// The memory from [`Self::bytes`] on.
    pub(super) fn room(self) -> u32 {
        Self::size(self.shape) - if Self::is_counted(self.shape) { 8 } else { 0 }
    }

    /// Where its first byte is.
    pub fn bytes(self) -> Place {
        self.place
            .plus(if Self::is_counted(self.shape) { 8 } else { 0 })
    }
}

/// Bytes to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bytes<'a> {
    Buffer(Buffer),
    Constant(&'a [u8]),
}

impl Bytes<'_> {
    /// The most that its length can be.
    pub fn capacity(self) -> u32 {
        match self {
            Self::Buffer(buffer) => Buffer::capacity(buffer.shape),
            Self::Constant(bytes) => bytes.len() as u32,
        }
    }
}

impl From<Buffer> for Bytes<'_> {
    fn from(buffer: Buffer) -> Self {
        Self::Buffer(buffer)
    }
}
