//! The Debian packages that each task needs. To add one, add a line to its list.

use std::process::Command;

use anyhow::Result;

use crate::apt;
use crate::shell::{Run, find_program};

pub struct Package {
    name: &'static str,
    /// A program whose presence will do, wherever it came from.
    program: Option<&'static str>,
}

const fn package(name: &'static str) -> Package {
    Package {
        name,
        program: None,
    }
}

const fn program(program: &'static str, name: &'static str) -> Package {
    Package {
        name,
        program: Some(program),
    }
}

pub const BUILD: &[Package] = &[
    program("cc", "gcc"),
    program("make", "make"),
    program("pkg-config", "pkg-config"),
    package("libc6-dev"),
    package("libelf-dev"),
    package("libzstd-dev"),
    package("zlib1g-dev"),
];

pub const TEST: &[Package] = &[
    program("bpftool", "bpftool"),
    program("c++", "g++"),
    program("chromium", "chromium"),
    program("curl", "curl"),
    program("openssl", "openssl"),
    program("debuginfod", "debuginfod"),
    program("runc", "runc"),
    program("skopeo", "skopeo"),
    program("umoci", "umoci"),
    program("man", "man-db"),
    package("ca-certificates"),
    program("strace", "strace"),
    program("go", "golang-go"),
    program("node", "nodejs"),
    program("npm", "npm"),
    program("nvim", "neovim"),
    program("objcopy", "binutils"),
    program("ip", "iproute2"),
    program("python3", "python3"),
    program("xz", "xz-utils"),
    package("libc6-dbg"),
    package("libfcgi-bin"),
    package("php-cli"),
    package("php-fpm"),
    package("php-twig"),
    package("puma"),
    package("ruby"),
    package("ruby-rack"),
    package("postgresql"),
    package("systemtap-sdt-dev"),
];

pub const PACK: &[Package] = &[
    program("git", "git"),
    program("readelf", "binutils"),
    package("ca-certificates"),
];

/// To check the packages, beyond the tests' own.
pub const DIST: &[Package] = &[
    program("fish", "fish"),
    program("lintian", "lintian"),
    program("systemd-analyze", "systemd"),
    program("zsh", "zsh"),
];

pub const FUZZ: &[Package] = &[package("libclang-rt-dev")];

pub const LAYOUTS: &[Package] = &[program("gdb", "gdb")];

pub const GUEST: &[Package] = &[
    package("busybox-static"),
    package("debian-archive-keyring"),
    program("cpio", "cpio"),
    program("depmod", "kmod"),
    program("qemu-system-x86_64", "qemu-system-x86"),
    program("xz", "xz-utils"),
];

pub const ARM64_BUILD: &[Package] = &[
    package("debian-archive-keyring"),
    package("gcc-aarch64-linux-gnu"),
    package("libc6-dev-arm64-cross"),
];

pub const ARM64_TEST: &[Package] = &[package("g++-aarch64-linux-gnu")];

pub const ARM64_GUEST: &[Package] = &[program("qemu-system-aarch64", "qemu-system-arm")];

/// These two are for arm64, so they are unpacked and never installed.
pub const ARM64_LIBRARIES: &[&str] = &["libelf-dev", "libstdc++6", "libzstd-dev"];

pub const ARM64_SYSTEM: &[&str] = &[
    "bash",
    "binutils",
    "busybox-static",
    "coreutils",
    "dash",
    "debuginfod",
    "grep",
    "iproute2",
    "kmod",
    "libc-bin",
    "curl",
    "libc6-dbg",
    "libstdc++6",
    "mount",
    "php-cli",
    "postgresql-15",
    "python3",
    "ruby",
    "sed",
    "strace",
    "util-linux",
    "xz-utils",
];

pub const BENCH: &[Package] = &[
    program("c++", "g++"),
    program("chromium", "chromium"),
    program("go", "golang-go"),
    program("strip", "binutils"),
    // It names the C library's frames where threads start.
    package("libc6-dbg"),
    package("postgresql"),
    package("ripgrep"),
];

/// Installs those that the machine lacks.
pub fn install(packages: &[Package]) -> Result<()> {
    let wanted = packages
        .iter()
        .filter(|package| package.program.and_then(find_program).is_none());
    let mut missing: Vec<_> = wanted.map(|package| package.name).collect();
    if missing.is_empty() {
        return Ok(());
    }
    if find_program("apt-get").is_none() {
        let names = missing.join(" ");
        eprintln!("xtask: no apt here; assuming that you have what Debian calls: {names}");
        return Ok(());
    }
    let statuses = Command::new("dpkg-query")
        .args(["--show", "--showformat=${Package} ${db:Status-Status}\n"])
        .read()?;
    let installed = statuses
        .lines()
        .filter_map(|line| line.strip_suffix(" installed"));
    for name in installed {
        missing.retain(|wanted| *wanted != name);
    }
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("xtask: installing {}", missing.join(" "));
    apt::install(&missing)
}
