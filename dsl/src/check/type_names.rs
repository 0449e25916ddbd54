//! Types by name, and the questions that a script can ask about them.

use super::value::{Repr, Value};
use super::{Checker, Result};
use crate::c::Definitions;
use crate::diagnostic::did_you_mean;
use crate::host::Host;
use crate::syntax::ast::{Expr, ExprKind, Name, TypeBase, TypeName, TypeSuffix};
use crate::types::{Clock, Forward, Int, Stack, Type};

/// A size of 0 is yet to be worked out.
const BUILT_IN: [(&str, Type); 19] = [
    ("void", Type::Void),
    ("bool", Type::Bool),
    ("int8", Type::Int(Int::I8)),
    ("int16", Type::Int(Int::I16)),
    ("int32", Type::Int(Int::I32)),
    ("int64", Type::Int(Int::I64)),
    ("uint8", Type::Int(Int::U8)),
    ("uint16", Type::Int(Int::U16)),
    ("uint32", Type::Int(Int::U32)),
    ("uint64", Type::Int(Int::U64)),
    ("string", Type::String(0)),
    ("buffer", Type::Buffer(0)),
    ("inet", Type::Inet),
    ("ksym_t", Type::KernelSymbol),
    ("usym_t", Type::UserSymbol),
    ("username_t", Type::Username),
    ("macaddr_t", Type::MacAddress),
    ("cgroup_path_t", Type::CgroupPath),
    ("timestamp", Type::Timestamp(Clock::Boot)),
];

fn built_in(name: &str) -> Option<Type> {
    BUILT_IN
        .iter()
        .find(|(own, _)| *own == name)
        .map(|(_, ty)| ty.clone())
}

/// Whether `(name) - 1` is a cast.
pub fn is_type(name: &str, c: &Definitions, host: &dyn Host) -> bool {
    built_in(name).is_some()
        || c.find_type(name).is_some()
        || (!is_provided(name) && c.define(name).is_none() && host.find_type(name, None).is_some())
}

fn is_provided(name: &str) -> bool {
    use crate::builtins::{find, is_extension, library_file};
    !is_extension(name) && (find(name).is_some() || library_file(name).is_some())
}

/// The type with room for any string, where `ty` only has room for the script's own.
pub fn storable(ty: Type) -> Type {
    match ty {
        Type::Interned(size) => Type::String(size),
        Type::Tuple(parts) => Type::Tuple(parts.iter().cloned().map(storable).collect()),
        Type::Record(fields) => Type::Record(
            fields
                .iter()
                .map(|(name, part)| (name.clone(), storable(part.clone())))
                .collect(),
        ),
        other => other,
    }
}

impl Checker<'_> {
    /// The script's own definition comes before the machine's.
    pub fn find_type(&self, name: &str) -> Option<Type> {
        built_in(name)
            .or_else(|| self.script.c.find_type(name))
            .or_else(|| self.host.find_type(name, self.unit.points.first()))
    }

    /// The definition of a struct that a pointer refers to. Other types are as they are.
    pub(super) fn complete(&self, ty: &Type) -> Result<Type> {
        let Type::Forward(forward) = ty else {
            return Ok(ty.clone());
        };
        let own = self.script.c.find_type(&forward.name);
        let is_whole = |ty: &Type| !matches!(ty, Type::Forward(_));
        let found = own.filter(is_whole).or_else(|| {
            forward
                .key
                .and_then(|_| self.host.complete(forward))
                .filter(is_whole)
        });
        let found = found.or_else(|| {
            self.host
                .find_type(&forward.name, self.unit.points.first())
                .filter(is_whole)
        });
        found.ok_or_else(|| self.unknown_type(&forward.name))
    }

    fn unknown_type(&self, name: &str) -> super::Stop {
        let keyword = name.find(' ').map_or(0, |space| space + 1);
        let known = self.host.type_names(&name[..name.len().min(keyword + 1)]);
        let known = known
            .iter()
            .map(String::as_str)
            .chain(BUILT_IN.iter().map(|(name, _)| *name));
        self.error(format!("Cannot resolve unknown type \"{name}\""))
            .with_hint(did_you_mean(name, known))
    }

    /// A pointer to the kernel's struct, which is looked up only if the script follows it.
    pub fn kernel_pointer(name: &str) -> Type {
        Type::Forward(
            Forward {
                name: name.into(),
                key: None,
            }
            .into(),
        )
        .pointer_to()
    }

    pub(super) fn resolve_type(&mut self, name: &TypeName) -> Result<Type> {
        self.at(name.span, |this| {
            let mut ty = match &name.base {
                TypeBase::Of(subject) => this.subject_type(subject)?,
                TypeBase::Named(base) => this.named_type(base)?,
            };
            for suffix in &name.suffixes {
                let length = match suffix {
                    TypeSuffix::Pointer => {
                        ty = ty.pointer_to();
                        continue;
                    }
                    TypeSuffix::Array(None) => 0,
                    TypeSuffix::Array(Some(length)) => this.number(length, "An array's length")?,
                };
                ty = match ty {
                    Type::String(0) => Type::String(length),
                    Type::Buffer(0) => Type::Buffer(length),
                    Type::Inet => Type::Inet,
                    element => Type::Array(storable(this.complete(&element)?).into(), length),
                };
            }
            this.complete(&ty)
        })
    }

    fn named_type(&mut self, name: &Name) -> Result<Type> {
        if let Some(ty) = self.with_argument(&name.text, Self::subject_type) {
            return ty;
        }
        self.find_type(&name.text)
            .ok_or_else(|| self.unknown_type(&name.text))
    }

    /// The type that `sizeof` and the like are asked about: a type, or that of an expression.
    pub fn subject_type(&mut self, subject: &Expr) -> Result<Type> {
        let bare = match &subject.kind {
            ExprKind::Type(name) => match (&name.base, &name.suffixes[..]) {
                (TypeBase::Named(base), []) => base,
                _ => return self.resolve_type(name),
            },
            ExprKind::Call {
                name,
                arguments: None,
            } => name,
            _ => return self.type_of(subject),
        };
        if let Some(ty) = self.with_argument(&bare.text, Self::subject_type) {
            return ty;
        }
        if !is_provided(&bare.text)
            && let Some(ty) = self.find_type(&bare.text)
        {
            return self.complete(&ty);
        }
        if bare.text.contains(' ') {
            return Err(self.unknown_type(&bare.text));
        }
        self.type_of(&Expr::from_name(bare.clone()))
    }

    fn type_of(&mut self, expr: &Expr) -> Result<Type> {
        if let Some(map) = self.as_whole_map(expr)?
            && let Some(key) = self.key_type(map)?
        {
            return Ok(key);
        }
        self.unevaluated(|this| {
            let value = this.operand(expr)?;
            Ok(match value.repr {
                Repr::Place(_) => match &value.ty {
                    Type::Array(element, length @ 1..) if **element == Type::Int(Int::I8) => {
                        Type::String(*length)
                    }
                    _ => value.ty,
                },
                Repr::Arguments => this.settle(value)?.ty,
                _ => value.shown_type(),
            })
        })
    }

    /// The size of a type as scripts see it. `str()` has two bytes more than `max_strlen`, for
    /// the terminator and for telling whether the text was cut.
    pub fn shown_size(&self, ty: &Type) -> u32 {
        if *ty == self.longest_string() {
            self.script.config.max_strlen
        } else {
            ty.size()
        }
    }

    pub fn longest_string(&self) -> Type {
        Type::String(self.script.config.max_strlen + 2)
    }

    pub(super) fn size_of(&mut self, subject: &Expr) -> Result<Value> {
        let ty = self.subject_type(subject)?;
        Ok(Value::integer(self.shown_size(&ty).into()))
    }

    pub(super) fn offset_of(&mut self, subject: &Expr, path: &[Name]) -> Result<Value> {
        let mut ty = self.subject_type(subject)?;
        let mut offset = 0;
        for name in path {
            let text = self
                .as_keyword(&Expr::from_name(name.clone()))
                .unwrap_or_else(|| name.text.clone());
            let field = self.find_field(
                &self.complete(&ty)?,
                &Name {
                    text,
                    span: name.span,
                },
            )?;
            offset += i128::from(field.offset);
            ty = field.ty;
        }
        Ok(Value::integer(offset))
    }

    pub(super) fn type_info(&mut self, subject: &Expr) -> Result<Value> {
        let ty = self.subject_type(subject)?;
        let full = match &ty {
            Type::String(_) => Type::String(self.shown_size(&ty)).to_string(),
            Type::Stack(Stack { mode, limit, .. }) => {
                format!(
                    "{ty}_{}_{}",
                    crate::config::spelling(&crate::config::STACK_MODES, *mode),
                    limit.unwrap_or(127)
                )
            }
            _ => ty.to_string(),
        };
        let base = match &ty {
            Type::Int(_) | Type::Enum(_) => "int".into(),
            Type::Pointer(_) => "pointer".into(),
            Type::String(_) | Type::Interned(_) => "string".into(),
            Type::Buffer(_) => "buffer".into(),
            Type::Array(..) => "array".into(),
            Type::Struct(_) | Type::Forward(_) => "c_type".into(),
            Type::Tuple(_) => "tuple".into(),
            Type::Record(_) => "record".into(),
            Type::MacAddress => "mac_address".into(),
            other => other.to_string(),
        };
        Ok(Value::record(vec![
            ("btf_id".into(), Value::integer(0)),
            ("base_type".into(), self.string(base.as_bytes())),
            ("full_type".into(), self.string(full.as_bytes())),
        ]))
    }

    /// The names of the fields of a struct, of what a pointer points to, of a record or of `args`.
    pub fn field_names(&mut self, subject: &Expr) -> Result<Vec<String>> {
        let mut ty = self.subject_type(subject)?;
        if let Type::Pointer(target) = &ty {
            ty = self.complete(target)?;
        }
        Ok(match ty {
            Type::Struct(definition) => definition
                .fields
                .iter()
                .map(|field| field.name.clone())
                .collect(),
            Type::Record(fields) => fields.iter().map(|(name, _)| name.to_string()).collect(),
            _ => Vec::new(),
        })
    }
}
