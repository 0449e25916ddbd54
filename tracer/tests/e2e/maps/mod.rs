//! Maps and events: each layout gives the right answer, at any size and under contention.

mod capacity;
mod clearing;
mod events;
mod layouts;

use std::collections::BTreeMap;

use crate::harness::*;

/// A probe on each call of the `keys` workload. `args.count` is the key, `args.buf` spells it, and
/// `args.pos` is the call's number.
const CALL: &str = "t:syscalls:sys_enter_pread64 /pid == $1 && args.fd == 9999/";

fn keys(calls: i64, threads: i64, keys: i64) -> Cmd {
    workload("keys").args([calls, threads, keys])
}

/// As [`keys`], with spellings from 1 to over 230 bytes long.
fn long_keys(calls: i64, threads: i64, count: i64) -> Cmd {
    keys(calls, threads, count).arg(33)
}

fn spelling(key: i64) -> String {
    format!("{key}{}", ".".repeat(33 * (key % 8) as usize))
}

/// The script as this kernel runs it, and as the oldest that we support would.
fn old_and_new(text: &str) -> Vec<Cmd> {
    let old = script(text).env("SONDE_KERNEL_FEATURES", "5.10");
    [script(text)]
        .into_iter()
        .chain((!in_guest()).then_some(old))
        .collect()
}

/// Traces `target`, and fails if anything was lost.
#[track_caller]
fn lossless(tracer: Cmd, target: Cmd) -> Output {
    let out = tracer.tracing(target);
    out.stderr_lacks("WARNING");
    out
}

/// The keys from 0 up to `count`, each with its value.
fn numbered(count: i64, value: impl Fn(i64) -> i64) -> BTreeMap<String, i64> {
    (0..count)
        .map(|key| (key.to_string(), value(key)))
        .collect()
}

/// The numbers on the lines that start with `prefix`.
fn numbers(out: &Output, prefix: &str) -> Vec<i64> {
    let lines = out.stdout.lines().filter(|line| line.starts_with(prefix));
    lines
        .filter_map(|line| line.rsplit(' ').next()?.parse().ok())
        .collect()
}

/// The sum of the bars of every histogram that was printed.
fn histogram_total(out: &Output) -> i64 {
    let count = |line: &str| {
        line.split_once(" |")?
            .0
            .rsplit(' ')
            .next()?
            .parse::<i64>()
            .ok()
    };
    out.stdout.lines().filter_map(count).sum()
}
