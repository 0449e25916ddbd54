//! What the BPF code and the reader agree on for interpreters' frames.
//!
//! A *pair* is two words that user space writes and programs read with no lock: a value xor its
//! key, and the value. A pair that is half written matches no key.

use sonde_stacks::runtime::program::Instruction;

/// Indices and lengths in the cache, in words from [`super::layout::Cache::walks`].
pub mod table {
    /// Not zero once any process has a walker.
    pub const IN_USE: u32 = 0;
    /// Two words for each instruction of every walker.
    pub const CODE: u32 = 8;
    pub const INSTRUCTIONS: u32 = 4096;
    /// Pairs of a process's image and its [`super::entry`].
    pub const IMAGES: u32 = CODE + 2 * INSTRUCTIONS;
    /// Pairs of a mixed stack's digest and its lasting id.
    pub const IDS: u32 = IMAGES + 2 * PAIRS;
    /// In each of those two. A key may be in any of [`WAYS`] adjacent pairs.
    pub const PAIRS: u32 = 8192;
    pub const WAYS: u32 = 4;
    /// Digests of mixed stacks, and stamps of functions, that have been sent.
    pub const SENT: u32 = IDS + 2 * PAIRS;
    pub const SENT_SLOTS: u32 = 16 << 10;
    /// By thread: what its last walk left.
    pub const MEMOS: u32 = SENT + SENT_SLOTS;
    pub const MEMO_SLOTS: u32 = 4096;
    pub const WORDS: u32 = MEMOS + MEMO_SLOTS;

    /// Gives the first word of a key's bucket of pairs.
    pub const BUCKET_MASK: u32 = 2 * (PAIRS - WAYS);
}

/// The fields of `mm_struct` that make a process's *image*. Exec changes it and fork does not, so a
/// worker has its walker from its first instruction.
pub const IMAGE: [&str; 3] = ["start_code", "end_code", "start_stack"];

/// A walker's first instruction, above the address of its root.
pub mod entry {
    pub const ROOT_MASK: u64 = (1 << 48) - 1;
    /// Processes with this image loaded their interpreters apart, after they forked. One that differs
    /// from the first has a pair of its own, under its image and its pid.
    pub const VARIES: u64 = 1 << 48;
    pub const START_SHIFT: u32 = 49;
}

/// Records of a walk, beside those of [`super::layout::kind`]. Each has two words after its tag.
pub mod kind {
    /// The token and the entry; then the time.
    pub const BEGIN: u64 = 4;
    /// A stamp and a position.
    pub const FRAME: u64 = 5;
    pub const BOUNDARY: u64 = 6;
    /// A part's value, and its length so far. Then the next window of it.
    pub const PART: u64 = 7;
    /// The stamp and the address of the function that the parts so far describe.
    pub const DESCRIBED: u64 = 8;
    /// The same, where a read failed before the last part.
    pub const HALF_DESCRIBED: u64 = 9;
    /// The mixed stack's digest and the native stack's id; then the limit, and whether it is whole.
    pub const END: u64 = 10;
}

/// Where an instruction's fields are in its two words, in bytes.
pub mod field {
    pub const OP: u32 = 0;
    /// Registers are given as offsets in bytes.
    pub const RESULT: u32 = 1;
    pub const A: u32 = 2;
    pub const B: u32 = 3;
    pub const NEXT: u32 = 4;
    pub const IF_ZERO: u32 = 6;
    pub const CONSTANT: u32 = 8;
    pub const SIZE: u32 = 12;
}

/// For a program that is placed at `start`.
pub fn encode(instruction: &Instruction, start: u16) -> [u64; 2] {
    let mut words = [0; 2];
    for (offset, value) in [
        (field::OP, instruction.op as u32),
        (field::RESULT, 8 * u32::from(instruction.result.0)),
        (field::A, 8 * u32::from(instruction.a.0)),
        (field::B, 8 * u32::from(instruction.b.0)),
        (field::NEXT, (start + instruction.next).into()),
        (field::IF_ZERO, (start + instruction.if_zero).into()),
        (field::CONSTANT, instruction.constant as u32),
        (field::SIZE, instruction.size),
    ] {
        words[offset as usize / 8] |= u64::from(value) << (offset % 8 * 8);
    }
    words
}
