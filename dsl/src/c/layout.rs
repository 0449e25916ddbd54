//! Where the fields of a struct go, by the System V ABI and GCC's attributes.

use std::sync::Arc;

use super::DEEPEST;
use crate::types::{Bits, Field, Forward, Struct, Type};

/// How many types one type may hold, counting repeats. Walks over a type take this long.
const HEAVIEST: usize = 100_000;

const TOO_LARGE: &str = "This type is 2 GiB or larger";

/// A type with what [`Type`] does not record.
#[derive(Debug, Clone)]
pub struct CType {
    pub ty: Type,
    pub alignment: u32,
    depth: usize,
    weight: usize,
}

impl From<(Type, u32)> for CType {
    fn from((ty, alignment): (Type, u32)) -> Self {
        Self {
            ty,
            alignment,
            depth: 0,
            weight: 1,
        }
    }
}

impl From<Type> for CType {
    fn from(ty: Type) -> Self {
        let alignment = ty.alignment();
        (ty, alignment).into()
    }
}

impl CType {
    pub fn forward(name: String) -> Self {
        Type::Forward(Arc::new(Forward { name, key: None })).into()
    }

    pub fn aligned_at_least(mut self, alignment: u32) -> Self {
        self.alignment = self.alignment.max(alignment);
        self
    }

    pub fn pointer(self) -> Result<Self, String> {
        Self::around(self.ty.pointer_to(), 8, self.depth, self.weight)
    }

    pub fn array(self, length: u64) -> Result<Self, String> {
        let size = length.checked_mul(self.ty.size().max(1).into());
        size.and_then(|size| i32::try_from(size).ok())
            .ok_or(TOO_LARGE)?;
        let ty = Type::Array(Arc::new(self.ty), length as u32);
        Self::around(ty, self.alignment, self.depth, self.weight)
    }

    /// A type whose parts have this depth and weight.
    fn around(ty: Type, alignment: u32, depth: usize, weight: usize) -> Result<Self, String> {
        if depth >= DEEPEST {
            return Err(format!("This type is nested more than {DEEPEST} deep"));
        }
        if weight >= HEAVIEST {
            return Err(format!("This type has more than {HEAVIEST} parts"));
        }
        Ok(Self {
            ty,
            alignment,
            depth: depth + 1,
            weight: weight + 1,
        })
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Attributes {
    pub packed: bool,
    pub aligned: Option<u32>,
    /// The size that `mode` gives an integer.
    pub mode: Option<u8>,
}

pub struct Member {
    /// `None` for padding bits, and for a struct or union whose fields join the outer one's.
    pub name: Option<Arc<str>>,
    pub ty: CType,
    pub width: Option<u8>,
    pub attributes: Attributes,
}

pub struct Composite {
    /// With the keyword, or empty.
    pub name: String,
    pub is_union: bool,
    pub members: Vec<Member>,
    pub attributes: Attributes,
    /// From `#pragma pack`.
    pub most_alignment: Option<u32>,
}

impl Composite {
    /// Positions here are in bits.
    pub fn lay_out(self) -> Result<CType, String> {
        let mut fields = Vec::new();
        let mut alignment = self.attributes.aligned.unwrap_or(1);
        let mut end = 0u64;
        for member in &self.members {
            let (start, needs) = self.place(member, if self.is_union { 0 } else { end });
            let size = u64::from(member.ty.ty.size()) * 8;
            end = end.max(start + member.width.map_or(size, u64::from));
            i32::try_from(end / 8).map_err(|_| TOO_LARGE)?;
            // On x86-64, padding bits do not align the whole.
            if member.name.is_some() || member.width.is_none() || cfg!(target_arch = "aarch64") {
                alignment = alignment.max(needs);
            }
            let (offset, shift) = ((start / 8) as u32, (start % 8) as u8);
            match (&member.name, &member.ty.ty) {
                (Some(name), ty) => fields.push(Field {
                    name: name.to_string(),
                    ty: ty.clone(),
                    offset,
                    bits: member.width.map(|width| Bits { shift, width }),
                }),
                (None, Type::Struct(inner)) => {
                    fields.extend(inner.fields.iter().map(|field| Field {
                        offset: offset + field.offset,
                        ..field.clone()
                    }))
                }
                (None, _) => {}
            }
        }
        let mut names = foldhash::HashSet::default();
        if let Some(field) = fields.iter().find(|field| !names.insert(&field.name)) {
            return Err(format!("There are two fields named '{}'", field.name));
        }
        let parts = || self.members.iter().map(|member| &member.ty);
        let depth = parts().map(|part| part.depth).max().unwrap_or(0);
        let weight = parts().map(|part| part.weight).sum();
        let definition = Struct {
            name: self.name,
            size: end.div_ceil(8).next_multiple_of(alignment.into()) as u32,
            fields,
        };
        CType::around(Type::Struct(Arc::new(definition)), alignment, depth, weight)
    }

    /// The first position from `free` on that suits `member`, and the alignment that it needs.
    fn place(&self, member: &Member, free: u64) -> (u64, u32) {
        let align = |position: u64, bytes: u32| position.next_multiple_of(u64::from(bytes) * 8);
        let limited = |bytes: u32| self.most_alignment.map_or(bytes, |most| bytes.min(most));
        let packed = self.attributes.packed || member.attributes.packed;
        let natural = member.ty.alignment;
        let asked = member.attributes.aligned;
        // To GCC, the pragma stands over the attribute for a bitfield.
        let packed = packed && (member.width.is_none() || self.most_alignment.is_none());
        let needs = limited(if packed { 1 } else { natural }.max(asked.unwrap_or(1)));
        let start = match member.width {
            None => align(free, needs),
            Some(0) => align(free, natural.max(asked.unwrap_or(1))),
            Some(width) => {
                let start = asked.map_or(free, |asked| align(free, limited(asked)));
                // A bitfield stays within one unit of its type, unless it is packed.
                let unit = u64::from(member.ty.ty.size()) * 8;
                let straddles = start % (u64::from(natural) * 8) + u64::from(width) > unit;
                match straddles && !packed && self.most_alignment.is_none() {
                    true => align(start, natural),
                    false => start,
                }
            }
        };
        (start, needs)
    }
}
