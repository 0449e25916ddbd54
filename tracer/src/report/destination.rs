//! The file that a profile goes to, or standard output.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use sonde_report::profile::Profile;

use crate::log::Log;
use crate::run;

pub struct Destination {
    path: Option<PathBuf>,
    file: Option<Box<dyn Write>>,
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
        if self.file.is_none() {
            self.file = Some(run::open(self.path.as_deref())?);
        }
        Ok(())
    }

    pub fn write(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.open()?;
        if let Some(Err(error)) = self.file.as_mut().map(|file| write(file)) {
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
