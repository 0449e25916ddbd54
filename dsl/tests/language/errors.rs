//! Mistakes get an error at the words that are wrong.

use crate::harness::*;

#[test]
fn misspellings_get_a_suggestion() {
    refuses("begin { «prinf»(\"x\"); }", "Did you mean 'printf'?");
    refuses("begin { print(«nsec»); }", "Did you mean 'nsecs'?");
    refuses("begin { print(«pcom»); }", "Did you mean 'pcomm'?");
    refuses(
        "begin { $total = 1; print(«$totl»); }",
        "Did you mean '$total'?",
    );
    refuses(
        "begin { @bytes = 1; print(«@byets»); }",
        "Did you mean '@bytes'?",
    );
    refuses(
        "struct S { int flags; } begin { ((struct S *)0).«flag»; }",
        "Did you mean 'flags'?",
    );
    refuses("begin { $a = («uint46»)1; }", "Did you mean 'uint16'?");
}

#[test]
fn types_that_do_not_mix() {
    refuses(r#"begin { $a = 1; «$a = "s"»; }"#, "Type mismatch for $a");
    refuses(
        "begin { @a = count(); «@a = 1»; }",
        "map already has a type 'count_t'",
    );
    refuses(
        "begin { @a = hist(1); «@a = hist(1, 2)»; }",
        "Type mismatch for @a",
    );
    refuses(
        r#"begin { @a[1] = 1; @a[«"s"»] = 1; }"#,
        "Argument mismatch for @a",
    );
    refuses(
        "begin { @a[1] = 1; «@a = 1»; }",
        "both with and without a key",
    );
    refuses(r#"begin { print(«comm == 1»); }"#, "Type mismatch for '=='");
    refuses(
        r#"begin { $a = «pid ? 1 : "s"»; }"#,
        "Branches must return the same type",
    );
    refuses("begin { «let $a: uint16 = -1»; }", "Type mismatch for $a");
    refuses(r#"begin { $a = «(int8)"s"»; }"#, "Cannot cast");
    refuses(
        "begin { $a = «count()»; }",
        "must be assigned directly to a map",
    );
    refuses(
        "begin { @h = hist(1); $a = «@h»; }",
        "can only be printed as a whole map",
    );
}

#[test]
fn formats_are_checked() {
    refuses(r#"begin { «printf("%d %d", 1)»; }"#, "Not enough arguments");
    refuses(
        r#"begin { printf("%d", «comm»); }"#,
        "expects a value of type integer",
    );
    assert!(messages(&compiled(r#"begin { printf("%s", curtask); }"#)).contains("use str()"));
    refuses(
        r#"begin { «printf("%y")»; }"#,
        "Unknown format string token: %y",
    );
    refuses("begin { printf(«comm»); }", "must be a string literal");
}

#[test]
fn misplaced_things() {
    refuses(
        "let @m = hash(«@n»); begin { }",
        "must be an integer literal",
    );
    refuses("begin { «break»; }", "outside of a loop");
    refuses(
        "begin { «hist()»; }",
        "requires at least 1 argument (0 provided)",
    );
    refuses(
        "begin { «retval»; }",
        "can not be used with 'special' probes",
    );
    refuses(
        "begin { let $a = 1; if (pid) { let «$a» = 2; } }",
        "already declared",
    );
    refuses(r#"begin { «system("ls")»; }"#, "--unsafe");
    refuses(
        "begin { print(«pid[1]»); }",
        "can only be used on arrays and pointers",
    );
}

#[test]
fn one_mistake_gives_one_error_and_does_not_hide_the_next() {
    let compilation = compiled("begin { $a = nonsense; print($a); @m = $a; print(@m); other(); }");
    assert_eq!(
        messages(&compilation).matches("ERROR").count(),
        2,
        "{}",
        messages(&compilation)
    );
}

#[test]
fn errors_show_the_line() {
    let expected = "stdin:2:8-11: ERROR: Unknown identifier: 'xyz'\n\tprint(xyz);\n\t      ~~~\n";
    assert_eq!(messages(&compiled("begin {\n\tprint(xyz);\n}")), expected);
}
