//! `sonde completions SHELL`.

use std::ffi::OsString;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, Resettable};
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
    let tree = offered(&verbs::whole_syntax());
    run::print(&match shell {
        Shell::Bash => generated(aot::Shell::Bash, tree),
        Shell::Fish => FISH_PREFACE.to_owned() + &fish_rules(&tree, ""),
        Shell::Zsh => {
            // The first word may be a script's file too.
            let verbs = "_describe -t commands 'sonde commands' commands \"$@\"";
            let with_files = format!("{verbs}\n    _files -g '*.bt'");
            generated(aot::Shell::Zsh, tree).replace(verbs, &with_files)
        }
    })
}

fn generated(shell: aot::Shell, mut tree: Command) -> String {
    let mut script = Vec::new();
    aot::generate(shell, &mut tree, "sonde", &mut script);
    String::from_utf8_lossy(&script).into()
}

/// Whether the line is at the command whose words come before `--`, and at none of those after it.
const FISH_PREFACE: &str = "\
function __sonde_at
    set -l typed (commandline -opc)[2..]
    while test $argv[1] != --
        test \"$typed[1]\" = $argv[1]; or return
        set -e argv[1] typed[1]
    end
    not contains -- \"$typed[1]\" $argv[2..]
end
";

/// clap_complete's script for fish stops at two levels of commands, and sonde has three.
fn fish_rules(command: &Command, words: &str) -> String {
    let quoted = |text: String| format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"));
    let verbs = Vec::from_iter(command.get_subcommands().map(Command::get_name));
    // One variable, or each rule would repeat the list.
    let below = format!("__sonde{}", words.replace([' ', '-'], "_"));
    let start = format!("complete -c sonde -n '__sonde_at{words} -- ${below}'");
    let mut rules = format!("set -g {below} {}\n", verbs.join(" "));
    for flag in command.get_arguments().filter(|it| !it.is_positional()) {
        rules += &start;
        rules.extend(flag.get_short().map(|letter| format!(" -s {letter}")));
        rules.extend(flag.get_long().map(|name| format!(" -l {name}")));
        let choices = flag.get_possible_values();
        match Vec::from_iter(choices.iter().map(|it| it.get_name())) {
            _ if !flag.get_action().takes_values() => {}
            choices if choices.is_empty() => rules += " -r",
            choices => rules += &format!(" -x -a {}", quoted(choices.join(" "))),
        }
        let help = flag.get_help().unwrap_or_default().to_string();
        rules += &format!(" -d {}\n", quoted(help));
    }
    for verb in command.get_subcommands() {
        let (name, summary) = (verb.get_name(), quoted(crate::manual::summary(verb)));
        rules += &format!("{start} -a {name} -d {summary}\n");
        rules += &fish_rules(verb, &format!("{words} {name}"));
    }
    rules
}

/// What is worth offering. The generators would show hidden flags too.
fn offered(command: &Command) -> Command {
    let shown = command.get_arguments().filter(|it| !it.is_hide_set());
    let arguments = shown.map(|argument| {
        let choices = argument.get_possible_values();
        let copy = Arg::new(argument.get_id().clone())
            .short(argument.get_short())
            .long(argument.get_long().map(String::from).map(leak))
            .help(argument.get_help().cloned().unwrap_or_default())
            .action(argument.get_action().clone())
            .num_args(
                argument
                    .get_num_args()
                    .map_or(Resettable::Reset, Resettable::Value),
            )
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
