//! The user who chose a path, and acting with no more rights than that user has.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;

use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::patience::patiently;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    gid: u32,
    groups: Vec<Gid>,
}

impl User {
    /// Whoever owns a file wrote the paths in it.
    pub fn owning(file: &Metadata) -> Self {
        Self {
            uid: file.uid(),
            gid: file.gid(),
            groups: Vec::new(),
        }
    }

    pub fn of_process(pid: u32) -> Option<Self> {
        let status = sonde_procfs::Status::read(pid)?;
        let ids = |key| status.numbers(key);
        // Of the four ids on a line, the last is the one for files.
        Some(Self {
            uid: ids("Uid").next_back()?,
            gid: ids("Gid").next_back()?,
            groups: ids("Groups").map(Gid::from_raw).collect(),
        })
    }

    /// Whether we may be able to reach what this user cannot.
    pub(super) fn is_below_us(&self) -> bool {
        self.uid != 0 && self.uid != geteuid().as_raw()
    }

    /// Does `work` on files as this user. It is told if we lack the right to become the user, and
    /// then runs as we do.
    pub fn act<T: Send + 'static>(
        &self,
        work: impl FnOnce(bool) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let user = self.clone();
        patiently(move || work(!user.is_below_us() || user.take_over_thread().is_ok()))
    }

    /// The real and saved ids stay ours, or the user could send signals to the thread.
    fn take_over_thread(&self) -> io::Result<()> {
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(None, Gid::from_raw(self.gid), None)?;
        Ok(set_thread_res_uid(None, Uid::from_raw(self.uid), None)?)
    }
}
