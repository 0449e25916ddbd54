//! The programs in tracer/tests/workloads: one C, C++, Go or Rust file each.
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
use std::process::Command;

use anyhow::Result;

use crate::shell::{Run, repository};

pub enum Compilers {
    Native,
    /// Debian's for arm64, and this rustc.
    Arm64(PathBuf),
}

#[derive(Hash)]
pub struct Build {
    pub name: String,
    source: PathBuf,
    flags: Vec<String>,
}

pub fn named(name: &str) -> Result<Option<Build>> {
    let stem = name.split('.').next().unwrap_or(name);
    let source = sources()?.find(|source| source.file_stem().is_some_and(|it| it == stem));
    let builds = source.map(|source| builds(&source)).transpose()?;
    Ok((builds.into_iter().flatten()).find(|build| build.name == name))
}

/// Every build of every workload.
pub fn all() -> Result<Vec<Build>> {
    let each: Result<Vec<_>> = sources()?.map(|source| builds(&source)).collect();
    Ok(each?.into_iter().flatten().collect())
}

impl Build {
    /// The program, which is kept under `scratch`.
    pub fn compiled(&self, scratch: &Path, compilers: &Compilers) -> Result<PathBuf> {
        let folder = scratch.join(format!("workloads/{:016x}", self.fingerprint()?));
        let binary = folder.join(&self.name);
        let done = folder.join(".done");
        if !done.exists() {
            fs::create_dir_all(&folder)?;
            let lock = File::create(folder.join(".lock"))?;
            lock.lock()?;
            if !done.exists() {
                let mut compiler = self.compiler(&binary, compilers);
                compiler.current_dir(&folder).read_quietly()?;
                File::create(done)?;
            }
        }
        Ok(binary)
    }

    /// Covers the flags, the source and the headers that it may include.
    fn fingerprint(&self) -> Result<u64> {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        for file in files()?.filter(|file| *file == self.source || extension(file) == "h") {
            fs::read(file)?.hash(&mut hasher);
        }
        Ok(hasher.finish())
    }

    fn compiler(&self, binary: &Path, compilers: &Compilers) -> Command {
        let mut command = compilers.of(extension(&self.source));
        command.arg("-o").arg(binary);
        // C wants libraries after the source, and Go wants flags before it.
        match extension(&self.source) {
            "go" => command.args(&self.flags).arg(&self.source),
            _ => command.arg(&self.source).args(&self.flags),
        };
        command
    }
}

impl Compilers {
    fn of(&self, extension: &str) -> Command {
        const CROSS: &str = "aarch64-linux-gnu-gcc";
        let mut command = Command::new(match (extension, self) {
            ("c", Self::Native) => Path::new("cc"),
            ("c", _) => CROSS.as_ref(),
            ("cpp", Self::Native) => "c++".as_ref(),
            ("cpp", _) => "aarch64-linux-gnu-g++".as_ref(),
            ("rs", Self::Native) => "rustc".as_ref(),
            ("rs", Self::Arm64(rustc)) => rustc,
            _ => "go".as_ref(),
        });
        match extension {
            "go" => command.arg("build"),
            "rs" => command.args(["--edition=2024", "-Copt-level=1"]),
            _ => command.args(["-O1", "-g", "-Wall", "-fno-omit-frame-pointer", "-pthread"]),
        };
        if let Self::Arm64(_) = self {
            match extension {
                "go" => command.envs([("GOARCH", "arm64"), ("CGO_ENABLED", "1"), ("CC", CROSS)]),
                "rs" => command.args([
                    "--target=aarch64-unknown-linux-gnu",
                    &format!("-Clinker={CROSS}"),
                ]),
                // As most distributions now do. <sys/sdt.h> serves every architecture.
                _ => command.args([
                    "-mbranch-protection=standard",
                    "-idirafter/usr/include/x86_64-linux-gnu",
                ]),
            };
        }
        command
    }
}

fn builds(source: &Path) -> Result<Vec<Build>> {
    let stem = source.file_stem().unwrap_or_default().to_string_lossy();
    let build = |name: String, flags: &str| Build {
        name,
        source: source.into(),
        flags: flags.split_whitespace().map(String::from).collect(),
    };
    let mut builds = vec![build(stem.to_string(), "")];
    let text = fs::read_to_string(source)?;
    let declarations = text
        .lines()
        .filter_map(|line| line.strip_prefix("// build")?.split_once(':'));
    for (variant, flags) in declarations {
        match variant.trim() {
            "" => builds[0] = build(stem.to_string(), flags),
            variant => builds.push(build(format!("{stem}.{variant}"), flags)),
        }
    }
    Ok(builds)
}

fn sources() -> Result<impl Iterator<Item = PathBuf>> {
    Ok(files()?.filter(|file| matches!(extension(file), "c" | "cpp" | "go" | "rs")))
}

fn files() -> Result<impl Iterator<Item = PathBuf>> {
    let entries = fs::read_dir(repository().join("tracer/tests/workloads"))?;
    let mut files = entries
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    files.sort();
    Ok(files.into_iter())
}

fn extension(file: &Path) -> &str {
    file.extension()
        .and_then(|text| text.to_str())
        .unwrap_or("")
}
