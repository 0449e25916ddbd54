//! The frames that pieces of a file's text have stood for, since most come again.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;

use crate::profile::FrameId;

/// Past this, all is forgotten: the innermost frames can each have an address of their own.
const MOST_BYTES: usize = 32 << 20;

/// The texts lie end to end, since a search costs little but its misses in the processor's caches.
#[derive(Default)]
pub(super) struct KnownFrames {
    hasher: RandomState,
    texts: Vec<u8>,
    by_hash: HashMap<u32, Entry>,
}

struct Entry {
    start: u32,
    end: u32,
    frame: FrameId,
}

impl KnownFrames {
    fn hash(&self, text: &str) -> u32 {
        self.hasher.hash_one(text) as u32
    }

    pub fn get(&self, text: &str) -> Option<FrameId> {
        let entry = self.by_hash.get(&self.hash(text))?;
        let known = &self.texts[entry.start as usize..entry.end as usize];
        (known == text.as_bytes()).then_some(entry.frame)
    }

    /// Does nothing if another text has the same hash.
    pub fn insert(&mut self, text: &str, frame: FrameId) {
        if self.texts.len() > MOST_BYTES {
            self.texts.clear();
            self.by_hash.clear();
        }
        self.by_hash.entry(self.hash(text)).or_insert_with(|| {
            let start = self.texts.len() as u32;
            self.texts.extend(text.as_bytes());
            let end = self.texts.len() as u32;
            Entry { start, end, frame }
        });
    }
}
