//! Blocks, conditions and loops.

use super::inference::join_value;
use super::value::{Repr, Value};
use super::{Checker, Result, Stop};
use crate::ir::{BinaryOp, Block, Op, Word};
use crate::syntax::ast::{Expr, ExprKind, Name, UnaryOperator};
use crate::types::{Int, Type};

const MOST_UNROLLED: i64 = 100;

/// One side of a condition: its code, and its value unless it failed.
type Branch = (Block, Result<Value>);

impl Checker<'_> {
    pub(super) fn block(
        &mut self,
        statements: &[Expr],
        last: Option<&Expr>,
        wanted: bool,
    ) -> Result<Value> {
        self.in_scope(|this| {
            let (mut has_left, mut has_warned) = (false, false);
            for (position, statement) in statements.iter().chain(last).enumerate() {
                if has_left && !has_warned {
                    has_warned = true;
                    this.at(statement.span, |this| this.warn("Unreachable statement."));
                }
                if wanted && position == statements.len() {
                    let value = this.expression(statement, true)?;
                    return Ok(if has_left { Value::never() } else { value });
                }
                has_left |= this.statement(statement)?.is_never();
            }
            Ok(if has_left {
                Value::never()
            } else {
                Value::void()
            })
        })
    }

    /// Evaluates an expression for its effects, and recovers from its errors.
    pub(super) fn statement(&mut self, statement: &Expr) -> Result<Value> {
        let result = self
            .expression(statement, false)
            .and_then(|value| match value.repr {
                Repr::Aggregate(_) => self.at(statement.span, |this| this.settle(value)),
                _ => Ok(value),
            });
        let value = self
            .recover(statement.span, result)?
            .unwrap_or_else(Value::void);
        if matches!(statement.kind, ExprKind::Binary(operator, ..) if operator.compares())
            && self.frames[self.frame].call.is_none()
        {
            self.at(statement.span, |this| this.warn("Return value discarded."));
        }
        Ok(if value.is_never() {
            value
        } else {
            Value::void()
        })
    }

    /// 0 or 1.
    pub fn condition(&mut self, expr: &Expr) -> Result<Word> {
        let value = self.operand(expr)?;
        self.at(expr.span, |this| this.truth(value))
    }

    /// A condition that cannot be checked yet must not hide the assignments behind it, since
    /// they may be what gives it a type.
    pub(super) fn condition_or_unknown(&mut self, expr: &Expr) -> Result<Word> {
        let result = self.condition(expr);
        Ok(self
            .recover(expr.span, result)?
            .unwrap_or_else(|| self.code.reg().into()))
    }

    pub(super) fn conditional(
        &mut self,
        condition: &Expr,
        sides: [Option<&Expr>; 2],
        wanted: bool,
    ) -> Result<Value> {
        let side = |this: &mut Self, taken: bool| match sides[usize::from(!taken)] {
            Some(side) if wanted => this.expression(side, true),
            Some(side) => this.statement(side),
            None => Ok(Value::void()),
        };
        if let ExprKind::Unary(UnaryOperator::Comptime, _) = condition.kind {
            let holds = self.condition(condition)? != Word::Imm(0);
            let site = self.at(condition.span, |this| this.code.site());
            let taken = self.decisions.decide(self.unit.id, site, holds);
            // An `exit()` here does not make the next statement unreachable in every build.
            return side(self, taken).map(|value| {
                if value.is_never() && !wanted {
                    Value::void()
                } else {
                    value
                }
            });
        }
        let condition = self.condition_or_unknown(condition)?;
        let [then, otherwise] = [true, false].map(|taken| {
            let is_dead = condition == Word::Imm((!taken).into());
            self.branch(is_dead, |this| side(this, taken))
        });
        self.merge(condition, then, otherwise)
    }

    /// `first ?: otherwise`.
    pub(super) fn or_else(&mut self, first: &Expr, otherwise: &Expr) -> Result<Value> {
        let first = self.value(first)?;
        let condition = self.truth(first.clone())?;
        let otherwise = self.branch(condition == Word::Imm(1), |this| {
            this.expression(otherwise, true)
        });
        self.merge(condition, (Vec::new(), Ok(first)), otherwise)
    }

    pub(super) fn branch(
        &mut self,
        is_dead: bool,
        check: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Branch {
        let was_dead = self.walk.dead;
        self.walk.dead |= is_dead;
        let (events, saved) = (self.code.event_count(), self.entry.saved_count());
        let branch = self.apart(|this| match check(this)? {
            value
                if value.ty == Type::Void
                    && matches!(value.repr, Repr::Leaves(_) | Repr::Never) =>
            {
                Ok(value)
            }
            value => this.settle(value),
        });
        if is_dead {
            self.code.forget_events(events);
            self.entry.forget_saved(saved);
        }
        self.walk.dead = was_dead;
        branch
    }

    fn merge(&mut self, condition: Word, then: Branch, otherwise: Branch) -> Result<Value> {
        if let Word::Imm(taken) = condition {
            let ((code, value), (_, other)) = if taken != 0 {
                (then, otherwise)
            } else {
                (otherwise, then)
            };
            if let Err(stop @ (Stop::Fatal(_) | Stop::Split)) = other {
                return Err(stop);
            }
            self.code.append(code);
            let value = value?;
            let other_has_left = other.is_ok_and(|other| other.is_never());
            return Ok(if value.is_never() && !other_has_left {
                Value::void()
            } else {
                value
            });
        }
        let (mut blocks, values) = ([then.0, otherwise.0], [then.1?, otherwise.1?]);
        let ty = match &values {
            [left, other] | [other, left] if left.is_never() => other.ty.clone(),
            [first, second] => join_value(&first.ty, second).ok_or_else(|| {
                self.error(format!(
                    "Branches must return the same type: have '{}' and '{}'",
                    first.ty, second.ty
                ))
            })?,
        };
        let dests = self.code.allocate(ty.shapes());
        for (block, value) in blocks
            .iter_mut()
            .zip(&values)
            .filter(|(_, value)| !value.is_never())
        {
            let outer = self.code.swap_block(std::mem::take(block));
            let assigned = self
                .widen(value, &ty)
                .map(|value| self.code.assign(&dests, value.leaves()));
            *block = self.code.swap_block(outer);
            assigned?;
        }
        let [then, otherwise] = blocks;
        self.code.emit(Op::If {
            condition,
            then,
            otherwise,
        });
        Ok(if values.iter().all(Value::is_never) {
            Value::never()
        } else {
            Value::of_leaves(ty, dests)
        })
    }

    fn loop_body(&mut self, check: impl FnOnce(&mut Self) -> Result<()>) -> Result<Block> {
        self.walk.loops += 1;
        let (body, result) = self.apart(|this| this.in_scope(check));
        self.walk.loops -= 1;
        result.map(|()| body)
    }

    pub(super) fn while_loop(&mut self, condition: &Expr, body: &Expr) -> Result<Value> {
        let body = self.loop_body(|this| {
            let condition = this.condition_or_unknown(condition)?;
            let is_over = this.code.with(BinaryOp::Eq, condition, 0);
            this.code.when(is_over, |code| code.emit(Op::Break));
            this.statement(body).map(drop)
        })?;
        self.code.emit(Op::Loop { body });
        Ok(Value::void())
    }

    pub(super) fn unroll(&mut self, count: &Expr, body: &Expr) -> Result<Value> {
        match self.number(count, "The count of unroll")? {
            ..1 => Err(self.error("unroll minimum value is 1")),
            count @ ..=MOST_UNROLLED => (0..count)
                .try_for_each(|_| self.statement(body).map(drop))
                .map(|()| Value::void()),
            _ => Err(self.error(format!("unroll maximum value is {MOST_UNROLLED}"))),
        }
    }

    pub(super) fn for_range(
        &mut self,
        name: &Name,
        start: &Expr,
        end: &Expr,
        body: &Expr,
    ) -> Result<Value> {
        let (start, start_int) = self.scalar(start, "The start of a range")?;
        let (end, end_int) = self.scalar(end, "The end of a range")?;
        let int: Int = super::inference::join_ints(start_int, end_int);
        let counter = self.code.reg();
        let body = self.loop_body(|this| {
            this.bind(name, None, Value::word(Type::Int(int), counter.into()))?;
            this.statement(body).map(drop)
        })?;
        self.code.emit(Op::Range {
            counter,
            start,
            end,
            body,
        });
        Ok(Value::void())
    }

    pub(super) fn for_map(&mut self, name: &Name, over: &Expr, body: &Expr) -> Result<Value> {
        let map = self.whole_map(over, "a for loop without a range")?;
        let (key_type, value_type) = self.at(over.span, |this| this.entry_types(map))?;
        let key = self.code.allocate(key_type.shapes());
        let value = self.code.allocate(value_type.shapes());
        let entry = Value::tuple(vec![
            Value::of_leaves(key_type, key.clone()),
            Value::of_leaves(value_type, value.clone()),
        ]);
        let body = self.loop_body(|this| {
            this.bind(name, None, entry)?;
            this.statement(body).map(drop)
        })?;
        self.code.emit(Op::ForEach {
            map,
            key,
            value,
            body,
        });
        Ok(Value::void())
    }

    pub(super) fn leave_iteration(&mut self, op: Op, keyword: &str) -> Result<Value> {
        if self.walk.loops == 0 {
            return Err(self.error(format!("'{keyword}' used outside of a loop")));
        }
        self.code.emit(op);
        Ok(Value::never())
    }

    pub(super) fn leave_probe(&mut self, value: Option<&Expr>) -> Result<Value> {
        if let Some(returning) = self.walk.returning.clone() {
            return self.leave_function(&returning, value);
        }
        if self.entry.is_being_lowered() {
            return Err(self.error("'return' cannot be used inside entry()"));
        }
        let result = match value {
            Some(value) => self.scalar(value, "A probe's return value")?.0,
            None => Word::Imm(0),
        };
        self.code.emit(Op::Return(result));
        Ok(Value::never())
    }
}
