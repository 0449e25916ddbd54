//! Registers and system calls on x86-64.

use crate::script::Syscall;

/// ax, bx, cx, dx, si, di, bp, sp, ip, and r8 to r15.
pub const SAMPLED_REGISTERS: u64 = 0xff_01ff;
/// The place of each of those in the kernel's `struct pt_regs`, in words.
pub const SAMPLED_PLACES: [usize; 17] = [10, 5, 11, 12, 13, 14, 4, 19, 16, 9, 8, 7, 6, 3, 2, 1, 0];
pub const STACK_POINTER: usize = 19;

/// Words of `struct user_regs_struct`, which starts as `struct pt_regs` does.
pub const REGISTER_WORDS: usize = 27;
/// The request for them, where they are not only a set of registers.
pub const GET_REGISTERS: Option<libc::c_uint> = Some(libc::PTRACE_GETREGS);
pub const RESULT: usize = 10;
/// The thread pointer's place there, if it has one.
pub const THREAD_POINTER: Option<usize> = Some(21);
/// How the kernel marks a 64-bit system call.
pub const AUDIT_ARCH: u64 = 0xc000_003e;
/// From the stack pointer at `rt_sigreturn` to the signal mask that it restores.
pub const SAVED_MASK: u64 = 296;

/// Why a thread cannot be stopped at just any time, if it cannot.
pub const HARM_OF_A_STOP: Option<&str> = None;

/// The older forms of `epoll_pwait`, and of `ppoll`, `pselect6` and `rt_sigsuspend`.
pub const EPOLL_WAIT: i64 = libc::SYS_epoll_wait;
pub const OLDER_WAITS: &[i64] = &[libc::SYS_poll, libc::SYS_select, libc::SYS_pause];
pub const SENDFILE: i64 = libc::SYS_sendfile;

/// The 64-bit call that a stopped thread is returning from.
pub fn interrupted_call(registers: &[u64; REGISTER_WORDS]) -> Option<Syscall> {
    const NUMBER: usize = 15;
    const CODE_SEGMENT: usize = 17;
    let call = Syscall {
        number: registers[NUMBER] as i64,
        is_32_bit: false,
        arguments: [14, 13, 12, 7, 9, 8].map(|index| registers[index]),
    };
    (call.number >= 0 && registers[CODE_SEGMENT] == 0x33).then_some(call)
}
