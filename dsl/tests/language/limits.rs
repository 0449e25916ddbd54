//! Scripts past a limit are refused; those just inside one work.

use crate::harness::*;

fn wrapped(open: &str, close: &str, depth: usize) -> String {
    format!(
        "begin {{ print({}1{}); }}",
        open.repeat(depth),
        close.repeat(depth)
    )
}

#[test]
fn nesting() {
    for (open, close) in [
        ("(", ")"),
        ("{", "}"),
        ("sizeof(", ")"),
        ("(typeof(", "))1"),
    ] {
        gives(&wrapped(open, close, 100), "1");
        refuses(&wrapped(open, close, 1000), "nested too deeply");
        refuses(&wrapped(open, close, 200_000), "nested too deeply");
    }
    gives(&wrapped("", "+1", 3000), "3001");
    for (open, close) in [
        ("", "+1"),
        ("!", ""),
        ("1?1:", ""),
        ("", ".0"),
        ("(int8)", ""),
    ] {
        refuses(&wrapped(open, close, 50_000), "nested too deeply");
    }
}

#[test]
fn an_unclosed_nest_does_not_backtrack() {
    for open in [
        "(", "{", "(typeof(", "sizeof(", "@m[", "f(", "(a=", "if ", "1?", "{for($i:",
    ] {
        refuses(&wrapped(open, "", 60), "syntax error");
    }
}

#[test]
fn runaway_macros() {
    refuses(
        "macro m(x) { m(x) + m(x) } begin { m(1); }",
        "Recursive macro call",
    );
    refuses(
        "#define A (B + 1)\n#define B (A + 1)\nbegin { print(A); }",
        "Recursive macro call",
    );
    let doubling: String = (0..40)
        .map(|n| format!("macro m{n}() {{ m{0}(); m{0}(); }}\n", n + 1))
        .collect();
    refuses(
        &format!("{doubling} macro m40() {{ }} begin {{ m0(); }}"),
        "too large",
    );
}

#[test]
fn runaway_types() {
    let doubling: String = (0..40)
        .map(|n| format!("$t{} = ($t{n}, $t{n});", n + 1))
        .collect();
    refuses(
        &format!("begin {{ $t0 = (); {doubling} }}"),
        "at most 512 parts",
    );
    refuses("begin { let $s: string[100000]; }", "can be at most 65536");
}
