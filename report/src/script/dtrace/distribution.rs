//! `quantize`, `lquantize` and `llquantize` values.

use std::collections::BTreeMap;
use std::io::Write;

use sonde_dsl::dtrace::Scale;

/// The count of each bucket that has had one.
pub type Buckets = BTreeMap<u32, i64>;

const BAR_WIDTH: usize = 40;
const ZERO: u32 = 63;

/// The value that a bucket is named for.
pub fn value_of(scale: &Scale, bucket: u32) -> i128 {
    match scale {
        Scale::Powers if bucket == ZERO => 0,
        Scale::Powers if bucket > ZERO => 1 << (bucket - ZERO - 1).min(ZERO),
        Scale::Powers => -(1 << (ZERO - bucket - 1)),
        Scale::Edges(edges) if bucket == 0 => i128::from(edges[0]) - 1,
        Scale::Edges(edges) => edges[(bucket as usize).min(edges.len()) - 1].into(),
    }
}

/// Draws the buckets that have counts, and one more at each end.
pub fn draw(out: &mut Vec<u8>, scale: &Scale, buckets: &Buckets, divisor: i64) {
    let (middle, end) = match scale {
        Scale::Powers => (ZERO, 2 * ZERO),
        Scale::Edges(edges) => (1, edges.len() as u32),
    };
    let filled = || buckets.iter().filter(|(_, count)| **count != 0);
    let [first, last] =
        [filled().next(), filled().next_back()].map(|found| found.map_or(middle, |(at, _)| *at));
    let total: f64 = filled().map(|(_, count)| count.unsigned_abs() as f64).sum();
    // Negative weights make bars that grow to the left.
    let left = match (
        filled().any(|(_, count)| *count < 0),
        filled().any(|(_, count)| *count > 0),
    ) {
        (false, _) => 0,
        (true, true) => BAR_WIDTH / 2,
        (true, false) => BAR_WIDTH,
    };
    let right = BAR_WIDTH - left;

    let heading = "------------- Distribution -------------";
    let _ = writeln!(out, "\n{:>16} {heading:>41} {:<9}", "value", "count");
    for bucket in first.saturating_sub(1)..=last.saturating_add(1).min(end) {
        let (value, count) = (
            value_of(scale, bucket),
            buckets.get(&bucket).copied().unwrap_or(0),
        );
        let label = match scale {
            Scale::Edges(_) if bucket == 0 => format!("< {}", value + 1),
            Scale::Edges(_) if bucket == end => format!(">= {value}"),
            _ => value.to_string(),
        };
        let length = count.unsigned_abs() as f64 * left.max(right) as f64 / total.max(1.0);
        let bar = "@".repeat(length.round() as usize);
        let (below, above) = if count < 0 { (&*bar, "") } else { ("", &*bar) };
        let _ = writeln!(
            out,
            "{label:>16} {below:>left$}|{above:<right$} {:<9}",
            count.wrapping_div(divisor)
        );
    }
}
