//! The packages and the Kubernetes manifests.
//!
//! By themselves these tests pack the binary under test. `cargo xtask dist` runs them on what it
//! has made, with the slow ones that are marked as ignored.

mod cluster;
mod deb;
mod node;
mod pods;
mod static_binary;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use xtask::package::{self, Architecture, Binary, Packer};

use crate::harness::*;

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(folder) = std::env::var_os(package::FOLDER_VARIABLE) {
        return folder.into();
    }
    let folder = fresh_folder("packages");
    let binary = Binary::inspect(SONDE.as_ref()).unwrap();
    Packer::new(&folder, 1).unwrap().pack(&[binary]).unwrap();
    folder
});

/// This machine's platform of the image: `rootfs` and `config.json`.
static IMAGE: LazyLock<PathBuf> = LazyLock::new(|| {
    package::unpack_image(&FOLDER, Architecture::NATIVE, &fresh_folder("image")).unwrap()
});

fn fresh_folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

fn packed(name: &str) -> String {
    FOLDER.join(name).display().to_string()
}

/// `sonde` makes the command that runs an installed sonde with these arguments.
#[track_caller]
fn runs_a_one_liner_and_a_tool(mut sonde: impl FnMut(&[&str]) -> Cmd) {
    let target = workload("getppid").args([50, 1]).spawn_held();
    let pid = target.pid().to_string();
    let one_liner = "t:syscalls:sys_enter_getppid /pid == $1/ { @calls = count(); }";
    let tracers = [
        sonde(&["-e", one_liner, &pid]),
        sonde(&["syscount", "--json", "--syscall", "getppid", "-p", &pid]),
    ];
    let [script, tool] = tracers.map(|tracer| tracer.dir("/").attach());
    target.resume();
    target.finish();
    script.interrupt().has("@calls: 50");
    tool.finish().matches(r"getppid.*\b50\}");
}

#[test]
fn the_checksums_match() {
    let check = program("sha256sum").args(["--check", package::CHECKSUMS_FILE]);
    check.dir(&*FOLDER).run().has(".deb: OK").has(".tar: OK");
}

#[test]
#[ignore = "cargo xtask dist runs it"]
fn cargo_installs_it_from_a_git_url() {
    let root = tempfile::tempdir().unwrap();
    let url = format!("--git=file://{}", repository("").display());
    // Cargo would take what it built from another commit for fresh.
    let build = fresh_folder("install");
    let mut cargo = program(env!("CARGO")).args(["install", "--debug", "--locked", &url, "sonde"]);
    cargo = cargo.arg("--root").arg(root.path().display());
    cargo = cargo.arg("--target-dir").arg(build.display());
    cargo.dir(root.path()).timeout(1800).run();
    let installed = root.path().join("bin/sonde");
    runs_a_one_liner_and_a_tool(|words| program(installed.display()).args(words));
    let libraries = program("ldd").arg(installed.display()).run();
    libraries.has("libc.so").lacks("libelf").lacks("libz");
    fs::remove_dir_all(build).unwrap();
}
