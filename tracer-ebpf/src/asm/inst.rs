//! Instructions on virtual registers: what the builder collects and the encoder consumes.

use sonde_dsl::ir::SiteId;

use super::{Base, Helper, Operand, Place, Test, Var};
use crate::object::{FunctionRef, Kfunc};

/// A position in one function's code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label(pub(super) u32);

impl Label {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A 64-bit operation. Shifts use the low 6 bits of their count. Dividing by 0 gives 0, with the
/// dividend as the remainder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Alu {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    SignedDiv,
    SignedRem,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    SignedShr,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unary {
    Negate,
    /// Keeps the low 32 bits.
    Low32,
    /// Reverses this many low bytes and zeroes the rest.
    Swap(u8),
    /// Changes no bit, but makes the verifier take a pointer for a number.
    Untype,
    /// Lowers the value to this unsigned bound.
    Clamp(u32),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Callee {
    Helper(Helper),
    Kernel(Kfunc),
    Function(FunctionRef),
}

#[derive(Debug, Clone)]
#[rustfmt::skip]
pub(super) enum Inst {
    Nothing,
    /// Counts as a use of scratch space.
    NeedScratch,
    /// First in a function: its arguments arrive.
    Enter(Box<[Var]>),
    /// What follows comes from this script text.
    Site(SiteId),
    Label(Label),
    Move { dst: Var, src: Operand },
    Alu { op: Alu, dst: Var, left: Operand, right: Operand },
    Unary { op: Unary, dst: Var, src: Operand },
    Load { dst: Var, from: Place, bytes: u8 },
    Store { to: Place, src: Operand, bytes: u8 },
    /// `code` is the instruction's immediate. `old` is given if and only if it fetches.
    Atomic { code: i32, at: Place, operand: Operand, old: Option<Var> },
    CompareExchange { at: Place, expected: Operand, new: Operand, old: Var },
    Call { callee: Callee, arguments: Box<[Operand]>, result: Var },
    Jump(Label),
    Branch(Test, Label),
    Return(Operand),
}

impl Inst {
    /// Visits each variable that this instruction reads.
    pub fn each_read(&self, mut visit: impl FnMut(Var)) {
        let mut operand = |operand: &Operand| match *operand {
            Operand::Var(var)
            | Operand::Address(Place {
                base: Base::Var(var),
                ..
            }) => visit(var),
            Operand::Address(Place {
                base: Base::Scratch,
                ..
            }) => visit(Var::SCRATCH),
            _ => {}
        };
        match self {
            Self::Nothing | Self::NeedScratch => {}
            Self::Enter(_) | Self::Site(_) | Self::Label(_) | Self::Jump(_) => {}
            Self::Move { src, .. } | Self::Unary { src, .. } | Self::Return(src) => operand(src),
            Self::Alu { left, right, .. } | Self::Branch(Test { left, right, .. }, _) => {
                [left, right].into_iter().for_each(operand)
            }
            Self::Load { from, .. } => operand(&(*from).into()),
            Self::Store { to: at, src, .. }
            | Self::Atomic {
                at, operand: src, ..
            } => [(*at).into(), *src].iter().for_each(operand),
            Self::CompareExchange {
                at, expected, new, ..
            } => [(*at).into(), *expected, *new].iter().for_each(operand),
            Self::Call { arguments, .. } => arguments.iter().for_each(operand),
        }
    }

    /// The variables that this instruction assigns.
    pub fn results(&self) -> &[Var] {
        match self {
            Self::Enter(parameters) => parameters,
            Self::Move { dst, .. }
            | Self::Alu { dst, .. }
            | Self::Unary { dst, .. }
            | Self::Load { dst, .. }
            | Self::CompareExchange { old: dst, .. }
            | Self::Call { result: dst, .. } => std::slice::from_ref(dst),
            Self::Atomic { old, .. } => old.as_slice(),
            _ => &[],
        }
    }

    pub fn target(&self) -> Option<Label> {
        match self {
            Self::Jump(label) | Self::Branch(_, label) => Some(*label),
            _ => None,
        }
    }

    pub fn target_mut(&mut self) -> Option<&mut Label> {
        match self {
            Self::Jump(label) | Self::Branch(_, label) => Some(label),
            _ => None,
        }
    }

    pub fn uses_scratch(&self) -> bool {
        let mut uses = matches!(self, Self::NeedScratch);
        self.each_read(|var| uses |= var == Var::SCRATCH);
        uses
    }

    /// Whether it does nothing but assign its result.
    pub fn is_pure(&self) -> bool {
        matches!(
            self,
            Self::Move { .. } | Self::Alu { .. } | Self::Unary { .. } | Self::Load { .. }
        )
    }

    pub fn falls_through(&self) -> bool {
        !matches!(self, Self::Jump(_) | Self::Return(_))
    }
}
