//! The CPUs, which can go offline and come back while a trace runs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

const FOLDER: &str = "/sys/devices/system/cpu";
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

fn listed(file: &str) -> Vec<usize> {
    let list = fs::read_to_string(format!("{FOLDER}/{file}")).unwrap_or_default();
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let ranges: Option<Vec<_>> = list.trim().split(',').map(range).collect();
    let all = || vec![0..=std::thread::available_parallelism().map_or(0, |count| count.get() - 1)];
    ranges.unwrap_or_else(all).into_iter().flatten().collect()
}

pub fn online_cpus() -> Vec<usize> {
    listed("online")
}

/// With those that are offline.
pub fn present_cpus() -> Vec<usize> {
    listed("present")
}

/// Notices CPUs that come online. The perf events on a CPU end for good when it goes offline.
pub struct CpuWatch {
    /// Each with the inode of a folder that the kernel makes anew whenever that CPU comes online.
    online: Vec<(usize, u64)>,
    looked_at: Instant,
}

impl CpuWatch {
    /// Make it before the events.
    pub fn start() -> Self {
        let life =
            |cpu| fs::metadata(format!("{FOLDER}/cpu{cpu}/topology")).map_or(0, |it| it.ino());
        Self {
            online: online_cpus()
                .into_iter()
                .map(|cpu| (cpu, life(cpu)))
                .collect(),
            looked_at: Instant::now(),
        }
    }

    /// If any CPU has come or gone since the last call, those that have come. It looks once a second.
    pub fn change(&mut self) -> Option<Vec<usize>> {
        if self.looked_at.elapsed() < BETWEEN_LOOKS {
            return None;
        }
        let before = std::mem::replace(self, Self::start()).online;
        let new = self.online.iter().filter(|cpu| !before.contains(cpu));
        (self.online != before).then(|| new.map(|&(cpu, _)| cpu).collect())
    }
}
