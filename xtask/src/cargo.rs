//! Building the workspace.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::packages;
use crate::shell::{Run, repository};

pub fn command(args: &[&str]) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // These describe xtask. Build scripts that watch them would rerun, and so would all that
    // depends on them, each time one switched between `cargo xtask` and plain `cargo`.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(repository()).args(args);
    cargo
}

/// Returns the path of the sonde binary.
pub fn build_release() -> Result<PathBuf> {
    packages::install(packages::BUILD)?;
    executable(&["build", "--release"], "sonde")
}

/// Runs a build, and returns the path of the executable that it made for `target`.
pub fn executable(args: &[&str], target: &str) -> Result<PathBuf> {
    built_by(&mut command(args), target)
}

/// As [`executable`], for a [`command`] with settings of its own.
pub fn built_by(build: &mut Command, target: &str) -> Result<PathBuf> {
    let messages = build
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .filter(|message| message["target"]["name"] == target)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no executable for {target}"))
}
