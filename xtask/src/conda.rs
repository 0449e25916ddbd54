//! Runtimes and peers from conda-forge, installed on first use.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache;
use crate::shell::{Run, find_program};

/// The prefix of an environment that holds `packages`, such as `"python=3.9 flask"`.
pub fn prefix(packages: &str) -> Result<PathBuf> {
    let name = packages.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    cache::folder(&name, |prefix| {
        let micromamba = find_program("micromamba")
            .with_context(|| format!("micromamba must be on PATH, to install {packages}"))?;
        Command::new(micromamba)
            .args(["create", "--yes", "--quiet", "--override-channels"])
            .args(["--channel", "conda-forge", "--prefix"])
            .arg(prefix)
            .arg("--root-prefix")
            .arg(prefix.with_file_name(".mamba"))
            .args(packages.split_whitespace())
            .read_quietly()
            .map(drop)
    })
}
