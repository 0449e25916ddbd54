//! Constant expressions, with C's conversions.

use super::Parser;
use super::literal::Number;
use crate::c::Result;
use crate::c::macros::Expander;
use crate::c::token::Kind;
use crate::ir::BinaryOp;
use crate::types::{Int, Type};

/// From the loosest to the tightest.
const LEVELS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

/// Whether an operand's value matters. In `0 && 1 / 0` the division is no error.
type Live = bool;

impl Parser<'_> {
    /// An expression in a declaration, where the common constants are not yet expanded.
    pub fn constant(&mut self) -> Result<Number> {
        let start = self.next;
        while !matches!(
            self.text(0),
            "" | "," | ";" | ")" | "]" | "}" | "__attribute__" | "__packed"
        ) {
            self.skip()?;
        }
        if self.next == start {
            return Err(self.expected("an expression"));
        }
        // Nested expressions are copied at each level.
        let cost = self.depth * (self.next - start) / 16;
        self.definitions.budget.spend(cost, &self.tokens[start])?;
        let find = |name: &str| match self.unfinished.contains_key(name) {
            true => None,
            false => self.definitions.common_macro(name),
        };
        let tokens = self.tokens[start..self.next].to_vec();
        let tokens = Expander::new(&find, &self.definitions.budget).expand(tokens)?;
        let outer = (
            std::mem::replace(&mut self.tokens, tokens),
            std::mem::take(&mut self.next),
        );
        let number = self.whole_expression();
        (self.tokens, self.next) = outer;
        number
    }

    /// A constant that is not negative.
    pub fn count(&mut self, what: &str) -> Result<u64> {
        let start = self.next;
        let value = self.constant()?.value();
        u64::try_from(value)
            .map_err(|_| self.tokens[start].error(format!("{what} cannot be negative")))
    }

    pub fn whole_expression(&mut self) -> Result<Number> {
        let number = self.choice(true)?;
        match self.peek() {
            Some(_) => Err(self.expected("an operator")),
            None => Ok(number),
        }
    }

    fn choice(&mut self, live: Live) -> Result<Number> {
        let condition = self.binary(0, live)?;
        if !self.take("?") {
            return Ok(condition);
        }
        let holds = condition.word != 0;
        let first = self.nested(|parser| parser.choice(live && holds))?;
        self.expect(":")?;
        let second = self.nested(|parser| parser.choice(live && !holds))?;
        let chosen = if holds { first } else { second };
        Ok(Number::new(
            chosen.word,
            self.common_type(first.int, second.int),
        ))
    }

    fn binary(&mut self, loosest: usize, live: Live) -> Result<Number> {
        let mut left = self.nested(|parser| parser.unary(live))?;
        while let Some(level) = LEVELS
            .iter()
            .position(|level| level.contains(&self.text(0)))
            && level >= loosest
        {
            let operator = self.tokens[self.next].clone();
            self.next += 1;
            let decided = operator.is(if left.word == 0 { "&&" } else { "||" });
            let right = self.binary(level + 1, live && !decided)?;
            if live && right.word == 0 && (operator.is("/") || operator.is("%")) {
                return Err(operator.error("Division by zero"));
            }
            left = self.apply(&operator.text, left, right);
        }
        Ok(left)
    }

    fn apply(&self, operator: &str, left: Number, right: Number) -> Number {
        let is_shift = matches!(operator, "<<" | ">>");
        let int = self.common_type(left.int, if is_shift { left.int } else { right.int });
        let signed = int.signed;
        let (left, right) = (int.wrap(left.word), int.wrap(right.word));
        let truth = |op: BinaryOp, left, right| self.truth(op.apply(left, right) != 0);
        let op = match operator {
            "||" => return self.truth(left != 0 || right != 0),
            "&&" => return self.truth(left != 0 && right != 0),
            "==" => return truth(BinaryOp::Eq, left, right),
            "!=" => return truth(BinaryOp::Ne, left, right),
            "<" => return truth(BinaryOp::Lt { signed }, left, right),
            ">" => return truth(BinaryOp::Lt { signed }, right, left),
            "<=" => return truth(BinaryOp::Le { signed }, left, right),
            ">=" => return truth(BinaryOp::Le { signed }, right, left),
            "|" => BinaryOp::Or,
            "^" => BinaryOp::Xor,
            "&" => BinaryOp::And,
            "<<" => BinaryOp::Shl,
            ">>" => BinaryOp::Shr { signed },
            "+" => BinaryOp::Add,
            "-" => BinaryOp::Sub,
            "*" => BinaryOp::Mul,
            "/" => BinaryOp::Div { signed },
            _ => BinaryOp::Rem { signed },
        };
        Number::new(op.apply(left, right), int)
    }

    fn truth(&self, holds: bool) -> Number {
        Number::new(holds.into(), Int::new(self.narrowest, true))
    }

    /// The usual arithmetic conversions.
    fn common_type(&self, left: Int, right: Int) -> Int {
        let bytes = left.bytes.max(right.bytes).max(self.narrowest);
        Int::new(
            bytes,
            [left, right]
                .iter()
                .all(|int| int.signed || int.bytes < bytes),
        )
    }

    fn unary(&mut self, live: Live) -> Result<Number> {
        let token = self
            .peek()
            .cloned()
            .ok_or_else(|| self.expected("an expression"))?;
        self.next += 1;
        let operand = |parser: &mut Self| parser.nested(|parser| parser.unary(live));
        let unreadable = || token.error(format!("Cannot read {} as an integer", token.text));
        match (token.kind, &*token.text) {
            (Kind::Number, text) => {
                Number::from_digits(text, self.narrowest).ok_or_else(unreadable)
            }
            (Kind::Character, text) => Number::from_character(text).ok_or_else(unreadable),
            (_, operator @ ("+" | "-" | "~" | "!")) => {
                let Number { word, int } = operand(self)?;
                let int = self.common_type(int, int);
                Ok(match operator {
                    "+" => Number::new(word, int),
                    "-" => Number::new(word.wrapping_neg(), int),
                    "~" => Number::new(!word, int),
                    _ => self.truth(word == 0),
                })
            }
            (_, "(") if self.at_type() => {
                let ty = self.complete_type_name()?.ty;
                self.expect(")")?;
                let word = operand(self)?.word;
                let word = if ty == Type::Bool {
                    (word != 0).into()
                } else {
                    word
                };
                let int = ty
                    .as_int()
                    .ok_or_else(|| token.error(format!("Cannot cast to {ty}")))?;
                Ok(Number::new(word, int))
            }
            (_, "(") => {
                let inside = self.choice(live)?;
                self.expect(")").map(|()| inside)
            }
            (_, "sizeof" | "_Alignof" | "__alignof" | "__alignof__") => {
                self.expect("(")?;
                let ty = match self.at_type() {
                    true => self.complete_type_name()?,
                    false => Type::Int(self.choice(false)?.int).into(),
                };
                self.expect(")")?;
                let bytes = if token.is("sizeof") {
                    ty.ty.size()
                } else {
                    ty.alignment
                };
                Ok(Number::new(bytes.into(), Int::U64))
            }
            (_, "offsetof" | "__builtin_offsetof") => self.offset_of(),
            (Kind::Name, name) => {
                let found = self
                    .own_enumerator(name)
                    .or_else(|| self.kernel_enumerator(name));
                found.ok_or_else(|| token.error(format!("Unknown constant '{name}'")))
            }
            _ => {
                self.next -= 1;
                Err(self.expected("an expression"))
            }
        }
    }

    fn offset_of(&mut self) -> Result<Number> {
        self.expect("(")?;
        let mut ty = self.complete_type_name()?.ty;
        let mut offset = 0;
        self.expect(",")?;
        loop {
            let fields = match &ty {
                Type::Struct(definition) => &definition.fields[..],
                _ => &[],
            };
            let field = fields.iter().find(|field| self.at(&field.name));
            let field = field
                .ok_or_else(|| self.expected(&format!("a field of {ty}")))?
                .clone();
            (offset, ty) = (offset + u64::from(field.offset), field.ty);
            self.next += 1;
            if !self.take(".") {
                return self.expect(")").map(|()| Number::new(offset, Int::U64));
            }
        }
    }

    pub fn own_enumerator(&self, name: &str) -> Option<Number> {
        self.unfinished.get(name).copied().or_else(|| {
            let (definition, word) = self.definitions.enumerators.get(name)?;
            Some(Number::narrowest(definition.int.number(*word)))
        })
    }

    fn kernel_enumerator(&self, name: &str) -> Option<Number> {
        let definition = self.host.find_enumerator(name)?;
        let (_, word) = definition
            .variants
            .iter()
            .find(|(variant, _)| variant == name)?;
        Some(Number::narrowest(definition.int.number(*word)))
    }
}
