//! What taking a stack assumes about x86-64.

/// Words of `struct pt_regs`.
pub const REGISTER_WORDS: u32 = 21;
pub const FRAME_POINTER: u32 = 4;
pub const LINK_REGISTER: Option<u32> = None;
pub const IP: u32 = 16;
pub const SP: u32 = 19;
/// The general registers come first.
pub const GENERAL_REGISTERS: u32 = 15;
/// r14, which points to the running goroutine.
pub const GOROUTINE: u32 = 1;
/// r13, in which HotSpot's interpreter keeps its place.
pub const BYTECODE_POINTER: u32 = 2;
/// r15, in which PHP keeps the instruction that it is running.
pub const PINNED: u32 = 0;

const KERNEL_STACK: u32 = 16 << 10;
pub const CACHED_KERNEL_STACKS: Option<super::KernelStacks> = Some(super::KernelStacks {
    bytes: KERNEL_STACK,
    module_area: 0xffff_ffff_c000_0000,
});
pub const USER_END: u64 = 1 << 47;

/// In `task_struct`. The C library keeps its record of a thread just above the thread's stack.
pub const THREAD_POINTER: &str = "thread.fsbase";
/// In `ucontext_t`, from the alternate stack's address to the interrupted stack pointer.
pub const ALTERNATE_TO_SP: i32 = 144;

/// How far up its kernel stack a task's `struct pt_regs` is.
pub fn user_registers() -> Option<u32> {
    Some(KERNEL_STACK - 8 * REGISTER_WORDS)
}
