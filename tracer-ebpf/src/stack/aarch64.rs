//! What taking a stack assumes about arm64.

/// Words of `struct user_pt_regs`, with which `struct pt_regs` starts.
pub const REGISTER_WORDS: u32 = 34;
pub const FRAME_POINTER: u32 = 29;
pub const LINK_REGISTER: Option<u32> = Some(30);
pub const SP: u32 = 31;
pub const IP: u32 = 32;
/// The general registers come first.
pub const GENERAL_REGISTERS: u32 = 30;
/// x28, which points to the running goroutine.
pub const GOROUTINE: u32 = 28;
/// x22, in which HotSpot's interpreter keeps its place.
pub const BYTECODE_POINTER: u32 = 22;
/// x28, in which PHP keeps the instruction that it is running.
pub const PINNED: u32 = 28;

/// The kernel follows frame pointers, which costs no more than checking a pattern would.
pub const CACHED_KERNEL_STACKS: Option<super::KernelStacks> = None;
/// A signed return address has bits up to this.
pub const USER_END: u64 = 1 << 55;

/// In `task_struct`. The C library keeps its record of a thread just above the thread's stack.
/// The kernel updates it when the thread leaves a CPU.
pub const THREAD_POINTER: &str = "thread.uw.tp_value";
/// In `ucontext_t`, from the alternate stack's address to the interrupted stack pointer.
pub const ALTERNATE_TO_SP: i32 = 416;

/// How far up its kernel stack a task's `struct pt_regs` is.
pub fn user_registers() -> Option<u32> {
    let stack = rustix::param::page_size().max(16 << 10) as u32;
    stack.checked_sub(sonde_host::kernel_types::struct_size("pt_regs")?)
}
