//! Opening paths as another process sees them.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{self, CWD, FileType, Mode, OFlags, ResolveFlags};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A process's root directory. The default is our own. No path or link leads out of it.
#[derive(Debug, Clone, Default)]
pub struct Root(Option<Arc<OwnedFd>>);

impl Root {
    /// The handle outlives the process.
    pub fn of_process(pid: u32) -> io::Result<Self> {
        let directory = fs::open(format!("/proc/{pid}/root"), HANDLE, Mode::empty())?;
        let root = Self(Some(Arc::new(directory)));
        Ok(if root.identity() == Self::default().identity() {
            Self::default()
        } else {
            root
        })
    }

    /// Equal for two handles on one directory of one mount, which show the same files.
    pub(crate) fn identity(&self) -> Option<(u64, u64)> {
        match &self.0 {
            Some(directory) => identity(directory, ""),
            None => identity(CWD, "/"),
        }
    }

    /// Whether the two are one handle.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    /// This costs less than [`Self::of_process`].
    pub(crate) fn is_of_process(&self, pid: u32) -> bool {
        identity(CWD, &format!("/proc/{pid}/root")).is_some_and(|it| Some(it) == self.identity())
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|directory| Arc::strong_count(directory) > 1)
    }

    pub fn is_ours(&self) -> bool {
        self.0.is_none()
    }

    /// Opens a regular file for reading.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        self.open_with(path, HANDLE)
    }

    /// As [`Self::open`], but the path's last part may not be a link.
    pub fn open_direct(&self, path: &Path) -> io::Result<File> {
        self.open_with(path, HANDLE | OFlags::NOFOLLOW)
    }

    fn open_with(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let resolve = ResolveFlags::NO_MAGICLINKS;
        reopen(match &self.0 {
            Some(root) => fs::openat2(
                root,
                path,
                flags,
                Mode::empty(),
                resolve | ResolveFlags::IN_ROOT,
            )?,
            None => fs::openat2(CWD, path, flags, Mode::empty(), resolve)?,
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
    reopen(fs::open(path, HANDLE, Mode::empty())?)
}

/// Merely opening a pipe can block and opening a device can act, so the type is checked first.
fn reopen(handle: OwnedFd) -> io::Result<File> {
    if !FileType::from_raw_mode(fs::fstat(&handle)?.st_mode).is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    // Without NONBLOCK, the holder of a lease could keep us waiting.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
    Ok(fs::open(path, flags, Mode::empty())?.into())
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

        let root = Root(Some(Arc::new(
            fs::open(&inner, HANDLE, Mode::empty()).unwrap(),
        )));
        let opens = |path: &str| root.open(Path::new(path)).is_ok();
        assert!(opens("/inside") && opens("/link"));
        assert!(!opens("/up") && !opens("/absolute") && !opens("/../outside") && !opens("/pipe"));
        assert!(root.open_direct(Path::new("/link")).is_err());
    }
}
