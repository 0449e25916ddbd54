//! What can be traced on this machine: probe points, their arguments and types.

mod arch;
mod btf;
mod convention;
mod dwarf;
mod entries;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod kernel;
mod layout;
mod listing;
mod name;
mod names;
mod providers;
mod sources;
pub mod syscalls;
mod user;
pub mod wildcard;

use std::cell::{Cell, OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use sonde_dsl::host::{CodeFile, Host, NameTable, ProbeError, UserSymbol};
use sonde_dsl::probe::{ProbePoint, Register, Signature, Target};
use sonde_dsl::source::Source;
use sonde_dsl::types::{Enum, Forward, Type};
use sonde_stacks::kallsyms::Kallsyms;

pub use crate::btf::layouts as kernel_types;
pub use crate::providers::dotnet::short_name as dotnet_provider_name;
pub use crate::providers::kind_of;

use crate::btf::KernelTypes;
use crate::kernel::functions::Traceable;
use crate::kernel::tracefs::Tracefs;
use crate::providers::Provider;
use crate::user::Binaries;

/// What the command line says about where to look.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// `-p`: paths and library names mean what they mean to this process.
    pub pid: Option<u32>,
    /// Without `pid`: the processes of a container or pod, whose files are meant.
    pub residents: Vec<u32>,
    /// The program that `-c` runs. It need not have been executed yet.
    pub command: Option<PathBuf>,
    pub allow_unsafe: bool,
    /// `-I`.
    pub include_directories: Vec<PathBuf>,
    /// `--debuginfo`: more places to look for separate debug files.
    pub debug_directories: Vec<PathBuf>,
    /// `--traceable-functions`: a list to use in place of the kernel's.
    pub traceable_functions: Option<PathBuf>,
    /// `--replay`: the trace that `dotnet` probes read, in place of a process.
    pub replay: Option<PathBuf>,
    /// Probes that need the kernel match nothing.
    pub without_kernel: bool,
    /// Saves reading all the kernel's symbols for the sake of one.
    pub ask_kernel: Option<AskKernel>,
}

/// Gives a symbol's address, or `Some(None)` if there is none, or `None` if the kernel will not say.
pub type AskKernel = fn(&str) -> Option<Option<u64>>;

/// This machine, as a [`Host`]. It reads nothing until it is asked.
#[derive(Default)]
pub struct Machine {
    settings: Settings,
    types: KernelTypes,
    binaries: Binaries,
    tracefs: OnceCell<name::Result<Tracefs>>,
    traceable: OnceCell<name::Result<Traceable>>,
    /// Where in tracefs each tracepoint that was expanded is, by its id.
    events: RefCell<HashMap<u64, String>>,
    kallsyms: OnceCell<Kallsyms>,
    warnings: RefCell<Vec<String>>,
    /// Nobody will see why the probe that is being expanded matches nothing.
    is_quiet: Cell<bool>,
}

impl Machine {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            ..Self::default()
        }
    }

    fn warn(&self, warning: String) {
        let mut warnings = self.warnings.borrow_mut();
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Whether a kernel function can be given up without the slow list of those that are traceable.
    fn quietly_lacks(&self, function: &str) -> bool {
        let ask = self.settings.ask_kernel.filter(|_| self.is_quiet.get());
        self.settings.traceable_functions.is_none()
            && ask.is_some_and(|ask| ask(function) == Some(None))
    }

    fn tracefs(&self) -> name::Result<&Tracefs> {
        self.tracefs
            .get_or_init(Tracefs::open)
            .as_ref()
            .map_err(Clone::clone)
    }

    fn traceable(&self) -> name::Result<&Traceable> {
        self.traceable
            .get_or_init(|| Traceable::read(self))
            .as_ref()
            .map_err(Clone::clone)
    }
}

impl Host for Machine {
    fn expand(&self, pattern: &str) -> Result<Vec<ProbePoint>, ProbeError> {
        providers::expand(self, pattern)
    }

    fn expand_without_hints(&self, pattern: &str) -> Result<Vec<ProbePoint>, ProbeError> {
        self.is_quiet.set(true);
        let points = self.expand(pattern);
        self.is_quiet.set(false);
        points
    }

    fn signature(&self, point: &ProbePoint) -> Result<Arc<Signature>, String> {
        match Provider::of(point.kind) {
            Some(provider) => (provider.signature)(self, point).map(Arc::new),
            None => Ok(Arc::default()),
        }
    }

    fn full_signature(&self, point: &ProbePoint) -> Result<Arc<Signature>, String> {
        Ok(Arc::new(Signature {
            named: Some(providers::uprobe::parameters(self, point)?),
            is_partial: false,
            ..Signature::clone(&*self.signature(point)?)
        }))
    }

    fn supports(&self, kind: sonde_dsl::probe::ProbeKind) -> bool {
        use sonde_dsl::probe::ProbeKind::{Kprobe, Kretprobe};
        !matches!(kind, Kprobe | Kretprobe)
            || std::path::Path::new("/sys/bus/event_source/devices/kprobe").exists()
    }

    fn entry_of(&self, point: &ProbePoint) -> Option<(ProbePoint, sonde_dsl::probe::Pairing)> {
        entries::entry_of(self, point)
    }

    fn pid_namespace(&self) -> Option<u64> {
        pid_namespace()
    }

    fn take_warnings(&self) -> Vec<String> {
        self.warnings.take()
    }

    fn register(&self, name: &str) -> Option<Register> {
        arch::register(name)
    }

    fn find_type(&self, name: &str, point: Option<&ProbePoint>) -> Option<Type> {
        let in_program =
            point.and_then(|point| self.binaries.of(point)?.debug_info()?.find_type(name));
        if in_program.is_some() {
            return in_program;
        }
        let module = match point.map(|point| &point.target) {
            Some(Target::KernelFunction { module, .. }) => module.as_deref(),
            Some(Target::Trampoline(id) | Target::RawTracepoint { btf: Some(id), .. }) => {
                id.module.as_deref()
            }
            _ => None,
        };
        self.types.find_type(name, module)
    }

    fn type_names(&self, prefix: &str) -> Vec<String> {
        self.types.names(&format!("{prefix}*"))
    }

    fn complete(&self, forward: &Forward) -> Option<Type> {
        match forward.key {
            Some(key) if dwarf::is_key(key) => self
                .binaries
                .at(dwarf::owner(key))?
                .debug_info()?
                .complete(key, &forward.name),
            Some(key) => self.types.complete(key),
            None => self.types.find_type(&forward.name, None),
        }
    }

    fn find_enumerator(&self, name: &str) -> Option<Arc<Enum>> {
        self.types.find_enumerator(name)
    }

    fn kernel_symbol(&self, name: &str) -> Option<u64> {
        if let Some(answer) = self.settings.ask_kernel.and_then(|ask| ask(name)) {
            return answer;
        }
        let symbols = self
            .kallsyms
            .get_or_init(|| Kallsyms::load().unwrap_or_default());
        symbols.address_of(name)
    }

    fn has_kfunc(&self, name: &str) -> bool {
        self.types.has_kfunc(name)
    }

    fn user_symbol(&self, point: &ProbePoint, name: &str) -> Option<UserSymbol> {
        self.binaries.of(point)?.symbol(name)
    }

    fn function_at(&self, point: &ProbePoint) -> Option<String> {
        let Target::User(site) = &point.target else {
            return None;
        };
        Some(
            self.binaries
                .of(point)?
                .function_at(site.address)?
                .name
                .clone(),
        )
    }

    fn code_files(&self, pid: Option<u32>) -> Result<Vec<CodeFile>, String> {
        pid.map_or_else(
            || user::needed::of_command(&self.settings),
            user::needed::of_process,
        )
    }

    fn cgroup_id(&self, path: &str) -> Result<u64, String> {
        kernel::cgroup_id(path)
    }

    fn cpu_count(&self) -> u32 {
        libbpf_rs::num_possible_cpus().map_or(1, |count| count as u32)
    }

    fn kernel_version(&self) -> (u32, u32, u32) {
        kernel::version()
    }

    fn tai_offset(&self) -> u64 {
        kernel::tai_offset()
    }

    fn names(&self, table: NameTable) -> Vec<Option<String>> {
        names::table(table)
    }

    fn import(&self, path: &str, from: Option<&Path>) -> Result<Vec<Source>, String> {
        sources::import(path, from)
    }

    fn header(&self, name: &str, from: Option<&Path>) -> Option<Source> {
        let named = self
            .settings
            .include_directories
            .iter()
            .map(PathBuf::as_path);
        sources::header(name, from.into_iter().chain(named))
    }

    fn system_header(&self, name: &str) -> Option<Source> {
        sources::system_header(name)
    }
}

/// The inode of the tracer's pid namespace, unless that is the initial one.
pub fn pid_namespace() -> Option<u64> {
    use std::os::unix::fs::MetadataExt;
    /// The kernel's `PROC_PID_INIT_INO`.
    const INITIAL: u64 = 0xefff_fffc;
    static NAMESPACE: std::sync::OnceLock<Option<u64>> = std::sync::OnceLock::new();
    *NAMESPACE.get_or_init(|| {
        let inode = std::fs::metadata("/proc/self/ns/pid").ok()?.ino();
        (inode != INITIAL).then_some(inode)
    })
}
