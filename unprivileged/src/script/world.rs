//! One event, as its probes see it.

use std::os::unix::ffi::OsStringExt;

use rustix::time::ClockId;
use sonde_dsl::eval::World;
use sonde_dsl::ir::{Input, Space};
use sonde_dsl::types::Clock;

use crate::procfs::Thread;
use crate::ptrace;
use crate::stack::Stack;

/// Where a script finds the bytes that come with an event. `lib/unprivileged.bt` has these numbers.
pub const ATTACHMENT: u64 = 0xffff_8000_0000_0000;
/// Added to a descriptor, where it finds that descriptor's path.
const PATHS: u64 = 0xffff_9000_0000_0000;

pub struct Event<'a> {
    pub thread: &'a Thread,
    /// On the monotonic clock.
    pub time: u64,
    pub cpu: u32,
    pub arguments: &'a [u64],
    pub attachment: &'a [u8],
    pub stack: Option<Stack>,
    /// Takes the stack if a probe asks for one that is not there.
    pub take_stack: Option<&'a mut dyn FnMut() -> Stack>,
}

impl<'a> Event<'a> {
    pub fn new(thread: &'a Thread, time: u64) -> Self {
        Self {
            thread,
            time,
            cpu: 0,
            arguments: &[],
            attachment: &[],
            stack: None,
            take_stack: None,
        }
    }

    fn user_stack(&mut self) -> &Stack {
        let take = || self.take_stack.as_mut().map(|take| take());
        match self.stack.is_some() {
            true => self.stack.get_or_insert_default(),
            false => self.stack.insert({ take }().unwrap_or_default()),
        }
    }

    fn path_of(&self, descriptor: i32) -> Vec<u8> {
        let tid = self.thread.tid;
        let link = std::fs::read_link(match descriptor {
            libc::AT_FDCWD => format!("/proc/{tid}/cwd"),
            _ => format!("/proc/{tid}/fd/{descriptor}"),
        });
        link.unwrap_or_default().into_os_string().into_vec()
    }
}

impl World for Event<'_> {
    fn input(&mut self, input: Input) -> u64 {
        match input {
            Input::Context { offset, int } => {
                let word = self.arguments.get(offset as usize / 8);
                int.wrap(word.copied().unwrap_or(0))
            }
            Input::Pid | Input::GlobalPid => self.thread.pid.into(),
            Input::Tid | Input::GlobalTid => self.thread.tid.into(),
            Input::Cpu => self.cpu.into(),
            Input::AddressSpace => self.user_stack().space(),
            Input::Time(Clock::Monotonic) => self.time,
            // Only events that are handled as they happen ask for it.
            Input::Time(_) => crate::read_clock(ClockId::Boottime),
            _ => 0,
        }
    }

    fn read(&mut self, _: Space, address: u64, into: &mut [u8]) -> usize {
        let bytes = match address >> 32 << 32 {
            ATTACHMENT => self.attachment,
            PATHS => &self.path_of(address as i32),
            _ => return ptrace::read_memory(self.thread.tid, address, into),
        };
        let length = bytes.len().min(into.len());
        into[..length].copy_from_slice(&bytes[..length]);
        into[length..].fill(0);
        into.len()
    }

    fn comm(&mut self, pid: Option<u64>) -> &[u8] {
        match pid {
            Some(_) => &self.thread.process_name,
            None => &self.thread.name,
        }
    }

    fn stack(&mut self, user: bool) -> Option<&[u64]> {
        Some(if user {
            self.user_stack().frames()
        } else {
            &[]
        })
    }
}
