//! BTF types as the language's types.

use std::sync::Arc;

use libbpf_rs::libbpf_sys as sys;
use sonde_dsl::ir::{Input, Space};
use sonde_dsl::probe::{Location, Parameter};
use sonde_dsl::types::{Enum, Forward, Int, Struct, Type};

use super::Module;
use super::raw::Entry;
use crate::layout::{self, integer};

/// More than any kernel gives a probe.
const MOST_SLOTS: u32 = 64;
/// Of types held by value within one another. Broken BTF may chain millions.
const DEEPEST: u32 = 128;

impl Module {
    pub fn convert(&self, id: u32) -> Type {
        if let Some(known) = self.converted.borrow().get(&id) {
            return known.clone();
        }
        // Broken BTF may have a type contain itself.
        self.converted.borrow_mut().insert(id, Type::Void);
        let depth = self.depth.replace(self.depth.get() + 1);
        let entry = self.btf.resolve(id).filter(|_| depth < DEEPEST);
        let ty = entry.map_or(Type::Void, |entry| self.build(&entry));
        self.depth.set(depth);
        self.converted.borrow_mut().insert(id, ty.clone());
        ty
    }

    /// Parameters that take consecutive 8-byte slots of a probe's context.
    pub fn in_slots<'a>(&self, list: impl IntoIterator<Item = (&'a str, u32)>) -> Vec<Parameter> {
        let mut next = 0u32;
        let place = |(name, id): (&str, u32)| {
            let ty = self.convert(id);
            let slots = next..next.saturating_add(ty.size().div_ceil(8).max(1));
            next = slots.end;
            let is_loadable = |target: &Type| match target {
                Type::Forward(forward) => forward.key.is_some(),
                other => *other == Type::Int(Int::I8),
            };
            Parameter {
                name: name.into(),
                location: match &ty {
                    _ if slots.end > MOST_SLOTS => Location::Unavailable(format!(
                        "'{name}' is beyond the arguments that the kernel gives a probe"
                    )),
                    // The verifier refuses to load a slot that points to anything else.
                    Type::Pointer(target) if !is_loadable(target) => Location::Memory {
                        base: Input::ContextAddress,
                        index: None,
                        offset: 8 * i64::from(slots.start),
                        space: Space::Kernel,
                    },
                    Type::Struct(_) | Type::Array(..) => {
                        Location::Pieces(slots.map(slot).collect())
                    }
                    _ => Location::Input(slot(slots.start)),
                },
                ty,
                // Few kernels' BTF says which pointers are `__user`.
                space: Space::Either,
            }
        };
        list.into_iter().map(place).collect()
    }

    fn build(&self, entry: &Entry<'_>) -> Type {
        let size = entry.size_or_type;
        match entry.kind {
            sys::BTF_KIND_INT => match entry.words[0] >> 24 {
                sys::BTF_INT_BOOL => Type::Bool,
                encoding => integer(
                    size,
                    encoding & sys::BTF_INT_SIGNED != 0 || entry.name() == "char",
                ),
            },
            sys::BTF_KIND_FLOAT if matches!(size, 4 | 8) => Type::float(size as u8),
            sys::BTF_KIND_FLOAT => integer(size, false),
            sys::BTF_KIND_PTR => self.pointee(entry.size_or_type).pointer_to(),
            sys::BTF_KIND_ARRAY => {
                Type::Array(Arc::new(self.convert(entry.words[0])), entry.words[2])
            }
            sys::BTF_KIND_STRUCT | sys::BTF_KIND_UNION => self.structure(entry),
            sys::BTF_KIND_ENUM | sys::BTF_KIND_ENUM64 => {
                let int = integer(size, entry.flag).as_int().unwrap_or(Int::U32);
                let variants = self.variants(entry);
                Type::Enum(Arc::new(Enum {
                    name: entry.name().into(),
                    int,
                    variants: variants
                        .map(|(name, value)| (name.into(), int.wrap(value)))
                        .collect(),
                }))
            }
            sys::BTF_KIND_FWD => Type::Forward(Arc::new(Forward {
                name: full_name(entry),
                key: None,
            })),
            _ => Type::Void,
        }
    }

    fn pointee(&self, id: u32) -> Type {
        match self.btf.resolve(id) {
            Some(entry) if matches!(entry.kind, sys::BTF_KIND_STRUCT | sys::BTF_KIND_UNION) => {
                let name = full_name(&entry);
                Type::Forward(Arc::new(Forward {
                    // Forwards are equal by name, so each anonymous struct needs its own.
                    name: if name.is_empty() {
                        format!("struct <anon {}>", entry.id)
                    } else {
                        name
                    },
                    key: Some(u64::from(self.position) << 32 | u64::from(entry.id)),
                }))
            }
            _ => self.convert(id),
        }
    }

    fn structure(&self, entry: &Entry<'_>) -> Type {
        let mut fields = Vec::new();
        for (name, id, bit, width) in entry.members() {
            layout::add_member(&mut fields, name, self.convert(id), bit.into(), width);
        }
        Type::Struct(Arc::new(Struct {
            name: full_name(entry),
            size: entry.size_or_type,
            fields,
        }))
    }

    /// None, unless the entry is an enum.
    pub(super) fn variants<'a>(
        &'a self,
        entry: &Entry<'a>,
    ) -> impl Iterator<Item = (&'a str, u64)> {
        let variants = match entry.kind {
            sys::BTF_KIND_ENUM => entry.words.chunks_exact(2),
            sys::BTF_KIND_ENUM64 => entry.words.chunks_exact(3),
            _ => [].chunks_exact(1),
        };
        variants.map(|words| {
            let high = words.get(2).copied().unwrap_or(0);
            (
                self.btf.string(words[0]),
                u64::from(high) << 32 | u64::from(words[1]),
            )
        })
    }
}

fn slot(index: u32) -> Input {
    Input::Context {
        offset: 8 * index,
        int: Int::U64,
    }
}

/// With its keyword. Empty for a type that has no keyword or no name.
pub(super) fn full_name(entry: &Entry<'_>) -> String {
    let keyword = match entry.kind {
        sys::BTF_KIND_UNION => "union",
        sys::BTF_KIND_FWD if entry.flag => "union",
        sys::BTF_KIND_STRUCT | sys::BTF_KIND_FWD => "struct",
        sys::BTF_KIND_ENUM | sys::BTF_KIND_ENUM64 => "enum",
        _ => return String::new(),
    };
    match entry.name() {
        "" => String::new(),
        name => format!("{keyword} {name}"),
    }
}
