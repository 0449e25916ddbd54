//! A file that is valid after each write, so that it outlasts a SIGKILL or a full disk.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use crate::log::reason;

/// Each write is followed by the format's ending, which the next one overwrites. A pipe gets the
/// ending just once.
pub struct GrowingFile {
    file: File,
    pub path: PathBuf,
    is_regular: bool,
    /// Without the ending.
    pub length: u64,
    ending: &'static [u8],
}

impl GrowingFile {
    /// `-` is standard output.
    pub fn create(path: &Path) -> Result<Self> {
        let is_stdout = path == Path::new("-");
        let file = match is_stdout {
            true => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            false => File::create(path),
        };
        let file = file.map_err(|error| {
            let (path, reason) = (path.display(), reason(error));
            anyhow!("cannot create {path}: {reason}. -o names another file, and `-o -` a pipe.")
        })?;
        Ok(Self {
            is_regular: !is_stdout && file.metadata()?.is_file(),
            file,
            path: path.into(),
            length: 0,
            ending: &[],
        })
    }

    pub fn is_regular(&self) -> bool {
        self.is_regular
    }

    pub fn append(&mut self, bytes: &[u8], ending: &'static [u8]) -> io::Result<()> {
        if !self.is_regular {
            self.file.write_all(bytes)?;
        } else if let Err(error) = (self.file).write_all_at(&[bytes, ending].concat(), self.length)
        {
            let _ = self.file.write_all_at(self.ending, self.length);
            let _ = self.file.set_len(self.length + self.ending.len() as u64);
            return Err(error);
        }
        self.length += bytes.len() as u64;
        self.ending = ending;
        Ok(())
    }

    pub fn finish(&mut self) -> io::Result<()> {
        match self.is_regular {
            true => Ok(()),
            false => self.file.write_all(self.ending),
        }
    }
}
