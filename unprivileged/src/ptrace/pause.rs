//! Stopping threads for just as long as it takes to unwind them. Between pauses they are not
//! traced, so their signals do not pass through sonde, and a debugger can attach.

use std::collections::hash_map::Entry;
use std::io;
use std::time::Duration;

use foldhash::HashMap;

use super::alarm::Alarm;
use super::calls::{self, Stop, Tracee};
use super::restart;
use crate::stack::Position;

/// How often a wait for a slow thread looks at the clock.
const TICK: Duration = Duration::from_millis(2);

pub struct Paused {
    pub position: Position<'static>,
    /// The number of the system call that it was in.
    pub call: Option<i64>,
    pub was_cut_short: bool,
}

pub struct Pauser {
    alarm: Alarm,
    /// The process of each thread that has yet to stop. One in an uninterruptible sleep may take
    /// any time, and cannot be let go before.
    pending: HashMap<u32, u32>,
}

impl Pauser {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            alarm: Alarm::new()?,
            pending: HashMap::default(),
        })
    }

    pub fn if_allowed() -> Option<Self> {
        crate::access::ptrace().ok().and_then(|()| Self::new().ok())
    }

    pub fn is_waiting(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn request(&mut self, pid: u32, tid: u32) -> io::Result<()> {
        if let Entry::Vacant(entry) = self.pending.entry(tid) {
            Tracee(tid).seize(0)?;
            Tracee(tid).interrupt();
            entry.insert(pid);
        }
        Ok(())
    }

    /// Visits and lets go each thread that stops before `deadline`, on the monotonic clock.
    pub fn collect(&mut self, deadline: u64, mut visit: impl FnMut(&Paused)) {
        if self.pending.is_empty() {
            return;
        }
        self.alarm.ring_every(TICK);
        while !self.pending.is_empty() {
            match calls::next_stop() {
                Ok(Some((tracee, stop))) => self.handle(tracee, stop, &mut visit),
                Ok(None) if crate::now() < deadline => {}
                Ok(None) => break,
                // A thread that calls exec takes its leader's id, and its own is never reported.
                Err(_) => self.pending.clear(),
            }
        }
        self.alarm.ring_every(Duration::ZERO);
    }

    fn handle(&mut self, tracee: Tracee, stop: Stop, visit: &mut impl FnMut(&Paused)) {
        let pid = self.pending.remove(&tracee.0);
        if let Stop::Gone(_) = stop {
            return tracee.release();
        }
        if let Some((pid, registers)) = pid.zip(tracee.registers()) {
            if stop != Stop::Suspended {
                restart::repair(tracee, &registers, 0);
            }
            visit(&Paused {
                position: registers.position(pid, tracee),
                call: registers.call().map(|(call, _)| call.number),
                was_cut_short: registers.was_cut_short(tracee),
            });
        }
        // A thread that is killed while stopped cannot be detached, and must still be released.
        if !tracee.detach(stop.signal()) {
            self.pending.insert(tracee.0, pid.unwrap_or(tracee.0));
        }
    }
}
