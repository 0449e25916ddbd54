//! Where a program finds a syscall's number, arguments and result.

use sonde_dsl::engine::EngineError;
use sonde_dsl::ir::{Input, Space};
use sonde_dsl::types::Int;

use crate::arch;
use crate::asm::{Control, Helper, Operand, Var};
use crate::codegen::{Emitter, Trigger};
use crate::features::Feature;

pub enum Arguments {
    /// In the record of the syscall's own tracepoint, or of `raw_syscalls`, which is laid out alike.
    Record,
    /// In the saved registers, at the raw tracepoint.
    Registers { number: Var },
}

impl Arguments {
    /// A raw tracepoint is given the saved registers, then the number or the result.
    pub fn raw_number(cx: &mut Emitter<'_>, exit: bool) -> Var {
        if exit {
            return saved_register(cx, arch::SYSCALL_NUMBER);
        }
        let context = cx.context();
        cx.load_word(context.at(8))
    }

    pub fn argument(&self, cx: &mut Emitter<'_>, index: u8) -> Var {
        match self {
            Self::Record => {
                let context = cx.context();
                cx.load_word(context.at(16 + 8 * u32::from(index)))
            }
            Self::Registers { .. } => {
                saved_register(cx, (arch::SYSCALL_ARGUMENTS[usize::from(index)], Int::U64))
            }
        }
    }

    pub fn number(&self, cx: &mut Emitter<'_>) -> Var {
        match self {
            Self::Record => {
                let context = cx.context();
                cx.load(context.at(8), Int::I32)
            }
            Self::Registers { number } => *number,
        }
    }
}

/// Ends the program for a 32-bit syscall, whose number means another one.
pub fn skip_32_bit_callers(cx: &mut Emitter<'_>) {
    let (field, bit) = arch::COMPAT_SYSCALL_FLAG;
    let offset =
        sonde_host::kernel_types::field_offset("task_struct", field).unwrap_or_else(|| {
            let error = EngineError::new("tracing this many syscalls needs the kernel's BTF");
            cx.refuse(error.with_remedy("Use a kernel built with CONFIG_DEBUG_INFO_BTF=y."));
            0
        });
    let flags = if Feature::TypedTask.is_present() {
        let task = cx.call(Helper::TypedTask, ());
        cx.load(task.at(offset), Int::U32)
    } else {
        let task = cx.call(Helper::Task, ());
        cx.read_int(Space::Kernel, task, offset as i32, Int::U32, None)
    };
    let is_compat = cx.and(flags, bit);
    cx.when(is_compat.differs(0), |cx| cx.ret(1));
}

fn saved_register(cx: &mut Emitter<'_>, (offset, int): (u32, Int)) -> Var {
    if Feature::TaskRegisters.is_present() {
        // The verifier knows this pointer's type, so a plain load will do.
        let task = cx.call(Helper::TypedTask, ());
        let registers = cx.call(Helper::TaskRegisters, (task,));
        return cx.load(registers.at(offset), int);
    }
    let context = cx.context();
    let registers = cx.load_word(context.at(0));
    cx.read_int(Space::Kernel, registers, offset as i32, int, None)
}

impl Trigger for Arguments {
    fn input(&self, cx: &mut Emitter<'_>, input: Input) -> Option<Operand> {
        Some(Operand::Var(match input {
            Input::SyscallArgument(index) => self.argument(cx, index),
            Input::SyscallNumber => self.number(cx),
            Input::SyscallResult => {
                let context = cx.context();
                cx.load_word(context.at(if let Self::Record = self { 16 } else { 8 }))
            }
            _ => return None,
        }))
    }
}
