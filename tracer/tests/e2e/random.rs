//! Random scripts pass the verifier, and do in the kernel what they do on the evaluator.
//!
//! `SONDE_SEEDS=1000..5000 cargo test --test e2e random::` makes a longer run.

use std::ops::Range;

use rustix::process::{getgid, getpid, getppid};
use rustix::thread::{CpuSet, gettid, name, sched_getaffinity, sched_setaffinity};
use sonde_dsl::engine::{Engine, EngineError};
use sonde_dsl::eval::{Evaluator, Simulation};
use sonde_dsl::ir::{Input, ProbeId, Program};
use sonde_dsl::probe::Target;
use sonde_dsl::random::{difference, outcome, script, seeds, shrink};
use sonde_dsl::source::{Source, Sources};
use sonde_dsl::{Options, compile, compile_unoptimized};
use sonde_ebpf::{Compiled, Feature};
use sonde_host::Machine;

use crate::harness::*;

/// After this many, more are likely to be the same fault again.
const MOST_FAILURES: usize = 3;

#[test]
fn scripts_that_the_tracer_fires() {
    on_every_kernel();
    check_seeds(
        0..if in_guest() { 4 } else { 40 },
        &["begin", "self:signal:SIGUSR1", "end"],
        compile,
    );
}

/// Maps can be sized for probes that run once.
#[test]
fn scripts_that_run_once() {
    check_seeds(300..315, &["begin"], compile);
}

/// The back end must not count on the optimiser.
#[test]
fn unoptimised_scripts() {
    check_seeds(100..115, &["self:signal:SIGUSR1"], compile_unoptimized);
}

#[test]
fn scripts_on_tracepoints() {
    on_every_kernel();
    let heads = [
        "t:syscalls:sys_enter_getppid /tid == $1/",
        "t:syscalls:sys_exit_getgid /tid == $1/",
        "self:signal:SIGUSR1",
    ];
    check_seeds(200..if in_guest() { 203 } else { 220 }, &heads, compile);
}

type Compiler = fn(Source, &Options, &dyn sonde_dsl::host::Host) -> sonde_dsl::Compilation;

fn check_seeds(usual: Range<u64>, heads: &[&str], compiler: Compiler) {
    let asked = std::env::var("SONDE_SEEDS").ok();
    let seeds = seeds(asked.as_deref(), usual).expect("SONDE_SEEDS must be FIRST..END");
    let is_attached = heads.iter().any(|head| head.starts_with("t:"));
    let map_loops = !is_attached || Feature::ForEachMapElement.is_present();
    let check = || {
        let machine = Machine::default();
        let fault = |text: &str| {
            let options = Options {
                positional: vec![gettid().as_raw_pid().to_string()],
                ..Options::default()
            };
            let compiled = compiler(Source::new("random", text), &options, &machine);
            let compare = |program| compare(&program, &compiled.sources);
            compiled.program.map(compare).ok_or(compiled.diagnostics)
        };
        let failures = seeds.filter_map(|seed| {
            let text = script(seed, heads, map_loops);
            let first = fault(&text).unwrap_or_else(|errors| panic!("seed {seed}: {errors:?}"))?;
            eprintln!("seed {seed}: {first}");
            let is_alike = |other: String| other.split(' ').next() == first.split(' ').next();
            // Shrinking takes hundreds of loads, which emulation makes too slow.
            let text = shrink(&text, |text| {
                !in_guest() && fault(text).ok().flatten().is_some_and(is_alike)
            });
            eprintln!(
                "{text}{}\n",
                fault(&text).ok().flatten().unwrap_or_default()
            );
            Some(seed)
        });
        failures.take(MOST_FAILURES).collect::<Vec<_>>()
    };
    let thread = std::thread::Builder::new().stack_size(64 << 20);
    let failed = std::thread::scope(|scope| thread.spawn_scoped(scope, check).unwrap().join());
    assert_eq!(failed.unwrap(), [0; 0], "these seeds failed");
}

/// What went wrong, if anything.
fn compare(program: &Program, sources: &Sources) -> Option<String> {
    let expected = on_evaluator(program);
    match std::panic::catch_unwind(|| in_kernel(program, sources)) {
        Ok(Ok(found)) => difference(&expected, &found),
        Ok(Err(error)) => Some(format!("refused: {error} {:?}", error.remedy)),
        Err(_) => Some("panicked".into()),
    }
}

fn on_evaluator(program: &Program) -> Vec<String> {
    let ids = [(Input::Pid, getpid()), (Input::Tid, gettid())];
    let world = Simulation {
        inputs: ids
            .map(|(input, id)| (input, id.as_raw_pid() as u64))
            .into_iter()
            .collect(),
        comm: name().unwrap().into_bytes(),
        ..Simulation::default()
    };
    let mut engine = Evaluator::in_world(program.clone(), world);
    outcome(program, &mut engine, |engine, probe| {
        engine.fire(probe, 1).map(drop)
    })
    .unwrap()
}

/// Each run is on the next CPU, so that per-CPU parts of a map have to be put together.
fn in_kernel(program: &Program, sources: &Sources) -> Result<Vec<String>, EngineError> {
    let mut engine = Compiled::new(program, sources, &Default::default())?.load()?;
    engine.attach()?;
    let allowed = sched_getaffinity(Some(getpid())).unwrap();
    let mut cpus = (0..CpuSet::MAX_CPU)
        .filter(|&cpu| allowed.is_set(cpu))
        .cycle();
    let found = outcome(program, &mut engine, |engine, probe: ProbeId| {
        let mut one = CpuSet::new();
        one.set(cpus.next().unwrap());
        sched_setaffinity(None, &one).unwrap();
        match &program.probes[probe.index()].points[0].target {
            Target::Syscall { name, .. } => match name.as_str() {
                "getppid" => _ = getppid(),
                _ => _ = getgid(),
            },
            _ => _ = engine.fire(probe, 1)?,
        }
        Ok(())
    });
    sched_setaffinity(None, &allowed).unwrap();
    found
}
