//! Taking a thread's user stack.

use std::sync::Arc;

use foldhash::HashMap;
use sonde_stacks::unwind::{LiveMemory, LiveThread, ProcessMemory, Registers};
use sonde_stacks::{End, Processes, SpaceId, Trace, Unwinder};

use crate::procfs::{Blocked, Usage};

/// Nanoseconds between two readings of a process's mappings that a cut stack prompts.
const REREAD_AFTER: u64 = 50_000_000;

/// The words of an encoded [`Trace`].
#[derive(Debug, Clone, Default)]
pub struct Stack(Arc<[u64]>);

impl Stack {
    pub fn lost() -> Self {
        Self::new(&Trace::lost(true))
    }

    pub fn new(trace: &Trace) -> Self {
        let bytes = trace.encode();
        let words = bytes.as_chunks().0.iter();
        Self(words.map(|word| u64::from_ne_bytes(*word)).collect())
    }

    pub fn space(&self) -> u64 {
        self.0.first().copied().unwrap_or(0)
    }

    pub fn frames(&self) -> &[u64] {
        self.0.get(1..).unwrap_or_default()
    }
}

/// What is known of a thread at one moment.
pub struct Position<'a> {
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub registers: Registers,
    pub thread_pointer: Option<u64>,
    /// Its stack as it was then, with the address, if it has run on since.
    pub copy: (u64, &'a [u8]),
}

impl Position<'_> {
    /// For a thread that stays where it is.
    pub fn now(pid: u32, tid: u32, registers: Registers) -> Self {
        Self {
            pid,
            tid,
            time: u64::MAX,
            registers,
            thread_pointer: None,
            copy: (0, &[]),
        }
    }
}

pub struct StackTaker {
    pub processes: Processes,
    unwinder: Unwinder,
    /// When each process's mappings were last read. `None` where the source reports each change.
    read_at: Option<HashMap<u32, u64>>,
}

impl StackTaker {
    pub fn new(processes: &Processes, hears_of_mappings: bool) -> Self {
        Self {
            processes: processes.clone(),
            unwinder: Unwinder::new(processes.clone()),
            read_at: (!hears_of_mappings).then(HashMap::default),
        }
    }

    pub fn trace(&mut self, position: &Position<'_>) -> Trace {
        let trace = self.unwind(position);
        if trace.end == End::Whole || !self.may_reread(position.pid) {
            return trace;
        }
        self.processes.reread(position.pid);
        self.unwind(position)
    }

    pub fn stack(&mut self, position: &Position<'_>) -> Stack {
        Stack::new(&self.trace(position))
    }

    /// The stack of a thread that sleeps there, without disturbing it. `None` if it has moved on.
    pub fn trace_asleep(&mut self, pid: u32, tid: u32, place: &Blocked) -> Option<Trace> {
        // It could also wake, run and come back to the same place while its stack is read.
        let usage = Usage::read(tid);
        let trace = self.trace(&Position::now(pid, tid, place.registers(None)));
        (Blocked::read(tid).as_ref() == Some(place) && Usage::read(tid) == usage).then_some(trace)
    }

    /// Whether the process, as it was then, keeps frames on its heap.
    pub fn has_interpreter(&mut self, pid: u32, time: u64) -> bool {
        (self.unwinder).has_interpreter(self.processes.space_at(pid, time))
    }

    /// Lets `usym` name the addresses that come with this stack.
    pub fn keep_names(&self, stack: &Stack) {
        let token = stack.space();
        self.processes.define_token(token, SpaceId(token));
    }

    fn may_reread(&mut self, pid: u32) -> bool {
        let (Some(read_at), now) = (&mut self.read_at, crate::now()) else {
            return false;
        };
        read_at.retain(|_, time| now - *time < REREAD_AFTER);
        *read_at.entry(pid).or_insert(now) == now
    }

    fn unwind(&mut self, position: &Position<'_>) -> Trace {
        let Position { pid, tid, copy, .. } = *position;
        // An open file would go on showing the old program after an exec.
        let process = ProcessMemory::open(tid).ok();
        self.unwinder.unwind_live(&LiveThread {
            space: self.processes.space_at(pid, position.time),
            pid,
            tid,
            registers: position.registers,
            known_thread_pointer: position.thread_pointer,
            memory: &LiveMemory::new(process.as_ref()).with_copy(copy.0, copy.1),
        })
    }
}
