//! Keeps stops away from a thread that may be in a large write, which a stop would cut short.
//!
//! /proc does not say which call a runnable thread is in. But a write that can be cut short sleeps
//! again and again, so a thread that has run from one look to the next without sleeping is not in one.

use crate::procfs::{self, Blocked};
use crate::ptrace::partial;

/// For how many looks a thread is doubted that has never been seen asleep, and one that was in such a write.
const LOOKS_AT_STRANGER: u32 = 25;
const LOOKS_AT_WRITER: u32 = 500;
/// Nanoseconds on a CPU that are more than it takes to fill a pipe.
const SHORTEST_RUN: u64 = 1_000_000;

pub struct Caution {
    looks_left: u32,
    is_writer: bool,
    /// How often the thread had gone to sleep at the last look that asked.
    sleeps: u32,
}

impl Default for Caution {
    fn default() -> Self {
        Self {
            looks_left: LOOKS_AT_STRANGER,
            is_writer: false,
            sleeps: 0,
        }
    }
}

impl Caution {
    pub fn saw_writing(&mut self) {
        (self.looks_left, self.is_writer) = (LOOKS_AT_WRITER, true);
    }

    pub fn saw_asleep(&mut self, place: &Blocked) {
        if partial::must_not_be_stopped(place) {
            self.saw_writing();
        } else if !self.is_writer {
            self.looks_left = 0;
        }
    }

    /// For a runnable thread, which has had `running` nanoseconds since the last look.
    pub fn allows_stop(&mut self, tid: u32, running: u64) -> bool {
        if self.looks_left == 0 {
            return true;
        }
        self.looks_left -= 1;
        let sleeps = procfs::status_number(tid, "voluntary_ctxt_switches").unwrap_or(0);
        let is_calm =
            sleeps == std::mem::replace(&mut self.sleeps, sleeps) && running >= SHORTEST_RUN;
        if is_calm && !self.is_writer {
            self.looks_left = 0;
        }
        is_calm
    }
}
