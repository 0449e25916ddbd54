//! Finding the file that holds a program's debug info.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use crate::debuginfod::Debuginfod;
use crate::elf::Elf;
use crate::file::Root;

const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";

/// Where to look for separate debug files.
#[derive(Debug, Clone, Default)]
pub struct DebugSearch {
    /// In our own file system. They are searched ahead of /usr/lib/debug.
    directories: Vec<PathBuf>,
    debuginfod: Option<Debuginfod>,
}

/// What shows that a file is the one wanted.
#[derive(Clone, Copy)]
enum Proof<'a> {
    BuildId(&'a [u8]),
    Checksum(u32),
}

impl DebugSearch {
    /// Also asks the servers in `DEBUGINFOD_URLS`, if that is set.
    pub fn new(directories: Vec<PathBuf>) -> Self {
        Self {
            directories,
            debuginfod: Debuginfod::from_environment(),
        }
    }

    /// The separate debug file of `elf`, which is at `path` under `root`: by build id, then by
    /// debug link, then from debuginfod.
    pub fn find(&self, elf: &Elf, path: &Path, root: &Root) -> Option<Elf> {
        let (build_id, root) = (elf.build_id(), &root.within_reach_of(elf.bytes().author()));
        build_id
            .and_then(|id| self.by_build_id(id, root))
            .or_else(|| self.by_link(elf, path, root))
            .or_else(|| self.download(build_id?))
    }

    /// The file into which `dwz` moved what `debug` shares with other debug files.
    pub fn find_supplement(&self, debug: &Elf, root: &Root) -> Option<Elf> {
        let (path, id) = debug.object()?.gnu_debugaltlink().ok()??;
        let path = Path::new(OsStr::from_bytes(path));
        let root = &root.within_reach_of(debug.bytes().author());
        let at_path = |root: &Root| open_proven(root, path, Proof::BuildId(id));
        self.by_build_id(id, root)
            .or_else(|| path.is_absolute().then(|| at_path(root))?)
            .or_else(|| self.download(id))
    }

    /// Each directory of debug files, with the root that it is under.
    fn directories<'a>(&'a self, root: &Root) -> impl Iterator<Item = (Root, &'a Path)> {
        let system = Path::new(SYSTEM_DIRECTORY);
        let ours = self
            .directories
            .iter()
            .map(PathBuf::as_path)
            .chain([system]);
        let theirs = (!root.is_ours()).then(|| (root.clone(), system));
        ours.map(|directory| (Root::default(), directory))
            .chain(theirs)
    }

    fn by_build_id(&self, id: &[u8], root: &Root) -> Option<Elf> {
        let (first, rest) = id.split_at_checked(1)?;
        let name = format!(".build-id/{}/{}.debug", hex(first), hex(rest));
        self.directories(root).find_map(|(root, directory)| {
            open_proven(&root, &directory.join(&name), Proof::BuildId(id))
        })
    }

    fn by_link(&self, elf: &Elf, path: &Path, root: &Root) -> Option<Elf> {
        let (name, checksum) = elf.object()?.gnu_debuglink().ok()??;
        let name = Path::new(OsStr::from_bytes(name)).file_name()?;
        let proof = elf
            .build_id()
            .map_or(Proof::Checksum(checksum), Proof::BuildId);
        let beside = path.parent()?;
        let nearby = [beside.join(name), beside.join(".debug").join(name)];
        let mut nearby = nearby.iter().filter(|candidate| *candidate != path);
        let found = nearby.find_map(|candidate| open_proven(root, candidate, proof));
        found.or_else(|| {
            let mirrored = beside.strip_prefix("/").unwrap_or(beside).join(name);
            self.directories(root).find_map(|(root, directory)| {
                let open = |path| open_proven(&root, &directory.join(path), proof);
                open(mirrored.as_os_str()).or_else(|| open(name))
            })
        })
    }

    fn download(&self, id: &[u8]) -> Option<Elf> {
        let path = self.debuginfod.as_ref()?.fetch(&hex(id))?;
        open_proven(&Root::default(), &path, Proof::BuildId(id))
    }
}

fn open_proven(root: &Root, path: &Path, proof: Proof<'_>) -> Option<Elf> {
    const LARGEST_CHECKSUMMED: usize = 4 << 30;
    let elf = Elf::from_file(&root.open(path).ok()?).ok()?;
    let proven = match proof {
        Proof::BuildId(id) => elf.build_id() == Some(id),
        Proof::Checksum(_) if elf.bytes().len() > LARGEST_CHECKSUMMED => false,
        Proof::Checksum(expected) => {
            let mut checksum = flate2::Crc::new();
            checksum.update(elf.bytes());
            checksum.sum() == expected
        }
    };
    proven.then_some(elf)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
