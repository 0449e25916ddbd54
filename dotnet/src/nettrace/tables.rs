//! The stacks and labels that events refer to. Both last until the next sequence point.

use foldhash::HashMap;

use super::{Cursor, Fault};

/// A runtime writes a sequence point after each 10 MB of events.
const MOST_FRAMES: usize = 8 << 20;
const MOST_ROWS: usize = 1 << 20;

/// Where a stack's frames are.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Stack {
    start: u32,
    end: u32,
}

#[derive(Default)]
pub(super) struct Stacks {
    frames: Vec<u64>,
    ids: HashMap<u32, Stack>,
    /// How many frames came before the last sequence point.
    forgotten: u64,
}

impl Stacks {
    pub fn add_block(&mut self, mut from: Cursor<'_>) -> Result<(), Fault> {
        const BROKEN: Fault = "a block of stacks is broken";
        let (first, count) = from.u32().zip(from.u32()).ok_or(BROKEN)?;
        let pointer_size = from.pointer_size;
        for index in 0..count {
            let bytes = from.u32().and_then(|size| from.take(size as usize));
            let bytes = bytes.ok_or(BROKEN)?;
            let start = self.frames.len();
            if start + bytes.len() / usize::from(pointer_size) > MOST_FRAMES
                || self.ids.len() >= MOST_ROWS
            {
                return Err("there are too many stacks between two sequence points");
            }
            let mut frames = Cursor::with_pointer_size(bytes, pointer_size);
            self.frames.extend(std::iter::from_fn(|| frames.pointer()));
            let (start, end) = (start as u32, self.frames.len() as u32);
            (self.ids).insert(first.wrapping_add(index), Stack { start, end });
        }
        Ok(())
    }

    /// Empty if there is none with that id.
    #[inline]
    pub fn find(&self, id: u32) -> Stack {
        self.ids.get(&id).copied().unwrap_or_default()
    }

    /// A stack's frames, and a number that no other stack in the trace has.
    #[inline]
    pub fn get(&self, Stack { start, end }: Stack) -> (&[u64], u64) {
        match self.frames.get(start as usize..end as usize) {
            None | Some([]) => (&[], 0),
            Some(frames) => (frames, self.forgotten + u64::from(end)),
        }
    }

    pub fn clear(&mut self) {
        self.forgotten += self.frames.len() as u64;
        self.frames.clear();
        self.ids.clear();
    }
}

/// Version 6 keeps an event's two activity ids among its labels. The others are passed over.
#[derive(Default)]
pub(super) struct Labels(HashMap<u32, [[u8; 16]; 2]>);

impl Labels {
    pub fn add_block(&mut self, mut from: Cursor<'_>) -> Result<(), Fault> {
        const BROKEN: Fault = "a block of labels is broken";
        let (first, count) = from.u32().zip(from.u32()).ok_or(BROKEN)?;
        for index in 0..count {
            if self.0.len() >= MOST_ROWS {
                return Err("there are too many labels between two sequence points");
            }
            let activities = activities(&mut from).ok_or(BROKEN)?;
            self.0.insert(first.wrapping_add(index), activities);
        }
        Ok(())
    }

    pub fn find(&self, id: u32) -> [[u8; 16]; 2] {
        self.0.get(&id).copied().unwrap_or_default()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

fn activities(from: &mut Cursor<'_>) -> Option<[[u8; 16]; 2]> {
    const IS_LAST: u8 = 0x80;
    let mut activities = [[0; 16]; 2];
    loop {
        let kind = from.u8()?;
        match kind & !IS_LAST {
            1 => activities[0] = from.array()?,
            2 => activities[1] = from.array()?,
            3 => from.skip(16)?,
            4 | 8 => from.skip(8)?,
            5 => _ = (from.counted_utf8()?, from.counted_utf8()?),
            6 => _ = (from.counted_utf8()?, from.varint()?),
            7 | 9 | 10 => from.skip(1)?,
            _ => return None,
        }
        if kind & IS_LAST != 0 {
            return Some(activities);
        }
    }
}
