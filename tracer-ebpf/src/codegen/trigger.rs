//! What a probe's body asks of the program that it is compiled into.

use sonde_dsl::ir::{EventId, Input, Leaf};

use super::Emitter;
use crate::asm::Operand;

/// Knows how one type of program sees its event. Its methods may use variables that were set before
/// [`Emitter::body`] was called.
pub trait Trigger {
    /// One of `PointIndex`, `Context`, `ContextAddress`, `Register`, `SyscallArgument`,
    /// `SyscallNumber`, `SyscallResult` and `FunctionAddress`. Every other input is offered too,
    /// except in loops. `None` leaves it to the compiler, which takes the point's index for 0 and
    /// reads fields and registers straight from [`Emitter::context`].
    ///
    /// The result must be a number to the verifier: see [`crate::asm::Builder::untype`].
    fn input(&self, _cx: &mut Emitter<'_>, _input: Input) -> Option<Operand> {
        None
    }

    /// Writes an [`sonde_dsl::ir::Op::Emit`] outside any loop in its own way, and says if it did.
    fn emit(&self, _cx: &mut Emitter<'_>, _event: EventId, _arguments: &[Leaf]) -> bool {
        false
    }
}

/// For a program that runs one point, whose context is just as the IR describes it.
#[derive(Debug, Clone, Copy)]
pub struct Direct;

impl Trigger for Direct {}
