//! What the code generator assumes about arm64. Each name is explained in `x86_64.rs`.

use sonde_dsl::types::Int;

pub const STORES_ARE_ORDERED: bool = false;
pub const ATOMICS_SINCE: crate::features::Release = (5, 18);

pub const SYSCALL_NUMBER: (u32, Int) = (280, Int::I32);
/// The result overwrites x0, so the first is `orig_x0`.
pub const SYSCALL_ARGUMENTS: [u32; 6] = [272, 8, 16, 24, 32, 40];

pub const RESULT_REGISTER: u16 = 0;
pub const POSITION_REGISTERS: [u16; 2] = [256, 264];

/// `TIF_32BIT`
pub const COMPAT_SYSCALL_FLAG: (&str, u32) = ("thread_info.flags", 1 << 22);
