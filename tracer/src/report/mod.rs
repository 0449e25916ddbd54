//! `sonde report`, and the writing of profiles for tools and scripts.

mod destination;
mod script_stacks;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::builder::PossibleValuesParser;
use clap::{CommandFactory, Parser};
use sonde_dotnet::nettrace;
use sonde_report::profile::{self, Format, Profile, Reading, Unit};

pub use self::destination::Destination;
pub use self::script_stacks::run_to_profile;
use crate::log::{Log, reason};
use crate::tools::explain_usage;

/// Convert a profile, or compare two.
///
/// FILE is folded stacks, a flame graph in SVG, sonde's HTML page, pprof, speedscope's JSON, .NET's
/// nettrace or the text of `perf script`. It may be gzipped. `-` is standard input.
#[derive(Parser)]
#[command(bin_name = "sonde report", verbatim_doc_comment, after_help = EXAMPLES)]
struct Arguments {
    #[arg(required_unless_present = "diff", conflicts_with = "diff")]
    file: Option<PathBuf>,
    /// Show what changed from one profile to another
    #[arg(long, num_args = 2, value_names = ["BEFORE", "AFTER"], action = clap::ArgAction::Set)]
    diff: Vec<PathBuf>,
    /// Scale BEFORE to the total of AFTER, to compare shares and not amounts
    #[arg(short, long, requires = "diff", conflicts_with = "file")]
    normalize: bool,
    /// Write to this file; .svg, .html, .folded, .pprof and .json name formats
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The format to write, whatever the name [default: folded]
    #[arg(long, value_parser = PossibleValuesParser::new(Format::ALL.map(|format| format.1)))]
    format: Option<String>,
    /// Which perf or .NET event or pprof sample type to read, where there are several
    #[arg(short, long)]
    event: Option<String>,
    /// Keep only the stacks that have a frame which matches, each from that frame
    #[arg(long, value_name = "REGEX")]
    focus: Option<regex_lite::Regex>,
    /// The heading of the graph
    #[arg(long)]
    title: Option<String>,
    /// Add _[k] to kernel frames in folded stacks
    #[arg(short, long)]
    annotations: bool,
}

const EXAMPLES: &str = "\
Examples:
    sonde report cpu.pprof -o cpu.html
    perf script | sonde report - -o cpu.svg
    sonde report --diff before.folded after.folded -o change.html";

/// The format that a name asks for, where the output can only be a profile.
pub fn format_for(path: &Path) -> Option<Format> {
    let is_json = path.extension().is_some_and(|ending| ending == "json");
    Format::for_path(path).or(is_json.then_some(Format::Speedscope))
}

/// Nanoseconds since 1970.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_nanos() as u64)
}

pub fn syntax() -> clap::Command {
    Arguments::command()
}

pub fn main(words: &[OsString]) -> Result<u8> {
    let arguments = match Arguments::try_parse_from(words) {
        Ok(arguments) => arguments,
        Err(error) => return explain_usage(&error),
    };
    let format = match (arguments.format.as_deref(), &arguments.output) {
        (None, Some(path)) => format_for(path).with_context(|| {
            let endings = Format::ALL.map(|format| format.2[0]).join(", ");
            format!(
                "'{}' names no format: end it in one of {endings}, or use --format",
                path.display()
            )
        })?,
        (name, _) => name.and_then(Format::named).unwrap_or(Format::Folded),
    };

    let event = arguments.event.as_deref();
    let mut profile = match (&arguments.file, &arguments.diff[..]) {
        (_, [before, after]) => difference([before, after], event, arguments.normalize)?,
        (file, _) => read(file.as_deref().context("no file to read")?, event)?.profile,
    };
    if let Some(pattern) = arguments.focus {
        profile.focus(|name| pattern.is_match(name));
        ensure!(!profile.is_empty(), "no frame matches '{pattern}'");
    }
    profile.about.annotated |= arguments.annotations;
    if let Some(title) = arguments.title {
        profile.about.title = title;
    }
    let mut destination = Destination::new(arguments.output);
    destination.write(|out| format.write(&profile, out))?;
    destination.report(&profile);
    Ok(destination.status())
}

fn read(path: &Path, event: Option<&str>) -> Result<Reading> {
    let name = path.display();
    let reading = if path == Path::new("-") {
        read_any(&mut io::stdin().lock(), event)
    } else {
        ensure!(!path.is_dir(), "{name} is a directory");
        let file = File::open(path).map_err(|e| anyhow!("cannot open {name}: {}", reason(e)));
        read_any(&mut file?, event)
    };
    let mut reading = reading.with_context(|| name.to_string())?;
    if let Some(left_out) = &reading.left_out {
        let left_out = profile::printable(left_out);
        Log::default().write(&format!("{name}: {left_out}. --event picks another.\n"));
    }
    if reading.profile.about.title.is_empty() && path != Path::new("-") {
        reading.profile.about.title = file_name(path);
    }
    Ok(reading)
}

fn read_any(source: &mut dyn Read, event: Option<&str>) -> Result<Reading> {
    let mut source = profile::decompressed(source)?;
    let mut start = Vec::new();
    // The first zero tells a trace from folded stacks that begin with the same word.
    (source.by_ref().take(12)).read_to_end(&mut start)?;
    let is_nettrace = start.starts_with(nettrace::MAGIC) && start.contains(&0);
    let mut source = start.chain(source);
    match is_nettrace {
        true => crate::dotnet::read_profile(&mut source, event),
        false => Ok(profile::read(&mut source, event)?),
    }
}

fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

fn difference(paths: [&Path; 2], event: Option<&str>, normalize: bool) -> Result<Profile> {
    let mut sides = [read(paths[0], event)?, read(paths[1], event)?];
    let has_microseconds = sides
        .iter()
        .any(|s| s.profile.about.unit == Unit::Microseconds);
    for (Reading { profile, .. }, path) in sides.iter_mut().zip(paths) {
        ensure!(
            !profile.about.differential,
            "{} is a difference already",
            path.display()
        );
        if has_microseconds && profile.about.unit == Unit::Nanoseconds {
            profile.divide(1000);
            profile.about.unit = Unit::Microseconds;
        }
    }
    let [before, after] = &sides;
    let units = [before, after].map(|side| side.profile.about.unit);
    if before.has_unit && after.has_unit && units[0] != units[1] && !normalize {
        let [from, to] = units.map(Unit::name);
        bail!("one profile is in {from} and the other in {to}; --normalize compares their shares");
    }
    let mut both = Profile::difference(&before.profile, &after.profile, normalize);
    both.about.title = paths.map(file_name).join(" → ");
    both.about.unit = units[usize::from(after.has_unit || normalize)];
    Ok(both)
}
