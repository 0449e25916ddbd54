//! D, the language of DTrace, as a second front end.
//!
//! A D program is parsed into its own tree, and its probe descriptions are matched to Linux's
//! probe points. It is then lowered to the syntax tree of sonde's language, with spans that point
//! into the D text, and checked like any script. What a clause prints is sent as one tuple, and a
//! [`Layout`] says what each tuple and map means.

mod description;
mod layout;
mod library;
mod lower;
mod parse;
mod providers;
mod settings;
mod tree;

use std::time::Duration;

use crate::c::token::{spell, tokenize};
use crate::compile::Compilation;
use crate::diagnostic::{Diagnostic, Severity};
use crate::host::Host;
use crate::ir::{Program, Site};
use crate::script::Script;
use crate::source::{FileId, Source, Sources, Span};
pub use description::{LastPart, ProbeName};
pub use layout::{Aggregation, Field, Fold, Format, Layout, Part, Record, Scale, Step, View};
use providers::{Family, Finder, Match};
pub use settings::{Order, Settings};

type Result<T> = std::result::Result<T, Diagnostic>;

/// One text of a program: a script, or what follows a flag such as `-n`.
#[derive(Debug, Clone)]
pub struct Piece {
    pub source: Source,
    pub last_part: LastPart,
}

/// What the command line adds to a program.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// `#pragma D option` adds to these.
    pub settings: Settings,
    /// `$1`, `$2` and so on.
    pub operands: Vec<String>,
    /// `$pid`, `$uid` and the others that describe the tracer.
    pub process: Vec<(&'static str, String)>,
    pub target: Option<u32>,
    /// The target is a child that has yet to run its program.
    pub target_is_held: bool,
    /// Lines of C to read first, for `-D` and `-U`.
    pub preamble: String,
    /// The wall-clock time at which the boot clock read zero.
    pub booted_at: Duration,
}

/// A program with its probes found.
struct Matched {
    program: parse::Program,
    script: Script,
    settings: Settings,
    /// For each clause.
    matches: Vec<Vec<Match>>,
}

/// The layout is empty unless there is a program. Needs as much stack as [`crate::compile`].
pub fn compile(pieces: &[Piece], options: &Options, host: &dyn Host) -> (Compilation, Layout) {
    let mut sources = Sources::default();
    let lowered = read(pieces, options, false, &mut sources, host)
        .and_then(|matched| lower::lower(matched, pieces.len(), options, &mut sources, host));
    let (script, layout) = match lowered {
        Ok(lowered) => lowered,
        Err(error) => {
            let compilation = Compilation {
                program: None,
                diagnostics: vec![error],
                sources,
                named_options: Vec::new(),
            };
            return (compilation, Layout::default());
        }
    };
    let checking = crate::Options {
        allow_unsafe: layout.settings.destructive,
        ..Default::default()
    };
    let mut compilation = crate::check::check(&script, sources, &checking, host);
    let is_written = |span: &Span| (span.file.0 as usize) < pieces.len();
    let mut diagnostics = layout.warnings.clone();
    for mut diagnostic in std::mem::take(&mut compilation.diagnostics) {
        // The checker's warnings are about the style of sonde's own language.
        if diagnostic.severity == Severity::Error {
            if let Some(span) = diagnostic.spans.iter().copied().find(is_written) {
                diagnostic.spans = vec![span];
            }
            if !diagnostics.contains(&diagnostic) {
                diagnostics.push(diagnostic);
            }
        }
    }
    compilation.diagnostics = diagnostics;
    if let Some(program) = &mut compilation.program {
        point_into_the_program(program, is_written);
        crate::optimize::optimize(program);
    }
    (compilation, layout)
}

/// The probes that a program's clauses are for, each with the types of its `args[]` if `with_types`.
pub fn list(
    pieces: &[Piece],
    options: &Options,
    with_types: bool,
    sources: &mut Sources,
    host: &dyn Host,
) -> Result<Vec<(ProbeName, Vec<String>)>> {
    let matched = read(pieces, options, with_types, sources, host)?;
    let listed = |found: &Match| {
        let types = with_types.then(|| found.argument_types(host));
        (found.name.clone(), types.unwrap_or_default())
    };
    Ok(providers::distinct(matched.matches.iter().flatten())
        .map(listed)
        .collect())
}

/// The pieces become the first files of `sources`.
fn read(
    pieces: &[Piece],
    options: &Options,
    wants_types: bool,
    sources: &mut Sources,
    host: &dyn Host,
) -> Result<Matched> {
    let mut options = options.clone();
    let mut spans = Vec::new();
    for Piece { source, .. } in pieces {
        let span = text_of(sources.add(source.clone()), &source.text)?;
        read_pragmas(&source.text, span, &mut options.settings)?;
        spans.push(span);
    }
    let mut script = Script::default();
    let preamble = Source::new(
        "the command line",
        &(library::TYPES.to_owned() + &options.preamble),
    );
    let length = preamble.text.len();
    let span = Span::new(sources.add(preamble), 0, length);
    script.c.read(span, sources, host)?;

    let mut program = parse::Program::default();
    for (index, (span, piece)) in spans.into_iter().zip(pieces).enumerate() {
        let tokens = script.c.preprocess(span, sources, host)?;
        parse::Parser::new(&tokens, &mut program, &mut script.c, host, &options)
            .text(index, piece.last_part)?;
    }
    let settings = options.settings;
    if let Some(extra) = options.operands.get(program.operands_used)
        && !settings.spare_operands
    {
        let message = format!(
            "extraneous argument '{}': no ${} is used",
            extra.escape_debug(),
            program.operands_used + 1
        );
        let hint = "Put a program, or the command of -c, in quotes.".to_owned();
        return Err(Diagnostic::new(Severity::Error, Vec::new(), message).with_hint(hint));
    }
    let finder = Finder {
        host,
        command: options.target.filter(|_| options.target_is_held),
        wants_types: wants_types
            || program
                .clauses
                .iter()
                .any(tree::Clause::may_read_kernel_arguments),
        allows_none: settings.allow_no_probes,
    };
    let mut matches = Vec::new();
    for clause in &program.clauses {
        let found = clause.descriptions.iter().map(|each| finder.find(each));
        matches.push(
            found
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .flatten()
                .collect(),
        );
    }
    Ok(Matched {
        program,
        script,
        settings,
        matches,
    })
}

/// All but the `#!` line.
fn text_of(file: FileId, text: &str) -> Result<Span> {
    if text.len() > crate::syntax::MOST_BYTES {
        let message = format!(
            "A program can be at most {} MiB",
            crate::syntax::MOST_BYTES >> 20
        );
        return Err(Diagnostic::error(Span::new(file, 0, 1), message));
    }
    let first_line = text
        .split('\n')
        .next()
        .filter(|line| line.starts_with("#!"));
    Ok(Span::new(file, first_line.map_or(0, str::len), text.len()))
}

fn read_pragmas(text: &str, span: Span, settings: &mut Settings) -> Result<()> {
    let tokens = tokenize(&text[span.start as usize..], span)?;
    for line in tokens.chunk_by(|_, next| !next.starts_line) {
        if let Some((start, option @ [first, ..])) = line.split_at_checked(4)
            && start
                .iter()
                .zip(["#", "pragma", "D", "option"])
                .all(|(token, word)| token.is(word))
        {
            settings
                .set(&spell(option))
                .map_err(|message| first.error(message))?;
        }
    }
    Ok(())
}

/// Moves each site in the library to the D text that led there, for what is reported at run time.
fn point_into_the_program(program: &mut Program, is_written: impl Fn(&Span) -> bool) {
    let moved = (0..).zip(&program.sites).map(|(index, site)| {
        let span = Site::chain(&program.sites, crate::ir::SiteId(index)).find(&is_written);
        span.map_or(*site, |span| Site {
            span,
            expanded_from: None,
        })
    });
    program.sites = moved.collect();
}

impl Matched {
    /// The process that all the probes in user code are for, if there is just one.
    fn user_process(&self) -> Option<u32> {
        let in_user_code = self
            .matches
            .iter()
            .flatten()
            .filter_map(|found| match found.family {
                Family::Code { process, .. } if found.points[0].kind.is_in_user_code() => {
                    Some(process)
                }
                _ => None,
            });
        in_user_code.reduce(|first, next| first.filter(|_| first == next))?
    }
}
