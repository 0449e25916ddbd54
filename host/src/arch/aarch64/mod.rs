//! arm64: registers, calling conventions and syscall numbers.

mod code;
pub mod operand;

use sonde_dsl::probe::Register;

use super::{Passing, Shape};

pub const ELF: object::Architecture = object::Architecture::Aarch64;
/// How `ld.so.cache` marks this architecture's libraries.
pub const LIBRARY_FLAGS: u32 = 0x0a03;

pub const SYSCALLS: &str = include_str!("syscalls.txt");

/// By DWARF's numbers for them, which is also their order in the kernel's `struct pt_regs`.
pub const DWARF_REGISTERS: &[&str] = &[
    "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14",
    "x15", "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27",
    "x28", "x29", "x30", "sp",
];
pub const ARGUMENTS: &[&str] = DWARF_REGISTERS.split_at(8).0;
pub const GO_ARGUMENTS: &[&str] = DWARF_REGISTERS.split_at(16).0;
pub const FLOAT_ARGUMENTS: usize = 8;
pub const RESULT: &str = "x0";
/// From the stack pointer at a function's entry.
pub const FIRST_STACK_ARGUMENT: i64 = 0;
/// Go leaves a word for the return address.
pub const FIRST_GO_STACK_ARGUMENT: i64 = 8;
/// The address at which to put a large result has a register of its own.
pub const LARGE_RESULT_ARGUMENTS: usize = 0;
/// Once one value has not fitted in the registers of its kind, no later one goes there.
pub const FILLS_GAPS: bool = false;

pub const WATCHPOINT_MODES: &[&str] = &["r", "rw", "w", "x"];

/// Where Go code keeps the address of the running goroutine.
pub const GOROUTINE: &str = "x28";

/// bpftrace calls `x0` both `r0` and `regs[0]`.
pub fn register(name: &str) -> Option<Register> {
    let index = match name {
        "fp" => 29,
        "lr" => 30,
        "sp" => 31,
        "ip" | "pc" => 32,
        "pstate" => 33,
        _ => {
            let indexed = || name.strip_prefix("regs[")?.strip_suffix(']');
            let number = indexed().or_else(|| name.strip_prefix(['x', 'r']))?;
            number.parse().ok().filter(|number| *number <= 30)?
        }
    };
    Some(Register(index * 8))
}

/// By the Arm procedure call standard.
pub fn passing(shape: &Shape) -> Passing {
    let words = shape.size.div_ceil(8) as usize;
    match shape
        .float_size
        .and_then(|each| shape.size.checked_div(each))
    {
        Some(count @ 1..=4) => Passing::Registers {
            integers: 0,
            floats: count as usize,
        },
        _ if words > 2 => Passing::Reference,
        _ if shape.is_wide => Passing::AlignedPair,
        _ => Passing::Registers {
            integers: words,
            floats: 0,
        },
    }
}
