//! Fields of events that describe themselves, whose types are known only when an event arrives.
//!
//! Such a value holds both a number and a text, and each use takes the one that it needs. The
//! optimiser drops the other, so the engine never works it out.

use super::value::{Origin, Value};
use super::{Checker, Result};
use crate::ir::{BinaryOp, Data, EventField, FieldPart, Input, Leaf, Op, Shape, Word};
use crate::syntax::ast::Operator;
use crate::types::Type;

impl Value {
    /// The nearest integer, and what the value has over it, as [`FieldPart::Excess`] counts.
    fn exact_number(&self) -> Option<(Word, Word)> {
        match (&self.ty, self.leaves()) {
            (Type::Dynamic, [Leaf::Word(number), Leaf::Word(excess), ..]) => {
                Some((*number, *excess))
            }
            _ => Some((self.as_scalar()?.0, Word::Imm(0))),
        }
    }

    /// A dynamic value as an integer, and any other as it is.
    pub fn numeric(&self) -> Value {
        match (&self.ty, self.as_scalar()) {
            (Type::Dynamic, Some((number, _))) => Value::word(Type::I64, number),
            _ => self.clone(),
        }
    }
}

impl Checker<'_> {
    /// A field of the current event, as a value of type `ty`.
    pub fn event_field(&mut self, field: EventField, ty: &Type) -> Value {
        let text = |this: &mut Self, shape| {
            Data::Buf(this.code.fill(shape, |dst| Op::Field { dst, field }))
        };
        match (ty, ty.as_int()) {
            (_, Some(_)) => {
                let word = self.code.input(Input::Field(field, FieldPart::Number));
                Value::word(ty.clone(), word).from(Origin::Field(field))
            }
            (Type::String(_), _) => {
                let ty = self.longest_string();
                let text = text(self, Shape::Text(ty.size() - 1));
                Value::data(ty, text)
            }
            _ => {
                let words = [FieldPart::Number, FieldPart::Excess, FieldPart::Kind]
                    .map(|part| Leaf::Word(self.code.input(Input::Field(field, part))));
                let text = Leaf::Data(text(self, Shape::Text(Type::LONGEST_DYNAMIC)));
                let value = Value::of_leaves(Type::Dynamic, words.into_iter().chain([text]));
                value.from(Origin::Field(field))
            }
        }
    }

    /// `outer.name`, for a field that is an object, or `outer[name]` for an array.
    pub(super) fn inner_field(&mut self, outer: EventField, name: &str) -> Value {
        let path = match outer {
            EventField::Named(outer) => [&self.code.bytes_of(outer), name.as_bytes()].join(&b'.'),
            _ => name.into(),
        };
        let field = EventField::Named(self.code.constant(&path));
        self.event_field(field, &Type::Dynamic)
    }

    /// As [`Checker::combine`], where an operand is dynamic.
    pub(super) fn combine_dynamic(
        &mut self,
        operator: Operator,
        left: &Value,
        right: &Value,
    ) -> Result<Value> {
        let Some((a, b)) = left.exact_number().zip(right.exact_number()) else {
            let string = self.longest_string();
            let (left, right) = (self.widen(left, &string)?, self.widen(right, &string)?);
            return self.combine(operator, &left, &right);
        };
        let truth = match operator {
            Operator::Multiply => return Ok(Value::word(Type::I64, self.product(a, b))),
            Operator::Less => self.is_less(a, b, false),
            Operator::LessOrEqual => self.is_less(a, b, true),
            Operator::Greater => self.is_less(b, a, false),
            Operator::GreaterOrEqual => self.is_less(b, a, true),
            Operator::Equal | Operator::NotEqual => {
                let equal = match left.ty == right.ty {
                    true => self.equal(left, right).unwrap_or(Word::Imm(0)),
                    false => {
                        let same = self.code.binary(BinaryOp::Eq, a.0, b.0);
                        let exactly = self.code.binary(BinaryOp::Eq, a.1, b.1);
                        self.code.binary(BinaryOp::And, same, exactly)
                    }
                };
                let wanted = u64::from(operator == Operator::Equal);
                self.code.with(BinaryOp::Eq, equal, wanted)
            }
            _ => return self.combine(operator, &left.numeric(), &right.numeric()),
        };
        Ok(Value::word(Type::Bool, truth))
    }

    fn is_less(&mut self, a: (Word, Word), b: (Word, Word), or_equal: bool) -> Word {
        let by_excess = match or_equal {
            true => BinaryOp::Le { signed: true },
            false => BinaryOp::Lt { signed: true },
        };
        let less = self.code.binary(BinaryOp::Lt { signed: true }, a.0, b.0);
        let tied = self.code.binary(BinaryOp::Eq, a.0, b.0);
        let by_excess = self.code.binary(by_excess, a.1, b.1);
        let tied_but_less = self.code.binary(BinaryOp::And, tied, by_excess);
        self.code.binary(BinaryOp::Or, less, tied_but_less)
    }

    /// Rounds after it multiplies, which is how a script gets at a fraction.
    fn product(&mut self, a: (Word, Word), b: (Word, Word)) -> Word {
        const SHIFT: BinaryOp = BinaryOp::Shr { signed: true };
        let bits = u64::from(FieldPart::EXCESS_BITS);
        let smallest = self.code.binary(BinaryOp::Mul, a.1, b.1);
        let mut excess = self.code.with(SHIFT, smallest, bits);
        for (number, other_excess) in [(a.0, b.1), (b.0, a.1)] {
            let term = self.code.binary(BinaryOp::Mul, number, other_excess);
            excess = self.code.binary(BinaryOp::Add, excess, term);
        }
        let rounded = self.code.with(BinaryOp::Add, excess, 1 << (bits - 1));
        let carried = self.code.with(SHIFT, rounded, bits);
        let whole = self.code.binary(BinaryOp::Mul, a.0, b.0);
        self.code.binary(BinaryOp::Add, whole, carried)
    }

    /// A number that is not 0, or a text that is not empty.
    pub(super) fn dynamic_truth(&mut self, value: &Value) -> Option<Word> {
        let &[
            Leaf::Word(number),
            Leaf::Word(excess),
            Leaf::Word(kind),
            Leaf::Data(src),
        ] = value.leaves()
        else {
            return None;
        };
        let length = self.code.compute(|dst| Op::Length { dst, src });
        let literal = crate::types::DynamicKind::Literal as u64;
        let is_text = self.code.with(BinaryOp::Ne, kind, literal);
        let length = self.code.binary(BinaryOp::Mul, length, is_text);
        let number = self.code.binary(BinaryOp::Or, number, excess);
        Some(self.code.binary(BinaryOp::Or, number, length))
    }
}
