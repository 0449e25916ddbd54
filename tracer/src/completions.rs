//! `sonde completions SHELL`.

use std::ffi::OsString;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Arg, Command, CommandFactory, Parser};
use clap_complete::aot;

use crate::tools::explain_usage;
use crate::{run, verbs};

const EXAMPLES: &str = "\
Examples:
    sonde completions bash > ~/.local/share/bash-completion/completions/sonde
    sonde completions zsh > /usr/local/share/zsh/site-functions/_sonde
    sonde completions fish > ~/.config/fish/completions/sonde.fish";

/// Print the script that makes a shell complete sonde's commands, tools and flags.
#[derive(Parser)]
#[command(bin_name = "sonde completions", after_help = EXAMPLES)]
struct Arguments {
    shell: Shell,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shell {
    Bash,
    Fish,
    Zsh,
}

pub fn syntax() -> Command {
    Arguments::command()
}

pub fn main(words: &[OsString]) -> Result<u8> {
    let shell = match Arguments::try_parse_from(words) {
        Ok(arguments) => arguments.shell,
        Err(error) => return explain_usage(&error),
    };
    let generator = match shell {
        Shell::Bash => aot::Shell::Bash,
        Shell::Fish => aot::Shell::Fish,
        Shell::Zsh => aot::Shell::Zsh,
    };
    let (mut tree, mut script) = (offered(&verbs::whole_syntax()), Vec::new());
    aot::generate(generator, &mut tree, "sonde", &mut script);
    let mut script = String::from_utf8(script)?;
    if let Shell::Zsh = shell {
        // The first word may be a script's file too.
        let verbs = "_describe -t commands 'sonde commands' commands \"$@\"";
        script = script.replace(verbs, &format!("{verbs}\n    _files -g '*.bt'"));
    }
    run::print(&script)
}

/// What is worth offering. The generators would show hidden flags, and put a placeholder such as
/// `[PID]` among the candidates for an operand.
fn offered(command: &Command) -> Command {
    let shown = command.get_arguments().filter(|it| !it.is_hide_set());
    let arguments = shown.map(|argument| {
        let choices = argument.get_possible_values();
        let copy = Arg::new(argument.get_id().clone())
            .short(argument.get_short())
            .long(argument.get_long().map(String::from).map(leak))
            .help(argument.get_help().cloned().unwrap_or_default())
            .action(argument.get_action().clone())
            .num_args(argument.get_num_args().map_or(
                clap::builder::Resettable::Reset,
                clap::builder::Resettable::Value,
            ))
            .value_hint(argument.get_value_hint());
        match argument.get_action().takes_values() && !choices.is_empty() {
            true => copy.value_parser(PossibleValuesParser::new(choices)),
            false => copy,
        }
    });
    let has_own_help = command.get_arguments().any(|it| it.get_id() == "help");
    let verbs = command.get_subcommands().filter(|it| !it.is_hide_set());
    let copy = Command::new(leak(command.get_name().into()))
        .about(crate::manual::summary(command))
        .disable_help_subcommand(true)
        .disable_help_flag(true)
        .args(arguments)
        .subcommands(verbs.map(offered));
    match has_own_help {
        true => copy,
        false => copy.arg(clap::arg!(--help "Print help")),
    }
}

/// clap takes names that live for ever.
fn leak(name: String) -> &'static str {
    name.leak()
}
