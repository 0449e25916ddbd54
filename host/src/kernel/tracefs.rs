//! The kernel's tracing file system.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use rustix::fs::{self, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::name::{Result, invalid_with};
use crate::names::describe;

pub struct Tracefs(OwnedFd);

impl Tracefs {
    pub fn open() -> Result<Self> {
        Self::reach("tracefs", "/sys/kernel/tracing", "events").map_err(|error| {
            let remedy = match error {
                Errno::NODEV => "Use a kernel built with CONFIG_FTRACE=y.",
                _ => "Run as root, or mount tracefs at /sys/kernel/tracing and grant CAP_DAC_READ_SEARCH.",
            };
            let message = format!("cannot read tracefs: {}", describe(&error.into()));
            invalid_with(message, remedy.to_owned())
        })
    }

    /// The functions on which the kernel refuses kprobes. That list is in debugfs.
    pub fn kprobe_blacklist() -> Option<String> {
        let debugfs = Self::reach("debugfs", "/sys/kernel/debug", "kprobes").ok()?;
        debugfs.read("kprobes/blacklist").ok()
    }

    /// Where `path` lacks `entry`, this makes a mount that is attached nowhere, which goes with its
    /// descriptor.
    fn reach(kind: &str, path: &str, entry: &str) -> rustix::io::Result<Self> {
        let mounted = || {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let root = fs::open(path, flags, Mode::empty())?;
            fs::statat(&root, entry, fs::AtFlags::empty()).map(|_| root)
        };
        let private = |_| {
            let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
            fsconfig_create(&context)?;
            fsmount(
                &context,
                FsMountFlags::FSMOUNT_CLOEXEC,
                MountAttrFlags::MOUNT_ATTR_RDONLY,
            )
        };
        mounted().or_else(private).map(Self)
    }

    fn open_at(&self, path: &str) -> io::Result<OwnedFd> {
        Ok(fs::openat(
            &self.0,
            path,
            OFlags::RDONLY | OFlags::CLOEXEC,
            Mode::empty(),
        )?)
    }

    pub fn read(&self, path: &str) -> io::Result<String> {
        let mut bytes = Vec::with_capacity(4096);
        File::from(self.open_at(path)?).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The directories in `path`.
    pub fn directories(&self, path: &str) -> Vec<String> {
        let directory = self.open_at(path).ok().and_then(|fd| Dir::new(fd).ok());
        let entries = directory
            .into_iter()
            .flatten()
            .map_while(|entry| entry.ok());
        entries
            .filter(|entry| entry.file_type() == FileType::Directory)
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .filter(|name| !name.starts_with('.'))
            .collect()
    }
}
