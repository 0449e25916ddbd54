//! Embeds the packaged tools, so that adding one is adding its file, and orders the code.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

/// A Rust expression for the name and text of each script in some folders.
fn table(folders: &[PathBuf]) -> io::Result<String> {
    let mut rows = Vec::new();
    let listings: io::Result<Vec<_>> = folders.iter().map(fs::read_dir).collect();
    for entry in listings?.into_iter().flatten() {
        let path = entry?.path();
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        if let Some(name) = file.strip_suffix(".bt") {
            rows.push(format!("({name:?}, include_str!({path:?})),\n"));
        }
    }
    rows.sort();
    Ok(format!("&[\n{}]", rows.concat()))
}

fn folder(variable: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_default().into()
}

/// Keeps the functions that common commands run together, so that few pages are mapped for them.
/// A line of the list that matches nothing does no harm.
fn order_code() -> io::Result<()> {
    const LIST: &str = "startup-order.txt";
    println!("cargo::rerun-if-changed={LIST}");
    let list = fs::read_to_string(LIST)?;
    let patterns = list.lines().filter(|line| !line.starts_with('#'));
    let sections: String = patterns
        .map(|name| format!("*(.text.{name} .text.unlikely.{name})\n"))
        .collect();
    let script = folder("OUT_DIR").join("startup-order.ld");
    let text = format!("SECTIONS {{ .text.ordered : {{\n{sections}}} }} INSERT BEFORE .text;\n");
    fs::write(&script, text)?;
    let argument = format!("-T{}", script.display());
    if links_with(&argument)? {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    Ok(())
}

/// lld and GNU ld take such a script, but gold and mold do not.
fn links_with(argument: &str) -> io::Result<bool> {
    let source = folder("OUT_DIR").join("trial.rs");
    fs::write(&source, "fn main() {}")?;
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let flags = variable("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let mut rustc = Command::new(folder("RUSTC"));
    rustc.arg(source).arg("--out-dir").arg(folder("OUT_DIR"));
    rustc.args(variable("TARGET").map(|target| format!("--target={target}")));
    rustc.args(variable("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(flags.split_terminator('\x1f'));
    let trial = rustc.arg(format!("-Clink-arg={argument}")).output()?;
    Ok(trial.status.success())
}

fn main() -> io::Result<()> {
    if env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        order_code()?;
    }
    let tools = folder("CARGO_MANIFEST_DIR").with_file_name("probes/tools");
    println!("cargo::rerun-if-changed={}", tools.display());
    let shared = tools.join("lib");
    let libraries = [shared.join(folder("CARGO_CFG_TARGET_ARCH")), shared];
    fs::write(folder("OUT_DIR").join("tools.rs"), table(&[tools])?)?;
    fs::write(folder("OUT_DIR").join("libraries.rs"), table(&libraries)?)
}
