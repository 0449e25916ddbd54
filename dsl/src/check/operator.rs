//! Unary and binary operators, and the assignments built on them.

use super::inference::join_ints;
use super::value::{Origin, Value};
use super::{Checker, Result, Stop};
use crate::ir::{BinaryOp, Cause, ConstId, Data, Leaf, Op, Space, Word};
use crate::syntax::ast::{Expr, ExprKind, Operator, UnaryOperator};
use crate::types::{Int, Type};

impl Checker<'_> {
    pub(super) fn unary(&mut self, operator: UnaryOperator, operand: &Expr) -> Result<Value> {
        let value = self.operand(operand)?;
        let spelling = match operator {
            UnaryOperator::Dereference => return self.dereference(value),
            UnaryOperator::Not => {
                let truth = self.truth(value)?;
                return Ok(Value::word(
                    Type::Bool,
                    self.code.with(BinaryOp::Eq, truth, 0),
                ));
            }
            UnaryOperator::Comptime if value.is_constant() => return Ok(value),
            UnaryOperator::Comptime | UnaryOperator::AddressOf => {
                return Err(self.error("Unable to resolve comptime expression"));
            }
            UnaryOperator::Negate => "-",
            UnaryOperator::Complement => "~",
        };
        let Some((word, int)) = value
            .as_scalar()
            .filter(|_| !matches!(value.ty, Type::Pointer(_)))
        else {
            return Err(self.error(format!(
                "The {spelling} operator can not be used on expressions of type '{}'",
                value.ty
            )));
        };
        let (result, signed) = match operator {
            UnaryOperator::Negate => (self.code.binary(BinaryOp::Sub, Word::Imm(0), word), true),
            _ => (self.code.with(BinaryOp::Xor, word, u64::MAX), int.signed),
        };
        Ok(folded(
            Value::word(Type::Int(Int::new(8, signed)), result),
            value.is_literal_integer(),
        ))
    }

    pub(super) fn binary(
        &mut self,
        operator: Operator,
        left: &Expr,
        right: &Expr,
    ) -> Result<Value> {
        if matches!(operator, Operator::And | Operator::Or) {
            return self.logical(operator == Operator::And, left, right);
        }
        let left = self.value(left)?;
        let right = self.value(right)?;
        self.combine(operator, &left, &right)
    }

    fn logical(&mut self, needs_both: bool, left: &Expr, right: &Expr) -> Result<Value> {
        let left = self.condition(left)?;
        let is_decided = left == Word::Imm((!needs_both).into());
        let result = self.code.reg();
        let (mut block, right) = self.branch(is_decided, |this| {
            Ok(Value::word(Type::Bool, this.condition(right)?))
        });
        let right = match right {
            Ok(_) | Err(Stop::Error(_) | Stop::Pending(_)) if is_decided => {
                return Ok(Value::word(Type::Bool, left));
            }
            right => right?,
        };
        if let Word::Imm(_) = left {
            self.code.append(block);
            return Ok(right);
        }
        let outer = self.code.swap_block(block);
        self.code
            .assign(&[crate::ir::Dest::Reg(result)], right.leaves());
        block = self.code.swap_block(outer);
        let decided = self
            .code
            .block(|code| code.set(result, Word::Imm((!needs_both).into())));
        let (then, otherwise) = if needs_both {
            (block, decided)
        } else {
            (decided, block)
        };
        self.code.emit(Op::If {
            condition: left,
            then,
            otherwise,
        });
        Ok(Value::word(Type::Bool, result.into()))
    }

    /// Any operator but `&&` and `||`, on values that have been read.
    pub(super) fn combine(
        &mut self,
        operator: Operator,
        left: &Value,
        right: &Value,
    ) -> Result<Value> {
        if left.ty == Type::Dynamic || right.ty == Type::Dynamic {
            return self.combine_dynamic(operator, left, right);
        }
        let result = if matches!(operator, Operator::Equal | Operator::NotEqual) {
            self.equal(left, right).map(|equal| match operator {
                Operator::Equal => Value::word(Type::Bool, equal),
                _ => Value::word(Type::Bool, self.code.with(BinaryOp::Eq, equal, 0)),
            })
        } else if let (Some(text), Some(skip), Operator::Add) = (
            left.as_constant().filter(|_| left.is_string()),
            right.as_number(),
            operator,
        ) {
            self.text_after(text, skip)
        } else if let Some((a, b)) = left.as_scalar().zip(right.as_scalar()) {
            if operator.compares() {
                Some(Value::word(Type::Bool, self.order(operator, a, b)))
            } else {
                self.arithmetic(operator, left, right)?
            }
        } else {
            None
        };
        result.ok_or_else(|| {
            let (spelling, left, right) = (operator.spelling(), left.shown_type(), right.shown_type());
            self.error(format!("Type mismatch for '{spelling}': it can not be used on expressions of types '{left}' and '{right}'"))
        })
    }

    /// `"text" + 1`, which is how a script skips the start of a positional parameter.
    pub fn text_after(&mut self, text: ConstId, skip: i128) -> Option<Value> {
        let text = self.code.bytes_of(text);
        Some(self.string(text.get(usize::try_from(skip).ok()?..)?))
    }

    fn order(
        &mut self,
        operator: Operator,
        (left, a): (Word, Int),
        (right, b): (Word, Int),
    ) -> Word {
        let signed = join_ints(a, b).signed;
        match operator {
            Operator::Less => self.code.binary(BinaryOp::Lt { signed }, left, right),
            Operator::LessOrEqual => self.code.binary(BinaryOp::Le { signed }, left, right),
            Operator::Greater => self.code.binary(BinaryOp::Lt { signed }, right, left),
            _ => self.code.binary(BinaryOp::Le { signed }, right, left),
        }
    }

    /// 0 or 1; `None` if the two cannot be compared.
    pub(super) fn equal(&mut self, left: &Value, right: &Value) -> Option<Word> {
        let may_be_texts = left.is_string() && right.is_string();
        if !may_be_texts
            && let Some(((left, _), (right, _))) = left.as_scalar().zip(right.as_scalar())
        {
            return Some(self.code.binary(BinaryOp::Eq, left, right));
        }
        if let Some((left, right)) = left.as_constant().zip(right.as_constant()) {
            return Some(Word::Imm((left == right).into()));
        }
        let pairs: Vec<(Leaf, Leaf)> = match (&left.ty, &right.ty) {
            (Type::Tuple(_) | Type::Record(_), _) => {
                let mut all = Word::Imm(1);
                for (left, right) in left.parts().iter().zip(right.parts_in_order_of(&left.ty)?) {
                    let equal = self.equal(left, &right)?;
                    all = self.code.binary(BinaryOp::And, all, equal);
                }
                return Some(all);
            }
            (Type::Interned(_), Type::Interned(_)) => vec![(left.leaves()[0], right.leaves()[0])],
            _ if [left, right].iter().any(|side| side.is_string())
                && ![left, right]
                    .iter()
                    .any(|side| matches!(side.ty, Type::KernelSymbol | Type::UserSymbol)) =>
            {
                vec![(
                    Leaf::Data(self.text(left)?.0),
                    Leaf::Data(self.text(right)?.0),
                )]
            }
            (a, b) => {
                let joined = super::inference::join(a, b)?;
                let (left, right) = (self.convert(left, &joined)?, self.convert(right, &joined)?);
                left.leaves()
                    .iter()
                    .copied()
                    .zip(right.leaves().iter().copied())
                    .collect()
            }
        };
        let equal = |(left, right)| match (left, right) {
            (Leaf::Word(left), Leaf::Word(right)) => self.code.binary(BinaryOp::Eq, left, right),
            (Leaf::Data(Data::Const(left)), Leaf::Data(Data::Const(right))) => {
                Word::Imm((left == right).into())
            }
            (Leaf::Data(left), Leaf::Data(right)) => self.code.compute(|dst| Op::Equal {
                dst,
                left,
                right,
                limit: None,
            }),
            _ => Word::Imm(0),
        };
        let results: Vec<_> = pairs.into_iter().map(equal).collect();
        results
            .into_iter()
            .reduce(|all, equal| self.code.binary(BinaryOp::And, all, equal))
    }

    fn arithmetic(
        &mut self,
        operator: Operator,
        left: &Value,
        right: &Value,
    ) -> Result<Option<Value>> {
        if matches!(
            (&left.ty, &right.ty, operator),
            (Type::Int(_), Type::Pointer(_), Operator::Add)
        ) {
            return self.arithmetic(operator, right, left);
        }
        let both_literal = left.is_literal_integer() && right.is_literal_integer();
        if let (true, Some(a), Some(b)) = (both_literal, left.as_number(), right.as_number())
            && let Some(exact) = exactly(operator, a, b)
                .filter(|&number| Int::I64.holds(number) || Int::U64.holds(number))
        {
            return Ok(Some(Value::integer(exact)));
        }
        let (Some(word), Some((op, operand, ty))) =
            (left.as_word(), self.plan(operator, &left.ty, right)?)
        else {
            return Ok(None);
        };
        let mut result = self.code.binary(op, word, operand);
        if matches!(op, BinaryOp::Div { .. } | BinaryOp::Rem { .. }) {
            if operand == Word::Imm(0) && both_literal {
                return Err(self.error("Division by zero"));
            }
            let is_zero = self.code.with(BinaryOp::Eq, operand, 0);
            if is_zero != Word::Imm(0) {
                let guarded = self.code.variable(result);
                self.code.when(is_zero, |code| {
                    code.emit(Op::Fault(Cause::DivisionByZero));
                    code.set(guarded, Word::Imm(1));
                });
                result = guarded.into();
            }
        }
        let mut value = folded(Value::word(ty, result), both_literal);
        value.space = if left.space == Space::Either {
            right.space
        } else {
            left.space
        };
        if let (Origin::Clock(_), Operator::Add | Operator::Subtract) = (left.origin, operator) {
            value.origin = left.origin;
        }
        Ok(Some(value))
    }

    /// The instruction, its right operand and the result's type for `left operator right`.
    pub(super) fn plan(
        &mut self,
        operator: Operator,
        left: &Type,
        right: &Value,
    ) -> Result<Option<(BinaryOp, Word, Type)>> {
        let (Some(a), Some((operand, b))) = (left.as_int(), right.as_scalar()) else {
            return Ok(None);
        };
        let signed = match operator {
            Operator::Subtract => true,
            Operator::ShiftLeft | Operator::ShiftRight => a.signed,
            _ => a.signed || b.signed,
        };
        let op = match operator {
            Operator::Add => BinaryOp::Add,
            Operator::Subtract => BinaryOp::Sub,
            Operator::Multiply => BinaryOp::Mul,
            Operator::Divide => BinaryOp::Div { signed },
            Operator::Remainder => BinaryOp::Rem { signed },
            Operator::BitAnd => BinaryOp::And,
            Operator::BitOr => BinaryOp::Or,
            Operator::BitXor => BinaryOp::Xor,
            Operator::ShiftLeft => BinaryOp::Shl,
            Operator::ShiftRight => BinaryOp::Shr { signed },
            _ => return Ok(None),
        };
        Ok(match (left, &right.ty, op) {
            (_, Type::Pointer(_), _) => None,
            (Type::Pointer(target), _, BinaryOp::Add | BinaryOp::Sub) => {
                let stride = self.complete(target)?.size().max(1);
                Some((
                    op,
                    self.code.with(BinaryOp::Mul, operand, stride.into()),
                    left.clone(),
                ))
            }
            (Type::Pointer(_), ..) => None,
            (Type::Bool, Type::Bool, BinaryOp::And | BinaryOp::Or | BinaryOp::Xor) => {
                Some((op, operand, Type::Bool))
            }
            _ => Some((op, operand, Type::Int(Int::new(8, signed)))),
        })
    }

    pub(super) fn assignment(
        &mut self,
        target: &Expr,
        operator: Option<Operator>,
        value: &Expr,
    ) -> Result<Value> {
        if let Some(name) = self.as_thread_local(target) {
            let value = self.value(value);
            self.assign_thread_local(name, operator, value)?;
            return Ok(Value::void());
        }
        match (&target.kind, operator) {
            (ExprKind::Variable(name), None) => self.assign_variable(name, target.span, value)?,
            (ExprKind::Map { name, key }, None) => self.assign_map(name, key.as_deref(), value)?,
            (_, Some(operator)) => {
                let operand = self.value(value)?;
                self.update(target, operator, &operand, false)?;
            }
            _ => {
                return Err(
                    self.error_at(target.span, "Only a variable or a map can be assigned to")
                );
            }
        }
        Ok(Value::void())
    }

    pub(super) fn step(
        &mut self,
        target: &Expr,
        operator: Operator,
        prefix: bool,
        wanted: bool,
    ) -> Result<Value> {
        let [old, new] = self.update(target, operator, &Value::integer(1), wanted)?;
        Ok(if prefix { new } else { old })
    }

    /// `target operator= operand`. Gives the old value and the new, if they are `wanted`.
    fn update(
        &mut self,
        target: &Expr,
        operator: Operator,
        operand: &Value,
        wanted: bool,
    ) -> Result<[Value; 2]> {
        if let Some(name) = self.as_thread_local(target) {
            return self.assign_thread_local(name, Some(operator), Ok(operand.clone()));
        }
        match &target.kind {
            ExprKind::Variable(name) => {
                let old = self.at(target.span, |this| this.read_for_update(name))?;
                let new = self.combine(operator, &old, operand)?;
                self.store_variable(name, new)?;
                Ok([old, self.read_variable(name)?])
            }
            ExprKind::Map { name, key } => {
                self.update_map(name, key.as_deref(), operator, operand, wanted)
            }
            _ => Err(self.error_at(
                target.span,
                "This operator must be applied to a map or variable",
            )),
        }
    }
}

/// What came of literals alone is a literal.
fn folded(value: Value, from_literals: bool) -> Value {
    value
        .as_number()
        .filter(|_| from_literals)
        .map_or(value, Value::integer)
}

fn exactly(operator: Operator, left: i128, right: i128) -> Option<i128> {
    match operator {
        Operator::Add => left.checked_add(right),
        Operator::Subtract => left.checked_sub(right),
        Operator::Multiply => left.checked_mul(right),
        Operator::Divide => left.checked_div(right),
        Operator::Remainder => left.checked_rem(right),
        _ => None,
    }
}
