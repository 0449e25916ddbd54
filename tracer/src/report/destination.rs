//! The file that a profile goes to, or standard output.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use sonde_report::profile::Profile;

use crate::log::Log;
use crate::run::{self, OutputFile};

pub struct Destination {
    path: Option<PathBuf>,
    file: Option<OutputFile>,
    status: u8,
}

impl Destination {
    pub fn new(path: Option<PathBuf>) -> Self {
        Self {
            path,
            file: None,
            status: 0,
        }
    }

    /// Call this before a long run, so that a bad path does not waste it.
    pub fn open(&mut self) -> Result<()> {
        if let (None, Some(path)) = (&self.file, &self.path) {
            self.file = Some(run::reserve(path)?);
        }
        Ok(())
    }

    /// Writes all the output. If that fails, a file keeps what it held.
    pub fn write(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.open()?;
        match &mut self.file {
            Some(file) => {
                let written = file.replace(write);
                self.note(written)
            }
            None => self.append(write),
        }
    }

    /// Writes one part of the output.
    pub fn append(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.open()?;
        let written = match &mut self.file {
            Some(file) => file.flush().and_then(|()| write(file)),
            None => write(&mut run::open(None)?),
        };
        self.note(written)
    }

    fn note(&mut self, written: io::Result<()>) -> Result<()> {
        if let Err(error) = written {
            self.status = run::status_after(&error)?;
        }
        Ok(())
    }

    /// Not 0 once the reader of a pipe has left.
    pub fn status(&self) -> u8 {
        self.status
    }

    /// Says what was written.
    pub fn report(&self, profile: &Profile) {
        if profile.is_empty() {
            Log::default().warning("there are no stacks to show");
        } else if let Some(path) = &self.path {
            let (total, unit) = (profile.total(), profile.about.unit.name());
            Log::default().write(&format!("Wrote {} ({unit}: {total})\n", path.display()));
        }
    }
}
