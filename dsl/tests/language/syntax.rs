//! How text is read.

use crate::harness::*;

#[test]
fn integer_literals() {
    body(
        "print((0x1F, 017, 1_000, 2e3, 5UL, 3ms, 1m, 'A'))",
        "(31,15,1000,2000,5,3000000,60000000000,65)",
    );
    body(
        "print((18446744073709551615, -9223372036854775808))",
        "(18446744073709551615,-9223372036854775808)",
    );
    refuses("begin { $a = «18446744073709551616»; }", "too large");
    refuses("begin { $a = «12ab»; }", "invalid integer");
}

#[test]
fn string_escapes() {
    body(r#"print("a\tb\x41\101\\\"")"#, r#"a\tbAA\\\""#);
    refuses(r#"begin { print(«"\q"»); }"#, "invalid escape");
}

#[test]
fn precedence_is_that_of_c() {
    body(
        "print((1 + 2 * 3, 10 - 3 - 2, 1 << 2 + 1, 1 | 2 ^ 3 & 4, 1 < 2 == true, -2 * -3))",
        "(7,5,8,3,true,6)",
    );
    body(
        "print(0 ? 1 : 0 ? 2 : 3); print(true || false && false); print(!0 + 1)",
        "3 true 2",
    );
    body(
        "$a = 5; print($a - -1); print($a-- - 1); print(- -$a); print($a&&$a)",
        "6 4 4 true",
    );
}

#[test]
fn a_name_in_parentheses_is_a_cast_only_if_it_is_a_type() {
    body(
        "print((uint8)-1); print((ncpus) - 1); print((ncpus) * 3 + 1); print((ncpus) & 1)",
        "255 0 4 1",
    );
    body(
        "if (ncpus) { print(1); } print((int8){ 200 }); print((ncpus))",
        "1 -56 1",
    );
    gives(
        "#define N 4\n#define SUB(a, b) ((a) - (b))\nbegin { print((N) - 1); print(SUB(N, 3) * 2); }",
        "3 2",
    );
    gives(
        "typedef unsigned char byte; begin { print((byte) - 1); print((unsigned short)-1); }",
        "255 65535",
    );
}

#[test]
fn a_predicate_may_divide_and_may_touch_its_probe() {
    gives(
        "t:a /4 / 2 == 2/ { print(1); } t:b/0/{ print(2); } t:a/1/ /* c */ { print(3); }",
        "1 3",
    );
}

#[test]
fn blocks_need_no_semicolon_after_them() {
    body(
        "if (1) { print(1) } { print(2) } for $i : 3..4 { print($i) } ;; while (0) {} print(4)",
        "1 2 3 4",
    );
    body(
        "$p = 1; if ($p) { print(1) } else if ($p) { } else { } ++$p; print($p)",
        "1 2",
    );
}

#[test]
fn files_as_people_save_them() {
    let clean =
        "#!/usr/bin/env sonde\n#define N \\\n 3\n// c\nbegin\n{\n\tprint(N); /* a\nb */\n}\n// end";
    for text in [
        clean.to_owned(),
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
    ] {
        gives(&text, "3");
    }
}

#[test]
fn syntax_errors_name_what_was_found_and_expected() {
    refuses(
        "begin { print(1) «print»(2) }",
        "unexpected 'print', expecting ';', '}' or an operator",
    );
    refuses("begin { $a = «;» }", "expecting an expression");
    refuses("begin { print(1);«»\n\n", "unexpected end of file");
    refuses("begin { print(«\"»abc); }", "must end on the line");
    refuses("begin { @a[1 «}»", "']'");
}
