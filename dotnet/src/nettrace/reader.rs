//! Events in the order of the stream.

use std::io::Read;
use std::ops::Range;

use super::blocks::{Block, Blocks, Kind};
use super::metadata::Types;
use super::rows::{Encoding, Row, has};
use super::tables::{Labels, Stack, Stacks};
use super::threads::Threads;
use super::{Cursor, Event, EventType, Fault, Header};
use crate::Result;

/// What an event's header means, with its references looked up.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Resolved {
    pub time: u64,
    thread: u64,
    pid: u32,
    processor: u32,
    ty: u32,
    stack: Stack,
}

pub(super) enum Step {
    /// If `is_ordered`, no later event is older.
    Event {
        is_ordered: bool,
    },
    /// No later event is older than any so far. Their stacks last until the next step.
    SequencePoint,
    End,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Reading,
    AtSequencePoint,
    InLastBlock,
    CutOff,
    Complete,
}

/// Reads a trace, in memory that does not grow with its length.
pub struct Reader<R> {
    blocks: Blocks<R>,
    state: State,
    header: Header,
    types: Types,
    stacks: Stacks,
    labels: Labels,
    threads: Threads,
    /// What is left of a block of events.
    rows: Range<usize>,
    encoding: Encoding,
    /// Flags for what must be looked up, even if the next header leaves it out.
    stale: u8,
    pub(super) row: Row,
    pub(super) resolved: Resolved,
    payload: Range<usize>,
}

impl<R> Reader<R> {
    /// Reads nothing yet.
    pub fn new(source: R) -> Self {
        Self {
            blocks: Blocks::new(source),
            state: State::Reading,
            header: Header::default(),
            types: Types::default(),
            stacks: Stacks::default(),
            labels: Labels::default(),
            threads: Threads::default(),
            rows: 0..0,
            encoding: Encoding::default(),
            stale: 0,
            row: Row::default(),
            resolved: Resolved::default(),
            payload: 0..0,
        }
    }

    /// Valid from the first event on.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The types described so far.
    pub fn types(&self) -> &[EventType] {
        &self.types.all
    }

    /// How many events the writer has dropped, as far as is known yet.
    pub fn lost(&self) -> u64 {
        self.threads.lost
    }

    /// Whether the end mark has been read.
    pub fn is_complete(&self) -> bool {
        self.state == State::Complete
    }

    /// Whether the stream has ended with no end mark.
    pub fn is_cut_off(&self) -> bool {
        matches!(self.state, State::CutOff | State::InLastBlock)
    }

    /// How many of the stream's first bytes make a valid trace, with [`Header::end_mark`].
    pub fn whole_bytes(&self) -> u64 {
        self.blocks.whole_bytes
    }

    pub fn get_ref(&self) -> &R {
        &self.blocks.source
    }

    pub fn get_mut(&mut self) -> &mut R {
        &mut self.blocks.source
    }

    /// The event that [`Self::advance`] last found.
    ///
    /// # Panics
    /// If it found none.
    #[inline]
    pub fn current(&self) -> Event<'_> {
        self.event(&self.resolved, &self.row.activities, self.payload())
    }

    #[inline]
    pub(super) fn payload(&self) -> &[u8] {
        self.blocks.bytes(self.payload.clone())
    }

    #[inline]
    pub(super) fn event<'a>(
        &'a self,
        resolved: &Resolved,
        activities: &[[u8; 16]; 2],
        payload: &'a [u8],
    ) -> Event<'a> {
        let (stack, stack_id) = self.stacks.get(resolved.stack);
        Event {
            ty: &self.types.all[resolved.ty as usize],
            time: resolved.time,
            pid: resolved.pid,
            thread: resolved.thread,
            processor: resolved.processor,
            activity: activities[0],
            related_activity: activities[1],
            stack,
            stack_id,
            payload,
            pointer_size: self.header.pointer_size,
        }
    }

    /// Gives the flags of the event's header.
    #[inline(always)]
    fn read_row(&mut self) -> Result<u8, Fault> {
        const BROKEN: Fault = "an event runs past the end of its block";
        let mut from = Cursor::new(self.blocks.bytes(self.rows.clone()));
        let (row, resolved) = (&mut self.row, &mut self.resolved);
        let flags = row.update(&mut from, self.encoding).ok_or(BROKEN)?;
        let start = self.rows.end - from.rest().len();
        let payload = from.take(row.payload_size as usize).ok_or(BROKEN)?;

        let changed = flags | std::mem::take(&mut self.stale);
        if changed & has::TYPE != 0 {
            let payload = Cursor::with_pointer_size(payload, self.header.pointer_size);
            let ty = self.types.find(row.type_id, payload);
            resolved.ty = ty.ok_or("an event has a type that was never described")?;
        }
        if changed & has::STACK != 0 {
            resolved.stack = self.stacks.find(row.stack_id);
        }
        if changed & has::THREAD != 0 {
            (resolved.pid, resolved.thread) = match self.header.version {
                ..6 => (self.header.pid, row.thread),
                _ => self.threads.ids(row.thread).unwrap_or((self.header.pid, 0)),
            };
        }
        if changed & has::ACTIVITY != 0 && self.header.version >= 6 {
            row.activities = self.labels.find(row.labels_id);
        }
        self.threads.note_event(row.writer, row.sequence)?;
        resolved.processor = row.processor;
        resolved.time = self.header.nanoseconds(row.ticks);

        self.payload = start..start + payload.len();
        self.rows.start = self.payload.end + self.encoding.padding(row.payload_size);
        Ok(flags)
    }

    fn enter(&mut self, block: &Block) -> Result<(), Fault> {
        let version = self.blocks.version;
        let bytes = self.blocks.bytes(block.body.clone());
        let mut from = Cursor::with_pointer_size(bytes, self.header.pointer_size);
        match (block.kind, self.header.version) {
            (Kind::Header, 0) => {
                self.header = Header::parse(from, version).ok_or("the header is broken")?;
            }
            (_, 0) => return Err("the trace does not start with its header"),
            (Kind::Header, _) => return Err("the trace has a second header"),
            (Kind::End, _) => self.state = State::Complete,
            (Kind::Events, _) => {
                let encoding = Encoding::parse(&mut from, version);
                self.encoding = encoding.ok_or("a block of events is broken")?;
                self.rows = block.body.end - from.rest().len()..block.body.end;
                self.row = Row::default();
                self.stale = !0;
            }
            (Kind::Metadata, _) => self.types.add_block(from, version)?,
            (Kind::Stacks, _) => self.stacks.add_block(from)?,
            (Kind::Labels, _) => self.labels.add_block(from)?,
            (Kind::Threads, _) => self.threads.add_block(from, self.header.pid)?,
            (Kind::RemovedThreads, _) => self.threads.remove_block(from)?,
            (Kind::SequencePoint, _) => {
                if self.threads.sequence_point(from, version)? {
                    self.types.forget_ids();
                }
                self.labels.clear();
                self.state = State::AtSequencePoint;
            }
            (Kind::Unknown, _) => {}
        }
        Ok(())
    }
}

impl<R: Read> Reader<R> {
    /// `None` at the end, whether or not the trace [is complete](Self::is_complete). After an
    /// error that [would block](crate::Error::would_block), it can be called again.
    #[inline]
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        Ok(self.advance()?.then(|| self.current()))
    }

    /// [`Self::next_event`] in two steps, for a caller that needs the reader beside the event.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            match self.step()? {
                Step::Event { .. } => return Ok(true),
                Step::SequencePoint => {}
                Step::End => return Ok(false),
            }
        }
    }

    #[inline]
    pub(super) fn step(&mut self) -> Result<Step> {
        if self.rows.is_empty()
            && let Some(step) = self.find_rows()?
        {
            return Ok(step);
        }
        match self.read_row() {
            Ok(flags) => Ok(Step::Event {
                is_ordered: flags & has::ORDER != 0,
            }),
            Err(fault) => self.give_up(self.rows.start, fault),
        }
    }

    /// Reads blocks up to one with events, unless there is another step first.
    #[inline(never)]
    fn find_rows(&mut self) -> Result<Option<Step>> {
        if self.state == State::AtSequencePoint {
            self.stacks.clear();
            self.state = State::Reading;
        }
        while self.rows.is_empty() {
            match self.state {
                State::Reading => {}
                State::AtSequencePoint => return Ok(Some(Step::SequencePoint)),
                _ => return Ok(Some(Step::End)),
            }
            match self.blocks.next()? {
                Some(block) if block.is_whole || block.kind == Kind::Events => {
                    if !block.is_whole {
                        self.state = State::InLastBlock;
                    }
                    if let Err(fault) = self.enter(&block) {
                        return self.give_up(block.body.start, fault).map(Some);
                    }
                }
                _ if self.header.version == 0 => {
                    return Err(self
                        .blocks
                        .error(0, "the trace ends before its header does"));
                }
                _ => self.state = State::CutOff,
            }
        }
        Ok(None)
    }

    /// A block that was cut off is expected to break.
    #[cold]
    fn give_up(&mut self, at: usize, fault: Fault) -> Result<Step> {
        self.rows = 0..0;
        match std::mem::replace(&mut self.state, State::CutOff) {
            State::InLastBlock if self.header.version != 0 => Ok(Step::End),
            _ => Err(self.blocks.error(at, fault)),
        }
    }
}
