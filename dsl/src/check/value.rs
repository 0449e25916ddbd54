//! What an expression gives: a type, and where the value is.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::memory::Place;
use crate::ir::{ConstId, Data, EventField, Leaf, MapValue, Space, Word};
use crate::types::{Clock, Int, Type};

pub type Leaves = SmallVec<[Leaf; 2]>;

#[derive(Debug, Clone)]
pub struct Value {
    pub ty: Type,
    pub repr: Repr,
    /// Where it points, if it is used as an address.
    pub space: Space,
    pub origin: Origin,
}

#[derive(Debug, Clone)]
pub enum Repr {
    Leaves(Leaves),
    /// A struct or array that has not been read, so that reading one field costs only that field.
    Place(Place),
    /// `args`, unread for the same reason.
    Arguments,
    /// `count()` and the like, on its way to a map.
    Aggregate(Box<Aggregate>),
    /// Control has left: by `return`, `exit()`, `break` or `continue`.
    Never,
}

#[derive(Debug, Clone)]
pub struct Aggregate {
    pub kind: MapValue,
    /// The number to fold in, or the bucket.
    pub operand: Word,
}

/// What is known of a value beyond its type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Origin {
    #[default]
    Computed,
    /// An integer as written, or folded from such. Its type is the smallest that holds it.
    Literal,
    /// A positional parameter that reads as an integer; this is its text.
    Parameter(ConstId),
    /// The name of the probed function.
    Function,
    /// A time on this clock.
    Clock(Clock),
    /// A number or a dynamic value, straight from an event that describes itself.
    Field(EventField),
}

impl Value {
    pub fn new(ty: Type, repr: Repr) -> Value {
        Value {
            ty,
            repr,
            space: Space::Either,
            origin: Origin::Computed,
        }
    }

    pub fn of_leaves(ty: Type, leaves: impl IntoIterator<Item = impl Into<Leaf>>) -> Value {
        Value::new(
            ty,
            Repr::Leaves(leaves.into_iter().map(Into::into).collect()),
        )
    }

    pub fn void() -> Value {
        Value::new(Type::Void, Repr::Leaves(Leaves::new()))
    }

    pub fn never() -> Value {
        Value::new(Type::Void, Repr::Never)
    }

    pub fn word(ty: Type, word: Word) -> Value {
        Value::new(ty, Repr::Leaves(smallvec![Leaf::Word(word)]))
    }

    pub fn data(ty: Type, data: Data) -> Value {
        Value::new(ty, Repr::Leaves(smallvec![Leaf::Data(data)]))
    }

    pub fn bool(truth: bool) -> Value {
        Value::word(Type::Bool, Word::Imm(truth.into()))
    }

    /// A literal that is not negative is unsigned, so it never makes a `uint64` signed. Its top
    /// bit is clear unless it needs all 64.
    pub fn integer(number: i128) -> Value {
        let fitting = [Int::I8, Int::I16, Int::I32]
            .into_iter()
            .find(|int| int.holds(number));
        let int = Int::new(fitting.map_or(8, |int| int.bytes), number < 0);
        Value::word(Type::Int(int), Word::Imm(number as u64)).from(Origin::Literal)
    }

    pub fn from(self, origin: Origin) -> Value {
        Value { origin, ..self }
    }

    pub fn pointing_into(self, space: Space) -> Value {
        Value { space, ..self }
    }

    pub fn is_never(&self) -> bool {
        matches!(self.repr, Repr::Never)
    }

    pub fn is_literal_integer(&self) -> bool {
        matches!(self.origin, Origin::Literal | Origin::Parameter(_))
    }

    pub fn is_string(&self) -> bool {
        matches!(self.ty, Type::String(_) | Type::Interned(_) | Type::Dynamic)
    }

    /// Empty unless the value has been read.
    pub fn leaves(&self) -> &[Leaf] {
        match &self.repr {
            Repr::Leaves(leaves) => leaves,
            _ => &[],
        }
    }

    pub fn as_word(&self) -> Option<Word> {
        match self.leaves() {
            [Leaf::Word(word)] => Some(*word),
            _ => None,
        }
    }

    pub fn as_data(&self) -> Option<Data> {
        match self.leaves() {
            [Leaf::Data(data)] => Some(*data),
            _ => None,
        }
    }

    /// An integer, boolean, enum or pointer.
    pub fn as_scalar(&self) -> Option<(Word, Int)> {
        match (&self.ty, self.leaves()) {
            (Type::Dynamic, [Leaf::Word(number), ..]) => Some((*number, Int::I64)),
            _ => self.as_word().zip(self.ty.as_int()),
        }
    }

    /// The number, if it is known now.
    pub fn as_number(&self) -> Option<i128> {
        match self.as_scalar()? {
            (Word::Imm(word), int) => Some(int.number(word)),
            _ => None,
        }
    }

    /// The text, if it is known now.
    pub fn as_constant(&self) -> Option<ConstId> {
        match (&self.ty, self.as_word(), self.origin) {
            (_, _, Origin::Parameter(text)) => Some(text),
            (Type::Interned(_), Some(Word::Imm(index)), _) => Some(ConstId(index as u32)),
            _ => None,
        }
    }

    pub fn is_constant(&self) -> bool {
        let known =
            |leaf: &Leaf| matches!(leaf, Leaf::Word(Word::Imm(_)) | Leaf::Data(Data::Const(_)));
        matches!(&self.repr, Repr::Leaves(leaves) if leaves.iter().all(known))
    }

    /// The elements of a tuple or the fields of a record.
    pub fn parts(&self) -> Vec<Value> {
        let mut leaves = self.leaves().iter().copied();
        let part =
            |ty: &Type| Value::of_leaves(ty.clone(), leaves.by_ref().take(ty.shapes().len()));
        self.ty.parts().into_iter().map(part).collect()
    }

    /// The parts must have been read.
    pub fn tuple(parts: Vec<Value>) -> Value {
        let ty = Type::Tuple(parts.iter().map(|part| part.ty.clone()).collect());
        Value::of_parts(ty, &parts)
    }

    pub fn record(fields: Vec<(Arc<str>, Value)>) -> Value {
        let ty = Type::Record(
            fields
                .iter()
                .map(|(name, part)| (name.clone(), part.ty.clone()))
                .collect(),
        );
        Value::of_parts(ty, fields.iter().map(|(_, part)| part))
    }

    pub fn of_parts<'a>(ty: Type, parts: impl IntoIterator<Item = &'a Value>) -> Value {
        Value::of_leaves(ty, parts.into_iter().flat_map(Value::leaves).copied())
    }

    /// The type as the language names it: there, a literal is signed wherever it can be.
    pub fn shown_type(&self) -> Type {
        match (&self.ty, self.as_number()) {
            (Type::Int(int), Some(number))
                if self.is_literal_integer() && Int::I64.holds(number) =>
            {
                Type::Int(Int::new(int.bytes, true))
            }
            (ty, _) => ty.clone(),
        }
    }
}
