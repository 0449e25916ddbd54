//! `quantiles`, `stddev` and `distinct`, against answers that are worked out here.

use crate::harness::*;

fn numbers(line: &str) -> Vec<f64> {
    line.split(' ').map(|word| word.parse().unwrap()).collect()
}

#[track_caller]
fn assert_near(found: f64, wanted: f64, share: f64) {
    assert!(
        (found - wanted).abs() <= share * wanted.abs(),
        "{found} for {wanted}"
    );
}

#[test]
fn quantiles_are_within_one_percent() {
    let out = script(
        r#"begin {
          for $i : 1..20001 { @q[0] = quantiles($i * $i * $i); @q[1] = quantiles(-7 * $i); }
          @q[2] = quantiles(0xffffffffffffffff);
          @q[3] = quantiles((int64)0x8000000000000000);
          printa("%@d %@d %@d %@d %@d %@d\n", @q.min, @q.p50, @q.p90, @q.p99, @q.p99_9, @q.max, (by=key));
          clear(@q);
        }"#,
    )
    .run();
    let ranks = [1.0, 10000.0, 18000.0, 19800.0, 19980.0, 20000.0f64];
    let wanted = [
        ranks.map(|rank| rank.powi(3)),
        ranks.map(|rank| -7.0 * (20001.0 - rank)),
        [u64::MAX as f64; 6],
        [i64::MIN as f64; 6],
    ];
    assert_eq!(out.lines().len(), 4, "{out}");
    for (line, wanted) in out.lines().into_iter().zip(wanted) {
        for (found, wanted) in numbers(line).into_iter().zip(wanted) {
            assert_near(found, wanted, 0.008);
        }
    }
}

#[test]
fn deviations_keep_their_digits_in_large_values() {
    on_every_kernel();
    let out = script(
        r#"begin {
          for $i : 0..1000 {
            @d[0] = stddev($i); @d[1] = stddev(4e18 + $i); @d[2] = stddev(-4e18 - $i);
            @d[3] = stddev(($i - 500) * 1e12);
          }
          printa("%@.3f %@d\n", @d, @d.count, (by=key));
          clear(@d);
        }"#,
    )
    .run();
    let of_steps = ((1000.0f64 * 1000.0 - 1.0) / 12.0).sqrt();
    assert_eq!(out.lines()[..3], [&format!("{of_steps:.3} 1000"); 3]);
    assert_near(numbers(out.lines()[3])[0], of_steps * 1e12, 1e-9);
}

#[test]
fn distinct_counts_are_near_at_every_size() {
    let out = script(
        r#"begin {
          for $i : 0..100000 { @all = distinct($i * 4096); }
          for $i : 0..10000 { @by[10] = distinct($i % 10); @by[1000] = distinct(($i % 500, $i / 5000)); @by[10000] = distinct($i); }
          $text = "/";
          for $i : 0..40 { $text = str_concat($text, "x"); @texts = distinct($text); @texts = distinct("/xx"); }
        }"#,
    )
    .run();
    assert_near(out.value("@all") as f64, 1e5, 0.04);
    assert_near(out.value("@texts") as f64, 40.0, 0.03);
    assert_eq!(out.rows("@by").len(), 3);
    for (key, count) in out.rows("@by") {
        assert_near(count as f64, key.parse().unwrap(), 0.04);
    }
}

#[test]
fn threads_aggregate_at_once_and_lose_nothing() {
    on_every_kernel();
    let out = trace(
        r#"t:syscalls:sys_enter_getppid /pid == $1/ {
          self.n++;
          @q = quantiles(self.n); @d = stddev(self.n + 5e9); @n = distinct(tid);
          @keyed_q[comm] = quantiles(self.n); @keyed_d[comm] = stddev(self.n + 5e9); @keyed_n[comm] = distinct(self.n % 7);
        }
        end {
          printa("%@d %@d %@d %@.2f\n", @q.count, @q.p1, @d.count, @d);
          printa("%@d %@d %@d %@.2f %@d\n", @keyed_q.count, @keyed_q.p1, @keyed_d.count, @keyed_d, @keyed_n);
        }"#,
        workload("getppid").args([5000, 2]),
    );
    assert_eq!(
        out.lines()[..2],
        ["10000 50 10000 1443.38", "10000 50 10000 1443.38 7"]
    );
    assert!((1..=2).contains(&out.value("@n")));
}
