//! Each update lands in exactly one read, however often a map is printed and reset.

use super::*;

fn every_5_ms(statement: &str, reset: &str) -> String {
    format!("{CALL} {{ {statement}; }} interval:ms:5 {{ print(@); {reset}(@); }}")
}

#[test]
fn counts_printed_and_cleared_add_up() {
    let out = lossless(
        script(every_5_ms("@ = count()", "clear")),
        keys(500_000, 4, 1),
    );
    assert_eq!(numbers(&out, "@:").iter().sum::<i64>(), 2_000_000);
}

#[track_caller]
fn check_sum(statement: &str) {
    let calls = if in_guest() { 2000 } else { 100_000 };
    for reset in ["clear", "zero"] {
        // Some keys fit a cache and some do not, at a few hundred rows for each print.
        let out = lossless(
            script(every_5_ms(statement, reset)),
            long_keys(calls, 4, 40),
        );
        let total = numbers(&out, "@").iter().sum::<i64>() + histogram_total(&out);
        assert_eq!(total, 4 * calls, "{reset} after {statement}");
    }
}

#[test]
fn scalars_add_up() {
    on_every_kernel();
    check_sum("@++");
    check_sum("@ = hist(args.pos)");
    check_sum("@++; if (@ < 0) { exit(); }");
}

#[test]
fn cached_keys_add_up() {
    on_every_kernel();
    check_sum("@[str(args.buf)]++");
    check_sum("@[args.count % 3] = hist(args.count)");
}

#[test]
fn long_keys_add_up_while_sonde_is_held_up() {
    let target = long_keys(2000, 4, 40).spawn_held();
    let mut tracer = script(format!("{CALL} {{ @[str(args.buf)]++; }}"))
        .arg(target.pid())
        .attach();
    tracer.signal(Signal::STOP);
    tracer.wait_until_stopped();
    target.resume();
    target.finish();
    tracer.resume();
    let out = tracer.interrupt();
    let expected = (0..40).map(|key| (spelling(key), 200));
    assert_eq!(out.rows("@"), BTreeMap::from_iter(expected), "{out}");
}

#[test]
fn keys_in_tables_add_up() {
    on_every_kernel();
    check_sum("@[args.count]++; if (@[0] < 0) { exit(); }");
    check_sum("@[args.count % 3] = hist(args.count); if (len(@) > 9) { exit(); }");
}

#[test]
fn a_map_that_grows_while_it_is_cleared_adds_up() {
    let text = every_5_ms("@[args.count] = count()", "clear").replace("ms:5", "ms:100");
    let out = lossless(script(text), keys(100_000, 2, 50_000));
    assert_eq!(out.rows("@"), numbered(50_000, |_| 4));
}

#[test]
fn a_count_and_its_total_are_read_together() {
    let out = lossless(
        script(every_5_ms("@ = stats(7)", "clear")),
        keys(200_000, 4, 1),
    );
    let lines = out.lines();
    let counts = lines
        .iter()
        .filter(|line| !line.contains(".count = 0,"))
        .map(|line| {
            let count: i64 = line.split([' ', ',']).nth(4).unwrap().parse().unwrap();
            assert_eq!(
                *line,
                format!(
                    "@: {{ .count = {count}, .average = 7, .total = {} }}",
                    count * 7
                )
            );
            count
        });
    assert_eq!(counts.sum::<i64>(), 800_000);
}

#[test]
fn zeroing_keeps_the_keys() {
    let text = format!(
        r#"{CALL} {{ @n[args.count] = count(); @low[args.count] = min(9); @set[args.count] = 5; @one = sum(3); }}
        t:syscalls:sys_enter_exit_group /pid == $1/ {{ zero(@n); zero(@low); zero(@set); zero(@one); }}
        end {{ print(len(@set)); }}"#
    );
    let out = lossless(script(text), keys(5000, 1, 5000));
    for map in ["@n", "@low", "@set"] {
        assert_eq!(out.rows(map), numbered(5000, |_| 0));
    }
    out.matches("^5000$").has("@one: 0");
}

#[test]
fn clearing_makes_room_under_a_limit() {
    let text = "let @m = hash(2);
        interval:ms:1 /len(@m) == 0/ {
            @rounds++; @m[@rounds] = 1; @m[-@rounds] = 1;
            if (@rounds == 5) { exit(); } else { clear(@m); }
        }";
    let out = script(text).run();
    out.has("@m[-5]: 1").has("@m[5]: 1").stderr_lacks("WARNING");
}
