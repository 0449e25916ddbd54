//! How much of a file is real. Holes cost their maker nothing, and their reader time and memory.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{SeekFrom, seek};

/// A file may have this much in holes, and [`HOLES_PER_BYTE`] more for each byte of data.
const FREE_HOLES: u64 = 64 << 20;
const HOLES_PER_BYTE: u64 = 4;
const MOST_EXTENTS: usize = 1 << 16;

/// The bytes of data in a file, and the length up to which it is worth reading.
pub fn measure(file: &File, status: &Metadata) -> (u64, u64) {
    let length = status.len();
    if length <= (status.blocks().saturating_mul(2 * 512)).max(1 << 20) {
        return (length, length);
    }
    // The count of blocks is also low where a file system compresses, or does not count.
    let (mut data, mut end) = (0, 0);
    let position = seek(file, SeekFrom::Current(0)).unwrap_or(0);
    for _ in 0..MOST_EXTENTS {
        let Ok(start) = seek(file, SeekFrom::Data(end)) else {
            break;
        };
        end = seek(file, SeekFrom::Hole(start)).unwrap_or(length);
        data += end.saturating_sub(start);
    }
    let _ = seek(file, SeekFrom::Start(position));
    let most = FREE_HOLES.saturating_add(data.saturating_mul(1 + HOLES_PER_BYTE));
    (data, length.min(most))
}
