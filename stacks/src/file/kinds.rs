//! Which files are safe to open and to read.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, FileType, Statx, StatxFlags};

const FUSE: u64 = 0x6573_5546;
/// The files of proc, sysfs, debugfs, tracefs, securityfs and bpffs look regular, but reading one
/// can wait, take data away from its owner, or touch a device.
const KERNEL_INTERFACES: [u64; 6] = [
    0x9fa0,
    0x6265_6572,
    0x6462_6720,
    0x7472_6163,
    0x7363_6673,
    0xcafe_4a11,
];

/// Asks no server.
fn cached_status(handle: &OwnedFd) -> io::Result<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    Ok(fs::statx(handle, "", flags, StatxFlags::TYPE)?)
}

fn is_regular(mode: u32) -> bool {
    FileType::from_raw_mode(mode).is_file()
}

/// Such a file needs no other check. This one never waits.
pub fn is_regular_on_disk(handle: &OwnedFd) -> bool {
    cached_status(handle).is_ok_and(|it| it.stx_dev_major != 0 && is_regular(it.stx_mode.into()))
}

/// Merely opening a pipe can block and opening a device can act, so this comes first. It may wait.
pub fn check(handle: &OwnedFd) -> io::Result<()> {
    let (status, kind) = (fs::fstat(handle)?, fs::fstatfs(handle)?.f_type as u64);
    if !is_regular(status.st_mode) || KERNEL_INTERFACES.contains(&kind) {
        return Err(io::Error::other("not a regular file"));
    }
    // Its server could stop answering while we read a page, and nothing ends that wait.
    if kind == FUSE && rustix::process::getuid().is_root() {
        let mounts = std::fs::read("/proc/self/mountinfo")?;
        let device = format!("{}:{}", fs::major(status.st_dev), fs::minor(status.st_dev));
        if !is_served_by_root(&String::from_utf8_lossy(&mounts), &device) {
            return Err(io::Error::other("another user serves it through FUSE"));
        }
    }
    Ok(())
}

/// A virtual machine's shared folder names no user.
fn is_served_by_root(mounts: &str, device: &str) -> bool {
    let mount = (mounts.lines()).find(|line| line.split(' ').nth(2) == Some(device));
    let options = mount.and_then(|line| line.rsplit(' ').next());
    options.is_some_and(|options| {
        let mut users = (options.split(',')).filter_map(|it| it.strip_prefix("user_id="));
        users.all(|user| user == "0")
    })
}
