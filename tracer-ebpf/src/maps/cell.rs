//! What is kept for one key, and the code that changes it in place.
//!
//! Zeros are every aggregation's starting point, and every change is atomic: even memory that
//! belongs to one CPU is shared by the probes that interrupt each other there.

use sonde_dsl::ir::{Aggregation, BinaryOp, Dest, Leaf, Shape};
use sonde_dsl::types::Int;

use super::key::Key;
use super::moments;
use crate::asm::{Alu, Atomic, Builder, Control, Label, Operand, Place, Var};
use crate::codegen::{Buffer, Emitter};

/// How often a compare-and-exchange is tried. Each failure means that another probe succeeded.
const ATTEMPTS_AT_EXTREME: u32 = 32;
const ATTEMPTS_AT_UPDATE: u32 = 256;

/// How many bytes of a sparse [`Cell::Maxima`] are kept together. A few keys then fit in a cache,
/// and a key that has seen few values still takes little room.
pub const MAXIMA_IN_A_PIECE: u32 = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cell {
    /// Each as a [`Buffer`].
    Leaves(Vec<Shape>),
    /// A count or a sum.
    Total,
    /// A count, then a sum.
    Mean { signed: bool },
    /// The greatest `value ^ flip` as an unsigned number, then 1 once there is a value.
    Extreme { flip: u64 },
    /// This many counters.
    Buckets(u32),
    /// A count, then a sum and a sum of squares, each as a low word and a high word.
    Moments { signed: bool },
    /// This many bytes.
    Maxima(u32),
}

/// One step for a cell.
#[derive(Debug, Clone, Copy)]
pub enum Change {
    /// What `Aggregate` does.
    Fold(Operand),
    /// What `MapUpdate` does. `old` is set to the value from before.
    Update {
        op: BinaryOp,
        operand: Operand,
        old: Option<Var>,
    },
}

/// The search for the cell that a change is for.
#[derive(Debug, Clone, Copy)]
pub struct Search {
    pub side: Operand,
    pub key: Key,
    pub change: Change,
    /// Where it goes with `pointer` at a cell that is still to be changed.
    pub found: Label,
    pub pointer: Var,
    /// Where it goes once it has made a cell that has the change in it.
    pub done: Label,
}

impl From<Aggregation> for Cell {
    fn from(aggregation: Aggregation) -> Self {
        let sign = |signed| u64::from(signed) << 63;
        match aggregation {
            Aggregation::Count | Aggregation::Sum => Self::Total,
            Aggregation::Min { signed } => Self::Extreme {
                flip: !sign(signed),
            },
            Aggregation::Max { signed } => Self::Extreme { flip: sign(signed) },
            Aggregation::Mean { signed } => Self::Mean { signed },
            Aggregation::Buckets(count) => Self::Buckets(count),
            Aggregation::Moments { signed } => Self::Moments { signed },
            Aggregation::Maxima(count) => Self::Maxima(count),
        }
    }
}

impl Cell {
    /// In bytes: a multiple of 8, and not 0.
    pub fn size(&self) -> u32 {
        match self {
            Self::Leaves(shapes) => {
                let sizes = shapes.iter().map(|&shape| Buffer::size(shape));
                sizes.fold(0, u32::saturating_add).max(8)
            }
            Self::Total => 8,
            Self::Mean { .. } | Self::Extreme { .. } => 16,
            Self::Buckets(count) => count.saturating_mul(8),
            Self::Moments { .. } => 40,
            Self::Maxima(count) => count.next_multiple_of(8),
        }
    }

    /// Whether it is an array, of which a change touches one element.
    pub fn is_array(&self) -> bool {
        matches!(self, Self::Buckets(_) | Self::Maxima(_))
    }

    /// Whether a probe can read it as one number.
    pub fn has_summary(&self) -> bool {
        !self.is_array() && !matches!(self, Self::Moments { .. })
    }

    /// Each leaf of a plain value, with its offset.
    pub fn leaves(&self) -> impl Iterator<Item = (Shape, u32)> {
        let shapes = match self {
            Self::Leaves(shapes) => shapes.as_slice(),
            _ => &[],
        };
        shapes.iter().scan(0, |end, &shape| {
            let offset = *end;
            *end += Buffer::size(shape);
            Some((shape, offset))
        })
    }

    pub fn store(&self, cx: &mut Emitter<'_>, at: Place, value: &[Leaf]) {
        for ((shape, offset), &leaf) in self.leaves().zip(value) {
            cx.store_leaf(at.plus(offset), shape, leaf);
        }
    }

    /// Gives `value` what `MapGet` gives.
    pub fn load(&self, cx: &mut Emitter<'_>, at: Place, value: &[Dest]) {
        if let Self::Leaves(_) = self {
            for ((shape, offset), &dest) in self.leaves().zip(value) {
                cx.load_leaf(dest, at.plus(offset), shape);
            }
        } else if let [Dest::Reg(reg)] = *value {
            let summary = self.summary(cx, at);
            cx.define(reg, summary);
        }
    }

    fn summary(&self, b: &mut Builder, at: Place) -> Var {
        let first = b.load_word(at);
        match *self {
            Self::Mean { signed } => {
                let total = b.load_word(at.plus(8));
                b.alu(if signed { Alu::SignedDiv } else { Alu::Div }, total, first)
            }
            Self::Extreme { flip } => {
                let (extreme, is_set) = (b.xor(first, flip), b.load_word(at.plus(8)));
                b.mul(extreme, is_set)
            }
            Self::Buckets(_) | Self::Maxima(_) | Self::Moments { .. } => b.var(0),
            Self::Total | Self::Leaves(_) => first,
        }
    }

    /// Merges one CPU's aggregation into `into`, which no other probe sees.
    pub fn gather(&self, b: &mut Builder, into: Place, from: Place) {
        for offset in (0..self.size()).step_by(8) {
            let (all, one) = (
                b.load_word(into.plus(offset)),
                b.load_word(from.plus(offset)),
            );
            match self {
                Self::Extreme { .. } => b.when(one.above(all), |b| b.set(all, one)),
                _ => b.update(all, Alu::Add, one),
            }
            b.store_word(into.plus(offset), all);
        }
    }

    /// Writes the cell of a key that has had only this change. Not for a whole histogram or sketch.
    pub fn start(&self, b: &mut Builder, at: Place, change: Change) {
        let (first, second): (Operand, Option<Operand>) = match (self, change) {
            (&Self::Moments { signed }, Change::Fold(value)) => {
                return moments::start(b, at, value, signed);
            }
            (&Self::Maxima(count), Change::Fold(value)) => {
                return start_maxima(b, at, count, value);
            }
            (Self::Mean { .. }, Change::Fold(value)) => (1.into(), Some(value)),
            (&Self::Extreme { flip }, Change::Fold(value)) => {
                (b.xor(value, flip).into(), Some(1.into()))
            }
            (_, Change::Fold(value)) => (value, None),
            (_, Change::Update { op, operand, .. }) => (apply(b, op, 0.into(), operand), None),
        };
        b.store_word(at, first);
        if let Some(second) = second {
            b.store_word(at.plus(8), second);
        }
    }

    /// `lost` writes what happens if other probes keep getting in the way.
    pub fn change(
        &self,
        cx: &mut Emitter<'_>,
        at: Place,
        change: Change,
        lost: impl FnOnce(&mut Emitter<'_>),
    ) {
        match (self, change) {
            (Self::Mean { .. }, Change::Fold(value)) => {
                cx.atomic_add(at.plus(8), value);
                cx.atomic_add(at, 1);
            }
            (&Self::Extreme { flip }, Change::Fold(value)) => {
                let rank = cx.xor(value, flip);
                retry(cx, at, ATTEMPTS_AT_EXTREME, lost, |b, old, done| {
                    b.jump_if(rank.at_most(old), done);
                    rank.into()
                });
                cx.store_word(at.plus(8), 1);
            }
            (&Self::Buckets(count), Change::Fold(bucket)) => {
                let bucket = cx.clamp(bucket, count - 1);
                let offset = cx.shl(bucket, 3);
                let counter = cx.index(at, offset);
                cx.atomic_add(counter, 1);
            }
            (&Self::Moments { signed }, Change::Fold(value)) => moments::add(cx, at, value, signed),
            // Of two that race, the lesser may stay. A sketch is an estimate in any case.
            (&Self::Maxima(count), Change::Fold(value)) => {
                let (index, new) = (cx.shr(value, 8), cx.and(value, 0xff));
                let index = cx.clamp(index, count - 1);
                let byte = cx.index(at, index);
                let old = cx.load(byte, Int::U8);
                cx.when(new.above(old), |cx| cx.store(byte, Int::U8, new));
            }
            (_, Change::Fold(value)) => cx.atomic_add(at, value),
            (_, Change::Update { op, operand, old }) => update(cx, at, op, operand, old, lost),
        }
    }
}

/// Writes every word, since `at` may be on the stack, which a variable cannot index.
fn start_maxima(b: &mut Builder, at: Place, count: u32, value: Operand) {
    let (index, byte) = (b.shr(value, 8), b.and(value, 0xff));
    let (home, within) = (b.and(index, !7), b.and(index, 7));
    let shift = b.shl(within, 3);
    let word = b.shl(byte, shift);
    for offset in (0..count).step_by(8) {
        let distance = b.xor(home, offset);
        let borrowed = b.sub(distance, 1);
        let if_home = b.alu(Alu::SignedShr, borrowed, 63);
        let part = b.and(word, if_home);
        b.store_word(at.plus(offset), part);
    }
}

fn apply(b: &mut Builder, op: BinaryOp, left: Operand, right: Operand) -> Operand {
    let test = match op {
        BinaryOp::Eq => left.equals(right),
        BinaryOp::Lt { signed: true } => left.signed_below(right),
        BinaryOp::Lt { signed: false } => left.below(right),
        BinaryOp::Le { signed: true } => left.signed_at_most(right),
        BinaryOp::Le { signed: false } => left.at_most(right),
        _ => left.differs(right),
    };
    match Alu::of(op) {
        Some(alu) => b.alu(alu, left, right).into(),
        None => b.flag(test).into(),
    }
}

fn update(
    cx: &mut Emitter<'_>,
    at: Place,
    op: BinaryOp,
    operand: Operand,
    old: Option<Var>,
    lost: impl FnOnce(&mut Emitter<'_>),
) {
    let (atomic, operand) = match op {
        BinaryOp::Add => (Atomic::Add, operand),
        BinaryOp::Sub => (Atomic::Add, cx.negate(operand).into()),
        BinaryOp::And => (Atomic::And, operand),
        BinaryOp::Or => (Atomic::Or, operand),
        BinaryOp::Xor => (Atomic::Xor, operand),
        _ => {
            return retry(cx, at, ATTEMPTS_AT_UPDATE, lost, |b, before, _| {
                old.into_iter().for_each(|old| b.set(old, before));
                apply(b, op, before.into(), operand)
            });
        }
    };
    if atomic == Atomic::Add && old.is_none() {
        return cx.atomic_add(at, operand);
    }
    let before = cx.fetch(atomic, at, operand);
    old.into_iter().for_each(|old| cx.set(old, before));
}

/// Replaces the word by what `next` makes of it, unless `next` jumps to its label.
fn retry(
    cx: &mut Emitter<'_>,
    at: Place,
    attempts: u32,
    lost: impl FnOnce(&mut Emitter<'_>),
    next: impl FnOnce(&mut Builder, Var, Label) -> Operand,
) {
    cx.block(|cx, done| {
        cx.repeat(attempts, 1, |cx, _, _| {
            let old = cx.load_word(at);
            let new = next(cx, old, done);
            let found = cx.compare_exchange(at, old, new);
            cx.jump_if(found.equals(old), done);
        });
        lost(cx);
    });
}
