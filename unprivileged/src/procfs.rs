//! What /proc tells a process's owner about its threads.

use std::fs;

use sonde_procfs::Status;
pub use sonde_procfs::{Stat, Usage, read, text, threads};
use sonde_stacks::unwind::Registers;

/// The first number on a line of the `status` file.
pub fn status_number(tid: u32, key: &str) -> Option<u32> {
    Status::read(tid)?.numbers(key).next()
}

/// Whether it runs a program, and the kernel counts us as its owner.
pub fn is_open_to_us(pid: u32) -> bool {
    let is_open = |tid| fs::read_link(format!("/proc/{tid}/exe")).is_ok();
    is_open(pid) || threads(pid).into_iter().take(2).any(is_open)
}

/// The kernel function that a thread sleeps in, or nothing.
pub fn wait_channel(tid: u32) -> String {
    text(tid, "wchan")
        .filter(|name| name != "0")
        .unwrap_or_default()
}

/// It changes whenever a thread or a process is made.
pub fn newest_id() -> Option<u32> {
    let text = fs::read_to_string("/proc/loadavg").ok()?;
    text.split_whitespace().last()?.parse().ok()
}

#[derive(Debug, Clone, Default)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub name: Vec<u8>,
    pub process_name: Vec<u8>,
}

impl Thread {
    pub fn read(pid: u32, tid: u32) -> Self {
        let name = |tid| sonde_procfs::name(tid).unwrap_or_default();
        Self {
            pid,
            tid,
            name: name(tid),
            process_name: name(pid),
        }
    }
}

/// Where a thread that is not runnable entered the kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Blocked {
    /// The system call's number and arguments, unless it was a fault or an interrupt.
    pub call: Option<(i64, [u64; 6])>,
    pub sp: u64,
    pub ip: u64,
}

impl Blocked {
    pub fn read(tid: u32) -> Option<Self> {
        let text = text(tid, "syscall")?;
        let (number, rest) = text.split_once(' ')?;
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let words: Vec<_> = rest.split_whitespace().map(hex).collect::<Option<_>>()?;
        let (arguments, &[sp, ip]) = words.split_last_chunk()?;
        let call = number.parse().ok().zip(arguments.try_into().ok());
        Some(Self { call, sp, ip })
    }

    pub fn registers(&self, frame_pointer: Option<u64>) -> Registers {
        Registers::new(self.ip, self.sp, frame_pointer)
    }
}
