//! Compiles scripts for a machine on which every probe exists.

use std::ops::Range;

use sonde_dsl::engine::Engine;
use sonde_dsl::eval::{Evaluator, Simulation};
use sonde_dsl::host::{Host, ProbeError};
use sonde_dsl::ir::{Input, Program};
use sonde_dsl::probe::{ProbeKind, ProbePoint, Target};
use sonde_dsl::source::Source;
use sonde_dsl::{Options, compile_unoptimized, random};

pub struct Machine;

impl Host for Machine {
    fn expand(&self, pattern: &str) -> Result<Vec<ProbePoint>, ProbeError> {
        let kind = match pattern.split(':').next() {
            Some("begin" | "BEGIN") => ProbeKind::Begin,
            Some("end" | "END") => ProbeKind::End,
            Some("self") => ProbeKind::Signal,
            Some("k" | "kprobe") => ProbeKind::Kprobe,
            Some("u" | "uprobe") => ProbeKind::Uprobe,
            _ => ProbeKind::Tracepoint,
        };
        Ok(vec![ProbePoint {
            kind,
            name: pattern.into(),
            function: None,
            target: Target::None,
        }])
    }
}

pub fn seeds(usual: Range<u64>) -> Range<u64> {
    let asked = std::env::var("SONDE_SEEDS").ok();
    random::seeds(asked.as_deref(), usual).expect("SONDE_SEEDS must be FIRST..END")
}

/// With the stack that the compiler asks for.
pub fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let thread = std::thread::Builder::new().stack_size(64 << 20);
    let result = std::thread::scope(|scope| thread.spawn_scoped(scope, work).unwrap().join());
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The IR as the checker wrote it, or the messages.
pub fn naive(text: &str) -> Result<Program, String> {
    let options = Options {
        allow_unsafe: true,
        ..Options::default()
    };
    let compiled = compile_unoptimized(Source::new("stdin", text), &options, &Machine);
    let messages = compiled.diagnostics.iter();
    let messages = messages
        .map(|each| each.render(&compiled.sources))
        .collect();
    compiled.program.ok_or(messages)
}

pub fn optimized(program: &Program) -> Program {
    let mut program = program.clone();
    sonde_dsl::optimize::optimize(&mut program);
    program
}

pub fn evaluated(program: &Program) -> Vec<String> {
    let world = Simulation {
        inputs: [(Input::Pid, 70_000), (Input::Tid, 70_001)]
            .into_iter()
            .collect(),
        comm: b"aab".into(),
        ..Simulation::default()
    };
    let mut engine = Evaluator::in_world(program.clone(), world);
    random::outcome(program, &mut engine, |engine, probe| {
        engine.fire(probe, 1).map(drop)
    })
    .unwrap()
}
