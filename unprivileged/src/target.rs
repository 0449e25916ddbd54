//! Which threads to watch. With no kernel-side filter, each must be found and named.

use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use sonde_procfs::{Status, processes};

use crate::procfs::{self, Stat};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Selection {
    /// Every other process that the user may look into.
    #[default]
    Own,
    Processes(Vec<u32>),
    Threads(Vec<u32>),
    /// This directory of the unified hierarchy, and those under it.
    Cgroup(PathBuf),
    /// A child that has yet to call exec. Nothing before that call counts.
    Command(u32),
}

#[derive(Debug, Clone, Default)]
pub struct Target {
    pub selection: Selection,
    /// Otherwise only each process's first thread, or the threads that are named.
    pub follows_threads: bool,
    pub follows_children: bool,
}

impl Target {
    pub fn command(&self) -> Option<u32> {
        match self.selection {
            Selection::Command(pid) => Some(pid),
            _ => None,
        }
    }

    /// The user named each process, so one that is out of reach is an error.
    pub fn is_named(&self) -> bool {
        !matches!(self.selection, Selection::Own | Selection::Cgroup(_))
    }
}

/// Finds the target's threads, again and again.
pub struct Census {
    target: Target,
    /// Whether each process that has been met belongs to the target.
    known: HashMap<u32, bool>,
    /// When each thread or process that the user named began, which tells it from a later one with its id.
    named: HashMap<u32, Option<u64>>,
    /// The newest id at the last call of [`Self::news`].
    newest: Option<u32>,
    /// Ids that were not in /proc at that call, as one that is being started is not yet.
    unborn: Vec<u32>,
    calls_since_count: u32,
}

/// More new ids than this are not looked at one by one.
const MOST_NEWS: u32 = 64;
/// A full count is the remedy for whatever the look at new ids misses.
const CALLS_PER_COUNT: u32 = 50;

fn started(id: u32) -> Option<u64> {
    Some(Stat::read(id)?.started)
}

impl Census {
    pub fn new(target: &Target) -> Self {
        let ids = match &target.selection {
            Selection::Processes(ids) | Selection::Threads(ids) => &ids[..],
            _ => &[],
        };
        Self {
            target: target.clone(),
            known: HashMap::default(),
            named: ids.iter().map(|&id| (id, started(id))).collect(),
            newest: None,
            unborn: Vec::new(),
            calls_since_count: 0,
        }
    }

    /// The threads that have started since the last call, and perhaps others. Listing all of /proc
    /// each time would cost more than everything else.
    pub fn news(&mut self) -> Vec<(u32, u32)> {
        let newest = procfs::newest_id();
        let ids = std::mem::replace(&mut self.newest, newest).zip(newest);
        if ids.is_some_and(|(last, newest)| last == newest) && self.unborn.is_empty() {
            return Vec::new();
        }
        let is_family = self.target.follows_children && self.target.is_named();
        let is_few = |&(last, newest): &(u32, u32)| newest.wrapping_sub(last) <= MOST_NEWS;
        let is_count_due = self.calls_since_count >= CALLS_PER_COUNT;
        let Some((last, newest)) = ids.filter(is_few).filter(|_| is_family && !is_count_due) else {
            (self.calls_since_count, self.unborn) = (0, Vec::new());
            return self.threads();
        };
        self.calls_since_count += 1;
        let mut news = Vec::new();
        for id in std::mem::take(&mut self.unborn)
            .into_iter()
            .chain(last + 1..=newest)
        {
            let Some((pid, status)) = Status::read(id).and_then(|it| Some((it.process()?, it)))
            else {
                self.unborn.extend((id > last).then_some(id));
                continue;
            };
            if pid == id {
                let parent = status.numbers("PPid").next();
                let is_heir = parent.is_some_and(|it| self.known.get(&it) == Some(&true));
                self.known.insert(pid, is_heir);
            }
            news.extend((self.known.get(&pid) == Some(&true)).then_some((pid, id)));
        }
        news
    }

    /// Each thread's process and its own id.
    pub fn threads(&mut self) -> Vec<(u32, u32)> {
        if let Selection::Processes(ids) | Selection::Threads(ids) = &mut self.target.selection {
            ids.retain(|&id| self.named.get(&id) == Some(&started(id)));
        }
        let pids = match self.target.selection.clone() {
            Selection::Threads(tids) => {
                let with_process = |tid| Some((procfs::status_number(tid, "Tgid")?, tid));
                return tids.into_iter().filter_map(with_process).collect();
            }
            Selection::Own => self.among(processes(), |_, pid| procfs::is_open_to_us(pid)),
            Selection::Cgroup(path) => {
                self.among(members(&path), |_, pid| procfs::is_open_to_us(pid))
            }
            Selection::Processes(pids) => self.family(pids),
            Selection::Command(pid) => self.family(vec![pid]),
        };
        let threads = |pid| match self.target.follows_threads {
            true => procfs::threads(pid),
            false => vec![pid],
        };
        let with_process = |pid| threads(pid).into_iter().map(move |tid| (pid, tid));
        pids.into_iter().flat_map(with_process).collect()
    }

    /// The named processes, and the children that they have had since the first call.
    fn family(&mut self, named: Vec<u32>) -> Vec<u32> {
        if !self.target.follows_children {
            return named;
        }
        let is_first = self.known.is_empty();
        // /proc lists parents before their children, unless the ids have wrapped.
        self.among(processes(), |known, pid| match is_first {
            true => named.contains(&pid),
            false => Stat::read(pid).is_some_and(|stat| known.get(&stat.parent) == Some(&true)),
        })
    }

    /// Those of `pids` that belong, asking only about the ones that are new.
    fn among(
        &mut self,
        mut pids: Vec<u32>,
        belongs: impl Fn(&HashMap<u32, bool>, u32) -> bool,
    ) -> Vec<u32> {
        let present: HashSet<_> = pids.iter().copied().collect();
        pids.retain(|&pid| {
            let is_new_member = || pid != std::process::id() && belongs(&self.known, pid);
            let is_member = self.known.get(&pid).copied().unwrap_or_else(is_new_member);
            self.known.insert(pid, is_member);
            is_member
        });
        self.known.retain(|pid, _| present.contains(pid));
        pids
    }
}

pub fn members(cgroup: &Path) -> Vec<u32> {
    let list = std::fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let entries = std::fs::read_dir(cgroup).into_iter().flatten().flatten();
    let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let own = list.lines().filter_map(|pid| pid.parse().ok());
    own.chain(below.flat_map(|entry| members(&entry.path())))
        .collect()
}
