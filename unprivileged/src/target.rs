//! Which threads to watch. With no kernel-side filter, each must be found and named.

use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use sonde_procfs::processes;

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
}

impl Census {
    pub fn new(target: &Target) -> Self {
        Self {
            target: target.clone(),
            known: HashMap::default(),
        }
    }

    /// Each thread's process and its own id.
    pub fn threads(&mut self) -> Vec<(u32, u32)> {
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
