//! Embeds the packaged tools, so that adding one is adding its file.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// A Rust expression for the name and text of each script in a folder.
fn table(folder: &Path) -> io::Result<String> {
    let mut rows = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        if let Some(name) = file.strip_suffix(".bt") {
            rows.push(format!("({name:?}, include_str!({path:?})),\n"));
        }
    }
    rows.sort();
    Ok(format!("&[\n{}]", rows.concat()))
}

fn main() -> io::Result<()> {
    let folder = |variable| PathBuf::from(env::var_os(variable).unwrap_or_default());
    let tools = folder("CARGO_MANIFEST_DIR").with_file_name("probes/tools");
    println!("cargo::rerun-if-changed={}", tools.display());
    fs::write(folder("OUT_DIR").join("tools.rs"), table(&tools)?)?;
    fs::write(
        folder("OUT_DIR").join("libraries.rs"),
        table(&tools.join("lib"))?,
    )
}
