//! From the IR to instructions.
//!
//! The verifier walks every path, and stops early only where it meets a state that it has seen. It
//! knows nothing of what is in a map, so whatever could tell paths or rounds apart is kept in
//! scratch space, which is a map: then its work grows with the code, not with the paths.
//!
//! A body is first rewritten by `prepare`, and `variables` decides where its values live. `ops`
//! compiles it, with `outline` moving loops and long stretches into functions of their own.

mod assign;
mod buffer;
mod cast;
mod compare;
mod edit;
mod inputs;
mod ops;
mod outline;
mod pinned;
mod prepare;
mod reads;
mod scratch;
mod search;
mod task;
mod trigger;
mod variables;

use std::ops::{Deref, DerefMut};

use foldhash::HashMap;
use sonde_dsl::engine::Result;
use sonde_dsl::ir::{Buf, Cause, Data, Function, ProbeId, Program, Reg, Word};

pub use buffer::{Buffer, Bytes};
pub use cast::Cast;
pub use inputs::START_TIME;
pub use outline::Callback;
pub use trigger::{Direct, Trigger};

use crate::asm::{Builder, Control, Label, Linkage, Loop, Operand, Var};
use crate::gate;
use crate::object::{FunctionRef, Object};
use crate::{Options, events::Events, faults::Faults, maps::Maps, stack::Stacks};
use outline::{Machine, Outcome};
use scratch::Scratch;
use variables::Variables;

/// What an [`Emitter`] consults.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub program: &'a Program,
    pub options: &'a Options,
    pub maps: &'a Maps,
    pub events: &'a Events,
    pub faults: &'a Faults,
    pub stacks: &'a Stacks,
}

/// A [`Builder`] that knows the script and the probe being compiled.
pub struct Emitter<'a> {
    builder: Builder,
    pub program: &'a Program,
    pub options: &'a Options,
    pub maps: &'a Maps,
    pub events: &'a Events,
    pub faults: &'a Faults,
    pub stacks: &'a Stacks,
    scratch: Scratch,
    /// Whether every body has to go easy on the stack, not only those with outlined parts.
    save_stack: bool,
    probe: ProbeId,
    variables: Variables,
    frame: Frame,
}

/// What belongs to the one function that is being written.
#[derive(Default)]
struct Frame {
    context: Option<Var>,
    /// Where `Return` goes.
    end: Option<Label>,
    /// In a program's own function, what `Return` sets.
    result: Option<Var>,
    /// In an outlined function, how it tells its caller the way it ended.
    outcome: Option<Outcome>,
    /// Where `Break` and `Continue` go.
    innermost: Option<Loop>,
    machine: Option<Machine>,
    registers: HashMap<Reg, Var>,
}

impl<'a> Emitter<'a> {
    pub fn new(object: Object, parts: Parts<'a>, save_stack: bool) -> Self {
        let Parts {
            program,
            options,
            maps,
            events,
            faults,
            stacks,
        } = parts;
        let mut builder = Builder::default();
        builder.object = object;
        Self {
            builder,
            program,
            options,
            maps,
            events,
            faults,
            stacks,
            scratch: Scratch::default(),
            save_stack,
            probe: ProbeId(0),
            variables: Variables::default(),
            frame: Frame::default(),
        }
    }

    pub fn finish(mut self) -> Result<Object> {
        self.size_scratch();
        self.builder.finish()
    }

    /// Defines the entry function of a program, which returns 0 if it runs off its end. `section`
    /// is its name in an exported object, such as `kprobe/vfs_read`.
    pub fn program(&mut self, section: &str, code: impl FnOnce(&mut Self)) -> FunctionRef {
        let entry = self.function_with_context(section, Linkage::Global, code);
        self.object.functions[entry.0 as usize].section = Some(section.into());
        entry
    }

    /// Defines a function that takes a program's context and can run bodies.
    pub fn function_with_context(
        &mut self,
        name: &str,
        linkage: Linkage,
        code: impl FnOnce(&mut Self),
    ) -> FunctionRef {
        self.function(name, linkage, |cx, [context]| {
            let frame = Frame {
                context: Some(context),
                ..Frame::default()
            };
            let outer = std::mem::replace(&mut cx.frame, frame);
            cx.releasing(code);
            cx.ret(0);
            cx.hold_scratch_where_used();
            cx.frame = outer;
        })
    }

    /// The program's argument. Loops and callbacks lack it: whatever in them needs it (context
    /// inputs, stacks) is computed before they start.
    pub fn context(&self) -> Var {
        self.frame
            .context
            .expect("what needs the context is hoisted out of loops")
    }

    /// Runs `function`, the body of `probe` or a variant of it, and then carries on with what it
    /// returned. An attached probe's body does nothing before all are attached, or once one has
    /// sent `Exit`.
    pub fn body(&mut self, probe: ProbeId, function: &Function, trigger: &dyn Trigger) -> Var {
        let definition = &self.program.probes[probe.index()];
        let (result, end) = (self.var(0), self.label());
        self.set_site(definition.site);
        self.probe = probe;
        if gate::applies_to(definition) {
            self.skip_unless_tracing(end);
        }
        (self.frame.end, self.frame.result) = (Some(end), Some(result));
        self.frame.registers.clear();
        self.releasing(|cx| {
            let prepared = prepare::prepare(function);
            cx.place_variables(function, &prepared, cx.save_stack);
            cx.code(&prepared.code, trigger);
        });
        self.bind(end);
        result
    }

    /// Jumps to `label` unless attached probes are to run now. [`Self::body`] does this itself.
    pub fn skip_unless_tracing(&mut self, label: Label) {
        gate::skip_unless_open(self, label);
    }

    /// The probe whose body is being compiled.
    pub fn probe(&self) -> ProbeId {
        self.probe
    }

    /// The end of the probe's body. Not for use in loops and callbacks.
    pub fn end(&self) -> Label {
        self.frame.end.expect("a body is being compiled")
    }

    /// Counts a fault at the current site.
    pub fn fault(&mut self, cause: Cause) {
        self.faults.count(self, cause)
    }

    pub fn word(&mut self, word: Word) -> Operand {
        match word {
            Word::Imm(number) => number.into(),
            Word::Reg(reg) => match self.variables.in_memory(reg) {
                Some(place) => self.load_word(place).into(),
                None => self.register(reg).into(),
            },
        }
    }

    /// Gives an IR register a value, which must be a number to the verifier.
    pub fn define(&mut self, reg: Reg, value: impl Into<Operand>) {
        match self.variables.in_memory(reg) {
            Some(place) => self.store_word(place, value),
            None => {
                let var = self.register(reg);
                self.set(var, value);
            }
        }
    }

    fn register(&mut self, reg: Reg) -> Var {
        *self
            .frame
            .registers
            .entry(reg)
            .or_insert_with(|| self.builder.unset())
    }

    pub fn buffer(&self, buf: Buf) -> Buffer {
        self.variables.buffer(buf)
    }

    pub fn data(&self, data: Data) -> Bytes<'a> {
        match data {
            Data::Buf(buf) => self.buffer(buf).into(),
            Data::Const(id) => Bytes::Constant(&self.program.constants[id.index()]),
        }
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
