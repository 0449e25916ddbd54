//! Undoing the EINTR that tracing causes.
//!
//! A stop wakes a sleeping thread, and so does a signal that the thread ignores but its tracer must
//! hear of. The kernel restarts most calls after that, but a few fail with EINTR. Their result is
//! changed to one that means "restart, unless a handler runs": an EINTR that the program would have
//! seen anyway still reaches it.

use libc::{SYS_epoll_pwait, SYS_epoll_pwait2, SYS_io_getevents};
use libc::{SYS_rt_sigtimedwait, SYS_semtimedop};

use super::calls::{SavedRegisters, Tracee, read_memory};
use crate::arch::{EPOLL_WAIT, OLDER_WAITS, SENDFILE};
use crate::script::Syscall;

const RESTART_UNLESS_HANDLED: i64 = -514;

/// The calls that the kernel does not restart, and that have done nothing when they give EINTR.
/// Those on descriptors give it for a socket with a timeout.
#[rustfmt::skip]
const NOT_RESTARTED: [i64; 23] = [
    EPOLL_WAIT, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_rt_sigtimedwait, libc::SYS_semop,
    SYS_semtimedop, SYS_io_getevents, libc::SYS_io_uring_enter, libc::SYS_accept,
    libc::SYS_accept4, libc::SYS_connect, libc::SYS_read, libc::SYS_readv, libc::SYS_recvfrom,
    libc::SYS_recvmsg, libc::SYS_recvmmsg, libc::SYS_write, libc::SYS_writev, libc::SYS_sendto,
    libc::SYS_sendmsg, libc::SYS_sendmmsg, SENDFILE, libc::SYS_splice,
];

/// The calls that go on after a stop as if there had been none.
#[rustfmt::skip]
const UNHARMED: [i64; 11] = [
    libc::SYS_futex, libc::SYS_nanosleep, libc::SYS_clock_nanosleep, libc::SYS_restart_syscall,
    libc::SYS_ppoll, libc::SYS_pselect6, libc::SYS_wait4,
    libc::SYS_waitid, libc::SYS_rt_sigsuspend, libc::SYS_flock, libc::SYS_fcntl,
];

/// Whether the call is one in which threads commonly sleep.
pub fn can_sleep(number: i64) -> bool {
    is_unharmed_by_a_stop(number) || NOT_RESTARTED.contains(&number)
}

pub fn is_unharmed_by_a_stop(number: i64) -> bool {
    UNHARMED.contains(&number) || OLDER_WAITS.contains(&number)
}

/// For a thread that is stopped by an interrupt or at a signal, and nowhere else: only from there
/// is it sure to pass the kernel's code that restarts calls. `waited` is for how many nanoseconds
/// the call is known to have run. Returns whether it may now be restarted.
pub fn repair(tracee: Tracee, registers: &SavedRegisters, waited: u64) -> bool {
    let Some((call, result)) = registers.call() else {
        return false;
    };
    if result != -i64::from(libc::EINTR) || !NOT_RESTARTED.contains(&call.number) {
        return false;
    }
    // A restart begins the timeout anew, so regular signals could keep it from ever running out.
    let expired = timeout(tracee, &call).filter(|&(limit, _)| waited >= limit);
    tracee.set_result(expired.map_or(RESTART_UNLESS_HANDLED, |(_, result)| result));
    expired.is_none()
}

/// The nanoseconds for which a call may wait, and what it returns after them.
#[allow(non_upper_case_globals)]
fn timeout(tracee: Tracee, call: &Syscall) -> Option<(u64, i64)> {
    let again = -i64::from(libc::EAGAIN);
    let (position, result) = match call.number {
        number if [EPOLL_WAIT, SYS_epoll_pwait].contains(&number) => {
            let milliseconds = u64::try_from(call.arguments[3] as i32).ok()?;
            return Some((milliseconds * 1_000_000, 0));
        }
        SYS_epoll_pwait2 => (3, 0),
        SYS_io_getevents => (4, 0),
        SYS_rt_sigtimedwait => (2, again),
        SYS_semtimedop => (3, again),
        _ => return None,
    };
    let mut time = [[0; 8]; 2];
    let count = read_memory(tracee.0, call.arguments[position], time.as_flattened_mut());
    let [seconds, nanoseconds] = time.map(u64::from_ne_bytes);
    let limit = seconds.checked_mul(1_000_000_000)?.checked_add(nanoseconds);
    limit.filter(|_| count == 16).zip(Some(result))
}
