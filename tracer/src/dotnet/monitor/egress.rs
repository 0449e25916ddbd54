//! Folders that artifacts are saved in, each with a limit on what they take of its disk.
//!
//! Nothing is deleted to make room: the first dump of an incident is often the one that matters.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tempfile::TempPath;

use super::section::Section;
use crate::log::reason;

const USUAL_MEGABYTES: u64 = 10_000;
/// What is left free for the others who use the disk.
const RESERVE: u64 = 64_000_000;
/// Every artifact's name starts so, which keeps other files out of the count.
const PREFIX: &str = "sonde_";
const UNFINISHED: &str = ".sonde_unfinished_";
/// An unfinished file that has not changed for this long was left by a sonde that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(2 * 86400);

pub struct Egress {
    pub name: String,
    folder: PathBuf,
    most_bytes: u64,
    /// What may still be written, by all the writers together.
    room: AtomicU64,
}

/// A file that gets its name only once it is whole, and is otherwise removed.
pub struct Unfinished(TempPath, PathBuf);

pub struct Writer(File, Arc<Egress>);

impl Egress {
    pub fn read_all(root: &Section) -> Result<Vec<Arc<Self>>> {
        let is_other = |it: &&Section| {
            !["FileSystem", "Properties"]
                .iter()
                .any(|ours| it.key.eq_ignore_ascii_case(ours))
        };
        if let Some(other) = root.list("Egress").into_iter().find(is_other) {
            bail!("{} is not supported: only Egress:FileSystem is", other.path);
        }
        let read = |section: &Section| {
            let megabytes = section.number("MaxSizeMegabytes", 1, 1 << 40)?;
            Ok(Arc::new(Self {
                name: section.key.clone(),
                folder: std::path::absolute(section.needed("DirectoryPath")?)?,
                most_bytes: megabytes.unwrap_or(USUAL_MEGABYTES) * 1_000_000,
                room: AtomicU64::new(0),
            }))
        };
        root.list("Egress:FileSystem")
            .into_iter()
            .map(read)
            .collect()
    }

    pub fn named(all: &[Arc<Self>], name: &str) -> Result<Arc<Self>, String> {
        let found = all.iter().find(|it| it.name.eq_ignore_ascii_case(name));
        found
            .cloned()
            .ok_or(format!("there is no Egress:FileSystem:{name}"))
    }

    /// Fails if the folder is full, which spares the process a pause that would be for nothing.
    pub fn create(self: &Arc<Self>, name: &str) -> Result<(Unfinished, Writer)> {
        let create = || {
            fs::create_dir_all(&self.folder)?;
            let disk = rustix::fs::statvfs(&self.folder)?;
            let free = disk
                .f_bavail
                .saturating_mul(disk.f_frsize)
                .saturating_sub(RESERVE);
            let room = self.most_bytes.saturating_sub(self.used()?).min(free);
            self.room.store(room, Relaxed);
            if room == 0 {
                return Err(self.full());
            }
            tempfile::Builder::new()
                .prefix(UNFINISHED)
                .tempfile_in(&self.folder)
        };
        let cannot = |error| {
            anyhow!(
                "cannot write in {}: {}",
                self.folder.display(),
                reason(error)
            )
        };
        let (file, path) = create().map_err(cannot)?.into_parts();
        let name = self.folder.join(format!("{PREFIX}{name}"));
        Ok((Unfinished(path, name), Writer(file, Arc::clone(self))))
    }

    fn used(&self) -> io::Result<u64> {
        let mut used = 0;
        for entry in fs::read_dir(&self.folder)?.flatten() {
            let is = |prefix: &str| {
                entry
                    .file_name()
                    .as_encoded_bytes()
                    .starts_with(prefix.as_bytes())
            };
            let Some(facts) = (is(PREFIX) || is(UNFINISHED))
                .then(|| entry.metadata().ok())
                .flatten()
            else {
                continue;
            };
            let is_old = facts
                .modified()?
                .elapsed()
                .is_ok_and(|age| age > ABANDONED_AFTER);
            if !(is(UNFINISHED) && is_old && fs::remove_file(entry.path()).is_ok()) {
                // Each takes a block at least, so the limit bounds their number too.
                used += facts.len().max(4096);
            }
        }
        Ok(used)
    }

    fn full(&self) -> io::Error {
        io::Error::other(format!(
            "{} has no room: its artifacts may take {} MB (MaxSizeMegabytes), and must leave {} MB of the disk free",
            self.name,
            self.most_bytes / 1_000_000,
            RESERVE / 1_000_000
        ))
    }
}

impl Unfinished {
    pub fn finish(self) -> Result<PathBuf> {
        self.0.persist(&self.1)?;
        Ok(self.1)
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Self(file, egress) = self;
        let taken = (egress.room).fetch_update(Relaxed, Relaxed, |room| {
            room.checked_sub(bytes.len() as u64)
        });
        taken.map_err(|_| egress.full())?;
        file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
