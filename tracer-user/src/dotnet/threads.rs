//! The ids and names of a traced process's threads, which its events do not carry.

use std::fs;
use std::os::unix::fs::MetadataExt;

use foldhash::HashMap;
use sonde_procfs::Status;

/// A thread can be renamed, and its id can be used again.
const NAME_LIFETIME: u64 = 1_000_000_000;
const MOST_REMEMBERED: usize = 1 << 16;

#[derive(Default)]
pub struct Threads {
    /// As we see it. `None` for a recording, or for a process that we cannot see.
    pid: Option<u32>,
    /// Our ids by the process's own, if they differ.
    ids: Option<HashMap<u32, u32>>,
    /// With the time at which each was read.
    names: HashMap<u64, (u64, Vec<u8>)>,
    /// For the threads that were gone before their events came.
    process_name: Vec<u8>,
    owner: Option<(u32, u32)>,
}

impl Threads {
    pub fn of(pid: u32, own_pid: u32) -> Self {
        let process = fs::metadata(format!("/proc/{pid}"));
        Self {
            pid: (pid != 0).then_some(pid),
            ids: (pid != 0 && pid != own_pid).then(HashMap::default),
            names: HashMap::default(),
            process_name: read_name(pid, pid).unwrap_or_default(),
            owner: process.ok().map(|it| (it.uid(), it.gid())),
        }
    }

    pub fn pid(&self) -> Option<u32> {
        self.pid
    }

    /// The user and the group, or the id that stands for none.
    pub fn owner(&self) -> (u32, u32) {
        self.owner.unwrap_or((u32::MAX, u32::MAX))
    }

    /// A thread of another pid namespace that is already gone keeps the id that it had there.
    #[inline]
    pub fn tid(&mut self, thread: u64) -> u32 {
        let own = thread as u32 & i32::MAX as u32;
        let (Some(ids), Some(pid)) = (&mut self.ids, self.pid) else {
            return own;
        };
        if !ids.contains_key(&own) {
            if ids.len() > MOST_REMEMBERED {
                ids.clear();
            }
            let with_inner = |tid| Some((Status::read(tid)?.inner_id()?, tid));
            ids.extend(
                sonde_procfs::threads(pid)
                    .into_iter()
                    .filter_map(with_inner),
            );
        }
        *ids.entry(own).or_insert(own)
    }

    /// Nothing for any process but the traced one.
    pub fn name_of_process(&self, pid: u32) -> &[u8] {
        match self.pid == Some(pid) {
            true => &self.process_name,
            false => &[],
        }
    }

    pub fn name(&mut self, thread: u64, time: u64) -> &[u8] {
        let is_fresh = |(read_at, _): &(u64, _)| time.abs_diff(*read_at) < NAME_LIFETIME;
        if !self.names.get(&thread).is_some_and(is_fresh) {
            if self.names.len() > MOST_REMEMBERED {
                self.names.clear();
            }
            let tid = self.tid(thread);
            let name = self.pid.and_then(|pid| read_name(pid, tid));
            let known = self.names.remove(&thread).map(|(_, name)| name);
            let name = name.or(known).unwrap_or_else(|| self.process_name.clone());
            self.names.insert(thread, (time, name));
        }
        &self.names[&thread].1
    }
}

/// `tid` may be that of another namespace, and here belong to another process.
fn read_name(pid: u32, tid: u32) -> Option<Vec<u8>> {
    sonde_procfs::name(tid)
        .filter(|_| fs::exists(format!("/proc/{pid}/task/{tid}")).unwrap_or(false))
}
