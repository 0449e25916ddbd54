//! The libraries and assemblies that the process had mapped, and where to find them again.
//!
//! Most dumps leave out what a file can supply. A file is used only if it is the same build as the
//! header in the dump describes.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::{env, fs};

use object::elf::{FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader};
use object::{LittleEndian as LE, elf};
use sonde_stacks::assembly::{Assembly, Pdb, Stamp};
use sonde_stacks::file::{Bytes, Root};

use super::{CoreFile, PAGE};
use crate::store::Key;

pub const RUNTIME: &str = "libcoreclr.so";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Identity {
    Native { build_id: Vec<u8> },
    Managed(Stamp),
}

pub struct Image {
    pub path: PathBuf,
    pub base: u64,
    pub identity: Identity,
    file: OnceCell<Option<Bytes>>,
}

/// Where the files that go with a dump may be.
#[derive(Default)]
pub struct Search {
    /// The root directory of the dumped process, while it lives.
    pub root: Root,
    /// Folders that hold files by their plain names, such as the dump's own.
    pub folders: Vec<PathBuf>,
    /// Folders laid out as a symbol server is.
    pub caches: Vec<PathBuf>,
    /// The DAC to use, whether or not it is known to match.
    pub dac: Option<PathBuf>,
}

impl Identity {
    pub fn of(file: &Bytes) -> Option<Self> {
        Self::read(file, |notes| {
            Some(file.slice(notes.p_offset(LE), notes.p_filesz(LE))?.to_vec())
        })
    }

    /// Of the file that is mapped at `base`.
    fn at(core: &CoreFile, base: u64) -> Option<Self> {
        let read = |address, length: u64| {
            let mut bytes = vec![0; length.min(PAGE as u64) as usize];
            let length = core.read(address, &mut bytes);
            bytes.truncate(length);
            bytes
        };
        let header = Bytes::from(read(base, PAGE as u64));
        let first = program_headers(&header).and_then(|parts| {
            let load = parts.iter().find(|part| part.p_type(LE) == elf::PT_LOAD)?;
            Some(load.p_vaddr(LE) & !(PAGE as u64 - 1))
        });
        // Notes are usually in the first page, but patchelf moves them.
        Self::read(&header, |notes| {
            let address = base.checked_add(notes.p_vaddr(LE).checked_sub(first?)?)?;
            Some(read(address, notes.p_filesz(LE)))
        })
    }

    fn read(
        header: &Bytes,
        contents: impl Fn(&ProgramHeader64<LE>) -> Option<Vec<u8>>,
    ) -> Option<Self> {
        if let Some(assembly) = Assembly::new(header.clone()) {
            return assembly.stamp().map(Self::Managed);
        }
        let parts = program_headers(header)?.iter();
        let mut parts = parts
            .filter(|part| part.p_type(LE) == elf::PT_NOTE && part.p_filesz(LE) <= PAGE as u64);
        parts.find_map(|part| {
            let bytes = contents(part)?;
            let notes = NoteIterator::<FileHeader64<LE>>::new(LE, part.p_align(LE), &bytes).ok()?;
            let mut notes = notes.map_while(Result::ok);
            let note =
                notes.find(|it| it.name() == b"GNU" && it.n_type(LE) == elf::NT_GNU_BUILD_ID)?;
            let build_id = note.desc().to_vec();
            (8..=20)
                .contains(&build_id.len())
                .then_some(Self::Native { build_id })
        })
    }
}

fn program_headers(bytes: &[u8]) -> Option<&[ProgramHeader64<LE>]> {
    let header = FileHeader64::<LE>::parse(bytes).ok()?;
    header.program_headers(LE, bytes).ok()
}

impl Image {
    pub(super) fn new(path: PathBuf, base: u64, identity: Identity) -> Self {
        let file = OnceCell::new();
        Self {
            path,
            base,
            identity,
            file,
        }
    }

    /// Every file whose header is in the dump, by path.
    pub(super) fn all(core: &CoreFile) -> Vec<Self> {
        let starts = core.mappings.iter().filter(|mapping| mapping.offset == 0);
        let images = starts.filter_map(|mapping| {
            let base = mapping.addresses.start;
            Some(Self::new(
                mapping.path.clone(),
                base,
                Identity::at(core, base)?,
            ))
        });
        let mut images: Vec<_> = images.collect();
        images.sort_by(|a, b| a.path.cmp(&b.path));
        images.dedup_by(|a, b| a.path == b.path);
        images
    }

    pub fn name(&self) -> &str {
        (self.path.file_name().and_then(|name| name.to_str())).unwrap_or_default()
    }

    /// The whole file, if it can be found.
    pub fn file(&self, search: &Search) -> Option<&Bytes> {
        let find = || {
            let key = Key::image(self.name(), &self.identity);
            let mut files = search.files(&self.path, key);
            files.find(|file| Identity::of(file).as_ref() == Some(&self.identity))
        };
        self.file.get_or_init(find).as_ref()
    }

    pub fn assembly(&self, search: &Search) -> Option<Assembly> {
        Assembly::new(self.file(search)?.clone())
    }

    /// For the assembly that it is or holds.
    pub fn symbols(&self, assembly: &Assembly, search: &Search) -> Option<Pdb> {
        assembly.symbols(|name| {
            let path = self.path.with_file_name(&name.file);
            let guid = |file: &Bytes| Pdb::new(file.clone())?.guid();
            (search.files(&path, Key::pdb(name))).find(|file| guid(file) == Some(name.guid))
        })
    }
}

impl Search {
    /// Looks in the dump's folder, the symbol cache and the runtimes that are installed.
    pub fn around(dump: &Path) -> Self {
        let dump = std::path::absolute(dump).unwrap_or_default();
        let mut folders = Vec::from_iter(dump.parent().map(Path::to_owned));
        let home = env::home_dir().map(|home| home.join(".dotnet"));
        let usual = ["/usr/share/dotnet", "/usr/lib/dotnet", "/usr/lib64/dotnet"];
        let named = env::var_os("DOTNET_ROOT").map(PathBuf::from);
        let list = |folder: PathBuf| {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            entries.map(|entry| entry.path())
        };
        let roots = named.into_iter().chain(home).chain(usual.map(Into::into));
        folders.extend((roots.flat_map(|root| list(root.join("shared")))).flat_map(list));
        Self {
            folders,
            caches: Vec::from_iter(crate::store::default_cache()),
            ..Self::default()
        }
    }

    /// The folders to look in for a file that the process had at `path`.
    pub(crate) fn places<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (Root, &'a Path)> {
        let own = path.parent().map(|folder| (self.root.clone(), folder));
        let others = (self.folders.iter()).map(|folder| (Root::default(), folder.as_path()));
        own.into_iter().chain(others)
    }

    pub(crate) fn cached(&self, key: Option<Key>) -> impl Iterator<Item = Bytes> {
        let open = move |cache: &PathBuf| map(&Root::default(), &cache.join(&key.as_ref()?.path));
        self.caches.iter().filter_map(open)
    }

    fn files<'a>(&'a self, path: &'a Path, key: Option<Key>) -> impl Iterator<Item = Bytes> {
        let open = |(root, folder): (Root, &Path)| map(&root, &folder.join(path.file_name()?));
        self.places(path).filter_map(open).chain(self.cached(key))
    }
}

pub fn map(root: &Root, path: &Path) -> Option<Bytes> {
    Bytes::map(&root.open(path).ok()?).ok()
}
