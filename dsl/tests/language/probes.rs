//! How a probe's points are found and grouped.

use crate::harness::*;

#[track_caller]
fn groups(text: &str) -> Vec<usize> {
    let compilation = compiled(text);
    let program = compilation
        .program
        .as_ref()
        .unwrap_or_else(|| panic!("{}", messages(&compilation)));
    program
        .probes
        .iter()
        .map(|probe| probe.points.len())
        .collect()
}

#[test]
fn points_share_a_body_unless_their_arguments_differ() {
    assert_eq!(groups("t:* { @[probe] = count(); }"), [3]);
    assert_eq!(groups("t:*, t:a, begin, begin { }"), [3, 1, 1]);
    assert_eq!(groups("t:* { $n = args.n; }"), [2, 1]);
    gives(
        "t:* { $n = args->n; print(($n, sizeof($n), args)); }",
        "(44,1,(44)) (300,8,(300))",
    );
    refuses("t:a { args.«m»; }", "t:a has no argument named 'm'");
}

#[test]
fn missing_probes_follow_the_setting() {
    refuses("t:a, «t:none» { }", "No matches for t:none.");
    refuses("«t:none*» { }", "Probe has no valid attach points.");
    let script = "config = { missing_probes = warn } t:none { @m = 1; } t:a { print(@m + 1); }";
    gives(script, "1");
    assert!(messages(&compiled(script)).contains("WARNING: No matches for t:none. Skipping."));
}

#[test]
fn a_false_comptime_predicate_removes_the_probe() {
    let script =
        r#"t:none /comptime getopt("x")/ { } t:a /comptime (probetype == "tracepoint")/ { }"#;
    assert_eq!(groups(script), [1]);
}
