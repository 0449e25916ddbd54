//! Builds blocks and statements.

use super::ast::{Expr, ExprKind, Operator};
use super::{Builder, Pair, Result, Rule, parts, required};
use crate::diagnostic::Diagnostic;

impl Builder<'_> {
    pub(super) fn block(&mut self, pair: Pair) -> Result<Expr> {
        let span = self.span(&pair);
        self.nested(span, 1, |this| {
            let mut statements = Vec::new();
            let mut ends_in_value = false;
            for part in parts(pair) {
                ends_in_value = part.as_rule() != Rule::semicolon;
                if ends_in_value {
                    statements.push(this.statement(part)?);
                }
            }
            let value = statements.pop_if(|_| ends_in_value).map(Box::new);
            Ok(Expr {
                kind: ExprKind::Block { statements, value },
                span,
            })
        })
    }

    pub(super) fn conditional(&mut self, pair: Pair) -> Result<Expr> {
        let span = self.span(&pair);
        let mut inner: Vec<_> = parts(pair).collect();
        self.nested(span, inner.len() / 2, |this| {
            let has_else = inner.len() % 2 == 1;
            let mut rest = inner
                .pop_if(|_| has_else)
                .map(|part| this.block(part))
                .transpose()?;
            while let (Some(then), Some(condition)) = (inner.pop(), inner.pop()) {
                let kind = ExprKind::If {
                    condition: this.boxed(condition)?,
                    then: Some(Box::new(this.block(then)?)),
                    otherwise: rest.map(Box::new),
                };
                rest = Some(Expr { kind, span });
            }
            Ok(required(rest))
        })
    }

    fn statement(&mut self, pair: Pair) -> Result<Expr> {
        let span = self.span(&pair);
        let rule = pair.as_rule();
        let mut inner = parts(pair.clone());
        let kind = match rule {
            Rule::block => return self.block(pair),
            Rule::conditional => return self.conditional(pair),
            Rule::simple => {
                let target = self.expression(required(inner.next()))?;
                let Some(operator) = inner.next() else {
                    return Ok(target);
                };
                ExprKind::Assign {
                    target: Box::new(target),
                    operator: Operator::from_spelling(operator.as_str().trim_end_matches('=')),
                    value: self.boxed(required(inner.next()))?,
                }
            }
            Rule::declaration => {
                let name = self.name(&required(inner.next()));
                let (mut ty, mut value) = (None, None);
                for part in inner {
                    match part.as_rule() {
                        Rule::type_name => ty = Some(Box::new(self.type_name(part)?)),
                        _ => value = Some(self.boxed(part)?),
                    }
                }
                ExprKind::Let { name, ty, value }
            }
            Rule::discard => ExprKind::Discard(self.boxed(required(inner.next()))?),
            Rule::return_statement => {
                ExprKind::Return(inner.next().map(|part| self.boxed(part)).transpose()?)
            }
            Rule::break_word => ExprKind::Break,
            Rule::continue_word => ExprKind::Continue,
            Rule::while_loop | Rule::unroll => {
                let head = self.boxed(required(inner.next()))?;
                let body = Box::new(self.block(required(inner.next()))?);
                match rule {
                    Rule::unroll => ExprKind::Unroll(head, body),
                    _ => ExprKind::While(head, body),
                }
            }
            Rule::for_loop => ExprKind::For {
                name: self.name(&required(inner.next())),
                over: self.boxed(required(inner.next()))?,
                body: Box::new(self.block(required(inner.next_back()))?),
                end: inner.next().map(|part| self.boxed(part)).transpose()?,
            },
            _ => {
                return Err(Diagnostic::error(
                    span,
                    "An import must stand at the top level of a script",
                ));
            }
        };
        Ok(Expr { kind, span })
    }
}
