//! What the language has beyond bpftrace's.

use crate::harness::*;

#[test]
fn a_script_keeps_its_own_names() {
    gives(
        "macro latency() { 1 } macro top(x) { x } begin { print((latency, top(2))); }",
        "(1,2)",
    );
    gives(
        "#define latency 3\n#define glob(a) a\nenum { pod = 4 };\nbegin { print((latency, glob(5), (int8)pod)); }",
        "(3,5,4)",
    );
    gives(
        "macro self() { (x=6) } macro f(self) { self.x } begin { print((self.x, f((x=7)))); }",
        "(6,7)",
    );
    gives(
        "macro fn(x) { x } begin { $fn = 8; $self = (x=9); print((fn($fn), $self.x)); }",
        "(8,9)",
    );
    gives(
        "macro basename(x) { 10 } begin { print(basename(\"a/b\")); }",
        "10",
    );
}

#[test]
fn thread_locals_take_any_type() {
    body(
        r#"print(self.a); self.a = (1, "x"); self->n += 5; print((self.n++, --self.n, self.a.1));
        self.a = 0; self.n = 0; print(self.a);"#,
        "(0,) (5,5,x) (0,)",
    );
    refuses(
        "begin { self.count = 1; print(«self.cuont»); }",
        "Did you mean 'self.count'",
    );
    refuses(
        "begin { self.a = 1; «self.a = \"x\"»; }",
        "Type mismatch for self.a",
    );
}

#[test]
fn a_function_returns_from_any_depth() {
    let function = "fn find_pair($sum: int64): int64 {
        if ($sum < 0) { return -1; }
        for $i : 0..5 {
            $j = 0;
            while (true) {
                if ($j == 5) { break; }
                if ($i + $j == $sum) { return 10 * $i + $j; }
                $j++;
            }
            @rounds++;
        }
        return $sum > 100 ? { return 100; } : 99;
    }";
    let calls = "for $n : 0..2 { print(find_pair(6 + $n)); } print((find_pair(-3), find_pair(9), find_pair(101)));";
    gives(
        &format!("{function} begin {{ {calls} }}"),
        "24 34 (-1,99,100) @rounds=15",
    );
}

#[test]
fn arguments_are_values_evaluated_once() {
    gives(
        "fn twice($n: uint8): int64 { $n += 1; $n + $n } fn stop() { print(0); return; }
        begin { $x = 255; print(twice($x++)); stop(); print(twice(twice(1))); print($x); }",
        "0 0 10 256",
    );
}

#[test]
fn functions_check_their_types() {
    refuses(
        "fn f($n: int8) {} begin { f(«300»); }",
        "$n of f() has type 'int8'",
    );
    refuses(
        "fn f($n: int8) {} begin { f(«\"a\"»); }",
        "cannot take this 'string[2]'",
    );
    refuses(
        "fn f($p: int8 *) {} begin { f(«(int16 *)8»); }",
        "has type 'int8 *'",
    );
    refuses(
        "fn f(): int8 { print(1); } begin { f(); }",
        "must return a value of type 'int8'",
    );
    refuses(
        "fn f() { «return 1»; } begin { f(); }",
        "has no result type",
    );
    refuses(
        "fn f() { g(); } fn g() { «f()»; } begin { f(); }",
        "f() calls itself",
    );
    refuses(
        "fn f() { «break»; } begin { while (1) { f(); } }",
        "outside of a loop",
    );
    refuses(
        "fn f() { print(«$x»); } begin { $x = 1; f(); }",
        "Undefined or undeclared",
    );
    refuses("fn f($a: int8) {} begin { «f()»; }", "It takes: f($a)");
}

#[test]
fn tables_are_checked() {
    let refused = |call: &str, message| {
        let maps = r#"@n[1] = count(); @s["a"] = sum(1); @t[1] = "a";"#;
        refuses(&format!("begin {{ {maps} {call}; }}"), message);
    };
    refused(
        r#"printa("%@d", @n, @s)"#,
        "@n and @s have different types of key",
    );
    refused(r#"printa("%d %d", @n)"#, "than the key has parts");
    refused(r#"printa("%@d %@d", @n)"#, "than there are columns");
    refused(r#"printa("%d", @s)"#, "expects a value of type integer");
    refused(r#"printa("%@d", @t)"#, "expects a value of type integer");
    refused(r#"printa("%@d", @n.p99)"#, "no statistic 'p99'");
    refused(r#"printa("%@d", 5)"#, "expects a map");
    refused("top(@t / 2)", "cannot be used in such a column");
    refused("top(@n, (by=2))", "from 1 to 1");
    refused("heatmap(@n)", "hist() or lhist()");
    refused(r#"printf("%@d", 1)"#, "only printa()");
}

#[test]
fn only_a_return_has_an_entry() {
    refuses(
        "t:a { print(«latency»); }",
        "t:a does not fire at the end of a call",
    );
    refuses(
        "begin { print(«entry(pid)»); }",
        "does not fire at the end of a call",
    );
}
