//! The IR's primitives: all that an engine has to implement.

use super::{Block, Buf, ConstId, Data, Dest, EventId, Leaf, MapId, Reg, TableId, Word};
use crate::probe::Register;
use crate::types::{Clock, Int};

/// A destination buffer is never also a source of the same instruction, and what does not fit in
/// it is cut off. No instruction stops the probe: one that cannot do its job counts a [`Cause`]
/// at its site and gives zeros or nothing.
#[derive(Debug, Clone, PartialEq)]
#[rustfmt::skip]
pub enum Op {
    // Words.
    Copy { dst: Reg, src: Word },
    Unary { dst: Reg, op: UnaryOp, src: Word },
    Binary { dst: Reg, op: BinaryOp, left: Word, right: Word },
    Input { dst: Reg, input: Input },
    /// 0 past the end of the table.
    Lookup { dst: Reg, table: TableId, index: Word },

    // Traced memory. A failed read counts [`Cause::ReadFailed`].
    /// The integer at `address + offset`.
    Load { dst: Reg, space: Space, address: Word, offset: i32, int: Int },
    /// Exactly `length` bytes (unsigned), into a block or bytes buffer; zeros if that fails.
    Read { dst: Buf, space: Space, address: Word, length: Word },
    /// Up to `limit` bytes (unsigned) before a zero byte; nothing if that fails.
    ReadText { dst: Buf, space: Space, address: Word, limit: Word },

    // Buffers.
    /// `dst = src`. Into a text buffer, it stops at the first zero byte.
    Assign { dst: Buf, src: Data },
    /// As `Assign`, of up to `length` bytes (unsigned) from `offset`.
    Slice { dst: Buf, src: Data, offset: u32, length: Word },
    /// As `Assign`, of the constant that `index` names, which is one of `among`.
    Resolve { dst: Buf, index: Word, among: Vec<ConstId> },
    /// Adds text to the end of a text buffer.
    Append { dst: Buf, src: Data },
    /// Overwrites part of a block with `src`, which fits.
    Embed { dst: Buf, offset: u32, src: Data },
    /// Overwrites part of a block with the low bytes of `src`, which fit.
    Put { dst: Buf, offset: u32, int: Int, src: Word },
    /// The integer at `offset` (unsigned, any alignment); 0 if it ends past the length.
    Get { dst: Reg, src: Data, offset: Word, int: Int },
    Length { dst: Reg, src: Data },
    /// 1 if the two are equal once each is cut to `limit` bytes (unsigned), else 0.
    Equal { dst: Reg, left: Data, right: Data, limit: Option<Word> },
    /// The offset of the first `needle` in the text `haystack`, or -1.
    Find { dst: Reg, haystack: Data, needle: Data },
    /// An address in [`Space::Kernel`] at which the block can be read until the probe returns.
    AddressOf { dst: Reg, src: Buf },

    // The traced task.
    /// The name of the current thread, or of the process `pid` (nothing if there is none).
    Comm { dst: Buf, pid: Option<Word> },
    /// The stack that `dst`'s shape describes.
    Stack { dst: Buf },
    /// The text of a field of an event that describes itself.
    Field { dst: Buf, field: EventField },

    // Maps. A map with no key has one entry, which may be absent like any other.
    /// A missing key gives zeros. An aggregation gives one word: its sum, extreme or mean, or
    /// anything for buckets.
    MapGet { map: MapId, key: Vec<Leaf>, value: Vec<Dest>, found: Option<Reg> },
    MapSet { map: MapId, key: Vec<Leaf>, value: Vec<Leaf> },
    /// `entry = entry op operand` on a one-word value, as one atomic step. A missing entry is 0.
    MapUpdate { map: MapId, key: Vec<Leaf>, op: BinaryOp, operand: Word, old: Option<Reg> },
    /// Folds `value` in by the map's [`super::Aggregation`].
    Aggregate { map: MapId, key: Vec<Leaf>, value: Word },
    MapDelete { map: MapId, key: Vec<Leaf>, found: Option<Reg> },
    MapLength { dst: Reg, map: MapId },
    /// 1 if the BPF map that another program pinned at `path` has this 8-byte key, else 0.
    PinnedHas { dst: Reg, path: ConstId, key: Word },

    // Effects.
    /// Sends the leaves of [`super::Event::arguments`] to user space.
    Emit { event: EventId, arguments: Vec<Leaf> },
    /// Counts a fault at this site.
    Fault(Cause),
    /// `result` is 0 or a negative errno, here and below.
    Signal { result: Reg, signal: Word, thread_only: bool },
    WriteUser { result: Reg, address: Word, src: Data, length: Word },
    /// Makes the probed kernel function return `value` without running.
    Override { value: Word },
    /// Writes to the kernel's trace pipe. The format is `printf`'s; up to three arguments.
    DebugPrint { format: ConstId, arguments: Vec<Leaf> },
    /// `socket` came straight from [`Input::Context`].
    SocketCookie { dst: Reg, socket: Word },

    // Control.
    If { condition: Word, then: Block, otherwise: Block },
    /// Runs until a `Break` or `Return`. An engine that must stop it counts [`Cause::LoopLimit`].
    Loop { body: Block },
    /// Runs with `counter` from `start` up to but not including `end`, both signed and read once.
    /// Assigning to `counter` does not steer the loop.
    Range { counter: Reg, start: Word, end: Word, body: Block },
    /// Runs once for each entry, in any order; `value` is as for `MapGet`. The body may delete
    /// the current key.
    ForEach { map: MapId, key: Vec<Dest>, value: Vec<Dest>, body: Block },
    Break,
    Continue,
    /// Ends the probe. Only `test` probes give the value a meaning.
    Return(Word),
}

/// Whose memory an address names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Space {
    Kernel,
    User,
    /// The address itself tells: kernel addresses have the top bit set.
    Either,
}

/// A word that an engine knows about the event or the machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Input {
    /// Which of [`super::Probe::points`] fired.
    PointIndex,
    /// A field of the probe's context: a tracepoint's record, or the argument slots of a raw
    /// tracepoint, fentry, fexit or iterator.
    Context {
        offset: u32,
        int: Int,
    },
    /// The context's address in [`Space::Kernel`].
    ContextAddress,
    /// A register at a kprobe, uprobe, USDT or perf event.
    Register(Register),
    /// At a `syscalls` tracepoint: the whole 64 bits of an argument, counted from 0.
    SyscallArgument(u8),
    SyscallNumber,
    SyscallResult,
    /// At a uretprobe: where the probed function starts.
    FunctionAddress,
    /// Process and thread ids in the tracer's pid namespace; 0 for a task outside it.
    Pid,
    Tid,
    /// Process and thread ids in the initial pid namespace.
    GlobalPid,
    GlobalTid,
    Uid,
    Gid,
    Cgroup,
    Cpu,
    NumaNode,
    /// The address of the current `task_struct`.
    Task,
    /// Names the current thread: in the kernel, as [`Input::Task`] does. The 1,023 numbers that
    /// follow it name no other thread.
    Thread,
    /// Names the current process's address space, so that an address in it can be named later.
    AddressSpace,
    /// Nanoseconds.
    Time(Clock),
    /// [`Clock::Boot`] when tracing began.
    StartTime,
    Jiffies,
    /// 32 bits.
    Random,
    /// Of an event that describes itself. 0 if it has no such field.
    Field(EventField, FieldPart),
}

/// Something that an event which describes itself can be asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum EventField {
    /// The constant is its name, or a path with dots into objects and arrays.
    Named(ConstId),
    /// All of its fields, as an object.
    All,
    /// The full name of the probe that is this event alone.
    Probe,
    /// The event's own name.
    Name,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum FieldPart {
    /// The nearest integer; 0 if it is no number.
    Number,
    /// The signed fraction that it has over that integer, with [`Self::EXCESS_BITS`] bits after
    /// the point.
    Excess,
    /// A [`crate::types::DynamicKind`].
    Kind,
}

impl FieldPart {
    pub const EXCESS_BITS: u32 = 32;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    /// [`Int::wrap`].
    Wrap(Int),
    /// Reverses this many low bytes (2, 4 or 8) and zeroes the rest.
    SwapBytes(u8),
}

impl UnaryOp {
    pub fn apply(self, word: u64) -> u64 {
        match self {
            Self::Wrap(int) => int.wrap(word),
            Self::SwapBytes(bytes) => word.swap_bytes() >> (64 - 8 * u32::from(bytes)),
        }
    }
}

/// 64-bit operations; [`BinaryOp::apply`] is their definition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div { signed: bool },
    Rem { signed: bool },
    And,
    Or,
    Xor,
    Shl,
    Shr { signed: bool },
    Eq,
    Ne,
    Lt { signed: bool },
    Le { signed: bool },
}

impl BinaryOp {
    pub fn apply(self, left: u64, right: u64) -> u64 {
        let (signed_left, signed_right) = (left as i64, right as i64);
        match self {
            Self::Add => left.wrapping_add(right),
            Self::Sub => left.wrapping_sub(right),
            Self::Mul => left.wrapping_mul(right),
            // As the BPF instructions do. The front end guards a script's own divisions.
            Self::Div { .. } if right == 0 => 0,
            Self::Rem { .. } if right == 0 => left,
            Self::Div { signed: true } => signed_left.wrapping_div(signed_right) as u64,
            Self::Div { signed: false } => left / right,
            Self::Rem { signed: true } => signed_left.wrapping_rem(signed_right) as u64,
            Self::Rem { signed: false } => left % right,
            Self::And => left & right,
            Self::Or => left | right,
            Self::Xor => left ^ right,
            Self::Shl => left << (right & 63),
            Self::Shr { signed: true } => (signed_left >> (right & 63)) as u64,
            Self::Shr { signed: false } => left >> (right & 63),
            Self::Eq => (left == right).into(),
            Self::Ne => (left != right).into(),
            Self::Lt { signed: true } => (signed_left < signed_right).into(),
            Self::Lt { signed: false } => (left < right).into(),
            Self::Le { signed: true } => (signed_left <= signed_right).into(),
            Self::Le { signed: false } => (left <= right).into(),
        }
    }
}

/// Why something was lost, or a result was made up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    /// The buffer to user space was full.
    EventDropped,
    MapFull,
    /// The kernel refused a map update for another reason, such as no memory.
    MapUpdateFailed,
    ReadFailed,
    StackFailed,
    /// The kernel did not run the probe for an event.
    ProbeMissed,
    /// A function ended by jumping to code in which no return probe is safe.
    ReturnUnseen,
    /// More probes were in progress on one CPU than there is scratch space for.
    NestedTooDeep,
    LoopLimit,
    DivisionByZero,
    IndexOutOfBounds,
    MissingKey,
}
