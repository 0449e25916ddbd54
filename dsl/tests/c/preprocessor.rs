//! Macros and conditionals.

use sonde_dsl::c::Define;

use crate::harness::*;

#[test]
fn definitions_reach_the_script_unexpanded() {
    let text =
        "#define A 1\n# define F(x, y) ((x) + /* c */ \\\n A) // note\n#define G (x)\n#undef A";
    let definitions = Machine::default().accepts(text);
    let define = |parameters, body: &str| {
        Some(Define {
            parameters,
            body: body.into(),
        })
    };
    assert_eq!(
        definitions.define("F"),
        define(Some(vec!["x".into(), "y".into()]), "((x) + A)")
    );
    assert_eq!(definitions.define("G"), define(None, "(x)"));
    assert_eq!(definitions.define("A"), None);
}

#[test]
fn expansion_is_as_cc_has_it() {
    let text = "enum { SELF = 1, PING = 10, twice = 7, n12 = 12, ONE2 = 99 };
        #define SELF (SELF + 1)
        #define PING (PONG + 1)
        #define PONG (PING + 2)
        #define ONE 1
        #define twice(x) (2 * (x))
        #define ALIAS twice
        #define APPLY(f, x) f(x)
        #define GLUE(a, b) a ## b
        #define JOIN(a, b) GLUE(a, b)
        #define GLUE3(a, b, c) a##b##c
        #define NOTHING()
        #define THIRD(a, b, c, ...) c
        #define COUNT(...) THIRD(__VA_ARGS__, 2, 1)
        #define EXTRA(a, rest...) THIRD(a, ## rest, 5, 6)
    ";
    let expressions = [
        "SELF",
        "twice(SELF)",
        "PING",
        "twice(twice(3))",
        "twice + 1",
        "ALIAS(4)",
        "APPLY(ALIAS, ONE)",
        "GLUE(ONE, 2)",
        "JOIN(ONE, 2)",
        "JOIN(n, JOIN(ONE, 2))",
        "GLUE(, 3) + GLUE(4, )",
        "GLUE3(1, , 3)",
        "GLUE3(, , 3)",
        "1 GLUE(<, <) 4",
        "NOTHING() 5",
        "COUNT(a)",
        "COUNT((a, b), c)",
        "EXTRA(1)",
        "EXTRA(1, 2)",
    ];
    let print = |expression| format!("printf(\"%d\\n\", {expression});");
    for (expression, theirs) in expressions
        .iter()
        .zip(run_c(text, &expressions.map(print).concat()))
    {
        assert_eq!(value(text, expression).to_string(), theirs, "{expression}");
    }
}

#[test]
fn an_argument_becomes_a_string() {
    let machine = Machine::with_headers(&[("a b.h", "#define FOUND 1")]);
    assert_eq!(
        machine.value("#define NAME(x) #x\n#include NAME( a   b.h )", "FOUND"),
        1
    );
}

fn holds(condition: &str) -> bool {
    let text = format!(
        "#define ONE 1\n#define HAS defined(ONE)\n#if {condition}\n#define R 1\n#else\n#define R 0\n#endif"
    );
    Machine::with_headers(&[("own.h", "")]).value(&text, "R") == 1
}

#[test]
fn conditions() {
    for condition in [
        "defined ONE && defined(ONE) && !defined TWO && HAS",
        "UNKNOWN == 0 && ONE << 40 > 1 << 39",
        "-1 > 0u",
        "defined(BPFTRACE_HAVE_BTF) && defined(__linux__)",
        "defined(__x86_64__) + defined(__aarch64__) == 1",
        "__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__",
        "LINUX_VERSION_CODE == KERNEL_VERSION(5, 10, 255)",
        "LINUX_VERSION_CODE < KERNEL_VERSION(5, 11, 0)",
        "defined __has_include && __has_include(<linux/sched.h>) && __has_include(\"own.h\")",
        "!__has_include(<no/such.h>) && !__has_attribute(unheard_of)",
    ] {
        assert!(holds(condition), "{condition}");
        assert!(!holds(&format!("!({condition})")), "{condition}");
    }
}

#[test]
fn only_one_branch_is_read() {
    let text = "#if 0\n it's prose\n #if 1/0\n #else\n #error no\n #endif\n #bogus
        #elif 1\n #define R 2\n#elif 1/0\n#else\n #define R 3\n#endif";
    assert_eq!(value(text, "R"), 2);
    assert_eq!(
        value(
            "struct s {\n#ifdef NO\n long a;\n#endif\n char b; }",
            "sizeof(struct s)"
        ),
        1
    );
}

#[test]
fn errors_name_their_cause() {
    for (text, message) in [
        ("#ifdef X", "This #ifdef has no #endif"),
        ("#endif", "#endif without #if"),
        ("#if 1\n#else\n#elif 1\n#endif", "#elif after #else"),
        ("#if\n#endif", "Expected an expression"),
        ("#if 1 2\n#endif", "Expected an operator"),
        ("#ifdef\n#endif", "Expected a macro's name"),
        ("#error too old", "#error too old"),
        ("#defin X", "Did you mean 'define'?"),
        ("#define F(a b)", "parameter names"),
        ("#define F(a) a ##", "a token on each side"),
        (
            "#define F(a) a\nenum { X = F(1, 2) }",
            "takes 1 argument(s), not 2",
        ),
        ("#define F(a) a\nenum { X = F(1 }", "has no ')'"),
        (
            "#define F(a) a ## +\nenum { X = F(1) }",
            "'1+', which is not one token",
        ),
        ("#include sched", "Expected a header's name"),
        ("/* open", "never closed"),
    ] {
        refuses(text, message);
    }
}
