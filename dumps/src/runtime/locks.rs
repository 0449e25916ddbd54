//! Locks: who holds each, and who waits for it.

use anyhow::Result;
use foldhash::HashMap;
use serde::Serialize;

use super::Runtime;
use super::roots::Holder;
use super::threads::Thread;
use super::values::Object;
use crate::dac::Sos;
use crate::dac::records::SyncBlockData;
use crate::record::decode_all;

const LOCK: &str = "System.Threading.Lock";
const READER_WRITER: &str = "System.Threading.ReaderWriterLockSlim";
const MOST_SYNC_BLOCKS: u32 = 1 << 26;

pub struct Lock<'a> {
    pub object: u64,
    pub kind: LockKind,
    /// The number and the record of a monitor that has one.
    pub block: Option<(u32, SyncBlockData)>,
    /// Several for readers. None, if it is free or its owner has ended.
    pub owners: Vec<&'a Thread>,
    pub is_held: bool,
    /// How many times its owner has entered it.
    pub recursion: u32,
    pub waiters: Vec<&'a Thread>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LockKind {
    Monitor,
    /// A monitor that nobody has waited for, which is only some bits of the object's header.
    Thin,
    Lock,
    ReaderWriter,
}

/// The owner's managed id and the count of entries, from the word before an object.
pub fn thin_lock(header: u64) -> Option<(u32, u32)> {
    const HASH_OR_BLOCK: u32 = 0x0800_0000;
    let bits = (header >> 32) as u32;
    (bits & HASH_OR_BLOCK == 0 && bits & 0xffff != 0)
        .then_some((bits & 0xffff, (bits >> 16 & 0x3f) + 1))
}

impl Runtime {
    /// Every monitor that has a sync block, and the other locks that a thread waits for.
    pub fn locks(&self) -> Result<Vec<Lock<'_>>> {
        let mut locks = self.monitors();
        let is_contended = |lock: &Lock| lock.block.filter(|(_, block)| block.held > 1);
        let contended = locks
            .iter()
            .enumerate()
            .filter_map(|(at, it)| Some((is_contended(it)?.1.address, at)));
        let contended: HashMap<_, _> = contended.collect();
        let mut others = HashMap::default();
        let domain = self.domain();
        for (done, thread) in self.threads().iter().enumerate() {
            self.progress("Reading stacks", done as u64, self.threads().len() as u64)?;
            if let Some(at) = self.awaited_monitor(thread, domain, &contended) {
                locks[at].waiters.push(thread);
            } else if let Some(object) = self.awaited_object(thread) {
                let at = *others.entry(object.address).or_insert_with(|| {
                    locks.push(self.object_lock(&object));
                    locks.len() - 1
                });
                locks[at].waiters.push(thread);
            }
        }
        Ok(locks)
    }

    fn monitors(&self) -> Vec<Lock<'_>> {
        let first = self.dac.get::<SyncBlockData>(Sos::SyncBlockData, &[1]);
        let numbers = 1..=first.map_or(0, |block| block.count).min(MOST_SYNC_BLOCKS);
        let blocks = self
            .dac
            .get_each(Sos::SyncBlockData, numbers.clone().map(|it| [it.into()]));
        let threads: HashMap<_, _> = self.live_threads().map(|it| (it.address, it)).collect();
        let monitor = |(number, block): (u32, Option<SyncBlockData>)| {
            let block = block.filter(|block| block.is_free == 0)?;
            let is_held = block.held & 1 != 0;
            Some(Lock {
                object: block.object,
                kind: LockKind::Monitor,
                block: Some((number, block)),
                owners: Vec::from_iter(threads.get(&block.owner).copied().filter(|_| is_held)),
                is_held,
                recursion: block.recursion,
                waiters: Vec::new(),
            })
        };
        numbers.zip(blocks).filter_map(monitor).collect()
    }

    /// While a thread waits to enter, the runtime keeps a note for debuggers in its native frames:
    /// the sync block, the domain, and 0 for this kind of wait.
    fn awaited_monitor(
        &self,
        thread: &Thread,
        domain: u64,
        contended: &HashMap<u64, usize>,
    ) -> Option<usize> {
        let top = self
            .stack(thread)
            .first()
            .filter(|it| it.transition.is_some())?;
        // An old note may remain, so the thread must be entering. A synchronized method does that
        // through a helper that has no name.
        let is_entering =
            |name: &str| name.starts_with("System.Threading.Monitor.") && name.contains("Enter");
        let is_helper =
            top.method.is_none() && top.transition.as_ref()?.starts_with("HelperMethodFrame");
        if !is_helper
            && !self
                .calls(thread)
                .iter()
                .take(2)
                .any(|it| is_entering(&it.1.name))
        {
            return None;
        }
        let start = self.native(thread)?.stack_pointer() & !7;
        let length = top.stack_pointer.checked_sub(start)?.min(1 << 20);
        let words: Vec<u64> = decode_all(&self.dump.bytes(start, length)?).collect();
        let notes = words
            .windows(3)
            .filter(|it| it[1] == domain && it[2] as u32 == 0);
        notes
            .filter_map(|note| contended.get(&note[0]).copied())
            .next()
    }

    /// The innermost object of a type that the thread's stack holds.
    pub fn innermost(&self, thread: &Thread, wanted: impl Fn(&Object) -> bool) -> Option<Object> {
        let roots = self.stack_roots(thread).iter();
        roots
            .filter_map(|root| self.object(root.object))
            .find(wanted)
    }

    fn awaited_object(&self, thread: &Thread) -> Option<Object> {
        let calls = self.calls(thread);
        let waiting = calls
            .iter()
            .take_while(|it| it.1.name.starts_with("System.Threading."));
        let class = waiting.into_iter().find_map(|(_, method)| {
            let is_entering = |class: &&str| {
                let name = method
                    .name
                    .strip_prefix(*class)
                    .and_then(|it| it.strip_prefix('.'));
                name.is_some_and(|name| name.contains("Enter"))
            };
            [LOCK, READER_WRITER].into_iter().find(is_entering)
        })?;
        self.innermost(thread, |object| self.inherits(&object.ty, class))
    }

    fn object_lock(&self, object: &Object) -> Lock<'_> {
        let number = |field| {
            self.number(object, field)
                .filter(|&it| it > 0)
                .map(|it| it as u32)
        };
        let is_simple = self.inherits(&object.ty, LOCK);
        let ids = [
            "_owningThreadId",
            "_writeLockOwnerId",
            "_upgradeLockOwnerId",
        ]
        .map(number);
        let mut owners = Vec::new();
        if is_simple {
            // This one has the system's id for the thread.
            owners.extend(self.live_threads().find(|it| Some(it.data.os_id) == ids[0]));
        } else {
            owners.extend(ids.iter().filter_map(|&id| self.thread_with_id(id?)));
            owners.extend(self.readers(object));
        }
        owners.sort_by_key(|thread| thread.number);
        owners.dedup_by_key(|thread| thread.number);
        Lock {
            object: object.address,
            kind: if is_simple {
                LockKind::Lock
            } else {
                LockKind::ReaderWriter
            },
            block: None,
            is_held: !owners.is_empty()
                || ids.iter().any(Option::is_some)
                || number("_owners").is_some_and(|it| it & 0xff_ffff != 0),
            owners,
            recursion: number("_recursionCount").unwrap_or(0) + 1,
            waiters: Vec::new(),
        }
    }

    /// Each thread has a list of how often it has entered each reader-writer lock.
    fn readers(&self, lock: &Object) -> impl Iterator<Item = &Thread> {
        let id = self.number(lock, "_lockID");
        let lists = (self.static_roots().iter())
            .filter(|root| matches!(&root.holder, Holder::Static(field) if field.name == "t_rwc"));
        lists.filter_map(move |root| {
            let counts =
                std::iter::successors(self.object(root.object), |it| self.reference(it, "next"));
            let count = counts
                .take(1 << 16)
                .find(|it| self.number(it, "lockID") == id)?;
            (self.number(&count, "readercount")? > 0).then(|| self.thread(root.thread?).ok())?
        })
    }

    /// Takes a walk of the heap.
    pub fn thin_locks(&self) -> Result<Vec<Lock<'_>>> {
        let mut locks = Vec::new();
        self.walk("Looking for thin locks", |object, window| {
            let header = window
                .word(object.address.wrapping_sub(8))
                .filter(|_| !object.ty.is_free());
            if let Some((owner, recursion)) = header.and_then(thin_lock) {
                locks.push(Lock {
                    object: object.address,
                    kind: LockKind::Thin,
                    block: None,
                    owners: Vec::from_iter(self.thread_with_id(owner)),
                    is_held: true,
                    recursion,
                    waiters: Vec::new(),
                });
            }
            Ok(())
        })?;
        Ok(locks)
    }
}
