//! Folders that are made once, by root, and that every user can read.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Not in a home folder, since tests run its programs as another user.
const ROOT: &str = "/var/cache/sonde/runtimes";

/// The folder called `name`. Unless that was done before, `fill` first creates it.
pub fn folder(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let folder = Path::new(ROOT).join(name);
    let done = folder.join(".done");
    if done.exists() {
        return Ok(folder);
    }
    let _lock = lock(name)?;
    if !done.exists() {
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fill(&folder)?;
        File::create(done)?;
    }
    Ok(folder)
}

/// A copy of `file` that every user can reach, wherever the checkout is.
pub fn public_copy(file: &Path) -> Result<PathBuf> {
    let copy = Path::new(ROOT).join("public").join(file.strip_prefix("/")?);
    let changed = fs::metadata(file)?.modified()?;
    let _lock = lock("public")?;
    if fs::metadata(&copy).and_then(|it| it.modified()).ok() != Some(changed) {
        fs::create_dir_all(copy.parent().context("not a file")?)?;
        // The old copy may be running.
        let _ = fs::remove_file(&copy);
        // This process never opens it for writing: a child that another thread forked meanwhile
        // would keep it open, and executing it would fail.
        crate::shell::Run::run(
            std::process::Command::new("cp")
                .arg("-p")
                .arg(file)
                .arg(&copy),
        )?;
    }
    Ok(copy)
}

fn lock(name: &str) -> Result<File> {
    let file = fs::create_dir_all(ROOT)
        .and_then(|()| File::create(Path::new(ROOT).join(format!(".{name}.lock"))))
        .with_context(|| format!("cannot write in {ROOT}; this needs root"))?;
    file.lock()?;
    Ok(file)
}
