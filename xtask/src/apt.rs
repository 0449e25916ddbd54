//! Debian's archive, through the mirror that this machine's apt is configured with.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::shell::{Run, as_root};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Installs packages, and never removes one to make room.
pub fn install(names: &[&str]) -> Result<()> {
    // A third party's broken source must not stop us, and the install fails if Debian's is.
    if let Err(error) = apt_get(&[]).arg("update").run() {
        eprintln!("xtask: {error:#}");
    }
    let fits = |name: &&str| {
        let mut trial = Command::new("apt-get");
        trial.args(INSTALL).args(["--simulate", name]);
        trial.read_quietly().is_ok()
    };
    let (fitting, others): (Vec<&str>, Vec<&str>) = names.iter().copied().partition(fits);
    apt_get(&[]).args(INSTALL).args(fitting).run()?;
    if others.is_empty() {
        return Ok(());
    }
    // Where part of a program, such as qemu-utils, came from backports, the rest must match it.
    let backports = format!("{}-backports", release()?);
    let suite = Suite::new(&backports)?;
    apt_get(&suite.options()).arg("update").run()?;
    let outcome = apt_get(&suite.options())
        .args(INSTALL)
        .args(["--target-release", &backports])
        .args(others)
        .run();
    as_root("rm").arg("-r").arg(suite.state.path()).run()?;
    outcome
}

const INSTALL: [&str; 4] = ["install", "--yes", "--no-remove", "--no-install-recommends"];

fn apt_get(options: &[String]) -> Command {
    let mut command = as_root("env");
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet"]);
    command.args(["-oDPkg::Lock::Timeout=300"]).args(options);
    command
}

/// The codename of this machine's release.
pub fn release() -> Result<String> {
    Ok(archive()?.1)
}

/// The address of Debian's main archive, and the codename of this machine's release.
fn archive() -> Result<(String, String)> {
    let find = || -> Result<_> {
        let targets = Command::new("apt-get")
            .args(["indextargets", "--format", "$(REPO_URI) $(CODENAME)"])
            .args(["Label: Debian", "Identifier: Packages"])
            .read()?;
        let mut sources = targets.lines().filter_map(|line| line.split_once(' '));
        let main = sources.find(|(_, codename)| !codename.contains('-'));
        Ok(main.map(|(uri, codename)| (uri.to_owned(), codename.to_owned())))
    };
    if let Some(archive) = find()? {
        return Ok(archive);
    }
    // apt knows what a source is only once it has fetched its index.
    apt_get(&[]).arg("update").run()?;
    find()?.context("apt's sources do not include Debian's archive, where the guests' kernels are")
}

/// A Debian suite with package lists of its own, so that the machine's stay as they are.
pub struct Suite {
    state: TempDir,
    /// Where it is not this machine's.
    architecture: Option<&'static str>,
}

impl Suite {
    fn new(name: &str) -> Result<Self> {
        let (mirror, _) = archive()?;
        let state = TempDir::new()?;
        fs::create_dir_all(state.path().join("lists/partial"))?;
        let source = format!("deb [signed-by={KEYRING}] {mirror} {name} main\n");
        fs::write(state.path().join("suite.list"), source)?;
        Ok(Self {
            state,
            architecture: None,
        })
    }

    /// Fetches the suite's index. This and the other methods need no privileges.
    pub fn open(name: &str, architecture: &'static str) -> Result<Self> {
        let mut suite = Self::new(name)?;
        suite.architecture = Some(architecture);
        let mut update = suite.alone("apt-get");
        update.args(["update", "--error-on=any"]).read_quietly()?;
        Ok(suite)
    }

    pub fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let listing = self.alone("apt-cache").args(["depends", package]).read()?;
        let names = listing
            .lines()
            .filter_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(names.map(String::from).collect())
    }

    /// Puts a package's files under `folder`, without installing it.
    pub fn unpack(&self, package: &str, folder: &Path) -> Result<()> {
        let downloads = TempDir::new()?;
        let mut download = self.alone("apt-get");
        download.args(["download", package]).current_dir(&downloads);
        download.read_quietly()?;
        extract_all(downloads.path(), folder)
    }

    /// As [`Self::unpack`], with all that the packages depend on.
    pub fn unpack_with_dependencies(&self, packages: &[&str], folder: &Path) -> Result<()> {
        let downloads = TempDir::new()?;
        let mut download = self.alone("apt-get");
        download.args(INSTALL).arg("--download-only").args(packages);
        let archives = format!("-oDir::Cache::Archives={}", downloads.path().display());
        download.args([&archives, "-oDebug::NoLocking=1"]);
        download.read_quietly()?;
        extract_all(downloads.path(), folder)
    }

    /// An apt tool that sees this suite only, and no installed package.
    fn alone(&self, tool: &str) -> Command {
        let mut command = Command::new(tool);
        command.args(self.options()).args([
            "-oDir::Etc::SourceParts=/dev/null",
            "-oDir::State::status=/dev/null",
        ]);
        if let Some(name) = self.architecture {
            command.arg(format!("-oAPT::Architecture={name}"));
            command.arg(format!("-oAPT::Architectures={name}"));
        }
        command
    }

    fn options(&self) -> Vec<String> {
        let state = self.state.path().display();
        vec![
            format!("-oDir::Etc::SourceList={state}/suite.list"),
            format!("-oDir::State::Lists={state}/lists"),
            "-oDir::Cache::pkgcache=".into(),
            "-oDir::Cache::srcpkgcache=".into(),
            // apt's own download user may not enter our folders.
            "-oAPT::Sandbox::User=root".into(),
        ]
    }
}

fn extract_all(downloads: &Path, folder: &Path) -> Result<()> {
    // `dpkg-deb --extract` would replace a link such as /lib with a folder.
    let script = r#"for file in "$0"/*.deb; do
        dpkg-deb --fsys-tarfile "$file" | tar --extract --keep-directory-symlink --directory "$1"
    done"#;
    let mut extract = Command::new("bash");
    extract.args(["-e", "-o", "pipefail", "-c", script]);
    extract.arg(downloads).arg(folder).run()
}
