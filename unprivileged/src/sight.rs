//! A look at a sleeping thread: where it waits, and for which lock.

use foldhash::HashMap;
use sonde_stacks::unwind::{Memory, ProcessMemory};

use crate::procfs::{self, Blocked, Stat, Thread};
use crate::script::Probes;
use crate::source::Request;
use crate::stack::{Stack, StackTaker};

/// The table of holders' stacks is emptied when it has this many.
const MOST_HOLDERS: usize = 1 << 14;

#[derive(Debug, Clone, Default)]
pub struct Sight {
    pub stack: Stack,
    /// The one kernel function that is known.
    pub kernel: String,
    /// As the kernel numbers them: 0 is preempted, 1 asleep and 2 uninterruptible.
    pub state: u64,
    pub futex: Option<Futex>,
}

impl Sight {
    /// For a wait that ended unseen.
    pub fn missed() -> Self {
        Self {
            kernel: "[unsampled]".into(),
            state: 1,
            ..Self::default()
        }
    }

    pub fn preempted(stack: Stack) -> Self {
        Self {
            stack,
            kernel: "[preempted]".into(),
            ..Self::default()
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Futex {
    pub address: u64,
    /// The value that the waiter sleeps on.
    pub expected: u32,
    /// The thread that held it, where the lock says.
    pub holder: Option<u32>,
}

impl Futex {
    /// What a contended mutex holds.
    const CONTENDED: u32 = 2;

    pub fn awaited(pid: u32, tid: u32, place: &Blocked) -> Option<Self> {
        const FUTEX_WAITV: i64 = 449;
        const FUTEX_WAIT: i64 = 455;
        let (number, [address, second, third, ..]) = place.call?;
        let is_futex = [libc::SYS_futex, FUTEX_WAITV, FUTEX_WAIT].contains(&number);
        let memory = is_futex.then(|| ProcessMemory::open(tid).ok())??;
        let (address, expected) = match (number, second as i32 & 0x7f) {
            // A wait on several counts for the first.
            (FUTEX_WAITV, _) => (memory.word(address.wrapping_add(8))?, memory.word(address)?),
            (FUTEX_WAIT, _) => (address, second),
            (_, libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2) => (address, Self::CONTENDED.into()),
            (_, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAIT_REQUEUE_PI) => {
                (address, third)
            }
            _ => return None,
        };
        Some(Self {
            address,
            expected: expected as u32,
            holder: holder_of(pid, address, &memory),
        })
    }
}

/// A mutex of glibc has its state, a count, its owner's id and then its number of users. One with
/// priority inheritance, or a robust one, has the id in its state too.
fn holder_of(pid: u32, mutex: u64, memory: &ProcessMemory) -> Option<u32> {
    let state = memory.word(mutex)? as u32;
    let word = memory.word(mutex.wrapping_add(8))?;
    let (owner, users) = (word as u32, word >> 32);
    let is_held = state == Futex::CONTENDED || state & libc::FUTEX_TID_MASK == owner;
    let is_thread = || std::fs::exists(format!("/proc/{pid}/task/{owner}")).unwrap_or(false);
    (is_held && (1..1 << 16).contains(&users) && is_thread()).then_some(owner)
}

/// Looks at sleeping threads, and hands their waits to the probes.
pub struct Lookout {
    pub taker: StackTaker,
    wants_waits: bool,
    wants_locks: bool,
    /// Where each thread was last seen while it held each lock.
    holders: HashMap<(u32, u64), Stack>,
}

impl Lookout {
    pub fn new(request: &Request, hears_of_mappings: bool) -> Self {
        Self {
            taker: StackTaker::new(&request.processes, hears_of_mappings),
            wants_waits: request.waits,
            wants_locks: request.locks,
            holders: HashMap::default(),
        }
    }

    /// `None` if the thread has left `place`.
    pub fn look(&mut self, thread: &Thread, place: &Blocked) -> Option<Sight> {
        let Thread { pid, tid, .. } = *thread;
        let mut sight = Sight::default();
        if self.wants_locks {
            sight.futex = Futex::awaited(pid, tid, place);
        }
        if self.wants_waits {
            sight.kernel = procfs::wait_channel(tid);
            sight.state = match Stat::read(tid)?.state {
                'D' | 'I' => 2,
                'T' => 4,
                't' => 8,
                _ => 1,
            };
        } else if sight.futex.is_none() {
            return Some(sight);
        }
        sight.stack = Stack::new(&self.taker.trace_asleep(pid, tid, place)?);
        if let Some(futex) = sight.futex {
            self.taker.keep_names(&sight.stack);
            self.look_at_holder(pid, futex);
        }
        Some(sight)
    }

    fn look_at_holder(&mut self, pid: u32, futex: Futex) -> Option<()> {
        let holder = futex.holder?;
        let trace = (self.taker).trace_asleep(pid, holder, &Blocked::read(holder)?)?;
        self.note_holder(pid, futex, &Stack::new(&trace))
    }

    /// Takes `stack` for that of the futex's holder, if that thread still has the lock.
    pub fn note_holder(&mut self, pid: u32, futex: Futex, stack: &Stack) -> Option<()> {
        let holder = futex.holder?;
        if holder_of(pid, futex.address, &ProcessMemory::open(holder).ok()?)? == holder {
            if self.holders.len() >= MOST_HOLDERS {
                self.holders.clear();
            }
            self.holders.insert((holder, futex.address), stack.clone());
        }
        Some(())
    }

    pub fn report(&self, probes: &Probes, thread: &Thread, span: (u64, u64), sight: &Sight) {
        if self.wants_waits {
            probes.wait(thread, span, sight);
        }
        if let Some(futex) = sight.futex {
            let stack = |holder| self.holders.get(&(holder, futex.address));
            let holder = futex.holder.and_then(stack);
            probes.lock_wait(thread, span, futex, &sight.stack, holder);
        }
    }
}
