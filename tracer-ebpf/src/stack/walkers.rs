//! Tells the kernel which processes run an interpreter, and gives it their walkers.

use std::sync::atomic::Ordering::{Relaxed, Release};

use foldhash::HashMap;
use sonde_stacks::runtime::Instance;
use sonde_stacks::runtime::program::Program;
use sonde_stacks::{Processes, SpaceId};

use super::layout::{Cache, mix};
use super::shared::SharedWords;
use super::walk_layout::{self, entry, table};

pub struct Walkers {
    processes: Processes,
    words: SharedWords,
    /// Of the tables in the cache.
    first: u32,
    /// Where each starts.
    programs: HashMap<Program, u16>,
    instructions: u16,
    /// By key in the table of images.
    images: HashMap<u64, Image>,
}

struct Image {
    entry: u64,
    spaces: Vec<SpaceId>,
}

impl Walkers {
    pub fn new(processes: Processes, words: SharedWords, cache: Cache) -> Self {
        Self {
            processes,
            words,
            first: cache.walks(),
            programs: HashMap::default(),
            instructions: 0,
            images: HashMap::default(),
        }
    }

    /// Has the kernel walk the interpreter's frames from now on, in its process and in any that is
    /// forked from that.
    pub fn add(&mut self, instance: &Instance) {
        let space = instance.space;
        let (Some(mut key), Some(entry)) = (image(space.pid()), self.entry(instance)) else {
            return;
        };
        self.forget_ended(key);
        if let Some(first) = self
            .images
            .get(&key)
            .map(|it| it.entry)
            .filter(|&it| it != entry)
        {
            self.publish(key, first | entry::VARIES);
            key = mix(key, space.pid().into());
            self.images.remove(&key);
        }
        let is_new = !self.images.contains_key(&key);
        let image = self.images.entry(key).or_insert(Image {
            entry,
            spaces: Vec::new(),
        });
        if !image.spaces.contains(&space) {
            image.spaces.push(space);
        }
        if is_new {
            self.publish(key, entry);
        }
    }

    /// `None` if there is no room for its walker.
    pub fn entry(&mut self, instance: &Instance) -> Option<u64> {
        let start = match self.programs.get(instance.walker()) {
            Some(&start) => start,
            None => self.place(instance.walker())?,
        };
        Some(u64::from(start) << entry::START_SHIFT | instance.root() & entry::ROOT_MASK)
    }

    fn place(&mut self, program: &Program) -> Option<u16> {
        let start = self.instructions;
        if usize::from(start) + program.0.len() > table::INSTRUCTIONS as usize {
            self.processes
                .warn("Too many kinds of interpreter are running, so some have only native frames");
            return None;
        }
        let words =
            (program.0.iter()).flat_map(|instruction| walk_layout::encode(instruction, start));
        for (index, word) in (table::CODE + 2 * u32::from(start)..).zip(words) {
            self.words.at(self.first + index).store(word, Relaxed);
        }
        self.instructions += program.0.len() as u16;
        self.programs.insert(program.clone(), start);
        Some(start)
    }

    fn forget_ended(&mut self, key: u64) {
        if let Some(image) = self.images.get_mut(&key) {
            image
                .spaces
                .retain(|&space| self.processes.is_running(space));
            if image.spaces.is_empty() {
                self.images.remove(&key);
            }
        }
    }

    fn publish(&mut self, key: u64, entry: u64) {
        let held = self.bucket(table::IMAGES, key);
        held.iter()
            .filter(|it| it.1 != key)
            .for_each(|&(_, other)| self.forget_ended(other));
        let own = held.iter().find(|&&(_, other)| other == key);
        match own.or_else(|| {
            held.iter()
                .find(|(_, other)| !self.images.contains_key(other))
        }) {
            Some(&(index, _)) => self.write_pair(index, key, entry),
            None => self
                .processes
                .warn("Too many interpreters are running, so some have only native frames"),
        }
        self.words.at(self.first + table::IN_USE).store(1, Release);
    }

    /// Has the kernel give `lasting` to the mixed stack with this digest.
    pub fn identify(&self, digest: u64, lasting: u64) {
        let key = digest >> 16;
        let held = self.bucket(table::IDS, key);
        let free = held.iter().find(|&&(_, other)| other == key || other == 0);
        let (index, _) = free.unwrap_or(&held[(key >> 32) as usize % held.len()]);
        self.write_pair(*index, key, lasting);
    }

    /// The lasting ids that the kernel has been given.
    pub fn ids(&self) -> impl Iterator<Item = u64> {
        let pairs = if self.programs.is_empty() {
            0
        } else {
            table::PAIRS
        };
        let value = |pair| self.words.at(self.first + table::IDS + 2 * pair + 1);
        (0..pairs).map(move |pair| value(pair).load(Relaxed))
    }

    /// Has the kernel send each mixed stack that has no lasting id once more.
    pub fn forget_sent(&self) {
        if !self.programs.is_empty() {
            (self.words).clear(self.first + table::SENT..self.first + table::MEMOS);
        }
    }

    /// The index and the key of each pair where `key` may be.
    fn bucket(&self, pairs: u32, key: u64) -> [(u32, u64); table::WAYS as usize] {
        std::array::from_fn(|way| {
            let index = self.first + pairs + (key as u32 & table::BUCKET_MASK) + 2 * way as u32;
            (
                index,
                self.words.at(index).load(Relaxed) ^ self.words.at(index + 1).load(Relaxed),
            )
        })
    }

    fn write_pair(&self, index: u32, key: u64, value: u64) {
        self.words.at(index).store(key ^ value, Release);
        self.words.at(index + 1).store(value, Release);
    }
}

/// The digest of [`walk_layout::IMAGE`]. `None` in the middle of exec; the libraries that are mapped
/// next bring another look.
fn image(pid: u32) -> Option<u64> {
    let layout: [_; walk_layout::IMAGE.len()] = sonde_procfs::Stat::read(pid)?.layout;
    (!layout.contains(&0)).then(|| layout.into_iter().fold(0, mix))
}
