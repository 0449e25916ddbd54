//! The language in which a walker of an interpreter's frames is written.
//!
//! An interpreter keeps its frames on the heap, so they must be read when the event fires. A walker
//! is therefore a program for a tiny machine, of which there are two: one in BPF, for which the
//! program is data, and [`super::machine`], which reads another process. A program can only read
//! the process and report what it found, and both machines bound its steps.
//!
//! A program reports frames from the innermost out. A function is known by its *stamp*, a digest of
//! whatever tells it from every other, including one that later takes its address. The first time
//! that a stamp is met, the program *describes* the function by copying its name and line table.

/// Each works on a register `a`, and a register `b` plus [`Instruction::size`] or
/// [`Instruction::constant`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Op {
    /// Ends the walk.
    Stop,
    /// Arithmetic on `a` and `b + constant`.
    Add,
    Subtract,
    Multiply,
    And,
    ShiftRight,
    /// 1 if it is so, unsigned.
    IsBelow,
    /// `size` bytes at `a + constant`. Failure ends the description, or else cuts the walk.
    Load,
    /// As `Load`, but failure gives 0.
    Peek,
    /// Folds `b + size` bytes at `a + constant` into the stamp: the last [`MOST_STAMPED`] of them,
    /// or their address if none can be read.
    Stamp,
    /// Reports a frame at position `b` of the function at `a`, and starts a new stamp. It gives 0
    /// if the function is to be described, by code that may use no register of the walk but `a`.
    Frame,
    /// Reports that native code called the frame before.
    Boundary,
    /// Adds a [`Part`] to the description: `a + constant`, and the `b` bytes there.
    Copy,
    /// Ends the description, and goes on after the `Frame`.
    Described,
}

pub const REGISTERS: usize = 32;
/// A deeper stack is cut.
pub const MOST_FRAMES: u32 = 2048;
pub const MOST_STEPS: u32 = 1 << 16;
pub const MOST_STAMPED: u32 = 128;
/// Of a longer part, only the start is copied.
pub const LONGEST_PART: u32 = 128 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Register(pub u8);

impl Register {
    pub const ZERO: Self = Self(0);
    /// The thread pointer, which is the thread's `pthread_t`, or lies just above it.
    pub const THREAD: Self = Self(1);
    /// The address of [`super::Interpreter::root`].
    pub const ROOT: Self = Self(2);
    /// The processor's register in which an interpreter may keep its position.
    pub const PINNED: Self = Self(3);
    /// What the last walk left here: usually this thread's, but it may be anything.
    pub const MEMO: Self = Self(4);
    /// For a result that only decides a jump.
    pub(super) const UNUSED: Self = Self(5);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub op: Op,
    pub result: Register,
    pub a: Register,
    pub b: Register,
    pub constant: i32,
    pub size: u32,
    /// Where to go on if the result is not zero, and if it is.
    pub next: u16,
    pub if_zero: u16,
}

/// It starts at its first instruction, and has one `Frame`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Program(pub Vec<Instruction>);

/// What a walk reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Frame { stamp: u64, position: u64 },
    Boundary,
}

/// A number, or bytes with their address.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Part {
    pub value: u64,
    pub bytes: Vec<u8>,
}
