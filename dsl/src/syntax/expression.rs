//! Builds expressions and type names, applying precedence.

use std::iter::Peekable;
use std::rc::Rc;

use super::ast::{Expr, ExprKind, Name, Operator, TypeBase, TypeName, TypeSuffix, UnaryOperator};
use super::{Builder, Pair, Result, Rule, literal, parts, required};
use crate::diagnostic::Diagnostic;
use crate::source::Span;

type Chain<'a> = Peekable<std::vec::IntoIter<Pair<'a>>>;

impl Builder<'_> {
    pub(super) fn boxed(&mut self, pair: Pair) -> Result<Box<Expr>> {
        self.expression(pair).map(Box::new)
    }

    /// Also builds a type that stands where an expression could.
    pub(super) fn expression(&mut self, pair: Pair) -> Result<Expr> {
        let span = self.span(&pair);
        if pair.as_rule() == Rule::type_name {
            let kind = ExprKind::Type(Box::new(self.type_name(pair)?));
            return Ok(Expr { kind, span });
        }
        let mut inner: Vec<_> = parts(pair).collect();
        self.nested(span, inner.len() / 2, |this| {
            let mut rest = this.chain(required(inner.pop()))?;
            while let (Some(choice), Some(condition)) = (inner.pop(), inner.pop()) {
                let condition = Box::new(this.chain(condition)?);
                let span = condition.span.to(rest.span);
                let then = parts(choice)
                    .next()
                    .map(|part| this.boxed(part))
                    .transpose()?;
                let otherwise = Some(Box::new(rest));
                rest = Expr {
                    kind: ExprKind::If {
                        condition,
                        then,
                        otherwise,
                    },
                    span,
                };
            }
            Ok(rest)
        })
    }

    fn chain(&mut self, pair: Pair) -> Result<Expr> {
        let span = self.span(&pair);
        let inner: Vec<_> = pair.into_inner().collect();
        let operators = inner.iter().filter(|part| {
            use Rule::{cast, field, index, infix, prefix, step};
            matches!(part.as_rule(), infix | prefix | cast | field | index | step)
        });
        self.nested(span, operators.count() + 1, |this| {
            this.binary(&mut inner.into_iter().peekable(), 0)
        })
    }

    /// Joins operands while their operators bind more tightly than `floor`.
    fn binary(&mut self, chain: &mut Chain, floor: u8) -> Result<Expr> {
        let mut left = self.operand(chain)?;
        while let Some(next) = chain.peek() {
            let operator = required(Operator::from_spelling(next.as_str()));
            if operator.precedence() <= floor {
                break;
            }
            chain.next();
            let right = self.binary(chain, operator.precedence())?;
            let span = left.span.to(right.span);
            let kind = ExprKind::Binary(operator, Box::new(left), Box::new(right));
            left = Expr { kind, span };
        }
        Ok(left)
    }

    fn operand(&mut self, chain: &mut Chain) -> Result<Expr> {
        let first = required(chain.next());
        let start = self.span(&first);
        let kind = match first.as_rule() {
            Rule::prefix => {
                let operand = Box::new(self.operand(chain)?);
                let span = start.to(operand.span);
                return Ok(Expr {
                    kind: prefixed(first.as_str(), operand),
                    span,
                });
            }
            Rule::cast => {
                let target = required(parts(first).next());
                // What looked like a prefix is then the operator of a binary expression.
                let ambiguous = chain.peek().is_some_and(|next| {
                    next.as_rule() == Rule::prefix
                        && Operator::from_spelling(next.as_str()).is_some()
                });
                if ambiguous && target.as_rule() == Rule::name && !self.names_type(target.as_str())
                {
                    return Ok(Expr {
                        span: start,
                        ..Expr::from_name(self.name(&target))
                    });
                }
                let target = Box::new(self.type_name(target)?);
                let operand = Box::new(self.operand(chain)?);
                let span = start.to(operand.span);
                return Ok(Expr {
                    kind: ExprKind::Cast(target, operand),
                    span,
                });
            }
            _ => self.primary(first)?,
        };
        let mut operand = Expr { kind, span: start };
        while let Some(suffix) = chain.next_if(|next| next.as_rule() != Rule::infix) {
            let span = start.to(self.span(&suffix));
            let target = Box::new(operand);
            let kind = match suffix.as_rule() {
                Rule::field => ExprKind::Field(target, self.name(&required(parts(suffix).next()))),
                Rule::index => ExprKind::Index(target, self.boxed(required(parts(suffix).next()))?),
                _ => stepped(suffix.as_str(), target, false),
            };
            operand = Expr { kind, span };
        }
        Ok(operand)
    }

    /// As in bpftrace, a macro's parameter counts as a type here.
    fn names_type(&self, name: &str) -> bool {
        self.parameters
            .iter()
            .any(|parameter| &*parameter.text == name)
            || (self.is_type)(name)
    }

    fn primary(&mut self, pair: Pair) -> Result<ExprKind> {
        let span = self.span(&pair);
        let text = pair.as_str();
        let mut inner = parts(pair.clone());
        Ok(match pair.as_rule() {
            Rule::integer => ExprKind::Integer(
                literal::parse_integer(text).map_err(|message| Diagnostic::error(span, message))?,
            ),
            Rule::string => ExprKind::String(self.bytes(&pair)?),
            Rule::character => match self.bytes(&pair)?[..] {
                [byte] => ExprKind::Integer(byte.into()),
                _ => {
                    return Err(Diagnostic::error(
                        span,
                        "Write strings between double quotes",
                    ));
                }
            },
            Rule::boolean => ExprKind::Bool(text == "true"),
            Rule::positional if text == "$#" => ExprKind::PositionalCount,
            Rule::positional => match text[1..].parse() {
                Ok(number @ 1..) => ExprKind::Positional(number),
                _ => {
                    return Err(Diagnostic::error(
                        span,
                        format!("{text} is not a valid parameter: they start at $1"),
                    ));
                }
            },
            Rule::variable => ExprKind::Variable(text.into()),
            Rule::name => Expr::from_name(self.name(&pair)).kind,
            Rule::map => {
                let name = self.name(&required(inner.next()));
                let mut keys = self.expressions(inner)?;
                let key = match &keys[..] {
                    [first, .., last] => Some(Expr {
                        span: first.span.to(last.span),
                        kind: ExprKind::Tuple(keys),
                    }),
                    _ => keys.pop(),
                };
                ExprKind::Map {
                    name,
                    key: key.map(Box::new),
                }
            }
            Rule::call => {
                let name = self.name(&required(inner.next()));
                let arguments = inner
                    .next()
                    .map(|list| self.expressions(parts(list)))
                    .transpose()?;
                let arguments = arguments.map(|list| list.into_iter().map(Rc::new).collect());
                ExprKind::Call { name, arguments }
            }
            Rule::parenthesised => self.parenthesised(pair)?,
            Rule::block => self.block(pair)?.kind,
            Rule::conditional => self.conditional(pair)?.kind,
            Rule::size_of => ExprKind::SizeOf(self.boxed(required(inner.next()))?),
            Rule::type_info => ExprKind::TypeInfo(self.boxed(required(inner.next()))?),
            Rule::offset_of => {
                let subject = self.boxed(required(inner.next()))?;
                ExprKind::OffsetOf(subject, inner.map(|part| self.name(&part)).collect())
            }
            rule => unreachable!("{rule:?} is not a primary"),
        })
    }

    fn parenthesised(&mut self, pair: Pair) -> Result<ExprKind> {
        let has_comma = pair
            .clone()
            .into_inner()
            .any(|part| part.as_rule() == Rule::comma);
        let mut inner = parts(pair).peekable();
        let mut fields = Vec::new();
        while let Some(name) = inner.next_if(|part| part.as_rule() == Rule::name) {
            fields.push((self.name(&name), self.expression(required(inner.next()))?));
        }
        if !fields.is_empty() {
            return Ok(ExprKind::Record(fields));
        }
        let mut elements = self.expressions(inner)?;
        Ok(match elements.pop_if(|_| !has_comma) {
            Some(only) => only.kind,
            None => ExprKind::Tuple(elements),
        })
    }

    fn expressions<'p>(&mut self, pairs: impl Iterator<Item = Pair<'p>>) -> Result<Vec<Expr>> {
        pairs.map(|pair| self.expression(pair)).collect()
    }

    /// Also takes a bare name.
    pub(super) fn type_name(&mut self, pair: Pair) -> Result<TypeName> {
        let span = self.span(&pair);
        if pair.as_rule() == Rule::name {
            return Ok(TypeName {
                base: TypeBase::Named(self.name(&pair)),
                suffixes: Vec::new(),
                span,
            });
        }
        let inner: Vec<_> = parts(pair).collect();
        self.nested(span, inner.len(), |this| {
            let mut inner = inner.into_iter();
            let base = this.type_base(required(inner.next()), span)?;
            let suffixes = inner
                .map(|suffix| this.type_suffix(suffix))
                .collect::<Result<_>>()?;
            Ok(TypeName {
                base,
                suffixes,
                span,
            })
        })
    }

    fn type_base(&mut self, pair: Pair, span: Span) -> Result<TypeBase> {
        Ok(match pair.as_rule() {
            Rule::type_of => TypeBase::Of(self.expression(required(parts(pair).next()))?),
            Rule::name => TypeBase::Named(self.name(&pair)),
            _ => {
                let words: Vec<_> = parts(pair).map(|word| word.as_str()).collect();
                TypeBase::Named(Name {
                    text: words.join(" ").into(),
                    span,
                })
            }
        })
    }

    fn type_suffix(&mut self, pair: Pair) -> Result<TypeSuffix> {
        if pair.as_rule() == Rule::star {
            return Ok(TypeSuffix::Pointer);
        }
        let length = parts(pair).next().map(|length| {
            let span = self.span(&length);
            self.primary(length).map(|kind| Expr { kind, span })
        });
        Ok(TypeSuffix::Array(length.transpose()?))
    }

    pub(super) fn bytes(&self, quoted: &Pair) -> Result<Vec<u8>> {
        literal::unescape(quoted.as_str())
            .map_err(|message| Diagnostic::error(self.span(quoted), message))
    }
}

fn prefixed(spelling: &str, operand: Box<Expr>) -> ExprKind {
    let operator = match spelling {
        "++" | "--" => return stepped(spelling, operand, true),
        "+" => return operand.kind,
        "-" => UnaryOperator::Negate,
        "!" => UnaryOperator::Not,
        "~" => UnaryOperator::Complement,
        "*" => UnaryOperator::Dereference,
        "&" => UnaryOperator::AddressOf,
        _ => UnaryOperator::Comptime,
    };
    ExprKind::Unary(operator, operand)
}

fn stepped(spelling: &str, target: Box<Expr>, prefix: bool) -> ExprKind {
    let operator = if spelling == "++" {
        Operator::Add
    } else {
        Operator::Subtract
    };
    ExprKind::Step {
        target,
        operator,
        prefix,
    }
}
