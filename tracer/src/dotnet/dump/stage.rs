//! A private folder for the runtime to write a dump in.
//!
//! The runtime writes the file itself, as its own user and in its own view of the filesystem, and
//! would keep the mode of a file that is already there. It may be hostile, so everything here goes
//! through handles and follows none of its links.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{self, AtFlags, Mode, OFlags, ResolveFlags, Uid};
use sonde_stacks::file::User;

pub const DUMP: &str = "core";
pub const REPORT: &str = "core.crashreport.json";
const PREFIX: &str = ".sonde-dump-";
/// No runtime takes this long over a dump.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// Removed, with what it holds, when dropped.
pub struct Stage {
    parent: OwnedFd,
    name: String,
    folder: OwnedFd,
    /// The process's user, if we can see it.
    uid: Option<u32>,
    /// As the process sees it.
    pub path: PathBuf,
}

/// `None` if the process is out of sight.
fn root_of(pid: u32) -> Option<OwnedFd> {
    let flags = FOLDER | OFlags::PATH;
    fs::open(format!("/proc/{pid}/root"), flags, Mode::empty()).ok()
}

/// A folder under a process's root, or else our own of that name.
fn folder_in(root: Option<OwnedFd>, path: &Path) -> io::Result<OwnedFd> {
    let flags = FOLDER | OFlags::PATH;
    let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    Ok(match root {
        Some(root) => fs::openat2(root, path, flags, Mode::empty(), within)?,
        None => fs::open(path, flags, Mode::empty())?,
    })
}

/// Whether the process has the same folder at `path` as we do.
pub fn is_shared(pid: u32, path: &Path) -> bool {
    let theirs = folder_in(root_of(pid), path).and_then(|folder| File::from(folder).metadata());
    let identity = |folder: std::fs::Metadata| (folder.dev(), folder.ino());
    path.metadata()
        .is_ok_and(|ours| theirs.is_ok_and(|it| identity(it) == identity(ours)))
}

/// Removes the stages that a sonde left in `folder` when it was killed.
pub fn sweep(folder: &Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(PREFIX.as_bytes())
            && age() > Some(ABANDONED_AFTER)
        {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}

impl Stage {
    /// In a folder that our own user chose.
    pub fn new(pid: u32, within: &Path) -> io::Result<Self> {
        let uid = User::of_process(pid).map(|user| user.uid);
        Self::make(folder_in(root_of(pid), within)?, within, uid)
    }

    /// In a folder that the process chose, and so only if it could write there itself.
    pub fn chosen_by_process(pid: u32, within: &Path) -> io::Result<Self> {
        const WRITABLE_BY_ALL: u32 = 0o002;
        let Some(user) = User::of_process(pid) else {
            return Self::make(folder_in(None, within)?, within, None);
        };
        let (root, within, uid) = (root_of(pid), within.to_owned(), user.uid);
        user.act(move |is_that_user| {
            let parent = folder_in(root, &within)?;
            let status = fs::fstat(&parent)?;
            match is_that_user || status.st_uid == uid || status.st_mode & WRITABLE_BY_ALL != 0 {
                true => Self::make(parent, &within, Some(uid)),
                false => Err(io::ErrorKind::PermissionDenied.into()),
            }
        })
    }

    fn make(parent: OwnedFd, within: &Path, uid: Option<u32>) -> io::Result<Self> {
        let name = format!("{PREFIX}{}-{}", std::process::id(), crate::report::now());
        fs::mkdirat(&parent, &name, Mode::RWXU)?;
        let folder = fs::openat(&parent, &name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?;
        if fs::Dir::read_from(&folder)?.count() > 2 {
            return Err(io::Error::other("the new folder was replaced"));
        }
        let stage = Self {
            path: within.join(&name),
            parent,
            name,
            folder,
            uid,
        };
        if let Some(uid @ 1..) = uid
            && rustix::process::geteuid().is_root()
        {
            fs::fchown(&stage.folder, Some(Uid::from_raw(uid)), None)?;
        }
        Ok(stage)
    }

    pub fn size(&self) -> u64 {
        let status = fs::statat(&self.folder, DUMP, AtFlags::SYMLINK_NOFOLLOW);
        status.map_or(0, |it| it.st_size as u64)
    }

    pub fn open(&self, name: &str) -> io::Result<File> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = fs::openat(&self.folder, name, flags, Mode::empty())?;
        let status = fs::fstat(&handle)?;
        // The process could have moved somebody else's file here.
        if status.st_nlink != 1 || self.uid.is_some_and(|uid| uid != status.st_uid && uid != 0) {
            return Err(io::Error::other("it is not a new file"));
        }
        sonde_stacks::file::open_regular(format!("/proc/self/fd/{}", handle.as_raw_fd()).as_ref())
    }

    /// Fails if `to` is on another filesystem.
    pub fn move_out(&self, name: &str, to: &Path) -> io::Result<()> {
        Ok(fs::renameat(&self.folder, name, fs::CWD, to)?)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        for name in [DUMP, REPORT] {
            let _ = fs::unlinkat(&self.folder, name, AtFlags::empty());
        }
        let _ = fs::unlinkat(&self.parent, &self.name, AtFlags::REMOVEDIR);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_process_gets_no_folder_where_it_could_not_write() {
        const NOBODY: u32 = 65534;
        let mut cat = Command::new("cat");
        let mut cat = (cat.uid(NOBODY).gid(NOBODY).stdin(Stdio::piped()).spawn()).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let stage = |mode| {
            std::fs::set_permissions(&folder, PermissionsExt::from_mode(mode)).unwrap();
            Stage::chosen_by_process(cat.id(), folder.path())
        };
        let refusal = stage(0o755).err().unwrap();
        assert_eq!(refusal.kind(), io::ErrorKind::PermissionDenied);

        let stage = stage(0o1777).unwrap();
        assert_eq!(stage.path.metadata().unwrap().uid(), NOBODY);
        std::fs::write(stage.path.join(DUMP), "root's").unwrap();
        assert!(stage.open(DUMP).is_err());
        cat.wait().unwrap();
    }
}
