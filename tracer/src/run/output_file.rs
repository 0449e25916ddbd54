//! A file that the user has named for output. What it holds is kept until there is something to put in
//! its place, so a run that fails or is killed before then spoils nothing.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use tempfile::NamedTempFile;

pub struct OutputFile {
    path: PathBuf,
    /// `None` until it exists.
    file: Option<File>,
    is_emptied: bool,
}

fn open(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create(true).truncate(false).open(path)
}

impl OutputFile {
    /// Fails if the file could not be written, and changes nothing.
    pub fn reserve(path: &Path) -> io::Result<Self> {
        let file = match File::create_new(path) {
            // Where it cannot be removed, it is just there early.
            Ok(file) => fs::remove_file(path).is_err().then_some(file),
            Err(_) => Some(open(path)?),
        };
        Ok(Self {
            path: path.into(),
            file,
            is_emptied: false,
        })
    }

    fn opened(&mut self) -> io::Result<&File> {
        let file = self.file.take().map_or_else(|| open(&self.path), Ok)?;
        Ok(self.file.insert(file))
    }

    /// For output that comes bit by bit. The first call empties the file.
    pub fn stream(&mut self) -> io::Result<&File> {
        let was_emptied = std::mem::replace(&mut self.is_emptied, true);
        let file = self.opened()?;
        if !was_emptied && file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        Ok(file)
    }

    /// For output that is whole or worthless. A full disk or a kill leaves the old contents.
    pub fn replace(
        &mut self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let old = self.file.as_ref().map(File::metadata).transpose()?;
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return write(&mut self.opened()?);
        }
        let Some(mut new) = self.successor(old.as_ref()) else {
            let mut bytes = Vec::new();
            return write(&mut bytes).and_then(|()| self.overwrite(&bytes));
        };
        // Errors of the file itself do not name the temporary path.
        write(new.as_file_mut())?;
        match new.persist(&self.path) {
            Ok(_) => Ok(()),
            // It may be a mount point.
            Err(failure) => self.overwrite(&fs::read(failure.file.path())?),
        }
    }

    /// A file that can take the place of this one, with no link broken and no owner changed.
    fn successor(&self, old: Option<&Metadata>) -> Option<NamedTempFile> {
        let is_link = fs::symlink_metadata(&self.path).is_ok_and(|it| it.is_symlink());
        if is_link || old.is_some_and(|old| old.nlink() > 1) {
            return None;
        }
        let directory = std::path::absolute(&self.path).ok()?.with_file_name("");
        let mut builder = tempfile::Builder::new();
        let mode = old.map_or(0o666, |old| old.mode() & 0o777);
        let permissions = Permissions::from_mode(mode);
        builder.prefix(".sonde-").permissions(permissions.clone());
        let new = builder.tempfile_in(directory).ok()?;
        if let Some(old) = old {
            fchown(new.as_file(), Some(old.uid()), Some(old.gid())).ok()?;
            new.as_file().set_permissions(permissions).ok()?;
        }
        Some(new)
    }

    /// Claims the room first.
    fn overwrite(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (mut file, length) = (self.opened()?, bytes.len() as u64);
        match fallocate(file, FallocateFlags::KEEP_SIZE, 0, length) {
            Err(error @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) => Err(error.into()),
            _ => file.write_all(bytes).and_then(|()| file.set_len(length)),
        }
    }
}

/// As a [stream](Self::stream). A flush with nothing written empties the file.
impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream().map(drop)
    }
}
