//! Servers from Debian, unpacked but not installed, since installing one would start it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache;
use crate::shell::Run;

/// The folder that stands for `/` in a package that needs no other.
pub fn unpacked(package: &str) -> Result<PathBuf> {
    cache::folder(&format!("debian-{package}"), |folder| {
        let downloads = tempfile::tempdir()?;
        let apt = |words: &[&str]| {
            Command::new("apt-get")
                .args(words)
                .current_dir(&downloads)
                .read_quietly()
        };
        apt(&["download", package])
            .or_else(|_| apt(&["update"]).and(apt(&["download", package])))?;
        let file = fs::read_dir(&downloads)?
            .next()
            .context("apt fetched nothing")??;
        Command::new("dpkg-deb")
            .arg("-x")
            .arg(file.path())
            .arg(folder)
            .run()
    })
}
