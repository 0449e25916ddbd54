//! The same frames for an ordinary user: in profiles from each source, and from `sonde stack`.

use super::*;
use crate::unprivileged::{PERF, PTRACE};

/// Of the folded stacks that `counts` picks.
fn tally(out: &Output, counts: fn(&&str) -> bool) -> Tally {
    let (mut tally, lines) = (Tally::default(), out.stdout.lines().filter(counts));
    for (stack, weight) in lines.filter_map(|line| line.rsplit_once(' ')) {
        tally.add(&Vec::from_iter(stack.split(';')), weight.parse().unwrap());
    }
    tally
}

/// The newest version, unless versions were chosen.
fn check(language: &str, least_percent: f64) {
    let all = Runtime::chosen(language);
    let is_chosen = std::env::var_os(xtask::runtimes::CHOICE).is_some();
    let first = if is_chosen { 0 } else { all.len() - 1 };
    for &runtime in &all[first..] {
        let target = ready(run_on(runtime, "chain").args([600, 2]).as_user());
        for source in [PERF, PTRACE] {
            let mut tracer = source.attach("profile -f -F 499", &target);
            let until = cpu_ticks(&target) + 50;
            tracer.wait_until("half a second of work", |_, _| cpu_ticks(&target) >= until);
            let found = tally(&tracer.interrupt(), |line| !line.contains("unsampled]"));
            let is_right = found.samples >= 100.0 && found.percent_right() >= least_percent;
            assert!(is_right, "{}, {source:?}: {found:#?}", runtime.name);
        }
        let out = PERF.sonde("stack -f").arg(target.pid()).run();
        let found = tally(&out, |line| line.contains("main ("));
        let threads = if language == "php" { 1.0 } else { 2.0 };
        assert_eq!(
            (found.samples, found.percent_right()),
            (threads, 100.0),
            "{out}"
        );
    }
}

fn cpu_ticks(process: &Process) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.pid())).unwrap();
    let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
    fields
        .skip(11)
        .take(2)
        .map(|it| it.parse::<u64>().unwrap())
        .sum()
}

#[test]
fn python() {
    check("python", 97.0);
}

#[test]
fn ruby() {
    check("ruby", 97.0);
}

#[test]
fn php() {
    check("php", 97.0);
}
