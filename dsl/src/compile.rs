//! The compiler's driver: a script in, a [`Program`] and diagnostics out.

use crate::check::check;
use crate::diagnostic::Diagnostic;
use crate::host::Host;
use crate::ir::Program;
use crate::script::{Script, fill_pattern};
use crate::source::{Source, Sources};

/// Which of a script's probes run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Mode {
    /// All but `test` and `bench` probes.
    #[default]
    Trace,
    /// `test` probes too.
    Test,
    /// `bench` probes too.
    Bench,
}

/// What the command line and the environment add to a script.
#[derive(Debug, Clone, Default)]
pub struct Options {
    pub mode: Mode,
    /// `$1`, `$2` and so on.
    pub positional: Vec<String>,
    /// `--name` and `--name=value`, for `getopt`.
    pub named: Vec<(String, Option<String>)>,
    /// Environment variables. Those that name a setting override the script's config block.
    pub environment: Vec<(String, String)>,
    /// Headers to include ahead of the script.
    pub includes: Vec<String>,
    pub allow_unsafe: bool,
    /// The process started by `-c`.
    pub child_pid: Option<u32>,
    /// Probes fire only in this process and its descendants (`--follow`).
    pub follow: Option<u32>,
    /// Probes fire only in the cgroup with this id, and those under it.
    pub cgroup: Option<u64>,
    /// Report each read of a missing map key as a fault (`-k`).
    pub report_missing_keys: bool,
}

/// An option that the script reads with `getopt`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NamedOption {
    pub name: String,
    pub description: Option<String>,
}

/// The outcome of [`compile`].
#[derive(Debug)]
pub struct Compilation {
    /// Absent when `diagnostics` holds an error.
    pub program: Option<Program>,
    pub diagnostics: Vec<Diagnostic>,
    /// Every file that a diagnostic or a [`crate::ir::Site`] points into.
    pub sources: Sources,
    pub named_options: Vec<NamedOption>,
}

/// Compiles a script. Needs 64 MiB of stack for the deepest script that it accepts.
pub fn compile(script: Source, options: &Options, host: &dyn Host) -> Compilation {
    let mut compilation = compile_unoptimized(script, options, host);
    if let Some(program) = &mut compilation.program {
        crate::optimize::optimize(program);
    }
    compilation
}

/// As [`compile`], but leaves the IR as the checker wrote it.
pub fn compile_unoptimized(script: Source, options: &Options, host: &dyn Host) -> Compilation {
    let mut sources = Sources::default();
    match Script::load(script, options, &mut sources, host) {
        Ok(script) => check(&script, sources, options, host),
        Err(error) => Compilation {
            program: None,
            diagnostics: vec![error],
            sources,
            named_options: Vec::new(),
        },
    }
}

/// The probes that a script names, unexpanded, for `-l`.
pub fn probe_patterns(
    script: Source,
    options: &Options,
    sources: &mut Sources,
    host: &dyn Host,
) -> Result<Vec<String>, Diagnostic> {
    let script = Script::load(script, options, sources, host)?;
    let patterns = script.probes.iter().flat_map(|probe| &probe.patterns);
    patterns
        .map(|pattern| fill_pattern(pattern, &options.positional))
        .collect()
}
