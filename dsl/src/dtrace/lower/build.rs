//! Short ways to make the syntax tree of sonde's language.

use std::rc::Rc;

use crate::source::Span;
use crate::syntax::ast::{
    Expr, ExprKind, Name, Operator, TypeBase, TypeName, TypeSuffix, UnaryOperator,
};

/// Makes expressions that errors place at one span of the D text.
#[derive(Clone, Copy)]
pub struct At(pub Span);

impl At {
    pub fn expr(self, kind: ExprKind) -> Expr {
        Expr { kind, span: self.0 }
    }

    pub fn name(self, text: &str) -> Name {
        Name {
            text: text.into(),
            span: self.0,
        }
    }

    pub fn integer(self, number: i64) -> Expr {
        let magnitude = self.expr(ExprKind::Integer(number.unsigned_abs()));
        match number {
            0.. => magnitude,
            _ => self.unary(UnaryOperator::Negate, magnitude),
        }
    }

    pub fn string(self, text: impl Into<Vec<u8>>) -> Expr {
        self.expr(ExprKind::String(text.into()))
    }

    pub fn variable(self, name: &str) -> Expr {
        self.expr(ExprKind::Variable(name.into()))
    }

    pub fn map(self, name: &str, mut keys: Vec<Expr>) -> Expr {
        let key = match keys.len() {
            0 | 1 => keys.pop(),
            _ => Some(self.expr(ExprKind::Tuple(keys))),
        };
        self.expr(ExprKind::Map {
            name: self.name(name),
            key: key.map(Box::new),
        })
    }

    pub fn word(self, name: &str) -> Expr {
        Expr::from_name(self.name(name))
    }

    pub fn call(self, name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
        self.expr(ExprKind::Call {
            name: self.name(name),
            arguments: Some(arguments.into_iter().map(Rc::new).collect()),
        })
    }

    pub fn field(self, owner: Expr, name: &str) -> Expr {
        self.expr(ExprKind::Field(owner.into(), self.name(name)))
    }

    pub fn unary(self, operator: UnaryOperator, operand: Expr) -> Expr {
        self.expr(ExprKind::Unary(operator, operand.into()))
    }

    pub fn binary(self, left: Expr, operator: Operator, right: Expr) -> Expr {
        self.expr(ExprKind::Binary(operator, left.into(), right.into()))
    }

    pub fn type_name(self, base: Name, pointers: usize) -> Box<TypeName> {
        Box::new(TypeName {
            base: TypeBase::Named(base),
            suffixes: (0..pointers).map(|_| TypeSuffix::Pointer).collect(),
            span: self.0,
        })
    }

    pub fn cast(self, ty: &str, operand: Expr) -> Expr {
        self.expr(ExprKind::Cast(
            self.type_name(self.name(ty), 0),
            operand.into(),
        ))
    }

    pub fn assign(self, target: Expr, operator: Option<Operator>, value: Expr) -> Expr {
        self.expr(ExprKind::Assign {
            target: target.into(),
            operator,
            value: value.into(),
        })
    }

    pub fn declare(self, name: &str, value: Option<Expr>) -> Expr {
        self.expr(ExprKind::Let {
            name: self.name(name),
            ty: None,
            value: value.map(Box::new),
        })
    }

    pub fn choose(self, condition: Expr, then: Expr, otherwise: Option<Expr>) -> Expr {
        self.expr(ExprKind::If {
            condition: condition.into(),
            then: Some(then.into()),
            otherwise: otherwise.map(Box::new),
        })
    }

    pub fn block(self, statements: Vec<Expr>, value: Option<Expr>) -> Expr {
        self.expr(ExprKind::Block {
            statements,
            value: value.map(Box::new),
        })
    }
}
