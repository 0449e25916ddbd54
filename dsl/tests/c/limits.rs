//! Runaway text is refused, before it takes long or overflows the stack.

use crate::harness::*;

/// `line(n, n + 1)` for each of `count` numbers.
fn chain(count: u32, line: impl Fn(u32, u32) -> String) -> String {
    (0..count).map(|n| line(n, n + 1) + "\n").collect()
}

#[test]
fn runaway_macros() {
    let message = "expand to more than 1000000 tokens";
    let doubling = chain(60, |n, next| format!("#define M{n} M{next} M{next}"));
    refuses(&format!("{doubling}#define M60\n#if M0 1\n#endif"), message);
    let growing = chain(60, |n, next| format!("#define M{n}(x) M{next}(x ## x)"));
    refuses(&format!("{growing}struct M0(a) {{}}"), message);
}

#[test]
fn runaway_headers() {
    Machine::with_headers(&[("a.h", "#include \"a.h\"")])
        .refuses("#include \"a.h\"", "nested more than 64 deep");
    let header = |n| {
        (
            format!("{n}"),
            format!(
                "#if {n} < 50\n#include <{0}>\n#include <{0}>\n#endif",
                n + 1
            ),
        )
    };
    let machine = Machine {
        headers: (0..=50).map(header).collect(),
        ..Machine::default()
    };
    machine.refuses("#include <0>", "expand to more than");
}

#[test]
fn deep_nesting() {
    let nests = [
        ("enum { X = _ }", "(", "1", ")"),
        ("enum { X = _ }", "- ", "1", ""),
        ("enum { X = _ }", "1 ? 1 : ", "1", ""),
        ("enum { X = _ }", "sizeof(char[", "1", "])"),
        ("#define F(x) x\nenum { X = _ }", "F(", "1", ")"),
        ("struct s { _ }", "struct { ", "int x;", " };"),
        ("struct s { int _; }", "(", "x", ")"),
        ("struct s { int _; }", "*", "x", ""),
        ("struct s { int _; }", "", "x", "[1]"),
        ("struct s { _ x; }", "typeof(", "int", ")"),
    ];
    let check = move || {
        for (frame, open, inside, close) in nests {
            let nest = |depth| {
                frame.replace(
                    '_',
                    &format!("{}{inside}{}", open.repeat(depth), close.repeat(depth)),
                )
            };
            Machine::default().accepts(&nest(30));
            refuses(&nest(200), "more than 128 deep");
        }
    };
    std::thread::Builder::new()
        .stack_size(64 << 20)
        .spawn(check)
        .unwrap()
        .join()
        .unwrap();
}

#[test]
fn huge_types() {
    refuses("struct s { char a[1L << 40]; }", "2 GiB or larger");
    refuses(
        "struct s { char a[1 << 30], b[1 << 30]; }",
        "2 GiB or larger",
    );
    let doubling = chain(60, |n, next| {
        format!("struct s{next} {{ struct s{n} a, b; }};")
    });
    refuses(
        &format!("struct s0 {{}};{doubling}"),
        "more than 100000 parts",
    );
}
