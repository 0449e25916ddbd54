//! Scratch variables: their scopes, their inferred types and their storage.

use std::rc::Rc;

use foldhash::HashMap;

use super::guess::Waiting;
use super::inference::join_value;
use super::type_names::storable;
use super::value::{Origin, Value};
use super::{Checker, Result, Stop};
use crate::ir::{Buf, Dest, Leaf, Op, Shape, SiteId, Space};
use crate::source::Span;
use crate::syntax::ast::{Expr, Name, TypeName};
use crate::types::Type;

/// The same variable in every walk: its probe's unit, its macro call, its name, and where it is
/// declared (nowhere, if it is hoisted).
type Identity = (usize, Option<SiteId>, Rc<str>, Option<Span>);

#[derive(Default)]
pub struct Variables {
    identities: HashMap<Identity, usize>,
    facts: Vec<Facts>,
    /// Variables that are read after the block that set them, as old scripts do. They are
    /// declared at the start of their probe or macro.
    hoisted: HashMap<(usize, Option<SiteId>), Vec<Rc<str>>>,
    /// Those of the probe being lowered.
    pub(super) live: Vec<Live>,
}

/// What the walks so far have learnt about a variable.
#[derive(Default)]
struct Facts {
    ty: Option<Type>,
    origin: Origin,
    /// How often it was read before it had a type.
    early_reads: usize,
    waiting: Waiting,
    /// It is assigned in the middle of an expression, so a read has to copy its buffers.
    is_volatile: bool,
    has_address: bool,
}

pub struct Live {
    facts: usize,
    /// The type was written in its `let`.
    is_fixed: bool,
    dests: Vec<Dest>,
    /// A copy in C layout, for `&`.
    image: Option<Buf>,
    /// [`super::Walk::operands`] at its declaration.
    operands: usize,
}

impl Checker<'_> {
    pub(super) fn in_scope<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> T {
        let frame = self.frame;
        self.frames[frame].scopes.push(Vec::new());
        let speculation = self.code.speculation;
        let result = check(self);
        self.code.speculation = speculation;
        let frame = &mut self.frames[frame];
        for name in frame.scopes.pop().unwrap_or_default() {
            frame.variables.insert(name, None);
        }
        result
    }

    pub(super) fn declare_hoisted(&mut self) {
        let frame = (self.unit.id, self.frames[self.frame].call);
        for name in self
            .variables
            .hoisted
            .get(&frame)
            .cloned()
            .unwrap_or_default()
        {
            let variable = self.introduce(&name, None, None);
            self.clear_variable(variable);
        }
    }

    pub(super) fn find_variable(&self, name: &str) -> Option<usize> {
        self.frames[self.frame]
            .variables
            .get(name)
            .copied()
            .flatten()
    }

    pub(super) fn variable(&mut self, name: &Rc<str>) -> Result<usize> {
        if let Some(variable) = self.find_variable(name) {
            self.require_at_hand(variable, name)?;
            return Ok(variable);
        }
        let frame = &self.frames[self.frame];
        if frame.variables.contains_key(name) && !frame.declared.contains(name) {
            let hoisted = self
                .variables
                .hoisted
                .entry((self.unit.id, frame.call))
                .or_default();
            if !hoisted.contains(name) {
                hoisted.push(name.clone());
                self.walk.changed = true;
            }
            return Err(Stop::Pending(None));
        }
        let hint = self.suggest(name, frame.variables.keys());
        Err(self
            .error(format!("Undefined or undeclared variable: {name}"))
            .with_hint(hint))
    }

    fn introduce(&mut self, name: &Rc<str>, span: Option<Span>, fixed: Option<Type>) -> usize {
        let frame = &mut self.frames[self.frame];
        let Variables {
            identities,
            facts,
            live,
            ..
        } = &mut self.variables;
        let index = *identities
            .entry((self.unit.id, frame.call, name.clone(), span))
            .or_insert_with(|| {
                facts.push(Facts::default());
                facts.len() - 1
            });
        let is_fixed = fixed.is_some();
        if is_fixed {
            facts[index].ty = fixed;
        }
        live.push(Live {
            facts: index,
            is_fixed,
            dests: Vec::new(),
            image: None,
            operands: self.walk.operands,
        });
        let variable = live.len() - 1;
        frame.variables.insert(name.clone(), Some(variable));
        if let Some(scope) = frame.scopes.last_mut() {
            scope.push(name.clone());
        }
        self.allocate_variable(variable);
        variable
    }

    fn facts(&mut self, variable: usize) -> &mut Facts {
        &mut self.variables.facts[self.variables.live[variable].facts]
    }

    fn allocate_variable(&mut self, variable: usize) {
        let Facts {
            ty: Some(ty),
            has_address,
            ..
        } = self.facts(variable)
        else {
            return;
        };
        let (shapes, image) = (
            ty.shapes(),
            has_address.then(|| Shape::Block(ty.size().max(1))),
        );
        let live = &mut self.variables.live[variable];
        live.dests = self.code.allocate(shapes);
        live.image = image.map(|shape| self.code.buf(shape));
    }

    fn clear_variable(&mut self, variable: usize) {
        let live = &self.variables.live[variable];
        self.code.zero(&live.dests);
        self.code.zero(live.image.map(Dest::Buf).as_slice());
    }

    pub(super) fn declare(
        &mut self,
        name: &Name,
        ty: Option<&TypeName>,
        value: Option<&Expr>,
    ) -> Result<Value> {
        // `let $s: string;` takes its size from what it is given.
        let fixed = ty.map(|ty| self.resolve_type(ty)).transpose().map(|ty| {
            ty.filter(|ty| !matches!(ty, Type::String(0) | Type::Buffer(0)))
                .map(storable)
        });
        let value = value.map(|value| self.value(value)).transpose();
        let variable = self.introduce_new(name, fixed.as_ref().ok().cloned().flatten())?;
        if let Some(ty) = fixed? {
            self.check_storable(&ty)?;
        }
        if let Err(Stop::Pending(_)) = value {
            self.facts(variable).waiting.note(false);
        }
        match value? {
            Some(value) => self.store(variable, &name.text, value)?,
            None => self.clear_variable(variable),
        }
        Ok(Value::void())
    }

    fn introduce_new(&mut self, name: &Name, fixed: Option<Type>) -> Result<usize> {
        let frame = &self.frames[self.frame];
        if let Some(outer) = self.find_variable(&name.text) {
            let is_hoisted = self
                .variables
                .hoisted
                .get(&(self.unit.id, frame.call))
                .is_some_and(|names| names.contains(&name.text));
            return match is_hoisted {
                true => Ok(outer),
                false => Err(self.error_at(
                    name.span,
                    format!(
                        "Variable {} was already declared. Variable shadowing is not allowed.",
                        name.text
                    ),
                )),
            };
        }
        self.frames[self.frame].declared.insert(name.text.clone());
        Ok(self.introduce(&name.text, Some(name.span), fixed))
    }

    /// Declares a loop's variable, or a function's parameter.
    pub(super) fn bind(&mut self, name: &Name, fixed: Option<Type>, value: Value) -> Result<()> {
        let variable = self.introduce_new(name, fixed)?;
        self.store(variable, &name.text, value)
    }

    /// The first assignment declares the variable, even if its value fails to check.
    pub(super) fn assign_variable(
        &mut self,
        name: &Rc<str>,
        span: Span,
        value: &Expr,
    ) -> Result<()> {
        let early_reads = self
            .find_variable(name)
            .map(|variable| self.facts(variable).early_reads);
        let value = self.value(value);
        let variable = self.find_variable(name).unwrap_or_else(|| {
            self.frames[self.frame].declared.remove(name);
            self.introduce(name, Some(span), None)
        });
        if let Err(Stop::Pending(_)) = value {
            let facts = self.facts(variable);
            facts
                .waiting
                .note(early_reads.is_some_and(|before| facts.early_reads > before));
        }
        self.store(variable, name, value?)
    }

    pub fn store_variable(&mut self, name: &Rc<str>, value: Value) -> Result<()> {
        let variable = self.variable(name)?;
        self.store(variable, name, value)
    }

    fn store(&mut self, variable: usize, name: &str, value: Value) -> Result<()> {
        self.require_at_hand(variable, name)?;
        let Live {
            is_fixed, operands, ..
        } = self.variables.live[variable];
        let old = self.facts(variable).ty.clone();
        let mismatch = |this: &Self| {
            let (old, new) = (old.as_ref().unwrap_or(&Type::Void), value.shown_type());
            this.error(format!("Type mismatch for {name}: trying to assign value of type '{new}' when variable already has a type '{old}'"))
        };
        let ty = match &old {
            Some(old) if is_fixed => {
                let literal = value.as_number().filter(|_| value.is_literal_integer());
                let is_too_large = literal
                    .zip(old.as_int())
                    .is_some_and(|(number, int)| !int.holds(number))
                    || (value.as_constant().is_some()
                        && value.is_string()
                        && value.ty.size() > old.size());
                Some(old.clone()).filter(|_| !is_too_large)
            }
            Some(old) => join_value(old, &value),
            None => Some(value.ty.clone()),
        };
        let ty = ty.ok_or_else(|| mismatch(self))?;
        let is_nested =
            self.walk.operands > operands && ty.shapes().iter().any(|shape| *shape != Shape::Word);

        let facts = self.facts(variable);
        let is_new = old.as_ref() != Some(&ty);
        let mut changed = is_new || (is_nested && !facts.is_volatile);
        facts.ty = Some(ty.clone());
        facts.is_volatile |= is_nested;
        if matches!(value.origin, Origin::Clock(_)) && facts.origin == Origin::Computed {
            facts.origin = value.origin;
            changed = true;
        }
        self.walk.changed |= changed;
        if is_new {
            self.allocate_variable(variable);
        }

        let converted = self.convert(&value, &ty).ok_or_else(|| mismatch(self))?;
        let live = &self.variables.live[variable];
        self.code.assign(&live.dests, converted.leaves());
        if let Some(image) = live.image {
            let stored = Value::of_leaves(ty, live.dests.clone());
            self.write_image(image, &stored)?;
        }
        Ok(())
    }

    pub(super) fn read_variable(&mut self, name: &Rc<str>) -> Result<Value> {
        let variable = self.variable(name)?;
        let facts = self.facts(variable);
        let Some(ty) = facts.ty.clone() else {
            facts.early_reads += 1;
            return Err(Stop::Pending(None));
        };
        let (is_volatile, origin) = (facts.is_volatile, facts.origin);
        let leaves = self.variables.live[variable]
            .dests
            .iter()
            .map(|&dest| match dest {
                Dest::Buf(_) if !is_volatile => Leaf::from(dest),
                _ => self.code.snapshot(dest.into()),
            });
        Ok(Value::of_leaves(ty, leaves).from(origin))
    }

    /// The read in `$x += 1`.
    pub(super) fn read_for_update(&mut self, name: &Rc<str>) -> Result<Value> {
        let variable = self.variable(name)?;
        self.read_variable(name)
            .inspect_err(|_| self.facts(variable).waiting.note(true))
    }

    pub(super) fn address_of_variable(&mut self, name: &Rc<str>) -> Result<Value> {
        let ty = self.read_variable(name)?.ty;
        let variable = self.variable(name)?;
        let Some(src) = self.variables.live[variable].image else {
            self.facts(variable).has_address = true;
            self.walk.changed = true;
            return Err(Stop::Pending(None));
        };
        let address = self.code.compute(|dst| Op::AddressOf { dst, src });
        Ok(Value::word(storable(ty).pointer_to(), address).pointing_into(Space::Kernel))
    }

    /// As [`Checker::guess_map_values`], for variables that were read before they had a type.
    pub(super) fn guess_variables(&mut self, pick: fn(Waiting) -> bool) -> bool {
        let untyped = self
            .variables
            .facts
            .iter_mut()
            .filter(|facts| facts.early_reads > 0 && facts.ty.is_none() && pick(facts.waiting));
        untyped
            .map(|facts| facts.ty = Some(Value::integer(0).ty))
            .count()
            > 0
    }
}

impl Variables {
    pub(super) fn start_walk(&mut self) {
        self.facts
            .iter_mut()
            .for_each(|facts| facts.waiting = Waiting::default());
    }
}
