//! What differs between guests of the two architectures.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::Kernel;
use crate::{arm64, packages, shell};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Processor {
    X86_64,
    Arm64,
}

impl Processor {
    pub fn arm64_if(wanted: bool) -> Self {
        if wanted { Self::Arm64 } else { Self::X86_64 }
    }

    pub(super) fn debian_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    pub(super) fn name_of(self, kernel: Kernel) -> String {
        match self {
            Self::X86_64 => kernel.to_string(),
            Self::Arm64 => format!("{kernel}-arm64"),
        }
    }

    /// Gets the emulator and the guest's programs, and returns the folder that is their `/`.
    pub(super) fn install_system(self) -> Result<PathBuf> {
        match self {
            Self::X86_64 => Ok("/".into()),
            Self::Arm64 => packages::install(packages::ARM64_GUEST).and_then(|()| arm64::system()),
        }
    }

    pub(super) fn search_path(self) -> OsString {
        match self {
            Self::X86_64 => shell::search_path(),
            Self::Arm64 => "/usr/bin:/usr/sbin".into(),
        }
    }

    pub(super) fn emulator(self) -> Command {
        match self {
            Self::X86_64 => Command::new("qemu-system-x86_64"),
            Self::Arm64 => {
                let mut qemu = Command::new("qemu-system-aarch64");
                // Return addresses are signed, with a hash that is quick to emulate.
                qemu.args([
                    "-machine",
                    "virt",
                    "-cpu",
                    "max,pauth-impdef=on,sve=off,sme=off",
                ]);
                qemu
            }
        }
    }

    pub(super) fn console(self) -> &'static str {
        match self {
            Self::X86_64 => "ttyS0",
            Self::Arm64 => "ttyAMA0",
        }
    }
}
