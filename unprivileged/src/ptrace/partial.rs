//! Calls that a stop ends with part of their work done, such as a large write to a full pipe.
//!
//! Nothing can undo that safely. The rest could be sent by a second call whose result is corrected,
//! but if sonde were killed meanwhile, the program would send some of its data twice. So such a
//! thread is not stopped.

use super::calls::{SavedRegisters, Tracee};
use crate::procfs::{self, Blocked};

/// What the report of losses calls the ones that were not foreseen.
pub const CUT_SHORT: &str = "Large writes or receives that a stop may have cut short";

/// A pipe takes this much whole or not at all.
const ATOMIC_BYTES: u64 = libc::PIPE_BUF as u64;

#[rustfmt::skip]
const CALLS: [i64; 8] = [
    libc::SYS_write, libc::SYS_writev, libc::SYS_sendto, libc::SYS_sendmsg, libc::SYS_sendmmsg,
    libc::SYS_sendfile, libc::SYS_recvfrom, libc::SYS_recvmsg,
];

/// With some arguments.
pub fn can_be_cut_short(number: i64) -> bool {
    CALLS.contains(&number)
}

fn is_at_risk(number: i64, arguments: [u64; 6]) -> bool {
    let waits_for_all = |position: usize| arguments[position] & libc::MSG_WAITALL as u64 != 0;
    match number {
        libc::SYS_write | libc::SYS_sendto => arguments[2] > ATOMIC_BYTES,
        libc::SYS_recvfrom => waits_for_all(3),
        libc::SYS_recvmsg => waits_for_all(2),
        _ => can_be_cut_short(number),
    }
}

/// Whether a thread that sleeps there may have done part of its call.
pub fn must_not_be_stopped(place: &Blocked) -> bool {
    (place.call).is_some_and(|(number, arguments)| is_at_risk(number, arguments))
}

impl SavedRegisters {
    /// Whether the stop has ended a call early. It knows only the calls with one buffer.
    pub fn was_cut_short(&self, Tracee(tid): Tracee) -> bool {
        (self.call())
            .is_some_and(|(call, result)| is_short(tid, call.number, call.arguments, result))
    }
}

fn is_short(tid: u32, number: i64, arguments: [u64; 6], result: i64) -> bool {
    let blocks = || {
        let about = procfs::text(tid, &format!("fdinfo/{}", arguments[0]))?;
        let flags = about.lines().find_map(|it| it.strip_prefix("flags:"))?;
        Some(i32::from_str_radix(flags.trim(), 8).ok()? & libc::O_NONBLOCK == 0)
    };
    [libc::SYS_write, libc::SYS_sendto, libc::SYS_recvfrom].contains(&number)
        && is_at_risk(number, arguments)
        && u64::try_from(result).is_ok_and(|done| (1..arguments[2]).contains(&done))
        && blocks() == Some(true)
}

/// A thread whose stop has to wait for the end of such a call.
pub struct Postponed {
    /// What tells that call from the next.
    call: (Blocked, Option<String>),
    further_calls: u32,
    /// In a row.
    looks_awake: u32,
}

impl Postponed {
    /// A thread that goes from one such call to the next is never found between two.
    const MOST_FURTHER_CALLS: u32 = 3;
    /// The totals leave out `send` and `recv`, after which a thread may never sleep again.
    const MOST_LOOKS_AWAKE: u32 = 250;

    /// `None` if the thread can be stopped now.
    pub fn of(tid: u32) -> Option<Self> {
        let place = Blocked::read(tid).filter(must_not_be_stopped)?;
        Some(Self {
            // Its totals change as each call ends.
            call: (place, procfs::text(tid, "io")),
            further_calls: 0,
            looks_awake: 0,
        })
    }

    pub fn is_over(&mut self, tid: u32) -> bool {
        let Some(now) = Self::of(tid) else {
            // A thread that has woken to copy more is not seen to be in the call.
            self.looks_awake += 1;
            let has_ended = procfs::text(tid, "io") != self.call.1;
            let is_elsewhere = Blocked::read(tid).is_some_and(|it| !must_not_be_stopped(&it));
            return has_ended || is_elsewhere || self.looks_awake > Self::MOST_LOOKS_AWAKE;
        };
        self.further_calls += u32::from(now.call != self.call);
        (self.call, self.looks_awake) = (now.call, 0);
        self.further_calls > Self::MOST_FURTHER_CALLS
    }
}
