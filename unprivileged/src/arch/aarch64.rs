//! Registers and system calls on arm64. Each name is explained in `x86_64.rs`.

use crate::script::Syscall;

/// x0 to x30, sp and pc.
pub const SAMPLED_REGISTERS: u64 = (1 << 33) - 1;
pub const SAMPLED_PLACES: std::ops::Range<usize> = 0..33;
pub const STACK_POINTER: usize = 31;

pub const REGISTER_WORDS: usize = 34;
pub const GET_REGISTERS: Option<libc::c_uint> = None;
pub const RESULT: usize = 0;
pub const THREAD_POINTER: Option<usize> = None;
pub const AUDIT_ARCH: u64 = 0xc000_00b7;
pub const SAVED_MASK: u64 = 168;

/// By the time of the stop, the call's result has replaced its first argument.
pub const HARM_OF_A_STOP: Option<&str> =
    Some("on arm64, ptrace could make the target's epoll_wait or recv fail with EINTR");

pub const EPOLL_WAIT: i64 = libc::SYS_epoll_pwait;
pub const OLDER_WAITS: &[i64] = &[];
pub const SENDFILE: i64 = 71;

/// The kernel has forgotten it.
pub fn interrupted_call(_: &[u64; REGISTER_WORDS]) -> Option<Syscall> {
    None
}
