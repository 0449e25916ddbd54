//! Every thread of a process, as it is now.
//!
//! A sleeping thread is read through /proc and left asleep. A running one is stopped for as long as
//! its unwinding takes.

use sonde_stacks::{End, Processes, Trace};

use crate::access;
use crate::procfs::{self, Blocked, Stat};
use crate::ptrace::{Pauser, is_unharmed_by_a_stop};
use crate::sight::Futex;
use crate::stack::StackTaker;

/// Nanoseconds to wait for a thread to stop.
const PATIENCE: u64 = 1_000_000_000;
/// How often to try a thread that moves as it is looked at.
const TRIES: usize = 3;

pub struct ThreadState {
    pub tid: u32,
    pub name: Vec<u8>,
    /// `R`, `S`, `D` and so on.
    pub state: char,
    /// The number and arguments of the system call that it is blocked in.
    pub call: Option<(i64, [u64; 6])>,
    /// The thread that holds the mutex that it waits for.
    pub holder: Option<u32>,
    /// As /proc shows it to root, and otherwise empty.
    pub kernel_stack: String,
    /// The kernel function that it sleeps in.
    pub wait_channel: String,
    /// The error says why there is none.
    pub user_stack: Result<Trace, String>,
}

/// The error says why the process cannot be looked into.
pub fn take(pid: u32, tids: &[u32], processes: &Processes) -> Result<Vec<ThreadState>, String> {
    tids.iter()
        .take(2)
        .try_for_each(|&tid| access::memory_of(tid))?;
    let look_at_all = || {
        let (mut taker, mut pauser) = (StackTaker::new(processes, false), Pauser::new().ok());
        let look = |&tid| look(pid, tid, &mut taker, pauser.as_mut());
        tids.iter().filter_map(look).collect()
    };
    // The end of the thread lets go of any tracee that has yet to stop.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, look_at_all);
        let thread = thread.map_err(|error| format!("no thread can be started: {error}"))?;
        Ok(thread.join().unwrap_or_default())
    })
}

/// `None` if the thread has exited.
fn look(
    pid: u32,
    tid: u32,
    taker: &mut StackTaker,
    pauser: Option<&mut Pauser>,
) -> Option<ThreadState> {
    let stat = Stat::read(tid).filter(|stat| !stat.has_exited())?;
    let mut thread = ThreadState {
        tid,
        name: stat.name,
        state: 'R',
        call: None,
        holder: None,
        kernel_stack: String::new(),
        wait_channel: String::new(),
        user_stack: Err("it did not stop in time".into()),
    };
    let asleep = (0..TRIES).find_map(|_| {
        let place = Blocked::read(tid)?;
        let kernel = (procfs::text(tid, "stack"), procfs::wait_channel(tid));
        let state = Stat::read(tid)?.state;
        let trace = match place.ip {
            // A kernel thread.
            0 => Trace::default(),
            _ => taker.trace_asleep(pid, tid, &place)?,
        };
        Some((place, kernel, state, trace))
    });
    if let Some((place, (stack, channel), state, trace)) = asleep {
        let is_harmless = |(number, _)| is_unharmed_by_a_stop(number);
        let may_stop = state == 'T' || (state == 'S' && place.call.is_some_and(is_harmless));
        let needs_registers = trace.end != End::Whole;
        thread = ThreadState {
            state,
            call: place.call,
            holder: Futex::awaited(pid, tid, &place).and_then(|futex| futex.holder),
            kernel_stack: stack.unwrap_or_default(),
            wait_channel: channel,
            user_stack: Ok(trace),
            ..thread
        };
        if !(needs_registers && may_stop) {
            return Some(thread);
        }
    } else if let Some(harm) = crate::arch::HARM_OF_A_STOP {
        thread.user_stack = Err(format!("it is running, and {harm}"));
        return Some(thread);
    }
    let Some(pauser) = pauser else {
        return Some(thread);
    };
    match pauser.request(pid, tid) {
        Ok(()) => pauser.collect(crate::now() + PATIENCE, |paused| {
            if paused.position.tid == tid {
                thread.user_stack = Ok(taker.trace(&paused.position));
            }
        }),
        Err(error) => {
            let reason = |_| access::why_not_traced(tid, &error);
            thread.user_stack = thread.user_stack.map_err(reason);
        }
    }
    Some(thread)
}
