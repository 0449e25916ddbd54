//! Finding the sockets of runtimes.
//!
//! A runtime listens on `$TMPDIR/dotnet-diagnostic-PID-KEY-socket`, with the pid and the root of its
//! own container. Sockets outlive processes that crash, and anyone can make one with such a name, so
//! a socket counts only if the kernel says that the right process listens on it.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use rustix::fs::{Dir, FileType, Mode, OFlags, ResolveFlags, fstat, open, openat, openat2};
use sonde_procfs::{Stat, Status};

use super::{Runtime, socket};
use crate::{Error, Result};

pub(super) const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);
/// How much of a directory is looked at, for a socket whose name is not the expected one.
const MOST_ENTRIES: usize = 1 << 20;

/// A temporary directory.
struct Directory(OwnedFd);

/// A socket's name, and the pid in it.
type Entry = (u32, String);

impl Directory {
    fn ours() -> Option<Self> {
        let path = std::env::var_os("TMPDIR").filter(|path| !path.is_empty());
        let path = path.unwrap_or("/tmp".into());
        open(path, DIRECTORY, Mode::empty()).ok().map(Self)
    }

    /// No link leads out of the process's root.
    fn of_process(pid: u32) -> io::Result<Self> {
        let environment = fs::read(format!("/proc/{pid}/environ"))?;
        let mut variables = environment.split(|byte| *byte == 0);
        let path = variables.find_map(|variable| variable.strip_prefix(b"TMPDIR="));
        let path = path.filter(|path| !path.is_empty()).unwrap_or(b"/tmp");
        let path = Path::new(OsStr::from_bytes(path));
        let base = if path.is_absolute() { "root" } else { "cwd" };
        let base = open(format!("/proc/{pid}/{base}"), HANDLE, Mode::empty())?;
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        Ok(Self(openat2(
            base,
            path,
            DIRECTORY,
            Mode::empty(),
            resolve,
        )?))
    }

    fn identity(&self) -> Option<(u64, u64)> {
        fstat(&self.0).ok().map(|it| (it.st_dev, it.st_ino))
    }

    fn entries(&self) -> Vec<Entry> {
        let entries = Dir::read_from(&self.0).into_iter().flatten();
        let entry = |name: &str| {
            let rest = name.strip_prefix("dotnet-diagnostic-")?;
            let (pid, _) = rest.strip_suffix("-socket")?.split_once('-')?;
            Some((pid.parse().ok()?, name.to_owned()))
        };
        (entries.map_while(Result::ok).take(MOST_ENTRIES))
            .filter_map(|found| entry(found.file_name().to_str().ok()?))
            .collect()
    }

    /// The runtime that listens on a socket.
    fn runtime(&self, (own_pid, name): &Entry) -> io::Result<Runtime> {
        let file = openat(&self.0, name, HANDLE | OFlags::NOFOLLOW, Mode::empty())?;
        if FileType::from_raw_mode(fstat(&file)?.st_mode) != FileType::Socket {
            return Err(ErrorKind::NotFound.into());
        }
        let pid = socket::peer(&socket::connect(&file)?)?;
        Ok(Runtime::listening(file, pid, *own_pid))
    }
}

/// The pid that a process has in its own namespace.
fn own_pid(pid: u32) -> Option<u32> {
    Status::read(pid)?.inner_id()
}

/// The name that a process's socket should have: the key is the time at which it started.
fn expected_entry(pid: u32, own_pid: u32) -> Option<Entry> {
    let key = Stat::read(pid)?.started;
    Some((own_pid, format!("dotnet-diagnostic-{own_pid}-{key}-socket")))
}

impl Runtime {
    /// The runtime of a process. If that has none, `pid` may also be the one that a process has in
    /// another container, which shares our temporary directory but not our pids.
    pub fn find(pid: u32) -> Result<Self> {
        let own_pid = own_pid(pid);
        let mut refusal = None;
        let mut try_entry = |directory: &Directory, entry: &Entry, listeners: &[u32]| {
            match directory.runtime(entry) {
                Ok(runtime) => return listeners.contains(&runtime.pid()).then_some(runtime),
                Err(error) => match error.kind() {
                    ErrorKind::NotFound | ErrorKind::ConnectionRefused => {}
                    _ => refusal = Some(error),
                },
            }
            None
        };
        let (theirs, hidden) = match Directory::of_process(pid) {
            Ok(directory) => (Some(directory), None),
            Err(error) => (None, Some(error)),
        };
        let expected = own_pid.and_then(|own_pid| expected_entry(pid, own_pid));
        let places = [(theirs, &[pid][..]), (Directory::ours(), &[pid, 0])];
        for (directory, listeners) in places {
            let Some(directory) = directory else { continue };
            let is_named = |entry: &Entry| entry.0 == pid || Some(entry.0) == own_pid;
            let others = std::iter::once_with(|| directory.entries()).flatten();
            let mut entries = expected.clone().into_iter().chain(others.filter(is_named));
            if let Some(found) = entries.find_map(|it| try_entry(&directory, &it, listeners)) {
                return Ok(found);
            }
        }
        let hidden = hidden.filter(|error| error.kind() == ErrorKind::PermissionDenied);
        Err(match (refusal.or(hidden), own_pid) {
            (Some(error), _) => Error::io(format!("reach the runtime of process {pid}"))(error),
            (None, Some(_)) => Error::NoRuntime(pid),
            (None, None) => Error::NoProcess(pid),
        })
    }

    /// Every runtime that we may talk to, by pid.
    pub fn all() -> Vec<Self> {
        Self::among(|_| true)
    }

    /// Those in our own temporary directory, and those of the pids that are `wanted`.
    pub fn among(mut wanted: impl FnMut(u32) -> bool) -> Vec<Self> {
        let mut listings: HashMap<_, Vec<Entry>> = HashMap::default();
        let mut found = Vec::new();
        let pids = sonde_procfs::processes().into_iter();
        for pid in pids.filter(|pid| wanted(*pid)) {
            let Ok(directory) = Directory::of_process(pid) else {
                continue;
            };
            let entries = listings.entry(directory.identity());
            let entries = entries.or_insert_with(|| directory.entries());
            let own_pid = entries.first().and_then(|_| own_pid(pid));
            let named = entries.iter().filter(|entry| Some(entry.0) == own_pid);
            let mut runtimes = named.filter_map(|entry| directory.runtime(entry).ok());
            found.extend(runtimes.find(|runtime| runtime.pid() == pid));
        }
        if let Some(directory) = Directory::ours() {
            for entry in directory.entries() {
                let is_new =
                    |new: &Self| new.pid() == 0 || found.iter().all(|it| it.pid() != new.pid());
                let runtime = directory.runtime(&entry).ok().filter(is_new);
                found.extend(runtime);
            }
        }
        found.sort_by_key(Self::id);
        found
    }

    /// The runtime that listens on a socket.
    pub fn at(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        let reach = || -> io::Result<Self> {
            let file = open(&path, HANDLE, Mode::empty())?;
            let pid = socket::peer(&socket::connect(&file)?)?;
            Ok(Self::listening(file, pid, own_pid(pid).unwrap_or(0)))
        };
        reach().map_err(Error::io(format!("connect to {}", path.display())))
    }
}
