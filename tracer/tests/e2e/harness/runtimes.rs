//! Language runtimes, and the ordinary user who runs them.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{Cmd, SONDE, program, repository};

/// The uid and gid of `nobody`.
pub const USER: u32 = 65534;
pub const DOTNET_VERSIONS: [u32; 3] = xtask::dotnet::VERSIONS;

/// The prefix of a conda-forge environment that holds `packages`, such as `"python=3.9 flask"`.
#[track_caller]
pub fn conda(packages: &str) -> PathBuf {
    xtask::conda::prefix(packages).unwrap()
}

/// tests/workloads/NAME.cs on that version of .NET. A program that mentions
/// `Microsoft.AspNetCore` gets that framework too.
#[track_caller]
pub fn dotnet(version: u32, name: &str) -> Cmd {
    let source = repository(&format!("tracer/tests/workloads/{name}.cs"));
    let dll = xtask::dotnet::compile(&source).unwrap();
    let host = xtask::dotnet::host(version).unwrap();
    program(host.display()).arg(dll.display())
}

/// An empty folder that belongs to [`USER`].
pub fn user_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    std::os::unix::fs::chown(folder.path(), Some(USER), Some(USER)).unwrap();
    folder
}

/// `word`, or if it is a file of the checkout or the build, the path of a copy for [`USER`].
pub(super) fn reachable(word: &str) -> String {
    let path = Path::new(word);
    let is_ours = path.starts_with(repository("")) || path.starts_with(env!("CARGO_TARGET_TMPDIR"));
    if word == SONDE || is_ours && path.is_file() {
        return xtask::cache::public_copy(path)
            .unwrap()
            .display()
            .to_string();
    }
    word.into()
}
