//! Types as C writes them: specifiers, then a declarator around the name.

use super::Parser;
use super::attribute::is_qualifier;
use crate::c::layout::{Attributes, CType};
use crate::c::token::{Kind, Token};
use crate::c::{Result, builtin};
use crate::diagnostic::did_you_mean;
use crate::types::Type;

/// What a declarator does to its base type.
enum Step {
    Pointer,
    Array(u64),
    Function,
}

impl Parser<'_> {
    /// A named struct or union comes back as a forward reference: see [`Self::complete`].
    pub fn specifiers(&mut self, attributes: &mut Attributes) -> Result<CType> {
        self.qualifiers(attributes)?;
        let base = match self.text(0) {
            "struct" | "union" | "enum" => self.nested(Self::tagged)?,
            "typeof" | "__typeof" | "__typeof__" => {
                self.next += 1;
                self.parenthesized_type()?
            }
            "(" if self.next > 0 && self.tokens[self.next - 1].is("_Atomic") => {
                self.parenthesized_type()?
            }
            word if builtin::is_type_word(word) => self.arithmetic(attributes)?,
            _ => {
                let name = self.take_name().ok_or_else(|| self.expected("a type"))?;
                self.find_type(&name.text)
                    .ok_or_else(|| self.unknown_type(&name, &name.text))?
            }
        };
        self.qualifiers(attributes)?;
        Ok(base)
    }

    fn arithmetic(&mut self, attributes: &mut Attributes) -> Result<CType> {
        let first = self.tokens[self.next].clone();
        let mut words = Vec::new();
        while builtin::is_type_word(self.text(0)) {
            words.extend(self.take_name());
            self.qualifiers(attributes)?;
        }
        let words: Vec<_> = words.iter().map(|word| &*word.text).collect();
        let found = builtin::arithmetic_type(&words).map(CType::from);
        found.ok_or_else(|| first.error(format!("'{}' is not a type", words.join(" "))))
    }

    pub fn find_type(&self, name: &str) -> Option<CType> {
        let own = self.definitions.named_type(name);
        own.or_else(|| self.host.find_type(name, None).map(CType::from))
    }

    pub fn unknown_type(&self, place: &Token, name: &str) -> crate::diagnostic::Diagnostic {
        let hint = did_you_mean(name, self.definitions.types.keys());
        place
            .error(format!("Unknown type name '{name}'"))
            .with_hint(hint)
    }

    /// `ty` with a size, as a field or an element needs.
    pub fn complete(&self, ty: CType, place: &Token) -> Result<CType> {
        match &ty.ty {
            Type::Void => Err(place.error("void and functions have no size: use a pointer")),
            Type::Forward(forward) => {
                let from_host = || self.host.complete(forward).map(CType::from);
                let found = self.definitions.completed(&ty).or_else(from_host);
                let found = found.filter(|found| !matches!(found.ty, Type::Forward(_)));
                found.ok_or_else(|| self.unknown_type(place, &forward.name))
            }
            _ => Ok(ty),
        }
    }

    /// Whether a type starts here, rather than an expression.
    pub fn at_type(&self) -> bool {
        let word = self.text(0);
        matches!(
            word,
            "struct" | "union" | "enum" | "typeof" | "__typeof" | "__typeof__"
        ) || builtin::is_type_word(word)
            || is_qualifier(word)
            || self.peek().is_some_and(|token| token.kind == Kind::Name)
                && self.own_enumerator(word).is_none()
                && self.definitions.common_macro(word).is_none()
                && self.find_type(word).is_some()
    }

    /// A type with no name in it, as in a cast.
    fn type_name(&mut self) -> Result<CType> {
        self.nested(|parser| {
            let mut attributes = Attributes::default();
            let base = parser.specifiers(&mut attributes)?;
            Ok(parser.declarator(base, &mut attributes)?.1)
        })
    }

    pub fn complete_type_name(&mut self) -> Result<CType> {
        let start = self.next;
        let ty = self.type_name()?;
        self.complete(ty, &self.tokens[start])
    }

    fn parenthesized_type(&mut self) -> Result<CType> {
        self.expect("(")?;
        let ty = self.type_name()?;
        self.expect(")").map(|()| ty)
    }

    /// The name, if there is one, and its type. A function is `void`, as only its address is of use.
    pub fn declarator(
        &mut self,
        mut ty: CType,
        attributes: &mut Attributes,
    ) -> Result<(Option<Token>, CType)> {
        let mut steps = Vec::new();
        let name = self.steps(&mut steps, attributes)?;
        let place = name.as_ref().unwrap_or(&self.tokens[self.next - 1]);
        if let (Some(bytes), Type::Int(int)) = (attributes.mode, &ty.ty) {
            ty = Type::Int(crate::types::Int { bytes, ..*int }).into();
        }
        for step in steps.into_iter().rev() {
            let derived = match step {
                Step::Pointer => ty.pointer(),
                Step::Array(length) => self.complete(ty, place)?.array(length),
                Step::Function => Ok(Type::Void.into()),
            };
            ty = derived.map_err(|message| place.error(message))?;
        }
        Ok((name, ty))
    }

    /// Adds steps from the name outwards.
    fn steps(
        &mut self,
        steps: &mut Vec<Step>,
        attributes: &mut Attributes,
    ) -> Result<Option<Token>> {
        let mut pointers = 0;
        self.qualifiers(attributes)?;
        while self.take("*") {
            pointers += 1;
            self.qualifiers(attributes)?;
        }
        let name = if self.take("(") {
            let name = self.nested(|parser| parser.steps(steps, attributes))?;
            self.expect(")")?;
            name
        } else {
            self.take_name()
        };
        loop {
            if self.at("(") {
                self.skip()?;
                steps.push(Step::Function);
            } else if self.take("[") {
                steps.push(Step::Array(if self.at("]") {
                    0
                } else {
                    self.count("An array's length")?
                }));
                self.expect("]")?;
            } else {
                break;
            }
        }
        steps.extend((0..pointers).map(|_| Step::Pointer));
        self.attributes(attributes)?;
        Ok(name)
    }
}
