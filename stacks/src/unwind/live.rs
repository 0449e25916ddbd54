//! Unwinding a thread of a living process, whose memory can be read.

use std::cell::RefCell;

use foldhash::HashMap;

use super::{Memory, ProcessMemory, Registers, Unwinder};
use crate::process::SpaceId;
use crate::trace::Trace;

const PAGE: u64 = 4096;
/// Bounds the memory that one unwinding can take.
const MOST_PAGES: usize = 4096;

pub struct LiveThread<'a> {
    pub space: SpaceId,
    /// As the tracer sees them.
    pub pid: u32,
    pub tid: u32,
    pub registers: Registers,
    /// Where the source of the registers gave it.
    pub known_thread_pointer: Option<u64>,
    pub memory: &'a LiveMemory<'a>,
}

impl LiveThread<'_> {
    /// The base of the thread's local storage.
    ///
    /// Only ptrace gives it. But glibc tells the kernel of a list in each thread's descriptor, which
    /// starts at that base, with pointers to itself.
    pub fn thread_pointer(&self) -> Option<u64> {
        const LARGEST_DESCRIPTOR: u64 = 2048;
        self.known_thread_pointer.or_else(|| {
            let list = robust_list(self.tid)? & !7;
            let is_own = |at: &u64| [0, 16].map(|n| self.memory.word(at + n)) == [Some(*at); 2];
            let below = (0..LARGEST_DESCRIPTOR).step_by(8);
            below
                .filter_map(|by| list.checked_sub(by + 16))
                .find(is_own)
        })
    }
}

#[allow(unsafe_code)]
fn robust_list(tid: u32) -> Option<u64> {
    let (mut head, mut length) = (0u64, 0usize);
    // SAFETY: the kernel writes one word through each pointer. To it, thread 0 is the caller.
    let result = (tid != 0).then(|| unsafe {
        libc::syscall(
            libc::SYS_get_robust_list,
            tid,
            &raw mut head,
            &raw mut length,
        )
    });
    (result == Some(0) && head != 0).then_some(head)
}

/// A process's memory for the length of one unwinding. Each page is read once.
pub struct LiveMemory<'a> {
    /// The part of the stack that was copied with the registers, and its address.
    copy: (u64, &'a [u8]),
    process: Option<&'a ProcessMemory>,
    pages: RefCell<HashMap<u64, Option<Box<[u8]>>>>,
}

impl<'a> LiveMemory<'a> {
    pub fn new(process: Option<&'a ProcessMemory>) -> Self {
        Self {
            copy: (0, &[]),
            process,
            pages: RefCell::default(),
        }
    }

    /// For a thread that has run on since these bytes of its stack were copied.
    pub fn with_copy(self, address: u64, bytes: &'a [u8]) -> Self {
        let copy = (address, bytes);
        Self { copy, ..self }
    }

    /// Fills the start of `into`, and gives how many bytes could be read.
    pub fn read(&self, address: u64, into: &mut [u8]) -> usize {
        let mut done = 0;
        while done < into.len()
            && let count @ 1.. =
                self.read_some(address.wrapping_add(done as u64), &mut into[done..])
        {
            done += count;
        }
        #[cfg(any(test, feature = "fuzz"))]
        crate::fuzz::runtimes::forge(address, &mut into[..done]);
        done
    }

    fn read_some(&self, address: u64, into: &mut [u8]) -> usize {
        let mut take = |from: &[u8]| {
            let count = from.len().min(into.len());
            into[..count].copy_from_slice(&from[..count]);
            count
        };
        let (start, copy) = self.copy;
        if let Some(rest @ [_, ..]) = copy.get(address.wrapping_sub(start) as usize..) {
            return take(rest);
        }
        let mut pages = self.pages.borrow_mut();
        if pages.len() >= MOST_PAGES {
            pages.clear();
        }
        let page = pages.entry(address / PAGE).or_insert_with(|| {
            let mut page = vec![0; PAGE as usize];
            let count = self.process?.read_some(address / PAGE * PAGE, &mut page);
            (count == page.len()).then(|| page.into())
        });
        page.as_ref()
            .map_or(0, |page| take(&page[(address % PAGE) as usize..]))
    }
}

impl Memory for LiveMemory<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        (self.read(address, &mut word) == word.len()).then(|| u64::from_ne_bytes(word))
    }
}

impl Unwinder {
    pub fn unwind_live(&mut self, thread: &LiveThread<'_>) -> Trace {
        let unwound = self.unwind(thread.space, &thread.registers, thread.memory, None);
        let mut trace = unwound.trace;
        self.interpreters.mix(&self.processes, thread, &mut trace);
        trace
    }

    /// Whether the process keeps frames on its heap, so that a thread must not run while it is
    /// unwound.
    pub fn has_interpreter(&mut self, space: SpaceId) -> bool {
        self.interpreters.present(&self.processes, space)
    }
}
