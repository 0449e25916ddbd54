//! Symbol servers: the keys under which they keep a dump's files, and fetching those.

use std::fmt::{self, Display};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use sonde_stacks::assembly::{Assembly, Pdb, PdbName};
use sonde_stacks::download::{Failure, download};
use sonde_stacks::file::{Bytes, Root};

use crate::dump::{Dump, Identity, RUNTIME, map};

pub const MICROSOFT: &str = "https://msdl.microsoft.com/download/symbols";
pub(crate) const DAC: &str = "libmscordaccore.so";
const DBI: &str = "libmscordbi.so";

/// The cache that Microsoft's tools use too.
pub fn default_cache() -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".dotnet/symbolcache"))
}

#[derive(Debug, Clone)]
pub struct Key {
    /// The file's usual name.
    pub name: String,
    /// Its place on a server or in a cache.
    pub path: String,
    expected: Expected,
}

/// How to tell that a server sent the right file, and not, say, a page that asks for a password.
#[derive(Debug, Clone)]
enum Expected {
    Image(Identity),
    Library,
    Pdb([u8; 16]),
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Native { build_id } => write!(f, "{:0<40}", hex(build_id)),
            Self::Managed(stamp) => write!(f, "{:08X}{:x}", stamp.time, stamp.image_size),
        }
    }
}

impl Key {
    /// The name is from a dump, and becomes part of a path and of a URL.
    fn new(name: &str, id: String, expected: Expected) -> Option<Self> {
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-+".contains(it);
        let lower = name.to_lowercase();
        let is_safe = name.starts_with(|it| it != '.') && name.chars().all(is_plain);
        is_safe.then(|| Self {
            name: name.into(),
            path: format!("{lower}/{id}/{lower}"),
            expected,
        })
    }

    pub(crate) fn image(name: &str, identity: &Identity) -> Option<Self> {
        let id = match identity {
            Identity::Native { .. } => format!("elf-buildid-{identity}"),
            Identity::Managed(_) => identity.to_string(),
        };
        Self::new(name, id, Expected::Image(identity.clone()))
    }

    /// A library for debuggers, which is kept under the runtime's build id.
    pub(crate) fn debugging(name: &str, runtime: &Identity) -> Option<Self> {
        Self::new(
            name,
            format!("elf-buildid-coreclr-{runtime}"),
            Expected::Library,
        )
    }

    fn native_symbols(name: &str, identity: &Identity) -> Option<Self> {
        let expected = Expected::Image(identity.clone());
        Some(Self {
            path: format!("_.debug/elf-buildid-sym-{identity}/_.debug"),
            ..Self::new(&format!("{name}.dbg"), String::new(), expected)?
        })
    }

    pub(crate) fn pdb(name: &PdbName) -> Option<Self> {
        let mut digits = name.guid;
        for field in [0..4, 4..6, 6..8] {
            digits[field].reverse();
        }
        Self::new(
            &name.file,
            hex(&digits) + "FFFFFFFF",
            Expected::Pdb(name.guid),
        )
    }

    pub fn is_dac(&self) -> bool {
        self.name == DAC
    }

    /// A DAC does not say which runtime it is for.
    pub fn is_checkable(&self) -> bool {
        !matches!(self.expected, Expected::Library)
    }

    /// Whether the file at `path` is the one that this key names, as far as that can be told.
    pub fn fits(&self, path: &Path) -> bool {
        contents(path).is_some_and(|file| match &self.expected {
            Expected::Image(identity) => Identity::of(&file).as_ref() == Some(identity),
            Expected::Library => file.starts_with(b"\x7fELF"),
            Expected::Pdb(guid) => Pdb::new(file).and_then(|pdb| pdb.guid()) == Some(*guid),
        })
    }
}

fn contents(path: &Path) -> Option<Bytes> {
    map(&Root::default(), &std::path::absolute(path).ok()?)
}

/// Which of the files that go with a dump or a module are wanted.
#[derive(Debug, Clone, Copy)]
pub struct Wanted {
    pub modules: bool,
    pub symbols: bool,
    pub debugging: bool,
    pub host: bool,
}

impl Wanted {
    /// The keys for a dump. An assembly's PDB is known only once that assembly is at hand: see
    /// [`Self::for_module`].
    pub fn for_dump(self, dump: &Dump) -> Vec<Key> {
        let embedded =
            (dump.runtime().ok()).filter(|it| dump.images.iter().all(|own| own.path != it.path));
        let keys = dump.images.iter().chain(embedded).flat_map(|image| {
            let is_host = image.name() == "dotnet";
            let modules = self.modules || self.host && is_host;
            let assembly = image.assembly(&dump.search);
            Self { modules, ..self }.keys(image.name(), &image.identity, assembly)
        });
        keys.collect()
    }

    /// The keys for a library or an assembly, or `None` if the file is neither.
    pub fn for_module(self, path: &Path) -> Option<Vec<Key>> {
        let file = contents(path)?;
        let name = path.file_name()?.to_str()?;
        Some(self.keys(name, &Identity::of(&file)?, Assembly::new(file)))
    }

    fn keys(self, name: &str, identity: &Identity, assembly: Option<Assembly>) -> Vec<Key> {
        let is_debugged = self.debugging && name == RUNTIME;
        let mut keys = Vec::new();
        if is_debugged {
            keys.extend([DAC, DBI].map(|library| Key::debugging(library, identity)));
        }
        // The runtime beside the DAC shows which build that is.
        if self.modules || is_debugged {
            keys.push(Key::image(name, identity));
        }
        if self.symbols {
            keys.push(match identity {
                Identity::Native { .. } => Key::native_symbols(name, identity),
                Identity::Managed(_) => assembly.and_then(|it| Key::pdb(&it.pdb_name()?)),
            });
        }
        keys.into_iter().flatten().collect()
    }
}

pub struct Server {
    pub url: String,
    pub token: Option<String>,
    /// In seconds.
    pub timeout: u32,
}

impl Server {
    /// Saves the file as `to`, whole or not at all. Returns whether the server has it.
    pub fn fetch(&self, key: &Key, to: &Path) -> Result<bool> {
        let url = format!("{}/{}", self.url.trim_end_matches('/'), key.path);
        let mut is_there = true;
        replace(to, |partial| {
            match download(&url, self.token.as_deref(), self.timeout, partial) {
                Ok(()) if key.fits(partial) => {}
                Ok(()) => bail!("{url} is not the file that was asked for"),
                Err(Failure::Status(404)) => is_there = false,
                Err(Failure::Status(status)) => bail!("{url}: the server answered {status}"),
                Err(Failure::Unreachable(why)) => bail!("cannot reach {}: {why}", self.url),
            }
            Ok(is_there)
        })?;
        Ok(is_there)
    }
}

/// Copies a file, so that `to` is never seen half written.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    replace(to, |partial| Ok(fs::copy(from, partial).map(|_| true)?))
}

/// Puts what `write` wrote in the place of `to`, if it says so.
fn replace(to: &Path, write: impl FnOnce(&Path) -> Result<bool>) -> Result<()> {
    let cannot = || format!("cannot write {}", to.display());
    let folder = to.parent().with_context(cannot)?;
    fs::create_dir_all(folder).with_context(cannot)?;
    let mut builder = tempfile::Builder::new();
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644));
    let partial = builder.tempfile_in(folder).with_context(cannot)?;
    if write(partial.path())? {
        partial.persist(to).with_context(cannot)?;
    }
    Ok(())
}
