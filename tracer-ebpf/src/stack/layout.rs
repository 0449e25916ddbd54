//! What the BPF code and the reader agree on: the cache's memory, and the records in the ring.

use crate::features;

/// The id of a stack for which the ring had no room. 0 is the empty stack.
pub const LOST: u64 = 1 << 14;
/// If a script measures stacks, these bits of an id are its number of frames.
pub const FRAMES_MASK: u64 = LOST - 1;
/// Set in every other id.
pub const ID_MARK: u64 = 1 << 63;

/// A stack is read this many bytes at a time. It divides a page, so each read of a copy either
/// succeeds or fails whole.
pub const WINDOW: u32 = 2048;
/// The most frames that the kernel's own unwinder gives by default.
pub const KERNEL_FRAMES: u32 = 127;

/// The first word of a record in the ring. Above its low byte is the number of the scratch slot
/// that it came from, which ties pieces to their sample.
pub mod kind {
    /// The sample's id, an address, and bytes from there.
    pub const PIECE: u64 = 0;
    /// A [`super::head`] and the thread's `pt_regs`.
    pub const USER: u64 = 1;
    /// A [`super::head`] and return addresses.
    pub const KERNEL: u64 = 2;
    /// An address space's token, and the time.
    pub const SPACE: u64 = 3;
}

/// The words at the start of a sample.
pub mod head {
    pub const KIND: u32 = 0;
    /// The two halves of the digest.
    pub const ID: u32 = 1;
    pub const CHECK: u32 = 2;
    /// The address space's token; for the kernel, the place in the script.
    pub const OWNER: u32 = 3;
    pub const IP: u32 = 4;
    /// The limit on frames, or [`UNLIMITED`]; above it, [`super::Unseen`] for the kernel, and [`TIMED`].
    pub const SHAPE: u32 = 5;
    /// What a pattern's offsets count from. 0 if this stack cannot have a pattern.
    pub const SP: u32 = 6;
    pub const TIME: u32 = 7;
    pub const WORDS: u32 = 8;

    pub const UNLIMITED: u32 = u32::MAX;
    /// A timer took the sample. Those come slowly and seldom repeat, so they are handled in batches.
    pub const TIMED: u64 = 1 << 40;
}

/// Which of a kernel stack's innermost frames lie below the point from which we can see it. They
/// are the tracer's own, and the same at every event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unseen {
    Nothing,
    Programs,
    /// And the kernel function that runs them.
    ProgramsAndCaller,
}

/// A node of the tree of patterns is a branch or a leaf.
///
/// A branch is one [`run`] of one word, whose value picks the child. A leaf is a zero, an id, the
/// three words from [`head::OWNER`] on, and then runs up to a zero. Each run is followed by its
/// checks: a value above 16 bits that hold an offset in the run. Last come the anchors, up to another
/// zero: each an address anywhere in the process, and the word that must be there.
pub mod leaf {
    pub const ID: u32 = 1;
    pub const OWNER: u32 = 2;
    pub const RUNS: u32 = 5;
    pub const MOST_RUNS: u32 = 512;
    pub const MOST_ANCHORS: u32 = 1024;
}

/// A stretch of the stack to read: its offset from the stack pointer in the upper half, then a byte
/// each for its numbers of checks, then its length. The checks of return addresses come first, and
/// then those of links, whose values are distances from the stack pointer.
pub mod run {
    /// In place of an offset: the word is the frame pointer register.
    pub const FRAME_POINTER: i32 = i32::MIN;
    /// The same for the link register, too far from it to share a run.
    pub const LINK_REGISTER: i32 = FRAME_POINTER + 2 * super::WINDOW as i32;
    /// Of each kind.
    pub const MOST_CHECKS: u32 = 32;

    pub fn encode(offset: i32, addresses: usize, links: usize, length: u32) -> u64 {
        (offset as u64) << 32 | (links as u64) << 24 | (addresses as u64) << 16 | u64::from(length)
    }
}

/// Odd numbers with well-mixed bits.
pub const MIXERS: [u64; 2] = [0x9e37_79b9_7f4a_7c15, 0xd6e8_feb8_6659_fd93];

pub fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(MIXERS[0]);
    product ^ product >> 32
}

/// The bits of the stack pointer that help to find a pattern. Threads' and goroutines' stacks agree
/// in these; and stacks of different depths, which would be slow to tell apart, mostly differ.
pub fn depth_mask(user: bool) -> u64 {
    if user { 0x7f8 } else { 0x3ff8 }
}

/// The cache is one array of words. These are indices and lengths in it.
#[derive(Debug, Clone, Copy)]
pub struct Cache {
    /// Slots of the hash table that leads to nodes: the upper half of a key, and a node.
    pub edges: u32,
    pub nodes: u32,
    /// It ends with the tables of [`super::walk_layout`].
    pub has_walks: bool,
}

impl Cache {
    /// Odd while user space empties the cache.
    pub const EPOCH: u32 = 0;
    pub const SEEDS: u32 = 1;
    /// By pid: a count that is part of its token, raised when code in it is replaced.
    pub const REMAPS: u32 = 8;
    pub const PID_SLOTS: u32 = 4096;
    /// By pid: the last token that was announced.
    pub const ANNOUNCED: u32 = Self::REMAPS + Self::PID_SLOTS;
    /// By pid: not zero if it runs code that its runtime may free or move at any time.
    pub const PERISHABLE: u32 = Self::ANNOUNCED + Self::PID_SLOTS;
    /// Pairs of a digest that was sent and how often it has been seen since.
    pub const SENT: u32 = Self::PERISHABLE + Self::PID_SLOTS;
    pub const SENT_SLOTS: u32 = 8192;
    pub const EDGES: u32 = Self::SENT + 2 * Self::SENT_SLOTS;
    /// A key may be in any of this many adjacent slots.
    pub const WAYS: u32 = 4;

    /// The first two say which stacks probes other than timers take.
    pub fn new(user_stacks: bool, kernel_stacks: bool, has_walks: bool) -> Self {
        // Until Linux 5.13, an array's value must be under 4 MiB.
        let nodes = match (user_stacks, kernel_stacks) {
            (true, _) if features::release() >= (5, 13) => 512 << 10,
            (true, _) => 256 << 10,
            (false, true) => 128 << 10,
            (false, false) => 32 << 10,
        };
        Self {
            edges: nodes / 4,
            nodes,
            has_walks,
        }
    }

    pub fn first_node(self) -> u32 {
        Self::EDGES + self.edges
    }

    /// With room for the verifier's idea of how far past its start a run may reach.
    pub fn walks(self) -> u32 {
        self.first_node() + self.nodes + 3 * run::MOST_CHECKS
    }

    pub fn words(self) -> u32 {
        self.walks() + u32::from(self.has_walks) * super::walk_layout::table::WORDS
    }
}
