//! Reading a runtime's records of its code while it runs, and remembering what they said.

use std::cell::{Cell, RefCell};
use std::hash::Hash;
use std::ops::Range;

use foldhash::HashMap;

use super::{SourceFrame, Target};
use crate::process::Processes;
use crate::symbols::Language;
use crate::trace::Location;
use crate::unwind::Memory;
use crate::unwind::ahead::follows_call;

const PAGE: u64 = 4096;
const USER_END: u64 = 1 << 47;
const LONGEST_READ: u64 = 64 << 20;
/// A process can forge records without end, so one stack may read this much. Each read counts as a page
/// more than its length.
const BUDGET: u64 = 512 << 20;
/// In bytes. A longer name is cut.
pub const LONGEST_NAME: u64 = 1024;
/// A memory is emptied when it holds this many.
const MOST_FINDINGS: usize = 1 << 16;

/// A word of the process that changes if what was found through it is freed and used again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Anchor {
    pub address: u64,
    pub value: u64,
}

/// Addresses that it gives out are low enough that offsets can be added without a check.
pub struct Inspector {
    pub target: Target,
    processes: Processes,
    anchors: RefCell<Vec<Anchor>>,
    /// Bytes read for the current stack.
    spent: Cell<u64>,
}

impl Inspector {
    pub fn new(processes: Processes, target: Target) -> Self {
        Self {
            target,
            processes,
            anchors: RefCell::default(),
            spent: Cell::default(),
        }
    }

    pub fn memory(&self) -> &dyn Memory {
        &self.target.memory
    }

    pub fn is_alive(&self) -> bool {
        let first = self.target.host.module.elf.segments().into_iter().next();
        let address = first.map(|segment| segment.address.wrapping_add(self.target.host.bias));
        address
            .and_then(|address| self.target.read(address, &mut [0]))
            .is_some()
    }

    /// Whether a word may be a return address.
    pub fn is_return(&self, word: u64) -> bool {
        follows_call(self.memory(), word)
            && (self.processes.tracker().code(self.target.space, word)).is_some()
    }

    fn spend(&self, length: u64) -> Option<()> {
        self.spent.update(|spent| spent + PAGE + length);
        (self.spent.get() <= BUDGET).then_some(())
    }

    pub fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.spend(N as u64)?;
        self.target.read(address, &mut bytes).map(|()| bytes)
    }

    pub fn u8(&self, address: u64) -> Option<u64> {
        self.array(address).map(|[byte]| byte.into())
    }

    pub fn u16(&self, address: u64) -> Option<u64> {
        Some(u16::from_ne_bytes(self.array(address)?).into())
    }

    pub fn u32(&self, address: u64) -> Option<u64> {
        Some(u32::from_ne_bytes(self.array(address)?).into())
    }

    pub fn i32(&self, address: u64) -> Option<i64> {
        Some(i32::from_ne_bytes(self.array(address)?).into())
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_ne_bytes)
    }

    pub fn pointer(&self, address: u64) -> Option<u64> {
        self.word(address).and_then(as_pointer)
    }

    pub fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        (length <= LONGEST_READ).then(|| self.spend(length))??;
        let mut bytes = vec![0; length as usize];
        self.target.read(address, &mut bytes).map(|()| bytes)
    }

    /// Up to `length` bytes of something whose end is not known.
    pub fn some_bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        self.bytes(address, length)
            .or_else(|| self.bytes(address, length.min(PAGE - address % PAGE)))
    }

    /// Gives `test` each word, with its address, from the top of `range` down until it answers.
    pub fn search_down<T>(
        &self,
        range: Range<u64>,
        mut test: impl FnMut(u64, u64) -> Option<T>,
    ) -> Option<T> {
        let mut end = range.end & !7;
        while end > range.start {
            let start = (end - 1) / PAGE * PAGE;
            let bytes = self.bytes(start, end - start)?;
            let mut words = bytes.as_chunks().0.iter().enumerate().rev();
            let found = words.find_map(|(index, word)| {
                test(start + 8 * index as u64, u64::from_ne_bytes(*word))
            });
            if found.is_some() {
                return found;
            }
            end = start;
        }
        None
    }

    /// A string that ends with a zero.
    pub fn text(&self, address: u64) -> Option<String> {
        let bytes = self.some_bytes(address, LONGEST_NAME)?;
        let text = bytes.split(|&byte| byte == 0).next()?;
        Some(String::from_utf8_lossy(text).into())
    }

    /// Reads a word, on which the finding under way then rests.
    pub fn anchor(&self, address: u64) -> Option<u64> {
        let value = self.word(address)?;
        self.anchors.borrow_mut().push(Anchor { address, value });
        Some(value)
    }

    pub fn anchored_pointer(&self, address: u64) -> Option<u64> {
        self.anchor(address).and_then(as_pointer)
    }

    /// For what cannot change unless a word that is anchored already does.
    pub fn without_anchors<T>(&self, find: impl FnOnce() -> T) -> T {
        let count = self.anchors.borrow().len();
        let found = find();
        self.anchors.borrow_mut().truncate(count);
        found
    }

    /// `None` if the memory is gone.
    fn holds(&self, anchor: &Anchor) -> Option<bool> {
        Some(self.word(anchor.address)? == anchor.value)
    }

    /// Gives the anchors of all the findings that the stack used.
    pub fn end_stack(&self) -> Vec<Anchor> {
        self.spent.set(0);
        self.anchors.take()
    }

    /// The locations of functions that were inlined into one another, innermost first.
    pub fn intern(&self, language: Language, calls: Vec<Call>) -> Vec<Location> {
        let outermost = calls.len().saturating_sub(1);
        let frames = (0..).zip(calls).map(|(index, call)| SourceFrame {
            language,
            function: call.function.into(),
            file: call.file.map(Into::into),
            line: call.line,
            inlined: index < outermost,
        });
        frames.map(|frame| self.processes.intern(frame)).collect()
    }
}

pub fn as_pointer(word: u64) -> Option<u64> {
    (1..USER_END).contains(&word).then_some(word)
}

/// A function, and where in its source it is.
#[derive(Debug, Clone, Default)]
pub struct Call {
    pub function: String,
    pub file: Option<String>,
    /// 0 if it is not known.
    pub line: u32,
}

impl Call {
    pub fn named(function: impl Into<String>) -> Self {
        Self {
            function: function.into(),
            ..Self::default()
        }
    }
}

/// What has been found out, each for as long as its anchors hold.
pub struct Findings<K, V>(HashMap<K, (Box<[Anchor]>, V)>);

impl<K, V> Default for Findings<K, V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Hash + Eq, V: Clone> Findings<K, V> {
    pub fn get(
        &mut self,
        process: &Inspector,
        key: K,
        find: impl FnOnce() -> Option<V>,
    ) -> Option<V> {
        // Once the process has exited, what was last true of it is all that there is.
        let holds = |anchor| process.holds(anchor).unwrap_or_else(|| !process.is_alive());
        if let Some((anchors, value)) = self.0.get(&key)
            && anchors.iter().all(holds)
        {
            process.anchors.borrow_mut().extend(anchors);
            return Some(value.clone());
        }
        if self.0.len() >= MOST_FINDINGS {
            self.0.clear();
        }
        let first = process.anchors.borrow().len();
        let Some(value) = find() else {
            process.anchors.borrow_mut().truncate(first);
            return None;
        };
        let anchors = process.anchors.borrow()[first..].into();
        self.0.insert(key, (anchors, value.clone()));
        Some(value)
    }
}
