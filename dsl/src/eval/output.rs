//! What probes leave for the run loop: events and counts of faults.

use std::collections::BTreeMap;

use crate::engine::Fault;
use crate::ir::{Cause, EventId, SiteId};
use crate::record::{Record, push_word};

/// Events in the order sent. Each is a word with its id, then its record as a leaf of bytes.
/// Nothing is dropped: whoever runs probes takes their events before running many more.
#[derive(Debug, Default)]
pub struct Events {
    bytes: Vec<u8>,
    taken: usize,
}

impl Events {
    pub fn push(&mut self, event: EventId, encode: impl FnOnce(&mut Vec<u8>)) {
        if self.taken * 2 >= self.bytes.len() {
            self.bytes.drain(..std::mem::take(&mut self.taken));
        }
        push_word(&mut self.bytes, event.0.into());
        push_word(&mut self.bytes, 0);
        let start = self.bytes.len();
        encode(&mut self.bytes);
        let length = (self.bytes.len() - start) as u64;
        self.bytes[start - 8..start].copy_from_slice(&length.to_ne_bytes());
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.taken == self.bytes.len()
    }

    pub fn pop(&mut self) -> Option<(EventId, Record<'_>)> {
        let mut rest = Record(&self.bytes[self.taken..]);
        if rest.0.is_empty() {
            return None;
        }
        let event = (EventId(rest.word() as u32), Record(rest.bytes()));
        self.taken = self.bytes.len() - rest.0.len();
        Some(event)
    }
}

#[derive(Debug, Default)]
pub struct Faults(BTreeMap<(SiteId, Cause), u64>);

impl Faults {
    #[cold]
    pub fn count(&mut self, site: SiteId, cause: Cause) {
        *self.0.entry((site, cause)).or_default() += 1;
    }

    pub fn totals(&self) -> Vec<Fault> {
        let fault = |(&(site, cause), &count)| Fault { site, cause, count };
        self.0.iter().map(fault).collect()
    }
}
