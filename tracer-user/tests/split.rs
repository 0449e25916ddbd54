//! Dividing a random script between two engines changes nothing that it does.

use sonde_dsl::engine::Engine;
use sonde_dsl::eval::{Evaluator, Simulation};
use sonde_dsl::host::{Host, ProbeError};
use sonde_dsl::ir::{Input, Program};
use sonde_dsl::probe::{ProbeKind, ProbePoint, Target};
use sonde_dsl::random::{difference, outcome, script, seeds};
use sonde_dsl::source::Source;
use sonde_user::dotnet::{DotnetFeed, Names, Origin};
use sonde_user::{Split, UserEngine};

/// Each probe is one that the tracer fires.
struct Machine;

impl Host for Machine {
    fn expand(&self, pattern: &str) -> Result<Vec<ProbePoint>, ProbeError> {
        Ok(vec![ProbePoint {
            kind: ProbeKind::Signal,
            name: pattern.into(),
            function: None,
            target: Target::None,
        }])
    }
}

/// Its probes see what those do that the user-mode engine fires.
fn evaluator(program: &Program) -> Evaluator {
    let ids = [Input::Pid, Input::Tid].map(|id| (id, std::process::id().into()));
    let world = Simulation {
        inputs: ids.into_iter().collect(),
        comm: b"sonde".into(),
        ..Simulation::default()
    };
    Evaluator::in_world(program.clone(), world)
}

fn results(program: &Program, mut engine: impl Engine) -> Vec<String> {
    outcome(program, &mut engine, |it, probe| {
        it.fire(probe, 1).map(drop)
    })
    .unwrap()
}

fn compare(seed: u64) {
    let heads = [
        "self:a",
        "self:b /tid == pid && @state % 5/",
        "self:c /pid < 1 || @state % 3/",
    ];
    // A deferred probe cannot read the machine's memory at an address that comes from a map.
    let text = script(seed, &heads, true).replace("(int8 *)($r & 255)", "(int8 *)\"short\"");
    let compiled = sonde_dsl::compile(Source::new("stdin", &text), &Default::default(), &Machine);
    let whole = compiled.program.unwrap();

    let mut mixed = whole.clone();
    let kinds = [ProbeKind::Dotnet, ProbeKind::Kprobe, ProbeKind::Kprobe];
    for (probe, kind) in mixed.probes.iter_mut().zip(kinds) {
        probe.points[0].kind = kind;
    }
    let split =
        Split::new(&mixed).unwrap_or_else(|why| panic!("seed {seed}: {why}\n{text}\n{whole}"));
    let kernel = Box::new(evaluator(&split.kernel));
    let feed = DotnetFeed::new(&mixed, Origin::Running(Vec::new()), Names::default());
    let divided = UserEngine::mixed(split, kernel, Box::new(feed.unwrap()));
    let found = difference(
        &results(&whole, evaluator(&whole)),
        &results(&whole, divided),
    );
    assert_eq!(found, None, "seed {seed}:\n{text}");
}

#[test]
fn deferred_probes_agree_with_whole_ones() {
    let asked = std::env::var("SONDE_SEEDS").ok();
    let seeds = seeds(asked.as_deref(), 0..25).expect("SONDE_SEEDS must be FIRST..END");
    let thread = std::thread::Builder::new().stack_size(64 << 20);
    let compared = thread.spawn(|| seeds.for_each(compare));
    compared.unwrap().join().unwrap();
}
