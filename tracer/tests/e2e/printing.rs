//! What scripts print, as text and as JSON.

use crate::harness::*;

/// Exactly what a `begin` probe with this body prints, less the two blank lines before the maps.
fn text(body: &str) -> String {
    let out = script(format!("begin {{ {body} }}"))
        .arg("--unsafe")
        .run()
        .stdout;
    match out.strip_prefix("\n\n") {
        Some(maps) => maps.into(),
        None => out.strip_suffix("\n\n").unwrap_or(&out).into(),
    }
}

fn json(body: &str) -> String {
    let out = script(format!("begin {{ {body} }}"))
        .args(["-qf", "json", "--unsafe"])
        .run();
    out.json();
    out.stdout
}

/// Each case is `printf`'s arguments and its result.
fn formats(cases: &[(&str, &str)]) {
    let body: String = cases
        .iter()
        .map(|(arguments, _)| format!(r#"printf({arguments}); printf("|\n");"#))
        .collect();
    let printed = text(&body);
    assert_eq!(printed.lines().count(), cases.len(), "{printed}");
    for ((arguments, expected), line) in cases.iter().zip(printed.lines()) {
        assert_eq!(line, format!("{expected}|"), "printf({arguments})");
    }
}

#[test]
fn integer_conversions_follow_c() {
    formats(&[
        (
            r#""%d %i %u %o %x %X %%", -1, 2, 3, 8, 255, 255"#,
            "-1 2 3 10 ff FF %",
        ),
        (
            r#""%5d|%-5d|%05d|%-05d|%+d|% d", 1, 2, -3, -4, 5, 6"#,
            "    1|2    |-0003|-4   |+5| 6",
        ),
        (
            r#""%#x %#X %#o %#x %#06x", 255, 255, 8, 0, 10"#,
            "0xff 0XFF 010 0 0x000a",
        ),
        (r#""%.3d %6.3d", 7, -7"#, "007   -007"),
        (
            r#""%hhd %hu %lu %llx", 200, 65537, -1, -1"#,
            "-56 1 18446744073709551615 ffffffffffffffff",
        ),
        (r#""%ld", 1 << 63"#, "-9223372036854775808"),
        (r#""%p %p %c%3c %d", 255, 0, 65, 66, true"#, "0xff 0 A  B 1"),
        (
            r#""%gr %gr %gr", 0xcc0, 0x928, 0"#,
            "GFP_KERNEL GFP_ATOMIC|__GFP_ZERO|0x8 0",
        ),
    ]);
}

#[test]
fn no_length_modifier_drops_no_bits() {
    formats(&[
        (
            r#""%d %u %x", 5000000000, 5000000000, 0x123456789"#,
            "5000000000 5000000000 23456789",
        ),
        (
            r#""%d %d", (uint64)3000000000, (uint64)0xfffffffe"#,
            "3000000000 -2",
        ),
        (
            r#""%x %u %d", -5, -5, (uint32)0xffffffff"#,
            "fffffffb 4294967291 -1",
        ),
    ]);
}

#[test]
fn text_conversions() {
    formats(&[
        (
            r#""%5s|%-5s|%.2s|%.1s", "ab", "ab", "abc", "é""#,
            "   ab|ab   |ab|",
        ),
        (r#""%s %s %s", 1, true, (1, "a")"#, "1 true (1, a)"),
        (
            r#""%r %rx %rh", buf("a\n", 2), buf("a\n", 2), buf("a\n", 2)"#,
            r"a\x0a \x61\x0a 61 0a",
        ),
        (
            r#""%-9s %s", ntop(0x0100007f), ntop(pton("::ffff:1.2.3.4"))"#,
            "127.0.0.1 ::ffff:1.2.3.4",
        ),
        (r#""%s", username"#, "root"),
    ]);
}

#[test]
fn c_types_print_by_their_definitions() {
    let text = r#"enum colour { RED = 1, GREEN } struct s { char name[4]; short n[1]; int a:3; int b:13; };
        begin {
            printf("%s %d %s\n", GREEN, GREEN, (enum colour)($1 + 6));
            print(*(struct s *)kptr(curtask->comm));
        }"#;
    // The thread's name is "sonde", and so gives the struct's bytes.
    script(text)
        .arg(1)
        .run()
        .is("GREEN 2 7\n{ .name = sond, .n = [101], .a = 0, .b = 0 }");
}

#[test]
fn values_of_each_shape() {
    let body = r#"print((1, -2, "a b", false, (int8 *)16, (x = 1, y = (2, 3)))); print((int8[2])(int16)258);
        print(buf("a\xff", 2)); print(9007199254740993);"#;
    assert_eq!(
        text(body),
        "(1, -2, a b, false, 0x10, { .x = 1, .y = (2, 3) })\n[2,1]\na\\xff\n9007199254740993\n"
    );
    assert_eq!(
        json(body),
        r#"{"type": "value", "data": [1,-2,"a b",false,16,{"x": 1, "y": [2,3]}]}
{"type": "value", "data": [2,1]}
{"type": "value", "data": [97,-1]}
{"type": "value", "data": "9007199254740993"}
"#
    );
}

#[test]
fn rows_sort_by_value_and_then_by_key() {
    assert_eq!(
        text(
            r#"@n["b"] = 2; @n["c"] = -1; @n["a"] = 2; @m[1] = min(5); @m[2] = min(-5);
            @s[2, "a"] = "x"; @s[-1, "b"] = "y"; @s[-1, "a"] = "z";"#
        ),
        "@m[2]: -5\n@m[1]: 5\n@n[c]: -1\n@n[a]: 2\n@n[b]: 2\n@s[-1, a]: z\n@s[-1, b]: y\n@s[2, a]: x\n"
    );
}

#[test]
fn top_and_divisor() {
    let body = "for ($i : 1..6) { @[$i] = sum($i * 10); @s[$i] = stats($i * 10); }
        print(@, 2); print(@, 1, 20); print(@s, 1, 10); clear(@); clear(@s);";
    assert_eq!(
        text(body),
        "@[4]: 40\n@[5]: 50\n@[5]: 2\n@s[5]: { .count = 1, .average = 5, .total = 50 }\n"
    );
}

#[test]
fn a_cleared_single_value_prints_as_zero_only_on_request() {
    assert_eq!(
        text("@c = count(); @k[1] = 1; clear(@c); clear(@k); print(@c); print(@k);"),
        "@c: 0\n"
    );
}

fn bar(label: &str, count: u64, length: usize) -> String {
    format!("{label:16}{count:8} |{:52}|\n", "@".repeat(length))
}

#[test]
fn histograms() {
    let rows = [
        bar("(..., 0)", 1, 26),
        bar("[0]", 0, 0),
        bar("[1]", 0, 0),
        bar("[2, 4)", 2, 52),
    ];
    assert_eq!(
        text("@ = hist(-1); @ = hist(2); @ = hist(3);"),
        format!("@:\n{}\n", rows.concat())
    );
    let rows = [bar("[3584, 4K)", 1, 52), bar("[4K, 5K)", 1, 52)];
    assert_eq!(
        text("@[1] = hist(4000, 2); @[1] = hist(5000, 2);"),
        format!("@[1]:\n{}\n", rows.concat())
    );
    let rows = [bar("[1K, 2K)", 1, 52), bar("[2K, ...)", 1, 52)];
    let body = "@ = lhist(1024, 0, 2048, 1024); @ = lhist(9999, 0, 2048, 1024);";
    assert_eq!(text(body), format!("@:\n{}\n", rows.concat()));
}

#[test]
fn maps_as_json() {
    assert_eq!(
        json(
            r#"@a["x y", 1] = 2; @b = avg(3); @c = stats(4); @d[1] = hist(-1); @d[1] = hist(0); @e = lhist(9, 0, 5, 1);"#
        ),
        r#"{"type": "map", "data": {"@a": {"x y,1": 2}}}
{"type": "stats", "data": {"@b": 3}}
{"type": "stats", "data": {"@c": {"count": 1, "average": 4, "total": 4}}}
{"type": "hist", "data": {"@d": {"1": [{"max": -1, "count": 1},{"min": 0, "max": 0, "count": 1}]}}}
{"type": "hist", "data": {"@e": [{"min": 5, "count": 1}]}}
"#
    );
}

#[test]
fn a_time_series() {
    let out = script("begin { @ = tseries(5, 1s, 3); }").run();
    out.matches(r"^ {19}4 {51}6$")
        .matches(r"^\d\d:\d\d:\d\d\.\d{9} \| {25}\* {25}\| 5$");
    assert!(json("@ = tseries(5, 1s, 3);").contains(r#"","value":5}]}}"#));
}

#[test]
fn times_are_local_and_have_fractions() {
    let seconds = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let text = r#"begin { time("%s %z %f\n"); print(strftime("%s %z %l %f %k %%f", nsecs)); }"#;
    let (before, out, after) = (seconds(), script(text).env("TZ", "XYZ-5").run(), seconds());
    out.matches(r"^\d+ \+0500 \d{6}\n\d+ \+0500 \d{3} \d{6} \d{9} %f$");
    for line in out.lines() {
        let second: u64 = line.split(' ').next().unwrap().parse().unwrap();
        assert!((before..=after).contains(&second), "{out}");
    }
}

#[test]
fn a_cgroup_by_its_path() {
    let own = std::fs::read_to_string("/proc/self/cgroup").unwrap();
    let path = own
        .lines()
        .find_map(|line| line.strip_prefix("0::"))
        .unwrap();
    assert_eq!(
        text(r#"print(cgroup_path(cgroup, "uni*"));"#),
        format!("unified:{path}\n")
    );
}

#[test]
fn messages_go_to_standard_error_or_into_the_json() {
    let body = r#"errorf("e%d", 1); warnf("w\n");"#;
    let out = script(format!("begin {{ {body} }}")).run();
    out.is("")
        .stderr_has("stdin:1:9-25: ERROR: e1\nstdin:1:27-39: WARNING: w\n");
    assert_eq!(
        json(body),
        r#"{"type": "errorf", "msg": "e1", "filename": "stdin", "line": 1, "col": 9}
{"type": "warnf", "msg": "w\n", "filename": "stdin", "line": 1, "col": 27}
"#
    );
}

#[test]
fn files_and_commands() {
    let body = r#"cat("/proc/sys/kernel/%s", "ostype"); system("printf %d; printf b >&2", 1);"#;
    assert_eq!(text(body), "Linux\n1b\n");
    assert_eq!(
        json(body),
        "{\"type\": \"cat\", \"data\": \"Linux\\n\"}\n{\"type\": \"syscall\", \"data\": \"1b\"}\n"
    );
    let out = script(r#"begin { cat("/none"); system("exit 3"); print(1); }"#)
        .arg("--unsafe")
        .run();
    out.is("1")
        .stderr_has("ERROR: failed to open file '/none'")
        .stderr_has("ERROR: command exited with code 3");
}

/// Runs `body` with `$s` set to a string from a traced program.
fn with_traced_string(string: &str, body: &str, flags: &[&str]) -> Output {
    let text =
        format!("t:syscalls:sys_enter_execve /pid == cpid/ {{ $s = str(args.argv[1]); {body} }}");
    script(text)
        .args(flags)
        .child(program("true").arg(string))
        .run()
}

#[test]
fn traced_text_stays_text_and_the_scripts_own_does_not() {
    let hostile = "\x1b[2J\"é";
    let body = r#"printf("\033[1m%s%s\n", "\033[0m", $s); @[$s] = 1; join(args.argv);"#;
    let out = with_traced_string(hostile, body, &[]);
    out.is("\x1b[1m\x1b[0m\\x1b[2J\"é\ntrue \\x1b[2J\"é\n@[\\x1b[2J\"é]: 1");
    let messages = with_traced_string(hostile, "print($s); @[$s] = 1;", &["-qf", "json"]).json();
    assert_eq!(messages[0]["data"], hostile);
    assert_eq!(messages[1]["data"]["@"][hostile], 1);
}

#[test]
fn traced_text_is_data_to_the_shell() {
    let hostile = "$(id);'\"`id`";
    let out = with_traced_string(
        hostile,
        r#"system("echo %s '%s' \"%s\"", $s, $s, $s);"#,
        &["--unsafe"],
    );
    out.is(&[hostile; 3].join(" "));
}

#[test]
fn a_string_that_was_cut_says_so() {
    let text = "config = { max_strlen = 5 }
        t:syscalls:sys_enter_execve /pid == cpid/ { print((str(args.argv[1]), str(args.argv[2]))); }";
    script(text)
        .args(["-c", "true 12345 123456"])
        .run()
        .is("(12345, 12345..)");
}

#[test]
fn packets_go_to_a_pcap_file() {
    let dir = tempfile::tempdir().unwrap();
    let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let send = format!(
        "echo hello > /dev/udp/127.0.0.1/{}",
        socket.local_addr().unwrap().port()
    );
    let text = r#"t:net:net_dev_queue /pid == $1/ {
        $skb = (struct sk_buff *)args.skbaddr;
        $failed = skboutput("out.pcap", $skb, $skb->len, 14);
    }"#;
    script(text)
        .dir(&dir)
        .tracing(program("bash").args(["-c", &send]));
    let file = std::fs::read(dir.path().join("out.pcap")).unwrap();
    // The file's header and the packet's, then IPv4, UDP and the text.
    assert_eq!(
        (file.len(), file[40]),
        (24 + 16 + 20 + 8 + 6, 0x45),
        "{file:x?}"
    );
    assert!(file.ends_with(b"hello\n"));
}
