//! D itself: its expressions, its layout and its errors.

use super::*;

#[test]
fn the_manual_s_examples_print_what_it_shows() {
    on_every_kernel();
    let page = std::fs::read_to_string(repository("docs/dtrace.md")).unwrap();
    let examples: Vec<_> = page.split("```d\n").skip(1).collect();
    assert!(examples.len() >= 3);
    for example in examples {
        let (text, rest) = example.split_once("```\n\n```text\n").unwrap();
        dtrace(text)
            .arg("-q")
            .run()
            .is(rest.split_once("```").unwrap().0);
    }
}

#[test]
fn a_clause_prints_one_line() {
    let text = r#"BEGIN {} BEGIN { trace("a"); trace(1); trace((long)2); printf("!"); } BEGIN { @["k", 3] = sum(4); x = 1; } BEGIN { exit(0); }"#;
    let out = dtrace(text).run();
    out.stderr_has("dtrace: description 'BEGIN ' matched 4 probes\n");
    let probe = r" +\d+      1 {27}:BEGIN ";
    out.matches(&format!(
        r"\ACPU     ID {{20}}FUNCTION:NAME\n{probe}\n{probe}  a {{32}} {{8}}1 {{16}}2!\n{probe}\n\n  k {{49}} {{8}}3 {{16}}4\n\z"
    ));
}

#[test]
fn expressions_are_c_s() {
    let text = r#"
        #define TWICE(x) ((x) * 2)
        #if TWICE(1) == 2
        inline int LIMIT = 10;
        #endif
        typedef struct { int a; char *b; } unused_t;
        struct point { int x; int y; };
        struct point points[string];
        enum colour { RED, GREEN = 5 };
        uint8_t small; self int keyed[int]; this string s;
        BEGIN {
            small = 300; a = b = 7; points["p"].x = 1; points["p"].y = 2; self->keyed[3] = 4;
            printf("%d %d %d %d %d\n", small, a++ + ++b, TWICE(LIMIT), GREEN, (a, 1 ^^ 0));
            printf("%d %d %d\n", points["p"].x + points["p"].y, self->keyed[3], self->keyed[2]);
            printf("%*d|%-*d|%.*s|%x|%u|%c|%%\n", 3, 1, 3, 2, 2, "abc", -1, (uint64_t)-1, 'A');
            printf("%d %d %d\n", sizeof (struct point), offsetof(struct point, y), (char)-1 / 1);
            this->s = "/usr/lib/Foo.so";
            a == 8 ? printf("yes\n") : 1;
            if (a < 0) { trace("never"); } else if (this->s > "/usr") trace("after\n");
        }
        BEGIN {
            printf("%s %s %s %s\n", basename(this->s), dirname(this->s), toupper(substr(this->s, 5, 3)), substr(this->s, -2));
            printf("%d %d %s %s\n", index(this->s, "lib"), rindex(this->s, "/"), strrchr(this->s, '/'), strstr(this->s, "ib/"));
            printf("%s %s %s|\n", strtok(this->s, "/."), strtok(NULL, "/"), strtok(NULL, "."));
            this->s = NULL;
            printf("%d %d %s %d\n", this->s == NULL, strlen(probename), lltostr(-12), pid == $pid);
            exit(3);
        }"#;
    let out = dtrace(text).arg("-q").try_run();
    out.is(
        "44 15 20 5 1\n3 4 0\n  1|2  |ab|ffffffff|18446744073709551615|A|%\n8 4 -1\nyes\nafter\n\
        Foo.so /usr/lib LIB so\n5 8 /Foo.so ib/Foo.so\nusr lib Foo|\n1 5 -12 1",
    );
    assert_eq!(out.status.code(), Some(3));
}

#[test]
fn distributions_have_signs_weights_and_scales() {
    let text = "BEGIN { @a = quantize(-3); @a = quantize(1, -3); @b = llquantize(150, 10, 0, 2, 20); @b = llquantize(250, 10, 0, 2, 20); exit(0); }";
    dtrace(text).arg("-q").run().is("
           value  ------------- Distribution ------------- count
              -4                     |                     0
              -2                     |@@@@@                1
              -1                     |                     0
               0                     |                     0
               1      @@@@@@@@@@@@@@@|                     -3
               2                     |                     0
           value  ------------- Distribution ------------- count
             100 |                                         0
             150 |@@@@@@@@@@@@@@@@@@@@                     1
             200 |                                         0
             250 |@@@@@@@@@@@@@@@@@@@@                     1
             300 |                                         0");
}

#[test]
fn printing_and_truncating_lose_no_update() {
    let text = r#"syscall::getppid:entry /pid == $target/ { @[cpu] = count(); }
        tick-1ms, END { printa("%@d\n", @); trunc(@); }"#;
    let out = dtrace(text)
        .arg("-q")
        .child(workload("getppid").args([100_000, 2]))
        .run();
    let total: u64 = out
        .lines()
        .iter()
        .map(|line| line.parse::<u64>().unwrap())
        .sum();
    assert_eq!(total, 200_000);
}

#[test]
fn clear_keeps_keys_and_options_sort_them() {
    let text = r#"BEGIN { @["a"] = sum(2); @["b"] = sum(1); @m = min(5); printa("%s%@d ", @); setopt("aggsortkey"); printa("%s%@d ", @); clear(@); clear(@m); }
        tick-10ms { exit(0); }
        END { setopt("aggsortrev"); printa("%s%@d ", @); printa("%@d", @m); }"#;
    dtrace(text).arg("-q").run().is("b1 a2 a2 b1 b0 a0 0");
}

#[test]
fn errors_point_at_the_d_text() {
    for (text, place, message) in [
        (
            "BEGIN { trace(1) trace(2); }",
            "18-23",
            "syntax error near \"trace\"",
        ),
        (
            "BEGIN { trace(exename); }",
            "15-22",
            "Did you mean 'execname'?",
        ),
        (
            "BEGIN { x = 1; x = \"a\"; }",
            "16-23",
            "Type mismatch for x",
        ),
        (
            "BEGIN { printf(\"%d\", execname); }",
            "22-30",
            "needs an integer",
        ),
        (
            "BEGIN { @ = count(); @ = sum(1); }",
            "22-32",
            "@ was first used with another function",
        ),
        (
            "BEGIN { system(\"true\"); }",
            "9-23",
            "is a destructive action",
        ),
        ("syscall::raed:entry", "1-20", "Did you mean 'read'?"),
        ("pid$target:::entry", "1-19", "$target is not defined"),
        (
            "io:::start { trace(args[0]->b_bcont); }",
            "29-36",
            "Did you mean 'b_bcount'?",
        ),
        (
            "BEGIN { trace(curthread->nope); }",
            "26-30",
            "does not contain a field named 'nope'",
        ),
    ] {
        dtrace(text)
            .arg("-e")
            .fails(message)
            .stderr_has(&format!("-n:1:{place}: ERROR"));
    }
}

#[test]
fn what_linux_lacks_is_said() {
    for text in [
        "plockstat1:::",
        "vminfo:::zfod",
        "sched:::schedctl-yield",
        "dtrace:::ERROR",
        "BEGIN { trace(zonename); }",
        "BEGIN { panic(); }",
        "BEGIN { trace(curthread->t_procp); }",
        "tcp:::send { trace(args[1]->cs_pid); }",
        "tcp:::receive { trace(args[3]->tcps_state); }",
    ] {
        dtrace(text).arg("-e").fails("has no meaning on Linux");
    }
}

/// Each is a macro that reads the kernel's structs, which differ between versions.
#[test]
fn every_member_loads() {
    on_every_kernel();
    let mut text = String::from("BEGIN { exit(0); }");
    for (probe, file, types) in [
        ("proc:::lwp-create", "tasks", "lwpsinfo_t psinfo_t"),
        ("proc:::signal-handle", "tasks", "- siginfo_t"),
        ("io:::done", "io", "bufinfo_t devinfo_t bio_fileinfo_t"),
        (
            "tcp:::send",
            "network",
            "pktinfo_t csinfo_t ipinfo_t tcpsinfo_t tcpinfo_t",
        ),
        ("udp:::send", "network", "- - - udpsinfo_t udpinfo_t"),
        (
            "ip:::receive",
            "network",
            "- - - ifinfo_t ipv4info_t ipv6info_t",
        ),
    ] {
        let library =
            std::fs::read_to_string(repository(&format!("probes/dtrace/{file}.bt"))).unwrap();
        text += &format!("{probe} /pid == -2/ {{");
        for (index, ty) in types.split(' ').enumerate() {
            for rest in library.split(&format!("macro {ty}__")).skip(1) {
                text += &format!("trace(args[{index}]->{});", rest.split('(').next().unwrap());
            }
        }
        text += "}";
    }
    assert!(text.matches("trace(").count() > 90);
    dtrace(&text).arg("-q").run().is("");
}
