//! x86-64: registers, calling conventions and syscall numbers.

mod code;
pub mod operand;

use sonde_dsl::probe::Register;

use super::{Passing, Shape};

pub const ELF: object::Architecture = object::Architecture::X86_64;
/// How `ld.so.cache` marks this architecture's libraries.
pub const LIBRARY_FLAGS: u32 = 0x0303;

pub const SYSCALLS: &str = include_str!("syscalls.txt");

/// The kernel's `struct pt_regs`, in order.
const SAVED: [&str; 21] = [
    "r15", "r14", "r13", "r12", "bp", "bx", "r11", "r10", "r9", "r8", "ax", "cx", "dx", "si", "di",
    "orig_rax", "ip", "cs", "flags", "sp", "ss",
];

pub const ARGUMENTS: &[&str] = &["di", "si", "dx", "cx", "r8", "r9"];
pub const GO_ARGUMENTS: &[&str] = &["ax", "bx", "cx", "di", "si", "r8", "r9", "r10", "r11"];
pub const FLOAT_ARGUMENTS: usize = 8;
/// By DWARF's numbers for them.
pub const DWARF_REGISTERS: &[&str] = &[
    "ax", "dx", "cx", "bx", "si", "di", "bp", "sp", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
    "r15",
];
pub const RESULT: &str = "ax";
/// From the stack pointer at a function's entry, past the return address.
pub const FIRST_STACK_ARGUMENT: i64 = 8;
pub const FIRST_GO_STACK_ARGUMENT: i64 = 8;
/// The caller passes the address at which to put a large result.
pub const LARGE_RESULT_ARGUMENTS: usize = 1;
/// Registers that one value did not fit in may take a later one.
pub const FILLS_GAPS: bool = true;

/// The processor cannot watch reads alone.
pub const WATCHPOINT_MODES: &[&str] = &["rw", "w", "x"];

pub fn register(name: &str) -> Option<Register> {
    let name = if name == "pc" { "ip" } else { name };
    let index = SAVED.iter().position(|saved| *saved == name)?;
    Some(Register(index as u16 * 8))
}

/// Where Go code keeps the address of the running goroutine.
pub const GOROUTINE: &str = "r14";

/// By the System V convention.
pub fn passing(shape: &Shape) -> Passing {
    match shape.size.div_ceil(8) as usize {
        3.. => Passing::Stack,
        words => Passing::Registers {
            integers: shape.integer_words,
            floats: words - shape.integer_words,
        },
    }
}
