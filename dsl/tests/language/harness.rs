//! Runs a script on the evaluator, and shows what it printed and what its maps hold.

use std::path::Path;
use std::sync::Arc;

use sonde_dsl::engine::{Cell, Engine};
use sonde_dsl::eval::Evaluator;
use sonde_dsl::host::{Host, ProbeError};
use sonde_dsl::ir::{Action, AfterRead, MapId, MapValue, ProbeId, Program, Space};
use sonde_dsl::probe::{Location, Parameter, ProbeKind, ProbePoint, Signature, Target};
use sonde_dsl::record::Record;
use sonde_dsl::source::Source;
use sonde_dsl::types::{Int, Type};
use sonde_dsl::{Compilation, Options, compile, compile_unoptimized};

/// It has `begin`, and the tracepoints `t:a`, `t:b` and `t:wide`, each with one argument, `n`.
struct Machine;

impl Host for Machine {
    fn expand(&self, pattern: &str) -> Result<Vec<ProbePoint>, ProbeError> {
        let (kind, names) = match pattern {
            "begin" | "BEGIN" => (ProbeKind::Begin, vec!["begin"]),
            "t:*" => (ProbeKind::Tracepoint, vec!["t:a", "t:b", "t:wide"]),
            "t:a" | "t:b" | "t:wide" => (ProbeKind::Tracepoint, vec![pattern]),
            _ => {
                return Err(ProbeError {
                    missing: true,
                    message: format!("No matches for {pattern}"),
                    hint: None,
                });
            }
        };
        let point = |name: &str| ProbePoint {
            kind,
            name: name.into(),
            function: None,
            target: Target::None,
        };
        Ok(names.into_iter().map(point).collect())
    }

    fn signature(&self, point: &ProbePoint) -> Result<Arc<Signature>, String> {
        let int = if point.name == "t:wide" {
            Int::I64
        } else {
            Int::U8
        };
        let n = Parameter {
            name: "n".into(),
            ty: Type::Int(int),
            location: Location::Constant(300),
            space: Space::Either,
        };
        Ok(Arc::new(Signature {
            named: Some(vec![n]),
            ..Signature::default()
        }))
    }

    fn import(&self, path: &str, _from: Option<&Path>) -> Result<Vec<Source>, String> {
        match path {
            "twice.bt" => Ok(vec![Source::new(
                path,
                "import \"twice.bt\"; macro twice(x) { 2 * x } begin { print(0); }",
            )]),
            _ => Err(format!("no file {path}")),
        }
    }
}

type Compiler = fn(Source, &Options, &dyn Host) -> Compilation;

fn compiled_by(compiler: Compiler, text: &str, options: &Options) -> Compilation {
    let compile = || compiler(Source::new("stdin", text), options, &Machine);
    let thread = std::thread::Builder::new().stack_size(64 << 20);
    std::thread::scope(|scope| thread.spawn_scoped(scope, compile).unwrap().join().unwrap())
}

pub fn compiled(text: &str) -> Compilation {
    compiled_by(compile, text, &Options::default())
}

pub fn messages(compilation: &Compilation) -> String {
    compilation
        .diagnostics
        .iter()
        .map(|each| each.render(&compilation.sources))
        .collect()
}

/// Runs each probe once, optimised and not. Printed values and map rows are joined by spaces.
#[track_caller]
pub fn gives_with(text: &str, options: &Options, expected: &str) {
    for compiler in [compile_unoptimized, compile] {
        let compilation = compiled_by(compiler, text, options);
        let messages = messages(&compilation);
        let program = compilation.program.unwrap_or_else(|| panic!("{messages}"));
        assert_eq!(results(&program).join(" "), expected, "{text}");
    }
}

#[track_caller]
pub fn gives(text: &str, expected: &str) {
    gives_with(text, &Options::default(), expected);
}

/// As [`gives`], for the body of a `begin` probe.
#[track_caller]
pub fn body(statements: &str, expected: &str) {
    gives(&format!("begin {{ {statements} }}"), expected);
}

/// The first error points at the text between `«` and `»`, and its message or hint has `message`.
#[track_caller]
pub fn refuses(marked: &str, message: &str) {
    let text = marked.replace(['«', '»'], "");
    let compilation = compiled(&text);
    assert!(compilation.program.is_none(), "accepted: {text}");
    let first = &compilation.diagnostics[0];
    let rendered = first.render(&compilation.sources);
    assert!(rendered.contains(message), "{rendered}");
    if let Some((start, end)) = marked.find('«').zip(marked.find('»')) {
        let span = first.spans[0];
        assert_eq!(
            (span.start as usize, span.end as usize),
            (start, end - '«'.len_utf8()),
            "{rendered}"
        );
    }
}

fn results(program: &Program) -> Vec<String> {
    let mut engine = Evaluator::new(program.clone());
    let mut results = Vec::new();
    for probe in 0..program.probes.len() as u32 {
        engine.fire(ProbeId(probe), 1).unwrap();
    }
    while let Some((event, mut record)) = engine.next_event() {
        let event = &program.events[event.index()];
        if matches!(event.action, Action::Print | Action::Printf(_)) {
            results.extend(
                event
                    .arguments
                    .iter()
                    .map(|ty| show(program, ty, &mut record)),
            );
        }
    }
    for (id, map) in (0..).zip(&program.maps) {
        let mut rows = engine.read_map(MapId(id), AfterRead::Keep).unwrap();
        rows.sort();
        for row in rows {
            let key = map
                .key
                .as_ref()
                .map(|ty| format!("[{}]", show(program, ty, &mut Record(&row.key))));
            let value = match (row.cell, &map.value) {
                (Cell::Leaves(leaves), MapValue::Plain(ty)) => {
                    show(program, ty, &mut Record(&leaves))
                }
                (Cell::Word(word), _) => (word as i64).to_string(),
                (Cell::Buckets(buckets), _) => format!("{buckets:?}"),
                (cell, _) => format!("{cell:?}"),
            };
            results.push(format!("{}{}={value}", map.name, key.unwrap_or_default()));
        }
    }
    results.extend(
        engine
            .faults()
            .iter()
            .map(|fault| format!("{:?}", fault.cause)),
    );
    results
}

fn show(program: &Program, ty: &Type, record: &mut Record) -> String {
    match ty {
        Type::Bool => (record.word() != 0).to_string(),
        Type::Interned(_) => program.constants[record.word() as usize]
            .escape_ascii()
            .to_string(),
        Type::String(_) | Type::Buffer(_) => record.bytes().escape_ascii().to_string(),
        Type::Tuple(_) | Type::Record(_) => {
            let parts: Vec<_> = ty
                .parts()
                .into_iter()
                .map(|part| show(program, part, record))
                .collect();
            format!("({})", parts.join(","))
        }
        // The whole word, so that one which is not extended by its sign shows.
        _ => match ty.as_int() {
            Some(int) => Int::new(8, int.signed).number(record.word()).to_string(),
            None => format!("{:?}", record.bytes()),
        },
    }
}
