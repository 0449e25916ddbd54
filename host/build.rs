//! Has libelf and zlib linked statically, where the machine has their archives.
//!
//! libbpf-sys can do that too, but must be told their folder by a variable, which `cargo install`
//! does not set. Here it asks for `-lelf -lz`, and the linker finds our stand-ins first.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

/// Folders to look in before the linker's own.
const FOLDERS: &str = "LIBBPF_SYS_LIBRARY_PATH";

fn find(name: &str) -> Option<PathBuf> {
    let folders = env::var_os(FOLDERS).unwrap_or_default();
    let linker = env::var_os("RUSTC_LINKER").unwrap_or("cc".into());
    let question = format!("-print-file-name={name}");
    let answer = Command::new(linker).arg(question).output().ok();
    let usual = answer.map(|it| String::from_utf8_lossy(&it.stdout).trim().into());
    let given = env::split_paths(&folders).map(|folder| folder.join(name));
    let mut places = given.chain(usual);
    places.find(|path| path.is_absolute() && path.is_file())
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-env-changed={FOLDERS}");
    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    let (Some(elf), Some(zlib)) = (find("libelf.a"), find("libz.a")) else {
        return Ok(());
    };
    // Newer versions of libelf need zstd.
    let archives = [elf, zlib].into_iter().chain(find("libzstd.a"));
    let quoted = archives.map(|path| format!("\"{}\" ", path.display()));
    let script = format!("GROUP ( {})\n", String::from_iter(quoted));
    for name in ["libelf.a", "libz.a"] {
        fs::write(folder.join(name), &script)?;
    }
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-search=native={}", folder.display());
    Ok(())
}
