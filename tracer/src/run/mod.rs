//! Runs one script from its text to its exit status. Scripts and packaged tools both come here.

mod actions;
mod checks;
mod child;
mod destination;
mod external;
mod faults;
mod filter;
mod notify;
mod session;
mod settings;
mod signals;
mod target;

use anyhow::Result;
use sonde_dsl::diagnostic::{Diagnostic, Severity};
use sonde_dsl::engine::{Engine, EngineError};
use sonde_dsl::ir::Program;
use sonde_dsl::source::{Source, Sources};
use sonde_dsl::{Compilation, NamedOption};
use sonde_ebpf::Compiled;
use sonde_report::script::{Output, Printer, Values};
use sonde_unprivileged::{Selection, StandIn, Unprivileged};

pub use self::destination::{open, print, status_after, write_file};
use self::session::Session;
pub use self::session::probes_of;
pub use self::settings::{Buffering, Goal, PrintEverything, Settings, Sink};
pub use self::target::Target;
use crate::directory::Directory;
use crate::log::Log;
use crate::names::MachineSymbols;
use crate::{limits, privileges};

/// bpftrace's status when a script is refused.
const SCRIPT_FAILED: u8 = 1;
/// Its status when a good script cannot be loaded or attached.
const ENGINE_FAILED: u8 = 255;

/// Returns the exit status. Faults of the script and of the engine are reported here, since
/// they point into the script's text; any other failure is returned.
pub fn run(script: Source, settings: &Settings, sink: &mut dyn Sink) -> Result<u8> {
    if matches!(settings.goal, Goal::Trace | Goal::Attach) && settings.unprivileged.is_none() {
        privileges::check()?;
    }
    let target = Target::open(settings)?;
    let Compilation {
        program, sources, ..
    } = compile(script, settings, &target);
    let Some(mut program) = program else {
        return Ok(SCRIPT_FAILED);
    };
    if program.probes.is_empty() {
        settings.log.write("No probes to attach\n");
        return Ok(SCRIPT_FAILED);
    }
    if let Some(pattern) = &settings.probe_filter {
        filter::keep_matching(&mut program, pattern)?;
        if program.probes.is_empty() {
            print(if settings.log.quiet {
                ""
            } else {
                "No probes to attach\n"
            })?;
            return Ok(SCRIPT_FAILED);
        }
    }
    sink.compiled(&program)?;
    execute(&program, &sources, settings, target, sink).or_else(|error| {
        let diagnostic = explain(error.downcast()?, Severity::Error, &program);
        settings.log.diagnostic(&diagnostic, &sources);
        Ok(ENGINE_FAILED)
    })
}

/// Reports every diagnostic.
fn compile(script: Source, settings: &Settings, target: &Target) -> Compilation {
    let log = settings.log;
    let machine = settings.machine(target);
    let mut options = settings.compiler.clone();
    options.child_pid = target.child_pid();
    // An option that only a dropped `comptime` branch reads is still the script's.
    let text = script.text.clone();
    let mut compilation = match settings.unprivileged {
        Some(_) => sonde_dsl::compile(script, &options, &StandIn(&machine)),
        None => sonde_dsl::compile(script, &options, &machine),
    };
    options
        .named
        .retain(|(name, _)| !text.contains(&format!("getopt(\"{name}\"")));
    for diagnostic in &compilation.diagnostics {
        log.diagnostic(diagnostic, &compilation.sources);
    }
    if compilation.program.is_some() && !accepts(&compilation.named_options, &options.named, log) {
        compilation.program = None;
    }
    compilation
}

/// Whether the script reads each of the `given` options. If not, or on `--help`, lists its own.
fn accepts(known: &[NamedOption], given: &[(String, Option<String>)], log: Log) -> bool {
    let unknown = given
        .iter()
        .filter(|(name, _)| known.iter().all(|option| option.name != *name));
    let (help, wrong): (Vec<_>, Vec<_>) = unknown
        .map(|(name, _)| format!("--{name}"))
        .partition(|flag| flag == "--help");
    if !wrong.is_empty() {
        log.error(format_args!(
            "unexpected program command line options: {}",
            wrong.join(", ")
        ));
    } else if help.is_empty() {
        return true;
    }
    let describe = |NamedOption { name, description }: &NamedOption| match description {
        _ if help.is_empty() => format!(" --{name}"),
        Some(description) => format!("\n--{name}: {description}"),
        None => format!("\n--{name}"),
    };
    let options: String = known.iter().map(describe).collect();
    if options.is_empty() {
        log.write("HINT: no custom program options defined.\n");
    } else {
        log.write(&format!("HINT: expected program options:{options}\n"));
    }
    false
}

fn execute(
    program: &Program,
    sources: &Sources,
    settings: &Settings,
    target: Target,
    sink: &mut dyn Sink,
) -> Result<u8> {
    if settings.show_ir {
        print(&program.to_string())?;
    }
    if let Some(mut threads) = settings.unprivileged.clone() {
        if let Some(child) = target.child_pid() {
            threads.selection = Selection::Command(child);
        }
        limits::raise_for_tracing();
        let log = settings.log;
        let tell = Box::new(move |line: &str| log.write(&format!("{line}\n")));
        let mut engine = Unprivileged::new(program, threads, settings.processes.clone(), tell)?;
        return drive(&mut engine, program, sources, settings, target, sink);
    }
    let options = sonde_ebpf::Options {
        pid: settings.pid.filter(|_| !settings.script_picks_processes),
        child: target
            .child_pid()
            .filter(|_| !settings.script_picks_processes),
        verbose: settings.log.verbose || settings.show_verifier_log,
        drained_maps: (0..)
            .map(sonde_dsl::ir::MapId)
            .zip(&program.maps)
            .filter_map(|(id, map)| sink.drains(map).then_some(id))
            .collect(),
        processes: settings.processes.clone(),
        targets: settings.pid.into_iter().chain(target.child_pid()).collect(),
    };
    let compiled = Compiled::new(program, sources, &options)?;
    if settings.show_instructions {
        print(&compiled.listing())?;
    }
    match &settings.goal {
        Goal::Trace | Goal::Attach => {}
        Goal::Compile => return Ok(0),
        Goal::WriteObject(path) => return write_file(path, &compiled.to_elf()?).map(|()| 0),
    }

    limits::raise_for_tracing();
    drive(
        &mut compiled.load()?,
        program,
        sources,
        settings,
        target,
        sink,
    )
}

fn drive(
    engine: &mut dyn Engine,
    program: &Program,
    sources: &Sources,
    settings: &Settings,
    target: Target,
    sink: &mut dyn Sink,
) -> Result<u8> {
    let output = Output::new(match &settings.output {
        None if settings.prints_to_stderr => destination::standard_error(),
        path => destination::open(path.as_deref())?,
    });
    let directories = settings.host.debug_directories.clone();
    let log = settings.log;
    settings.processes.on_warning(move |text| log.warning(text));
    let symbols = MachineSymbols::new(settings.processes.clone(), &program.config, directories);
    let mut names = Directory::new(symbols);
    let printer = Printer::new(Values::new(program, &mut names), output, settings.format);
    Session::new(sources, settings, engine, printer, target, sink)?.run()
}

fn explain(error: EngineError, severity: Severity, program: &Program) -> Diagnostic {
    let spans = error.site.map(|site| program.spans(site));
    Diagnostic::new(severity, spans.unwrap_or_default(), error.message).with_hint(error.remedy)
}
