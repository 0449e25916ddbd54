//! D's expressions: those of C, with aggregations, keys, scopes and macro variables.

use super::{Parser, Result};
use crate::c::token::{self, Token};
use crate::diagnostic::Diagnostic;
use crate::dtrace::tree::{Kind, Node, Scope, Variable};
use crate::source::Span;
use crate::syntax::ast::{Name, Operator, UnaryOperator};
use crate::syntax::literal::{parse_integer, parse_signed, unescape};

/// Nodes in a program, with its inlines expanded.
const MOST_NODES: usize = 1_000_000;

impl Parser<'_> {
    fn node(&mut self, kind: Kind, start: Span) -> Node {
        self.size += 1;
        Node::new(kind, self.since(start))
    }

    pub(super) fn expression(&mut self) -> Result<Node> {
        self.nested(0, |this| {
            let mut left = this.assignment()?;
            while this.take(",") {
                this.descend(1)?;
                let (start, right) = (left.span, this.assignment()?);
                left = this.node(Kind::Sequence(left, right), start);
            }
            Ok(left)
        })
    }

    fn assignment(&mut self) -> Result<Node> {
        let target = self.nested(1, Self::choice)?;
        let spelling = self
            .tokens
            .first()
            .and_then(|next| next.text.strip_suffix('='));
        let operator = match spelling.map(|text| (text, Operator::from_spelling(text))) {
            Some(("", _)) => None,
            Some((_, Some(operator))) if !operator.compares() => Some(operator),
            _ => return Ok(target),
        };
        self.advance();
        self.note_assigned(&target);
        let (start, value) = (target.span, self.nested(1, Self::assignment)?);
        let kind = Kind::Assign {
            target,
            operator,
            value,
        };
        Ok(self.node(kind, start))
    }

    fn note_assigned(&mut self, target: &Node) {
        match &*target.kind {
            Kind::Variable(variable) => _ = self.program.assigned.insert(variable.clone()),
            Kind::Index(array, _) => {
                if let Kind::Variable(variable) = &*array.kind
                    && variable.scope != Scope::Firing
                {
                    self.program.assigned.insert(variable.clone());
                    self.program.arrays.insert(variable.clone());
                }
            }
            _ => {}
        }
    }

    fn choice(&mut self) -> Result<Node> {
        let condition = self.binary(0)?;
        if !self.take("?") {
            return Ok(condition);
        }
        let then = self.expression()?;
        self.expect(":")?;
        let (start, otherwise) = (condition.span, self.nested(1, Self::choice)?);
        Ok(self.node(Kind::Choice(condition, then, otherwise), start))
    }

    /// The next operator and how tightly it binds. `None` stands for `^^`, between `||` and `&&`.
    fn infix(&self) -> Option<(Option<Operator>, u8)> {
        let (first, rest) = self.tokens.split_first()?;
        let operator = Operator::from_spelling(&first.text)?;
        match (operator, rest.first()) {
            (Operator::BitXor, Some(next)) if next.is("^") && !next.after_space => Some((None, 3)),
            // This one ends a predicate.
            (Operator::Divide, next) if next.is_none_or(|next| next.is("{")) => None,
            _ => Some((Some(operator), 2 * operator.precedence())),
        }
    }

    fn binary(&mut self, looser: u8) -> Result<Node> {
        let mut left = self.unary()?;
        while let Some((operator, binding)) = self.infix().filter(|(_, own)| *own > looser) {
            self.advance();
            if operator.is_none() {
                self.advance();
            }
            self.descend(1)?;
            let (start, right) = (left.span, self.nested(0, |this| this.binary(binding))?);
            let mut not = |side: Node| self.node(Kind::Unary(UnaryOperator::Not, side), start);
            let kind = match operator {
                Some(operator) => Kind::Binary(operator, left, right),
                None => Kind::Binary(Operator::NotEqual, not(left), not(right)),
            };
            left = self.node(kind, start);
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Node> {
        let first = self.tokens.first();
        let first = first.ok_or_else(|| self.unexpected("an expression"))?;
        let operand = |this: &mut Self| this.nested(1, Self::unary);
        let prefixed = |this: &mut Self| {
            this.advance();
            operand(this)
        };
        let kind = match &*first.text {
            "+" => return prefixed(self),
            "-" => Kind::Unary(UnaryOperator::Negate, prefixed(self)?),
            "!" => Kind::Unary(UnaryOperator::Not, prefixed(self)?),
            "~" => Kind::Unary(UnaryOperator::Complement, prefixed(self)?),
            "*" => Kind::Unary(UnaryOperator::Dereference, prefixed(self)?),
            "&" => Kind::Unary(UnaryOperator::AddressOf, prefixed(self)?),
            "++" | "--" => {
                let target = prefixed(self)?;
                self.step(first, target, true)
            }
            "stringof" if !self.is_at(1, "(") => Kind::Call(self.name()?, vec![operand(self)?]),
            "sizeof" => {
                self.advance();
                if self.is_at_type_in_parentheses() {
                    self.advance();
                    let ty = self.type_name()?;
                    self.expect(")")?;
                    Kind::SizeOfType(ty)
                } else {
                    Kind::SizeOf(operand(self)?)
                }
            }
            "(" if self.is_at_type_in_parentheses() => {
                self.advance();
                let ty = self.type_name()?;
                self.expect(")")?;
                Kind::Cast(ty, operand(self)?)
            }
            _ => return self.nested(0, Self::postfix),
        };
        Ok(self.node(kind, first.span))
    }

    fn step(&mut self, token: &Token, target: Node, prefix: bool) -> Kind {
        self.note_assigned(&target);
        Kind::Step {
            operator: if token.is("++") {
                Operator::Add
            } else {
                Operator::Subtract
            },
            target,
            prefix,
        }
    }

    fn postfix(&mut self) -> Result<Node> {
        let start = self.tokens[0].span;
        let mut node = self.primary()?;
        loop {
            let kind = if self.take("[") {
                self.has_typed_arguments |= node.as_global() == Some("args");
                Kind::Index(node, self.list("]")?)
            } else if self.take(".") || self.take("->") {
                Kind::Member(node, self.name()?)
            } else if self.is("++") || self.is("--") {
                let token = self.advance();
                self.step(token, node, false)
            } else {
                return Ok(node);
            };
            self.descend(1)?;
            node = self.node(kind, start);
        }
    }

    /// Expressions up to `end`.
    fn list(&mut self, end: &str) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        while !self.take(end) {
            if !nodes.is_empty() && !self.take(",") {
                return Err(self.unexpected(&format!("',' or '{end}'")));
            }
            nodes.push(self.assignment()?);
        }
        Ok(nodes)
    }

    fn primary(&mut self) -> Result<Node> {
        let first = &self.tokens[0];
        let (text, span) = (&*first.text, first.span);
        let kind = match first.kind {
            token::Kind::Number if text.contains('.') => {
                return Err(first.error("D has no floating-point arithmetic"));
            }
            token::Kind::Number => {
                Kind::Integer(parse_integer(&self.advance().text).map_err(|why| first.error(why))?)
            }
            token::Kind::Character => {
                let bytes = self.quoted()?;
                Kind::Integer(
                    bytes
                        .iter()
                        .fold(0, |word, &byte| word << 8 | u64::from(byte)),
                )
            }
            token::Kind::String => {
                let mut bytes = Vec::new();
                while self
                    .tokens
                    .first()
                    .is_some_and(|next| next.kind == first.kind)
                {
                    bytes.extend(self.quoted()?);
                }
                Kind::String(bytes)
            }
            _ if text.starts_with('$') => self.macro_value()?,
            _ if text.starts_with('@') => {
                self.advance();
                let keys = self.take("[").then(|| self.list("]")).transpose()?;
                Kind::Aggregation(text.into(), keys.unwrap_or_default())
            }
            _ if self.take("(") => {
                let inner = self.expression()?;
                return self.expect(")").map(|()| inner);
            }
            _ if self.take("`") => Kind::KernelSymbol(self.name()?.text),
            token::Kind::Name => {
                let name = self.name()?;
                return self.named(name);
            }
            token::Kind::Punctuation => return Err(self.unexpected("an expression")),
        };
        Ok(self.node(kind, span))
    }

    fn named(&mut self, name: Name) -> Result<Node> {
        let span = name.span;
        let variable = |scope, name: Name| {
            Kind::Variable(Variable {
                scope,
                name: name.text,
            })
        };
        let kind = match &*name.text {
            "NULL" => Kind::Integer(0),
            "self" | "this" => {
                let scope = if &*name.text == "self" {
                    Scope::Thread
                } else {
                    Scope::Firing
                };
                self.expect("->")?;
                variable(scope, self.name()?)
            }
            "offsetof" => {
                self.expect("(")?;
                let ty = self.type_name()?;
                self.expect(",")?;
                let member = self.name()?;
                self.expect(")")?;
                Kind::OffsetOf(ty, member)
            }
            "xlate" => return Err(Diagnostic::error(span, "A program cannot use translators")),
            _ if self.take("`") => Kind::KernelSymbol(self.name()?.text),
            _ if self.take("(") => Kind::Call(name, self.list(")")?),
            text if self.program.inlines.contains_key(text) => {
                let (value, depth, size) = self.program.inlines[text].clone();
                self.size += size;
                if self.size > MOST_NODES {
                    let message = format!("The inlines expand to over {MOST_NODES} expressions");
                    return Err(Diagnostic::error(span, message));
                }
                return self.nested(depth, |_| Ok(Node { span, ..value }));
            }
            _ => variable(Scope::Global, name),
        };
        Ok(self.node(kind, span))
    }

    fn quoted(&mut self) -> Result<Vec<u8>> {
        let token = self.advance();
        let text = token.text.trim_start_matches('L');
        if text.len() < 2 || !text.ends_with(&text[..1]) {
            return Err(token.error("This quote is not closed on its line"));
        }
        unescape(text).map_err(|why| token.error(why))
    }

    /// `$1` is a number if it reads as one, and `$$1` is always a string.
    fn macro_value(&mut self) -> Result<Kind> {
        let token = self.advance();
        let text = self.macro_variable(token.text.trim_start_matches('$'), token.span)?;
        let unquoted = text
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'));
        Ok(
            match parse_signed(if text.is_empty() { "0" } else { &text }) {
                _ if token.text.starts_with("$$") => Kind::String(text.into()),
                Some(number @ 0..) => Kind::Integer(number as u64),
                Some(number) => {
                    let magnitude = self.node(Kind::Integer(-number as u64), token.span);
                    Kind::Unary(UnaryOperator::Negate, magnitude)
                }
                None => Kind::String(unquoted.unwrap_or(&text).into()),
            },
        )
    }
}
