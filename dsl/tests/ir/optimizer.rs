//! What the optimiser makes of a script, as a listing.

use sonde_dsl::ir::Op;

use crate::harness::*;

/// The last probe's instructions, with `; ` between them and a `>` for each level of nesting.
#[track_caller]
fn becomes(script: &str, expected: &str) {
    let program = optimized(&naive(script).unwrap_or_else(|why| panic!("{why}")));
    let listing = program.listing(&program.probes.last().unwrap().body);
    let lines: Vec<_> = listing
        .lines()
        .map(|line| line[2..].replace("  ", ">"))
        .collect();
    assert_eq!(lines.join("; "), expected, "{script}");
}

/// With `@a` and `@b` being counts by a key.
#[track_caller]
fn printing(statements: &str, expected: &str) {
    let script = format!("t:a {{ @a[1] = count(); @b[1] = count(); }} t:b {{ {statements} }}");
    let program = optimized(&naive(&script).unwrap_or_else(|why| panic!("{why}")));
    let mut events = Vec::new();
    sonde_dsl::ir::walk(&program.probes[1].body.code, &mut |inst| {
        if let Op::Emit { .. } = inst.op {
            let text = program.describe(&inst.op);
            events.push(
                text[5..]
                    .trim_end_matches(|c: char| !c.is_alphabetic() && c != ')')
                    .to_owned(),
            );
        }
    });
    assert_eq!(events.join(" "), expected, "{statements}");
    assert_eq!(program.events.len(), events.len());
}

#[test]
fn constants_and_copies() {
    becomes(
        "t:a { $a = 6; $b = $a; if ($b > 5) { $b *= 7; } else { print(0); } print($b); }",
        "emit Print 42",
    );
    becomes(
        "t:a { $a = comm; $b = $a; $c = ($b, 1); print($c.0); }",
        "b0 = comm; emit Print b0",
    );
    becomes(
        "t:a { $a = nsecs; $b = kstack; $c = *(int8 *)$a; for $i : 0..9 { $a++; } }",
        "",
    );
}

#[test]
fn algebra() {
    becomes(
        "t:a { print(((int64)pid + 1 - 1) * 8 / 4); }",
        "r0 = Pid; r1 = r0 << 3; r2 = r1 >> 2; emit Print r2",
    );
    becomes(
        "t:a { if (!(pid < 5)) { print((uint32)(uint8)tid); } }",
        "r0 = Pid; r1 = 5 <= r0; if r1; >r2 = Tid; >r3 = uint8 r2; >emit Print r3",
    );
}

#[test]
fn only_what_cannot_change_is_reused() {
    becomes(
        "t:a { print((tid, tid, comm, comm)); }",
        "r0 = Tid; b0 = comm; emit Print r0, r0, b0, b0",
    );
    becomes(
        "t:a { print((rand, rand)); }",
        "r0 = Random; r1 = Random; emit Print r0, r1",
    );
    becomes(
        "t:a { print(nsecs - nsecs); }",
        "r0 = Time(Boot); r1 = Time(Boot); r2 = r0 - r1; emit Print r2",
    );
}

#[test]
fn a_map_is_read_once() {
    becomes(
        "t:a { @t[tid] = nsecs; } t:b /@t[tid]/ { print(@t[tid]); }",
        "r0 = Tid; r1 = get @t r0; if r1; else; >return 0; emit Print r1",
    );
    becomes(
        "t:a { $a = @t[1]; @t[tid] = nsecs; print(($a, @t[1])); }",
        "r0 = get @t 1; r1 = Time(Boot); r2 = Tid; set @t r2, r1; r3 = get @t 1; emit Print r0, r3",
    );
}

#[test]
fn a_loop_may_wait_for_another_cpu() {
    becomes(
        "t:a { @go = nsecs; } t:b { print(@go + 1); while (!@go) { } }",
        "r0 = get @go; r1 = r0 + 1; emit Print r1; loop; >r2 = get @go; >if r2; >>break",
    );
}

#[test]
fn read_and_write_become_one_step() {
    becomes("t:a { @x = @x + 1; }", "update @x + 1");
    becomes(
        "t:a { @x[comm] = pid + @x[comm]; }",
        "r0 = Pid; b0 = comm; update @x + b0, r0",
    );
    becomes(
        "t:a { @x[1] = @x[2] + 1; }",
        "r0 = get @x 2; r1 = r0 + 1; set @x 1, r1",
    );
}

#[test]
fn print_takes_over_the_reset_that_follows() {
    printing("print(@a); clear(@a);", "PrintMap(@a, Clear)");
    printing(
        "print(@a); print(@b, 5); time(); clear(@a); zero(@b);",
        "PrintMap(@a, Clear) PrintMap(@b, Zero) Time",
    );
    printing(
        "print(@a); print(@a); clear(@a);",
        "PrintMap(@a, Keep) PrintMap(@a, Clear)",
    );
    printing(
        "if (pid) { print(@a); } clear(@a);",
        "PrintMap(@a, Clear) Clear(@a)",
    );
    printing(
        "print(@a); for $e : @b { @c = 1; } clear(@a);",
        "PrintMap(@a, Clear)",
    );
}

#[test]
fn print_takes_over_a_reset_that_may_follow() {
    printing(
        "print(@a); if (pid) { clear(@a); }",
        "PrintMap(@a, Clear) PrintMap(@a, Keep)",
    );
    printing(
        "print(@a); if (pid) { exit(); } clear(@a);",
        "PrintMap(@a, Keep) Exit PrintMap(@a, Clear) Clear(@a)",
    );
}

#[test]
fn a_reset_stays_after_other_uses_of_the_map() {
    printing(
        "print(@a); @c = @a[1]; clear(@a);",
        "PrintMap(@a, Keep) Clear(@a)",
    );
    printing(
        "for $i : 0..2 { print(@a); } clear(@a);",
        "PrintMap(@a, Keep) Clear(@a)",
    );
}
