//! Java programs that run on every version.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::Run;
use crate::{cache, conda};

const OLDEST: &str = "openjdk=11";

/// Compiles `name.java`, whose main class is `Name`, and returns the arguments that run it.
pub fn compile(source: &Path) -> Result<Vec<String>> {
    let text = fs::read_to_string(source).with_context(|| source.display().to_string())?;
    let mut name = source
        .file_stem()
        .context("not a file")?
        .to_string_lossy()
        .into_owned();
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    let javac = conda::prefix(OLDEST)?.join("bin/javac");
    let folder = cache::folder(&format!("java-{name}-{:x}", hasher.finish()), |folder| {
        Command::new(javac).arg("-d").args([folder, source]).run()
    })?;
    name[..1].make_ascii_uppercase();
    Ok(vec!["-cp".into(), folder.display().to_string(), name])
}
