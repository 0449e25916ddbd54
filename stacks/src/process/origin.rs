//! Reaching the files of a process, while it lives and after.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::space::{MappedFile, Mapping};
use crate::elf::Elf;
use crate::file::{Root, is_mapped_file, open_regular};
use crate::module::Module;

/// Each takes a descriptor. Past this, only living processes in further containers are named.
const MOST_ROOTS: usize = 256;
/// How long a file that we hold is taken to be unchanged, if its build id is.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

/// Where a process stands, in its own eyes.
#[derive(Debug, Default)]
pub struct Origin {
    pub root: Root,
    uid: u32,
    /// Its pid on our side, and in its own namespace.
    pids: (u32, u32),
}

impl Origin {
    /// And not inherited from its parent.
    pub fn is_of(&self, pid: u32) -> bool {
        self.pids.0 == pid
    }

    /// The list of its compiled code that a runtime writes for perf. /tmp is open to all, so the
    /// file must be the process's own.
    pub fn open_perf_map(&self, pid: u32) -> Option<File> {
        // An origin that was inherited knows the parent's inner pid, and not this one's.
        let inner = if self.is_of(pid) { self.pids.1 } else { pid };
        let file = self
            .root
            .open_direct(Path::new(&format!("/tmp/perf-{inner}.map")))
            .ok()?;
        let status = file.metadata().ok()?;
        let public_from_root = status.uid() == 0 && status.mode() & 0o004 != 0;
        (status.uid() == self.uid || public_from_root).then_some(file)
    }
}

/// Device, inode, size and time of the last write.
type Version = (u64, u64, u64, i64, i64);

/// When a file was last opened for a process, and in which root it was sought.
struct Opened {
    module: Weak<Module>,
    root: Root,
    at: Instant,
}

/// Shares one handle among all the processes that have a root or a file in common.
#[derive(Default)]
pub struct Files {
    roots: HashMap<(u64, u64), Root>,
    modules: HashMap<Version, Weak<Module>>,
    /// The last module seen under each name, for a file that is gone by the time we look.
    by_name: HashMap<(PathBuf, u64), Opened>,
    vdso: Option<Arc<Module>>,
    /// A root or a file has been met for the first time, since somebody cleared this.
    pub has_novelty: bool,
}

impl Files {
    /// `None` once the process has exited.
    pub fn origin(&mut self, pid: u32) -> Option<Origin> {
        let mut root = Root::of_process(pid).ok()?;
        if !root.is_ours() {
            let identity = root.identity()?;
            if self.roots.len() >= MOST_ROOTS && !self.roots.contains_key(&identity) {
                return None;
            }
            self.has_novelty |= !self.roots.contains_key(&identity);
            root = self.roots.entry(identity).or_insert(root).clone();
        }
        let status = sonde_procfs::Status::read(pid)?;
        let pids = (pid, status.inner_id()?);
        Some(Origin {
            root,
            uid: status.numbers("Uid").next_back()?,
            pids,
        })
    }

    pub fn module(
        &mut self,
        pid: u32,
        origin: Option<&Origin>,
        mapping: &Mapping,
    ) -> Option<Arc<Module>> {
        let file = mapping.file.as_ref()?;
        let open = || match file.inode {
            // A 32-bit process has another vDSO.
            0 if mapping.start <= u32::MAX.into() => None,
            0 => {
                self.vdso = self.vdso.take().or_else(|| Module::vdso().map(Arc::new));
                self.vdso.clone()
            }
            _ => self.open(pid, origin, mapping, file),
        };
        file.module.get_or_init(open).clone()
    }

    fn open(
        &mut self,
        pid: u32,
        origin: Option<&Origin>,
        mapping: &Mapping,
        mapped: &MappedFile,
    ) -> Option<Arc<Module>> {
        let root = origin.map(|it| it.root.clone()).unwrap_or_default();
        // No other file can get the inode's number while we hold it, but it can be overwritten.
        let name = (mapped.path.clone(), mapped.inode);
        let last = self.by_name.get(&name);
        let held = last.and_then(|last| last.module.upgrade());
        if last.is_some_and(|last| last.root.is(&root) && last.at.elapsed() < TRUSTED_FOR)
            && (held.iter()).any(|module| module.build_id.is_some() && !module.is_replaced())
        {
            return held;
        }
        let uid = origin.map(|origin| origin.uid);
        let is_mapped = |file: &File| is_mapped_file(file, mapped.device, mapped.inode, uid);
        let by_path = |root: &Root| {
            Some((
                root.open(&mapped.path).ok().filter(is_mapped)?,
                root.clone(),
            ))
        };
        let by_link = |link: String| {
            let same_path = || fs::read_link(&link).is_ok_and(|path| path == mapped.path);
            let file = open_regular(Path::new(&link))
                .ok()
                .filter(|file| is_mapped(file) || same_path())?;
            Some((file, root.clone()))
        };
        let found = by_path(&root)
            .or_else(|| {
                by_link(format!(
                    "/proc/{pid}/map_files/{:x}-{:x}",
                    mapping.start, mapping.end
                ))
            })
            .or_else(|| by_link(format!("/proc/{pid}/exe")))
            .or_else(|| by_path(&Root::default()))
            // If we are in a container, these are the host's files.
            .or_else(|| by_path(&Root::of_process(1).ok()?));
        let Some((file, found_in)) = found else {
            self.has_novelty |= held.is_none();
            return held;
        };
        let status = file.metadata().ok()?;
        let version = (
            status.dev(),
            status.ino(),
            status.size(),
            status.mtime(),
            status.mtime_nsec(),
        );
        let module = match self.modules.get(&version).and_then(Weak::upgrade) {
            Some(module) => module,
            None => {
                let elf = Elf::from_file(&file).ok()?;
                self.has_novelty = true;
                Arc::new(Module::new(elf, found_in, mapped.path.clone()))
            }
        };
        self.modules.insert(version, Arc::downgrade(&module));
        let opened = Opened {
            module: Arc::downgrade(&module),
            root,
            at: Instant::now(),
        };
        self.by_name.insert(name, opened);
        Some(module)
    }

    pub fn forget_unused(&mut self) {
        self.modules.retain(|_, module| module.strong_count() > 0);
        (self.by_name).retain(|_, opened| opened.module.strong_count() > 0);
        self.roots.retain(|_, root| root.is_shared());
    }
}
