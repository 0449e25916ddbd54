//! The CPU time that no look finds: that of threads and children with short lives, and the last
//! moments of every other. A process's own totals include it.

use crate::procfs::{Stat, Thread};
use crate::script::Probes;
use crate::target::{Selection, Target};

struct Root {
    thread: Thread,
    /// Nanoseconds of its total that are accounted for.
    counted: u64,
}

pub struct Audit {
    roots: Vec<Root>,
    includes_children: bool,
}

impl Audit {
    pub fn new(target: &Target) -> Self {
        let pids = match &target.selection {
            Selection::Processes(pids) => &pids[..],
            Selection::Command(pid) => &[*pid],
            _ => &[],
        };
        let includes_children = target.follows_children;
        let root = |&pid: &u32| Root {
            thread: Thread::read(pid, pid),
            counted: total(pid, includes_children).unwrap_or(0),
        };
        Self {
            roots: pids.iter().map(root).collect(),
            includes_children,
        }
    }

    pub fn count(&mut self, pid: u32, nanoseconds: i64) {
        let is_owner = |root: &&mut Root| self.includes_children || root.thread.pid == pid;
        if let Some(root) = self.roots.iter_mut().find(is_owner) {
            root.counted = root.counted.saturating_add_signed(nanoseconds);
        }
    }

    /// Call this before a round of looks, which can then only find more than it does.
    pub fn totals(&self) -> Vec<Option<u64>> {
        let read = |root: &Root| total(root.thread.pid, self.includes_children);
        self.roots.iter().map(read).collect()
    }

    pub fn report(&mut self, totals: &[Option<u64>], period: u64, probes: &Probes) {
        for (root, total) in self.roots.iter_mut().zip(totals) {
            let missing = total.unwrap_or(0).saturating_sub(root.counted) / period;
            if missing > 0 {
                root.counted += missing * period;
                root.thread = Thread::read(root.thread.pid, root.thread.pid);
                probes.unsampled(&root.thread, missing, "[unsampled]");
            }
        }
    }
}

fn total(pid: u32, includes_children: bool) -> Option<u64> {
    let stat = Stat::of_process(pid)?;
    Some(stat.cpu_time + stat.children_cpu_time * u64::from(includes_children))
}
