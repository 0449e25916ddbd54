//! Integers, strings, tuples, variables and control flow.

use crate::harness::*;

#[test]
fn division_and_shifts_follow_the_sign() {
    body(
        "$a = -7; print(($a / 2, $a % 2, $a >> 1, 7 / $a, (uint64)$a / 2))",
        "(-3,-1,-4,-1,9223372036854775804)",
    );
    body(
        "$zero = 0; print(5 / $zero); @m = 4; @m /= $zero",
        "1 @m=1 DivisionByZero DivisionByZero",
    );
}

#[test]
fn arithmetic_is_done_in_64_bits() {
    body(
        "$a = (uint8)200; print(($a + $a, $a - 201, -$a, ~$a & 0xfff, $a << 40))",
        "(400,-1,-200,3895,219902325555200)",
    );
    body(
        "$big = (uint64)-1; print(($big > 0, $big == -1, $big / 2, $big + 0))",
        "(true,true,9223372036854775807,18446744073709551615)",
    );
    body(
        "print(((int8)-1 < (uint32)1, (uint32)-1 > -1))",
        "(true,true)",
    );
}

#[test]
fn a_variable_widens_to_hold_every_assignment() {
    body(
        "$a = 1; print(sizeof($a)); $a = -1000; print($a); $a = (uint32)-1; print($a)",
        "8 -1000 4294967295",
    );
    body(
        r#"$s = "a"; print($s); $s = str_concat($s, "b"); print($s); $s = "c"; print($s)"#,
        "a ab c",
    );
    body(
        "let $a; print($a); let $b: uint8 = 250; $b += 10; print($b)",
        "0 4",
    );
}

#[test]
fn old_scripts_read_a_variable_after_its_branch() {
    body(
        r#"$c = ncpus + pid; if ($c) { $s = "yes"; } else { $s = "no"; } print($s)"#,
        "yes",
    );
    body("if (pid) { $n = 5; } print($n)", "0");
    body(
        r#"if (pid == 0) { $v = 1; print($v); } if (pid == 0) { $v = "s"; print($v); }"#,
        "1 s",
    );
    refuses(
        "begin { if (pid) { let $n = 5; } print(«$n»); }",
        "Undefined or undeclared variable",
    );
}

#[test]
fn operands_keep_the_value_they_had_when_evaluated() {
    body(
        "$a = 1; print(($a, $a++, ++$a, $a)); print($a + { $a = 10; $a })",
        "(1,1,3,3) 13",
    );
    body(
        r#"$s = str_concat("a", ""); print(($s, { $s = "b"; $s }))"#,
        "(a,b)",
    );
    body(
        r#"$t = (str_concat("a", ""), str_concat("b", "")); $t = ($t.1, $t.0); print($t)"#,
        "(b,a)",
    );
}

#[test]
fn logic_stops_early() {
    body(
        "$n = 0; $f = pid; if ($f && $n++) {} if (!$f || $n++) {} if ($f || ++$n) { print($n); }",
        "1",
    );
    body(r#"print((pid ?: 7, 3 ?: 7, "" ?: "x"))"#, "(7,3,x)");
}

#[test]
fn strings_compare_by_their_text() {
    body(
        r#"$s = str_concat("he", "llo"); print(($s == "hello", $s != "hell", "a" == "b", $s[1], strlen($s)))"#,
        "(true,true,false,101,5)",
    );
    body(
        r#"$s = pid ? "x" : "hello"; print((strstr($s, "ll"), strncmp($s, "help", 3), str($s, 3)))"#,
        "(2,0,he)",
    );
}

#[test]
fn tuples_and_records() {
    body(
        r#"$t = (1, ("a", -2)); print($t.1.1); print($t[0]); print($t == (1, ("a", -2))); print((1,)); print(())"#,
        "-2 1 true (1) ()",
    );
    body(
        r#"$r = (a=1, b="x"); $r = (b="longer", a=-300); print($r); print($r == (b="longer", a=-300))"#,
        "(-300,longer) true",
    );
    body("print(sizeof(((int8)1, (int64)1, (int8)1)))", "24");
}

#[test]
fn casts() {
    body(
        "print(((uint8)-10, (int16)0x18000, (bool)5, (uint64)(int8)-1))",
        "(246,-32768,true,18446744073709551615)",
    );
    body(
        r#"print((uint8[4])0x01020304); print((uint32)pton("1.0.0.2")); print((int8[])"hi")"#,
        "[4, 3, 2, 1] 33554433 [104, 105, 0]",
    );
    body(
        "$p = (int32 *)100; $p++; print(($p + 2, 1 + $p, $p - 1))",
        "(112,108,100)",
    );
}

#[test]
fn pointers_to_variables_see_later_assignments() {
    body(
        r#"$a = 1; $p = &$a; $a = -2; print(*$p); $t = (1, "hi"); print(*&$t); print(*((int8 *)&$t + 1))"#,
        "-2 (1,hi) 104",
    );
}

#[test]
fn structs_arrays_and_bitfields() {
    let s = "struct S { unsigned a:3; int b:5; unsigned c:20; char name[2]; short n[1]; }";
    let read = "$raw = (uint64)0x0007696800123ffd; $s = (struct S *)&$raw;";
    gives(
        &format!("{s} begin {{ {read} print(($s.a, $s->b, $s.c, $s.name, $s.n[0])); }}"),
        "(5,-1,4671,hi,7)",
    );
    gives(
        &format!(
            "{s} begin {{ {read} $copy = *$s; $i = pid; print(($copy.b, $copy.name[$i + 1], offsetof(struct S, n))); }}"
        ),
        "(-1,105,6)",
    );
    gives(
        &format!("{s} begin {{ {read} $copy = *$s; $i = pid; print($copy.n[$i + 1]); }}"),
        "0 IndexOutOfBounds",
    );
}

#[test]
fn loops() {
    body(
        "for $i : -1..3 { if ($i == 0) { continue; } if ($i == 2) { break; } print($i); }",
        "-1 1",
    );
    body(
        "$n = 3; for ($i : 0..$n) { $n--; $i += 5; print($n); }",
        "2 1 0",
    );
    body(
        "$i = 0; while ($i < 9) { $i += 4; } unroll(3) { $i++; } print($i)",
        "15",
    );
    body(
        "for $i : 0..9 { for $j : 0..9 { if ($j == 1) { return; } print($j); } } print(9)",
        "0",
    );
}

#[test]
fn a_branch_that_leaves_needs_no_value() {
    body("$a = if (pid) { return; } else { 5 }; print($a)", "5");
}

#[test]
fn types_can_be_asked_about() {
    body(
        "print((typeinfo(1).full_type, typeinfo(pid).full_type, typeinfo(comm).base_type, sizeof(str(pid))))",
        "(int8,uint32,string,1024)",
    );
    body(
        "$a = (int16)1; let $b: typeof($a) = 5; print((typeof($b))70000); print(sizeof({ print(1); pid }))",
        "4464 4",
    );
}

#[test]
fn a_define_can_name_a_nested_field() {
    let c = "struct S { char a; struct { char x, y; } in; }\n#define in_y in.y\n";
    gives(
        &format!("{c} begin {{ $raw = 0x030201; print(((struct S *)&$raw).in_y); }}"),
        "3",
    );
}
