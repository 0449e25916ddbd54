//! Random IR, in combinations that no script need produce, must load and agree with the evaluator.

mod generator;

use std::ops::Range;

use sonde_dsl::engine::Engine;
use sonde_dsl::eval::Evaluator;
use sonde_dsl::ir::{Inst, Op, ProbeId, Program, Site, SiteId, Word};
use sonde_dsl::source::{Source, Span};
use sonde_ebpf::{Compiled, Options};

use crate::harness::*;
use generator::random_program;

fn result(engine: &mut dyn Engine) -> u32 {
    engine.fire(ProbeId(0), 1).unwrap().result as u32
}

fn compile(seed: u64, statements: u32) -> (Program, Compiled) {
    let (program, sources) = random_program(seed, statements);
    let compiled = Compiled::new(&program, &sources, &Options::default());
    (program, compiled.unwrap())
}

fn check(seeds: Range<u64>, statements: impl Fn(u64) -> u32) {
    let failure = |seed| {
        let (program, compiled) = compile(seed, statements(seed));
        let expected = result(&mut Evaluator::new(program));
        match compiled.load().map(|mut kernel| result(&mut kernel)) {
            Ok(got) if got == expected => None,
            Ok(got) => Some(format!("seed {seed}: returned {got}, not {expected}")),
            Err(error) => Some(format!("seed {seed}: {error}")),
        }
    };
    let failures: Vec<String> = seeds.filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// `SONDE_SEEDS=100..5000` tries others.
#[test]
fn agree_with_the_evaluator() {
    on_every_kernel();
    let chosen = std::env::var("SONDE_SEEDS").ok().and_then(|seeds| {
        let (start, end) = seeds.split_once("..")?;
        Some(start.parse().ok()?..end.parse().ok()?)
    });
    let seeds = chosen.unwrap_or(0..if in_guest() { 24 } else { 400 });
    check(seeds, |seed| [2, 5, 12, 40][seed as usize % 4]);
}

/// These are cut into pieces, since the verifier keeps only so many branches in mind.
#[test]
fn huge_bodies_agree_with_the_evaluator() {
    check(0..2, |_| 2500);
}

#[test]
fn exported_objects_give_the_same_result_through_libbpf() {
    for seed in 0..20 {
        let (program, compiled) = compile(seed, 12);
        let opened = libbpf_rs::ObjectBuilder::default().open_memory(&compiled.to_elf().unwrap());
        let object = opened.unwrap().load().unwrap();
        let entry = object.progs_mut().next().unwrap();
        let got = entry.test_run(Default::default()).unwrap().return_value;
        assert_eq!(got, result(&mut Evaluator::new(program)), "seed {seed}");
    }
}

/// Only a kprobe may override, which the front end would have seen to.
#[test]
fn a_refusal_names_the_site_and_shows_the_log_only_if_asked() {
    on_every_kernel();
    let (mut program, mut sources) = random_program(1, 3);
    let file = sources.add(Source::new("refused.bt", "// first line\noverride(0);"));
    let site = SiteId(program.sites.len() as u32);
    program.sites.push(Site {
        span: Span::new(file, 14, 25),
        expanded_from: None,
    });
    let op = Op::Override {
        value: Word::Imm(0),
    };
    program.probes[0].body.code.insert(5, Inst { op, site });

    for verbose in [false, true] {
        let options = Options {
            verbose,
            ..Options::default()
        };
        let loaded = Compiled::new(&program, &sources, &options).unwrap().load();
        let error = loaded.err().expect("the verifier refuses it");
        assert_eq!(error.site, Some(site), "{error}");
        assert!(
            error.message.starts_with("This needs bpf_override_return"),
            "{error}"
        );
        assert_eq!(error.message.contains("; override(0);"), verbose, "{error}");
        assert_eq!(error.message.contains('\n'), verbose, "{error}");
    }
}
