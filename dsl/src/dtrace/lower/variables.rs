//! The program's own variables: globals and arrays are maps, and `this->` is a scratch variable.

use super::Lowering;
use super::build::At;
use super::expression::translated_type;
use crate::diagnostic::Diagnostic;
use crate::dtrace::Result;
use crate::dtrace::tree::{Kind, Node, Scope, TypeName, Variable};
use crate::syntax::ast::{Expr, ExprKind, Operator, UnaryOperator};

/// A variable, with its keys. Each member of a struct variable is a variable of its own.
pub struct Place<'n> {
    variable: Variable,
    keys: &'n [Node],
    members: String,
    at: At,
}

impl Lowering<'_> {
    pub(super) fn note_declared_translations(&mut self) {
        for (variable, ty) in &self.program.declared {
            if let Some(ty) = translated_type(&ty.base.text) {
                self.translated.insert(variable.clone(), ty);
            }
        }
    }

    /// The variable that `node` names, if it is one of the program's.
    pub(super) fn place<'n>(&self, node: &'n Node) -> Result<Option<Place<'n>>> {
        let at = At(node.span);
        let (variable, keys) = match &*node.kind {
            Kind::Variable(variable) => (variable, &[][..]),
            Kind::Index(array, keys) => match &*array.kind {
                Kind::Variable(variable) if self.program.arrays.contains(variable) => {
                    (variable, &keys[..])
                }
                _ => return Ok(None),
            },
            Kind::Member(owner, name) => {
                let owner = self
                    .place(owner)?
                    .filter(|owner| self.is_struct(&owner.variable));
                return Ok(owner.map(|owner| Place {
                    members: format!("{}.{}", owner.members, name.text),
                    at,
                    ..owner
                }));
            }
            _ => return Ok(None),
        };
        if !self.program.assigned.contains(variable)
            && !self.program.declared.contains_key(variable)
        {
            return Ok(None);
        } else if variable.scope == Scope::Global && super::is_built_in(&variable.name) {
            return Err(Diagnostic::error(
                node.span,
                format!("{variable} is built in, and cannot be set"),
            ));
        } else if keys.is_empty() && self.program.arrays.contains(variable) {
            return Err(Diagnostic::error(
                node.span,
                format!("{variable} is an array, and needs a key"),
            ));
        } else if !keys.is_empty() && variable.scope == Scope::Firing {
            return Err(Diagnostic::error(
                node.span,
                "A this-> variable cannot have keys",
            ));
        }
        Ok(Some(Place {
            variable: variable.clone(),
            members: String::new(),
            keys,
            at,
        }))
    }

    fn is_struct(&self, variable: &Variable) -> bool {
        let is_struct = |ty: &TypeName| {
            let found = self.script.c.find_type(&ty.base.text);
            ty.pointers == 0 && matches!(found, Some(crate::types::Type::Struct(_)))
        };
        self.program.declared.get(variable).is_some_and(is_struct)
    }

    pub(super) fn read(&mut self, place: &Place) -> Result<Expr> {
        let Place {
            variable,
            members,
            at,
            ..
        } = place;
        let (name, mut keys) = (format!("{variable}{members}"), self.values(place.keys)?);
        Ok(match variable.scope {
            Scope::Global => at.map(&name, keys),
            Scope::Thread if keys.is_empty() => {
                at.field(at.word("self"), &format!("{}{members}", variable.name))
            }
            Scope::Thread => {
                keys.insert(0, self.library(*at, "thread_key", []));
                at.map(&name, keys)
            }
            Scope::Firing => self.local(*at, &name),
        })
    }

    fn settable<'n>(&self, node: &'n Node) -> Result<Place<'n>> {
        let place = self.place(node)?;
        place.ok_or_else(|| Diagnostic::error(node.span, "Only a variable can be assigned to"))
    }

    pub(super) fn target(&mut self, node: &Node) -> Result<Expr> {
        let place = self.settable(node)?;
        self.read(&place)
    }

    /// An expression whose value is not wanted.
    pub(super) fn effect(&mut self, node: &Node) -> Result<Expr> {
        let at = At(node.span);
        match &*node.kind {
            Kind::Assign {
                target,
                operator,
                value,
            } => self.assignment(target, *operator, value, at),
            Kind::Sequence(first, second) => {
                Ok(at.block(vec![self.effect(first)?, self.effect(second)?], None))
            }
            Kind::Step { .. } => self.value(node),
            _ => Ok(at.expr(ExprKind::Discard(self.value(node)?.into()))),
        }
    }

    fn assignment(
        &mut self,
        target: &Node,
        operator: Option<Operator>,
        value: &Node,
        at: At,
    ) -> Result<Expr> {
        // `this->text[length] = '\0'` ends a string that `copyin` gave.
        if let Kind::Index(text, keys) = &*target.kind
            && let ([length], true) = (&keys[..], operator.is_none() && value.is_zero())
            && matches!(&*text.kind, Kind::Variable(variable) if variable.scope == Scope::Firing)
        {
            let arguments = [self.value(text)?, self.value(length)?];
            let ended = self.library(at, "ended_at", arguments);
            return Ok(at.assign(self.target(text)?, None, ended));
        }
        let place = self.settable(target)?;
        if operator.is_none() && value.is_zero() {
            return self.reset(&place, at);
        }
        if let Some(ty) = self.translation(value) {
            self.translated.insert(place.variable.clone(), ty);
        }
        let mut value = self.value(value)?;
        let declared = self.program.declared.get(&place.variable);
        if let Some(ty) = declared.filter(|_| operator.is_none() && place.members.is_empty()) {
            value = self.cast(ty, value, at);
        }
        Ok(at.assign(self.read(&place)?, operator, value))
    }

    /// Zero frees a variable of any type.
    fn reset(&mut self, place: &Place, at: At) -> Result<Expr> {
        if !place.keys.is_empty() {
            return Ok(at.call("delete", [self.read(place)?]));
        }
        let zero = at.assign(self.read(place)?, None, at.integer(0));
        if place.variable.scope == Scope::Thread {
            return Ok(zero);
        }
        let is_text = at.unary(
            UnaryOperator::Comptime,
            at.call("is_str", [self.read(place)?]),
        );
        let empty = at.assign(self.read(place)?, None, at.string(""));
        Ok(at.choose(is_text, empty, Some(zero)))
    }
}
