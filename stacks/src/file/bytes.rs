//! Shared, immutable bytes: part of a mapped file or of a decompressed section.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::{fmt, io};

use super::guarded::GuardedMap;

enum Owner {
    Mapped(GuardedMap),
    Heap(Box<[u8]>),
}

/// Cheap to clone and to slice.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<Owner>,
    range: Range<usize>,
}

impl Bytes {
    /// Maps a whole file, and keeps no descriptor. If the file shrinks, the lost part reads as
    /// zeros.
    pub fn map(file: &File) -> io::Result<Self> {
        let map = GuardedMap::new(file)?;
        Ok(Self {
            range: 0..map.bytes().len(),
            owner: Arc::new(Owner::Mapped(map)),
        })
    }

    /// `None` unless all of it lies within `self`.
    pub fn slice(&self, offset: u64, length: u64) -> Option<Self> {
        let start = self.range.start.checked_add(offset.try_into().ok()?)?;
        let end = start.checked_add(length.try_into().ok()?)?;
        (end <= self.range.end).then(|| Self {
            owner: self.owner.clone(),
            range: start..end,
        })
    }

    /// The bytes from `offset` up to the next zero.
    pub fn text_at(&self, offset: usize) -> Option<&[u8]> {
        /// Bounds the work that a table of hostile offsets can ask for.
        const LONGEST: usize = 16 << 10;
        let rest = self.get(offset..)?;
        let rest = &rest[..rest.len().min(LONGEST)];
        Some(&rest[..memchr::memchr(0, rest).unwrap_or(rest.len())])
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self {
            range: 0..bytes.len(),
            owner: Arc::new(Owner::Heap(bytes.into())),
        }
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let all = match &*self.owner {
            Owner::Mapped(map) => map.bytes(),
            Owner::Heap(bytes) => bytes,
        };
        &all[self.range.clone()]
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}

// SAFETY: the bytes live behind the `Arc`, so they stay where they are when a `Bytes` moves.
unsafe impl gimli::StableDeref for Bytes {}
// SAFETY: a clone shares that `Arc` and has the same range.
unsafe impl gimli::CloneStableDeref for Bytes {}
