//! Runs one script from its text to its exit status. Scripts and packaged tools both come here.

mod actions;
mod checks;
mod child;
mod destination;
mod engines;
mod external;
mod faults;
mod filter;
pub mod notify;
mod output_file;
mod session;
mod settings;
mod signals;
mod speculations;
mod target;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Result, bail};
use sonde_dsl::diagnostic::{Diagnostic, Severity};
use sonde_dsl::engine::EngineError;
use sonde_dsl::ir::Program;
use sonde_dsl::source::{Source, Sources};
use sonde_dsl::{Compilation, NamedOption};
use sonde_report::script::{Output, Printer, Values};
use sonde_unprivileged::StandIn;

pub use self::child::{Child, Tie, find_program};
pub use self::destination::{open, print, reserve, screen, status_after, write_file};
pub use self::engines::Dotnet;
pub use self::output_file::OutputFile;
use self::session::Session;
pub use self::session::probes_of;
pub use self::settings::{Buffering, Goal, PrintEverything, Settings, Sink};
pub use self::signals::Signals;
pub use self::target::{Target, exits_within};
use crate::directory::Directory;
use crate::dotnet_names::WithDotnet;
use crate::log::Log;
use crate::names::MachineSymbols;

/// bpftrace's status when a script is refused.
const SCRIPT_FAILED: u8 = 1;
/// Its status when a good script cannot be loaded or attached.
const ENGINE_FAILED: u8 = 255;

/// Returns the exit status. Faults of the script and of the engine are reported here, since
/// they point into the script's text; any other failure is returned.
pub fn run(script: Source, settings: &Settings, sink: &mut dyn Sink) -> Result<u8> {
    let (target, mut dotnet) = engines::open_target(&script, settings)?;
    let Compilation {
        program, sources, ..
    } = compile(script, settings, &target);
    let Some(mut program) = program else {
        ensure_running(settings, target.pidfd())?;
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
    run_compiled(&program, &sources, settings, target, &mut dotnet, sink)
}

/// The rest of [`run`], for a program from any front end.
pub fn run_compiled(
    program: &Program,
    sources: &Sources,
    settings: &Settings,
    target: Target,
    dotnet: &mut Dotnet,
    sink: &mut dyn Sink,
) -> Result<u8> {
    sink.compiled(program)?;
    if settings.show_ir {
        print(&program.to_string())?;
    }
    let pidfd = (target.pidfd().filter(|_| settings.pid.is_some()))
        .and_then(|it| it.try_clone_to_owned().ok());
    let loaded = engines::load(program, sources, settings, &target, dotnet, sink);
    let status = loaded.and_then(|loaded| {
        let Some(mut loaded) = loaded else {
            return Ok(0);
        };
        let mut names = directory(program, settings, dotnet);
        let mut values = Values::new(program, &mut names);
        if let Some(origin) = loaded.clock_origin {
            values.set_clock_origin(Duration::from_nanos(origin));
        }
        let (engine, printer) = (&mut *loaded.engine, printer(values, settings)?);
        Session::new(sources, settings, engine, printer, target, sink)?.run()
    });
    status.or_else(|error| {
        let diagnostic = explain(error.downcast()?, Severity::Error, program);
        ensure_running(settings, pidfd.as_ref().map(AsFd::as_fd))?;
        settings.log.diagnostic(&diagnostic, sources);
        Ok(ENGINE_FAILED)
    })
}

/// For a run that has failed. If the process of `-p` has gone meanwhile, that is the cause to give.
fn ensure_running(settings: &Settings, pidfd: Option<BorrowedFd<'_>>) -> Result<()> {
    // Its memory and files go a moment before it has exited.
    const LAST_MOMENT: Duration = Duration::from_millis(20);
    match settings.pid.zip(pidfd) {
        Some((pid, pidfd)) if exits_within(pidfd, LAST_MOMENT) => {
            bail!("process {pid} exited before it could be traced")
        }
        _ => Ok(()),
    }
}

/// Reports every diagnostic.
fn compile(script: Source, settings: &Settings, target: &Target) -> Compilation {
    let log = settings.log;
    let machine = settings.machine(target);
    let mut options = settings.compiler.clone();
    options.child_pid = target.child_pid();
    options.follow = (settings.pid.or(target.child_pid())).filter(|_| settings.follows_descendants);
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

/// Names for the addresses and ids that the script prints.
fn directory(
    program: &Program,
    settings: &Settings,
    dotnet: &Dotnet,
) -> Directory<WithDotnet<MachineSymbols>> {
    let (directories, log) = (settings.host.debug_directories.clone(), settings.log);
    settings.processes.on_warning(move |text| log.warning(text));
    let symbols = MachineSymbols::new(settings.processes.clone(), &program.config, directories);
    Directory::new(WithDotnet::new(dotnet.names.clone(), symbols))
}

fn printer<'a>(values: Values<'a>, settings: &Settings) -> Result<Printer<'a>> {
    let output = Output::new(match &settings.output {
        None if settings.prints_to_stderr => destination::standard_error(),
        Some(path) if settings.appends => destination::open_to_append(path)?,
        path => destination::open(path.as_deref())?,
    });
    Ok(Printer::new(values, output, settings.format))
}

fn explain(error: EngineError, severity: Severity, program: &Program) -> Diagnostic {
    let spans = error.site.map(|site| program.spans(site));
    Diagnostic::new(severity, spans.unwrap_or_default(), error.message).with_hint(error.remedy)
}
