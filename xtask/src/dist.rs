//! `cargo xtask dist`: builds sonde, packs it, and checks the packages.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use xtask::package::{Binary, Packer};

use crate::cargo;
use crate::shell::repository;

#[derive(clap::Args)]
pub struct Options {
    /// Pack this binary and build none. Give one for each architecture and kind of linking
    #[arg(long, value_name = "FILE")]
    sonde: Vec<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let folder = repository().join("target/dist");
    let files = match &options.sonde[..] {
        [] => vec![cargo::build_release()?],
        given => given.to_vec(),
    };
    let binaries = files.iter().map(|file| Binary::inspect(file));
    let binaries = binaries.collect::<Result<Vec<_>>>()?;
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    Packer::new(&folder, 6)?.pack(&binaries)
}
