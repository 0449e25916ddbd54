//! The file formats. Each has a module with its reader and its writer.

mod folded;
mod html;
mod input;
mod known;
mod perf_script;
mod pprof;
mod speedscope;
mod svg;
#[cfg(test)]
mod tests;

use std::io::{self, Read, Write};
use std::path::Path;

pub use input::ReadError;

use super::Profile;
use input::Input;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Folded,
    Svg,
    Html,
    Pprof,
    Speedscope,
}

impl Format {
    /// Each format's name, and the endings of the file names that select it.
    pub const ALL: [(Format, &str, &[&str]); 5] = [
        (Format::Folded, "folded", &[".folded", ".collapsed"]),
        (Format::Svg, "svg", &[".svg"]),
        (Format::Html, "html", &[".html", ".htm"]),
        (Format::Pprof, "pprof", &[".pprof", ".pb.gz", ".pprof.gz"]),
        (
            Format::Speedscope,
            "speedscope",
            &[".speedscope.json", ".speedscope"],
        ),
    ];

    pub fn named(name: &str) -> Option<Format> {
        let mut formats = Self::ALL.into_iter();
        formats.find_map(|(format, known, _)| (known == name).then_some(format))
    }

    pub fn for_path(path: &Path) -> Option<Format> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        Self::ALL.into_iter().find_map(|(format, _, endings)| {
            let is_match = endings.iter().any(|ending| name.ends_with(ending));
            is_match.then_some(format)
        })
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Format::Folded => "text/plain; charset=utf-8",
            Format::Svg => "image/svg+xml",
            Format::Html => "text/html; charset=utf-8",
            Format::Pprof => "application/octet-stream",
            Format::Speedscope => "application/json",
        }
    }

    /// Whether the format shows when each sample was taken.
    pub fn has_timeline(self) -> bool {
        self == Format::Html
    }

    pub fn write(self, profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
        let mut out = io::BufWriter::with_capacity(1 << 16, out);
        match self {
            Format::Folded => folded::write(profile, &mut out),
            Format::Svg => svg::write(profile, &mut out),
            Format::Html => html::write(profile, &mut out),
            Format::Pprof => pprof::write(profile, &mut out),
            Format::Speedscope => speedscope::write(profile, &mut out),
        }?;
        out.flush()
    }
}

/// What [`read`] found.
#[derive(Debug)]
pub struct Reading {
    pub profile: Profile,
    /// Whether the file says what its weights measure.
    pub has_unit: bool,
    /// What else the file holds, in words for the user, if something was left out.
    pub left_out: Option<String>,
}

impl From<Profile> for Reading {
    fn from(profile: Profile) -> Self {
        Self {
            profile,
            has_unit: true,
            left_out: None,
        }
    }
}

/// The bytes of a file that may be gzipped.
pub fn decompressed(source: &mut dyn Read) -> Result<impl Read, ReadError> {
    Input::open(source).map(Input::into_stream)
}

/// Reads any [`Format`] or the text of `perf script`, gzipped or not, by what the bytes look
/// like. Where the file measures several things, `event` picks one by name.
pub fn read(source: &mut dyn Read, event: Option<&str>) -> Result<Reading, ReadError> {
    let input = Input::open(source)?;
    let start = input.start();
    let text = String::from_utf8_lossy(start);
    let text = text.trim_start();
    let begins = |prefix: &str| {
        let first = text.get(..prefix.len());
        first.is_some_and(|first| first.eq_ignore_ascii_case(prefix))
    };
    if start.starts_with(b"PERFILE2") {
        Err(ReadError::whole(
            "this is perf's binary format; give sonde the output of `perf script`",
        ))
    } else if pprof::is_likely(start) {
        pprof::read(&input.into_bytes()?, event)
    } else if begins("<!doctype html") || begins("<html") {
        html::read(&input.into_bytes()?).map(Reading::from)
    } else if begins("<?xml") || begins("<svg") || begins("<!doctype svg") {
        svg::read(&input.into_bytes()?).map(Reading::from)
    } else if speedscope::is_likely(text) {
        speedscope::read(&input.into_bytes()?)
    } else if perf_script::is_likely(text) {
        perf_script::read(input, event)
    } else {
        let profile = folded::read(input)?;
        Ok(Reading {
            has_unit: false,
            ..profile.into()
        })
    }
}

/// Refuses a profile that is past the limits within which no sum overflows and memory is bounded.
fn check_limits(profile: &Profile, total: u128) -> Result<(), String> {
    const MOST_NODES: usize = 50_000_000;
    if profile.nodes.len() > MOST_NODES {
        Err(format!("the stacks have over {MOST_NODES} distinct frames"))
    } else if total > i64::MAX as u128 {
        Err("the weights add up to more than 2^63".into())
    } else {
        Ok(())
    }
}

/// Turns fractional weights into whole ones, and carries what it rounds off into the next.
#[derive(Debug, Default)]
struct Rounder(f64);

impl Rounder {
    fn round(&mut self, weight: f64) -> u64 {
        let whole = (weight + self.0).round().max(0.0);
        self.0 += weight - whole;
        whole as u64
    }
}
