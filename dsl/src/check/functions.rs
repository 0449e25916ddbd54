//! Functions with types. Each call is a copy of the body, as for a macro.
//!
//! The IR has no jump out of a block, so `return` sets a flag and what follows it tests the flag.

use std::rc::Rc;

use super::macros::Frame;
use super::type_names::storable;
use super::value::Value;
use super::{Checker, Result};
use crate::ir::{Block, Dest, Inst, Op, Reg, Word, walk};
use crate::syntax::ast::{Expr, Macro, Signature, TypeName};
use crate::types::Type;

/// What follows a `return` is nested one level deeper.
const MOST_RETURNS: usize = 500;

/// Where a call's result goes.
#[derive(Clone)]
pub struct Returning {
    name: Rc<str>,
    ty: Type,
    dests: Vec<Dest>,
    /// Until the body is whole, a `return` is an [`Op::Return`] of this register.
    has_returned: Reg,
}

impl Checker<'_> {
    pub(super) fn call_function(
        &mut self,
        definition: &Rc<Macro>,
        signature: &Signature,
        arguments: &[Rc<Expr>],
    ) -> Result<Value> {
        let name = &definition.name.text;
        let is_same =
            |frame: &Frame| (frame.function.iter()).any(|own| Rc::ptr_eq(own, definition));
        if self.frames.iter().any(is_same) {
            let hint = "Use a loop, or a macro with 'if comptime'.".to_owned();
            let message = format!("{name}() calls itself, which the kernel does not allow");
            return Err(self.error(message).with_hint(hint));
        }
        let mut values = Vec::new();
        let parameters = definition.parameters.iter().zip(&signature.parameters);
        for ((parameter, ty), argument) in parameters.zip(arguments) {
            let (ty, value) = (self.declared_type(ty)?, self.value(argument)?);
            let role = format!("{} of {name}()", parameter.text);
            let value = self.at(argument.span, |this| this.pass(&value, &ty, &role))?;
            values.push(value);
        }
        let result = signature.result.as_ref().map(|ty| self.declared_type(ty));
        let ty = result.transpose()?.unwrap_or(Type::Void);
        let returning = Returning {
            name: name.clone(),
            dests: self.code.allocate(ty.shapes()),
            has_returned: self.code.variable(Word::Imm(0)),
            ty,
        };
        self.code.zero(&returning.dests);

        let frame = Frame::of_function(definition, self.code.site());
        let outer = self.walk.returning.replace(returning.clone());
        let loops = std::mem::take(&mut self.walk.loops);
        let (mut body, outcome) = self.apart(|this| {
            this.in_frame(frame, &definition.name, |this| {
                for (parameter, value) in definition.parameters.iter().zip(values) {
                    this.bind(parameter, Some(value.ty.clone()), value)?;
                }
                this.function_body(&returning, &definition.body)
            })
        });
        (self.walk.returning, self.walk.loops) = (outer, loops);
        outcome?;

        let (marker, mut count) = (Op::Return(returning.has_returned.into()), 0);
        walk(&body, &mut |inst| count += usize::from(inst.op == marker));
        if count > MOST_RETURNS {
            return Err(self.error(format!(
                "A function can have at most {MOST_RETURNS} returns"
            )));
        }
        remove_returns(&mut body, returning.has_returned, false);
        self.code.append(body);
        Ok(Value::of_leaves(returning.ty, returning.dests))
    }

    fn function_body(&mut self, returning: &Returning, body: &Expr) -> Result<Value> {
        let value = self.expression(body, returning.ty != Type::Void)?;
        if returning.ty != Type::Void && !value.is_never() {
            self.at(body.span, |this| this.give(returning, value))?;
        }
        Ok(Value::void())
    }

    /// `string` and `buffer` with no size have room for whatever `str` and `buf` read.
    fn declared_type(&mut self, name: &TypeName) -> Result<Type> {
        let ty = match storable(self.resolve_type(name)?) {
            Type::String(0) => self.longest_string(),
            Type::Buffer(0) => Type::Buffer(self.script.config.max_strlen),
            Type::Void => return Ok(Type::Void),
            other => other,
        };
        self.at(name.span, |this| this.check_storable(&ty))?;
        Ok(ty)
    }

    /// Converts an argument or a result. Unlike an assignment, it keeps pointers and numbers apart.
    fn pass(&mut self, value: &Value, ty: &Type, role: &str) -> Result<Value> {
        let literal = value.as_number().filter(|_| value.is_literal_integer());
        let is_allowed = match (&value.ty, ty) {
            (Type::Pointer(from), Type::Pointer(to)) => {
                **from == Type::Void || **to == Type::Void || from.to_string() == to.to_string()
            }
            (_, Type::Pointer(_)) => literal == Some(0),
            (Type::Pointer(_), _) => false,
            (_, Type::Int(int)) => literal.is_none_or(|number| int.holds(number)),
            _ => true,
        };
        let converted = is_allowed.then(|| self.convert(value, ty)).flatten();
        converted.ok_or_else(|| {
            let given = value.shown_type();
            self.error(format!(
                "{role} has type '{ty}', and cannot take this '{given}'"
            ))
        })
    }

    fn give(&mut self, returning: &Returning, value: Value) -> Result<()> {
        let Returning { name, ty, .. } = returning;
        let value = match self.settle(value) {
            Err(super::Stop::Error(_)) => {
                return Err(self.error(format!("{name}() must return a value of type '{ty}'")));
            }
            value => value?,
        };
        let value = self.pass(&value, ty, &format!("The result of {name}()"))?;
        self.code.assign(&returning.dests, value.leaves());
        Ok(())
    }

    pub(super) fn leave_function(&mut self, to: &Returning, value: Option<&Expr>) -> Result<Value> {
        let value = value.map(|value| self.operand(value)).transpose()?;
        match (value, &to.ty) {
            (None, Type::Void) => {}
            (Some(_), Type::Void) => {
                return Err(self.error(format!("{}() has no result type", to.name)));
            }
            (value, _) => self.give(to, value.unwrap_or_else(Value::void))?,
        }
        self.code.emit(Op::Return(to.has_returned.into()));
        Ok(Value::never())
    }
}

/// Tells whether the block may return.
fn remove_returns(block: &mut Block, flag: Reg, in_loop: bool) -> bool {
    let mut may_return = false;
    let mut rest = std::mem::take(block).into_iter();
    while let Some(mut inst) = rest.next() {
        let site = inst.site;
        let at_site = |op| Inst { op, site };
        if inst.op == Op::Return(flag.into()) {
            let src = Word::Imm(1);
            block.push(at_site(Op::Copy { dst: flag, src }));
            block.extend(in_loop.then(|| at_site(Op::Break)));
            return true;
        }
        let (is_loop, mut returns) = (inst.op.is_loop(), false);
        for nested in inst.op.blocks_mut() {
            returns |= remove_returns(nested, flag, in_loop || is_loop);
        }
        block.push(inst);
        may_return |= returns;
        if !returns || (in_loop && !is_loop) {
            continue;
        }
        let (mut then, mut otherwise) = (Vec::new(), Vec::new());
        if in_loop {
            then.push(at_site(Op::Break));
        } else {
            otherwise.extend(rest.by_ref());
            remove_returns(&mut otherwise, flag, false);
        }
        block.push(at_site(Op::If {
            condition: flag.into(),
            then,
            otherwise,
        }));
    }
    may_return
}
