//! Where a script's output goes, and what it means when that fails.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::OutputFile;
use crate::log::reason;

/// What a shell shows for a process that SIGPIPE killed.
const READER_LEFT: u8 = 128 + libc::SIGPIPE as u8;

/// Unbuffered, and it waits for room even if another process made the descriptor non-blocking.
struct Patient<F>(F);

impl<F: AsFd> Write for Patient<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(&self.0, bytes) {
                Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None),
                result => return Ok(result?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The file at `path`, which the first write or flush empties, or standard output.
pub fn open(path: Option<&Path>) -> Result<Box<dyn Write>> {
    Ok(match path {
        Some(path) => Box::new(reserve(path)?),
        None => Box::new(Patient(io::stdout())),
    })
}

pub fn reserve(path: &Path) -> Result<OutputFile> {
    opened(path, OutputFile::reserve(path))
}

pub fn open_to_append(path: &Path) -> Result<Box<dyn Write>> {
    let file = File::options().create(true).append(true).open(path);
    Ok(Box::new(opened(path, file)?))
}

fn opened<F>(path: &Path, file: io::Result<F>) -> Result<F> {
    file.map_err(|error| anyhow!("Failed to open output file: {path:?}: {}", reason(error)))
}

/// The size of standard output, if that is a terminal.
pub fn screen() -> Option<sonde_report::script::Screen> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok()?;
    // Some terminals never say.
    let or = |size: u16, usual| if size == 0 { usual } else { size.into() };
    Some(sonde_report::script::Screen {
        columns: or(size.ws_col, 80),
        rows: or(size.ws_row, 24),
    })
}

pub fn standard_error() -> Box<dyn Write> {
    Box::new(Patient(io::stderr()))
}

/// The exit status after a failed write. A reader that has seen enough, such as `head`, is no error.
pub fn status_after(error: &io::Error) -> Result<u8> {
    match error.raw_os_error() {
        Some(libc::EPIPE) => Ok(READER_LEFT),
        Some(errno) => bail!(
            "Failed to write output: {}",
            reason(Errno::from_raw_os_error(errno))
        ),
        None => bail!("Failed to write output: {error}"),
    }
}

/// Writes to standard output, and returns the exit status.
pub fn print(text: &str) -> Result<u8> {
    match Patient(io::stdout()).write_all(text.as_bytes()) {
        Ok(()) => Ok(0),
        Err(error) => status_after(&error),
    }
}

/// Replaces a file's contents, whole or not at all.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let written =
        OutputFile::reserve(path).and_then(|mut it| it.replace(|out| out.write_all(bytes)));
    written.map_err(|error| anyhow!("failed to write '{}': {}", path.display(), reason(error)))
}
