//! `sonde dtrace`: from DTrace's command line to a run.

mod arguments;

use std::ffi::OsString;
use std::fmt::Write;
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::process::{getegid, geteuid, getgid, getppid, getuid};
use rustix::time::{ClockId, clock_gettime};
use sonde_dsl::dtrace::{self, LastPart, Layout, Options, Piece};
use sonde_dsl::engine::{Engine, Row};
use sonde_dsl::ir::Map;
use sonde_dsl::record::Record;
use sonde_dsl::source::{Source, Sources};
use sonde_dsl::types::Type;
use sonde_host::Machine;
use sonde_report::script::{Consumer, Printer, Values, for_terminal};

use self::arguments::{Arguments, Named};
use crate::log::Log;
use crate::privileges;
use crate::run::{self, Goal, Settings, Sink, Target};

pub fn syntax() -> clap::Command {
    <Arguments as clap::CommandFactory>::command()
}

/// `words[0]` is `dtrace`.
pub fn main(words: &[OsString]) -> Result<u8> {
    let (arguments, named) = Arguments::read(words)?;
    if arguments.version {
        return run::print(concat!("dtrace: sonde v", env!("CARGO_PKG_VERSION"), "\n"));
    } else if named.is_empty() && !arguments.list {
        bail!("No probes are given. Use -n PROGRAM or -s FILE, or see --help.");
    }
    let (titles, pieces): (Vec<_>, Vec<_>) = named
        .into_iter()
        .map(|Named(title, piece)| (title, piece))
        .unzip();
    let mut settings = Settings {
        goal: if arguments.only_compile {
            Goal::Compile
        } else {
            Goal::Trace
        },
        pid: arguments.pid,
        command: arguments
            .command
            .as_deref()
            .map(crate::arguments::split_command),
        script_picks_processes: true,
        show_ir: arguments.show_ir,
        output: arguments.output.clone(),
        appends: true,
        always_waits: true,
        log: Log {
            verbose: arguments.verbose,
            quiet: true,
            ..Log::default()
        },
        ..Settings::default()
    };
    settings.host.include_directories = arguments.include_directories.clone();
    let target = Target::open(&settings)?;
    let options = Options {
        settings: arguments.settings()?,
        operands: arguments.operands.clone(),
        process: about_this_process(pieces.first()),
        target: arguments.pid.or(target.child_pid()),
        target_is_held: target.child_pid().is_some(),
        preamble: arguments.preamble(),
        booted_at: time_on(ClockId::Realtime).saturating_sub(time_on(ClockId::Boottime)),
    };
    let machine = settings.machine(&target);
    if arguments.list {
        return list(pieces, &options, &machine, settings.log);
    }

    let (compilation, layout) = dtrace::compile(&pieces, &options, &machine);
    drop(machine);
    for diagnostic in &compilation.diagnostics {
        settings.log.diagnostic(diagnostic, &compilation.sources);
    }
    let Some(program) = compilation.program else {
        // Without privileges, most probes cannot even be found.
        return privileges::check()
            .or_else(|error| {
                if arguments.only_compile {
                    Ok(())
                } else {
                    Err(error)
                }
            })
            .map(|()| 1);
    };
    settings.user_process = layout.user_process;
    let mut sink = Output {
        consumer: Consumer::new(&layout),
        target: options.target,
        log: settings.log,
        layout: &layout,
        titles,
    };
    if program.probes.is_empty() && !arguments.only_compile {
        bail!("No probes to attach");
    }
    run::run_compiled(
        &program,
        &compilation.sources,
        &settings,
        target,
        &mut Default::default(),
        &mut sink,
    )
}

fn time_on(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

pub fn about_this_process(first: Option<&Piece>) -> Vec<(&'static str, String)> {
    let numbers = [
        ("pid", std::process::id()),
        (
            "ppid",
            getppid().map_or(0, |pid| pid.as_raw_nonzero().get() as u32),
        ),
        ("uid", getuid().as_raw()),
        ("euid", geteuid().as_raw()),
        ("gid", getgid().as_raw()),
        ("egid", getegid().as_raw()),
    ];
    let script = first
        .map(|piece| &*piece.source.name)
        .filter(|name| !name.starts_with('-'));
    let numbers = numbers
        .into_iter()
        .map(|(name, number)| (name, number.to_string()));
    numbers
        .chain([("0", script.unwrap_or("dtrace").into())])
        .collect()
}

fn list(mut pieces: Vec<Piece>, options: &Options, machine: &Machine, log: Log) -> Result<u8> {
    if pieces.is_empty() {
        pieces.push(Piece {
            source: Source::new("-l", ":::"),
            last_part: LastPart::Name,
        });
    }
    let mut sources = Sources::default();
    let probes = match dtrace::list(&pieces, options, log.verbose, &mut sources, machine) {
        Ok(probes) => probes,
        Err(diagnostic) => {
            log.diagnostic(&diagnostic, &sources);
            return Ok(1);
        }
    };
    let row = |[id, provider, module, function, name]: [&str; 5]| {
        format!("{id:>5} {provider:>10} {module:>17} {function:>33} {name}\n")
    };
    let mut text = row(["ID", "PROVIDER", "MODULE", "FUNCTION", "NAME"]);
    for (probe, types) in probes {
        text += &row([
            &probe.id().to_string(),
            &probe.provider,
            &probe.module,
            &probe.function,
            &probe.name,
        ]);
        for (index, ty) in types.iter().enumerate() {
            let _ = writeln!(text, "\t\targs[{index}]: {ty}");
        }
    }
    run::print(&for_terminal(text.as_bytes()))
}

struct Output<'a> {
    consumer: Consumer<'a>,
    layout: &'a Layout,
    /// Of each piece of the program.
    titles: Vec<String>,
    target: Option<u32>,
    log: Log,
}

impl Output<'_> {
    fn notice(&self, text: String) {
        if !self.layout.settings.quiet {
            self.log.write(&format!("dtrace: {text}\n"));
        }
    }
}

impl Sink for Output<'_> {
    fn attached(&mut self, _: &mut dyn Engine, _: &mut Values) -> Result<()> {
        for (title, &count) in self.titles.iter().zip(&self.layout.matched) {
            self.notice(format!(
                "{title} matched {count} probe{}",
                if count == 1 { "" } else { "s" }
            ));
        }
        Ok(())
    }

    fn value(&mut self, ty: &Type, record: Record, printer: &mut Printer) {
        self.consumer.event(ty, record, printer);
    }

    fn takes(&self, _: &Map) -> bool {
        true
    }

    fn map(&mut self, map: &Map, rows: Vec<Row>, values: &mut Values) -> Result<()> {
        self.consumer.update(map, &rows, false, values);
        Ok(())
    }

    fn emptied_map(&mut self, map: &Map, rows: Vec<Row>, values: &mut Values) -> Result<()> {
        self.consumer.update(map, &rows, true, values);
        Ok(())
    }

    fn target_exited(&mut self) {
        self.notice(format!(
            "pid {} has exited",
            self.target.unwrap_or_default()
        ));
    }

    fn last_words(&mut self, printer: &mut Printer) {
        self.consumer.finish(printer);
    }
}
