//! A real runtime's memory, with some of the words that unwinding reads forged.

use std::cell::RefCell;
use std::collections::HashSet;

use sonde_fuzz::{Frozen, edits};

use crate::Processes;
use crate::trace::Trace;
use crate::unwind::{LiveMemory, LiveThread, Memory, ProcessMemory, Registers, Unwinder};

thread_local! {
    static SUBJECT: RefCell<Option<Subject>> = const { RefCell::new(None) };
    /// Bytes, by their address.
    static FORGED: RefCell<Vec<(u64, Vec<u8>)>> = const { RefCell::new(Vec::new()) };
    /// The start and length of each read, while they are being noted.
    static READS: RefCell<Option<Vec<(u64, usize)>>> = const { RefCell::new(None) };
}

/// Called with all that is read from a process.
pub fn forge(address: u64, bytes: &mut [u8]) {
    READS.with_borrow_mut(|reads| reads.as_mut().map(|it| it.push((address, bytes.len()))));
    FORGED.with_borrow(|forged| {
        for (place, byte) in forged
            .iter()
            .flat_map(|(start, bytes)| (*start..).zip(bytes))
        {
            if let Some(old) = bytes.get_mut(place.wrapping_sub(address) as usize) {
                *old = *byte;
            }
        }
    });
}

struct Subject {
    name: &'static str,
    frozen: Frozen,
    processes: Processes,
    memory: ProcessMemory,
    /// The one that runs the workload.
    thread: (u32, Vec<u64>),
    /// What unwinding it reads, in order.
    reads: Vec<(u64, usize)>,
}

impl Subject {
    fn new(name: &'static str) -> Self {
        let (frozen, processes) = (Frozen::start(name), Processes::default());
        let mut subject = Self {
            memory: ProcessMemory::open(frozen.pid()).unwrap(),
            name,
            frozen,
            processes,
            thread: Default::default(),
            reads: Vec::new(),
        };
        for _ in 0..20 {
            let threads = subject.frozen.advance();
            subject.processes = Processes::default();
            for thread in threads {
                subject.thread = thread;
                READS.set(Some(Vec::new()));
                let is_in_workload = subject.is_in_workload(&subject.unwind());
                subject.reads = READS.take().unwrap();
                if is_in_workload {
                    let mut seen = HashSet::new();
                    subject
                        .reads
                        .retain(|read| read.1 > 0 && seen.insert(*read));
                    return subject;
                }
            }
        }
        panic!("no thread of {name} shows the workload's frames");
    }

    /// With a new unwinder, which remembers nothing of the runtime.
    fn unwind(&self) -> Trace {
        let pid = self.frozen.pid();
        Unwinder::new(self.processes.clone()).unwind_live(&LiveThread {
            space: self.processes.space_now(pid),
            pid,
            tid: self.thread.0,
            registers: Registers::from_kernel(&self.thread.1),
            known_thread_pointer: None,
            memory: &LiveMemory::new(Some(&self.memory)),
        })
    }

    fn is_in_workload(&self, trace: &Trace) -> bool {
        let mut frames = (trace.locations.iter()).filter_map(|&it| self.processes.source_frame(it));
        frames.any(|frame| frame.function.to_lowercase().contains("middle"))
    }

    fn forgeries(&self, input: &[u8]) -> Vec<(u64, Vec<u8>)> {
        /// A runtime's tables of its own layout are read first, and outnumber all the rest.
        const LATE_READS: usize = 512;
        const LONGEST: usize = 512;
        let forgery = |edit: sonde_fuzz::Edit<'_>| {
            let late = self.reads.len().saturating_sub(LATE_READS);
            let reads = &self.reads[if edit.part < 8 { 0 } else { late }..];
            let (start, length) = reads[edit.place % reads.len()];
            let offset = edit.place / reads.len() * edit.bytes.len() % length.min(LONGEST);
            let place = start + offset as u64;
            let choice = usize::from(edit.bytes[0]);
            let other = reads[(edit.place + reads.len() * 256 - choice) % reads.len()].0;
            let word = match edit.part % 4 {
                // A pointer to a record that was met before, which makes circles.
                0 if edit.bytes.len() == 8 => other,
                1 => (self.memory.word(place).unwrap_or(0)).wrapping_add(choice as i8 as u64),
                _ => return (place, edit.bytes.into()),
            };
            (place, word.to_ne_bytes().into())
        };
        edits(input).take(32).map(forgery).collect()
    }
}

/// Says whether the workload's frames were still found.
pub fn unwind(name: &'static str, input: &[u8]) -> bool {
    SUBJECT.with_borrow_mut(|subject| {
        FORGED.take();
        subject.take_if(|subject| subject.name != name);
        let subject = subject.get_or_insert_with(|| Subject::new(name));
        FORGED.set(subject.forgeries(input));
        subject.is_in_workload(&subject.unwind())
    })
}
