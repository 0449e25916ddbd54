//! Notes what the walk learns about the word at one place, for an editor.

use super::value::Repr;
use super::{Checker, Result, Value};
use crate::compile::Options;
use crate::host::Host;
use crate::ir::MapValue;
use crate::script::Script;
use crate::source::{Source, Sources, Span};
use crate::syntax::ast::{Expr, ExprKind};
use crate::types::Type;

#[derive(Debug, Default)]
pub struct Inspection {
    pub ty: Option<String>,
    /// If the word is a field: the name and type of each field that could stand there.
    pub siblings: Vec<(String, String)>,
}

pub(super) struct Inspector {
    offset: u32,
    found: Inspection,
}

/// `None` if the script does not parse. The options must include no header.
pub fn inspect(
    script: Source,
    offset: usize,
    options: &Options,
    host: &dyn Host,
) -> Option<Inspection> {
    let mut sources = Sources::default();
    let script = Script::load(script, options, &mut sources, host).ok()?;
    let mut checker = Checker::new(&script, sources, options, host);
    checker.inspector = Some(Inspector {
        offset: offset as u32,
        found: Inspection::default(),
    });
    let _ = checker.program();
    Some(checker.inspector?.found)
}

impl Checker<'_> {
    /// Follows the checking of each expression.
    pub(super) fn observe(&mut self, expr: &Expr) {
        let Some(mut inspector) = self.inspector.take() else {
            return;
        };
        let (offset, found) = (inspector.offset, &mut inspector.found);
        let is_here = |span: Span| span.file.0 == 0 && (span.start..span.end).contains(&offset);
        let subject = match &expr.kind {
            ExprKind::Assign { target, .. } | ExprKind::Step { target, .. } => target,
            _ => expr,
        };
        let ty = match &subject.kind {
            ExprKind::Field(owner, name) if is_here(name.span) => {
                if let Ok(fields) = self.unevaluated(|this| this.fields_of(owner)) {
                    found.siblings = fields;
                }
                self.shown(subject)
            }
            ExprKind::Map { name, .. } if is_here(name.span) => self.shown_map(name),
            ExprKind::Let { name, .. } if is_here(name.span) => self
                .read_variable(&name.text)
                .map(|value| value.ty.to_string()),
            ExprKind::Call { name, .. } if is_here(name.span) => self.shown(subject),
            ExprKind::Variable(_) if is_here(subject.span) => self.shown(subject),
            _ => Ok(String::new()),
        };
        found.ty = ty.ok().filter(|ty| !ty.is_empty()).or(found.ty.take());
        self.inspector = Some(inspector);
    }

    fn shown(&mut self, expr: &Expr) -> Result<String> {
        let value = self.unevaluated(|this| this.operand(expr))?;
        Ok(if value.ty == Type::Void {
            String::new()
        } else {
            value.shown_type().to_string()
        })
    }

    fn shown_map(&mut self, name: &crate::syntax::ast::Name) -> Result<String> {
        let map = self.map_id(name)?;
        let value = match self.map_value(map)? {
            MapValue::Plain(ty) => ty.to_string(),
            other => format!("{}()", other.function()),
        };
        Ok(match self.key_type(map)? {
            Some(key) => format!("map of {key} to {value}"),
            None => value,
        })
    }

    fn fields_of(&mut self, owner: &Expr) -> Result<Vec<(String, String)>> {
        let ty = match self.operand(owner)? {
            value @ Value {
                repr: Repr::Arguments,
                ..
            } => self.settle(value)?.ty,
            Value {
                ty: Type::Pointer(target),
                ..
            } => self.complete(&target)?,
            value => value.ty,
        };
        let pair = |name: &str, ty: &Type| (name.to_owned(), ty.to_string());
        Ok(match &ty {
            Type::Struct(definition) => definition
                .fields
                .iter()
                .map(|field| pair(&field.name, &field.ty))
                .collect(),
            Type::Record(fields) => fields.iter().map(|(name, ty)| pair(name, ty)).collect(),
            Type::Tuple(parts) => (0..)
                .zip(&**parts)
                .map(|(index, ty): (u32, _)| pair(&index.to_string(), ty))
                .collect(),
            _ => Vec::new(),
        })
    }
}
