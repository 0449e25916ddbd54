//! Each version of CPython, Ruby and PHP, against its own tracebacks and a known split of time.

use std::collections::BTreeMap;

use super::*;

/// Runs the `tracebacks` workload, and gives sonde's frames by label.
fn compare_tracebacks(name: &str, command: Cmd) -> BTreeMap<String, Vec<String>> {
    let mut target = ready(command);
    let sonde = mark_tracer(FAMILY).arg(target.pid()).attach();
    target.send_line("go");
    let (own, out) = (target.finish(), sonde.interrupt());
    let own = own
        .lines()
        .into_iter()
        .filter_map(|line| line.split_once('|'));
    let mut own = Vec::from_iter(own.map(|(label, rest)| (label, Vec::from_iter(rest.split('|')))));
    let mut traced = marks(&out);
    assert!(
        own.len() > 150 && own.len() == traced.len(),
        "{name}: {out}"
    );
    own.sort_by_key(|(label, _)| *label);
    traced.sort_by_key(|(label, _)| *label);
    for ((label, expected), (_, frames)) in own.iter().zip(&traced) {
        // Ruby's backtraces pass off the methods that it has built in as C.
        let is_placed = |frame: &&str| frame.contains('@') && !frame.contains("@<internal:");
        let placed = frames.iter().copied().filter(is_placed);
        // They also give evaluated code the name of the method that evaluated it.
        let placed = placed.enumerate().map(|(index, frame)| {
            let place = frame.strip_prefix("<compiled>");
            let is_there = |own: &&str| place.is_some_and(|place| own.ends_with(place));
            expected
                .get(index)
                .copied()
                .filter(is_there)
                .unwrap_or(frame)
        });
        assert_eq!(
            Vec::from_iter(placed),
            *expected,
            "{name}, {label}: {frames:#?}"
        );
        assert!(
            *label == "fiber" || !frames.contains(&"[cut]"),
            "{name}, {label}: {frames:#?}"
        );
    }
    let owned = |frames: Vec<&str>| frames.into_iter().map(String::from).collect();
    (traced.into_iter())
        .map(|(label, frames)| (label.into(), owned(frames)))
        .collect()
}

/// The native frames of a sort lie between its caller and the function that it calls back.
fn assert_interleaved(name: &str, stacks: &BTreeMap<String, Vec<String>>, evaluator: &str) {
    let frames = &stacks["callback"];
    let kinds = frames
        .iter()
        .map(|frame| if frame.contains('@') { 'i' } else { 'n' });
    let mut kinds = Vec::from_iter(kinds);
    kinds.dedup();
    let kinds = String::from_iter(kinds);
    // Until 3.11, every call in Python passes through native code.
    assert!(
        ["ninin", "nininin"].contains(&&*kinds),
        "{name}: {frames:#?}"
    );
    let is_evaluator = |frame: &String| frame.starts_with(evaluator);
    assert!(!frames.iter().any(is_evaluator), "{name}: {frames:#?}");
    assert!(
        frames.last().unwrap().starts_with("_start"),
        "{name}: {frames:#?}"
    );
}

fn check_tracebacks(language: &str, evaluator: &str) {
    for runtime in Runtime::chosen(language) {
        let stacks = compare_tracebacks(runtime.name, run_on(runtime, "tracebacks"));
        // Generated code that the evaluator called is replaced instead.
        let replaced = if runtime.compiles() { "0x" } else { evaluator };
        assert_interleaved(runtime.name, &stacks, replaced);
    }
}

#[test]
fn python_frames_are_those_of_its_tracebacks() {
    check_tracebacks("python", "_PyEval_EvalFrameDefault");
}

#[test]
fn ruby_frames_are_those_of_its_backtraces() {
    check_tracebacks("ruby", "vm_exec_core");
}

#[test]
fn php_frames_are_those_of_its_backtraces() {
    check_tracebacks("php", "execute_ex");
}

#[test]
fn python_in_a_shared_library() {
    // conda-forge builds 3.15 without one.
    let has_library = |it: &Runtime| it.is_from_conda() && it.name != "python-3.15";
    for runtime in Runtime::chosen("python").into_iter().filter(has_library) {
        let prefix = runtime.prefix().unwrap();
        let library = format!(
            "lib/libpython{}.so",
            xtask::runtimes::version_in(runtime.name)
        );
        let embedded = workload("embed_python").arg(prefix.join(library).display());
        let embedded = embedded
            .arg(source("tracebacks.py"))
            .env("PYTHONHOME", prefix.display());
        let stacks = compare_tracebacks(runtime.name, embedded);
        assert_interleaved(runtime.name, &stacks, "_PyEval_EvalFrameDefault");
    }
}

#[test]
fn python_samples_have_the_right_chain_and_split() {
    for runtime in Runtime::chosen("python") {
        assert_profile_is_right(runtime, 1, 0, 99.0);
    }
}

#[test]
fn ruby_samples_have_the_right_chain_and_split() {
    for runtime in Runtime::chosen("ruby") {
        assert_profile_is_right(runtime, 1, 200, 99.0);
    }
}

#[test]
fn php_samples_have_the_right_chain_and_split() {
    for runtime in Runtime::chosen("php") {
        assert_profile_is_right(runtime, 1, 0, 99.0);
    }
}
