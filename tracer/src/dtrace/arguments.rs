//! DTrace's flags.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::{ArgAction, ArgMatches, CommandFactory, FromArgMatches, Parser};
use sonde_dsl::dtrace::{LastPart, Piece, Settings};
use sonde_dsl::source::Source;

use crate::script::read_script;

const EXAMPLES: &str = "\
A probe is provider:module:function:name. A blank part matches anything.

Examples:
  sonde dtrace -n 'syscall::open*:entry /execname == \"nginx\"/ { @[probefunc] = count(); }'
  sonde dtrace -n 'pid$target::malloc:entry { @ = quantize(arg0); }' -c ls
  sonde dtrace -l -P tcp";

/// Runs a program in D, the language of DTrace.
#[derive(Parser)]
#[command(name = "sonde dtrace", after_help = EXAMPLES, args_override_self = true)]
pub struct Arguments {
    /// Trace [[[provider:]module:]function:]name, with any predicate and actions
    #[arg(short = 'n', value_name = "PROGRAM")]
    name: Vec<String>,
    /// The same, for [[provider:]module:]function
    #[arg(short = 'f', value_name = "PROGRAM")]
    function: Vec<String>,
    /// The same, for [provider:]module
    #[arg(short = 'm', value_name = "PROGRAM")]
    module: Vec<String>,
    /// The same, for a provider
    #[arg(short = 'P', value_name = "PROGRAM")]
    provider: Vec<String>,
    /// Run the program in this file
    #[arg(short = 's', value_name = "FILE")]
    script: Vec<PathBuf>,
    /// List the probes that match, or all, instead of tracing
    #[arg(short = 'l')]
    pub list: bool,
    /// With -l: show the types of args[]
    #[arg(short = 'v', requires = "list")]
    pub verbose: bool,
    /// Make this process $target, and stop when it exits
    #[arg(short = 'p', value_name = "PID", conflicts_with = "command")]
    pub pid: Option<u32>,
    /// Run this command as $target, and stop when it exits
    #[arg(short = 'c', value_name = "COMMAND")]
    pub command: Option<String>,
    /// Print only what the program prints
    #[arg(short = 'q')]
    quiet: bool,
    /// Indent the calls between entry and return probes
    #[arg(short = 'F')]
    flow_indent: bool,
    /// Allow destructive actions, such as system() and raise()
    #[arg(short = 'w')]
    destructive: bool,
    /// Allow a description that matches no probe
    #[arg(short = 'Z')]
    allow_no_probes: bool,
    /// Set an option, as #pragma D option does
    #[arg(short = 'x', value_name = "NAME[=VALUE]")]
    options: Vec<String>,
    /// Add the output to the end of this file
    #[arg(short = 'o', value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Compile the program, and exit
    #[arg(short = 'e')]
    pub only_compile: bool,
    /// Define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    defines: Vec<String>,
    /// Look for headers here
    #[arg(short = 'I', value_name = "DIRECTORY")]
    pub include_directories: Vec<PathBuf>,
    /// No effect: the C preprocessor always runs
    #[arg(short = 'C', action = ArgAction::Count)]
    preprocess: u8,
    /// No effect: sonde sizes its buffer
    #[arg(short = 'b', value_name = "SIZE")]
    buffer_size: Option<String>,
    /// Show the IR
    #[arg(short = 'S')]
    pub show_ir: bool,
    /// Show the version
    #[arg(short = 'V')]
    pub version: bool,
    /// $1, $2 and so on
    #[arg(value_name = "OPERAND", allow_negative_numbers = true)]
    pub operands: Vec<String>,
}

/// A piece of the program, and how DTrace's messages name it.
pub struct Named(pub String, pub Piece);

impl Arguments {
    /// Exits after `--help`, or on a mistake. The pieces are in the command line's order.
    pub fn read(words: &[OsString]) -> Result<(Self, Vec<Named>)> {
        let matches = Self::command().get_matches_from(words);
        let arguments = Self::from_arg_matches(&matches)?;
        let pieces = arguments.pieces(&matches)?;
        Ok((arguments, pieces))
    }

    fn pieces(&self, matches: &ArgMatches) -> Result<Vec<Named>> {
        let positions = |flag| matches.indices_of(flag).into_iter().flatten();
        let mut pieces = Vec::new();
        for (flag, shown, last_part, texts) in [
            ("name", "-n", LastPart::Name, &self.name),
            ("function", "-f", LastPart::Function, &self.function),
            ("module", "-m", LastPart::Module, &self.module),
            ("provider", "-P", LastPart::Provider, &self.provider),
        ] {
            for (position, text) in positions(flag).zip(texts) {
                let description = text.split(['/', '{']).next().unwrap_or_default();
                let source = Source::new(shown, text);
                pieces.push((
                    position,
                    Named(
                        format!("description '{description}'"),
                        Piece { source, last_part },
                    ),
                ));
            }
        }
        for (position, path) in positions("script").zip(&self.script) {
            let (source, last_part) = (read_script(path)?, LastPart::Name);
            pieces.push((
                position,
                Named(
                    format!("script '{}'", source.name),
                    Piece { source, last_part },
                ),
            ));
        }
        pieces.sort_by_key(|(position, _)| *position);
        Ok(pieces.into_iter().map(|(_, piece)| piece).collect())
    }

    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Settings {
            quiet: self.quiet,
            flow_indent: self.flow_indent,
            destructive: self.destructive,
            allow_no_probes: self.allow_no_probes,
            ..Settings::default()
        };
        for option in &self.options {
            settings.set(option).map_err(|why| anyhow!("-x: {why}"))?;
        }
        Ok(settings)
    }

    pub fn preamble(&self) -> String {
        let line = |define: &String| {
            let (name, value) = define.split_once('=').unwrap_or((define, "1"));
            format!("#define {name} {value}\n")
        };
        self.defines.iter().map(line).collect()
    }
}
