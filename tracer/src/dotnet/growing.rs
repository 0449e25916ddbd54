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
    out: Out,
    pub path: PathBuf,
    /// Without the ending.
    pub length: u64,
    ending: &'static [u8],
}

enum Out {
    Regular(File),
    Piped(Box<dyn Write>),
}

impl GrowingFile {
    /// `-` is standard output.
    pub fn create(path: &Path) -> Result<Self> {
        let is_stdout = path == Path::new("-");
        let file = match is_stdout {
            true => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            // What it holds stays until the first write.
            false => (File::options().write(true).create(true).truncate(false)).open(path),
        };
        let file = file.map_err(|error| {
            let (path, reason) = (path.display(), reason(error));
            anyhow!("cannot create {path}: {reason}. -o names another file, and `-o -` a pipe.")
        })?;
        Ok(match !is_stdout && file.metadata()?.is_file() {
            true => Self::of(Out::Regular(file), path),
            false => Self::of(Out::Piped(Box::new(file)), path),
        })
    }

    pub fn piped(out: Box<dyn Write>) -> Self {
        Self::of(Out::Piped(out), Path::new("-"))
    }

    fn of(out: Out, path: &Path) -> Self {
        Self {
            out,
            path: path.into(),
            length: 0,
            ending: &[],
        }
    }

    pub fn is_regular(&self) -> bool {
        matches!(self.out, Out::Regular(_))
    }

    pub fn append(&mut self, bytes: &[u8], ending: &'static [u8]) -> io::Result<()> {
        match &mut self.out {
            Out::Piped(out) => out.write_all(bytes)?,
            Out::Regular(file) => {
                if let Err(error) = file.write_all_at(&[bytes, ending].concat(), self.length) {
                    let _ = file.write_all_at(self.ending, self.length);
                    let _ = file.set_len(self.length + self.ending.len() as u64);
                    return Err(error);
                } else if self.length == 0 {
                    file.set_len((bytes.len() + ending.len()) as u64)?;
                }
            }
        }
        self.length += bytes.len() as u64;
        self.ending = ending;
        Ok(())
    }

    pub fn finish(&mut self) -> io::Result<()> {
        match &mut self.out {
            Out::Regular(file) => file.set_len(self.length + self.ending.len() as u64),
            Out::Piped(out) => out.write_all(self.ending),
        }
    }
}
