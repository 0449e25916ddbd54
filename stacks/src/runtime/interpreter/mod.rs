//! The interface to an interpreter, whose frames are on the heap, and the list of those known.
//!
//! Each implements [`Interpreter`], whose main part is a [`program`] that walks the frames. The
//! kernel runs that when an event fires, and [`Interpreters`] runs it for a thread that is stopped.
//! An [`Instance`] names what it reports, and puts the frames among the native ones.

pub(super) mod assembler;
mod instance;
mod machine;
pub(super) mod machine_code;
pub mod program;
mod stopped;
#[cfg(test)]
mod tests;
pub(super) mod thread_local;
mod weave;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::{php, python, ruby};
use crate::module::Module;
use crate::runtime::Signature;
use crate::symbols::Language;
pub use instance::Instance;
use program::{Part, Program};
pub use stopped::Interpreters;

const KINDS: [Kind; 3] = [python::KIND, ruby::KIND, php::KIND];

pub(super) struct Kind {
    pub language: Language,
    pub signature: Signature,
    /// For a file that has the signature. An error says what it is, such as "Python 2.7".
    pub open: fn(&Module) -> Result<Box<dyn Interpreter>, String>,
}

/// One build of an interpreter.
pub(super) trait Interpreter: Send + Sync {
    /// Where the walk starts, as linked.
    fn root(&self) -> u64;

    fn walker(&self) -> Program;

    /// Makes sense of what the walker copied, which the process may have forged.
    fn function(&self, description: Vec<Part>) -> Option<Function>;

    fn evaluator(&self, module: &Module) -> Evaluator;
}

pub(super) struct Function {
    /// Empty for one of the interpreter's own, which its tracebacks leave out too.
    pub name: Arc<str>,
    pub file: Option<Arc<str>>,
    /// From a frame's position. 0 if there is none.
    pub line: Box<dyn Fn(u64) -> u32 + Send>,
}

/// The machine code that runs interpreted functions, as linked.
#[derive(Debug, Default)]
pub(super) struct Evaluator {
    /// It has one native frame for each boundary that the walker reports.
    pub entry: Vec<Range<u64>>,
    /// What that calls to run the functions, if it does not do so itself.
    pub core: Vec<Range<u64>>,
    /// It also calls generated code to run them.
    pub compiles: bool,
    /// Part of the name of a library of coroutines. Each starts on top of the native frames of
    /// another, whose interpreted frames are not its own.
    pub switcher: Option<&'static str>,
}

/// An interpreter that was found in a file.
pub struct Build {
    pub(super) language: Language,
    pub(super) interpreter: Box<dyn Interpreter>,
    pub(super) walker: Program,
    evaluator: OnceLock<Evaluator>,
}

impl std::fmt::Debug for Build {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.language.fmt(f)
    }
}

/// An error is the name of a build that is not known.
pub type Recognised = Result<Arc<Build>, Arc<str>>;

impl Build {
    pub(crate) fn recognise(module: &Module) -> Option<Recognised> {
        /// Smaller files are spared the page faults of a look.
        const SMALLEST: usize = 1 << 20;
        if module.elf.bytes().len() < SMALLEST {
            return None;
        }
        let exports = |kind: &&Kind| module.elf.export(kind.signature.export).is_some();
        let kind = KINDS.iter().find(exports)?;
        Some(match (kind.open)(module) {
            Ok(interpreter) => Ok(Arc::new(Self {
                language: kind.language,
                walker: interpreter.walker(),
                interpreter,
                evaluator: OnceLock::new(),
            })),
            Err(name) => Err(name.into()),
        })
    }

    pub(super) fn evaluator(&self, module: &Module) -> &Evaluator {
        (self.evaluator).get_or_init(|| self.interpreter.evaluator(module))
    }
}

/// Whether a file's name suggests that it holds an interpreter.
pub(crate) fn suggests_interpreter(file_name: &str) -> bool {
    (KINDS.iter()).any(|kind| file_name.contains(kind.signature.library))
}

/// Whether the name of a process's program does. This is quick, and may be wrong either way.
pub fn may_interpret(pid: u32) -> bool {
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    (program.file_name()).is_some_and(|name| suggests_interpreter(&name.to_string_lossy()))
}

/// The first two numbers of a version such as `3.4.8`.
pub(super) fn parse_version(text: &[u8]) -> Option<(u32, u32)> {
    let mut numbers = (text.split(|byte| !byte.is_ascii_digit()))
        .map(|digits| str::from_utf8(digits).ok()?.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

/// A name from a process, which may be of any length and encoding.
pub(super) fn text(bytes: &[u8]) -> Arc<str> {
    const LONGEST: usize = 4096;
    String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST)]).into()
}
