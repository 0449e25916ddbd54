//! Joins: the smallest type that holds the values of two others.

use std::sync::Arc;

use super::value::Value;
use crate::ir::MapValue;
use crate::types::{Int, Stack, Type};

/// `None` if the two do not mix. A record keeps the field order of `old`.
pub fn join(old: &Type, new: &Type) -> Option<Type> {
    if old == new {
        return Some(old.clone());
    }
    Some(match (old, new) {
        // A dynamic value becomes whatever it is mixed with.
        (Type::Dynamic, other) | (other, Type::Dynamic) => match other {
            Type::String(size) | Type::Interned(size) => {
                Type::String(Type::Dynamic.size().max(*size))
            }
            _ => Type::Int(join_ints(other.as_int()?, Int::I64)),
        },
        (Type::Pointer(target), Type::Pointer(_)) if **target == Type::Void => new.clone(),
        (Type::Pointer(_), Type::Pointer(_) | Type::Int(_)) => old.clone(),
        (Type::Int(_), Type::Pointer(_)) => new.clone(),
        (Type::Pointer(_), _) | (_, Type::Pointer(_)) => return None,
        (Type::Interned(a), Type::Interned(b)) => Type::Interned(*a.max(b)),
        (Type::String(a) | Type::Interned(a), Type::String(b) | Type::Interned(b)) => {
            Type::String(*a.max(b))
        }
        // `func` is a name, and a symbol where it has to be.
        (Type::Interned(_), symbol @ (Type::KernelSymbol | Type::UserSymbol))
        | (symbol @ (Type::KernelSymbol | Type::UserSymbol), Type::Interned(_)) => symbol.clone(),
        (Type::Buffer(a), Type::Buffer(b)) => Type::Buffer(*a.max(b)),
        (Type::Struct(a), Type::Struct(b))
            if a.name == b.name && a.size == b.size && !a.name.is_empty() =>
        {
            old.clone()
        }
        (Type::Array(a, length), Type::Array(b, other))
            if length == other && a.to_string() == b.to_string() =>
        {
            old.clone()
        }
        (Type::Stack(a), Type::Stack(b)) if a.user == b.user && a.mode == b.mode => {
            Type::Stack(Stack {
                limit: a.limit.zip(b.limit).map(|(a, b)| a.max(b)),
                ..*a
            })
        }
        (Type::Tuple(a), Type::Tuple(b)) if a.len() == b.len() => Type::Tuple(
            a.iter()
                .zip(b.iter())
                .map(|(a, b)| join(a, b))
                .collect::<Option<_>>()?,
        ),
        (Type::Record(a), Type::Record(b)) if a.len() == b.len() => {
            let field = |(name, ty): &(Arc<str>, Type)| {
                let (_, other) = b.iter().find(|(other, _)| other == name)?;
                Some((name.clone(), join(ty, other)?))
            };
            Type::Record(a.iter().map(field).collect::<Option<_>>()?)
        }
        _ => Type::Int(join_ints(old.as_int()?, new.as_int()?)),
    })
}

/// As [`join`], but a literal that fits changes nothing.
pub fn join_value(old: &Type, new: &Value) -> Option<Type> {
    match (old, new.as_number()) {
        (Type::Int(int), Some(number)) if new.is_literal_integer() && int.holds(number) => {
            Some(old.clone())
        }
        _ => join(old, &new.ty),
    }
}

/// Nothing holds both `int64` and `uint64`; they join to `int64`.
pub fn join_ints(a: Int, b: Int) -> Int {
    if a.contains(b) {
        a
    } else if b.contains(a) {
        b
    } else {
        Int::new((a.bytes.max(b.bytes) * 2).min(8), true)
    }
}

/// The same aggregation, signed if either is.
pub fn join_aggregations(old: &MapValue, new: &MapValue) -> Option<MapValue> {
    fn sign(kind: &mut MapValue) -> Option<&mut bool> {
        use MapValue::{Average, Deviation, Max, Min, Series, Stats, Sum};
        match kind {
            Sum { signed }
            | Min { signed }
            | Max { signed }
            | Average { signed }
            | Deviation { signed }
            | Stats { signed } => Some(signed),
            Series(series) => Some(&mut series.signed),
            _ => None,
        }
    }
    let (mut old, mut new) = (old.clone(), new.clone());
    if let (Some(a), Some(b)) = (sign(&mut old), sign(&mut new)) {
        *a |= *b;
        *b = *a;
    }
    (old == new).then_some(old)
}
