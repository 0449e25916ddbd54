//! `cargo xtask dist`: builds sonde, packs it, and checks the packages.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use xtask::package::{self, Architecture, Binary, Packer};

use crate::guest::{Guest, Kernel, Processor};
use crate::shell::{self, Run, repository};
use crate::{arm64, cargo, packages};

const LARGEST_BINARY: u64 = 25_000_000;
const GUEST_LIMIT: Duration = Duration::from_secs(20 * 60);

#[derive(clap::Args)]
pub struct Options {
    /// Pack this binary and build none. Repeat it for a static one, and for arm64's
    #[arg(long, value_name = "FILE")]
    sonde: Vec<PathBuf>,
    /// Build for this machine only
    #[arg(long, conflicts_with = "sonde")]
    no_arm64: bool,
    /// Leave the packages unchecked
    #[arg(long)]
    no_checks: bool,
}

pub fn run(options: &Options) -> Result<()> {
    packages::install(packages::BUILD)?;
    packages::install(packages::PACK)?;
    let files = match &options.sonde[..] {
        [] => build_all(options)?,
        given => given.to_vec(),
    };
    let binaries = files.iter().map(|file| inspect(file));
    let binaries = binaries.collect::<Result<Vec<_>>>()?;
    let folder = repository().join("target/dist");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    Packer::new(&folder, 9)?.pack(&binaries)?;
    Command::new("ls").arg("-l").arg(&folder).run()?;
    if options.no_checks {
        return Ok(());
    }
    check_here(&folder, &binaries)?;
    check_service(&folder)?;
    check_on_arm64(&folder, &binaries)
}

fn inspect(file: &Path) -> Result<Binary> {
    let mut binary = Binary::inspect(file)?;
    if !binary.architecture.is_native() {
        packages::install(packages::ARM64_BUILD)?;
        binary.system = arm64::libraries()?;
    }
    Ok(binary)
}

/// Most of a build is one thread's work, so the architectures go side by side.
fn build_all(options: &Options) -> Result<Vec<PathBuf>> {
    let native = || build(|args| Ok(cargo::command(args)));
    if options.no_arm64 {
        return native();
    }
    std::thread::scope(|scope| {
        let (other, native) = (scope.spawn(|| build(arm64::cargo)), native());
        let other = other
            .join()
            .map_err(|_| anyhow!("the arm64 build panicked"))?;
        Ok([native?, other?].concat())
    })
}

/// The usual binary and the static one. Only the last crate is compiled twice.
fn build(cargo: impl Fn(&[&str]) -> Result<Command>) -> Result<Vec<PathBuf>> {
    let usual = || cargo::built_by(&mut cargo(&["build", "--release", "--locked"])?, "sonde");
    let path = usual()?;
    let again = ["rustc", "--release", "--package=sonde", "--bin=sonde"];
    let flags = ["--", "-Ctarget-feature=+crt-static"];
    cargo(&again)?.args(flags).run()?;
    let static_path = path.with_file_name("sonde-static");
    fs::copy(&path, &static_path)?;
    // Cargo has kept the usual one, and this puts it back.
    let files = vec![usual()?, static_path];
    for (file, is_static) in files.iter().zip([false, true]) {
        let (name, size) = (file.display(), fs::metadata(file)?.len());
        eprintln!("xtask: {name} has {size} bytes");
        ensure!(size < LARGEST_BINARY, "the limit is {LARGEST_BINARY}");
        let is_right = Binary::inspect(file)?.is_static() == is_static;
        ensure!(is_right, "{name} is linked the wrong way");
    }
    Ok(files)
}

/// The end-to-end tests of packages, with their slow ones, on what is in `folder`.
fn check_here(folder: &Path, binaries: &[Binary]) -> Result<()> {
    packages::install(packages::TEST)?;
    packages::install(packages::DIST)?;
    let e2e = cargo::executable(&["test", "--test", "e2e", "--no-run"], "e2e")?;
    // Before any test runs as root, so that the build folder stays the user's.
    Command::new(&e2e).arg("every_workload_compiles").run()?;
    let mut test = shell::as_root("env");
    test.arg(format!("{}={}", package::FOLDER_VARIABLE, folder.display()));
    test.arg(e2e).args(["packages::", "--include-ignored"]);
    let has = |is_static| {
        let mut native = binaries.iter().filter(|it| it.architecture.is_native());
        native.any(|binary| binary.is_static() == is_static)
    };
    ensure!(has(false), "the checks need the usual binary too");
    if !has(true) {
        eprintln!("xtask: no static binary was given, so its tests are skipped");
        test.args(["--skip", "static_binary::"]);
    }
    test.current_dir(repository().join("tracer")).run()
}

/// On Debian's own kernel, and in a guest because the service profiles the whole machine.
fn check_service(folder: &Path) -> Result<()> {
    let deb = folder.join(package::deb_file(Architecture::X86_64));
    let deb = shell::join([deb.to_string_lossy()]);
    let script = format!("deb={deb}\n{}", include_str!("service.sh"));
    in_guest(Processor::X86_64, &script)
}

fn in_guest(processor: Processor, script: &str) -> Result<()> {
    let guest = Guest::prepare(Kernel::Linux6_12, processor)?;
    let status = guest.run(script, GUEST_LIMIT, &mut std::io::stderr())?;
    ensure!(status == 0, "a package failed in the {processor:?} guest");
    Ok(())
}

/// Runs a one-liner and a tool from each of arm64's packages, in a guest.
fn check_on_arm64(folder: &Path, binaries: &[Binary]) -> Result<()> {
    let others = Vec::from_iter(binaries.iter().filter(|it| !it.architecture.is_native()));
    if others.is_empty() {
        return Ok(());
    }
    let unpacked = tempfile::tempdir_in(repository().join("target"))?;
    let (root, arm64) = (unpacked.path(), Architecture::Arm64);
    for binary in others {
        if binary.is_static() {
            let name = package::static_name(arm64);
            let archive = folder.join(format!("{name}.tar.gz"));
            let mut extract = Command::new("tar");
            extract.arg("-xf").arg(archive).current_dir(root).run()?;
            fs::rename(root.join(name), root.join("static"))?;
        } else {
            let deb = folder.join(package::deb_file(arm64));
            let mut extract = Command::new("dpkg-deb");
            extract.arg("-x").args([deb, root.join("deb")]).run()?;
            package::unpack_image(folder, arm64, root)?;
        }
    }
    let root = shell::join([root.to_string_lossy()]);
    let script = format!("unpacked={root}\n{}", include_str!("arm64.sh"));
    in_guest(Processor::Arm64, &script)
}
