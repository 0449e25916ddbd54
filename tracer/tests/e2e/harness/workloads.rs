//! The programs in tests/workloads: one C, C++, Go or Rust file each, compiled on first use.
//!
//! Comments in a file give the compiler more flags, and declare further builds of it:
//!
//! ```c
//! // build: -O2 -fomit-frame-pointer
//! // build stripped: -O2 -s
//! // build so: -shared -fPIC
//! ```
//!
//! Since every build is declared there, `cargo xtask test` makes them all before a guest boots.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use super::{Cmd, program, repository};

/// The path of a compiled workload: `deep` for deep.c, `deep.stripped` for its build of that
/// name. The name is also the file's, and so the `comm` of the process, cut to 15 bytes.
#[track_caller]
pub fn workload_path(name: &str) -> String {
    let stem = name.split('.').next().unwrap();
    let source = sources().find(|source| source.file_stem().unwrap() == stem);
    let builds = source.map(|source| builds(&source)).unwrap_or_default();
    match builds.into_iter().find(|build| build.name == name) {
        Some(build) => build.compiled().display().to_string(),
        None => panic!("tests/workloads declares no {name:?}"),
    }
}

/// The name of every build of every workload.
pub fn all_workloads() -> Vec<String> {
    let builds = sources().flat_map(|source| builds(&source));
    builds.map(|build| build.name).collect()
}

#[derive(Hash)]
struct Build {
    name: String,
    source: PathBuf,
    flags: Vec<String>,
}

impl Build {
    fn compiled(&self) -> PathBuf {
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("workloads");
        let folder = cache.join(format!("{:016x}", self.fingerprint()));
        let binary = folder.join(&self.name);
        let done = folder.join(".done");
        if !done.exists() {
            fs::create_dir_all(&folder).unwrap();
            let lock = File::create(folder.join(".lock")).unwrap();
            lock.lock().unwrap();
            if !done.exists() {
                self.compiler(&binary).dir(&folder).timeout(300).run();
                File::create(done).unwrap();
            }
        }
        binary
    }

    /// Covers the flags, the source and the headers that it may include.
    fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        for file in files().filter(|file| *file == self.source || extension(file) == "h") {
            fs::read(file).unwrap().hash(&mut hasher);
        }
        hasher.finish()
    }

    fn compiler(&self, binary: &Path) -> Cmd {
        const C_FLAGS: [&str; 5] = ["-O1", "-g", "-Wall", "-fno-omit-frame-pointer", "-pthread"];
        let (source, binary) = (self.source.display(), binary.display());
        // C wants libraries after the source, and Go wants flags before it.
        let compiler = match extension(&self.source) {
            "c" => program("cc").args(C_FLAGS).arg(source).args(&self.flags),
            "cpp" => program("c++").args(C_FLAGS).arg(source).args(&self.flags),
            "rs" => program("rustc")
                .args(["--edition=2024", "-Copt-level=1"])
                .arg(source)
                .args(&self.flags),
            _ => {
                let go = program("go").args(["build", "-o"]).arg(binary);
                return go.args(&self.flags).arg(source);
            }
        };
        compiler.arg("-o").arg(binary)
    }
}

fn builds(source: &Path) -> Vec<Build> {
    let stem = source.file_stem().unwrap().to_str().unwrap();
    let build = |name: String, flags: &str| Build {
        name,
        source: source.into(),
        flags: flags.split_whitespace().map(String::from).collect(),
    };
    let mut builds = vec![build(stem.into(), "")];
    let text = fs::read_to_string(source).unwrap();
    let declarations = text
        .lines()
        .filter_map(|line| line.strip_prefix("// build")?.split_once(':'));
    for (variant, flags) in declarations {
        match variant.trim() {
            "" => builds[0] = build(stem.into(), flags),
            variant => builds.push(build(format!("{stem}.{variant}"), flags)),
        }
    }
    builds
}

fn sources() -> impl Iterator<Item = PathBuf> {
    files().filter(|file| matches!(extension(file), "c" | "cpp" | "go" | "rs"))
}

fn files() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(repository("tracer/tests/workloads")).unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files.into_iter()
}

fn extension(file: &Path) -> &str {
    file.extension()
        .and_then(|text| text.to_str())
        .unwrap_or("")
}
