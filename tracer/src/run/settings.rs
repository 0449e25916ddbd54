//! What a caller tells the run loop, and how it takes part in the run.

use std::ffi::OsString;
use std::ops::ControlFlow;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use sonde_dsl::engine::{Engine, Row};
use sonde_dsl::ir::{Map, MapId, Program};
use sonde_dsl::record::Record;
use sonde_dsl::types::Type;
use sonde_host::Machine;
use sonde_report::script::{OutputFormat, Printer, Values};

use super::{Target, Tie};
use crate::log::Log;

#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// The run fills in the child's pid.
    pub compiler: sonde_dsl::Options,
    /// The run fills in the target, and whether unsafe probes are allowed.
    pub host: sonde_host::Settings,
    pub goal: Goal,
    /// Trace this process, until it exits.
    pub pid: Option<u32>,
    /// Without `pid`: the processes that `dotnet` probes trace.
    pub other_pids: Vec<u32>,
    /// Start this program with these arguments, and trace until it exits.
    pub command: Option<Vec<OsString>>,
    pub tie: Tie,
    /// The target only ends the run. Probes fire for every process, and the script filters.
    pub script_picks_processes: bool,
    /// Run a tool's script without eBPF, on these threads or on the command.
    pub unprivileged: Option<sonde_unprivileged::Target>,
    /// Probes fire in the target's descendants too, and nowhere else.
    pub follows_descendants: bool,
    /// Where the script picks processes: the one that all its probes in user code are for.
    pub user_process: Option<u32>,
    /// Go on until something ends the run, even if no probe is left that could fire.
    pub always_waits: bool,
    /// Stop this long after the probes are attached.
    pub duration: Option<Duration>,
    /// A regular expression that probes must match.
    pub probe_filter: Option<String>,
    pub show_ir: bool,
    pub show_instructions: bool,
    pub show_verifier_log: bool,
    /// Standard output, if `None`.
    pub output: Option<PathBuf>,
    /// Keep what that file holds.
    pub appends: bool,
    /// With no file, use standard error instead, to stay apart from a command's own output.
    pub prints_to_stderr: bool,
    pub format: OutputFormat,
    pub buffering: Buffering,
    /// The two that bpftrace prints ahead of the maps.
    pub blank_lines_at_exit: bool,
    pub log: Log,
    /// Other scripts run in this process, so the caller tells the service manager how far all are.
    pub is_one_of_many: bool,
    /// The address spaces that the run's stacks refer to.
    pub processes: sonde_stacks::Processes,
}

/// How far to take a script.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Goal {
    Compile,
    WriteObject(PathBuf),
    Attach,
    #[default]
    Trace,
}

/// When output that does not yet fill the buffer is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Buffering {
    /// After each event.
    None,
    /// When no event is waiting.
    #[default]
    UntilIdle,
    /// At exit.
    Full,
}

impl Settings {
    pub fn machine(&self, target: &Target) -> Machine {
        Machine::new(sonde_host::Settings {
            pid: self.pid,
            command: target.program(),
            allow_unsafe: self.compiler.allow_unsafe,
            ask_kernel: Some(sonde_ebpf::kernel_address),
            ..self.host.clone()
        })
    }
}

/// A caller's part in a run. The hooks are called in the order in which they stand here, and an
/// error from one ends the run. `Values` has the program, names for addresses, and text for keys.
#[allow(unused_variables)]
pub trait Sink {
    /// The script is good. Nothing is loaded yet.
    fn compiled(&mut self, program: &Program) -> Result<()> {
        Ok(())
    }

    /// Whether the sink empties this map while probes write to it.
    fn drains(&self, map: &Map) -> bool {
        false
    }

    /// The probes are live. A child command has not been released yet.
    fn attached(&mut self, engine: &mut dyn Engine, values: &mut Values) -> Result<()> {
        Ok(())
    }

    /// The command is released and the iterators have run. This comes however short the run is.
    fn started(&mut self, engine: &mut dyn Engine, values: &mut Values) -> Result<()> {
        Ok(())
    }

    /// The time between calls to [`Sink::tick`].
    fn period(&self) -> Option<Duration> {
        None
    }

    /// A descriptor that is readable when a tick is wanted at once, and whether one is now.
    fn bell(&self) -> Option<(BorrowedFd<'_>, bool)> {
        None
    }

    /// `Break` ends the run as Ctrl-C does.
    fn tick(&mut self, engine: &mut dyn Engine, values: &mut Values) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }

    /// Shows what the script passed to `print`.
    fn value(&mut self, ty: &Type, record: Record, printer: &mut Printer) {
        printer.value(ty, record);
    }

    /// No event is waiting.
    fn idle(&mut self, printer: &mut Printer) {}

    /// The script has cleared or zeroed these rows.
    fn emptied(&mut self, map: MapId, rows: &[Row], values: &mut Values) {}

    /// Whether this map goes to [`Sink::map`] whenever it would be printed.
    fn takes(&self, map: &Map) -> bool {
        false
    }

    fn map(&mut self, map: &Map, rows: Vec<Row>, values: &mut Values) -> Result<()> {
        Ok(())
    }

    /// The same, for rows that the engine has given up.
    fn emptied_map(&mut self, map: &Map, rows: Vec<Row>, values: &mut Values) -> Result<()> {
        self.map(map, rows, values)
    }

    /// The process of `-p` or `-c` ended the run. This comes before the `end` probes.
    fn target_exited(&mut self) {}

    /// The last chance to add to the script's output.
    fn last_words(&mut self, printer: &mut Printer) {}

    /// The `end` probes have run, and the maps have been printed.
    fn finish(&mut self, engine: &mut dyn Engine, values: &mut Values) -> Result<()> {
        Ok(())
    }
}

/// Leaves all output to the run loop.
pub struct PrintEverything;

impl Sink for PrintEverything {}
