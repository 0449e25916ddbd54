//! Metrics as tables, for a person.

use std::fmt::Write;

use quick_xml::escape::escape as escape_html;

use super::{Family, Float, Value};

const MOST_ROWS: usize = 30;
const MOST_HISTOGRAMS: usize = 4;

const STYLE: &str = "<style>
:root { color-scheme: light dark; font: 14px system-ui, sans-serif }
body { display: flex; flex-wrap: wrap; gap: 0 3em; align-items: flex-start }
h2 { font: bold 1em monospace; margin-bottom: .3em }
td { padding: 0 .5em 0 0; font-family: monospace; overflow-wrap: anywhere; max-width: 40em }
td:nth-child(2) { text-align: right; overflow-wrap: normal }
td div { height: .9em; background: #e8685c }
th { text-align: left; padding-top: .5em }
</style>";

/// The largest series of each family, with bars.
pub fn page(families: &[Family]) -> String {
    let mut out = format!("<!doctype html><meta charset=utf-8><title>Maps</title>{STYLE}");
    for family in families.iter().filter(|family| !family.series.is_empty()) {
        let (name, help) = (&family.name, escape_html(&family.help));
        let _ = write!(out, "<section><h2 title=\"{help}\">{name}</h2><table>");
        let mut series = Vec::from_iter(&family.series);
        series.sort_by(|a, b| size(&b.1).total_cmp(&size(&a.1)));
        let is_histogram = matches!(series[0].1, Value::Histogram(_));
        let most = if is_histogram {
            MOST_HISTOGRAMS
        } else {
            MOST_ROWS
        };
        for (labels, value) in series.iter().take(most) {
            let labels = escape_html(&*labels.0);
            match value {
                Value::Number(number) => row(&mut out, &labels, *number, size(&series[0].1)),
                Value::Summary { count, sum, .. } => {
                    let labels = format!("{labels} (sum of {count})");
                    row(&mut out, &labels, *sum, size(&series[0].1));
                }
                Value::Histogram(buckets) => {
                    let _ = write!(out, "<tr><th colspan=3>{labels}");
                    let tallest = buckets.iter().map(|it| it.1).max().unwrap_or(0);
                    let end = buckets
                        .iter()
                        .rposition(|it| it.1 != 0)
                        .map_or(0, |at| at + 1);
                    for &(bound, count) in buckets[..end].iter().skip_while(|it| it.1 == 0) {
                        row(
                            &mut out,
                            &format!("≤ {}", Float(bound)),
                            count as f64,
                            tallest as f64,
                        );
                    }
                }
            }
        }
        if let Some(more @ 1..) = series.len().checked_sub(most) {
            let _ = write!(out, "<tr><td>and {more} more");
        }
        out += "</table></section>";
    }
    out
}

fn size(value: &Value) -> f64 {
    match value {
        Value::Number(number) | Value::Summary { sum: number, .. } => *number,
        Value::Histogram(buckets) => buckets.iter().map(|it| it.1 as f64).sum(),
    }
}

fn row(out: &mut String, html: &str, value: f64, largest: f64) {
    let width = (150.0 * value / largest).clamp(0.0, 150.0) as u32;
    let value = Float(value);
    let _ = write!(
        out,
        "<tr><td>{html}<td>{value}<td><div style=\"width:{width}px\"></div>"
    );
}
