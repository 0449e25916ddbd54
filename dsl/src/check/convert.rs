//! Implicit conversions: reading a value, and using it as a number, a truth or a string.

use super::value::{Origin, Repr, Value};
use super::{Checker, Result};
use crate::ir::{BinaryOp, Data, Leaf, Op, Shape, Word};
use crate::syntax::ast::Expr;
use crate::types::{Int, Type};

impl Checker<'_> {
    /// Evaluates an expression to its leaves.
    pub fn value(&mut self, expr: &Expr) -> Result<Value> {
        let value = self.operand(expr)?;
        self.at(expr.span, |this| this.settle(value))
    }

    /// Reads whatever is still unread. It is an error if there is no value.
    pub fn settle(&mut self, value: Value) -> Result<Value> {
        match value.repr {
            Repr::Place(place) => self.read_whole(value.ty, place),
            Repr::Arguments => self.all_arguments(),
            Repr::Aggregate(aggregate) => {
                let name = aggregate.kind.function();
                Err(self.error(format!("{name}() must be assigned directly to a map")))
            }
            _ if value.ty == Type::Void => Err(self.error("This expression has no value")),
            _ => Ok(value),
        }
    }

    /// An integer, boolean, enum or pointer; `role` names it in the error.
    pub fn scalar(&mut self, expr: &Expr, role: &str) -> Result<(Word, Int)> {
        let value = self.value(expr)?;
        value.as_scalar().ok_or_else(|| {
            self.error_at(
                expr.span,
                format!("{role} must be an integer ({} provided)", value.ty),
            )
        })
    }

    /// An integer that is known now, and within bounds.
    pub fn number<T: TryFrom<i128>>(&mut self, expr: &Expr, role: &str) -> Result<T> {
        let value = self.value(expr)?;
        let Some(number) = value.as_number() else {
            return Err(self.error_at(expr.span, format!("{role} must be an integer literal")));
        };
        T::try_from(number)
            .map_err(|_| self.error_at(expr.span, format!("{role} is out of range: {number}")))
    }

    /// A string that is known now.
    pub fn literal_bytes(&mut self, expr: &Expr, role: &str) -> Result<std::rc::Rc<[u8]>> {
        match self.value(expr)?.as_constant() {
            Some(constant) => Ok(self.code.bytes_of(constant)),
            None => Err(self.error_at(expr.span, format!("{role} must be a string literal"))),
        }
    }

    pub fn literal_text(&mut self, expr: &Expr, role: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.literal_bytes(expr, role)?).into_owned())
    }

    /// A string that the script spelled.
    pub fn string(&mut self, text: &[u8]) -> Value {
        let length = text
            .iter()
            .rposition(|&byte| byte != 0)
            .map_or(0, |last| last + 1);
        let constant = self.code.constant(&text[..length]);
        Value::word(
            Type::Interned(text.len() as u32 + 1),
            Word::Imm(constant.0.into()),
        )
    }

    /// One of `texts`, chosen by `index`.
    pub fn string_from<'t>(
        &mut self,
        texts: impl IntoIterator<Item = &'t str>,
        index: Word,
    ) -> Value {
        let (mut longest, mut constants) = (0, Vec::new());
        for text in texts {
            longest = longest.max(text.len() as u32);
            constants.push(u64::from(self.code.constant(text.as_bytes()).0));
        }
        // One function can have many points, such as each of its return instructions.
        let is_known = constants.windows(2).all(|pair| pair[0] == pair[1]);
        let index = if is_known { Word::Imm(0) } else { index };
        Value::word(
            Type::Interned(longest + 1),
            self.code.lookup(constants, index),
        )
    }

    /// The bytes of a string or of an array of characters, and the size of their string type.
    pub fn text(&mut self, value: &Value) -> Option<(Data, u32)> {
        if let Some(constant) = value.as_constant() {
            return Some((
                Data::Const(constant),
                self.code.bytes_of(constant).len() as u32 + 1,
            ));
        }
        match &value.ty {
            Type::String(size) => Some((value.as_data()?, *size)),
            Type::Dynamic => match value.leaves() {
                [.., Leaf::Data(text)] => Some((*text, value.ty.size())),
                _ => None,
            },
            Type::Interned(size) => Some((self.code.resolve(value.as_word()?, *size), *size)),
            Type::Array(element, length)
                if matches!(**element, Type::Int(Int { bytes: 1, .. })) =>
            {
                let place = value.place()?;
                Some((self.read_text(place, *length), length + 1))
            }
            _ => None,
        }
    }

    /// 0 or 1.
    pub fn truth(&mut self, value: Value) -> Result<Word> {
        let value = self.settle(value)?;
        let word = match &value.ty {
            Type::Bool => return Ok(value.as_word().unwrap_or(Word::Imm(0))),
            // The empty string is the constant with index 0.
            Type::Int(_) | Type::Enum(_) | Type::Pointer(_) | Type::Interned(_) => value.as_word(),
            Type::Dynamic => self.dynamic_truth(&value),
            Type::String(_) => value
                .as_data()
                .map(|src| self.code.compute(|dst| Op::Length { dst, src })),
            _ => None,
        };
        let word = word.ok_or_else(|| {
            self.error(format!(
                "A value of type '{}' cannot be a condition",
                value.ty
            ))
        })?;
        Ok(self.code.with(BinaryOp::Ne, word, 0))
    }

    /// Converts a value to its join with another type.
    pub fn widen(&mut self, value: &Value, joined: &Type) -> Result<Value> {
        self.convert(value, joined).ok_or_else(|| {
            self.error(format!(
                "Type mismatch: '{}' does not mix with '{joined}'",
                value.ty
            ))
        })
    }

    /// Converts a value that has been read. `None` if it does not mix with `target`.
    pub fn convert(&mut self, value: &Value, target: &Type) -> Option<Value> {
        if value.ty == *target {
            return Some(value.clone());
        }
        let converted = match (&value.ty, target) {
            (_, Type::Dynamic) => return None,
            (_, Type::Interned(_)) => Value::word(
                target.clone(),
                value.as_word().filter(|_| value.is_string())?,
            ),
            (Type::Interned(_), Type::KernelSymbol | Type::UserSymbol) => (value.origin
                == Origin::Function)
                .then(|| crate::builtins::function_symbol(self, target))??,
            (_, Type::String(size)) => {
                let (mut data, own_size) = self.text(value)?;
                if own_size > *size {
                    let src = data;
                    data = Data::Buf(self.code.fill(Shape::Text(size.saturating_sub(1)), |dst| {
                        Op::Assign { dst, src }
                    }));
                }
                Value::data(target.clone(), data)
            }
            (Type::Tuple(_), Type::Tuple(_)) | (Type::Record(_), Type::Record(_)) => {
                let parts = value.parts_in_order_of(target)?;
                let pairs = parts.iter().zip(target.parts());
                let parts: Vec<_> = pairs
                    .map(|(part, ty)| self.convert(part, ty))
                    .collect::<Option<_>>()?;
                Value::of_parts(target.clone(), &parts)
            }
            _ => match (value.as_scalar(), target.as_int()) {
                (Some((word, _)), Some(_)) if *target == Type::Bool => {
                    Value::word(Type::Bool, self.code.with(BinaryOp::Ne, word, 0))
                }
                (Some((word, from)), Some(to)) => Value::word(
                    target.clone(),
                    if to.contains(from) {
                        word
                    } else {
                        self.code.wrap(to, word)
                    },
                ),
                _ => {
                    super::inference::join(target, &value.ty)?;
                    Value {
                        ty: target.clone(),
                        ..value.clone()
                    }
                }
            },
        };
        Some(converted.pointing_into(value.space))
    }
}

impl Value {
    /// As [`Value::parts`], lined up with the parts of another tuple or record type.
    pub(super) fn parts_in_order_of(&self, other: &Type) -> Option<Vec<Value>> {
        let parts = self.parts();
        match (&self.ty, other) {
            (Type::Tuple(own), Type::Tuple(wanted)) if own.len() == wanted.len() => Some(parts),
            (Type::Record(own), Type::Record(wanted)) if own.len() == wanted.len() => {
                let position = |name| own.iter().position(|(own, _)| own == name);
                wanted
                    .iter()
                    .map(|(name, _)| Some(parts[position(name)?].clone()))
                    .collect()
            }
            _ => None,
        }
    }
}
