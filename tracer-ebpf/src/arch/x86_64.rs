//! What the code generator assumes about x86-64. Every processor that we support is little-endian.

use sonde_dsl::types::Int;

/// Whether other CPUs see plain stores only after all earlier loads and stores.
pub const STORES_ARE_ORDERED: bool = true;

/// The first release whose JIT compiler has the atomic instructions that fetch.
pub const ATOMICS_SINCE: crate::features::Release = (5, 12);

/// The offsets in `struct pt_regs` of a syscall's number and arguments.
pub const SYSCALL_NUMBER: (u32, Int) = (120, Int::U64);
pub const SYSCALL_ARGUMENTS: [u32; 6] = [112, 104, 96, 56, 72, 64];

/// The offset in `struct pt_regs` of a function's result.
pub const RESULT_REGISTER: u16 = 80;

/// The offsets in `struct pt_regs` of the instruction pointer and the flags.
pub const POSITION_REGISTERS: [u16; 2] = [128, 144];

/// The field of `struct task_struct`, and the bit in it, that is set during a 32-bit syscall.
pub const COMPAT_SYSCALL_FLAG: (&str, u32) = ("thread_info.status", 2);
