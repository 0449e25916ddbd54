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
    /// As the process sees it.
    pub path: PathBuf,
}

/// A folder of the process, or our own of that name if the process is out of sight.
fn folder_of(pid: u32, path: &Path) -> io::Result<OwnedFd> {
    let flags = FOLDER | OFlags::PATH;
    let Ok(root) = fs::open(format!("/proc/{pid}/root"), flags, Mode::empty()) else {
        return Ok(fs::open(path, flags, Mode::empty())?);
    };
    let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    Ok(fs::openat2(root, path, flags, Mode::empty(), within)?)
}

/// Whether the process has the same folder at `path` as we do.
pub fn is_shared(pid: u32, path: &Path) -> bool {
    let theirs = folder_of(pid, path).and_then(|folder| File::from(folder).metadata());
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
    pub fn new(pid: u32, within: &Path) -> io::Result<Self> {
        let parent = folder_of(pid, within)?;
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
        };
        if let Ok(process) = std::fs::metadata(format!("/proc/{pid}"))
            && rustix::process::geteuid().is_root()
            && process.uid() != 0
        {
            fs::fchown(&stage.folder, Some(Uid::from_raw(process.uid())), None)?;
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
        if !fs::FileType::from_raw_mode(status.st_mode).is_file() || status.st_nlink != 1 {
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
