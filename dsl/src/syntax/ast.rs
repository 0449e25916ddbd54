//! The syntax tree.

use std::rc::Rc;

use crate::source::Span;

#[derive(Debug, Clone)]
pub struct Name {
    /// With its `$` or `@`.
    pub text: Rc<str>,
    pub span: Span,
}

impl Name {
    /// `$` for a variable, `@` for a map.
    pub fn sigil(&self) -> Option<char> {
        self.text
            .chars()
            .next()
            .filter(|first| matches!(first, '$' | '@'))
    }
}

#[derive(Debug)]
pub enum Item {
    Config(Span, Vec<Setting>),
    Import(Name),
    MapDeclaration(MapDeclaration),
    Macro(Rc<Macro>),
    Probe(Rc<Probe>),
}

#[derive(Debug)]
pub struct Setting {
    pub name: Rc<str>,
    pub value: String,
    pub span: Span,
}

#[derive(Debug)]
pub struct MapDeclaration {
    pub name: Name,
    pub kind: Name,
    pub most_keys: Expr,
}

#[derive(Debug)]
pub struct Macro {
    pub name: Name,
    pub parameters: Vec<Name>,
    /// Present for a function, which `fn` defines.
    pub signature: Option<Signature>,
    pub body: Expr,
}

#[derive(Debug)]
pub struct Signature {
    pub parameters: Vec<TypeName>,
    pub result: Option<TypeName>,
}

#[derive(Debug)]
pub struct Probe {
    pub patterns: Vec<Name>,
    pub predicate: Option<Expr>,
    pub body: Expr,
}

#[derive(Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

/// Statements are expressions with no value.
#[derive(Debug)]
#[rustfmt::skip]
pub enum ExprKind {
    Integer(u64),
    Bool(bool),
    String(Vec<u8>),
    /// `$1`; counted from 1.
    Positional(usize),
    /// `$#`.
    PositionalCount,
    Variable(Rc<str>),
    /// Several keys are one tuple.
    Map { name: Name, key: Option<Box<Expr>> },
    /// A bare name has no `arguments`.
    Call { name: Name, arguments: Option<Vec<Rc<Expr>>> },
    Tuple(Vec<Expr>),
    Record(Vec<(Name, Expr)>),
    Field(Box<Expr>, Name),
    Index(Box<Expr>, Box<Expr>),
    Unary(UnaryOperator, Box<Expr>),
    Binary(Operator, Box<Expr>, Box<Expr>),
    /// `++` and `--`.
    Step { target: Box<Expr>, operator: Operator, prefix: bool },
    Cast(Box<TypeName>, Box<Expr>),
    /// A type where an expression could stand: in `sizeof` and the like, or passed to a macro.
    Type(Box<TypeName>),
    SizeOf(Box<Expr>),
    OffsetOf(Box<Expr>, Vec<Name>),
    TypeInfo(Box<Expr>),
    /// `a ?: b` has no `then`.
    If { condition: Box<Expr>, then: Option<Box<Expr>>, otherwise: Option<Box<Expr>> },
    Block { statements: Vec<Expr>, value: Option<Box<Expr>> },
    Let { name: Name, ty: Option<Box<TypeName>>, value: Option<Box<Expr>> },
    Assign { target: Box<Expr>, operator: Option<Operator>, value: Box<Expr> },
    /// `_ = value`.
    Discard(Box<Expr>),
    While(Box<Expr>, Box<Expr>),
    Unroll(Box<Expr>, Box<Expr>),
    /// Over the map `over`, or the range from `over` to `end`.
    For { name: Name, over: Box<Expr>, end: Option<Box<Expr>>, body: Box<Expr> },
    Break,
    Continue,
    Return(Option<Box<Expr>>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UnaryOperator {
    Negate,
    Not,
    Complement,
    Dereference,
    AddressOf,
    Comptime,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Or,
    And,
    BitOr,
    BitXor,
    BitAnd,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    ShiftLeft,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// Each operator's spelling and precedence.
const OPERATORS: [(Operator, &str, u8); 18] = [
    (Operator::Or, "||", 1),
    (Operator::And, "&&", 2),
    (Operator::BitOr, "|", 3),
    (Operator::BitXor, "^", 4),
    (Operator::BitAnd, "&", 5),
    (Operator::Equal, "==", 6),
    (Operator::NotEqual, "!=", 6),
    (Operator::Less, "<", 7),
    (Operator::LessOrEqual, "<=", 7),
    (Operator::Greater, ">", 7),
    (Operator::GreaterOrEqual, ">=", 7),
    (Operator::ShiftLeft, "<<", 8),
    (Operator::ShiftRight, ">>", 8),
    (Operator::Add, "+", 9),
    (Operator::Subtract, "-", 9),
    (Operator::Multiply, "*", 10),
    (Operator::Divide, "/", 10),
    (Operator::Remainder, "%", 10),
];

impl Operator {
    pub fn from_spelling(text: &str) -> Option<Operator> {
        let (operator, ..) = OPERATORS.iter().find(|entry| entry.1 == text)?;
        Some(*operator)
    }

    pub fn spelling(self) -> &'static str {
        OPERATORS[self as usize].1
    }

    pub fn precedence(self) -> u8 {
        OPERATORS[self as usize].2
    }

    pub fn compares(self) -> bool {
        (Self::Equal.precedence()..=Self::Less.precedence()).contains(&self.precedence())
    }
}

#[derive(Debug)]
pub struct TypeName {
    pub base: TypeBase,
    pub suffixes: Vec<TypeSuffix>,
    pub span: Span,
}

#[derive(Debug)]
pub enum TypeBase {
    /// `uint8`, `struct file`, `unsigned long`; or a macro's parameter, or not a type at all.
    Named(Name),
    Of(Expr),
}

#[derive(Debug)]
pub enum TypeSuffix {
    Pointer,
    Array(Option<Expr>),
}

impl Expr {
    /// The name, if this is a bare name.
    pub fn as_name(&self) -> Option<&Name> {
        match &self.kind {
            ExprKind::Call {
                name,
                arguments: None,
            } => Some(name),
            _ => None,
        }
    }

    pub fn from_name(name: Name) -> Expr {
        let span = name.span;
        let kind = ExprKind::Call {
            name,
            arguments: None,
        };
        Expr { kind, span }
    }
}
