//! Building for arm64 on another kind of machine.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use xtask::{cache, conda};

use crate::apt::Suite;
use crate::shell::{Run, repository};
use crate::{cargo, packages};

pub const TARGET: &str = "aarch64-unknown-linux-gnu";
/// For a machine whose own Rust has no library for [`TARGET`].
const CONDA_RUST: &str = "rust=1.94.0 rust-std-aarch64-unknown-linux-gnu=1.94.0";

/// Runs a cargo build for arm64, and returns the path of the executable that it made for `target`.
/// `args` are cargo's, such as `["build", "--release"]`, and `rustflags` rustc's.
pub fn executable(args: &[&str], rustflags: &[&str], target: &str) -> Result<PathBuf> {
    packages::install(packages::BUILD)?;
    packages::install(packages::ARM64_BUILD)?;
    let libraries = system()?.join("usr/lib/aarch64-linux-gnu");
    let setting = |name| format!("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_{name}");
    let mut build = cargo::command(args);
    build
        .args(["--target", TARGET, "--target-dir"])
        .arg(build_folder())
        .env("RUSTC", rustc()?)
        .env(setting("LINKER"), "aarch64-linux-gnu-gcc")
        .env(setting("RUSTFLAGS"), rustflags.join(" "))
        .env("LIBBPF_SYS_LIBRARY_PATH", libraries);
    cargo::built_by(&mut build, target)
}

/// Apart from the native one, since the compiler may be another version.
pub fn build_folder() -> PathBuf {
    repository().join("target/arm64")
}

/// A compiler that has the library for [`TARGET`].
pub fn rustc() -> Result<PathBuf> {
    let library = Command::new("rustc")
        .args(["--print=target-libdir", "--target", TARGET])
        .read()?;
    if fs::exists(library.trim())? {
        return Ok("rustc".into());
    }
    Ok(conda::prefix(CONDA_RUST)?.join("bin/rustc"))
}

/// This machine's release of Debian for arm64, unpacked: libraries to link, and a guest's programs.
pub fn system() -> Result<PathBuf> {
    let name = format!("debian-arm64-{}", packages::ARM64_SYSTEM.len());
    cache::folder(&name, |root| {
        eprintln!("xtask: fetching Debian for arm64");
        for name in ["bin", "sbin", "lib"] {
            fs::create_dir_all(root.join("usr").join(name))?;
            symlink(format!("usr/{name}"), root.join(name))?;
        }
        let suite = Suite::open(&crate::apt::release()?, "arm64")?;
        suite.unpack_with_dependencies(packages::ARM64_SYSTEM, root)
    })
}
