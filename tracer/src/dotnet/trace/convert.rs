//! `sonde dotnet trace convert`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use sonde_report::profile::Format;

use super::profile::{read_samples, to_profile};
use super::{chromium, read_file};
use crate::log::Log;
use crate::report::Destination;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub enum FileFormat {
    NetTrace,
    Speedscope,
    Chromium,
}

/// Write a trace's samples for speedscope, or for Perfetto and Chromium's viewer
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(default_value = "trace.nettrace")]
    file: PathBuf,
    #[arg(long, ignore_case = true)]
    format: FileFormat,
    /// The file to write. Unless it ends in .json, it gets the format's ending [default: FILE]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let output = arguments.output.as_ref().unwrap_or(&arguments.file);
    convert(&arguments.file, arguments.format, output)
}

pub fn convert(input: &Path, format: FileFormat, output: &Path) -> Result<u8> {
    let ending = match format {
        FileFormat::NetTrace => bail!("the file is nettrace already: use speedscope or chromium"),
        FileFormat::Speedscope => "speedscope.json",
        FileFormat::Chromium => "chromium.json",
    };
    let is_named = output != input && output.extension().is_some_and(|it| it == "json");
    let path = if is_named {
        output.into()
    } else {
        output.with_extension(ending)
    };
    ensure!(path != input, "{} would be overwritten", input.display());
    let path = (output != Path::new("-")).then_some(path);
    let mut destination = Destination::new(path.clone());
    read_file(input, |mut reader| {
        let samples = read_samples(&mut reader, None, format == FileFormat::Chromium)?;
        destination.write(|out| match format {
            FileFormat::Chromium => chromium::write(&samples, reader.header(), out),
            _ => Format::Speedscope.write(&to_profile(&samples, &reader, true), out),
        })
    })?;
    if let Some(path) = path {
        Log::default().write(&format!("Wrote {}\n", path.display()));
    }
    Ok(destination.status())
}
