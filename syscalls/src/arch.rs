//! What differs between x86-64 and the other 64-bit architectures, beyond what libc says.

const IS_X86: bool = cfg!(target_arch = "x86_64");

/// The size of `struct stat`, and where its mode and device are.
pub const STAT: (u16, usize, usize) = if IS_X86 { (144, 24, 40) } else { (128, 16, 32) };
/// The size of `struct epoll_event`, which x86-64 packs.
pub const EPOLL_EVENT: u16 = if IS_X86 { 12 } else { 16 };
/// x86-64 passes the last two arguments of `clone` in the other order.
pub const CHILD_TID_AT: u8 = if IS_X86 { 3 } else { 4 };
/// The kernel's `O_LARGEFILE`. libc's is 0.
pub const LARGE_FILE: u64 = if IS_X86 { 0o100_000 } else { 0o400_000 };
