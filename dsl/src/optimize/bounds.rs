//! The interval in which a word lies, which shows casts and comparisons to be needless.

use crate::ir::{BinaryOp, Input};
use crate::types::Int;

/// Inclusive, with the word read as signed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    pub min: i64,
    pub max: i64,
}

impl Bounds {
    pub const ANY: Bounds = Bounds::new(i64::MIN, i64::MAX);
    pub const BOOL: Bounds = Bounds::new(0, 1);

    pub const fn new(min: i64, max: i64) -> Self {
        Self { min, max }
    }

    pub fn exactly(word: u64) -> Self {
        Self::new(word as i64, word as i64)
    }

    pub fn of_int(int: Int) -> Self {
        match (int.bits(), int.signed) {
            (64, _) => Self::ANY,
            (bits, true) => Self::new(-1 << (bits - 1), (1 << (bits - 1)) - 1),
            (bits, false) => Self::new(0, (1 << bits) - 1),
        }
    }

    pub fn of_input(input: Input) -> Self {
        use Input::{Cpu, Gid, GlobalPid, GlobalTid, Pid, PointIndex, Random, Tid, Uid};
        match input {
            Input::Context { int, .. } => Self::of_int(int),
            Pid | Tid | GlobalPid | GlobalTid | Cpu | PointIndex => Self::new(0, i32::MAX.into()),
            Uid | Gid | Random => Self::of_int(Int::U32),
            _ => Self::ANY,
        }
    }

    pub fn of_binary(op: BinaryOp, left: Self, right: Self) -> Self {
        let natural = left.is_natural() && right.is_natural();
        let bounds = match op {
            BinaryOp::Add => left.corners(right, i64::checked_add),
            BinaryOp::Sub => left.corners(right, i64::checked_sub),
            BinaryOp::Mul => left.corners(right, i64::checked_mul),
            BinaryOp::Div { .. } if natural => Some(Self::new(0, left.max / right.min.max(1))),
            BinaryOp::Rem { signed } if right.min > 0 && (natural || !signed) => {
                Some(Self::new(0, right.max - 1))
            }
            BinaryOp::And => {
                let masks = [left, right].into_iter().filter(|side| side.is_natural());
                masks
                    .map(|mask| mask.max)
                    .min()
                    .map(|max| Self::new(0, max))
            }
            BinaryOp::Or | BinaryOp::Xor if natural => {
                let unused = (left.max | right.max).leading_zeros();
                Some(Self::new(0, i64::MAX >> (unused - 1)))
            }
            BinaryOp::Shl => (right.constant().filter(|&bits| bits < 63))
                .and_then(|bits| left.corners(Self::exactly(1 << bits), i64::checked_mul)),
            BinaryOp::Shr { signed } => right.constant().and_then(|bits| match bits & 63 {
                bits if signed || left.is_natural() => {
                    Some(Self::new(left.min >> bits, left.max >> bits))
                }
                0 => None,
                bits => Some(Self::new(0, (u64::MAX >> bits) as i64)),
            }),
            BinaryOp::Eq | BinaryOp::Ne if left.max < right.min || right.max < left.min => {
                Some(Self::exactly((op == BinaryOp::Ne).into()))
            }
            BinaryOp::Lt { signed } | BinaryOp::Le { signed } if signed || natural => {
                let test = |left: i64, right: i64| op.apply(left as u64, right as u64) as i64;
                Some(Self::new(
                    test(left.max, right.min),
                    test(left.min, right.max),
                ))
            }
            BinaryOp::Eq | BinaryOp::Ne | BinaryOp::Lt { .. } | BinaryOp::Le { .. } => {
                Some(Self::BOOL)
            }
            _ => None,
        };
        bounds.unwrap_or(Self::ANY)
    }

    /// For an operation whose extremes are at those of its operands. `None` if it may overflow.
    fn corners(self, other: Self, op: fn(i64, i64) -> Option<i64>) -> Option<Self> {
        let at = |left, right| op(left, right).map(|value| Self::new(value, value));
        let low = at(self.min, other.min)?.union(at(self.min, other.max)?);
        let high = at(self.max, other.min)?.union(at(self.max, other.max)?);
        Some(low.union(high))
    }

    pub fn union(self, other: Self) -> Self {
        Self::new(self.min.min(other.min), self.max.max(other.max))
    }

    pub fn contains(self, other: Self) -> bool {
        self.union(other) == self
    }

    /// Whether it is never negative, so that its sign does not matter.
    pub fn is_natural(self) -> bool {
        self.min >= 0
    }

    pub fn constant(self) -> Option<u64> {
        (self.min == self.max).then_some(self.min as u64)
    }
}
