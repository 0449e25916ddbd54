//! From the IR to instructions.

mod buffer;
mod trigger;

use std::ops::{Deref, DerefMut};

use sonde_dsl::ir::{
    Block, Buf, Cause, Data, Dest, Function, Input, Leaf, ProbeId, Program, Reg, Shape, Space, Word,
};
use sonde_dsl::types::Int;

pub use buffer::{Buffer, Bytes};
pub use trigger::{Direct, Trigger};

use crate::asm::{Builder, Control, Label, Loop, Operand, Place, Var};
use crate::object::FunctionRef;
use crate::{Options, events::Events, faults::Faults, maps::Maps, stack::Stacks};

/// A [`Builder`] that knows the script and the probe being compiled.
pub struct Emitter<'a> {
    builder: Builder,
    pub program: &'a Program,
    pub options: &'a Options,
    pub maps: &'a Maps,
    pub events: &'a Events,
    pub faults: &'a Faults,
    pub stacks: &'a Stacks,
}

/// A loop body as a function, for a helper to call back.
#[derive(Debug, Clone, Copy)]
pub struct Callback {
    pub function: FunctionRef,
    /// What the helper must pass on as the callback's last argument.
    pub environment: Place,
}

#[allow(unused_variables)]
impl<'a> Emitter<'a> {
    /// Defines the entry function of a program, which returns 0 if it runs off its end. `section`
    /// is its name in an exported object, such as `kprobe/vfs_read`.
    pub fn program(&mut self, section: &str, code: impl FnOnce(&mut Self)) -> FunctionRef {
        todo!()
    }

    /// The program's argument. Loops and callbacks lack it: whatever in them needs it (context
    /// inputs, stacks) is computed before they start.
    pub fn context(&self) -> Var {
        todo!()
    }

    /// Runs `function`, the body of `probe` or a variant of it, and then carries on. An attached
    /// probe's body does nothing before all are attached, or once one has sent `Exit`.
    pub fn body(&mut self, probe: ProbeId, function: &Function, trigger: &dyn Trigger) {
        todo!()
    }

    /// Jumps to `label` unless attached probes are to run now. [`Self::body`] does this itself.
    pub fn skip_unless_tracing(&mut self, label: Label) {
        todo!()
    }

    /// The probe whose body is being compiled.
    pub fn probe(&self) -> ProbeId {
        todo!()
    }

    /// The end of the probe's body. Not for use in loops and callbacks.
    pub fn end(&self) -> Label {
        todo!()
    }

    /// Counts a fault at the current site.
    pub fn fault(&mut self, cause: Cause) {
        self.faults.count(self, cause)
    }

    pub fn word(&mut self, word: Word) -> Operand {
        todo!()
    }

    /// Gives an IR register a value, which must be a number to the verifier.
    pub fn define(&mut self, reg: Reg, value: impl Into<Operand>) {
        todo!()
    }

    pub fn buffer(&self, buf: Buf) -> Buffer {
        todo!()
    }

    pub fn data(&self, data: Data) -> Bytes<'a> {
        todo!()
    }

    pub fn input(&mut self, input: Input) -> Operand {
        todo!()
    }

    /// Reads an integer of traced memory. If that fails it gives 0 and jumps to `failed`, if given.
    /// No fault is counted.
    pub fn read_int(
        &mut self,
        space: Space,
        address: impl Into<Operand>,
        offset: i32,
        int: Int,
        failed: Option<Label>,
    ) -> Var {
        todo!()
    }

    /// Memory of any size, aligned to 8 and not initialised, that is this run's own until the
    /// current IR instruction ends. It is on the stack if it is small, else in scratch space.
    pub fn temporary(&mut self, bytes: u32) -> Place {
        todo!()
    }

    /// As [`Self::temporary`], but always in scratch space: it can be indexed by a variable, need
    /// not be initialised for a helper, and is there in long loops and callbacks. A run that gets as
    /// far as using scratch space pays a few nanoseconds for it, once.
    pub fn scratch(&mut self, bytes: u32) -> Place {
        todo!()
    }

    /// Writes a leaf as `shape` at `to`, which has [`Buffer::size`] bytes.
    pub fn store_leaf(&mut self, to: Place, shape: Shape, leaf: Leaf) {
        todo!()
    }

    /// Reads what [`Self::store_leaf`] wrote.
    pub fn load_leaf(&mut self, dest: Dest, from: Place, shape: Shape) {
        todo!()
    }

    /// Gives a register or buffer its zero value.
    pub fn clear(&mut self, dest: Dest) {
        todo!()
    }

    /// `dst = src` as [`sonde_dsl::ir::Op::Assign`] has it, at the cost of the real length.
    pub fn assign(&mut self, dst: Buffer, src: Bytes<'_>) {
        todo!()
    }

    /// The length in bytes: a constant, or clamped to the capacity.
    pub fn length(&mut self, bytes: Bytes<'_>) -> Operand {
        todo!()
    }

    /// Completes a counted buffer whose first `length` bytes have been written.
    pub fn set_length(&mut self, buffer: Buffer, length: impl Into<Operand>) {
        todo!()
    }

    /// Zeroes all that a counted buffer does not use, so that the whole can be a hash key.
    pub fn pad(&mut self, buffer: Buffer) {
        todo!()
    }

    /// Writes the [`sonde_dsl::record`] encoding, padded with zeros, and returns its size. `to`
    /// needs room for 16 bytes more than the capacity rounded up to 8.
    pub fn encode(&mut self, to: Place, bytes: Bytes<'_>) -> Operand {
        todo!()
    }

    /// Jumps to `different` unless the two have the same length and contents.
    pub fn compare(&mut self, left: Bytes<'_>, right: Bytes<'_>, different: Label) {
        todo!()
    }

    /// Repeats `round` until it jumps to `done`, up to millions of times on every kernel, while the
    /// verifier checks it once. No variable, label or stack space passes into a round, out of it, or
    /// across a long loop or [`Self::loop_body`] within it: keep state in [`Self::scratch`].
    pub fn long_loop(&mut self, round: impl FnOnce(&mut Self, Loop)) {
        todo!()
    }

    /// Compiles IR within [`Self::long_loop`] or [`Self::callback`]; `Break` and `Continue` go to
    /// `labels`.
    pub fn loop_body(&mut self, body: &Block, labels: Loop) {
        todo!()
    }

    /// Makes `round` a callback of `N` arguments, of which the last is the environment, and lets
    /// `call` hand it to a helper. It returns 0 at `next` or at its end, and 1 at `done`. A `Return`
    /// within it takes effect after `call`. As in a long loop, only scratch space is shared.
    pub fn callback<const N: usize>(
        &mut self,
        round: impl FnOnce(&mut Self, [Var; N], Loop),
        call: impl FnOnce(&mut Self, Callback),
    ) {
        todo!()
    }
}

impl Control for Emitter<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl Deref for Emitter<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Emitter<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}
