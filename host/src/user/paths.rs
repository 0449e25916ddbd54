//! From the file in a probe's name to files, as the traced process sees them.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashSet, HashSetExt};
use sonde_stacks::file::{Root, is_mapped_file, open_regular};
use sonde_stacks::maps::{self, MapsEntry};

use super::libraries;
use crate::{Settings, wildcard};

/// Of the folders in a process's `PATH`, and of the entries for one library in its loader's cache.
pub const MOST_PLACES: usize = 256;
/// Of those that one wildcard leads to. Links to a folder's own parent multiply them.
const MOST_PATHS: usize = 1 << 18;

/// A regular file.
pub struct Located {
    /// As probe names show it.
    pub name: String,
    /// Under `root`.
    pub path: PathBuf,
    pub root: Root,
    /// Device and inode.
    pub identity: (u64, u64),
    /// Kept if `path` would not lead us to it.
    handle: Option<File>,
    pub attach_path: OnceCell<Arc<PathBuf>>,
}

impl Located {
    fn new(name: String, path: &Path, root: &Root, file: File, is_at_path: bool) -> Option<Self> {
        let about = file.metadata().ok()?;
        Some(Self {
            name,
            path: if root.is_ours() {
                std::path::absolute(path).ok()?
            } else {
                path.into()
            },
            root: root.clone(),
            identity: (about.dev(), about.ino()),
            handle: (!is_at_path).then_some(file),
            attach_path: OnceCell::new(),
        })
    }

    pub fn open(&self) -> io::Result<File> {
        self.handle
            .as_ref()
            .map_or_else(|| open_regular(&self.path), File::try_clone)
    }

    /// A path for the kernel. One through another process's root could be made to lead anywhere, so
    /// such a file is named by a descriptor that stays open.
    pub fn attach_path(&self) -> Arc<PathBuf> {
        let make = || match self.handle.as_ref().and_then(|file| file.try_clone().ok()) {
            Some(file) => format!("/proc/self/fd/{}", file.into_raw_fd()).into(),
            None => self.path.clone(),
        };
        self.attach_path.get_or_init(|| Arc::new(make())).clone()
    }
}

/// The files of one process, or our own.
struct View {
    pid: Option<u32>,
    root: Root,
}

/// The candidates for `target`, best first. An empty one is the traced program.
pub fn find(settings: &Settings, target: &str) -> Vec<Located> {
    find_each(settings, target).into_iter().flatten().collect()
}

/// The same, for each container of the target.
pub fn find_each(settings: &Settings, target: &str) -> Vec<Vec<Located>> {
    if settings.residents.is_empty() {
        return vec![find_for(settings.pid, settings, target)];
    }
    let (mut seen, pids) = (HashSet::new(), settings.residents.iter());
    let mounts = |pid| fs::read_link(format!("/proc/{pid}/ns/mnt")).ok();
    let pids = pids.filter(|&pid| mounts(pid).is_some_and(|it| seen.insert(it) || target == "*"));
    pids.map(|&pid| find_for(Some(pid), settings, target))
        .collect()
}

fn find_for(pid: Option<u32>, settings: &Settings, target: &str) -> Vec<Located> {
    let (view, ours) = (View::of(pid), View::of(None));
    let command = || {
        settings
            .command
            .iter()
            .flat_map(|path| ours.search(&path.to_string_lossy()))
    };
    match (target, pid) {
        ("", Some(_)) => Vec::from_iter(view.program()),
        ("", None) => command().collect(),
        ("*", Some(_)) => view.mapped(&mut |_| true),
        ("*", None) => command().take(1).chain(mapped_anywhere()).collect(),
        _ if target.starts_with("/proc/") => ours.search(target),
        _ => {
            let mut found = view.library(target);
            found.extend(view.search(target));
            found
        }
    }
}

fn mapped_anywhere() -> Vec<Located> {
    let pids = sonde_procfs::processes().into_iter();
    let mut seen = HashSet::new();
    let mut is_new = |entry: &MapsEntry| seen.insert((entry.device, entry.inode));
    pids.flat_map(|pid| View::of(Some(pid)).mapped(&mut is_new))
        .collect()
}

impl View {
    fn of(pid: Option<u32>) -> Self {
        let root = pid.and_then(|pid| Root::of_process(pid).ok());
        Self {
            pid,
            root: root.unwrap_or_default(),
        }
    }

    /// The process, if its root is not ours.
    fn foreigner(&self) -> Option<u32> {
        self.pid.filter(|_| !self.root.is_ours())
    }

    fn name(&self, path: &Path) -> String {
        match self.foreigner() {
            Some(pid) => format!("/proc/{pid}/root{}", Path::new("/").join(path).display()),
            None => path.display().to_string(),
        }
    }

    fn locate(&self, path: &Path) -> Option<Located> {
        let file = match self.foreigner() {
            Some(_) => self
                .root
                .open(path)
                .or_else(|_| self.root.open(&std::path::absolute(path)?)),
            None => open_regular(path),
        };
        Located::new(
            self.name(path),
            path,
            &self.root,
            file.ok()?,
            self.root.is_ours(),
        )
    }

    fn program(&self) -> Option<Located> {
        let link = PathBuf::from(format!("/proc/{}/exe", self.pid?));
        let path = fs::read_link(&link).ok()?;
        Located::new(
            self.name(&path),
            &path,
            &self.root,
            open_regular(&link).ok()?,
            false,
        )
    }

    /// The files whose code the process has mapped, also if they have since been replaced.
    fn mapped(&self, wanted: &mut dyn FnMut(&MapsEntry) -> bool) -> Vec<Located> {
        let Some(pid) = self.pid else {
            return Vec::new();
        };
        let entries = maps::read(pid).unwrap_or_default().into_iter();
        let files = entries.filter(|entry| entry.executable && entry.inode != 0 && wanted(entry));
        let locate = |entry: MapsEntry| {
            let is_mapped = |found: &Located| {
                let is_mapped = |file| is_mapped_file(&file, entry.device, entry.inode, None);
                !entry.deleted && found.open().is_ok_and(is_mapped)
            };
            let by_path = || self.locate(&entry.path);
            let by_mapping = || {
                let link = format!("/proc/{pid}/map_files/{:x}-{:x}", entry.start, entry.end);
                let file = open_regular(Path::new(&link)).ok()?;
                Located::new(self.name(&entry.path), &entry.path, &self.root, file, false)
            };
            // Without privileges there is only the path, and on overlayfs it can have another inode.
            let unproven = || by_path().filter(|_| !entry.deleted);
            (by_path().filter(is_mapped).or_else(by_mapping)).or_else(unproven)
        };
        files.filter_map(locate).collect()
    }

    /// For a name such as `libc` or `libssl.so.3`.
    fn library(&self, name: &str) -> Vec<Located> {
        if !name.starts_with("lib") || name.contains(['/', '*']) {
            return Vec::new();
        }
        let mut found = self.mapped(&mut |entry| libraries::is_named(&entry.path, name));
        let cache = self
            .locate(Path::new("/etc/ld.so.cache"))
            .and_then(|cache| cache.open().ok());
        let cached = cache.map(|cache| libraries::in_cache(&cache, name));
        found.extend(
            cached
                .into_iter()
                .flatten()
                .take(MOST_PLACES)
                .filter_map(|path| self.locate(&path)),
        );
        if found.is_empty() {
            let everywhere = libraries::DIRECTORIES
                .iter()
                .flat_map(|dir| self.expand("", &format!("{dir}/{name}*")));
            let named = everywhere.filter(|path| libraries::is_named(path, name));
            found.extend(named.filter_map(|path| self.locate(&path)));
        }
        found
    }

    /// In the current directory, then along `PATH` unless `pattern` has a slash.
    fn search(&self, pattern: &str) -> Vec<Located> {
        let directories = (!pattern.contains('/'))
            .then(|| self.search_path().unwrap_or_else(|| "/usr/bin:/bin".into()));
        let directories = directories.iter().flat_map(|list| list.split(':'));
        let directories = [""].into_iter().chain(directories.take(MOST_PLACES));
        let paths = directories.flat_map(|directory| self.expand(directory, pattern));
        paths.filter_map(|path| self.locate(&path)).collect()
    }

    fn search_path(&self) -> Option<String> {
        let Some(pid) = self.foreigner() else {
            return std::env::var("PATH").ok();
        };
        let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
        let path = environment
            .split(|byte| *byte == 0)
            .find_map(|entry| entry.strip_prefix(b"PATH="))?;
        Some(String::from_utf8_lossy(path).into_owned())
    }

    /// The paths that the wildcards in `pattern` lead to. The process may have chosen `start`, which
    /// is taken as it is.
    fn expand(&self, start: &str, pattern: &str) -> Vec<PathBuf> {
        let mut paths = vec![PathBuf::from(start)];
        for part in Path::new(pattern).components() {
            let pattern = part.as_os_str().to_string_lossy();
            if !wildcard::is_pattern(&pattern) {
                paths.iter_mut().for_each(|path| path.push(part));
                continue;
            }
            let matching = |directory: &PathBuf| {
                let names = self.root.list(&directory.join(".")).into_iter().flatten();
                let names =
                    names.filter(|name| wildcard::matches(&pattern, &name.to_string_lossy()));
                names.map(|name| directory.join(name)).collect::<Vec<_>>()
            };
            paths = paths.iter().flat_map(matching).take(MOST_PATHS).collect();
            paths.sort();
        }
        paths
    }
}
