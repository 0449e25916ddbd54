//! A guest's kernel, fetched once into the user's cache, and the initramfs that boots it.

use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;
use tempfile::TempDir;

use super::Processor;
use crate::apt::Suite;
use crate::shell::{Run, search_path};

/// What the guest needs to reach this machine's files and its scratch disk.
const BOOT_MODULES: [&str; 5] = ["virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "overlay"];
/// Other drivers are most of a kernel's size, and are for hardware that a guest lacks.
const DRIVERS_KEPT: [&str; 3] = ["block", "md", "virtio"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Kernel {
    #[value(name = "5.10")]
    Linux5_10,
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
    Newest,
}

impl Kernel {
    fn suite(self) -> &'static str {
        match self {
            Self::Linux5_10 => "bullseye",
            Self::Linux6_1 => "bookworm",
            Self::Linux6_12 => "trixie",
            Self::Newest => "trixie-backports",
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// A folder with `vmlinuz`, `lib/modules/RELEASE` and a `release` file.
pub struct Image {
    folder: PathBuf,
    release: String,
}

impl Image {
    pub fn cached(kernel: Kernel, processor: Processor) -> Result<Self> {
        let cache = std::env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".cache")))
            .context("no home folder to keep the guests' kernels in")?
            .join("sonde/kernels");
        fs::create_dir_all(&cache)?;
        let name = processor.name_of(kernel);
        let lock = File::create(cache.join(format!("{name}.lock")))?;
        lock.lock()?;
        let folder = cache.join(&name);
        if !folder.exists() {
            eprintln!("xtask: fetching the {name} kernel");
            let unfinished = TempDir::new_in(&cache)?;
            fetch(kernel, processor, unfinished.path())
                .with_context(|| format!("cannot fetch the {name} kernel"))?;
            fs::rename(unfinished.keep(), &folder)?;
        }
        let release = fs::read_to_string(folder.join("release"))?;
        Ok(Self { folder, release })
    }

    pub fn kernel(&self) -> PathBuf {
        self.folder.join("vmlinuz")
    }

    /// `system` is the folder that stands for `/` where the guest's programs are.
    pub fn write_initramfs(&self, archive: &Path, system: &Path) -> Result<()> {
        let staging = TempDir::new()?;
        let path = |name: &str| staging.path().join(name);
        fs::copy(system.join("bin/busybox"), path("busybox"))?;
        fs::write(path("system"), system.to_string_lossy().as_bytes())?;
        fs::write(path("init"), include_str!("init.sh"))?;
        fs::set_permissions(path("init"), fs::Permissions::from_mode(0o755))?;
        let modules = self.folder.join("lib/modules").join(&self.release);
        fs::write(path("modules-folder"), modules.to_string_lossy().as_bytes())?;

        let plan = module_tool("modprobe")
            .args(["--show-depends", "--ignore-install", "--all"])
            .args(["--set-version", &self.release, "--dirname"])
            .arg(&self.folder)
            .args(BOOT_MODULES)
            .read()?;
        let mut order = String::new();
        for line in plan.lines().filter_map(|line| line.strip_prefix("insmod ")) {
            let module = Path::new(line.trim());
            let name = module.file_prefix().unwrap_or_default().to_string_lossy();
            if let Ok(file) = File::create_new(path(&name)) {
                let mut unpack = Command::new("xz");
                unpack.args(["--decompress", "--force", "--stdout"]);
                unpack.arg(module).stdout(file).read()?;
                order += &format!("{name}\n");
            }
        }
        fs::write(path("load-order"), order)?;

        Command::new("sh")
            .args(["-c", "ls | cpio --create --format=newc --quiet"])
            .current_dir(&staging)
            .stdout(File::create(archive)?)
            .read()?;
        Ok(())
    }
}

fn fetch(kernel: Kernel, processor: Processor, folder: &Path) -> Result<()> {
    let suite = Suite::open(kernel.suite(), processor.debian_name())?;
    let latest = format!("linux-image-{}", processor.debian_name());
    let dependencies = suite.dependencies(&latest)?;
    let release = dependencies
        .iter()
        .find_map(|name| name.strip_prefix("linux-image-"))
        .with_context(|| format!("{latest} names no kernel"))?;
    let main = format!("linux-image-{release}");
    // Newer kernels come in several packages, each named after the release.
    let mut parts = suite.dependencies(&main)?;
    parts.retain(|name| name.ends_with(release));
    for package in parts.iter().chain([&main]) {
        suite.unpack(package, folder)?;
    }

    if !folder.join("lib").exists() {
        fs::rename(folder.join("usr/lib"), folder.join("lib"))?;
    }
    let modules = folder.join("lib/modules").join(release);
    let image = [
        folder.join(format!("boot/vmlinuz-{release}")),
        modules.join("vmlinuz"),
    ];
    let image = image.iter().find(|path| path.is_file());
    fs::copy(image.context("no vmlinuz")?, folder.join("vmlinuz"))?;

    fs::remove_dir_all(modules.join("kernel/sound"))?;
    for drivers in fs::read_dir(modules.join("kernel/drivers"))? {
        let drivers = drivers?.path();
        if drivers.is_dir() && !DRIVERS_KEPT.iter().any(|kept| drivers.ends_with(kept)) {
            fs::remove_dir_all(drivers)?;
        }
    }
    let mut index = module_tool("depmod");
    index.arg("--basedir").arg(folder).arg(release).run()?;
    Ok(fs::write(folder.join("release"), release)?)
}

fn module_tool(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env("PATH", search_path());
    command
}
