//! `sonde manual FOLDER`: a man page for each command and tool, from the definitions of their flags.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory, Parser};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use crate::tools::explain_usage;
use crate::verbs;

const EXAMPLES: &str = "\
Examples:
    sonde manual /usr/local/share/man/man1";

/// Write the man pages of sonde, its commands and its tools.
#[derive(Parser)]
#[command(bin_name = "sonde manual", after_help = EXAMPLES)]
struct Arguments {
    /// Where to put them. It is made if need be
    folder: PathBuf,
}

pub fn syntax() -> Command {
    Arguments::command()
}

pub fn main(words: &[OsString]) -> Result<u8> {
    let folder = match Arguments::try_parse_from(words) {
        Ok(arguments) => arguments.folder,
        Err(error) => return explain_usage(&error),
    };
    fs::create_dir_all(&folder)
        .and_then(|()| write_pages(&verbs::whole_syntax(), &["sonde"], &folder))
        .with_context(|| format!("cannot write in {}", folder.display()))?;
    Ok(0)
}

/// The first sentence of a command's description.
pub fn summary(command: &Command) -> String {
    let about = command.get_about().unwrap_or_default().to_string();
    let line = about.lines().next().unwrap_or_default();
    let sentence = line.split_once(". ").map_or(line, |(first, _)| first);
    sentence.trim_end_matches('.').into()
}

/// `words` are those that run `command`.
fn write_pages(command: &Command, words: &[&str], folder: &Path) -> std::io::Result<()> {
    let file = folder.join(format!("{}.1", words.join("-")));
    fs::write(file, page(command, words)?)?;
    shown_verbs(command)
        .try_for_each(|verb| write_pages(verb, &[words, &[verb.get_name()]].concat(), folder))
}

fn shown_verbs(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|verb| !verb.is_hide_set())
}

fn page(command: &Command, words: &[&str]) -> std::io::Result<Vec<u8>> {
    let name = words.join("-");
    let description = command.get_long_about().or(command.get_about());
    let mut command = (command.clone())
        .long_about(description.cloned().unwrap_or_default())
        .about(summary(command))
        .bin_name(words.join(" "))
        .display_name(&name)
        .disable_help_subcommand(true)
        .mut_args(|argument| argument.help_heading(None));
    let man = Man::new(command.clone())
        .title(name.to_uppercase())
        .date("\"\"")
        .source(concat!("sonde ", env!("CARGO_PKG_VERSION")))
        .manual("sonde manual");
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    let usage = command.render_usage().to_string();
    let usage = usage.trim_start_matches("Usage:").lines().map(str::trim);
    verbatim("SYNOPSIS", usage).to_writer(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    verbs_section(&command, &name).to_writer(&mut page)?;
    if let Some(after) = command.get_after_help().map(ToString::to_string) {
        let text = match after.split_once(":\n") {
            Some((title, examples)) if title.eq_ignore_ascii_case("examples") => {
                verbatim("EXAMPLES", examples.lines())
            }
            _ => verbatim("NOTES", after.lines()),
        };
        text.to_writer(&mut page)?;
    }
    see_also(words).to_writer(&mut page)?;
    Ok(page)
}

fn verbatim<'a>(title: &str, lines: impl Iterator<Item = &'a str>) -> Roff {
    let mut section = Roff::new();
    section.control("SH", [title]).control("nf", []);
    for line in lines {
        section.text([roman(line)]);
    }
    section.control("fi", []);
    section
}

fn verbs_section(command: &Command, name: &str) -> Roff {
    let mut section = Roff::new();
    for (index, verb) in shown_verbs(command).enumerate() {
        if index == 0 {
            section.control("SH", ["COMMANDS"]);
        }
        let page = bold(format!("{name}-{}", verb.get_name()));
        section.control("TP", []).text([page, roman("(1)")]);
        section.text([roman(summary(verb))]);
    }
    section
}

fn see_also(words: &[&str]) -> Roff {
    let mut section = Roff::new();
    section.control("SH", ["SEE ALSO"]);
    for length in 1..words.len() {
        section.text([bold(words[..length].join("-")), roman("(1),")]);
    }
    section.text([roman("/usr/share/doc/sonde/README.md")]);
    section
}
