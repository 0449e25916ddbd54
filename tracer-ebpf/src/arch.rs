//! What the code generator assumes about the processor. All that we support are little-endian.

/// Whether other CPUs see plain stores only after all earlier loads and stores.
pub const STORES_ARE_ORDERED: bool = cfg!(target_arch = "x86_64");

/// The first release whose JIT compiler has the atomic instructions that fetch.
pub const ATOMICS_SINCE: crate::features::Release = if cfg!(target_arch = "x86_64") {
    (5, 12)
} else {
    (5, 18)
};

/// The offsets in `struct pt_regs` of a syscall's number and arguments.
#[cfg(target_arch = "x86_64")]
pub const SYSCALL_NUMBER: u32 = 120;
#[cfg(target_arch = "x86_64")]
pub const SYSCALL_ARGUMENTS: [u32; 6] = [112, 104, 96, 56, 72, 64];

/// The offset in `struct pt_regs` of a function's result.
#[cfg(target_arch = "x86_64")]
pub const RESULT_REGISTER: u16 = 80;

/// The offsets in `struct pt_regs` of the instruction pointer and the flags.
#[cfg(target_arch = "x86_64")]
pub const POSITION_REGISTERS: [u16; 2] = [128, 144];

/// The field of `struct task_struct`, and the bit in it, that is set during a 32-bit syscall.
#[cfg(target_arch = "x86_64")]
pub const COMPAT_SYSCALL_FLAG: (&str, u32) = ("thread_info.status", 2);
