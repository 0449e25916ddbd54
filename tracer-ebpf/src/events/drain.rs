//! Moves records from the ring to the queue that the tracer reads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::mpsc::Sender;

use super::ring::{Ring, push_record, split_record};
use super::{Channel, SPILL};
use crate::load::Loaded;

/// Past this many bytes in the queue, records stay in the ring, and probes count what they lose.
const LONGEST_BACKLOG: usize = 256 << 20;
/// The same, past this part of the memory that sonde may have. A short queue does not ask how much that is.
const SHARE_OF_MEMORY: u64 = 4;
const SHORT_BACKLOG: usize = 4 << 20;
/// The most repeats of one deferred control event that go in one batch.
const MOST_REPLAYS: u64 = 1 << 20;

/// Serves the maps' requests, on whichever thread drains the ring.
pub trait Listener: Send + Sync {
    /// Called each time, so also after each bell.
    fn poll(&self);

    /// The leaves of a record that was tagged [`SPILL`].
    fn spilled(&self, record: &[u8]);
}

/// Records with their headers. They count towards the backlog for as long as they exist.
#[derive(Default)]
pub struct Batch {
    pub records: Vec<u8>,
    backlog: Arc<AtomicUsize>,
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.backlog.fetch_sub(self.records.len(), Relaxed);
    }
}

/// What one pass found.
#[derive(Debug, Clone, Copy)]
pub struct Pass {
    /// Whether it added to the queue.
    pub queued: bool,
    /// Whether there were records, or still are.
    pub active: bool,
}

pub struct Drain {
    channel: Channel,
    loaded: Arc<Loaded>,
    ring: Ring,
    listener: Option<Arc<dyn Listener>>,
    queue: Sender<io::Result<Batch>>,
    backlog: Arc<AtomicUsize>,
    /// How many of each control event are to be replayed, once the ring is read this far.
    due: Option<(Vec<u64>, u64)>,
    /// The pump is coming back by the clock.
    is_batching: bool,
}

impl Drain {
    pub fn open(
        channel: Channel,
        loaded: &Arc<Loaded>,
        listener: Option<Arc<dyn Listener>>,
        queue: Sender<io::Result<Batch>>,
    ) -> io::Result<Self> {
        Ok(Self {
            ring: Ring::open(loaded.map(channel.ring), channel.size)?,
            channel,
            loaded: Arc::clone(loaded),
            listener,
            queue,
            backlog: Arc::default(),
            due: None,
            is_batching: false,
        })
    }

    /// Makes the next record wake the pump.
    pub fn wake_at_once(&mut self) {
        self.is_batching = false;
        self.wake_at().store(0, SeqCst);
    }

    /// For another thread, which may have taken the record that was to wake the pump.
    pub fn rearm(&mut self) {
        if !self.is_batching {
            self.wake_at_once();
        }
    }

    /// Lets records gather without waking the pump.
    pub fn wake_after_batch(&mut self) {
        self.is_batching = true;
        let unread = self.ring.produced() - self.ring.consumed();
        let batch = u64::from(self.channel.batch());
        self.wake_at().store(unread + batch, SeqCst);
    }

    fn wake_at(&self) -> &AtomicU64 {
        &self.loaded.words(self.channel.wake_at)[0]
    }

    /// Drains the ring, unless the queue is too long already.
    pub fn pass_if_room(&mut self) -> Pass {
        let backlog = self.backlog.load(Relaxed);
        let is_affordable = || backlog as u64 <= sonde_procfs::own_memory() / SHARE_OF_MEMORY;
        if backlog <= SHORT_BACKLOG || (backlog <= LONGEST_BACKLOG && is_affordable()) {
            return self.pass();
        }
        self.listener.iter().for_each(|listener| listener.poll());
        Pass {
            queued: false,
            active: true,
        }
    }

    pub fn pass(&mut self) -> Pass {
        self.note_deferred();
        let start = self.ring.consumed();
        let batch = self.ring.take(self.loaded.map(self.channel.ring));
        let batch = batch.map(|records| self.batch(records)).transpose();
        let queued = batch.is_some_and(|batch| self.queue.send(batch).is_ok());
        let active = queued || self.ring.produced() != start;
        Pass { queued, active }
    }

    fn batch(&mut self, mut records: Vec<u8>) -> Option<Batch> {
        if let Some(listener) = &self.listener {
            listener.poll();
            if !deliver_spills(&records, listener.as_ref()) {
                records = Vec::new();
            }
        }
        self.replay_deferred(&mut records);
        self.backlog.fetch_add(records.len(), Relaxed);
        let backlog = Arc::clone(&self.backlog);
        (!records.is_empty()).then_some(Batch { records, backlog })
    }

    fn note_deferred(&mut self) {
        if self.due.is_none() && self.loaded.words(self.channel.deferred)[0].load(SeqCst) != 0 {
            // Backwards, so that a `clear` is never seen without the `print` before it.
            let controls = self.channel.controls.iter().rev();
            let waiting =
                controls.map(|control| self.loaded.words(control.waiting)[0].load(SeqCst));
            let mut counts: Vec<u64> = waiting.map(|count| count.min(MOST_REPLAYS)).collect();
            counts.reverse();
            self.due = Some((counts, self.ring.produced()));
        }
    }

    /// Appends the deferred events in rounds, each in the script's order, and last any exit.
    fn replay_deferred(&mut self, records: &mut Vec<u8>) {
        let consumed = self.ring.consumed();
        let Some((counts, _)) = self.due.take_if(|(_, position)| *position <= consumed) else {
            return;
        };
        let waiting = self.channel.controls.iter().zip(counts.iter().copied());
        let (exits, others): (Vec<_>, _) = waiting.partition(|(control, _)| control.exits);
        for mut group in [others, exits] {
            while !group.is_empty() {
                group.retain(|&(_, count)| count > 0);
                for (control, count) in &mut group {
                    let words = self.loaded.words(control.waiting);
                    let arguments = words[1..].iter().map(|word| word.load(SeqCst));
                    push_record(records, control.event.0, &Vec::from_iter(arguments));
                    words[0].fetch_sub(1, SeqCst);
                    *count -= 1;
                }
            }
        }
        self.loaded.words(self.channel.deferred)[0].fetch_sub(counts.iter().sum(), SeqCst);
    }
}

/// Returns whether there is an event among the records too.
fn deliver_spills(mut records: &[u8], listener: &dyn Listener) -> bool {
    let mut has_events = false;
    while let Some((tag, leaves, rest)) = split_record(records) {
        if tag == SPILL {
            listener.spilled(leaves);
        }
        has_events |= tag < SPILL;
        records = rest;
    }
    has_events
}
