//! `printa`, `%f`, `top` and `heatmap`.

use crate::harness::*;

const MAPS: &str = r#"config = { print_maps_on_exit = false } begin {
  @n["b", 2] = 4; @n["a", 1] = 3; @n["c", -3] = 1;
  @t[str_concat("a", ""), 1] = sum(10); @t["b", 2] = sum(2); @t["d", 4] = sum(7);"#;

fn printed(statements: &str) -> Output {
    script(format!("{MAPS} {statements} }}")).run()
}

#[test]
fn maps_are_joined_sorted_and_divided() {
    printed(
        r#"printa("%s/%d %@d %@5.2f|", @n, @t / @n); printf("\n");
        printa("%s %@d|", @n, @t, (by=2, top=2, reverse=true)); printf("\n");
        printa("%s %@d|", @n, (by=key, top=2)); printf("\n");
        $all = 8; printa("%s %-5@.1f|", 100 * @n / $all, (by=key, reverse=true)); printf("\n");
        printa(@t, (by=key));
        printf("%.3f %08.1f %+.0f %f %.1f\n", 1 / 3, -$all / 3, $all, 0xffffffffffffffff, $all / 0);"#,
    )
    .is("d/4 0     -|c/-3 1  0.00|a/1 3  3.33|b/2 4  0.50|\n\
         a 3|d 0|\n\
         a 3|b 4|\n\
         c 12.5 |b 50.0 |a 37.5 |\n\
         @t[a, 1]: 10\n@t[b, 2]: 2\n@t[d, 4]: 7\n\
         0.333 -00002.7 +8 18446744073709551615.000000 -");
}

#[test]
fn printing_and_clearing_lose_no_update() {
    let out = trace(
        r#"t:syscalls:sys_enter_getppid /pid == $1/ { @a[comm] = count(); @b[comm] = stddev(1); }
        interval:ms:2, end { printa("%@d %@d\n", @a, @b.count); clear(@a); clear(@b); }"#,
        workload("getppid").args([50_000, 2]),
    );
    for column in 0..2 {
        let count = |line: &str| line.split(' ').nth(column).unwrap().parse::<u64>().unwrap();
        assert_eq!(out.lines().into_iter().map(count).sum::<u64>(), 100_000);
    }
}

#[test]
fn top_is_a_table_in_a_log_and_objects_in_json() {
    let text = r#"begin { $n = 1; @calls[comm, $n] = 4; @calls["x\ty", 20] = 30; @ns[comm, 1] = 10;
        top(@calls, @ns / @calls); clear(@calls); clear(@ns); }"#;
    script(text)
        .run()
        .is("COMM    N  CALLS  NS/CALLS\nx y    20     30      0.00\nsonde   1      4      2.50");
    let messages = script(text).args(["-q", "-f", "json"]).run().json();
    assert_eq!(messages[0]["type"], "top");
    assert_eq!(
        messages[0]["data"][1],
        serde_json::json!({"comm": "sonde", "n": 1, "calls": 4, "ns/calls": 2.5})
    );
}

/// Each `self` probe's output is handled before the next signal is sent.
const COLUMNS: &str = r#"config = { print_maps_on_exit = false }
    self:signal:SIGUSR1 {
      @round++;
      for $i : 0..81 { @h[$i % 2] = hist(4); }
      @h[0] = hist(4 << @round);
      heatmap(@h);
      if (@round == 2) { clear(@h); }
      printf("round %d\n", @round);
    }"#;

#[test]
fn a_heat_map_has_a_column_for_each_call() {
    let mut sonde = script(COLUMNS).attach();
    for round in 1..=3 {
        sonde.signal(Signal::USR1);
        sonde.wait_for(&format!("round {round}"));
    }
    sonde.interrupt().has(
        "@h: ░ to 3  ▒ to 9  ▓ to 27  █ to 81\n\
         [32, 64)         |  ░\n\
         [16, 32)         | ░\n\
         [8, 16)          |░\n\
         [4, 8)           |███\n                 +---\n",
    );
}

#[test]
fn views_share_a_terminal_and_fit_it() {
    let text = "config = { print_maps_on_exit = false } begin {
        for $i : 0..40 { @n[$i] = $i; @h = hist(1 << $i); } top(@n); heatmap(@h); top(@n); }";
    let out = program("script")
        .args([
            "-qec",
            "stty rows 21 cols 30; exec \"$SONDE\" -q -e \"$TEXT\"",
            "/dev/null",
        ])
        .env("SONDE", SONDE)
        .env("TEXT", text)
        .run();
    let (_, last) = out.stdout.rsplit_once("\x1b[H").expect("a redrawn screen");
    let (last, _) = last.split_once("\x1b[J").unwrap();
    let lines: Vec<_> = last
        .lines()
        .map(|line| line.trim_end_matches("\x1b[K"))
        .collect();
    assert!(
        lines.len() <= 20 && lines.iter().all(|line| line.chars().count() < 30),
        "{last}"
    );
    assert_eq!(lines[..2], [" I   N", "39  39"]);
    assert!(lines.iter().any(|line| line.starts_with("@h:")), "{last}");
}
