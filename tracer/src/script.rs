//! `sonde [flags] SCRIPT`: from bpftrace's command line to a run.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{CommandFactory, Parser};
use sonde_dsl::source::{Source, Sources};
use sonde_report::profile::Format;

use crate::arguments::{Arguments, Mode, Stage};
use crate::log::{Log, reason};
use crate::run::{self, Goal, Settings};
use crate::{info, list, report};

/// The release of bpftrace whose language and output sonde follows.
pub const BPFTRACE_VERSION: &str = "v0.27.1";

pub const LARGEST_SCRIPT: u64 = 16 << 20;

/// `name` is what the program was called as.
pub fn main(name: &str, words: &[OsString]) -> Result<u8> {
    let help = || Arguments::command().render_help().to_string();
    let arguments = match Arguments::try_parse_from(words) {
        Ok(arguments) if words.len() > 1 => arguments,
        Ok(_) => {
            Log::default().write(&help());
            return Ok(1);
        }
        Err(error) => {
            // The whole help would scroll the complaint out of sight.
            let (error, help) = (error.to_string(), help());
            let complaint = error.trim_start_matches("error: ").split("Usage:").next();
            let usage = help.find("USAGE:").zip(help.find("OPTIONS:"));
            let usage = usage.map_or("", |(start, end)| &help[start..end]);
            bail!(
                "{}\n\n{usage}For the options, see --help.",
                complaint.unwrap_or("").trim_end()
            );
        }
    };
    if arguments.help {
        return run::print(&help());
    } else if arguments.version && name == "bpftrace" {
        return run::print(&format!("bpftrace {BPFTRACE_VERSION}\n"));
    } else if arguments.version {
        return run::print(concat!("sonde v", env!("CARGO_PKG_VERSION"), "\n"));
    }
    arguments.check()?;
    for feature in arguments.refused_features()? {
        feature.refuse();
    }
    if arguments.emit_elf.is_some() {
        // Few loaders have a section name for such a program.
        sonde_ebpf::Feature::SleepableTracepoints.refuse();
    }
    if arguments.info {
        return run::print(&info::report());
    }

    let mut settings = settings(&arguments)?;
    let mut operands = arguments.operands.iter();
    let first = arguments.operands.first().map(Path::new);
    let script = match (&arguments.program, first) {
        (Some(text), _) => Source::new("stdin", text),
        (None, _) if arguments.list && !first.is_some_and(is_script_file) => {
            ensure!(
                operands.len() <= 1,
                "USAGE: -l takes one pattern. Put it in quotes."
            );
            return list::matching(&first.unwrap_or(Path::new("")).to_string_lossy(), &settings);
        }
        (None, Some(path)) => {
            operands.next();
            read_script(path)?
        }
        (None, None) => bail!("USAGE: filename or -e 'program' required."),
    };
    add_parameters(&mut settings.compiler, operands);
    if arguments.mode()? == Mode::Format {
        return lay_out(script, &settings);
    } else if arguments.list {
        return list::used_by(script, &settings);
    }
    match settings.output.as_deref().and_then(Format::for_path) {
        Some(format) => report::run_to_profile(script, settings, format),
        None => run::run(script, &settings, &mut run::PrintEverything),
    }
}

/// `--fmt`. The output may be the script's own file.
fn lay_out(script: Source, settings: &Settings) -> Result<u8> {
    ensure!(
        !script.text.contains(char::REPLACEMENT_CHARACTER),
        "'{}' is not UTF-8",
        script.name
    );
    let mut sources = Sources::default();
    let file = sources.add(script);
    match (
        sonde_dsl::lay_out(file, &sources.get(file).text, sonde_dsl::Style::Spread),
        &settings.output,
    ) {
        (Ok(text), None) => run::print(&text),
        (Ok(text), Some(path)) => run::write_file(path, text.as_bytes()).map(|()| 0),
        (Err(diagnostic), _) => {
            settings.log.diagnostic(&diagnostic, &sources);
            Ok(1)
        }
    }
}

fn settings(arguments: &Arguments) -> Result<Settings> {
    let stages = arguments.stages()?;
    let (mode, goal) = match (arguments.mode()?, &arguments.emit_elf) {
        (_, Some(path)) => (sonde_dsl::Mode::Trace, Goal::WriteObject(path.clone())),
        (Mode::CompileOnly | Mode::Format, _) => (sonde_dsl::Mode::Trace, Goal::Compile),
        (Mode::Run(mode), _) if arguments.dry_run => (mode, Goal::Attach),
        (Mode::Run(mode), _) => (mode, Goal::Trace),
    };
    let chosen =
        crate::containers::choose(arguments.container.as_deref(), arguments.pod.as_deref())?;
    let cgroup = match &arguments.cgroup {
        Some(path) => Some(crate::tools::cgroup_id(path)?),
        None => chosen.as_ref().map(|it| it.cgroup_id()).transpose()?,
    };
    Ok(Settings {
        is_one_of_many: false,
        compiler: sonde_dsl::Options {
            mode,
            cgroup,
            environment: environment(),
            includes: arguments.includes.clone(),
            allow_unsafe: arguments.allow_unsafe,
            report_missing_keys: arguments.warnings > 0,
            ..Default::default()
        },
        host: sonde_host::Settings {
            include_directories: arguments.include_directories.clone(),
            debug_directories: arguments.debug_directories(),
            traceable_functions: arguments.traceable_functions.clone(),
            replay: arguments.replay.clone(),
            residents: chosen.map(|it| it.residents).unwrap_or_default(),
            ..Default::default()
        },
        goal,
        pid: arguments.pid()?,
        other_pids: Vec::new(),
        command: arguments.command_words(),
        script_picks_processes: arguments.follow,
        follows_descendants: arguments.follow,
        unprivileged: None,
        duration: None,
        processes: Default::default(),
        probe_filter: arguments.probe_filter.clone(),
        show_ir: stages.contains(&Stage::Ir),
        show_instructions: stages.contains(&Stage::Instructions),
        show_verifier_log: stages.contains(&Stage::Verifier),
        output: arguments.output.clone(),
        format: arguments.format()?,
        buffering: arguments.buffering()?,
        blank_lines_at_exit: true,
        prints_to_stderr: false,
        log: Log {
            quiet: arguments.quiet,
            verbose: arguments.verbose,
            no_warnings: arguments.no_warnings,
        },
        ..Settings::default()
    })
}

/// The variables that can override a script's config block.
pub fn environment() -> Vec<(String, String)> {
    let text =
        |(name, value): (OsString, OsString)| name.into_string().ok().zip(value.into_string().ok());
    let variables = std::env::vars_os().filter_map(text);
    variables
        .filter(|(name, _)| name.starts_with("BPFTRACE_"))
        .collect()
}

pub fn add_parameters<'a>(
    options: &mut sonde_dsl::Options,
    words: impl Iterator<Item = &'a OsString>,
) {
    for word in words.map(|word| word.to_string_lossy()) {
        match word
            .strip_prefix("--")
            .map(|named| (named, named.split_once('=')))
        {
            Some((_, Some((name, value)))) => options.named.push((name.into(), Some(value.into()))),
            Some((name, None)) => options.named.push((name.into(), None)),
            None => options.positional.push(word.into_owned()),
        }
    }
}

fn is_script_file(path: &Path) -> bool {
    path == Path::new("-") || path.metadata().is_ok_and(|file| !file.is_dir())
}

pub fn read_script(path: &Path) -> Result<Source> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin {
        "stdin".into()
    } else {
        path.to_string_lossy()
    };
    let mut bytes = Vec::new();
    let mut read = |file: &mut dyn Read| file.take(LARGEST_SCRIPT + 1).read_to_end(&mut bytes);
    let outcome = match is_stdin {
        true => read(&mut io::stdin()),
        false => File::open(path).and_then(|mut file| read(&mut file)),
    };
    outcome.map_err(|error| anyhow!("failed to open file '{name}': {}", reason(error)))?;
    let most = LARGEST_SCRIPT >> 20;
    ensure!(
        bytes.len() as u64 <= LARGEST_SCRIPT,
        "'{name}' is larger than a script may be ({most} MiB)"
    );
    ensure!(
        !bytes.contains(&0),
        "'{name}' is not a script: it holds zero bytes, so it is binary or UTF-16"
    );
    // Comments in old scripts can be in any encoding.
    let source = Source::of_file(name, &String::from_utf8_lossy(&bytes));
    Ok(match path.parent().filter(|_| !is_stdin) {
        Some(parent) if parent.as_os_str().is_empty() => source.in_directory("."),
        Some(parent) => source.in_directory(parent),
        None => source,
    })
}
