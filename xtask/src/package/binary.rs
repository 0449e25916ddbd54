//! A binary to pack, and what it needs of a system.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::shell::Run;

/// Ends the names of the cross compiler's libraries, which are installed on this machine.
const CROSS: &str = "-cross";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Arm64,
}

impl Architecture {
    pub const NATIVE: Self = match cfg!(target_arch = "aarch64") {
        true => Self::Arm64,
        false => Self::X86_64,
    };

    pub fn is_native(self) -> bool {
        self == Self::NATIVE
    }

    /// Images use these names too.
    pub fn debian_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    pub(super) fn gnu_name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64-linux-gnu",
            Self::Arm64 => "aarch64-linux-gnu",
        }
    }

    pub(super) fn rust_name(self) -> String {
        self.gnu_name().replace("-linux", "-unknown-linux")
    }
}

pub struct Binary {
    pub path: PathBuf,
    pub architecture: Architecture,
    /// The `/` of the Debian system whose libraries it was linked with.
    pub system: PathBuf,
    pub(super) loader: Option<String>,
    libraries: Vec<String>,
    /// The oldest that has all of its symbols.
    glibc: Option<Vec<u32>>,
}

impl Binary {
    pub fn inspect(path: &Path) -> Result<Self> {
        let mut readelf = Command::new("readelf");
        readelf.args(["--file-header", "--segments", "--dynamic", "--version-info"]);
        let text = readelf.arg(path).env("LC_ALL", "C").read()?;
        let words_after = |mark| {
            let rests = text.split(mark).skip(1);
            rests.filter_map(|rest| rest.trim_start().split([']', ' ', '\n']).next())
        };
        let architecture = match words_after("Machine:").next() {
            Some("AArch64") => Architecture::Arm64,
            _ if text.contains("X86-64") => Architecture::X86_64,
            _ => bail!("{} is for neither x86-64 nor arm64", path.display()),
        };
        let numbers = |version: &str| version.split('.').map(|it| it.parse().ok()).collect();
        Ok(Self {
            path: path.canonicalize()?,
            architecture,
            system: "/".into(),
            loader: words_after("interpreter:").next().map(String::from),
            libraries: words_after("Shared library: [").map(String::from).collect(),
            glibc: words_after("Name: GLIBC_").filter_map(numbers).max(),
        })
    }

    pub fn is_static(&self) -> bool {
        self.loader.is_none()
    }

    pub fn strip_to(&self, file: &Path) -> Result<()> {
        let mut strip = Command::new(format!("{}-strip", self.architecture.gnu_name()));
        strip.args(["--remove-section=.comment", "-o"]).arg(file);
        strip.arg(&self.path).run()
    }

    /// Debian's packages of the C libraries that are inside it.
    pub(super) fn linked_packages(&self) -> Result<Vec<&'static str>> {
        let mut packages = vec!["libelf-dev", "zlib1g-dev"];
        let libelf = format!("usr/lib/{}/libelf.a", self.architecture.gnu_name());
        let libelf = std::fs::read(self.system.join(libelf))?;
        if libelf.windows(6).any(|text| text == b"ZSTD_d") {
            packages.push("libzstd-dev");
        }
        if self.is_static() {
            packages.extend(match self.architecture.is_native() {
                true => ["libc6", "libgcc-s1"],
                false => ["libc6-arm64-cross", "libgcc-s1-arm64-cross"],
            });
        }
        Ok(packages)
    }

    /// A .deb's `Depends`.
    pub(super) fn depends(&self) -> Result<String> {
        let glibc = self.glibc.as_ref().context("it needs no glibc")?;
        let glibc = Vec::from_iter(glibc.iter().map(u32::to_string)).join(".");
        let mut packages = format!("libc6 (>= {glibc})");
        for library in &self.libraries {
            match library.as_str() {
                "libc.so.6" | "libm.so.6" => {}
                "libgcc_s.so.1" => packages += ", libgcc-s1",
                loader if loader.starts_with("ld-linux") => {}
                other => bail!("sonde now needs {other}: say which package has it"),
            }
        }
        Ok(packages)
    }

    pub(super) fn system_of(&self, package: &str) -> &Path {
        match package.ends_with(CROSS) {
            true => Path::new("/"),
            false => &self.system,
        }
    }

    /// The source of one of its system's packages, as `NAME (= VERSION)`.
    pub(super) fn source_of(&self, package: &str) -> Result<String> {
        if self.system_of(package) == Path::new("/") {
            let format = "--showformat=${source:Package} (= ${source:Version})";
            let package = match package.ends_with(CROSS) {
                true => package.into(),
                false => format!("{package}:{}", self.architecture.debian_name()),
            };
            let mut query = Command::new("dpkg-query");
            return query.args(["--show", format, &package]).read();
        }
        // That system is only unpacked, so dpkg knows nothing of it.
        let file = format!("usr/share/doc/{package}/changelog.Debian.gz");
        let changes = Command::new("zcat").arg(self.system.join(file)).read()?;
        let (source, _) = changes.split_once(')').context("an odd changelog")?;
        Ok(source.replace('(', "(= ") + ")")
    }
}
