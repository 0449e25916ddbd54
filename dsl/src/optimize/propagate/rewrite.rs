//! Instructions that become other instructions, given what is known of their operands.

use super::Pass;
use crate::eval::bytes;
use crate::ir::{BinaryOp, Data, Dest, Input, Leaf, MapId, Op, Reg, Word};
use crate::optimize::values::{Formula, Value};

impl Pass<'_> {
    /// A cheaper instruction that does the same, or else `op`.
    pub(super) fn rewrite(&mut self, mut op: Op) -> Op {
        if let Some(folded) = self.fold(&op) {
            return folded;
        }
        match op {
            Op::Load {
                ref mut address,
                ref mut offset,
                ..
            } => {
                let value = self.values.of_word(*address);
                if let Some(Formula::Binary(BinaryOp::Add, base, Value::Imm(extra))) =
                    self.values.formula(value)
                    && let Some(base) = self.values.word(base)
                    && let Ok(extra) = i16::try_from(extra as i64)
                    && let Some(sum) = offset.checked_add(extra.into())
                {
                    (*address, *offset) = (base, sum);
                }
            }
            // So that this serves a later read that does ask.
            Op::MapGet {
                found: ref mut found @ None,
                ..
            } => {
                *found = Some(Reg(*self.regs));
                *self.regs += 1;
            }
            Op::MapSet {
                map,
                ref key,
                ref value,
            } => {
                if let [Leaf::Word(value)] = value[..]
                    && let Some(update) = self.as_update(map, key, value)
                {
                    return update;
                }
            }
            _ => {}
        }
        op
    }

    /// The result of an operation on constants.
    #[rustfmt::skip]
    fn fold(&self, op: &Op) -> Option<Op> {
        let constant = |data| match data {
            Data::Const(id) => Some(&*self.context.constants[id.index()]),
            Data::Buf(_) => None,
        };
        let (dst, word) = match *op {
            Op::Resolve { dst, index: Word::Imm(index), ref among } => {
                let id = among.iter().find(|id| u64::from(id.0) == index)?;
                return Some(Op::Assign { dst, src: Data::Const(*id) });
            }
            Op::Input { dst, input: Input::PointIndex } if self.context.single_point => (dst, 0),
            Op::Lookup { dst, table, index: Word::Imm(index) } => {
                (dst, self.context.tables[table.index()].get(index as usize).copied().unwrap_or(0))
            }
            Op::Get { dst, src, offset: Word::Imm(offset), int } => {
                (dst, bytes::get(constant(src)?, offset, int))
            }
            Op::Length { dst, src } => (dst, constant(src)?.len() as u64),
            Op::Equal { dst, left, right, .. } if left == right => (dst, 1),
            Op::Equal { dst, left, right, limit: None } => {
                (dst, bytes::equal(constant(left)?, constant(right)?, None))
            }
            Op::Equal { dst, left, right, limit: Some(Word::Imm(limit)) } => {
                (dst, bytes::equal(constant(left)?, constant(right)?, Some(limit)))
            }
            Op::Find { dst, haystack, needle } => {
                (dst, bytes::find(constant(haystack)?, constant(needle)?))
            }
            _ => return None,
        };
        Some(Op::Copy { dst, src: Word::Imm(word) })
    }

    /// `@x = @x + n` as one atomic step, so that no other CPU's update is overwritten.
    #[rustfmt::skip]
    fn as_update(&mut self, map: MapId, key: &[Leaf], stored: Word) -> Option<Op> {
        use BinaryOp::{Add, And, Or, Sub, Xor};
        let stored = self.values.of_word(stored);
        let key = key.to_vec();
        let read = Op::MapGet { map, key: key.clone(), value: vec![Dest::Reg(Reg(0))], found: Some(Reg(0)) };
        let computation = self.computation(&read)?;
        let old = *self.computed.get(&computation)?.first()?;
        let (op, operand) = match self.values.formula(stored) {
            // What is left of `@x = @x + 0`.
            _ if stored == old => (Add, Value::Imm(0)),
            Some(Formula::Binary(op @ (Add | Sub | And | Or | Xor), left, right)) if left == old => (op, right),
            Some(Formula::Binary(op @ (Add | And | Or | Xor), left, right)) if right == old => (op, left),
            _ => return None,
        };
        Some(Op::MapUpdate { map, key, op, operand: self.values.word(operand)?, old: None })
    }
}
