//! The threads of a trace, and the events that they lost.
//!
//! Each thread numbers the events that it tries to write, from 1. A gap is a loss, and so is a
//! sequence point that gives a higher number than the thread's last event had.

use foldhash::HashMap;

use super::{Cursor, Fault};

const MOST_THREADS: usize = 1 << 20;
/// Past this many, a sequence point of version 4 clears out the threads that have ended.
const MANY_THREADS: usize = 1 << 14;
const TOO_MANY: Fault = "there are over a million threads at once";

#[derive(Default)]
pub(super) struct Threads {
    /// In version 6 events name a thread by an index. This gives its process's id and its own.
    ids: HashMap<u64, (u32, u64)>,
    /// The number of each thread's last event, but for the `current` one.
    sequences: HashMap<u64, u32>,
    current: Option<(u64, u32)>,
    /// Whether a thread that is new to us may have written events before.
    has_forgotten: bool,
    pub lost: u64,
}

impl Threads {
    #[inline]
    pub fn note_event(&mut self, writer: u64, sequence: u32) -> Result<(), Fault> {
        match &mut self.current {
            Some((current, last)) if *current == writer && last.wrapping_add(1) == sequence => {
                *last = sequence;
                Ok(())
            }
            _ => self.switch_to(writer, sequence),
        }
    }

    fn switch_to(&mut self, writer: u64, sequence: u32) -> Result<(), Fault> {
        self.put_back();
        let before = sequence.wrapping_sub(1);
        // A number that goes back is that of a new thread with an old thread's id.
        if !self.reach(writer, before)? && (before as i32) > 0 {
            self.lost += u64::from(before);
        }
        self.current = Some((writer, sequence));
        Ok(())
    }

    fn put_back(&mut self) {
        self.sequences.extend(self.current.take());
    }

    /// Counts as lost what a thread numbered, up to `sequence`, and we have not seen. Gives false
    /// if we have seen a higher number.
    fn reach(&mut self, thread: u64, sequence: u32) -> Result<bool, Fault> {
        if self.sequences.len() >= MOST_THREADS {
            return Err(TOO_MANY);
        }
        let first = if self.has_forgotten { sequence } else { 0 };
        let last = self.sequences.entry(thread).or_insert(first);
        let Ok(gap) = u64::try_from(sequence.wrapping_sub(*last) as i32) else {
            return Ok(false);
        };
        self.lost += gap;
        *last = sequence;
        Ok(true)
    }

    /// Gives whether the ids of event types end here.
    pub fn sequence_point(&mut self, mut from: Cursor<'_>, version: u32) -> Result<bool, Fault> {
        const BROKEN: Fault = "a sequence point is broken";
        self.put_back();
        from.skip(8).ok_or(BROKEN)?;
        let flags = if version < 6 { Some(0) } else { from.u32() };
        let (flags, count) = flags.zip(from.u32()).ok_or(BROKEN)?;
        let mut living =
            (version < 6 && self.sequences.len() > MANY_THREADS).then(HashMap::default);
        for _ in 0..count {
            let entry = match version {
                ..6 => from.u64().zip(from.u32()),
                _ => from.varint().zip(from.varint().map(|it| it as u32)),
            };
            let (thread, sequence) = entry.ok_or(BROKEN)?;
            self.reach(thread, sequence)?;
            if let Some(living) = &mut living {
                living.insert(thread, self.sequences[&thread]);
            }
        }
        if let Some(living) = living {
            self.sequences = living;
        }
        if flags & 1 != 0 {
            self.ids.clear();
            self.sequences.clear();
            self.has_forgotten = true;
        }
        Ok(flags & 2 != 0)
    }

    pub fn add_block(&mut self, mut from: Cursor<'_>, pid: u32) -> Result<(), Fault> {
        while !from.is_empty() {
            let row = from.sized().and_then(|row| thread(row, pid));
            let (index, ids) = row.ok_or("a block of threads is broken")?;
            if self.ids.len() >= MOST_THREADS {
                return Err(TOO_MANY);
            }
            self.ids.insert(index, ids);
        }
        Ok(())
    }

    pub fn remove_block(&mut self, mut from: Cursor<'_>) -> Result<(), Fault> {
        self.put_back();
        while !from.is_empty() {
            let entry = from.varint().zip(from.varint());
            let (index, sequence) = entry.ok_or("a block of ended threads is broken")?;
            self.reach(index, sequence as u32)?;
            self.sequences.remove(&index);
            self.ids.remove(&index);
        }
        Ok(())
    }

    pub fn ids(&self, index: u64) -> Option<(u32, u64)> {
        self.ids.get(&index).copied()
    }
}

fn thread(mut row: Cursor<'_>, mut pid: u32) -> Option<(u64, (u32, u64))> {
    let (index, mut tid) = (row.varint()?, 0);
    while let Some(kind) = row.u8() {
        match kind {
            1 => _ = row.counted_utf8()?,
            2 => pid = row.varint()? as u32,
            3 => tid = row.varint()?,
            4 => _ = (row.counted_utf8()?, row.counted_utf8()?),
            _ => break,
        }
    }
    Some((index, (pid, tid)))
}
