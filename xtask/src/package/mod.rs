//! Packing binaries that are built already: a .deb, an archive and an image.
//!
//! The same binaries and commit give the same bytes: files are sorted, belong to root, and have the
//! commit's time.

mod binary;
mod deb;
mod image;
mod notices;
mod tree;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

pub use self::binary::{Architecture, Binary};
pub use self::image::unpack_image;
use self::tree::Tree;
use crate::shell::{Run, repository};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Names the folder of packages that the end-to-end tests check, in place of their own.
pub const FOLDER_VARIABLE: &str = "SONDE_PACKAGES";
pub const IMAGE_FILE: &str = concat!("sonde-", env!("CARGO_PKG_VERSION"), ".oci.tar");
pub const CHECKSUMS_FILE: &str = "SHA256SUMS";

pub fn deb_file(architecture: Architecture) -> String {
    format!("sonde_{VERSION}_{}.deb", architecture.debian_name())
}

/// The static binary's archive is this with `.tar.gz`, and holds a folder of this name.
pub fn static_name(architecture: Architecture) -> String {
    format!("sonde-{VERSION}-{}-static", architecture.debian_name())
}

pub struct Packer {
    folder: PathBuf,
    /// gzip's.
    level: u8,
    /// Seconds since 1970.
    time: u64,
    maintainer: String,
}

impl Packer {
    /// It writes in `folder`, and compresses at gzip's `level`.
    pub fn new(folder: &Path, level: u8) -> Result<Self> {
        let last_commit = |format: &str| {
            let mut git = Command::new("git");
            git.args(["-c", "safe.directory=*", "log", "-1", format]);
            anyhow::Ok(git.current_dir(repository()).read()?.trim().to_owned())
        };
        let variable = std::env::var;
        let time = variable("SOURCE_DATE_EPOCH").or_else(|_| last_commit("--format=%ct"));
        let maintainer = match (variable("DEBFULLNAME"), variable("DEBEMAIL")) {
            (Ok(name), Ok(address)) => Ok(format!("{name} <{address}>")),
            _ => last_commit("--format=%an <%ae>"),
        };
        fs::create_dir_all(folder)?;
        Ok(Self {
            folder: folder.canonicalize()?,
            level,
            time: time.context("set SOURCE_DATE_EPOCH")?.parse()?,
            maintainer: maintainer.context("set DEBFULLNAME and DEBEMAIL")?,
        })
    }

    /// A static binary gets an archive. Each other gets a .deb and a platform in the image.
    pub fn pack(&self, binaries: &[Binary]) -> Result<()> {
        let (statics, dynamics): (Vec<_>, Vec<_>) = binaries.iter().partition(|it| it.is_static());
        let runnable = binaries.iter().find(|it| it.architecture.is_native());
        let runnable = runnable.context("one binary must run here, to write the man pages")?;
        for binary in statics {
            self.static_archive(binary)?;
        }
        for binary in &dynamics {
            self.deb(binary, &runnable.path)?;
        }
        if !dynamics.is_empty() {
            self.image(&dynamics)?;
        }
        self.checksums()
    }

    fn static_archive(&self, binary: &Binary) -> Result<()> {
        let (tree, name) = (Tree::new()?, static_name(binary.architecture));
        binary.strip_to(&tree.place(format!("{name}/sonde"))?)?;
        tree.write(format!("{name}/copyright"), notices::of(binary)?)?;
        notices::add_long_licences(&tree, &format!("{name}/common-licenses"))?;
        add_manual(&tree, &name)?;
        let archive = self.folder.join(format!("{name}.tar"));
        tree.archive(&archive, self.time)?;
        self.gzip().arg(archive).run()
    }

    fn checksums(&self) -> Result<()> {
        let mut lines = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if name.starts_with("sonde") {
                lines.push((name.clone(), sha256(&self.folder.join(name))?));
            }
        }
        lines.sort();
        let lines = lines.iter().map(|(name, sum)| format!("{sum}  {name}\n"));
        let file = self.folder.join(CHECKSUMS_FILE);
        Ok(fs::write(file, String::from_iter(lines))?)
    }

    fn gzip(&self) -> Command {
        let mut gzip = Command::new("gzip");
        gzip.args(["--no-name", "--force", &format!("-{}", self.level)]);
        gzip
    }

    fn date(&self, format: &str) -> Result<String> {
        let mut date = Command::new("date");
        date.args(["--utc", &format!("--date=@{}", self.time), format]);
        Ok(date.read()?.trim().into())
    }
}

/// The README and what it links to, so that its links work.
fn add_manual(tree: &Tree, folder: &str) -> Result<()> {
    for name in ["README.md", "docs", "examples", "packaging/kubernetes"] {
        tree.copy(format!("{folder}/{name}"), &repository().join(name))?;
    }
    Ok(())
}

fn sha256(file: &Path) -> Result<String> {
    let line = Command::new("sha256sum").arg(file).read()?;
    Ok(line.chars().take_while(char::is_ascii_hexdigit).collect())
}
