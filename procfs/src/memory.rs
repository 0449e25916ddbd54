//! How much more memory a process may take before its cgroup's limit gets it killed.

use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

/// One version of cgroups.
struct Files {
    /// As /proc names the hierarchy.
    controller: &'static str,
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` for what the kernel can give back.
    cache: [&'static str; 2],
}

const VERSIONS: [Files; 2] = [
    Files {
        controller: "",
        mount: "/sys/fs/cgroup",
        limit: "memory.max",
        usage: "memory.current",
        cache: ["active_file", "inactive_file"],
    },
    Files {
        controller: "memory",
        mount: "/sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        cache: ["total_active_file", "total_inactive_file"],
    },
];

/// In bytes. `None` if no limit can be seen.
pub fn headroom(pid: u32) -> Option<u64> {
    least(pid, Files::room_in)
}

/// The bytes that this process may have in all: its cgroup's limit, or the machine's memory.
pub fn own_memory() -> u64 {
    static BYTES: OnceLock<u64> = OnceLock::new();
    *BYTES.get_or_init(|| {
        let machine = rustix::system::sysinfo();
        let limit = least(std::process::id(), |files, folder| {
            number_in(folder, files.limit)
        });
        (machine.totalram * u64::from(machine.mem_unit)).min(limit.unwrap_or(u64::MAX))
    })
}

fn number_in(folder: &Path, name: &str) -> Option<u64> {
    fs::read_to_string(folder.join(name))
        .ok()?
        .trim()
        .parse()
        .ok()
}

/// Over the cgroups that a process is in, and those above them.
fn least(pid: u32, measure: impl Fn(&Files, &Path) -> Option<u64>) -> Option<u64> {
    let memberships = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    let of_version = |files: &Files| {
        let path = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers
                .split(',')
                .any(|it| it == files.controller)
                .then_some(Path::new(path))
        })?;
        // Another container's cgroup is outside our view, but at the top of its own.
        let is_in_view = path.components().all(|it| it != Component::ParentDir);
        let folders: Vec<PathBuf> = match is_in_view {
            true => path
                .ancestors()
                .map(|it| Path::new(files.mount).join(it))
                .collect(),
            false => vec![format!("/proc/{pid}/root{}", files.mount).into()],
        };
        folders.iter().filter_map(|it| measure(files, it)).min()
    };
    VERSIONS.iter().filter_map(of_version).min()
}

impl Files {
    fn room_in(&self, folder: &Path) -> Option<u64> {
        /// Of cgroup2 and of cgroup. Anything else in a container's tree could be a pipe.
        const FILESYSTEMS: [rustix::fs::FsWord; 2] = [0x6367_7270, 0x0027_e0eb];
        let kind = rustix::fs::statfs(folder).ok()?.f_type;
        (folder.starts_with(self.mount) || FILESYSTEMS.contains(&kind)).then_some(())?;
        let (limit, usage, stat) = (
            number_in(folder, self.limit)?,
            number_in(folder, self.usage)?,
            fs::read_to_string(folder.join("memory.stat")).ok()?,
        );
        let cache = (stat.lines().filter_map(|line| line.split_once(' ')))
            .filter(|(name, _)| self.cache.contains(name))
            .filter_map(|(_, bytes)| bytes.parse::<u64>().ok());
        Some(limit.saturating_sub(cache.fold(usage, u64::saturating_sub)))
    }
}
