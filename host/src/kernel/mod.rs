//! What the running kernel says about itself.

pub mod format;
pub mod functions;
pub mod programs;
pub mod tracefs;

use rustix::time::{DynamicClockId, clock_gettime_dynamic};

use crate::names::describe;

pub fn version() -> (u32, u32, u32) {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit());
    let mut next = || numbers.next().and_then(|n| n.parse().ok()).unwrap_or(0);
    (next(), next(), next())
}

pub fn tai_offset() -> u64 {
    let now = |clock| {
        let time = clock_gettime_dynamic(clock).unwrap_or_default();
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    };
    // Of a few tries, the one that was least disturbed.
    let attempt = |_| {
        let before = now(DynamicClockId::Boottime);
        let tai = now(DynamicClockId::Tai);
        let after = now(DynamicClockId::Boottime);
        (after - before, tai.wrapping_sub(before.midpoint(after)))
    };
    (0..5).map(attempt).min().map_or(0, |(_, offset)| offset)
}

/// A cgroup's id is the inode number of its directory in the unified hierarchy.
pub fn cgroup_id(path: &str) -> Result<u64, String> {
    let failed = |error: rustix::io::Errno| {
        format!(
            "Failed to get cgroup id of '{path}': {}",
            describe(&error.into())
        )
    };
    if rustix::fs::statfs(path).map_err(failed)?.f_type != libc::CGROUP2_SUPER_MAGIC {
        return Err(format!("'{path}' is not in a cgroup v2 file system"));
    }
    Ok(rustix::fs::stat(path).map_err(failed)?.st_ino)
}

pub fn has_module(name: &str) -> bool {
    let modules = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    modules
        .lines()
        .any(|line| line.split(' ').next() == Some(name))
}
