//! `sonde dtrace`. The providers are tested with the one-liners that DTrace's users know, each
//! narrowed to one workload.

mod command_line;
mod kernel;
mod language;
mod processes;

use crate::harness::*;

/// `sonde dtrace -n TEXT`.
fn dtrace(text: &str) -> Cmd {
    sonde(["dtrace", "-n", text])
}

/// Runs a quiet program for the life of `errands`, which is its `$target`.
fn on_errands(text: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let errands = workload("errands").arg(folder.path().display());
    dtrace(text).arg("-q").child(errands).run()
}

/// The lines that start with `label`, without it and with single spaces.
fn labelled(out: &Output, label: &str) -> Vec<String> {
    let lines = out
        .lines()
        .into_iter()
        .filter_map(|line| line.strip_prefix(label)?.strip_prefix(' '));
    lines
        .map(|line| Vec::from_iter(line.split_whitespace()).join(" "))
        .collect()
}

#[track_caller]
fn number(out: &Output, label: &str) -> i64 {
    let found = labelled(out, label)
        .first()
        .and_then(|text| text.parse().ok());
    found.unwrap_or_else(|| panic!("no number after {label}\n{out}"))
}

#[track_caller]
fn expect(out: &Output, label: &str, lines: &[&str]) {
    assert_eq!(labelled(out, label), lines, "after {label}\n{out}");
}
