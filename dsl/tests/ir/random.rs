//! Optimising a random script changes nothing that it does.

use sonde_dsl::ir::Program;
use sonde_dsl::random::{difference, script, shrink};

use crate::harness::*;

fn disagreement(naive: &Program) -> Option<String> {
    let compare = || difference(&evaluated(naive), &evaluated(&optimized(naive)));
    std::panic::catch_unwind(compare).unwrap_or(Some("panicked".into()))
}

#[test]
fn optimised_scripts_agree_with_naive_ones() {
    on_large_stack(|| {
        for seed in seeds(0..100) {
            let text = script(seed, &["self:a", "self:b"], true);
            let program = naive(&text).unwrap_or_else(|why| panic!("seed {seed}:\n{text}{why}"));
            if disagreement(&program).is_some() {
                let text = shrink(&text, |text| {
                    naive(text).is_ok_and(|new| disagreement(&new).is_some())
                });
                let program = naive(&text).unwrap();
                let what = disagreement(&program).unwrap();
                panic!(
                    "seed {seed}: {what}\n{text}\n{program}\n{}",
                    optimized(&program)
                );
            }
        }
    });
}

#[test]
fn shrinking_keeps_only_what_fails() {
    let text =
        "begin {\n  $a = 5;\n  if ($a) {\n    print(((7 + $a) * (9 % 4)));\n  }\n  print(2);\n}\n";
    let small = shrink(text, |text| text.contains("9 % 4") && naive(text).is_ok());
    assert_eq!(
        small.split_whitespace().collect::<String>(),
        "begin{(9%4);}"
    );
}
