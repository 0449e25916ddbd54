//! Every `bt` example in the references runs, and prints the `text` block that follows it.

use crate::harness::*;

/// Each example's script, and its output if the page gives one.
fn examples(page: &str) -> Vec<(&str, Option<&str>)> {
    let example = |rest| {
        let (script, rest) = str::split_once(rest, "```\n").expect("an unclosed example");
        let output = rest.strip_prefix("\n```text\n");
        (
            script,
            output.and_then(|rest| Some(rest.split_once("```")?.0)),
        )
    };
    page.split("```bt\n").skip(1).map(example).collect()
}

fn run_examples(page: &str, at_least: usize) {
    let page = std::fs::read_to_string(repository(page)).unwrap();
    let examples = examples(&page);
    assert!(
        examples.len() >= at_least,
        "only {} examples",
        examples.len()
    );
    let mut failures = String::new();
    for (text, expected) in examples {
        let out = script(text).try_run();
        let printed = out.lines();
        let is_right = expected.is_none_or(|expected| expected.lines().eq(printed.iter().copied()));
        if !out.status.success() || !is_right {
            failures += &format!(
                "{text}expected {expected:?}\nprinted {printed:?}\n{}\n",
                out.stderr
            );
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn language_examples() {
    on_every_kernel();
    run_examples("docs/language.md", 10);
}

#[test]
fn function_examples() {
    on_every_kernel();
    run_examples("docs/functions.md", 50);
}
