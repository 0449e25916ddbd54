//! What instructions read: variables, constants, addresses and comparisons of them.

use smallvec::{SmallVec, smallvec};

use crate::object::{FunctionRef, MapRef};

/// A mutable 64-bit variable of one function. It holds a number or a pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Var(pub(super) u32);

impl Var {
    /// In each function, the pointer that [`Base::Scratch`] stands for.
    pub(super) const SCRATCH: Var = Var(0);

    /// The memory `offset` bytes past where this pointer points.
    pub fn at(self, offset: u32) -> Place {
        Place::new(Base::Var(self), offset as i32)
    }

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a [`Place`] is counted from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Base {
    Var(Var),
    /// The top of the current function's stack.
    Frame,
    /// The scratch space of the running probe. Unlike the others, it is the same memory in the
    /// probe's long loops and callbacks.
    Scratch,
    /// The value of an array that has one entry, reached with no look-up.
    Value(MapRef),
}

/// A location in memory. As an [`Operand`] it is that location's address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub base: Base,
    pub offset: i32,
}

impl Place {
    pub const fn new(base: Base, offset: i32) -> Self {
        Self { base, offset }
    }

    /// The place `bytes` further on.
    pub const fn plus(self, bytes: u32) -> Self {
        Self::new(self.base, self.offset + bytes as i32)
    }
}

/// A value that an instruction reads. All but a variable take no register until they are used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    Var(Var),
    Imm(i64),
    Address(Place),
    Map(MapRef),
    /// For helpers that take a callback.
    Function(FunctionRef),
}

macro_rules! operands_from {
    ($($ty:ty: |$value:ident| $operand:expr,)*) => {$(
        impl From<$ty> for Operand {
            fn from($value: $ty) -> Self {
                $operand
            }
        }
    )*};
}

operands_from! {
    Var: |var| Operand::Var(var),
    Place: |place| Operand::Address(place),
    MapRef: |map| Operand::Map(map),
    FunctionRef: |function| Operand::Function(function),
    i32: |number| Operand::Imm(number.into()),
    u32: |number| Operand::Imm(number.into()),
    i64: |number| Operand::Imm(number),
    u64: |number| Operand::Imm(number as i64),
    usize: |number| Operand::Imm(number as i64),
}

/// The arguments of a call: a tuple of up to five operands, or a slice of them.
pub trait Arguments {
    fn operands(self) -> SmallVec<[Operand; 5]>;
}

impl Arguments for &[Operand] {
    fn operands(self) -> SmallVec<[Operand; 5]> {
        self.into()
    }
}

macro_rules! tuples_as_arguments {
    ($(($($ty:ident $field:tt),*))*) => {$(
        impl<$($ty: Into<Operand>),*> Arguments for ($($ty,)*) {
            fn operands(self) -> SmallVec<[Operand; 5]> {
                smallvec![$(self.$field.into()),*]
            }
        }
    )*};
}

tuples_as_arguments! {
    () (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4)
}

/// A 64-bit comparison. The values are BPF's jump codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Equal = 0x10,
    Different = 0x50,
    Below = 0xa0,
    AtMost = 0xb0,
    Above = 0x20,
    AtLeast = 0x30,
    SignedBelow = 0xc0,
    SignedAtMost = 0xd0,
    SignedAbove = 0x60,
    SignedAtLeast = 0x70,
}

/// A condition to branch on. `!test` is its opposite.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Test {
    pub comparison: Comparison,
    pub left: Operand,
    pub right: Operand,
}

macro_rules! comparisons {
    ($($method:ident: $name:ident, not $opposite:ident, swapped $swapped:ident, $ty:ty, $op:tt;)*) => {
        impl Comparison {
            fn opposite(self) -> Self {
                match self { $(Self::$name => Self::$opposite,)* }
            }

            pub(super) fn swapped(self) -> Self {
                match self { $(Self::$name => Self::$swapped,)* }
            }

            fn holds(self, left: i64, right: i64) -> bool {
                match self { $(Self::$name => (left as $ty) $op (right as $ty),)* }
            }
        }

        impl Operand {$(
            pub fn $method(self, right: impl Into<Operand>) -> Test {
                Test { comparison: Comparison::$name, left: self, right: right.into() }
            }
        )*}

        impl Var {$(
            pub fn $method(self, right: impl Into<Operand>) -> Test {
                Operand::Var(self).$method(right)
            }
        )*}
    };
}

comparisons! {
    equals: Equal, not Different, swapped Equal, u64, ==;
    differs: Different, not Equal, swapped Different, u64, !=;
    below: Below, not AtLeast, swapped Above, u64, <;
    at_most: AtMost, not Above, swapped AtLeast, u64, <=;
    above: Above, not AtMost, swapped Below, u64, >;
    at_least: AtLeast, not Below, swapped AtMost, u64, >=;
    signed_below: SignedBelow, not SignedAtLeast, swapped SignedAbove, i64, <;
    signed_at_most: SignedAtMost, not SignedAbove, swapped SignedAtLeast, i64, <=;
    signed_above: SignedAbove, not SignedAtMost, swapped SignedBelow, i64, >;
    signed_at_least: SignedAtLeast, not SignedBelow, swapped SignedAtMost, i64, >=;
}

impl Test {
    /// The outcome, if both sides are constants.
    pub(super) fn outcome(self) -> Option<bool> {
        match (self.left, self.right) {
            (Operand::Imm(left), Operand::Imm(right)) => Some(self.comparison.holds(left, right)),
            _ => None,
        }
    }
}

impl std::ops::Not for Test {
    type Output = Test;

    fn not(self) -> Test {
        Test {
            comparison: self.comparison.opposite(),
            ..self
        }
    }
}
