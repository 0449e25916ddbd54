//! Macros, `comptime`, imports and parameters.

use sonde_dsl::Options;

use crate::harness::*;

#[test]
fn parameters_are_variables_maps_or_expressions() {
    gives(
        "macro bump($a, @m, by) { $a += by; @m[by] = $a; } begin { $x = 1; bump($x, @out, 1 + 1); print($x); }",
        "3 @out[2]=3",
    );
    gives(
        "macro thrice(e) { e; e; e } begin { $n = 0; print(thrice({ $n++; $n })); }",
        "3",
    );
    gives(
        "macro one { 1 } macro two() { one + one!() } begin { print(two); }",
        "2",
    );
}

#[test]
fn macros_are_hygienic() {
    gives(
        "macro inc(e) { $y = e + 1; $y } begin { $y = 10; print((inc($y), inc(inc(1)), $y)); }",
        "(11,3,10)",
    );
    gives(
        r#"macro same(e) { $v = e; $v } begin { print((same(1), same("s"))); }"#,
        "(1,s)",
    );
    refuses(
        "macro m() { «@x»++ } begin { m(); }",
        "Unhygienic access to map",
    );
    refuses("macro m() { «$x» } begin { $x = 1; m(); }", "expanded from");
}

#[test]
fn the_most_specific_overload_wins() {
    let overloads =
        r#"macro k(e) { "e" } macro k($v) { "v" } macro k(@m) { "m" } macro k() { "none" }"#;
    gives(
        &format!("{overloads} begin {{ $v = 1; @m = 1; print((k(1), k($v), k(@m), k)); }}"),
        "(e,v,m,none) @m=1",
    );
    refuses("macro m($v) { $v } begin { «m(1)»; }", "It takes: m($v)");
}

#[test]
fn a_script_overrides_the_library_only_for_itself() {
    gives(
        r#"macro strstr(a, b) { -1 } begin { print((strstr("a", "a"), strcontains("a", "a"))); }"#,
        "(-1,true)",
    );
}

#[test]
fn types_pass_through_macros() {
    gives(
        "macro cast(t, e) { (t)e } macro size(t) { sizeof(t[2]) + sizeof(t *) } begin { print((cast(typeof(uint8), -1), size(typeof(int16)))); }",
        "(255,12)",
    );
}

#[test]
fn comptime_checks_one_branch() {
    gives(
        r#"macro show(e) { if comptime is_str(e) { strlen(e) } else { e + 1 } } begin { print((show("abc"), show(1))); }"#,
        "(3,2)",
    );
    gives(
        "macro sum_to(n) { if comptime (n == 0) { 0 } else { n + sum_to(n - 1) } } begin { print(sum_to(10)); }",
        "55",
    );
    refuses(
        "begin { if «comptime pid» { } }",
        "Unable to resolve comptime",
    );
}

#[test]
fn comptime_sees_the_final_type() {
    body(
        r#"$a = 1; if comptime (typeinfo($a).full_type == "uint64") { @m = 1; } else { @m = "s"; } $a = (uint64)2"#,
        "@m=1",
    );
}

#[test]
fn an_import_is_read_once_and_its_probes_come_first() {
    gives(
        r#"import "twice.bt"; import "twice.bt"; begin { print(twice(4)); }"#,
        "0 8",
    );
    refuses(r#"«import "none.bt"»; begin {}"#, "no file none.bt");
}

#[test]
fn positional_parameters() {
    let options = Options {
        positional: ["-12", "word", "a"].map(String::from).into(),
        ..Options::default()
    };
    gives_with(
        "t:$3 { print(($#, $1 + 1, str($1 + 1), $2, str($2, 2), $4, str($4), $4 == \"\", probe)); }",
        &options,
        "(3,-11,12,word,wo,0,,true,t:a)",
    );
}

#[test]
fn named_parameters() {
    let named = [("n", Some("-5")), ("s", Some("text")), ("on", None)];
    let named = named
        .map(|(name, value)| (name.to_owned(), value.map(String::from)))
        .into();
    let script = r#"begin { print((getopt("n", 1), getopt("s", "x"), getopt("on"), getopt("off"), getopt("d", 7))); }"#;
    gives_with(
        script,
        &Options {
            named,
            ..Options::default()
        },
        "(-5,text,true,false,7)",
    );
}

#[test]
fn the_environment_overrides_the_config_block() {
    let options = Options {
        environment: vec![("BPFTRACE_MAX_STRLEN".into(), "9".into())],
        ..Options::default()
    };
    let script = "config = { max_strlen = 5; STACK_MODE = perf } begin { print((config.max_strlen, config.stack_mode)); }";
    gives_with(script, &options, "(9,perf)");
    refuses(
        "config = { «max_strln = 5» } begin {}",
        "Did you mean 'max_strlen'?",
    );
}
