//! Building for arm64 on another kind of machine.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use xtask::{cache, conda};

use crate::apt::Suite;
use crate::shell::{Run, repository};
use crate::{cargo, packages};

pub const TARGET: &str = "aarch64-unknown-linux-gnu";
const LIBRARY_FOLDER: &str = "usr/lib/aarch64-linux-gnu";
/// For a machine whose own Rust has no library for [`TARGET`].
const CONDA_RUST: &str = "rust=1.94.0 rust-std-aarch64-unknown-linux-gnu=1.94.0";

/// As [`cargo::command`], for arm64. [`cargo::built_by`] runs it.
pub fn cargo(args: &[&str]) -> Result<Command> {
    packages::install(packages::BUILD)?;
    packages::install(packages::ARM64_BUILD)?;
    let libraries = libraries()?.join(LIBRARY_FOLDER);
    let mut build = cargo::command(args);
    build
        .env("CARGO_BUILD_TARGET", TARGET)
        .env("CARGO_TARGET_DIR", build_folder())
        .env("RUSTC", rustc()?)
        .env(
            "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
            "aarch64-linux-gnu-gcc",
        )
        .env("LIBBPF_SYS_LIBRARY_PATH", libraries);
    Ok(build)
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

/// A folder that stands for `/`, with the libraries that sonde is linked with and loads.
pub fn libraries() -> Result<PathBuf> {
    unpacked(packages::ARM64_LIBRARIES)
}

/// The same with a guest's programs.
pub fn system() -> Result<PathBuf> {
    unpacked(packages::ARM64_SYSTEM)
}

/// These arm64 packages of this machine's release of Debian, and all that they depend on.
fn unpacked(names: &[&str]) -> Result<PathBuf> {
    let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(names);
    let name = format!("debian-arm64-{:08x}", digest as u32);
    cache::folder(&name, |root| {
        eprintln!("xtask: fetching Debian for arm64");
        for name in ["bin", "sbin", "lib"] {
            fs::create_dir_all(root.join("usr").join(name))?;
            symlink(format!("usr/{name}"), root.join(name))?;
        }
        let suite = Suite::open(&crate::apt::release()?, "arm64")?;
        suite.unpack_with_dependencies(names, root)?;
        // The linker must take the cross compiler's C library, whose script has paths that exist.
        for name in ["libc.a", "libc.so", "libm.a", "libm.so"] {
            let _ = fs::remove_file(root.join(LIBRARY_FOLDER).join(name));
        }
        Ok(())
    })
}
