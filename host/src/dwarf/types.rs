//! DWARF types as the language's types, and as a listing shows them.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use gimli::{AttributeValue, DwTag};
use sonde_dsl::types::{Enum, Forward, Int, Struct, Type};

use super::{DEEPEST, DebugInfo, Id, Node};
use crate::layout::{self, integer};

const COMPOSITES: [DwTag; 3] = [
    gimli::DW_TAG_structure_type,
    gimli::DW_TAG_class_type,
    gimli::DW_TAG_union_type,
];
const POINTERS: [DwTag; 3] = [
    gimli::DW_TAG_pointer_type,
    gimli::DW_TAG_reference_type,
    gimli::DW_TAG_rvalue_reference_type,
];
const ALIASES: [DwTag; 5] = [
    gimli::DW_TAG_typedef,
    gimli::DW_TAG_const_type,
    gimli::DW_TAG_volatile_type,
    gimli::DW_TAG_restrict_type,
    gimli::DW_TAG_atomic_type,
];

// A forward's key is a set top bit, 15 bits for the file, 20 for the unit and 28 for the entry.

pub fn is_key(key: u64) -> bool {
    key >> 63 != 0
}

/// The position of the key's file among those that are open.
pub fn owner(key: u64) -> usize {
    (key >> 48 & 0x7fff) as usize
}

impl DebugInfo {
    fn key(&self, id: Id) -> Option<u64> {
        let fits = self.owner < 1 << 15 && id.unit < 1 << 20 && id.offset < 1 << 28;
        fits.then_some((1 << 63 | self.owner << 48 | id.unit << 28 | id.offset) as u64)
    }

    pub fn complete(&self, key: u64, name: &str) -> Option<Type> {
        let (unit, offset) = ((key >> 28 & 0xf_ffff) as usize, (key & 0xfff_ffff) as usize);
        self.limited(|| {
            let node = self.node(Id { unit, offset })?;
            match node.is_set(gimli::DW_AT_declaration) {
                true => self.definition(name),
                false => Some(node.convert(0)),
            }
        })
    }

    /// `struct x`, `union x`, `enum x` or a typedef's name. A class is a struct.
    pub fn find_type(&self, name: &str) -> Option<Type> {
        self.limited(|| self.definition(name))
    }

    fn definition(&self, name: &str) -> Option<Type> {
        let definitions = self.definitions.get_or_init(|| {
            let tags = [
                &COMPOSITES[..],
                &[gimli::DW_TAG_enumeration_type, gimli::DW_TAG_typedef],
            ]
            .concat();
            let nodes = (0..self.units.len()).flat_map(|unit| self.nodes(unit, &tags));
            let mut definitions = HashMap::new();
            for node in nodes.filter(|node| !node.is_set(gimli::DW_AT_declaration)) {
                definitions.entry(node.full_name()).or_insert(node.id);
            }
            definitions
        });
        Some(self.node(*definitions.get(name)?)?.convert(0))
    }
}

impl Node<'_> {
    /// What is behind typedefs and qualifiers. `None` for `void`.
    pub(super) fn resolved(&self) -> Option<Self> {
        let chain = std::iter::successors(Some(self.clone()), Self::ty);
        chain
            .take(DEEPEST)
            .find(|node| !ALIASES.contains(&node.tag()))
    }

    fn keyword(&self) -> &'static str {
        match self.tag() {
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => "struct ",
            gimli::DW_TAG_union_type => "union ",
            gimli::DW_TAG_enumeration_type => "enum ",
            _ => "",
        }
    }

    /// With its keyword; empty if it has no name.
    fn full_name(&self) -> String {
        let name = self.name();
        if name.is_empty() {
            name
        } else {
            format!("{}{name}", self.keyword())
        }
    }

    /// The type of this parameter, member, pointer or array.
    pub(super) fn converted_type(&self, depth: usize) -> Type {
        self.ty().map_or(Type::Void, |ty| ty.convert(depth + 1))
    }

    fn convert(&self, depth: usize) -> Type {
        let Some(node) = self.resolved().filter(|_| depth < DEEPEST) else {
            return Type::Void;
        };
        // In a damaged file a type may contain itself.
        let converted = &self.info.converted;
        if let Some(known) = converted.borrow().get(&node.id) {
            return known.clone();
        }
        converted.borrow_mut().insert(node.id, Type::Void);
        let ty = node.build(depth);
        converted.borrow_mut().insert(node.id, ty.clone());
        ty
    }

    fn encoding(&self) -> Option<gimli::DwAte> {
        match self.entry.attr_value(gimli::DW_AT_encoding)? {
            AttributeValue::Encoding(encoding) => Some(encoding),
            _ => None,
        }
    }

    /// The size of a float, or of each half of a complex number.
    pub(super) fn float_size(&self) -> Option<u32> {
        let size = self.number(gimli::DW_AT_byte_size)? as u32;
        match self.encoding()? {
            gimli::DW_ATE_float => Some(size),
            gimli::DW_ATE_complex_float => Some(size / 2),
            _ => None,
        }
    }

    fn build(&self, depth: usize) -> Type {
        let size = self.number(gimli::DW_AT_byte_size).unwrap_or(0) as u32;
        match self.tag() {
            gimli::DW_TAG_base_type => match self.encoding() {
                Some(gimli::DW_ATE_boolean) if size == 1 => Type::Bool,
                Some(gimli::DW_ATE_float) if matches!(size, 4 | 8) => Type::float(size as u8),
                Some(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char) => integer(size, true),
                _ => integer(size, self.name() == "char"),
            },
            gimli::DW_TAG_array_type => {
                let lengths = self
                    .children(&[gimli::DW_TAG_subrange_type])
                    .into_iter()
                    .take(DEEPEST)
                    .rev()
                    .map(|range| {
                        let by_bound =
                            || Some(range.number(gimli::DW_AT_upper_bound)?.wrapping_add(1));
                        range
                            .number(gimli::DW_AT_count)
                            .or_else(by_bound)
                            .unwrap_or(0) as u32
                    });
                lengths.fold(self.converted_type(depth), |element, length| {
                    Type::Array(Arc::new(element), length)
                })
            }
            gimli::DW_TAG_enumeration_type => {
                let int = self
                    .converted_type(depth)
                    .as_int()
                    .or(integer(size, false).as_int())
                    .unwrap_or(Int::U32);
                let variant = |node: &Self| {
                    (
                        node.name(),
                        int.wrap(node.number(gimli::DW_AT_const_value).unwrap_or(0)),
                    )
                };
                let variants = self
                    .children(&[gimli::DW_TAG_enumerator])
                    .iter()
                    .map(variant)
                    .collect();
                Type::Enum(Arc::new(Enum {
                    name: self.name(),
                    int,
                    variants,
                }))
            }
            tag if POINTERS.contains(&tag) => {
                match self.ty().and_then(|target| target.resolved()) {
                    Some(target) if COMPOSITES.contains(&target.tag()) => {
                        target.forward().pointer_to()
                    }
                    _ => self.converted_type(depth).pointer_to(),
                }
            }
            tag if COMPOSITES.contains(&tag) => self.structure(size, depth),
            gimli::DW_TAG_subroutine_type if size == 8 => Type::Void.pointer_to(),
            _ => Type::Void,
        }
    }

    fn forward(&self) -> Type {
        let name = self.full_name();
        Type::Forward(Arc::new(Forward {
            name: if name.is_empty() {
                format!("struct <anon {}>", self.id.offset)
            } else {
                name
            },
            key: self.info.key(self.id),
        }))
    }

    /// A struct's data members and base classes, with the bit at which each starts.
    pub(super) fn members(&self) -> impl Iterator<Item = (Self, u64)> {
        let members = self
            .children(&[gimli::DW_TAG_member, gimli::DW_TAG_inheritance])
            .into_iter();
        members
            .filter(|member| !member.is_set(gimli::DW_AT_declaration))
            .filter_map(|member| {
                let byte = match member.entry.has_attr(gimli::DW_AT_data_member_location) {
                    // Not a number for a virtual base, whose place varies.
                    true => member.number(gimli::DW_AT_data_member_location)?,
                    false => 0,
                };
                // Before DWARF 5, a bitfield is counted from the high end of its word.
                let from_high_end = || {
                    let [high, width, bytes] = [
                        gimli::DW_AT_bit_offset,
                        gimli::DW_AT_bit_size,
                        gimli::DW_AT_byte_size,
                    ]
                    .map(|name| member.number(name));
                    Some(
                        bytes?
                            .wrapping_mul(8)
                            .wrapping_sub(high?)
                            .wrapping_sub(width?),
                    )
                };
                let bit = member
                    .number(gimli::DW_AT_data_bit_offset)
                    .or_else(from_high_end)
                    .unwrap_or(0);
                Some((member, byte.wrapping_mul(8).wrapping_add(bit)))
            })
    }

    fn structure(&self, size: u32, depth: usize) -> Type {
        /// Anonymous members multiply fields, in a hostile file without end.
        const MOST_FIELDS: usize = 1 << 16;
        let mut fields = Vec::new();
        for (member, bit) in self.members() {
            let width = member.number(gimli::DW_AT_bit_size).unwrap_or(0).min(64) as u8;
            layout::add_member(
                &mut fields,
                &member.name(),
                member.converted_type(depth),
                bit,
                width,
            );
            fields.truncate(MOST_FIELDS);
        }
        Type::Struct(Arc::new(Struct {
            name: self.full_name(),
            size,
            fields,
        }))
    }

    /// This parameter's or pointer's type as bpftrace lists it: `const char*`.
    pub(super) fn type_name(&self, depth: usize) -> String {
        let Some(ty) = self.ty().filter(|_| depth < DEEPEST) else {
            return "void".into();
        };
        let inner = || ty.type_name(depth + 1);
        match ty.tag() {
            gimli::DW_TAG_pointer_type => inner() + "*",
            gimli::DW_TAG_reference_type => inner() + "&",
            gimli::DW_TAG_rvalue_reference_type => inner() + "&&",
            gimli::DW_TAG_array_type => inner() + "[]",
            gimli::DW_TAG_const_type => match inner() {
                pointer if pointer.ends_with('*') => pointer + " const",
                other => format!("const {other}"),
            },
            gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type => inner(),
            _ if !ty.name().is_empty() => ty.full_name(),
            _ if !ty.keyword().is_empty() => format!("{}<anonymous>", ty.keyword()),
            _ => "<unknown type>".into(),
        }
    }
}
