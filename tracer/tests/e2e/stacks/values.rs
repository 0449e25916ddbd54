//! Stacks as values: printed, compared, measured and stored.

use super::*;

fn at_getppid(body: &str) -> String {
    format!("t:syscalls:sys_enter_getppid /pid == $1/ {{ {body} }}")
}

#[test]
fn a_limit_keeps_the_innermost_frames() {
    let out = trace(
        at_getppid("@[ustack(3)] = count();"),
        chain("paths", 20_000).arg(4),
    );
    let expected = ["left", "right"].map(|turn| (format!("getppid inner {turn}"), 10_000));
    assert_eq!(stacks(&out, "@"), expected.into(), "{out}");
}

#[test]
fn prints_in_each_mode() {
    let body =
        r#"printf("%s%s%s%s", ustack(2), ustack(perf, 2), ustack(raw, 2), ustack(build_id, 2));"#;
    trace(at_getppid(body), chain("plain", 1))
        .matches(r"^        getppid\+\d+.*\n        inner\+\d+")
        .matches(r"^\t[0-9a-f]+ getppid\+\d+ \(/\S+/libc\.so\.6\)\n\t[0-9a-f]+ inner\+\d+ \(/\S+/chain\)$")
        .matches(r"^[0-9a-f]{12}\n[0-9a-f]{12}$")
        .matches(r"^[0-9a-f]{40} 0x[0-9a-f]+\n[0-9a-f]{40} 0x[0-9a-f]+$");
}

#[test]
fn compares_equal_to_itself_from_the_first_event() {
    let body = "$first = ustack; $second = ustack; @same[$first == $second] = count();
        if (!has_key(@seen, $first)) { @new = count(); } @seen[$first] = 1;";
    let out = trace(
        at_getppid(body),
        workload("chain.fp").args(["plain", "20000"]),
    );
    assert_eq!(out.value("@same[true]"), 20_000);
    assert_eq!(out.value("@new"), 1);
}

#[test]
fn has_a_length() {
    let body = "@limited[len(ustack(3))] = count(); @kernel[len(kstack(1))] = count();";
    let out = trace(
        at_getppid(body),
        workload("chain.fp").args(["plain", "20000"]),
    );
    assert_eq!(out.value("@limited[3]"), 20_000);
    assert_eq!(out.value("@kernel[1]"), 20_000);
}

#[test]
fn is_kept_as_a_value_and_used_later() {
    let text = at_getppid("@saved[tid] = ustack;")
        + "t:syscalls:sys_exit_getppid /pid == $1/ { @[@saved[tid]] = count(); delete(@saved, tid); }";
    assert_all(
        &trace(text, chain("threads", 5000)),
        &format!(r"{CALL} worker .. [^\[]+"),
        20_000,
    );
}

/// Every event's stack has other bytes, so each is new until the kernel has the pattern.
#[test]
fn totals_are_exact_when_copies_differ() {
    let out = trace(
        at_getppid("@[ustack] = sum(3); @plain[ustack]++;"),
        chain("litter", 100_000),
    );
    assert_eq!(total(&out, ".*"), 300_000, "{out}");
    assert_eq!(
        stacks(&out, "@plain").values().sum::<i64>(),
        100_000,
        "{out}"
    );
    assert!(
        total(&out, "getppid inner middle littered main .. _start") > 150_000,
        "{out}"
    );
    assert!(out.stdout.matches("@[").count() <= 2, "{out}");
}

/// With the tracer stopped, nothing empties the ring.
#[test]
fn stacks_that_do_not_fit_are_counted_as_lost() {
    let target = chain("litter", 50_000).spawn_held();
    let mut tracer = script(BY_STACK).arg(target.pid()).attach();
    tracer.signal(Signal::STOP);
    tracer.wait_until_stopped();
    target.signal(Signal::CONT);
    target.finish();
    tracer.signal(Signal::CONT);
    let out = tracer.interrupt();
    let (whole, lost) = (
        total(&out, "getppid inner middle littered main .. _start"),
        total(&out, r"\[lost\]"),
    );
    assert!(whole > 0 && lost > 0 && whole + lost == 50_000, "{out}");
    out.stderr_has(&lost.to_string());
}

#[test]
fn more_stacks_than_the_cache_holds_are_all_right() {
    const DEPTH: u32 = 14;
    let text = format!("config = {{ show_debug_info = false }} {BY_STACK}");
    let out = trace(text, chain("paths", 2 << DEPTH).arg(DEPTH));
    let mut stacks = stacks(&out, "@");
    assert_eq!(stacks.values().sum::<i64>(), 2 << DEPTH);
    stacks.remove("[lost]");
    assert!(stacks.len() > 1000);
    for (stack, count) in stacks {
        assert!(
            count <= 2 && stack.ends_with(" _start"),
            "{count} of {stack}"
        );
    }
}
