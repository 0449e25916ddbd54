//! Stacks and symbols, on programs whose chains of calls are known.

mod debug_info;
mod kernel;
mod languages;
mod processes;
mod untrusted;
mod unwinding;
mod values;

use std::collections::BTreeMap;

use regex::Regex;

use crate::harness::*;

const BY_STACK: &str = "t:syscalls:sys_enter_getppid /pid == $1/ { @[ustack] = count(); }";

/// How `chain` reaches getppid, in each of its modes.
const CALL: &str = "getppid inner middle outer";

fn chain(mode: &str, count: u32) -> Cmd {
    workload("chain").arg(mode).arg(count)
}

/// The function in a line of a printed stack, or `?` if it has no name. Inlined ones are left
/// out, since libc's show only where its debug info is installed.
fn function(line: &str) -> Option<&str> {
    match line.trim() {
        line if line.starts_with("[inlined]") => None,
        line if line.starts_with("0x") => Some("?"),
        line => line.split('+').next(),
    }
}

/// The counts in a map that is keyed by a stack, by the names of the functions, innermost first.
fn stacks(out: &Output, map: &str) -> BTreeMap<String, i64> {
    let mut stacks = BTreeMap::new();
    for row in out.stdout.split(&format!("\n{map}[\n")).skip(1) {
        let (frames, rest) = row.split_once("]: ").unwrap();
        let names: Vec<_> = frames.lines().filter_map(function).collect();
        let count: i64 = rest.lines().next().unwrap().parse().unwrap();
        *stacks.entry(names.join(" ")).or_default() += count;
    }
    stacks
}

/// The total of the stacks in `@` that match `pattern`, a regular expression in which ` .. ` stands
/// for some frames of libc, whose names vary.
fn total(out: &Output, pattern: &str) -> i64 {
    let pattern = pattern.replace(
        " .. ",
        r"(?: (?:\?|_\S+|\S*(?:sort|raise|kill|thread)\S*))* ",
    );
    let pattern = Regex::new(&format!("^{pattern}$")).unwrap();
    stacks(out, "@")
        .iter()
        .filter(|(stack, _)| pattern.is_match(stack))
        .map(|(_, count)| count)
        .sum()
}

/// Each of `count` events has a stack that matches, and there are no others.
#[track_caller]
fn assert_all(out: &Output, pattern: &str, count: i64) {
    let all = total(out, ".*");
    assert_eq!(
        (total(out, pattern), all),
        (count, count),
        "{pattern}\n{:#?}\n{out}",
        stacks(out, "@")
    );
}

/// A pattern for [`CALL`], made by `callers` from the main thread.
fn from_main(callers: &str) -> String {
    let frames = [CALL, callers, "main .. _start"];
    frames
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}
