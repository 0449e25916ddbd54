//! Kretprobes that are attached as fexit programs.
//!
//! The kernel has room for only a few calls in progress under one kretprobe, about ten on a small
//! machine, and misses the rest: a function that blocks soon has more. An fexit program misses none,
//! and costs less.

use sonde_dsl::ir::{self, Input, Op, Program, Space};
use sonde_dsl::probe::{BtfId, Register};
use sonde_dsl::types::Int;
use sonde_host::kernel_types;

use super::event::Event;
use super::source::{Source, Traced};
use crate::arch;
use crate::asm::Operand;
use crate::codegen::{Emitter, Trigger};

/// Each takes tens of milliseconds to attach.
pub const MOST: usize = 32;

/// Gives a body the result, from the slot that follows the function's arguments.
pub struct AtExit {
    slot: u32,
}

pub fn is_kretprobe(event: &Event) -> bool {
    matches!(
        event.source,
        Source::Kprobe {
            on_return: true,
            ..
        }
    )
}

/// The same event from another source, if its probes cannot tell the difference.
pub fn as_fexit(event: &Event, program: &Program) -> Option<(Event, AtExit)> {
    let Source::Kprobe {
        symbol: Some(name),
        on_return: true,
        ..
    } = &event.source
    else {
        return None;
    };
    let mut can_tell = false;
    for run in &event.runs {
        let body = &program.probes[run.probe.index()].body;
        ir::walk(&body.code, &mut |inst| {
            can_tell |= match inst.op {
                Op::Input {
                    input: Input::Register(Register(offset)),
                    ..
                } => offset != arch::RESULT_REGISTER,
                Op::Input { input, .. } => {
                    matches!(input, Input::Context { .. } | Input::ContextAddress)
                }
                Op::Stack { dst } => {
                    matches!(body.bufs[dst.index()], ir::Shape::Stack { user: false, .. })
                }
                Op::Override { .. } => true,
                _ => false,
            };
        });
    }
    let id = kernel_types::function_id(name).filter(|_| !can_tell)?;
    let slot = kernel_types::argument_words(id)?;
    let function = Traced::Kernel(BtfId { module: None, id });
    let source = Source::Trampoline {
        function,
        on_return: true,
    };
    Some((
        Event {
            source,
            runs: event.runs.clone(),
        },
        AtExit { slot },
    ))
}

impl Trigger for AtExit {
    fn input(&self, cx: &mut Emitter<'_>, input: Input) -> Option<Operand> {
        matches!(input, Input::Register(_)).then(|| {
            // The verifier would let only some types of result be loaded directly.
            let context = cx.context();
            let slots = cx.untype(context);
            cx.read_int(Space::Kernel, slots, 8 * self.slot as i32, Int::U64, None)
                .into()
        })
    }
}
