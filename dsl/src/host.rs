//! All that the compiler asks about the machine.

use std::path::Path;
use std::sync::Arc;

use crate::probe::{Pairing, ProbeKind, ProbePoint, Register, Signature};
use crate::source::Source;
use crate::types::{Enum, Forward, Type};

/// Why a probe's name gave no points.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ProbeError {
    /// The name is well formed but nothing here matches it, so `missing_probes` applies.
    pub missing: bool,
    pub message: String,
    /// A better spelling, or the remedy.
    pub hint: Option<String>,
}

/// A global of a traced program.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct UserSymbol {
    /// As linked.
    pub address: u64,
    pub size: u64,
    /// The file is loaded at an address that differs from run to run.
    pub relocated: bool,
}

/// A program or library of one process.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CodeFile {
    /// Without its directory.
    pub name: String,
    /// What a probe's name can call it.
    pub path: String,
}

/// A table of names by number, for the standard library.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum NameTable {
    /// As `strerror` gives them.
    Errors,
    /// As `strsignal` gives them.
    SignalDescriptions,
    /// `SIGINT` and so on.
    Signals,
    Syscalls,
}

/// The defaults describe a machine with nothing on it.
pub trait Host {
    /// The points that one probe name stands for. `pattern` is as the script has it, quotes and
    /// wildcards included, with positional parameters filled in. Never empty.
    fn expand(&self, pattern: &str) -> Result<Vec<ProbePoint>, ProbeError>;

    /// The same, where no points are an answer rather than a mistake. Hints can be slow to find.
    fn expand_without_hints(&self, pattern: &str) -> Result<Vec<ProbePoint>, ProbeError> {
        self.expand(pattern)
    }

    /// Whether probes of this kind can be attached here at all.
    fn supports(&self, _kind: ProbeKind) -> bool {
        true
    }

    /// What `expand` had to warn about since the last call.
    fn take_warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Asked only when a script uses arguments or a return value.
    fn signature(&self, _point: &ProbePoint) -> Result<Arc<Signature>, String> {
        Ok(Arc::default())
    }

    /// Asked when a script uses `args` at a point whose signature [`Signature::is_partial`].
    fn full_signature(&self, point: &ProbePoint) -> Result<Arc<Signature>, String> {
        self.signature(point)
    }

    /// Where the call starts, for a point at which one returns.
    fn entry_of(&self, _point: &ProbePoint) -> Option<(ProbePoint, Pairing)> {
        None
    }

    /// The inode of the tracer's pid namespace, unless that is the initial one.
    fn pid_namespace(&self) -> Option<u64> {
        None
    }

    /// The register that `reg(name)` reads. `ip` and `sp` are known on every architecture.
    fn register(&self, _name: &str) -> Option<Register> {
        None
    }

    /// `struct x`, `union x`, `enum x` or a typedef's name: from the program that `point` is in,
    /// else from the kernel and its modules.
    fn find_type(&self, _name: &str, _point: Option<&ProbePoint>) -> Option<Type> {
        None
    }

    /// Names of types that begin like `prefix`, for suggestions.
    fn type_names(&self, _prefix: &str) -> Vec<String> {
        Vec::new()
    }

    /// The definition of a struct that a pointer from this host refers to.
    fn complete(&self, forward: &Forward) -> Option<Type> {
        self.find_type(&forward.name, None)
    }

    /// The kernel's enum that has a variant of this name.
    fn find_enumerator(&self, _name: &str) -> Option<Arc<Enum>> {
        None
    }

    fn kernel_symbol(&self, _name: &str) -> Option<u64> {
        None
    }

    /// Whether BPF programs can call this kernel function.
    fn has_kfunc(&self, _name: &str) -> bool {
        false
    }

    /// A symbol of the file that `point` is in.
    fn user_symbol(&self, _point: &ProbePoint, _name: &str) -> Option<UserSymbol> {
        None
    }

    /// The function that a point in user code is in.
    fn function_at(&self, _point: &ProbePoint) -> Option<String> {
        None
    }

    /// The program of a process, then its libraries. With no pid, those that the command of `-c`
    /// will start with.
    fn code_files(&self, _pid: Option<u32>) -> Result<Vec<CodeFile>, String> {
        Err("there are no processes here".into())
    }

    fn cgroup_id(&self, path: &str) -> Result<u64, String> {
        Err(format!("no cgroup at {path}"))
    }

    /// How many CPUs the machine can have.
    fn cpu_count(&self) -> u32 {
        1
    }

    /// Major, minor and patch.
    fn kernel_version(&self) -> (u32, u32, u32) {
        (0, 0, 0)
    }

    /// What the TAI clock reads more than the boot clock, in nanoseconds.
    fn tai_offset(&self) -> u64 {
        0
    }

    /// Indexed by number; `None` in the gaps.
    fn names(&self, _table: NameTable) -> Vec<Option<String>> {
        Vec::new()
    }

    /// The file that `import "path"` names, or each importable file of that directory.
    fn import(&self, path: &str, _from: Option<&Path>) -> Result<Vec<Source>, String> {
        Err(format!("cannot import {path}"))
    }

    /// A header from `from` (given for `#include "name"`) or from a directory that the user named.
    fn header(&self, _name: &str, _from: Option<&Path>) -> Option<Source> {
        None
    }

    /// A header from the system's own directories: the last resort for `#include <name>`.
    fn system_header(&self, _name: &str) -> Option<Source> {
        None
    }
}
