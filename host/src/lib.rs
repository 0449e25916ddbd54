//! What can be traced on this machine: probe points, their arguments and types.

use std::path::PathBuf;

use sonde_dsl::host::{Host, ProbeError};
use sonde_dsl::probe::ProbePoint;

/// What the command line says about where to look.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// `-p`: paths and library names mean what they mean to this process.
    pub pid: Option<u32>,
    /// The program that `-c` runs. It need not have been executed yet.
    pub command: Option<PathBuf>,
    pub allow_unsafe: bool,
    /// `-I`.
    pub include_directories: Vec<PathBuf>,
    /// `--debuginfo`: more places to look for separate debug files.
    pub debug_directories: Vec<PathBuf>,
}

/// This machine, as a [`Host`]. It reads nothing until it is asked.
pub struct Machine {
    _settings: Settings,
}

impl Machine {
    pub fn new(settings: Settings) -> Self {
        Self {
            _settings: settings,
        }
    }

    /// The lines that `-l QUERY` prints. A query is a type (`struct file`) or probe names with
    /// commas between them; an empty one lists everything. Empty when nothing matches.
    pub fn list(&self, _query: &str, _verbose: bool) -> Result<Vec<String>, ProbeError> {
        Ok(Vec::new())
    }

    /// What the user should hear about the questions asked so far.
    pub fn take_warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

impl Host for Machine {
    fn expand(&self, pattern: &str) -> Result<Vec<ProbePoint>, ProbeError> {
        Err(ProbeError {
            missing: false,
            message: format!("Invalid probe type: {pattern}"),
            hint: None,
        })
    }
}
