//! Collects the instructions of one function at a time.

use sonde_dsl::engine::EngineError;
use sonde_dsl::ir::SiteId;
use sonde_dsl::types::Int;

use super::inst::{Callee, Inst};
use super::{Arguments, Base, Helper, Label, Operand, Place, Test, Var};
use crate::object::{FunctionRef, Kfunc, Object};

/// A function that is being written.
#[derive(Debug)]
pub(super) struct Draft {
    pub code: Vec<Inst>,
    pub vars: u32,
    pub labels: u32,
    /// Bytes of stack in use now.
    pub stack: u32,
    pub deepest_stack: u32,
}

#[derive(Debug, Default)]
pub struct Builder {
    /// Where maps, globals and constants are declared.
    pub object: Object,
    pub(super) draft: Draft,
    pub(super) site: Option<SiteId>,
    refusal: Option<EngineError>,
}

impl Default for Draft {
    fn default() -> Self {
        Self {
            code: Vec::new(),
            vars: Var::SCRATCH.0 + 1,
            labels: 0,
            stack: 0,
            deepest_stack: 0,
        }
    }
}

impl Builder {
    pub(super) fn push(&mut self, inst: Inst) {
        self.draft.code.push(inst);
    }

    /// The script text that is being compiled.
    pub fn site(&self) -> SiteId {
        self.site.unwrap_or(SiteId(0))
    }

    pub fn set_site(&mut self, site: SiteId) {
        if self.site.replace(site) != Some(site) {
            self.push(Inst::Site(site));
        }
    }

    /// Fails the compilation, at the current site unless the error has one. The first error
    /// counts, and the caller carries on with whatever code it likes.
    pub fn refuse(&mut self, mut error: EngineError) {
        error.site = error.site.or(self.site);
        self.refusal.get_or_insert(error);
    }

    pub fn finish(self) -> Result<Object, EngineError> {
        self.refusal.map_or(Ok(self.object), Err)
    }

    /// A variable that has no value yet.
    pub fn unset(&mut self) -> Var {
        self.draft.vars += 1;
        Var(self.draft.vars - 1)
    }

    /// A new variable that starts as `value`.
    pub fn var(&mut self, value: impl Into<Operand>) -> Var {
        let var = self.unset();
        self.set(var, value);
        var
    }

    pub fn set(&mut self, dst: Var, src: impl Into<Operand>) {
        let src = src.into();
        self.push(Inst::Move { dst, src });
    }

    pub fn load(&mut self, from: Place, int: Int) -> Var {
        let (dst, bytes) = (self.unset(), int.bytes);
        self.push(Inst::Load { dst, from, bytes });
        if int.signed && bytes < 8 {
            self.wrap(dst, int)
        } else {
            dst
        }
    }

    pub fn store(&mut self, to: Place, int: Int, value: impl Into<Operand>) {
        let (src, bytes) = (value.into(), int.bytes);
        self.push(Inst::Store { to, src, bytes });
    }

    pub fn load_word(&mut self, from: Place) -> Var {
        self.load(from, Int::U64)
    }

    pub fn store_word(&mut self, to: Place, value: impl Into<Operand>) {
        self.store(to, Int::U64, value);
    }

    /// The place `offset` bytes past `place`. The verifier must know a bound on `offset`.
    pub fn index(&mut self, place: Place, offset: impl Into<Operand>) -> Place {
        match offset.into() {
            Operand::Imm(bytes) => place.plus(bytes as u32),
            offset => {
                let pointer = self.add(Place::new(place.base, 0), offset);
                Place::new(Base::Var(pointer), place.offset)
            }
        }
    }

    /// Stack space, aligned to 8 and not initialised, until the enclosing
    /// [`super::Control::scope`] ends. A chain of calls has 512 bytes in all: take a few words here,
    /// and anything larger from [`crate::codegen::Emitter::temporary`].
    pub fn stack(&mut self, bytes: u32) -> Place {
        let draft = &mut self.draft;
        draft.stack += bytes.next_multiple_of(8);
        draft.deepest_stack = draft.deepest_stack.max(draft.stack);
        Place::new(Base::Frame, -(draft.stack as i32))
    }

    pub fn stack_in_use(&self) -> u32 {
        self.draft.stack
    }

    fn call_any(&mut self, callee: Callee, arguments: impl Arguments) -> Var {
        let (result, arguments) = (self.unset(), arguments.operands().into_boxed_slice());
        self.push(Inst::Call {
            callee,
            arguments,
            result,
        });
        result
    }

    pub fn call(&mut self, helper: Helper, arguments: impl Arguments) -> Var {
        self.call_any(Callee::Helper(helper), arguments)
    }

    pub fn call_kfunc(&mut self, kfunc: Kfunc, arguments: impl Arguments) -> Var {
        self.call_any(Callee::Kernel(kfunc), arguments)
    }

    pub fn call_function(&mut self, function: FunctionRef, arguments: impl Arguments) -> Var {
        self.call_any(Callee::Function(function), arguments)
    }

    /// A label to [`Self::bind`] later. Code that no jump reaches is dropped.
    pub fn label(&mut self) -> Label {
        self.draft.labels += 1;
        Label(self.draft.labels - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.push(Inst::Label(label));
    }

    pub fn jump(&mut self, label: Label) {
        self.push(Inst::Jump(label));
    }

    pub fn jump_if(&mut self, test: Test, label: Label) {
        match test.outcome() {
            Some(true) => self.jump(label),
            Some(false) => {}
            None => self.push(Inst::Branch(test, label)),
        }
    }

    /// Returns from the current function. In a probe's body, jump to
    /// [`crate::codegen::Emitter::end`] instead, which gives the scratch space back.
    pub fn ret(&mut self, value: impl Into<Operand>) {
        self.push(Inst::Return(value.into()));
    }
}
