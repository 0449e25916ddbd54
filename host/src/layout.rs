//! What BTF, DWARF and tracepoint formats share: C's integers and struct members.

use std::sync::Arc;

use sonde_dsl::types::{Bits, Field, Int, Type};

/// An integer, or its bytes when the language has none of that size.
pub fn integer(bytes: u32, signed: bool) -> Type {
    match bytes {
        1 | 2 | 4 | 8 => Type::Int(Int::new(bytes as u8, signed)),
        _ => Type::Array(Arc::new(Type::Int(Int::U8)), bytes),
    }
}

/// Adds a member that starts at `bit`. `width` is 0 unless it is a bitfield. A member without a
/// name stands for its own fields.
pub fn add_member(fields: &mut Vec<Field>, name: &str, ty: Type, bit: u64, width: u8) {
    let offset = (bit / 8) as u32;
    if !name.is_empty() {
        let shift = (bit % 8) as u8;
        fields.push(Field {
            name: name.into(),
            ty,
            offset,
            bits: (width != 0).then_some(Bits { shift, width }),
        });
    } else if let Type::Struct(inner) = ty {
        fields.extend(inner.fields.iter().map(|field| Field {
            offset: offset.saturating_add(field.offset),
            ..field.clone()
        }));
    }
}
