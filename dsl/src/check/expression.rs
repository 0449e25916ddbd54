//! The walk itself: sends each kind of expression to the code that checks it.

use super::value::{Origin, Value};
use super::{Checker, MOST_EXPRESSIONS, Result};
use crate::syntax::ast::{Expr, ExprKind, Name, UnaryOperator};
use crate::syntax::{MOST_DEPTH, literal};
use crate::types::Type;

/// Parts in one tuple or record, those of nested ones included.
const MOST_PARTS: usize = 512;

impl Checker<'_> {
    /// Evaluates an expression whose value is wanted. It may leave the value unread.
    pub fn operand(&mut self, expr: &Expr) -> Result<Value> {
        self.walk.operands += 1;
        let value = self.expression(expr, true);
        self.walk.operands -= 1;
        value
    }

    pub(super) fn expression(&mut self, expr: &Expr, wanted: bool) -> Result<Value> {
        self.at(expr.span, |this| {
            this.walk.expressions += 1;
            if this.walk.expressions > MOST_EXPRESSIONS {
                return Err(this.fatal(format!(
                    "The script is too large: with macros and unroll expanded, it has over {MOST_EXPRESSIONS} expressions"
                )));
            }
            if this.walk.depth > MOST_DEPTH {
                return Err(this.fatal("The script is nested too deeply once its macros are expanded".into()));
            }
            this.walk.depth += 1;
            let value = this.dispatch(&expr.kind, wanted);
            this.observe(expr);
            this.walk.depth -= 1;
            value
        })
    }

    fn dispatch(&mut self, kind: &ExprKind, wanted: bool) -> Result<Value> {
        match kind {
            ExprKind::Integer(number) => Ok(Value::integer((*number).into())),
            ExprKind::Bool(truth) => Ok(Value::bool(*truth)),
            ExprKind::String(text) => self.string_literal(text),
            ExprKind::Positional(number) => Ok(self.positional(*number)),
            ExprKind::PositionalCount => Ok(Value::integer(self.options.positional.len() as i128)),
            ExprKind::Variable(name) => self.read_variable(name),
            ExprKind::Map { name, key } => self.read_map(name, key.as_deref()),
            ExprKind::Call { name, arguments } => self.call(name, arguments.as_deref(), wanted),
            ExprKind::Tuple(elements) => self.tuple(elements),
            ExprKind::Record(fields) => self.record(fields),
            ExprKind::Field(target, name) => self.field_of(target, name),
            ExprKind::Index(target, index) => self.index(target, index),
            ExprKind::Unary(UnaryOperator::AddressOf, target) => self.address_of(target),
            ExprKind::Unary(operator, operand) => self.unary(*operator, operand),
            ExprKind::Binary(operator, left, right) => self.binary(*operator, left, right),
            ExprKind::Step {
                target,
                operator,
                prefix,
            } => self.step(target, *operator, *prefix, wanted),
            ExprKind::Cast(target, operand) => self.cast(target, operand),
            ExprKind::Type(_) => Err(self.error("A type cannot be used as a value")),
            ExprKind::SizeOf(subject) => self.size_of(subject),
            ExprKind::OffsetOf(subject, path) => self.offset_of(subject, path),
            ExprKind::TypeInfo(subject) => self.type_info(subject),
            ExprKind::If {
                condition,
                then: None,
                otherwise: Some(otherwise),
            } => self.or_else(condition, otherwise),
            ExprKind::If {
                condition,
                then,
                otherwise,
            } => self.conditional(condition, [then.as_deref(), otherwise.as_deref()], wanted),
            ExprKind::Block { statements, value } => {
                self.block(statements, value.as_deref(), wanted)
            }
            ExprKind::Let { name, ty, value } => {
                self.declare(name, ty.as_deref(), value.as_deref())
            }
            ExprKind::Assign {
                target,
                operator,
                value,
            } => self.assignment(target, *operator, value),
            ExprKind::Discard(value) => self.operand(value).map(|_| Value::void()),
            ExprKind::While(condition, body) => self.while_loop(condition, body),
            ExprKind::Unroll(count, body) => self.unroll(count, body),
            ExprKind::For {
                name,
                over,
                end: Some(end),
                body,
            } => self.for_range(name, over, end, body),
            ExprKind::For {
                name,
                over,
                end: None,
                body,
            } => self.for_map(name, over, body),
            ExprKind::Break => self.leave_iteration(crate::ir::Op::Break, "break"),
            ExprKind::Continue => self.leave_iteration(crate::ir::Op::Continue, "continue"),
            ExprKind::Return(value) => self.leave_probe(value.as_deref()),
        }
    }

    fn string_literal(&mut self, text: &[u8]) -> Result<Value> {
        const LONGEST: usize = 1 << 16;
        if text.len() > LONGEST {
            return Err(self.error(format!("String is too long (over {LONGEST} bytes)")));
        }
        Ok(self.string(text))
    }

    /// A missing parameter is 0 or the empty string, as its use requires.
    fn positional(&mut self, number: usize) -> Value {
        let text = self
            .options
            .positional
            .get(number - 1)
            .map_or("", String::as_str);
        match if text.is_empty() {
            Some(0)
        } else {
            literal::parse_signed(text)
        } {
            Some(number) => {
                Value::integer(number).from(Origin::Parameter(self.code.constant(text.as_bytes())))
            }
            None => self.string(text.as_bytes()),
        }
    }

    fn tuple(&mut self, elements: &[Expr]) -> Result<Value> {
        let parts = elements
            .iter()
            .map(|element| self.value(element))
            .collect::<Result<_>>()?;
        self.within_limits(Value::tuple(parts))
    }

    fn record(&mut self, fields: &[(Name, Expr)]) -> Result<Value> {
        let mut parts: Vec<(std::sync::Arc<str>, Value)> = Vec::new();
        for (name, value) in fields.iter().take(MOST_PARTS + 1) {
            if parts.iter().any(|(earlier, _)| **earlier == *name.text) {
                return Err(self.error_at(
                    name.span,
                    format!("This record already has a field '{}'", name.text),
                ));
            }
            parts.push(((*name.text).into(), self.value(value)?));
        }
        self.within_limits(Value::record(parts))
    }

    fn within_limits(&self, value: Value) -> Result<Value> {
        fn count(ty: &Type) -> usize {
            ty.parts().into_iter().map(|part| 1 + count(part)).sum()
        }
        if count(&value.ty) > MOST_PARTS {
            return Err(self.error(format!(
                "A tuple or record can have at most {MOST_PARTS} parts"
            )));
        }
        Ok(value)
    }

    /// Checks an expression for its type alone. None of it runs.
    pub fn unevaluated<T>(&mut self, check: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (events, saved) = (self.code.event_count(), self.entry.saved_count());
        let (_, result) = self.apart(check);
        self.code.forget_events(events);
        self.entry.forget_saved(saved);
        result
    }

    /// The instructions that `check` emits, apart from the open block.
    pub fn apart<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> (crate::ir::Block, T) {
        let outer = self.code.swap_block(Vec::new());
        let result = check(self);
        (self.code.swap_block(outer), result)
    }
}
