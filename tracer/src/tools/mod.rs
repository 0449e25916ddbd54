//! The packaged tools: scripts under `probes/tools`, each with a header that says how it is called.

mod asleep;
mod flags;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod header;
mod invocation;
mod live;
mod means;
mod pattern;
mod served;
mod stacks;
mod strace;
mod table;
mod target;
pub mod threads;

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail};
use clap::{CommandFactory, Parser};
use sonde_dsl::diagnostic::did_you_mean;

use self::flags::Syntax;
use self::header::Header;
use self::invocation::Invocation;
pub use self::table::CONTINUED;
pub use self::target::{cgroup_directory, cgroup_id};
use crate::log::Log;
use crate::run;
use crate::verbs::VERBS;

/// The name and the text of each script.
type Scripts = &'static [(&'static str, &'static str)];

const TOOLS: Scripts = include!(concat!(env!("OUT_DIR"), "/tools.rs"));
const LIBRARIES: Scripts = include!(concat!(env!("OUT_DIR"), "/libraries.rs"));

/// Starts the name of a tool whose probes are all `dotnet` probes.
const DOTNET: &str = "dotnet-";

#[derive(Debug, Clone, Copy)]
pub struct Tool {
    name: &'static str,
    text: &'static str,
}

impl Tool {
    pub fn named(name: &str) -> Option<Self> {
        let &(name, text) = TOOLS.iter().find(|(known, _)| *known == name)?;
        Some(Self { name, text })
    }

    /// The tools for .NET alone, each with its name after `sonde dotnet` and its summary.
    pub fn for_dotnet() -> impl Iterator<Item = (&'static str, &'static str)> {
        TOOLS.iter().filter_map(|(name, text)| {
            let summary = text.lines().next()?.strip_prefix("// ")?;
            Some((name.strip_prefix(DOTNET)?, summary.trim_end_matches('.')))
        })
    }

    /// How each tool is called: those that follow `sonde dotnet`, or the others.
    pub fn syntaxes(for_dotnet: bool) -> impl Iterator<Item = clap::Command> {
        let tools = TOOLS.iter().map(|&(name, text)| Self { name, text });
        let chosen = tools.filter(move |tool| tool.is_for_dotnet() == for_dotnet);
        chosen.flat_map(|Self { name, text }| {
            let command = Syntax::new(name, &Header::parse(text)?)?.into_command();
            anyhow::Ok(command.name(name.trim_start_matches(DOTNET)))
        })
    }

    fn is_for_dotnet(self) -> bool {
        self.name.starts_with(DOTNET)
    }

    /// `words` starts with the tool's name. Returns the exit status.
    pub fn main(self, words: &[OsString]) -> Result<u8> {
        let header = Header::parse(self.text)?;
        match Syntax::new(self.name, &header)?.parse(words) {
            Ok(flags) => Invocation::new(self, header, flags)?.run(),
            Err(error) => explain_usage(&error),
        }
    }

    /// As [`Self::main`], but all that it finds goes to `exporter`.
    pub fn serve(self, words: &[OsString], exporter: crate::serve::Exporter<'_>) -> Result<u8> {
        let header = Header::parse(self.text)?;
        match Syntax::new(self.name, &header)?.parse(words) {
            Ok(flags) => Invocation::new(self, header, flags)?.serve(exporter),
            Err(error) => explain_usage(&error),
        }
    }

    fn show(self, words: &[OsString]) -> Result<u8> {
        let header = Header::parse(self.text)?;
        let syntax = Syntax::new(self.name, &header)?.with_nothing_required();
        match syntax.parse(words) {
            Ok(flags) => Invocation::new(self, header, flags)?.show(),
            Err(error) => explain_usage(&error),
        }
    }
}

fn suggest(name: &str) -> Option<String> {
    let names = TOOLS.iter().map(|(name, _)| *name);
    did_you_mean(name, names.chain(VERBS.iter().map(|verb| verb.name)))
}

/// Fails if the first word of the command line is no file, and looks like a slip for a tool.
pub fn check_spelling(word: &str) -> Result<()> {
    if !word.starts_with('-')
        && !word.contains(['/', '.'])
        && let Some(hint) = suggest(word)
        && !Path::new(word).exists()
    {
        bail!("There is no tool or file called '{word}'. {hint}");
    }
    Ok(())
}

/// Shows the help that was asked for, or what is wrong with the command line.
pub fn explain_usage(error: &clap::Error) -> Result<u8> {
    if !error.use_stderr() {
        return run::print(&error.to_string());
    }
    Log::default().write(&error.to_string());
    Ok(2)
}

/// List the packaged tools. `sonde TOOL --help` describes one.
#[derive(Parser)]
#[command(bin_name = "sonde tools")]
struct Listing {
    /// Print the script that a tool runs with these flags, to read or to adapt
    #[arg(long, value_names = ["TOOL", "FLAGS"], num_args = 1.., allow_hyphen_values = true)]
    show: Vec<OsString>,
}

pub fn listing_syntax() -> clap::Command {
    Listing::command()
}

/// `sonde tools`.
pub fn list(words: &[OsString]) -> Result<u8> {
    let show = match Listing::try_parse_from(words) {
        Ok(listing) => listing.show,
        Err(error) => return explain_usage(&error),
    };
    if let Some(name) = show.first().map(|name| name.to_string_lossy()) {
        let Some(tool) = Tool::named(&name) else {
            let hint = suggest(&name).unwrap_or("`sonde tools` lists them.".into());
            bail!("There is no tool called '{name}'. {hint}");
        };
        return tool.show(&show);
    }
    let width = TOOLS.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let mut lines = String::new();
    for (name, text) in TOOLS {
        lines += &format!("{name:width$}  {}\n", Header::parse(text)?.summary());
    }
    run::print(&lines)
}
