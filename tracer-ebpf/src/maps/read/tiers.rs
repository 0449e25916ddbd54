//! A pool as user space sees it: its tables, and the making of more.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use libbpf_rs::libbpf_sys as sys;

use super::hash::Hash;
use crate::events::{keep_here, spawn_urgent};
use crate::load::Loaded;
use crate::maps::pool::{Growth, Pool, RESERVE_ENTRIES, entry_bytes, state};
use crate::object::MapSpec;

/// Making this many entries takes about as long as inserting one.
const MADE_PER_INSERTION: u64 = 6;
/// A script that leaks keys must not take sonde or the machine down: one pool gets this part of the memory.
const SHARE_OF_MEMORY: u64 = 4;

pub struct Tiers {
    pool: Pool,
    loaded: Arc<Loaded>,
    /// Each added table, with its capacity.
    added: Box<[OnceLock<(OwnedFd, u32)>]>,
    /// The last request that is being or has been served.
    served: AtomicU64,
}

impl Tiers {
    pub fn new(pool: Pool, loaded: &Arc<Loaded>) -> Arc<Self> {
        let count = pool.growth.as_ref().map_or(0, |growth| growth.tiers.len());
        Arc::new(Self {
            pool,
            loaded: Arc::clone(loaded),
            added: (0..count).map(|_| OnceLock::new()).collect(),
            served: AtomicU64::new(0),
        })
    }

    fn word(&self, growth: &Growth, offset: u32) -> &AtomicU64 {
        &self.loaded.words(growth.state)[offset as usize / 8]
    }

    fn hash<'a>(&self, fd: BorrowedFd<'a>) -> Hash<'a> {
        Hash {
            fd,
            key_size: self.pool.key_size as usize,
            value_size: self.pool.value_size as usize,
        }
    }

    /// Each table, and the counter of its keys unless it is the first.
    fn tables(&self) -> impl Iterator<Item = (Hash<'_>, Option<&AtomicU64>)> {
        let overflow = self
            .pool
            .growth
            .as_ref()
            .map(|growth| self.word(growth, state::OVERFLOW));
        let first = self
            .pool
            .first
            .map(|map| (self.hash(self.loaded.map(map)), None));
        let reserve = self.pool.reserve.map(|map| self.loaded.map(map));
        let added = self
            .added
            .iter()
            .map_while(|tier| Some(tier.get()?.0.as_fd()));
        let others = reserve.into_iter().chain(added);
        first
            .into_iter()
            .chain(others.map(move |fd| (self.hash(fd), overflow)))
    }

    fn tables_in_use(&self) -> impl Iterator<Item = (Hash<'_>, Option<&AtomicU64>)> {
        self.tables()
            .filter(|(_, keys)| keys.is_none_or(|keys| keys.load(SeqCst) != 0))
    }

    /// Visits every entry, and deletes those for which `visit` returns true.
    pub fn sweep(&self, mut visit: impl FnMut(&[u8], &[u8]) -> bool) -> io::Result<()> {
        for (table, keys) in self.tables_in_use() {
            let mut doomed = Vec::new();
            table.each(|key, value| {
                if visit(key, value) {
                    doomed.extend_from_slice(key);
                }
            })?;
            let deleted = table.delete_all(&doomed)?;
            keys.map(|keys| keys.fetch_sub(deleted, SeqCst));
        }
        Ok(())
    }

    /// Adds a key, as a probe would. Both are padded here. Returns false if it was there already.
    pub fn insert(self: &Arc<Self>, key: &[u8], value: &[u8]) -> io::Result<bool> {
        let padded = |bytes: &[u8], size: u32| {
            let mut padded = bytes.to_vec();
            padded.resize(size as usize, 0);
            padded
        };
        let (key, value) = (
            padded(key, self.pool.key_size),
            padded(value, self.pool.value_size),
        );
        if self
            .tables_in_use()
            .skip(1)
            .any(|(table, _)| table.contains(&key))
        {
            return Ok(false);
        }
        loop {
            for (table, keys) in self.tables() {
                keys.map(|keys| keys.fetch_add(1, SeqCst));
                let Err(error) = table.insert(&key, &value) else {
                    return Ok(true);
                };
                keys.map(|keys| keys.fetch_sub(1, SeqCst));
                match error.raw_os_error() {
                    Some(libc::EEXIST) => return Ok(false),
                    Some(libc::E2BIG) => {}
                    _ => return Err(error),
                }
            }
            // The key was in the map already, in another place, so the share of memory must give.
            if !self.grow_now() && !self.add_tier(|tier| self.make(tier, RESERVE_ENTRIES)) {
                return Err(io::Error::other("the map is full"));
            }
        }
    }

    /// Starts to add a tier, if a probe has asked for one.
    pub fn serve(self: &Arc<Self>) {
        let Some(growth) = &self.pool.growth else {
            return;
        };
        let asked = self.word(growth, state::ASKED).load(SeqCst);
        if asked == self.next_request(growth) && self.served.swap(asked, SeqCst) != asked {
            // On a thread of its own, since the kernel then waits for every running probe.
            let tiers = Arc::clone(self);
            match spawn_urgent("sonde-maps", move || tiers.grow()) {
                Ok(thread) => keep_here(&thread),
                Err(_) => self.served.store(0, SeqCst),
            }
        }
    }

    /// Adds tiers until there is room for `keys`.
    pub fn make_room(&self, keys: u64) {
        while self.capacity() < keys && self.grow_now() {}
    }

    /// Returns false if the pool can grow no more.
    fn grow_now(&self) -> bool {
        let Some(growth) = &self.pool.growth else {
            return false;
        };
        let request = self.next_request(growth);
        if request == state::NEVER + 1 {
            return false;
        }
        if self.served.swap(request, SeqCst) != request {
            self.grow();
        }
        std::thread::yield_now();
        true
    }

    fn next_request(&self, growth: &Growth) -> u64 {
        self.word(growth, state::GROW_AT).load(SeqCst) + 1
    }

    /// Of the tiers after the first.
    fn capacity(&self) -> u64 {
        let reserve = self.pool.growth.as_ref().map_or(0, |growth| growth.reserve);
        let added = self.added.iter().filter_map(|tier| Some(tier.get()?.1));
        added.chain([reserve]).map(u64::from).sum()
    }

    /// Adds a tier, smaller than planned if memory demands.
    fn grow(&self) {
        self.add_tier(|tier| {
            let memory = sonde_procfs::own_memory() / SHARE_OF_MEMORY;
            let affordable = (memory / entry_bytes(tier)).checked_sub(self.capacity())?;
            self.make(tier, affordable.try_into().unwrap_or(u32::MAX))
        });
    }

    /// Returns whether it did.
    fn add_tier(&self, make: impl FnOnce(&MapSpec) -> Option<(OwnedFd, u32)>) -> bool {
        let Some(growth) = &self.pool.growth else {
            return false;
        };
        let grow_at = self.word(growth, state::GROW_AT);
        let index = self
            .added
            .iter()
            .take_while(|tier| tier.get().is_some())
            .count();
        let Some(made) = growth.tiers.get(index).and_then(make) else {
            grow_at.store(state::NEVER, SeqCst);
            return false;
        };
        let (table, _) = self.added[index].get_or_init(|| made);
        let capacity = self.capacity();
        let next = growth.tiers.get(index + 1).map_or(0, |tier| tier.entries);
        let margin = (u64::from(next) / MADE_PER_INSERTION).clamp(capacity / 2, capacity * 7 / 8);
        // First, because a probe may be waiting for this, and the update waits for that probe.
        let later = (capacity - margin).max(grow_at.load(SeqCst) + 1);
        grow_at.store(later.min(state::NEVER), SeqCst);
        let (key, value) = (
            (index as u32).to_ne_bytes(),
            table.as_raw_fd().to_ne_bytes(),
        );
        let added = Hash {
            fd: self.loaded.map(growth.added),
            key_size: 4,
            value_size: 4,
        };
        if added.update(&key, &value, sys::BPF_ANY).is_err() {
            grow_at.store(state::NEVER, SeqCst);
        }
        true
    }

    fn make(&self, tier: &MapSpec, most: u32) -> Option<(OwnedFd, u32)> {
        let entries = tier.entries.min(most);
        let table = self.loaded.create_map(&MapSpec {
            entries,
            ..tier.clone()
        });
        Some((table.ok()?, entries))
    }
}
