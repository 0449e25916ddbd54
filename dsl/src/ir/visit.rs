//! An instruction's operands and nested blocks, for passes that treat all instructions alike.
//!
//! None of these methods looks into nested blocks, except [`walk`] and [`walk_mut`].

use smallvec::{SmallVec, smallvec};

use super::{Block, Buf, Data, Dest, Inst, Leaf, MapId, Op, Reg, Word};

/// An operand that a pass may replace.
#[derive(Debug)]
pub enum Operand<'a> {
    Word(&'a mut Word),
    Data(&'a mut Data),
    /// Assigned as a whole.
    Reg(&'a mut Reg),
    /// Assigned as a whole.
    Buf(&'a mut Buf),
    /// Changed in place: read and written.
    Updated(&'a mut Buf),
    /// Read through its address, until the probe returns.
    Exposed(&'a mut Buf),
}

/// [`Operand`], by value.
enum Use {
    Word(Word),
    Data(Data),
    Reg(Reg),
    Buf(Buf),
    Updated(Buf),
    Exposed(Buf),
}

/// The one table of operands. `$visit!(Kind, place)` is invoked for each, reads before writes.
#[rustfmt::skip]
macro_rules! operands {
    ($op:expr, $visit:ident) => {{
        macro_rules! each {
            (Leaf, $list:expr) => {
                for leaf in $list {
                    match leaf {
                        Leaf::Word(word) => $visit!(Word, word),
                        Leaf::Data(data) => $visit!(Data, data),
                    }
                }
            };
            (Dest, $list:expr) => {
                for dest in $list {
                    match dest {
                        Dest::Reg(reg) => $visit!(Reg, reg),
                        Dest::Buf(buf) => $visit!(Buf, buf),
                    }
                }
            };
            ($kind:ident, $option:expr) => {
                if let Some(place) = $option {
                    $visit!($kind, place)
                }
            };
        }
        match $op {
            Op::Copy { dst, src }
            | Op::Unary { dst, src, .. }
            | Op::Lookup { dst, index: src, .. }
            | Op::Load { dst, address: src, .. }
            | Op::PinnedHas { dst, key: src, .. }
            | Op::Signal { result: dst, signal: src, .. }
            | Op::SocketCookie { dst, socket: src } => { $visit!(Word, src); $visit!(Reg, dst) }
            Op::Binary { dst, left, right, .. }
            | Op::Range { counter: dst, start: left, end: right, .. } => {
                $visit!(Word, left); $visit!(Word, right); $visit!(Reg, dst)
            }
            Op::Input { dst, .. } | Op::MapLength { dst, .. } => $visit!(Reg, dst),
            Op::Read { dst, address, length, .. }
            | Op::ReadText { dst, address, limit: length, .. } => {
                $visit!(Word, address); $visit!(Word, length); $visit!(Buf, dst)
            }
            Op::Assign { dst, src } => { $visit!(Data, src); $visit!(Buf, dst) }
            Op::Slice { dst, src, length, .. } => {
                $visit!(Data, src); $visit!(Word, length); $visit!(Buf, dst)
            }
            Op::Resolve { dst, index, .. } => { $visit!(Word, index); $visit!(Buf, dst) }
            Op::Append { dst, src } | Op::Embed { dst, src, .. } => {
                $visit!(Data, src); $visit!(Updated, dst)
            }
            Op::Put { dst, src, .. } => { $visit!(Word, src); $visit!(Updated, dst) }
            Op::Get { dst, src, offset, .. } => {
                $visit!(Data, src); $visit!(Word, offset); $visit!(Reg, dst)
            }
            Op::Length { dst, src } => { $visit!(Data, src); $visit!(Reg, dst) }
            Op::Equal { dst, left, right, limit } => {
                $visit!(Data, left); $visit!(Data, right); each!(Word, limit); $visit!(Reg, dst)
            }
            Op::Find { dst, haystack, needle } => {
                $visit!(Data, haystack); $visit!(Data, needle); $visit!(Reg, dst)
            }
            Op::AddressOf { dst, src } => { $visit!(Exposed, src); $visit!(Reg, dst) }
            Op::Comm { dst, pid } => { each!(Word, pid); $visit!(Buf, dst) }
            Op::Stack { dst } | Op::Field { dst, .. } => $visit!(Buf, dst),
            Op::MapGet { key, value, found, .. } => {
                each!(Leaf, key); each!(Dest, value); each!(Reg, found)
            }
            Op::MapSet { key, value, .. } => { each!(Leaf, key); each!(Leaf, value) }
            Op::MapUpdate { key, operand, old, .. } => {
                each!(Leaf, key); $visit!(Word, operand); each!(Reg, old)
            }
            Op::Aggregate { key, value, .. } => { each!(Leaf, key); $visit!(Word, value) }
            Op::MapDelete { key, found, .. } => { each!(Leaf, key); each!(Reg, found) }
            Op::Emit { arguments, .. } | Op::DebugPrint { arguments, .. } => each!(Leaf, arguments),
            Op::WriteUser { result, address, src, length } => {
                $visit!(Word, address); $visit!(Data, src); $visit!(Word, length);
                $visit!(Reg, result)
            }
            Op::Override { value } | Op::If { condition: value, .. } | Op::Return(value) => {
                $visit!(Word, value)
            }
            Op::ForEach { key, value, .. } => { each!(Dest, key); each!(Dest, value) }
            Op::Fault(_) | Op::Loop { .. } | Op::Break | Op::Continue => {}
        }
    }};
}

impl Op {
    fn each_use(&self, mut visit: impl FnMut(Use)) {
        macro_rules! by_value {
            ($kind:ident, $place:expr) => {
                visit(Use::$kind(*$place))
            };
        }
        operands!(self, by_value)
    }

    /// Visits every operand: those that are read, then those that are written.
    pub fn each_operand_mut(&mut self, mut visit: impl FnMut(Operand<'_>)) {
        macro_rules! by_reference {
            ($kind:ident, $place:expr) => {
                visit(Operand::$kind($place))
            };
        }
        operands!(self, by_reference)
    }

    /// What this reads, immediates and constants included. A buffer that is changed in place is
    /// both read and written.
    pub fn reads(&self) -> SmallVec<[Leaf; 4]> {
        let mut leaves = SmallVec::new();
        self.each_use(|operand| match operand {
            Use::Word(word) => leaves.push(Leaf::Word(word)),
            Use::Data(data) => leaves.push(Leaf::Data(data)),
            Use::Updated(buf) | Use::Exposed(buf) => leaves.push(Leaf::Data(Data::Buf(buf))),
            Use::Reg(_) | Use::Buf(_) => {}
        });
        leaves
    }

    /// What this writes. A loop writes its counter, key and value before each round.
    pub fn writes(&self) -> SmallVec<[Dest; 4]> {
        let mut dests = SmallVec::new();
        self.each_use(|operand| match operand {
            Use::Reg(reg) => dests.push(Dest::Reg(reg)),
            Use::Buf(buf) | Use::Updated(buf) => dests.push(Dest::Buf(buf)),
            Use::Word(_) | Use::Data(_) | Use::Exposed(_) => {}
        });
        dests
    }

    /// An `If`'s two branches, or a loop's body.
    pub fn blocks(&self) -> SmallVec<[&Block; 2]> {
        match self {
            Op::If {
                then, otherwise, ..
            } => smallvec![then, otherwise],
            Op::Loop { body } | Op::Range { body, .. } | Op::ForEach { body, .. } => {
                smallvec![body]
            }
            _ => SmallVec::new(),
        }
    }

    pub fn blocks_mut(&mut self) -> SmallVec<[&mut Block; 2]> {
        match self {
            Op::If {
                then, otherwise, ..
            } => smallvec![then, otherwise],
            Op::Loop { body } | Op::Range { body, .. } | Op::ForEach { body, .. } => {
                smallvec![body]
            }
            _ => SmallVec::new(),
        }
    }

    /// The map that this reads or writes.
    pub fn map(&self) -> Option<MapId> {
        match self {
            Op::MapGet { map, .. }
            | Op::MapSet { map, .. }
            | Op::MapUpdate { map, .. }
            | Op::Aggregate { map, .. }
            | Op::MapDelete { map, .. }
            | Op::MapLength { map, .. }
            | Op::ForEach { map, .. } => Some(*map),
            _ => None,
        }
    }

    pub fn writes_map(&self) -> bool {
        matches!(
            self,
            Op::MapSet { .. } | Op::MapUpdate { .. } | Op::Aggregate { .. } | Op::MapDelete { .. }
        )
    }

    pub fn is_loop(&self) -> bool {
        matches!(
            self,
            Op::Loop { .. } | Op::Range { .. } | Op::ForEach { .. }
        )
    }

    /// Whether the next instruction of the block is never reached.
    pub fn is_jump(&self) -> bool {
        matches!(self, Op::Break | Op::Continue | Op::Return(_))
    }

    /// Whether this must run even if nothing reads what it writes. Control flow counts as an
    /// effect. A read that may fail does not: a value that nobody uses misleads nobody.
    pub fn has_effects(&self) -> bool {
        self.writes_map()
            || self.is_loop()
            || self.is_jump()
            || matches!(
                self,
                Op::If { .. }
                    | Op::Emit { .. }
                    | Op::Fault(_)
                    | Op::Signal { .. }
                    | Op::WriteUser { .. }
                    | Op::Override { .. }
                    | Op::DebugPrint { .. }
            )
    }
}

/// Visits every instruction in the order of the text, each before those nested in it.
pub fn walk<'a>(block: &'a [Inst], visit: &mut impl FnMut(&'a Inst)) {
    for inst in block {
        visit(inst);
        for nested in inst.op.blocks() {
            walk(nested, visit);
        }
    }
}

/// As [`walk`].
pub fn walk_mut(block: &mut [Inst], visit: &mut impl FnMut(&mut Inst)) {
    for inst in block {
        visit(inst);
        for nested in inst.op.blocks_mut() {
            walk_mut(nested, visit);
        }
    }
}
