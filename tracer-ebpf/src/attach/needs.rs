//! What a probe asks about its event, which decides whether a cheaper source will do.

use sonde_dsl::ir::{self, Function, Input, Op};

use crate::arch::POSITION_REGISTERS;

/// What a body asks about the event.
#[derive(Default)]
pub struct Needs {
    pub context: bool,
    /// The context as memory, rather than field by field.
    pub context_address: bool,
    /// Something about the task or the CPU that the event came on.
    pub task: bool,
    /// An argument with its type, for a helper.
    pub types: bool,
    /// Something that tells one instruction of a program from the next.
    pub position: bool,
}

impl Needs {
    pub fn of(body: &Function) -> Self {
        let mut needs = Self::default();
        ir::walk(&body.code, &mut |inst| match inst.op {
            Op::Input { input, .. } => match input {
                Input::Context { .. } | Input::Register(_) => needs.context = true,
                Input::ContextAddress => (needs.context, needs.context_address) = (true, true),
                Input::PointIndex
                | Input::Time(_)
                | Input::StartTime
                | Input::Jiffies
                | Input::Random => {}
                _ => needs.task = true,
            },
            Op::Load { space, .. } | Op::Read { space, .. } | Op::ReadText { space, .. } => {
                needs.task |= space == ir::Space::User;
            }
            Op::SocketCookie { .. } => needs.types = true,
            Op::Comm { pid: None, .. }
            | Op::Stack { .. }
            | Op::Signal { .. }
            | Op::WriteUser { .. } => needs.task = true,
            _ => {}
        });
        ir::walk(&body.code, &mut |inst| {
            needs.position |= match inst.op {
                Op::Input { input, .. } => match input {
                    Input::Register(register) => POSITION_REGISTERS.contains(&register.0),
                    other => matches!(other, Input::ContextAddress | Input::FunctionAddress),
                },
                ref other => matches!(other, Op::Stack { .. }),
            }
        });
        needs
    }
}
