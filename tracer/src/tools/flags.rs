//! A tool's command line: the flags that all tools have, those that some share, and its own.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, ArgGroup, Command, value_parser};

use super::header::{Header, Parameter, ValueKind};
use super::pattern;
use crate::arguments::split_command;

const OF_EVERY_TOOL: [&str; 6] = [
    "-p --pid PIDS:ids  Only these processes, with commas between",
    "--follow  With -p: their descendants too, such as a server's workers",
    "--cgroup PATH:text  Only this cgroup and those under it",
    "--container NAME:text  Only this container, by name or id",
    "--pod NAME:text  Only this pod, as NAME or NAMESPACE/NAME",
    "--json  Print a JSON object on each line",
];

const OF_KERNEL_TOOLS: [&str; 2] = [
    "--cgroupmap PATH:name  Only the cgroups whose ids are keys of this pinned BPF map",
    "--mntnsmap PATH:name  Only the mount namespaces whose inodes are keys of this pinned BPF map",
];

/// The duration is both a flag and a trailing number. This names the form that a header leaves out.
const OTHER_DURATION: &str = "seconds";

const OF_STACK_TOOLS: [&str; 4] = [
    "-f --folded  Print folded stacks",
    "--inlines  Add a frame for each inlined call, where there is debug info",
    // BCC's tables have fixed sizes, and scripts that call its tools set them.
    "--stack-storage-size COUNT:positive",
    "--hash-storage-size COUNT:positive",
];

/// A tool takes these with `shared:`, which also gives their letters.
const SHARED: [&str; 20] = [
    "--csv  Print comma-separated values",
    "--uid UID:number  Only this user",
    "--milliseconds  Show milliseconds",
    "--tid TIDS:ids  Only these threads, with commas between",
    "--user-threads-only|useronly  Leave out kernel threads",
    "--kernel-threads-only  Only kernel threads",
    "--min-block-time US:positive=1  Only waits of at least this many microseconds",
    "--max-block-time US:positive  Only waits of at most this many microseconds",
    "--state MASK:number  Only waits in these states: 0 is preempted, 1 asleep, 2 uninterruptible",
    "--user-stacks-only  Leave out kernel stacks",
    "--kernel-stacks-only  Leave out user stacks",
    "--delimited  Mark where the kernel stack meets the user stack",
    "--annotations  Add _[k] to kernel frames in folded stacks",
    "--offset  Show each frame's offset in its function",
    "--address|verbose  Show each frame's address",
    "--regexp  The pattern is a regular expression",
    "--interval SECONDS:seconds  Print this often",
    "--timestamp  Print the time with each summary",
    "--duration SECONDS:seconds  Stop after this long",
    "--replay FILE:text  Read this nettrace file, in place of a process",
];

const EXCLUSIVE: [&str; 6] = [
    "pid tid cgroup container command replay",
    "pid tid cgroup pod command replay",
    "user-threads-only kernel-threads-only",
    "user-stacks-only kernel-stacks-only",
    "folded json csv",
    "duration seconds",
];

/// What the user chose.
#[derive(Debug, Default)]
pub struct Flags {
    /// Those that were given or have a default. A switch has no value.
    pub values: BTreeMap<&'static str, Option<String>>,
    /// The argument that names events, if the tool has one.
    pub pattern: Option<&'static str>,
    /// The flags that are parts of probes' names.
    pub names: Vec<&'static str>,
    pub output: Option<PathBuf>,
    pub command: Option<Vec<OsString>>,
}

impl Flags {
    /// `name=value` asks whether the flag has that value.
    pub fn is_set(&self, name: &str) -> bool {
        if let Some((name, value)) = name.split_once('=') {
            return self.text(name) == Some(value);
        }
        // There is nothing to delimit with only one kind of stack.
        let one_kind = ["user-stacks-only", "kernel-stacks-only"];
        self.values.contains_key(name)
            && !(name == "delimited" && one_kind.iter().any(|name| self.is_set(name)))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.values.get(name)?.as_deref()
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.text(name)?.parse().ok()
    }

    pub fn seconds(&self, name: &str) -> Option<Duration> {
        self.text(name)?.parse().ok().map(Duration::from_secs_f64)
    }

    pub fn ids(&self, name: &str) -> Vec<u32> {
        let ids = self.text(name).unwrap_or_default().split(',');
        ids.filter_map(|id| id.parse().ok()).collect()
    }

    /// Those of `-p`, and with `--follow` the descendants that they have now.
    pub fn processes(&self) -> Vec<u32> {
        match self.is_set("follow") {
            true => super::target::with_descendants(self.ids("pid")),
            false => self.ids("pid"),
        }
    }
}

/// The value in the form that scripts read, or what was expected instead.
fn check(kind: ValueKind, text: &str) -> Result<String, &'static str> {
    let at_least = |least: i64, text: &str| {
        let number = text.trim().parse::<i64>().ok().filter(|&n| n >= least);
        number.map(|number| number.to_string())
    };
    match kind {
        ValueKind::Number | ValueKind::Count => at_least(0, text).ok_or("expected a whole number"),
        ValueKind::Positive => at_least(1, text).ok_or("expected a whole number above zero"),
        ValueKind::Seconds => match text.parse() {
            Ok(0.001..1e9) => Ok(text.into()),
            _ => Err("expected a number of seconds above zero"),
        },
        ValueKind::Ids => {
            let id = |id: &str| at_least(1, id).filter(|id| id.parse::<i32>().is_ok());
            let ids: Option<Vec<_>> = text.split(',').map(id).collect();
            Ok(ids.ok_or("expected ids with commas between")?.join(","))
        }
        ValueKind::Numbers => {
            let numbers: Option<Vec<_>> = text.split(',').map(|word| at_least(0, word)).collect();
            Ok(numbers
                .ok_or("expected numbers with commas between")?
                .join(","))
        }
        ValueKind::Address => {
            let address = u64::from_str_radix(text.trim_start_matches("0x"), 16);
            address
                .map(|address| address.to_string())
                .map_err(|_| "expected an address in hexadecimal")
        }
        ValueKind::Errno => {
            let named = (1..4096).find(|&error| sonde_syscalls::error_name(error) == Some(text));
            named
                .map(|error| error.to_string())
                .or(at_least(1, text))
                .ok_or("expected an error such as ENOENT, or its number")
        }
        ValueKind::Name if !pattern::is_plain(text) => Err("expected no quotes or backslashes"),
        ValueKind::Disk => {
            let name = text.trim_start_matches("/dev/");
            let device = format!("/sys/block/{}/size", name.replace('/', "!"));
            (Path::new(&device).exists().then(|| name.into()))
                .ok_or("expected one of the disks in /sys/block")
        }
        ValueKind::Command if text.trim().is_empty() => Err("expected a command"),
        _ => Ok(text.into()),
    }
}

fn is_optional(argument: &Parameter) -> bool {
    argument.default.is_some()
        || ["duration", OTHER_DURATION, "interval", "count"].contains(&argument.name)
}

fn argument(parameter: &Parameter) -> Arg {
    let argument = Arg::new(parameter.name)
        .help(parameter.help)
        .hide(parameter.help.is_empty())
        .default_value(parameter.default);
    let argument = match parameter.is_positional {
        true => argument.required(!is_optional(parameter)),
        false if parameter.name == OTHER_DURATION => argument.long("duration"),
        false => (argument.long(parameter.name).short(parameter.short)).alias(parameter.alias),
    };
    match parameter.value {
        Some((_, ValueKind::Count)) => argument.action(ArgAction::Count),
        Some((name, ValueKind::Choice(words))) => argument
            .value_name(name)
            .value_parser(Vec::from_iter(words.split(','))),
        Some((name, kind)) => {
            (argument.value_name(name)).value_parser(move |text: &str| check(kind, text))
        }
        None => argument.action(ArgAction::SetTrue),
    }
}

/// How one tool is called.
pub struct Syntax {
    parameters: Vec<Parameter>,
    command: Command,
}

impl Syntax {
    pub fn new(name: &'static str, header: &Header) -> Result<Self> {
        let parameters = Self::parameters(name, header)?;
        let examples = header.all("example").map(|example| {
            let (words, meaning) = example.split_once("  ").unwrap_or((example, ""));
            format!("\n  {meaning}:\n    sonde {name} {words}")
        });
        let output_help = match header.all("stacks").any(|words| !words.contains("live")) {
            true => "Write to this file; .svg, .html, .folded, .pprof and .json name formats",
            false => "Write to this file",
        };
        let output = Arg::new("output")
            .short(Some('o').filter(|&o| parameters.iter().all(|own| own.short != Some(o))))
            .long("output")
            .value_name("FILE");
        let command_help = match header.all("scope").any(|scope| scope == "process") {
            true => "Run this command, and trace it until it exits",
            false => "Run this command, and trace it and its children until it exits",
        };
        // strace's users write no `--` before the command.
        let has_bare_command = header.all("syscalls").next().is_some();
        let child = Arg::new("command")
            .value_name("COMMAND")
            .last(!has_bare_command)
            .trailing_var_arg(has_bare_command)
            .num_args(1..);
        let mut command = Command::new(name)
            .bin_name(format!("sonde {name}"))
            .about(header.description.clone())
            .after_help(format!("Examples:{}", String::from_iter(examples)))
            .args_override_self(true)
            .args(parameters.iter().map(argument))
            .arg(
                output
                    .value_parser(value_parser!(PathBuf))
                    .help(output_help),
            )
            .arg((child.value_parser(value_parser!(OsString))).help(command_help));
        for names in EXCLUSIVE.into_iter().chain(header.all("exclusive")) {
            let exists = |name: &&str| {
                // A bare command may turn out to be the duration.
                !(has_bare_command && *name == "command")
                    && command.get_arguments().any(|a| a.get_id() == name)
            };
            let members: Vec<_> = names.split(' ').filter(exists).collect();
            command = command.group(ArgGroup::new(names).args(members));
        }
        Ok(Self {
            parameters,
            command,
        })
    }

    pub(crate) fn parameters(tool: &str, header: &Header) -> Result<Vec<Parameter>> {
        let own = header.all("argument").chain(header.all("flag"));
        let mut parameters: Vec<_> = own.map(Parameter::parse).collect::<Result<_>>()?;
        for spec in header.all("shared").flat_map(|line| line.split(", ")) {
            let Parameter { name, short, .. } = Parameter::parse(spec)?;
            let mut shared = (SHARED.into_iter().chain(OF_EVERY_TOOL)).flat_map(Parameter::parse);
            let shared = shared.find(|shared| shared.name == name);
            let shared = shared.with_context(|| format!("no shared flag is called --{name}"))?;
            parameters.push(Parameter { short, ..shared });
        }
        let mut standard = OF_EVERY_TOOL.to_vec();
        match header.all("stacks").next() {
            Some(words) if words.contains("live") => {}
            Some(_) => standard.extend(OF_STACK_TOOLS),
            None => {}
        }
        if !tool.starts_with(super::DOTNET) {
            standard.extend(OF_KERNEL_TOOLS);
        }
        let has_number = (parameters.iter()).any(|own| own.is_positional && is_optional(own));
        if parameters.iter().all(|own| own.name != "duration") {
            standard.push("duration SECONDS:seconds  Stop after this long");
            standard.push("--seconds SECONDS:seconds");
        } else if !has_number && header.all("syscalls").next().is_none() {
            standard.push("seconds SECONDS:seconds  Stop after this long");
        }
        for parameter in standard.into_iter().flat_map(Parameter::parse) {
            if parameters.iter().all(|own| own.name != parameter.name) {
                parameters.push(parameter);
            }
        }
        Ok(parameters)
    }

    pub fn into_command(self) -> Command {
        self.command
    }

    /// For showing the script, which needs no argument.
    pub fn with_nothing_required(mut self) -> Self {
        self.command = self.command.mut_args(|argument| argument.required(false));
        self
    }

    /// `words` starts with the tool's name.
    pub fn parse(self, words: &[OsString]) -> Result<Flags, clap::Error> {
        let mut matches = self.command.try_get_matches_from(words)?;
        let mut flags = Flags {
            output: matches.remove_one("output"),
            command: matches.remove_many("command").map(Vec::from_iter),
            ..Flags::default()
        };
        for Parameter { name, value, .. } in self.parameters {
            match value {
                Some((_, ValueKind::Count)) => match matches.get_count(name) {
                    0 => {}
                    count => _ = flags.values.insert(name, Some(count.to_string())),
                },
                Some((_, ValueKind::Command)) => {
                    let line = matches.remove_one::<String>(name);
                    flags.command = flags.command.or(line.as_deref().map(split_command));
                }
                Some((_, kind)) => {
                    flags
                        .names
                        .extend((kind == ValueKind::Name).then_some(name));
                    flags.pattern = flags.pattern.or((kind == ValueKind::Probe).then_some(name));
                    let text = matches.remove_one::<String>(name);
                    flags.values.extend(text.map(|text| (name, Some(text))));
                }
                None if matches.get_flag(name) => _ = flags.values.insert(name, None),
                None => {}
            }
        }
        if let Some(seconds) = flags.values.remove(OTHER_DURATION) {
            flags.values.insert("duration", seconds);
        }
        // Where a command needs no `--`, a trailing duration looks like one.
        if let Some([word]) = flags.command.as_deref()
            && let Ok(seconds) = check(ValueKind::Seconds, &word.to_string_lossy())
        {
            flags.values.insert("duration", Some(seconds));
            flags.command = None;
        }
        Ok(flags)
    }
}
