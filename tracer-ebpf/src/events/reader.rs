//! Hands events to the tracer, one at a time.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use sonde_dsl::engine::{EngineError, Result};
use sonde_dsl::ir::EventId;
use sonde_dsl::record::Record;

use super::drain::{Batch, Drain, Listener, Pass};
use super::patience::PATIENCE;
use super::pump::Pump;
use super::ring::split_record;
use super::{Events, SPILL, StackSource, expand_stacks};
use crate::load::Loaded;

pub struct EventReader {
    events: Events,
    loaded: Arc<Loaded>,
    pump: Option<Pump>,
    drain: Option<Arc<Mutex<Drain>>>,
    queue: Receiver<io::Result<Batch>>,
    batch: Batch,
    /// How much of `batch` has been handed out.
    position: usize,
    failure: Option<io::Error>,
    expanded: Vec<u8>,
}

impl EventReader {
    pub fn open(
        events: Events,
        loaded: &Arc<Loaded>,
        listener: Option<Arc<dyn Listener>>,
    ) -> Result<Self> {
        let (sender, queue) = mpsc::channel();
        let (mut drain, mut pump) = (None, None);
        if let Some(channel) = &events.channel {
            let opened = Drain::open(channel.clone(), loaded, listener, sender).map_err(failed)?;
            let drain = drain.insert(Arc::new(Mutex::new(opened)));
            let start = || Pump::start(loaded.map(channel.ring), Arc::clone(drain));
            pump = events.needs_pump.then(start).transpose().map_err(failed)?;
        }
        Ok(Self {
            events,
            loaded: Arc::clone(loaded),
            pump,
            drain,
            queue,
            batch: Batch::default(),
            position: 0,
            failure: None,
            expanded: Vec::new(),
        })
    }

    /// Calls `fire`, which runs a probe on this thread, and then collects what that sent.
    pub fn while_firing<T>(&mut self, fire: impl FnOnce() -> T) -> T {
        // The kernel may run the probe without preemption, so only another CPU can make room.
        let can_wait = self.pump.as_ref().is_some_and(Pump::is_on_two_cpus);
        self.set_patience(if can_wait { PATIENCE } else { 0 });
        let result = fire();
        self.set_patience(0);

        self.flush();
        result
    }

    fn set_patience(&self, patience: u64) {
        if let Some(channel) = &self.events.channel {
            self.loaded.words(channel.patience)[0].store(patience, SeqCst);
        }
    }

    /// Makes all that has been sent so far available now.
    pub fn flush(&mut self) {
        self.drain_with(Drain::pass);
    }

    /// As [`Self::flush`], for callers that come so often that the backlog's limit must hold.
    pub fn catch_up(&mut self) {
        self.drain_with(Drain::pass_if_room);
    }

    fn drain_with(&mut self, pass: fn(&mut Drain) -> Pass) {
        if let Some(drain) = &self.drain {
            let mut drain = drain.lock().unwrap_or_else(PoisonError::into_inner);
            if pass(&mut drain).active {
                drain.rearm();
            }
        }
    }

    pub fn wait(&mut self, others: &[BorrowedFd<'_>], timeout: Duration) -> Result<()> {
        if self.pump.is_none() {
            self.flush();
        }
        let ready = self.fill();
        self.failure.take().map_or(Ok(()), Err).map_err(failed)?;
        if ready {
            return Ok(());
        }
        let queued = self.pump.as_ref().map(Pump::queued);
        let watched = queued.iter().chain(others);
        let mut watched: Vec<_> = watched.map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        match poll(&mut watched, Timespec::try_from(timeout).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(failed(error.into())),
        }
        if let Some(pump) = &self.pump
            && !watched[0].revents().is_empty()
        {
            pump.acknowledge();
        }
        Ok(())
    }

    pub fn next_event(&mut self, stacks: &mut dyn StackSource) -> Option<(EventId, Record<'_>)> {
        let (tag, leaves) = loop {
            self.fill().then_some(())?;
            let records = &self.batch.records;
            let (tag, leaves, rest) = split_record(&records[self.position..])?;
            self.position = records.len() - rest.len();
            if tag < SPILL {
                break (tag, self.position - leaves.len()..self.position);
            }
        };
        let mut record = Record(&self.batch.records[leaves]);
        if let Some(Some(shapes)) = self.events.with_stacks.get(tag as usize) {
            self.expanded.clear();
            expand_stacks(shapes, record, stacks, &mut self.expanded);
            record = Record(&self.expanded);
        }
        Some((EventId(tag), record))
    }

    /// Whether an event that has yet to be handed out may have a stack.
    pub fn may_hold_stacks(&mut self) -> bool {
        self.events.with_stacks.iter().any(Option::is_some) && self.fill()
    }

    /// Moves on to the next batch if this one is used up. Returns whether there is a record.
    #[inline]
    fn fill(&mut self) -> bool {
        if self.position == self.batch.records.len() {
            match self.queue.try_recv() {
                Ok(Ok(batch)) => (self.batch, self.position) = (batch, 0),
                Ok(Err(error)) => self.failure = Some(error),
                Err(_) => {}
            }
        }
        self.position < self.batch.records.len()
    }
}

fn failed(error: io::Error) -> EngineError {
    EngineError::new(format!("cannot read events from the kernel: {error}"))
}
