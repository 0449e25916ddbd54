//! The words after `sonde` that are not packaged tools.

use std::ffi::OsString;

use anyhow::Result;
use clap::{Command, CommandFactory};

use crate::arguments::Arguments;
use crate::tools::{self, Tool};
use crate::{completions, doctor, dotnet, dtrace, fmt, lsp, manual, report, serve};

/// The first word is the verb. Returns the exit status.
type Main = fn(&[OsString]) -> Result<u8>;

pub struct Verb {
    pub name: &'static str,
    pub main: Main,
    syntax: fn() -> Command,
}

const fn verb(name: &'static str, main: Main, syntax: fn() -> Command) -> Verb {
    Verb { name, main, syntax }
}

pub const VERBS: &[Verb] = &[
    verb("completions", completions::main, completions::syntax),
    verb("doctor", doctor::main, doctor::syntax),
    verb("dotnet", dotnet::main, dotnet::syntax),
    verb("dtrace", dtrace::main, dtrace::syntax),
    verb("fmt", fmt::main, fmt::syntax),
    verb("lsp", lsp::main, lsp::syntax),
    verb("manual", manual::main, manual::syntax),
    verb("report", report::main, report::syntax),
    verb("serve", serve::main, serve::syntax),
    verb("stack", tools::threads::main, tools::threads::syntax),
    verb("tools", tools::list, tools::listing_syntax),
];

/// Every command line that sonde takes, as one tree. It is for describing them: a run builds only
/// the part that it needs.
pub fn whole_syntax() -> Command {
    Arguments::command()
        .subcommands(VERBS.iter().map(|verb| (verb.syntax)().name(verb.name)))
        .subcommands(Tool::syntaxes(false))
        .disable_help_subcommand(true)
}
