//! Identities of arithmetic on words.

use super::bounds::Bounds;
use super::values::Value::Imm;
use super::values::{Formula, Value, Values};
use crate::ir::BinaryOp::{self, Add, And, Div, Eq, Le, Lt, Mul, Ne, Or, Rem, Shl, Shr, Sub, Xor};
use crate::ir::UnaryOp;

pub enum Simplest {
    Value(Value),
    Formula(Formula, Bounds),
}

/// Whatever the result mentions can be read at the current instruction, if `formula`'s operands can.
pub fn simplify(formula: Formula, values: &Values) -> Simplest {
    let bounds = match formula {
        Formula::Unary(op, Imm(word)) => Bounds::exactly(op.apply(word)),
        Formula::Binary(op, Imm(left), Imm(right)) => Bounds::exactly(op.apply(left, right)),
        Formula::Unary(UnaryOp::Wrap(int), _) => Bounds::of_int(int),
        Formula::Unary(UnaryOp::SwapBytes(bytes), _) => {
            Bounds::of_int(crate::types::Int::new(bytes, false))
        }
        Formula::Binary(op, left, right) => {
            Bounds::of_binary(op, values.bounds(left), values.bounds(right))
        }
    };
    if let Some(word) = bounds.constant() {
        return Simplest::Value(Imm(word));
    }
    let simpler = match formula {
        Formula::Unary(op, operand) => unary(op, operand, values),
        Formula::Binary(op, left, right) => binary(op, left, right, values),
    };
    simpler.unwrap_or(Simplest::Formula(formula, bounds))
}

fn unary(op: UnaryOp, operand: Value, values: &Values) -> Option<Simplest> {
    let UnaryOp::Wrap(int) = op else { return None };
    if Bounds::of_int(int).contains(values.bounds(operand)) {
        return Some(Simplest::Value(operand));
    }
    match values.usable_formula(operand)? {
        Formula::Unary(UnaryOp::Wrap(first), inner) if first.bytes >= int.bytes => {
            Some(simplify(Formula::Unary(op, inner), values))
        }
        _ => None,
    }
}

fn binary(op: BinaryOp, left: Value, right: Value, values: &Values) -> Option<Simplest> {
    let value = |value| Some(Simplest::Value(value));
    let instead = |op, left, right| Some(simplify(Formula::Binary(op, left, right), values));
    let natural = |value| values.bounds(value).is_natural();
    let log = |power: u64| Imm(power.trailing_zeros().into());
    match (op, left, right) {
        (Add | Mul | And | Or | Xor | Eq | Ne, Imm(_), _) => instead(op, right, left),
        (Sub | Xor | Ne | Lt { .. }, ..) if left == right => value(Imm(0)),
        (Eq | Le { .. }, ..) if left == right => value(Imm(1)),
        (And | Or, ..) if left == right => value(left),
        (Add | Sub | Or | Xor | Shl | Shr { .. }, _, Imm(0)) => value(left),
        (Mul | Div { .. }, _, Imm(1)) | (And, _, Imm(u64::MAX)) => value(left),
        (Sub, _, Imm(word)) => instead(Add, left, Imm(word.wrapping_neg())),
        // Older kernels have no signed division.
        (Div { signed: true }, ..) if natural(left) && natural(right) => {
            instead(Div { signed: false }, left, right)
        }
        (Rem { signed: true }, ..) if natural(left) && natural(right) => {
            instead(Rem { signed: false }, left, right)
        }
        (Mul, _, Imm(word)) if word.is_power_of_two() => instead(Shl, left, log(word)),
        (Div { signed: false }, _, Imm(word)) if word.is_power_of_two() => {
            instead(Shr { signed: false }, left, log(word))
        }
        (Rem { signed: false }, _, Imm(word)) if word.is_power_of_two() => {
            instead(And, left, Imm(word - 1))
        }
        (And, _, Imm(mask)) if covers(mask, values.bounds(left)) => value(left),
        (Ne, _, Imm(0)) | (Eq, _, Imm(1)) if Bounds::BOOL.contains(values.bounds(left)) => {
            value(left)
        }
        (Eq, _, Imm(0)) | (Ne | Xor, _, Imm(1)) => match values.usable_formula(left)? {
            Formula::Binary(Eq, left, right) => instead(Ne, left, right),
            Formula::Binary(Ne, left, right) => instead(Eq, left, right),
            Formula::Binary(Lt { signed }, left, right) => instead(Le { signed }, right, left),
            Formula::Binary(Le { signed }, left, right) => instead(Lt { signed }, right, left),
            _ => None,
        },
        (Add | Mul | And | Or | Xor, _, Imm(second)) => match values.usable_formula(left)? {
            Formula::Binary(inner, operand, Imm(first)) if inner == op => {
                instead(op, operand, Imm(op.apply(first, second)))
            }
            _ => None,
        },
        _ => None,
    }
}

/// Whether `mask` is low bits only, and keeps every word within `bounds`.
fn covers(mask: u64, bounds: Bounds) -> bool {
    mask.wrapping_add(1).is_power_of_two() && bounds.is_natural() && bounds.max as u64 <= mask
}
