//! Instructions on virtual registers: what the builder collects and the encoder consumes.

use sonde_dsl::ir::SiteId;

use super::{Base, Helper, Operand, Place, Test, Var};
use crate::object::{FunctionRef, Kfunc};

/// A position in one function's code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Label(pub(super) u32);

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
    /// Visits the base of each place that this instruction names, and each variable it reads.
    pub fn each_source(&self, mut visit: impl FnMut(Base)) {
        let mut operand = |operand: &Operand| match *operand {
            Operand::Var(var) => visit(Base::Var(var)),
            Operand::Address(place) => visit(place.base),
            Operand::Imm(_) | Operand::Map(_) | Operand::Function(_) => {}
        };
        match self {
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

    pub fn falls_through(&self) -> bool {
        !matches!(self, Self::Jump(_) | Self::Return(_))
    }
}
