//! Structs, unions and enums.

use std::sync::Arc;

use super::Parser;
use super::literal::Number;
use crate::c::Result;
use crate::c::layout::{Attributes, CType, Composite, Member};
use crate::c::preprocess::PACK;
use crate::c::token::Token;
use crate::types::{Enum, Int, Type};

impl Parser<'_> {
    /// From the keyword on: a reference to a tag, or a definition.
    pub fn tagged(&mut self) -> Result<CType> {
        let keyword = self.take_name().ok_or_else(|| self.expected("a type"))?;
        let mut attributes = Attributes::default();
        self.attributes(&mut attributes)?;
        let tag = self.take_name();
        let name = tag
            .as_ref()
            .map(|tag| format!("{} {}", keyword.text, tag.text));
        let place = tag.as_ref().unwrap_or(&keyword);
        let is_enum = keyword.is("enum");
        let mut storage = None;
        if is_enum && self.at(":") {
            self.next += 1;
            match self.at_type() {
                true => storage = self.complete_type_name()?.ty.as_int(),
                false => self.next -= 1,
            }
        }
        if !self.take("{") {
            let name = name.ok_or_else(|| self.expected("a name or '{'"))?;
            // C has no forward references to enums, but compilers take them for integers.
            return Ok(match is_enum {
                true => self
                    .find_type(&name)
                    .unwrap_or(Type::Int(storage.unwrap_or(Int::U32)).into()),
                false => CType::forward(name),
            });
        }
        let ty = if is_enum {
            let tag = tag.as_ref().map_or("", |tag| &tag.text);
            self.enumeration(tag, storage, attributes)?
        } else {
            let members = self.members()?;
            self.attributes(&mut attributes)?;
            let composite = Composite {
                name: name.clone().unwrap_or_default(),
                is_union: keyword.is("union"),
                members,
                attributes,
                most_alignment: self.definitions.packing.last().copied().flatten(),
            };
            composite
                .lay_out()
                .map_err(|message| place.error(message))?
        };
        let Some(name) = name else { return Ok(ty) };
        self.define_tag(&name, &ty, place)?;
        Ok(if is_enum { ty } else { CType::forward(name) })
    }

    /// The user's definition stands over a system header's.
    fn define_tag(&mut self, name: &str, ty: &CType, place: &Token) -> Result<()> {
        let definitions = &mut *self.definitions;
        if definitions.system_files.contains(&place.span.file) {
            if definitions.own_tags.contains(name) {
                return Ok(());
            }
        } else if !definitions.own_tags.insert(name.into()) {
            return Err(place.error(format!("Redefinition of '{name}'")));
        }
        definitions.types.insert(name.into(), ty.clone());
        Ok(())
    }

    /// Up to and including the closing brace.
    fn members(&mut self) -> Result<Vec<Member>> {
        let mut members = Vec::new();
        while !self.take("}") {
            match self.text(0) {
                ";" => self.next += 1,
                "_Static_assert" | "static_assert" => self.skip_declaration()?,
                PACK => self.pack()?,
                _ => {
                    let mut attributes = Attributes::default();
                    let base = self.specifiers(&mut attributes)?;
                    members.extend(self.member(base.clone(), attributes)?);
                    while self.take(",") {
                        members.extend(self.member(base.clone(), attributes)?);
                    }
                    if !self.at("}") {
                        self.expect(";")?;
                    }
                }
            }
        }
        Ok(members)
    }

    /// `None` for a declaration that only defines a tag.
    fn member(&mut self, base: CType, mut attributes: Attributes) -> Result<Option<Member>> {
        let (name, ty) = self.declarator(base, &mut attributes)?;
        let place = name
            .clone()
            .unwrap_or_else(|| self.tokens[self.next - 1].clone());
        let mut width = None;
        if self.take(":") {
            let bits = self.count("A bitfield's width")?;
            let most = match ty.ty {
                Type::Bool => 1,
                Type::Int(_) | Type::Enum(_) => ty.ty.size() * 8,
                _ => return Err(place.error("A bitfield must be an integer")),
            };
            let least = u64::from(name.is_some());
            if !(least..=most.into()).contains(&bits) {
                return Err(place.error(format!("This bitfield's width must be {least} to {most}")));
            }
            width = Some(bits as u8);
            self.attributes(&mut attributes)?;
        } else if name.is_none() && !matches!(ty.ty, Type::Struct(_)) {
            return Ok(None);
        }
        Ok(Some(Member {
            name: name.map(|name| name.text),
            ty: self.complete(ty, &place)?,
            width,
            attributes,
        }))
    }

    /// From after the opening brace.
    fn enumeration(
        &mut self,
        tag: &str,
        storage: Option<Int>,
        mut attributes: Attributes,
    ) -> Result<CType> {
        let mut variants: Vec<(Arc<str>, i128)> = Vec::new();
        while !self.take("}") {
            let name = self
                .take_name()
                .ok_or_else(|| self.expected("a variant's name"))?;
            self.attributes(&mut Attributes::default())?;
            let value = match self.take("=") {
                true => self.constant()?.value(),
                false => variants.last().map_or(0, |(_, last)| last + 1),
            };
            let is_own = !self.definitions.system_files.contains(&name.span.file);
            let repeated = self
                .unfinished
                .insert(name.text.clone(), Number::narrowest(value))
                .is_some();
            if is_own && (repeated || !self.definitions.own_tags.insert(name.text.to_string())) {
                return Err(name.error(format!("Redefinition of '{}'", name.text)));
            }
            variants.push((name.text, value));
            if !self.at("}") {
                self.expect(",")?;
            }
        }
        self.attributes(&mut attributes)?;
        let signed = variants.iter().any(|(_, value)| *value < 0);
        let sizes: &[u8] = if attributes.packed { &[1, 2, 4] } else { &[4] };
        let mut ints = sizes.iter().map(|&bytes| Int::new(bytes, signed));
        let fitting = ints.find(|int| variants.iter().all(|(_, value)| int.holds(*value)));
        let int = storage.or(fitting).unwrap_or(Int::new(8, signed));
        let variant =
            |(name, value): &(Arc<str>, i128)| (name.to_string(), int.wrap(*value as u64));
        let definition = Arc::new(Enum {
            name: tag.into(),
            int,
            variants: variants.iter().map(variant).collect(),
        });
        for (name, word) in &definition.variants {
            self.unfinished.remove(name.as_str());
            self.definitions
                .enumerators
                .insert(name.clone(), (definition.clone(), *word));
        }
        Ok(Type::Enum(definition).into())
    }
}
