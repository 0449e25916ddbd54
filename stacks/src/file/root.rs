//! Opening paths as another process sees them.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustix::fs::{self, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::patience::patiently;
use super::{User, kinds};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const READABLE_BY_ALL: u32 = 0o004;
/// The rest of a larger folder is not listed.
const MOST_ENTRIES: usize = 1 << 18;

/// A process's root directory. The default is our own. No path or link leads out of it.
#[derive(Debug, Clone, Default)]
pub struct Root {
    directory: Option<Arc<OwnedFd>>,
    /// Files are opened with this user's rights.
    user: Option<Arc<User>>,
}

impl Root {
    /// The handle outlives the process.
    pub fn of_process(pid: u32) -> io::Result<Self> {
        let directory = fs::open(format!("/proc/{pid}/root"), HANDLE, Mode::empty())?;
        let root = Self::at(directory);
        Ok(if root.identity() == Self::default().identity() {
            Self::default()
        } else {
            root
        })
    }

    fn at(directory: OwnedFd) -> Self {
        Self {
            directory: Some(Arc::new(directory)),
            user: None,
        }
    }

    /// For paths that `user` chose: only what that user could open is opened.
    pub fn within_reach_of(&self, user: Option<&User>) -> Self {
        Self {
            directory: self.directory.clone(),
            user: user.filter(|it| it.is_below_us()).cloned().map(Arc::new),
        }
    }

    /// Equal for two handles on one directory of one mount, which show the same files.
    pub(crate) fn identity(&self) -> Option<(u64, u64)> {
        static OURS: LazyLock<Option<(u64, u64)>> = LazyLock::new(|| identity(CWD, "/"));
        match &self.directory {
            Some(directory) => identity(directory, ""),
            None => *OURS,
        }
    }

    /// Whether the two are one handle.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.directory.as_ref().map(Arc::as_ptr) == other.directory.as_ref().map(Arc::as_ptr)
    }

    /// This costs less than [`Self::of_process`].
    pub(crate) fn is_of_process(&self, pid: u32) -> bool {
        identity(CWD, &format!("/proc/{pid}/root")).is_some_and(|it| Some(it) == self.identity())
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.directory
            .as_ref()
            .is_some_and(|directory| Arc::strong_count(directory) > 1)
    }

    pub fn is_ours(&self) -> bool {
        self.directory.is_none()
    }

    /// Opens a regular file for reading.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        self.open_with(path, HANDLE, ResolveFlags::NO_MAGICLINKS)
    }

    /// As [`Self::open`], but the path's last part may not be a link.
    pub fn open_direct(&self, path: &Path) -> io::Result<File> {
        let flags = HANDLE | OFlags::NOFOLLOW;
        self.open_with(path, flags, ResolveFlags::NO_MAGICLINKS)
    }

    /// The names in a folder.
    pub fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        let (root, folder) = (self.clone(), folder.to_owned());
        patiently(move || {
            let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
            let resolve = match root.is_ours() {
                true => ResolveFlags::empty(),
                false => ResolveFlags::NO_MAGICLINKS,
            };
            let entries = fs::Dir::new(root.resolve(&folder, flags, resolve)?)?;
            let names = (entries.map_while(Result::ok).take(MOST_ENTRIES))
                .map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned());
            Ok(names.filter(|name| name != "." && name != "..").collect())
        })
    }

    fn resolve(&self, path: &Path, flags: OFlags, how: ResolveFlags) -> Result<OwnedFd, Errno> {
        let mode = Mode::empty();
        match &self.directory {
            Some(root) => fs::openat2(root, path, flags, mode, how | ResolveFlags::IN_ROOT),
            None if how.is_empty() => fs::open(path, flags, mode),
            None => fs::openat2(CWD, path, flags, mode, how),
        }
    }

    fn open_with(&self, path: &Path, flags: OFlags, how: ResolveFlags) -> io::Result<File> {
        // Most files are on a local disk and in the kernel's cache of names, and need no thread.
        match self.resolve(path, flags, how | ResolveFlags::CACHED) {
            Ok(handle) if self.user.is_none() && kinds::is_regular_on_disk(&handle) => {
                return reopen(&handle);
            }
            Err(Errno::NOENT) => return Err(Errno::NOENT.into()),
            _ => {}
        }
        let (root, path) = (self.clone(), path.to_owned());
        let find = move || Ok::<_, io::Error>(root.resolve(&path, flags, how)?);
        let Some(user) = &self.user else {
            return patiently(move || {
                let handle = find()?;
                kinds::check(&handle).and_then(|()| reopen(&handle))
            });
        };
        let uid = user.uid;
        user.act(move |is_that_user| {
            let handle = find()?;
            kinds::check(&handle)?;
            let status = fs::fstat(&handle)?;
            match is_that_user || status.st_uid == uid || status.st_mode & READABLE_BY_ALL != 0 {
                true => reopen(&handle),
                false => Err(Errno::ACCESS.into()),
            }
        })
    }
}

fn identity(directory: impl AsFd, path: &str) -> Option<(u64, u64)> {
    let wanted = fs::StatxFlags::INO | fs::StatxFlags::MNT_ID;
    let flags = fs::AtFlags::EMPTY_PATH | fs::AtFlags::STATX_DONT_SYNC;
    let status = fs::statx(directory, path, flags, wanted).ok()?;
    Some((status.stx_mnt_id, status.stx_ino))
}

/// Opens a regular file for reading, following every link, those in /proc too.
pub fn open_regular(path: &Path) -> io::Result<File> {
    Root::default().open_with(path, HANDLE, ResolveFlags::empty())
}

fn reopen(handle: &OwnedFd) -> io::Result<File> {
    // Without NONBLOCK, the holder of a lease could keep us waiting.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
    Ok(fs::open(path, flags, Mode::empty())?.into())
}

/// Whether a file that was found by its path is the one that a process of `uid` has mapped.
///
/// The path may since have become a link to any file, and on a file system of its own a process can
/// have any inode number. But on btrfs and overlayfs `stat` gives another device than a mapping
/// does, so a file that the process could read anyway is excused that test.
pub fn is_mapped_file(file: &File, device: (u32, u32), inode: u64, uid: Option<u32>) -> bool {
    file.metadata().is_ok_and(|status| {
        status.ino() == inode
            && ((fs::major(status.dev()), fs::minor(status.dev())) == device
                || status.mode() & READABLE_BY_ALL != 0
                || Some(status.uid()) == uid
                || !rustix::process::geteuid().is_root())
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn opens_only_regular_files_within_the_root() {
        let outer = tempfile::tempdir().unwrap();
        let inner = outer.path().join("root");
        std::fs::create_dir(&inner).unwrap();
        std::fs::write(outer.path().join("outside"), "").unwrap();
        std::fs::write(inner.join("inside"), "").unwrap();
        symlink("../outside", inner.join("up")).unwrap();
        symlink(outer.path().join("outside"), inner.join("absolute")).unwrap();
        symlink("/inside", inner.join("link")).unwrap();
        fs::mkfifoat(CWD, inner.join("pipe"), Mode::RWXU).unwrap();

        let root = Root::at(fs::open(&inner, HANDLE, Mode::empty()).unwrap());
        let opens = |path: &str| root.open(Path::new(path)).is_ok();
        assert!(opens("/inside") && opens("/link"));
        assert!(!opens("/up") && !opens("/absolute") && !opens("/../outside") && !opens("/pipe"));
        assert!(root.open_direct(Path::new("/link")).is_err());
        symlink(outer.path(), inner.join("folder")).unwrap();
        assert!(root.list(Path::new("/folder")).is_err());
        assert_eq!(root.list(Path::new("/..")).unwrap().len(), 6);
        for interface in ["/proc/self/status", "/sys/kernel/notes", "/dev/zero"] {
            let error = open_regular(Path::new(interface)).unwrap_err();
            assert_eq!(error.to_string(), "not a regular file", "{interface}");
        }
    }
}
