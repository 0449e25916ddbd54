//! What the fuzzing targets share.
//!
//! Each crate with parsers has a table of [`Target`]s in its module `fuzz`. Its unit tests give that
//! to [`check`], and `cargo xtask fuzz` builds a sonde that gives all the tables to libFuzzer.

#[cfg(feature = "driver")]
pub mod driver;
mod frozen;
mod mutation;
pub mod seeds;

use std::fs::File;
use std::io::Write;
use std::ops::Range;

pub use fastrand::Rng;
pub use frozen::Frozen;
pub use mutation::check;
pub use tempfile::{TempDir, tempdir};

pub struct Target {
    pub name: &'static str,
    /// Sound inputs. [`check`] fails unless `run` accepts most of them.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Says whether the input was accepted. Any panic is a fault.
    pub run: fn(&[u8]) -> bool,
    /// How many mutations [`check`] tries.
    pub rounds: u64,
}

/// Runs an iterator for its effects.
pub fn drain<T>(items: impl IntoIterator<Item = T>) {
    items.into_iter().for_each(keep);
}

/// Stops the optimiser from removing the work that made a value.
pub fn keep<T>(value: T) {
    std::hint::black_box(value);
}

pub fn memory_file(bytes: &[u8]) -> File {
    let file = rustix::fs::memfd_create("input", rustix::fs::MemfdFlags::CLOEXEC);
    let mut file = File::from(file.expect("a file in memory"));
    file.write_all(bytes).expect("room in memory");
    file
}

/// One change to something that is too large to be the input itself.
pub struct Edit<'a> {
    /// Picks a part, so that a small one gets as many edits as a large one.
    pub part: usize,
    pub place: usize,
    pub bytes: &'a [u8],
}

/// Reads an input as a list of edits, each of 1, 2, 4 or 8 bytes.
pub fn edits(input: &[u8]) -> impl Iterator<Item = Edit<'_>> {
    input.as_chunks::<12>().0.iter().map(|record| Edit {
        part: usize::from(record[0] >> 2),
        place: u32::from_le_bytes([record[1], record[2], record[3], 0]) as usize,
        bytes: &record[4..][..1 << (record[0] & 3)],
    })
}

/// A copy of `file` with the edits of `input` in its `parts`.
pub fn edited(file: &[u8], parts: &[Range<usize>], input: &[u8]) -> Vec<u8> {
    let mut file = file.to_vec();
    for edit in edits(input) {
        let part = &parts[edit.part % parts.len()];
        let place = part.start + edit.place * edit.bytes.len() % part.len();
        (file[place..].iter_mut().zip(edit.bytes)).for_each(|(old, new)| *old = *new);
    }
    file
}
