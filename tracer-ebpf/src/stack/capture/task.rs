//! Reading the kernel's record of the current task.

use sonde_dsl::engine::EngineError;
use sonde_dsl::ir::Space;
use sonde_dsl::types::Int;

use crate::asm::{Helper, Var};
use crate::codegen::Emitter;
use crate::features::Feature;
use crate::kernel_types;

/// A pointer to a struct of the kernel.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub address: Var,
    structure: &'static str,
    /// The verifier knows its type, and so allows plain loads through it.
    typed: bool,
}

impl Pointer {
    pub fn current_task(cx: &mut Emitter<'_>) -> Self {
        let typed = Feature::TypedTask.is_present();
        let address = cx.call(
            if typed {
                Helper::TypedTask
            } else {
                Helper::Task
            },
            (),
        );
        Self {
            address,
            structure: "task_struct",
            typed,
        }
    }

    pub fn untyped(address: Var, structure: &'static str) -> Self {
        Self {
            address,
            structure,
            typed: false,
        }
    }

    pub fn word_at(self, cx: &mut Emitter<'_>, offset: u32) -> Var {
        match self.typed {
            true => cx.load_word(self.address.at(offset)),
            false => cx.read_int(Space::Kernel, self.address, offset as i32, Int::U64, None),
        }
    }

    /// A field of 64 bits that is no pointer.
    pub fn number(self, cx: &mut Emitter<'_>, field: &str) -> Var {
        let offset = kernel_types::field_offset(self.structure, field).unwrap_or_else(|| {
            let message = format!(
                "Stacks need the field '{field}' of the kernel's struct {}",
                self.structure
            );
            cx.refuse(
                EngineError::new(message).with_remedy("Use a kernel with CONFIG_DEBUG_INFO_BTF=y"),
            );
            0
        });
        self.word_at(cx, offset)
    }

    /// A field that points to a `structure`. Reads through a null pointer give 0.
    pub fn follow(self, cx: &mut Emitter<'_>, field: &str, structure: &'static str) -> Self {
        Self {
            address: self.number(cx, field),
            structure,
            typed: self.typed,
        }
    }

    /// A pointer field, as a number.
    pub fn address_in(self, cx: &mut Emitter<'_>, field: &str) -> Var {
        let pointer = self.number(cx, field);
        if self.typed {
            cx.untype(pointer)
        } else {
            pointer
        }
    }

    /// The registers that a task had when it entered the kernel, which are at the top of its
    /// kernel stack.
    pub fn user_registers(self, cx: &mut Emitter<'_>) -> Self {
        if Feature::TaskRegisters.is_present() {
            let address = cx.call(Helper::TaskRegisters, (self.address,));
            return Self {
                address,
                structure: "pt_regs",
                typed: true,
            };
        }
        let stack = self.address_in(cx, "stack");
        // It is unknown only without BTF, which has been refused by now.
        let offset = crate::stack::arch::user_registers().unwrap_or(0);
        Self::untyped(cx.add(stack, offset), "pt_regs")
    }
}
