//! The cache's memory, as user space sees it.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};

#[derive(Clone)]
pub struct SharedWords(Arc<MmapRaw>);

impl SharedWords {
    pub fn map(array: BorrowedFd<'_>, words: u32) -> io::Result<Self> {
        MmapOptions::new()
            .len(8 * words as usize)
            .map_raw(array.as_raw_fd())
            .map(|memory| Self(memory.into()))
    }

    pub fn at(&self, index: u32) -> &AtomicU64 {
        // SAFETY: the mapping is aligned, lives as long as `self`, and is only ever accessed in
        // whole words, here and by programs.
        let words = unsafe {
            std::slice::from_raw_parts(self.0.as_ptr().cast::<AtomicU64>(), self.0.len() / 8)
        };
        &words[index as usize]
    }

    pub fn clear(&self, indices: std::ops::Range<u32>) {
        indices.for_each(|index| {
            self.at(index)
                .store(0, std::sync::atomic::Ordering::Relaxed)
        });
    }
}
