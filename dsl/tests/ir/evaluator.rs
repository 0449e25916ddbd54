//! What random scripts do not reach: the evaluator's world, and its limits.

use sonde_dsl::engine::Engine;
use sonde_dsl::eval::{Effect, Evaluator, Simulation, World};
use sonde_dsl::ir::{Cause, Input, ProbeId};

use crate::harness::*;

fn evaluator(script: &str) -> Evaluator {
    Evaluator::new(optimized(
        &naive(script).unwrap_or_else(|why| panic!("{why}")),
    ))
}

/// Without the events' places.
fn results(script: &str) -> Vec<String> {
    let lines = evaluated(evaluator(script).program()).into_iter();
    lines
        .map(|line| {
            line.strip_prefix("event")
                .map_or(&*line, |rest| rest.split_once(": ").unwrap().1)
                .into()
        })
        .collect()
}

#[test]
fn each_event_brings_its_own_world() {
    struct Event(u64, Vec<String>);
    impl World for Event {
        fn input(&mut self, input: Input) -> u64 {
            if input == Input::Pid { self.0 } else { 0 }
        }

        fn act(&mut self, effect: Effect<'_>) -> i64 {
            self.1.push(format!("{effect:?}"));
            0
        }
    }
    let mut engine =
        evaluator("t:a { @sum += pid; if (@sum == 12) { signal(9); } print(@sum + 0); }");
    for (pid, sum, effects) in [
        (5, 5, ""),
        (7, 12, "Signal { signal: 9, thread_only: false }"),
    ] {
        let mut event = Event(pid, Vec::new());
        engine.run(ProbeId(0), &mut event);
        assert_eq!(engine.next_event().unwrap().1.word(), sum);
        assert!(engine.next_event().is_none());
        assert_eq!(event.1.concat(), effects);
    }
}

#[test]
fn memory_and_stacks() {
    let mut engine = evaluator(
        "t:a { print((str(4096), str(4099), *(int16 *)4099, *(int32 *)4099, len(kstack), kstack(1))); }",
    );
    engine.world = Simulation {
        memory: vec![(4096, b"hi\0\xfe\xff".into())],
        kernel_stack: vec![7, 8, 9],
        ..Simulation::default()
    };
    engine.fire(ProbeId(0), 1).unwrap();
    let (_, mut record) = engine.next_event().unwrap();
    assert_eq!([record.bytes(), record.bytes()], [&b"hi"[..], b""]);
    assert_eq!(
        [record.word(), record.word(), record.word()],
        [-2i64 as u64, 0, 3]
    );
    assert_eq!(record.bytes(), 7u64.to_ne_bytes());
    let faults: Vec<_> = engine
        .faults()
        .iter()
        .map(|fault| (fault.cause, fault.count))
        .collect();
    assert_eq!(faults, [(Cause::ReadFailed, 1); 2]);
}

#[test]
fn a_full_map_refuses_or_evicts() {
    let fill = "begin { @m[1] = 1; @m[2] = 2; @m[1] = 3; @m[4] = 4; }";
    assert_eq!(
        results(&format!("let @m = hash(2); {fill}")),
        ["@m[1]: 3", "@m[2]: 2", "1 MapFull"]
    );
    assert_eq!(
        results(&format!("let @m = lruhash(2); {fill}")),
        ["@m[1]: 3", "@m[4]: 4"]
    );
}

#[test]
fn an_endless_loop_is_stopped_and_counted() {
    assert_eq!(
        results("begin { while (true) { } print(1); }"),
        ["1", "1 LoopLimit"]
    );
}
