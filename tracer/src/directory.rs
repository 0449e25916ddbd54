//! The names of this machine's users and cgroups.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sonde_report::names::{Names, Symbols};

/// How long an unknown user stays unknown before the file is read again.
const USERS_STAY_FRESH: Duration = Duration::from_secs(1);

/// Reads nothing until it is asked.
pub struct Directory<S> {
    symbols: S,
    users: HashMap<u64, Vec<u8>>,
    users_read_at: Option<Instant>,
    hierarchies: Option<Vec<Hierarchy>>,
    paths: Vec<u8>,
}

impl<S> Directory<S> {
    pub fn new(symbols: S) -> Self {
        Self {
            symbols,
            users: HashMap::new(),
            users_read_at: None,
            hierarchies: None,
            paths: Vec::new(),
        }
    }
}

impl<S: Symbols> Names for Directory<S> {
    fn symbols(&mut self) -> &mut dyn Symbols {
        &mut self.symbols
    }

    /// Only /etc/passwd is consulted: a network look-up would stall the reading of events.
    fn user(&mut self, uid: u64) -> Option<&[u8]> {
        let is_stale = |at: Instant| at.elapsed() > USERS_STAY_FRESH;
        if !self.users.contains_key(&uid) && self.users_read_at.is_none_or(is_stale) {
            let file = fs::read("/etc/passwd").unwrap_or_default();
            // In reverse, so that the first of several names for one id wins.
            self.users
                .extend(file.rsplit(|&byte| byte == b'\n').filter_map(account));
            self.users_read_at = Some(Instant::now());
        }
        self.users.get(&uid).map(Vec::as_slice)
    }

    fn cgroup_paths(&mut self, id: u64, filter: &[u8]) -> &[u8] {
        self.paths.clear();
        for hierarchy in self.hierarchies.get_or_insert_with(hierarchies) {
            let [filter, name] = [filter, &hierarchy.name].map(String::from_utf8_lossy);
            if !sonde_host::wildcard::matches(&filter, &name) {
                continue;
            }
            hierarchy.look_for(id);
            if let Some(Some(path)) = hierarchy.paths.get(&id) {
                self.paths.extend(
                    [&hierarchy.name, &b":"[..], path, b","]
                        .into_iter()
                        .flatten(),
                );
            }
        }
        self.paths.pop();
        &self.paths
    }
}

fn account(line: &[u8]) -> Option<(u64, Vec<u8>)> {
    let mut fields = line.split(|&byte| byte == b':');
    let (name, uid) = (fields.next()?, fields.nth(1)?);
    Some((str::from_utf8(uid).ok()?.parse().ok()?, name.into()))
}

/// The id and the path of each cgroup in the unified hierarchy.
pub fn cgroups() -> Vec<(u64, Vec<u8>)> {
    let Some(mut unified) = hierarchies().into_iter().find(|it| it.name == b"unified") else {
        return Vec::new();
    };
    unified.look_for(0);
    let paths = unified.paths.into_iter();
    paths.filter_map(|(id, path)| Some((id, path?))).collect()
}

/// One mounted tree of cgroups. A cgroup's id is the inode number of its directory.
struct Hierarchy {
    name: Vec<u8>,
    root: PathBuf,
    /// Ids are not reused, so a cgroup keeps its name here after it is removed.
    paths: HashMap<u64, Option<Vec<u8>>>,
}

/// The unified hierarchy, then the older ones by name.
fn hierarchies() -> Vec<Hierarchy> {
    let mounts = fs::read("/proc/mounts").unwrap_or_default();
    let hierarchy = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ').skip(1);
        let root = Path::new(OsStr::from_bytes(fields.next()?));
        let name = match fields.next()? {
            b"cgroup2" => b"unified",
            b"cgroup" => root.file_name()?.as_bytes(),
            _ => return None,
        };
        Some(Hierarchy {
            name: name.into(),
            root: root.into(),
            paths: HashMap::new(),
        })
    };
    let mut found: Vec<_> = mounts
        .split(|&byte| byte == b'\n')
        .filter_map(hierarchy)
        .collect();
    found.sort_by_key(|it| (it.name != b"unified", it.name.clone()));
    found.dedup_by(|a, b| a.name == b.name);
    found
}

impl Hierarchy {
    /// Walks the tree once for each id that is new, and remembers all that it passes.
    fn look_for(&mut self, id: u64) {
        if self.paths.contains_key(&id) {
            return;
        }
        self.paths.insert(id, None);
        let mut pending =
            Vec::from_iter(fs::metadata(&self.root).map(|root| (root.ino(), PathBuf::new())));
        while let Some((inode, path)) = pending.pop() {
            let entries = fs::read_dir(self.root.join(&path))
                .into_iter()
                .flatten()
                .flatten();
            let children = entries.filter(|entry| entry.file_type().is_ok_and(|ty| ty.is_dir()));
            pending.extend(children.map(|entry| (entry.ino(), path.join(entry.file_name()))));
            self.paths
                .insert(inode, Some([b"/", path.as_os_str().as_bytes()].concat()));
        }
    }
}
