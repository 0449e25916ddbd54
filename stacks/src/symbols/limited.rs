//! A DWARF reader that fails once a lookup has gone too deep or too far.
//!
//! The library recurses on nested entries and follows references with no limit, so crafted debug
//! info could overflow our stack or keep us busy for hours. All that it does is driven by reads,
//! and it handles a read that fails.

use std::borrow::Cow;
use std::cell::Cell;

use gimli::{EndianReader, Error, LittleEndian, Reader, ReaderOffsetId, Result};

use crate::file::Bytes;

/// Bytes of stack. Real programs nest inlined calls a few dozen deep.
const DEEPEST: usize = 1 << 20;

thread_local! {
    /// The stack address below which reads fail, and how many are left.
    static FLOOR: Cell<usize> = const { Cell::new(0) };
    static READS_LEFT: Cell<u64> = const { Cell::new(0) };
}

#[inline(always)]
fn stack_address() -> usize {
    let local = 0u8;
    std::ptr::from_ref(&local) as usize
}

/// Runs `work`, which may use up `reads`.
pub fn with_limits<T>(reads: &Cell<u64>, work: impl FnOnce() -> T) -> T {
    FLOOR.set(stack_address().saturating_sub(DEEPEST));
    READS_LEFT.set(reads.get());
    let result = work();
    reads.set(READS_LEFT.get());
    result
}

/// What to allow for sections of this size. Decoding all of a sound file takes a few reads a byte.
pub fn reads_for(bytes: usize) -> u64 {
    16 * bytes as u64
}

/// Lets the work that is under way read more.
pub fn allow(reads: u64) {
    READS_LEFT.set(READS_LEFT.get() + reads);
}

#[derive(Debug, Clone)]
pub struct LimitedReader(EndianReader<LittleEndian, Bytes>);

impl From<Bytes> for LimitedReader {
    fn from(bytes: Bytes) -> Self {
        Self(EndianReader::new(bytes, LittleEndian))
    }
}

impl Reader for LimitedReader {
    type Endian = LittleEndian;
    type Offset = usize;

    #[inline]
    fn read_slice(&mut self, buffer: &mut [u8]) -> Result<()> {
        if READS_LEFT.get() == 0 || stack_address() < FLOOR.get() {
            return Err(Error::TooManyIterations);
        }
        READS_LEFT.set(READS_LEFT.get() - 1);
        self.0.read_slice(buffer)
    }

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    #[inline]
    fn len(&self) -> usize {
        self.0.len()
    }

    fn empty(&mut self) {
        self.0.empty()
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        self.0.truncate(length)
    }

    #[inline]
    fn offset_from(&self, base: &Self) -> usize {
        self.0.offset_from(&base.0)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        self.0.offset_id()
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        self.0.lookup_offset_id(id)
    }

    /// Only strings are searched for, and many entries can name one endless string.
    fn find(&self, byte: u8) -> Result<usize> {
        const LONGEST: usize = 64 << 10;
        const BYTES_PER_READ: usize = 32;
        let bytes = self.0.bytes();
        let bytes = &bytes[..bytes.len().min(LONGEST)];
        let found = memchr::memchr(byte, bytes);
        let cost = found.unwrap_or(bytes.len()) / BYTES_PER_READ;
        READS_LEFT.set(READS_LEFT.get().saturating_sub(cost as u64));
        found.ok_or(Error::UnexpectedEof(self.offset_id()))
    }

    #[inline]
    fn skip(&mut self, length: usize) -> Result<()> {
        self.0.skip(length)
    }

    fn split(&mut self, length: usize) -> Result<Self> {
        self.0.split(length).map(Self)
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        self.0.to_slice()
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        self.0.to_string()
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        self.0.to_string_lossy()
    }
}
