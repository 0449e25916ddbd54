//! The files of a package, gathered in a temporary folder.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::shell::Run;

pub struct Tree(TempDir);

impl Tree {
    pub fn new() -> Result<Self> {
        Ok(Self(TempDir::new()?))
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    /// Where `name` goes, in a folder that then exists.
    pub fn place(&self, name: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.root().join(name);
        fs::create_dir_all(path.parent().context("no name")?)?;
        Ok(path)
    }

    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::write(self.place(name)?, bytes)?)
    }

    /// Copies a file or a folder, through any links.
    pub fn copy(&self, name: impl AsRef<Path>, source: &Path) -> Result<()> {
        let mut copy = Command::new("cp");
        copy.args(["--recursive", "--dereference", "--no-target-directory"]);
        copy.arg(source).arg(self.place(name)?).run()
    }

    pub fn link(&self, name: &str, target: &str) -> Result<()> {
        Ok(symlink(target, self.place(name)?)?)
    }

    /// Undoes the umask, and the modes of the checkout.
    pub fn settle_modes(&self) -> Result<()> {
        self.shell("chmod -R u=rwX,go=rX . && if [ -d tmp ]; then chmod 1777 tmp; fi")
            .map(drop)
    }

    pub fn shell(&self, script: &str) -> Result<String> {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).env("LC_ALL", "C");
        shell.current_dir(self.root()).read()
    }

    pub fn archive(&self, file: &Path, time: u64) -> Result<()> {
        self.settle_modes()?;
        let file = crate::shell::join([file.to_string_lossy()]);
        let fixed = format!("--sort=name --owner=0 --group=0 --numeric-owner --mtime=@{time}");
        self.shell(&format!(
            "tar --create --format=gnu {fixed} --file {file} *"
        ))
        .map(drop)
    }
}
