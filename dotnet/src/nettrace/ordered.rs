//! Events in the order of time.
//!
//! A runtime writes each thread's events as a run, and marks an event when no later one in the
//! stream is older. So events are held until a mark or a sequence point passes them, and their runs
//! are merged with a heap.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::Read;

use super::reader::{Resolved, Step};
use super::{Event, Reader};
use crate::{Error, Result};

/// Past this, events are let go early, and may be out of order. Runtimes stay under 10 MB.
const MOST_HELD_BYTES: usize = 32 << 20;

struct Held {
    resolved: Resolved,
    /// Where its bytes end: its activities if it has any, then its payload.
    end: u32,
    has_activities: bool,
    continues_run: bool,
}

/// What comes after the held events that are due.
enum Then {
    Read,
    Current,
    End,
    Fail(Error),
}

pub struct Ordered<R> {
    reader: Reader<R>,
    sorts: bool,
    held: Vec<Held>,
    bytes: Vec<u8>,
    /// The time and index of the first event left in each run.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
    /// Whether the run that the last held event is in has any left.
    is_run_open: bool,
    /// Held events up to this time can go.
    due: Option<u64>,
    then: Then,
    /// A held event, or else the reader's.
    current: Option<usize>,
}

impl<R> Ordered<R> {
    pub fn new(reader: Reader<R>) -> Self {
        Self {
            reader,
            sorts: true,
            held: Vec::new(),
            bytes: Vec::new(),
            heads: BinaryHeap::new(),
            is_run_open: false,
            due: None,
            then: Then::Read,
            current: None,
        }
    }

    /// For a caller that may turn out not to care about order. Nothing is held then.
    pub fn sorting_only_if(self, sorts: bool) -> Self {
        Self { sorts, ..self }
    }

    pub fn reader(&self) -> &Reader<R> {
        &self.reader
    }

    pub fn get_mut(&mut self) -> &mut R {
        self.reader.get_mut()
    }

    /// Lets go of what is held. A live session sends its events in batches, and nothing in a batch
    /// is older than the one before, so this is safe once the stream has been idle for a while.
    pub fn flush(&mut self) {
        self.due = Some(u64::MAX);
    }

    /// Whether [`Self::flush`] would let anything go.
    pub fn is_holding(&self) -> bool {
        !self.heads.is_empty()
    }

    /// The event that [`Self::advance`] last found.
    #[inline]
    pub fn current(&self) -> Event<'_> {
        let Some(index) = self.current else {
            return self.reader.current();
        };
        let held = &self.held[index];
        let start = index.checked_sub(1).map_or(0, |last| self.held[last].end);
        let bytes = &self.bytes[start as usize..held.end as usize];
        match bytes.as_chunks().0 {
            [own, related, ..] if held.has_activities => {
                (self.reader).event(&held.resolved, &[*own, *related], &bytes[32..])
            }
            _ => self.reader.event(&held.resolved, &[[0; 16]; 2], bytes),
        }
    }

    #[inline]
    fn hold(&mut self) {
        if self.heads.is_empty() {
            self.held.clear();
            self.bytes.clear();
        }
        let (resolved, activities) = (self.reader.resolved, &self.reader.row.activities);
        let is_later = |last: &Held| last.resolved.time <= resolved.time;
        let continues_run = self.is_run_open && self.held.last().is_some_and(is_later);
        if !continues_run {
            self.heads.push(Reverse((resolved.time, self.held.len())));
            self.is_run_open = true;
        }
        let has_activities = *activities != [[0; 16]; 2];
        if has_activities {
            self.bytes.extend(activities.as_flattened());
        }
        self.bytes.extend_from_slice(self.reader.payload());
        self.held.push(Held {
            resolved,
            end: self.bytes.len() as u32,
            has_activities,
            continues_run,
        });
        if self.bytes.len() + self.held.len() * size_of::<Held>() > MOST_HELD_BYTES {
            self.flush();
        }
    }

    #[inline]
    fn release(&mut self, due: u64) -> Option<usize> {
        let mut head = self.heads.peek_mut().filter(|head| head.0.0 <= due)?;
        let index = head.0.1;
        match self.held.get(index + 1) {
            Some(next) if next.continues_run => head.0 = (next.resolved.time, index + 1),
            next => {
                self.is_run_open &= next.is_some();
                std::collections::binary_heap::PeekMut::pop(head);
            }
        }
        Some(index)
    }
}

impl<R: Read> Ordered<R> {
    /// As [`Reader::next_event`]. The events before a fault come before its error.
    #[inline]
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        Ok(self.advance()?.then(|| self.current()))
    }

    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            if let Some(due) = self.due {
                self.current = self.release(due);
                if self.current.is_some() {
                    return Ok(true);
                }
                self.due = None;
                match std::mem::replace(&mut self.then, Then::Read) {
                    Then::Read => {}
                    Then::Current => return Ok(true),
                    Then::End => return Ok(false),
                    Then::Fail(error) => return Err(error),
                }
            }
            let (due, then) = match self.reader.step() {
                Ok(Step::Event { is_ordered: false }) if self.sorts => {
                    self.hold();
                    continue;
                }
                Ok(Step::Event { .. }) => (self.reader.resolved.time, Then::Current),
                Ok(Step::SequencePoint) => (u64::MAX, Then::Read),
                Ok(Step::End) => (u64::MAX, Then::End),
                Err(Error::WouldBlock) => return Err(Error::WouldBlock),
                Err(error) => (u64::MAX, Then::Fail(error)),
            };
            (self.due, self.then) = (Some(due), then);
        }
    }
}
