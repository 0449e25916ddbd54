//! The reading end of a BPF ring buffer.
//!
//! The kernel maps one as a page with the consumer's position, a page with the producer's, and the
//! data. Each record has a header: its length and flags in 32 bits, and 32 bits for the kernel.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use libbpf_rs::libbpf_sys as sys;
use memmap2::{MmapOptions, MmapRaw};

use super::RING_HEADER;

/// The kernel maps all that is asked for at once, and it all counts as the process's memory. So a
/// quiet script maps only this much of its ring.
const FIRST_WINDOW: usize = 64 << 10;

pub struct Ring {
    consumer: MmapRaw,
    /// The producer's page, then the data or the start of it.
    producer: MmapRaw,
    page: usize,
    size: usize,
}

impl Ring {
    /// `map` is a ring buffer of `size` bytes.
    pub fn open(map: BorrowedFd<'_>, size: u32) -> io::Result<Self> {
        let (page, size) = (rustix::param::page_size(), size as usize);
        Ok(Self {
            consumer: MmapOptions::new().len(page).map_raw(map.as_raw_fd())?,
            producer: map_producer(map, page, size.min(FIRST_WINDOW))?,
            page,
            size,
        })
    }

    /// How many bytes have ever been read.
    pub fn consumed(&self) -> u64 {
        position(&self.consumer).load(Acquire)
    }

    /// How many bytes have ever been reserved.
    pub fn produced(&self) -> u64 {
        position(&self.producer).load(Acquire)
    }

    /// Removes the records that are complete, and gives them with their headers.
    pub fn take(&mut self, map: BorrowedFd<'_>) -> io::Result<Vec<u8>> {
        let (start, produced) = (self.consumed(), self.produced());
        let needed = produced.min(self.size as u64) as usize;
        if needed > self.producer.len() - self.page {
            self.producer = map_producer(map, self.page, needed.next_power_of_two())?;
        }
        // SAFETY: the mapping is a page and then the data.
        let data = unsafe { self.producer.as_ptr().add(self.page) };
        let mut end = start;
        while end < produced {
            let offset = end as usize & (self.size - 1);
            // SAFETY: all that was produced is mapped, and a header is aligned to 8.
            let header = unsafe { &*data.add(offset).cast::<AtomicU32>() }.load(Acquire);
            if header & sys::BPF_RINGBUF_BUSY_BIT != 0 {
                break;
            }
            end += stride(header) as u64;
        }
        let (offset, length) = (start as usize & (self.size - 1), (end - start) as usize);
        let before_wrap = length.min(self.size - offset);
        let mut records = Vec::with_capacity(length);
        for (offset, length) in [(offset, before_wrap), (0, length - before_wrap)] {
            // SAFETY: it is mapped, and no one writes there until the position below moves on.
            records
                .extend_from_slice(unsafe { std::slice::from_raw_parts(data.add(offset), length) });
        }
        position(&self.consumer).store(end, Release);
        Ok(records)
    }
}

fn map_producer(map: BorrowedFd<'_>, page: usize, data: usize) -> io::Result<MmapRaw> {
    let mut options = MmapOptions::new();
    options.offset(page as u64).len(page + data);
    options.map_raw_read_only(map.as_raw_fd())
}

fn position(page: &MmapRaw) -> &AtomicU64 {
    // SAFETY: the page starts with a position, which the kernel too reads and writes whole.
    unsafe { &*page.as_ptr().cast() }
}

/// The distance from a header to the next. We discard no record, so no flag is left by then.
#[inline]
fn stride(header: u32) -> usize {
    (header as usize + RING_HEADER as usize + 7) & !7
}

/// Splits what [`Ring::take`] gave into the first record's tag, its leaves, and the rest.
#[inline]
pub fn split_record(records: &[u8]) -> Option<(u32, &[u8], &[u8])> {
    let header = u32::from_ne_bytes(*records.first_chunk()?);
    let (record, rest) = records.split_at_checked(stride(header))?;
    let (tag, leaves) = record[RING_HEADER as usize..].split_first_chunk()?;
    Some((u64::from_ne_bytes(*tag) as u32, leaves, rest))
}

/// Appends a record as if it had come through the ring.
pub fn push_record(records: &mut Vec<u8>, tag: u32, leaves: &[u64]) {
    let head = [8 + 8 * leaves.len() as u64, tag.into()];
    records.extend(
        head.iter()
            .chain(leaves)
            .flat_map(|word| word.to_le_bytes()),
    );
}
