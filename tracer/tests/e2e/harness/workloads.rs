//! The programs in tests/workloads, compiled on first use. [`xtask::workloads`] says how.

use std::path::Path;

use xtask::workloads::{self, Compilers};

/// The path of a compiled workload: `deep` for deep.c, `deep.stripped` for its build of that
/// name. The name is also the file's, and so the `comm` of the process, cut to 15 bytes.
#[track_caller]
pub fn workload_path(name: &str) -> String {
    let Some(build) = workloads::named(name).unwrap() else {
        panic!("tests/workloads declares no {name:?}");
    };
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let binary = build.compiled(scratch, &Compilers::Native).unwrap();
    binary.display().to_string()
}

/// The name of every build of every workload.
pub fn all_workloads() -> Vec<String> {
    let builds = workloads::all().unwrap().into_iter();
    builds.map(|build| build.name).collect()
}
