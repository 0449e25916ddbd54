//! Takes stacks in the kernel.
#![allow(unused_variables)]

use sonde_dsl::engine::Result;
use sonde_dsl::ir::Program;

use crate::asm::Operand;
use crate::codegen::{Buffer, Emitter};
use crate::object::Object;

/// The most bytes that a stack's buffer holds.
pub fn capacity(user: bool, limit: Option<u32>) -> u32 {
    8 * (limit.unwrap_or(127) + u32::from(user))
}

pub struct Stacks;

impl Stacks {
    pub fn plan(program: &Program, object: &mut Object) -> Result<Self> {
        Ok(Self)
    }

    /// Compiles `Op::Stack`: fills `dst`, a counted buffer in scratch space. [`Emitter::context`]
    /// is always at hand.
    pub fn capture(&self, cx: &mut Emitter<'_>, dst: Buffer) {}

    /// Compiles `Op::Length` of a stack.
    pub fn frames(&self, cx: &mut Emitter<'_>, stack: Buffer) -> Operand {
        todo!()
    }

    /// Compiles `Input::AddressSpace`. [`Emitter::context`] is always at hand.
    pub fn address_space(&self, cx: &mut Emitter<'_>) -> Operand {
        todo!()
    }
}

impl crate::events::StackSource for Stacks {
    fn expand(&mut self, id: u64, user: bool, out: &mut Vec<u8>) {}
}
