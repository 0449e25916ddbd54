//! Events that wait for their speculation to be committed or discarded. They are kept as records,
//! so those that are discarded are never formatted.

use std::collections::{BTreeMap, HashMap};

use sonde_dsl::ir::EventId;
use sonde_dsl::record::{Record, push_bytes, push_word};

/// For all speculations together. Past it, the oldest are dropped.
const MOST_BYTES: usize = 64 << 20;
/// About what the tables take for each speculation.
const OVERHEAD: usize = 128;

#[derive(Default)]
struct Speculation {
    /// Each is a word with its id, then its record as a leaf of bytes.
    events: Vec<u8>,
    count: u64,
    /// Its key in [`Held::by_age`].
    age: u64,
}

#[derive(Default)]
pub struct Held {
    speculations: HashMap<u64, Speculation>,
    by_age: BTreeMap<u64, u64>,
    started: u64,
    bytes: usize,
    /// Events for which there was no room.
    pub dropped: u64,
}

impl Held {
    pub fn add(&mut self, id: u64, event: EventId, record: Record) {
        let speculation = self.speculations.entry(id).or_insert_with(|| {
            self.started += 1;
            self.bytes += OVERHEAD;
            self.by_age.insert(self.started, id);
            Speculation {
                age: self.started,
                ..Speculation::default()
            }
        });
        let before = speculation.events.capacity();
        push_word(&mut speculation.events, event.0.into());
        push_bytes(&mut speculation.events, record.0);
        speculation.count += 1;
        self.bytes += speculation.events.capacity() - before;
        while self.bytes > MOST_BYTES
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.dropped += self.remove(oldest).count;
        }
    }

    fn remove(&mut self, id: u64) -> Speculation {
        let Some(speculation) = self.speculations.remove(&id) else {
            return Speculation::default();
        };
        self.by_age.remove(&speculation.age);
        self.bytes -= OVERHEAD + speculation.events.capacity();
        speculation
    }

    /// Ends a speculation, and gives its events.
    pub fn settle(&mut self, id: u64) -> Committed {
        Committed {
            events: self.remove(id).events,
            taken: 0,
        }
    }
}

/// Events that come before any more of the engine's.
#[derive(Default)]
pub struct Committed {
    events: Vec<u8>,
    taken: usize,
}

impl Committed {
    #[inline]
    pub fn next_event(&mut self) -> Option<(EventId, Record<'_>)> {
        let mut rest = Record(
            self.events
                .get(self.taken..)
                .filter(|rest| !rest.is_empty())?,
        );
        let event = (EventId(rest.word() as u32), Record(rest.bytes()));
        self.taken = self.events.len() - rest.0.len();
        Some(event)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_make_room_and_are_counted() {
        let (mut held, record) = (Held::default(), vec![0; 1 << 20]);
        (0..100).for_each(|id| held.add(id, EventId(7), Record(&record)));
        let kept = |id| held.settle(id).next_event().is_some();
        let kept: Vec<_> = (0..100).map(kept).collect();
        assert!(kept.is_sorted() && !kept[0] && kept[99]);
        assert_eq!(
            held.dropped as usize,
            kept.iter().filter(|kept| !**kept).count()
        );
        assert_eq!(held.bytes, 0);
    }
}
