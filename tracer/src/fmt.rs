//! `sonde fmt`: lays scripts out in one style.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{CommandFactory, Parser};
use sonde_dsl::source::{Source, Sources};
use sonde_report::script::for_terminal;

use crate::log::{Log, reason};
use crate::run;
use crate::script::LARGEST_SCRIPT;

/// Lays scripts out in one style, in place. Only blanks change.
#[derive(Parser)]
#[command(name = "sonde fmt")]
struct Arguments {
    /// Change nothing: name each file that would change, and exit with 1 if there is one
    #[arg(long)]
    check: bool,
    /// Scripts, or folders to search for .bt files. With none or -, standard input to output
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

const WOULD_CHANGE: u8 = 1;
const FAILED: u8 = 2;

pub fn syntax() -> clap::Command {
    Arguments::command()
}

pub fn main(words: &[OsString]) -> Result<u8> {
    let Arguments { check, mut paths } = Arguments::parse_from(words);
    if paths.is_empty() {
        paths.push("-".into());
    }
    paths.reverse();
    let mut status = 0;
    while let Some(path) = paths.pop() {
        let outcome = match path != Path::new("-") && path.is_dir() {
            true => contents(&path).map(|found| paths.extend(found)).map(|()| 0),
            false => format(&path, check),
        };
        status = status.max(outcome.unwrap_or_else(|error| {
            Log::default().error(for_terminal(
                format!("{}: {error:#}", path.display()).as_bytes(),
            ));
            FAILED
        }));
    }
    Ok(status)
}

/// Its scripts and folders, last first. Links and hidden files are passed over.
fn contents(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).map_err(|error| anyhow!(reason(error)))? {
        let entry = entry?;
        let (kind, path) = (entry.file_type()?, entry.path());
        let is_script = kind.is_file() && path.extension().is_some_and(|it| it == "bt");
        if (kind.is_dir() || is_script) && !entry.file_name().as_encoded_bytes().starts_with(b".") {
            found.push(path);
        }
    }
    found.sort_by(|left, right| right.cmp(left));
    Ok(found)
}

fn format(path: &Path, only_check: bool) -> Result<u8> {
    ensure!(
        path.extension().is_none_or(|it| it != "d"),
        "sonde fmt lays out sonde's language, not D"
    );
    let is_stdin = path == Path::new("-");
    let mut bytes = Vec::new();
    let mut read = |file: &mut dyn Read| file.take(LARGEST_SCRIPT + 1).read_to_end(&mut bytes);
    let outcome = if is_stdin {
        read(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut file| read(&mut file))
    };
    outcome.map_err(|error| anyhow!(reason(error)))?;
    ensure!(
        bytes.len() as u64 <= LARGEST_SCRIPT,
        "it is larger than a script may be"
    );
    let before = String::from_utf8(bytes).ok().context("it is not UTF-8")?;

    let name = if is_stdin {
        "stdin".into()
    } else {
        path.to_string_lossy()
    };
    let mut sources = Sources::default();
    let file = sources.add(Source::of_file(&*name, &before));
    let mut after =
        match sonde_dsl::lay_out(file, &sources.get(file).text, sonde_dsl::Style::Compact) {
            Ok(text) => text,
            Err(diagnostic) => {
                Log::default().diagnostic(&diagnostic, &sources);
                return Ok(FAILED);
            }
        };
    if before
        .split('\n')
        .next()
        .is_some_and(|line| line.ends_with('\r'))
    {
        after = after.replace('\n', "\r\n");
    }
    if before.starts_with('\u{feff}') {
        after.insert(0, '\u{feff}');
    }
    match (only_check, after == before) {
        (true, false) => run::print(&(for_terminal(name.as_bytes()) + "\n")).map(|_| WOULD_CHANGE),
        (false, _) if is_stdin => run::print(&after),
        (false, false) => replace(path, &after)
            .map(|()| 0)
            .map_err(|error| anyhow!(reason(error))),
        (_, true) => Ok(0),
    }
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    run::OutputFile::reserve(path)?.replace(|out| out.write_all(text.as_bytes()))
}
