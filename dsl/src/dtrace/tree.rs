//! D's syntax tree.

use std::rc::Rc;

use super::description::{Description, covers};
use crate::source::Span;
use crate::syntax::ast::{Name, Operator, UnaryOperator};

pub struct Clause {
    pub descriptions: Vec<Description>,
    pub predicate: Option<Node>,
    pub statements: Vec<Statement>,
    /// Which of the program's texts it is in.
    pub piece: usize,
    /// Whether it reads `args[]`.
    pub has_typed_arguments: bool,
}

impl Clause {
    pub fn may_read_kernel_arguments(&self) -> bool {
        let is_fbt = |description: &Description| covers(&description.parts.provider, "fbt");
        self.has_typed_arguments && self.descriptions.iter().any(is_fbt)
    }
}

pub enum Statement {
    Expression(Node),
    If(Node, Vec<Statement>, Vec<Statement>),
}

impl Statement {
    /// Before D had `if`, programs wrote `condition ? action() : 1;`.
    pub fn of(node: Node) -> Self {
        let branch = |side: &Node| Vec::from_iter(side.acts().then(|| Self::of(side.clone())));
        match &*node.kind {
            Kind::Choice(condition, then, otherwise) if node.acts() => {
                Self::If(condition.clone(), branch(then), branch(otherwise))
            }
            _ => Self::Expression(node),
        }
    }
}

#[derive(Clone)]
pub struct Node {
    pub kind: Rc<Kind>,
    pub span: Span,
}

#[rustfmt::skip]
pub enum Kind {
    Integer(u64),
    String(Vec<u8>),
    /// Also the built-in variables and constants, as globals.
    Variable(Variable),
    /// With its `@`, and its keys.
    Aggregation(Rc<str>, Vec<Node>),
    /// `` `name ``.
    KernelSymbol(Rc<str>),
    Call(Name, Vec<Node>),
    Index(Node, Vec<Node>),
    Member(Node, Name),
    Unary(UnaryOperator, Node),
    Binary(Operator, Node, Node),
    Step { target: Node, operator: Operator, prefix: bool },
    Assign { target: Node, operator: Option<Operator>, value: Node },
    Choice(Node, Node, Node),
    Sequence(Node, Node),
    Cast(TypeName, Node),
    SizeOf(Node),
    SizeOfType(TypeName),
    OffsetOf(TypeName, Name),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Variable {
    pub scope: Scope,
    pub name: Rc<str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scope {
    Global,
    /// `self->`.
    Thread,
    /// `this->`: shared by the clauses that one firing runs.
    Firing,
}

#[derive(Clone)]
pub struct TypeName {
    /// `unsigned long`, `struct file`, `string`.
    pub base: Name,
    pub pointers: usize,
}

impl Node {
    pub fn new(kind: Kind, span: Span) -> Self {
        let kind = Rc::new(kind);
        Self { kind, span }
    }

    /// The name, if this is a name with no `self->` or `this->`.
    pub fn as_global(&self) -> Option<&str> {
        match &*self.kind {
            Kind::Variable(variable) if variable.scope == Scope::Global => Some(&variable.name),
            _ => None,
        }
    }

    /// The number, if this is a literal or arithmetic on literals.
    pub fn as_number(&self) -> Option<i64> {
        match &*self.kind {
            Kind::Integer(number) => Some(*number as i64),
            Kind::Unary(UnaryOperator::Negate, operand) => operand.as_number()?.checked_neg(),
            Kind::Binary(operator, left, right) => {
                let (left, right) = (left.as_number()?, right.as_number()?);
                match operator {
                    Operator::Add => left.checked_add(right),
                    Operator::Subtract => left.checked_sub(right),
                    Operator::Multiply => left.checked_mul(right),
                    Operator::Divide => left.checked_div(right),
                    Operator::ShiftLeft => left.checked_shl(right.try_into().ok()?),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn acts(&self) -> bool {
        match &*self.kind {
            Kind::Assign { .. } | Kind::Step { .. } => true,
            Kind::Call(name, _) => {
                super::lower::is_action(&name.text) || name.text.ends_with("stack")
            }
            Kind::Choice(_, first, second) | Kind::Sequence(first, second) => {
                first.acts() || second.acts()
            }
            _ => false,
        }
    }

    pub fn is_zero(&self) -> bool {
        matches!(*self.kind, Kind::Integer(0))
    }
}

impl std::fmt::Display for Variable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let prefix = match self.scope {
            Scope::Global => "",
            Scope::Thread => "self->",
            Scope::Firing => "this->",
        };
        write!(f, "{prefix}{}", self.name)
    }
}
