//! Structured control flow and functions, for the builder and whatever wraps it.

use super::{Alu, Builder, Label, Operand, Test, Var};
use crate::object::FunctionRef;

/// How the verifier checks a function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Linkage {
    /// Again at each call, with what it knows there. Takes pointers, and can be a callback.
    Static,
    /// Once, however often it is called. Takes and returns only numbers.
    Global,
}

/// Where the body of a loop can jump.
#[derive(Debug, Clone, Copy)]
pub struct Loop {
    pub next: Label,
    pub done: Label,
}

pub trait Control: Sized {
    fn builder(&mut self) -> &mut Builder;

    fn when(&mut self, test: Test, then: impl FnOnce(&mut Self)) {
        let done = self.builder().label();
        self.builder().jump_if(!test, done);
        then(self);
        self.builder().bind(done);
    }

    fn either(
        &mut self,
        test: Test,
        then: impl FnOnce(&mut Self),
        otherwise: impl FnOnce(&mut Self),
    ) {
        self.block(|this, done| {
            this.when(test, |this| {
                then(this);
                this.builder().jump(done);
            });
            otherwise(this);
        });
    }

    /// Runs `body`, which can leave early by jumping to the label that it is given.
    fn block<T>(&mut self, body: impl FnOnce(&mut Self, Label) -> T) -> T {
        let done = self.builder().label();
        let result = body(self, done);
        self.builder().bind(done);
        result
    }

    /// Runs `body` with its variable at 0, `step` and so on while that is below `end`, a constant
    /// or a clamped value. The verifier walks every round, so rounds times instructions should stay
    /// in the thousands; beyond that there is [`crate::codegen::Emitter::long_loop`].
    fn repeat(
        &mut self,
        end: impl Into<Operand>,
        step: u32,
        body: impl FnOnce(&mut Self, Var, Loop),
    ) {
        let (b, end) = (self.builder(), end.into());
        let (top, next, done) = (b.label(), b.label(), b.label());
        let counter = b.var(0);
        b.jump_if(end.equals(0), done);
        b.bind(top);
        body(self, counter, Loop { next, done });
        let b = self.builder();
        b.bind(next);
        b.update(counter, Alu::Add, step);
        // Older verifiers decide a comparison only if its right side is the constant.
        b.jump_if(end.above(counter), top);
        b.bind(done);
    }

    /// Frees the stack space that `body` takes when it ends.
    fn scope<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let stack = self.builder().draft.stack;
        let result = body(self);
        self.builder().draft.stack = stack;
        result
    }

    /// Defines a function of `N` arguments, which returns 0 if it runs off its end. It shares no
    /// variable, label, stack or scratch space with the one being written. Calls nest 8 deep.
    fn function<const N: usize>(
        &mut self,
        name: &str,
        linkage: Linkage,
        body: impl FnOnce(&mut Self, [Var; N]),
    ) -> FunctionRef {
        let (outer, parameters) = self.builder().begin_function();
        body(self, parameters);
        self.builder().end_function(outer, name, linkage, N)
    }

    /// As [`Self::function`], but defined only the first time that `name` is asked for.
    fn routine<const N: usize>(
        &mut self,
        name: &str,
        linkage: Linkage,
        body: impl FnOnce(&mut Self, [Var; N]),
    ) -> FunctionRef {
        let known = self.builder().object.find_function(name);
        known.unwrap_or_else(|| self.function(name, linkage, body))
    }
}

impl Control for Builder {
    fn builder(&mut self) -> &mut Builder {
        self
    }
}
