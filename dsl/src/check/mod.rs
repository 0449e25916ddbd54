//! Checks a script and lowers it to IR, in one walk over the tree.
//!
//! The walk expands macros, folds constants, checks types and emits instructions. The type of a
//! variable or map is the join of everything assigned to it anywhere, so the walk is repeated
//! until no type changes; the code from that last walk is the program. A statement that needs a
//! type which is not known yet is skipped until a later walk ([`Stop::Pending`]).

mod access;
mod arguments;
mod cast;
mod code;
mod control;
mod convert;
mod decisions;
mod dynamic;
mod entry;
mod expression;
mod functions;
mod guess;
mod inference;
pub mod inspect;
mod macros;
mod maps;
mod memory;
mod operator;
mod pairing;
mod probes;
mod tails;
mod threads;
mod type_names;
mod upkeep;
mod value;
mod variables;

use std::rc::Rc;

use foldhash::HashMap;

use crate::compile::{Compilation, NamedOption, Options};
use crate::diagnostic::{Diagnostic, Severity, did_you_mean};
use crate::host::Host;
use crate::ir::{Program, Site};
use crate::script::{Macros, Script};
use crate::source::{Sources, Span};
use crate::syntax::ast::Macro;

pub use code::{Code, leaves};
pub use memory::Place;
pub use type_names::{is_type, storable};
pub use upkeep::{Chore, Lineage};
pub use value::{Aggregate, Origin, Repr, Value};

/// Walks before giving up on types that keep changing.
const MOST_WALKS: usize = 100;
/// Expressions in one walk, with macros and `unroll` expanded.
const MOST_EXPRESSIONS: usize = 2_000_000;
const MOST_DIAGNOSTICS: usize = 30;

/// Why the walk left a statement.
#[derive(Debug)]
pub enum Stop {
    Error(Box<Diagnostic>),
    /// A limit was passed, and the whole compilation ends.
    Fatal(Box<Diagnostic>),
    /// A type is not known yet: that of this map, or of a variable.
    Pending(Option<crate::ir::MapId>),
    /// The probe's points differ in their arguments, so each kind needs its own body.
    Split,
}

impl Stop {
    pub fn with_hint(self, hint: impl Into<Option<String>>) -> Stop {
        match self {
            Stop::Error(error) => Stop::Error(Box::new(error.with_hint(hint))),
            other => other,
        }
    }
}

pub type Result<T> = std::result::Result<T, Stop>;

pub struct Checker<'a> {
    pub script: &'a Script,
    pub options: &'a Options,
    pub host: &'a dyn Host,
    pub code: Code,
    pub named_options: Vec<NamedOption>,
    sources: Sources,
    /// By file, parsed on first use.
    library: HashMap<&'static str, Rc<Macros>>,
    /// `#define`s, parsed on first use.
    defines: HashMap<Rc<str>, Option<Rc<Macro>>>,
    decisions: decisions::Decisions,
    maps: maps::Maps,
    variables: variables::Variables,
    unit: probes::Unit,
    entry: entry::Entry,
    /// The script has `dotnet` probes, whose threads have no name that the kernel shares but their ids.
    keys_by_tid: bool,
    frames: Vec<macros::Frame>,
    /// The frame whose names are in scope.
    frame: usize,
    walk: Walk,
    inspector: Option<inspect::Inspector>,
}

/// What one walk has found so far.
#[derive(Default)]
struct Walk {
    diagnostics: Vec<Diagnostic>,
    /// A type grew, so the code emitted so far is out of date.
    changed: bool,
    /// The first statement that was skipped for want of a type.
    pending: Option<Span>,
    expressions: usize,
    depth: usize,
    /// How many expressions around this one wait for a value.
    operands: usize,
    loops: usize,
    /// Inside a branch that never runs. It gives maps their types, and its errors do not count.
    dead: bool,
    /// How many statements and conditions have failed, and been passed over.
    recoveries: usize,
    /// The innermost function that is being called.
    returning: Option<functions::Returning>,
    /// Each with the first text that asked for it.
    chores: Vec<(Chore, Span)>,
}

pub fn check(script: &Script, sources: Sources, options: &Options, host: &dyn Host) -> Compilation {
    let mut checker = Checker::new(script, sources, options, host);
    let program = checker.program();
    let mut diagnostics = checker.walk.diagnostics;
    let program = match program {
        Ok(program) => Some(program),
        Err(Stop::Error(error) | Stop::Fatal(error)) => {
            diagnostics.push(*error);
            None
        }
        Err(Stop::Pending(_) | Stop::Split) => None,
    };
    Compilation {
        program: program.filter(|_| !has_error(&diagnostics)),
        diagnostics,
        sources: checker.sources,
        named_options: checker.named_options,
    }
}

fn has_error(diagnostics: &[Diagnostic]) -> bool {
    diagnostics
        .iter()
        .any(|each| each.severity == Severity::Error)
}

impl<'a> Checker<'a> {
    fn new(script: &'a Script, sources: Sources, options: &'a Options, host: &'a dyn Host) -> Self {
        Self {
            script,
            options,
            host,
            code: Code::new(),
            named_options: Vec::new(),
            sources,
            library: HashMap::default(),
            entry: Default::default(),
            keys_by_tid: false,
            defines: HashMap::default(),
            decisions: Default::default(),
            maps: Default::default(),
            variables: Default::default(),
            unit: Default::default(),
            frames: Vec::new(),
            frame: 0,
            walk: Walk::default(),
            inspector: None,
        }
    }

    fn program(&mut self) -> Result<Program> {
        let mut units = self.units()?;
        self.declare_maps()?;
        let early = std::mem::take(&mut self.walk.diagnostics);
        for _ in 0..MOST_WALKS {
            self.walk = Walk {
                diagnostics: early.clone(),
                ..Walk::default()
            };
            self.code.start_walk();
            self.maps.start_walk();
            self.variables.start_walk();
            let probes = self.lower_units(&mut units)?;
            if self.walk.changed || self.code.is_stale() {
                continue;
            }
            if self.decisions.pin_changed() {
                self.variables = Default::default();
                self.maps.forget_types();
                continue;
            }
            if !has_error(&self.walk.diagnostics) {
                if self.guess_types() {
                    continue;
                }
                if let Some(span) = self.walk.pending {
                    return Err(Stop::Error(
                        Diagnostic::error(span, "Could not work out the types here").into(),
                    ));
                }
            }
            let maps = self.finish_maps();
            let code = std::mem::replace(&mut self.code, Code::new());
            return Ok(code.finish(probes, maps, self.script.config.clone()));
        }
        let message = format!(
            "The types of this script's maps and variables did not settle in {MOST_WALKS} rounds"
        );
        Err(Stop::Fatal(
            Diagnostic::new(Severity::Error, Vec::new(), message).into(),
        ))
    }

    /// The script's text at `span`.
    pub fn source_text(&self, span: Span) -> &str {
        let text = &self.sources.get(span.file).text;
        text.get(span.start as usize..span.end as usize)
            .unwrap_or_default()
    }

    /// A better spelling, unless there are too many errors for this one to be shown.
    fn suggest<S: AsRef<str>>(
        &self,
        word: &str,
        known: impl IntoIterator<Item = S>,
    ) -> Option<String> {
        let is_shown = !self.walk.dead && self.walk.diagnostics.len() < MOST_DIAGNOSTICS;
        is_shown.then(|| did_you_mean(word, known))?
    }

    fn diagnostic(&self, severity: Severity, message: String) -> Diagnostic {
        let Site {
            span,
            expanded_from,
        } = self.code.position;
        let mut spans = vec![span];
        spans.extend(expanded_from.iter().flat_map(|&call| self.code.spans(call)));
        // A runaway macro would list every call. The first and the last say enough.
        if spans.len() > 8 {
            spans.drain(4..spans.len() - 4);
        }
        Diagnostic::new(severity, spans, message)
    }

    /// An error at the expression being checked.
    pub fn error(&self, message: impl Into<String>) -> Stop {
        Stop::Error(self.diagnostic(Severity::Error, message.into()).into())
    }

    /// An error at a part of the expression being checked.
    pub fn error_at(&self, span: Span, message: impl Into<String>) -> Stop {
        let mut error = self.diagnostic(Severity::Error, message.into());
        error.spans[0] = span;
        Stop::Error(error.into())
    }

    fn fatal(&self, message: String) -> Stop {
        Stop::Fatal(self.diagnostic(Severity::Error, message).into())
    }

    pub fn warn(&mut self, message: impl Into<String>) {
        self.report(self.diagnostic(Severity::Warning, message.into()));
    }

    fn report(&mut self, diagnostic: Diagnostic) {
        let Walk {
            diagnostics, dead, ..
        } = &mut self.walk;
        let has_room = diagnostics.len() < MOST_DIAGNOSTICS
            || (diagnostic.severity == Severity::Error && !has_error(diagnostics));
        if !*dead && has_room && !diagnostics.contains(&diagnostic) {
            diagnostics.push(diagnostic);
        }
    }

    /// Notes a statement's failure, so that the walk can go on to the next one.
    fn recover<T>(&mut self, span: Span, result: Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(Stop::Error(error)) => self.report(*error),
            Err(Stop::Pending(_)) if self.walk.dead => {}
            Err(Stop::Pending(_)) => _ = self.walk.pending.get_or_insert(span),
            Err(stop) => return Err(stop),
        }
        self.walk.recoveries += 1;
        Ok(None)
    }

    /// Runs `step` with `span` as the place of its errors and instructions.
    pub fn at<T>(&mut self, span: Span, step: impl FnOnce(&mut Self) -> T) -> T {
        let expanded_from = self.frames[self.frame].call;
        let outer = std::mem::replace(
            &mut self.code.position,
            Site {
                span,
                expanded_from,
            },
        );
        let result = step(self);
        self.code.position = outer;
        result
    }
}
