//! A histogram by powers of two, as BCC draws it.

use std::io::Write;

use super::Statistics;

const STARS: u128 = 40;

pub fn write_histogram(out: &mut Vec<u8>, unit: &str, statistics: &Statistics) {
    let Statistics::Ranges(ranges) = statistics else {
        return;
    };
    // The first row is for both 0 and 1.
    let mut counts = Vec::new();
    for (&(low, _), &count) in ranges {
        let row = low.max(1).ilog2() as usize;
        counts.resize(counts.len().max(row + 1), 0);
        counts[row] += u128::from(count);
    }
    let most = counts.iter().copied().max().unwrap_or(0).max(1);
    let (width, indent, label) = if counts.len() > 32 {
        (20, 15, 29)
    } else {
        (10, 5, 19)
    };
    let _ = writeln!(out, "{:indent$}{unit:label$} : count     distribution", "");
    for (row, count) in counts.into_iter().enumerate() {
        let (low, high) = (1u128 << row & !1, (2u128 << row) - 1);
        let stars = "*".repeat((count * STARS / most) as usize);
        let _ = writeln!(
            out,
            "{low:width$} -> {high:<width$} : {count:<8} |{stars:40}|"
        );
    }
}
