//! Metrics, and Prometheus's text format for them.

mod map;
mod page;

use std::fmt::Write;
use std::sync::Arc;

pub use map::{MapMetric, Meaning};
pub use page::page;

use crate::script::for_terminal;

/// A longer value is cut, and so shares its series with others that start alike.
const LONGEST_LABEL: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Counter,
    Gauge,
    Summary,
    Histogram,
}

/// The series that share a name.
#[derive(Debug, Clone)]
pub struct Family {
    /// A counter's ends in `_total`.
    pub name: String,
    pub help: String,
    pub kind: Kind,
    pub series: Vec<(Labels, Value)>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Number(f64),
    Summary {
        count: u64,
        sum: f64,
        /// Each share, and the value that so many are no greater than.
        quantiles: Vec<(f64, f64)>,
    },
    /// Each bucket's greatest value and its own count, in order. The last bound is infinite.
    Histogram(Vec<(f64, u64)>),
}

/// What stands between the braces.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labels(Arc<str>);

impl Labels {
    /// Each name must be an [`identifier`]. A value may be any bytes.
    pub fn new<'a, V: AsRef<[u8]>>(pairs: impl IntoIterator<Item = (&'a str, V)>) -> Self {
        let mut text = String::new();
        for (name, value) in pairs {
            let value = value.as_ref();
            text.extend([if text.is_empty() { "" } else { "," }, name, "=\""]);
            for c in for_terminal(&value[..value.len().min(LONGEST_LABEL)]).chars() {
                match c {
                    '\n' => text += "\\n",
                    '\r' => text += "\\\\r",
                    '\\' | '"' => text.extend(['\\', c]),
                    _ => text.push(c),
                }
            }
            text.push('"');
        }
        Self(text.into())
    }
}

/// `text` as a name for a metric or a label: `readBytes/s` gives `read_bytes_s`.
pub fn identifier(text: &str) -> String {
    let (mut name, mut previous) = (String::new(), '_');
    for c in text.chars() {
        let starts_word = !previous.is_ascii_alphanumeric()
            || c.is_ascii_uppercase() && previous.is_ascii_lowercase();
        if c.is_ascii_alphanumeric() {
            if starts_word && (!name.is_empty() || c.is_ascii_digit()) {
                name.push('_');
            }
            name.push(c.to_ascii_lowercase());
        }
        previous = c;
    }
    name
}

impl Family {
    pub fn is_zero(&self) -> bool {
        self.series
            .iter()
            .all(|(_, value)| *value == Value::Number(0.0))
    }

    pub fn of_numbers(
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, f64)>,
    ) -> Self {
        let series = series
            .into_iter()
            .map(|(labels, number)| (labels, Value::Number(number)));
        Self {
            name: name.into(),
            help: help.into(),
            kind: if name.ends_with("_total") {
                Kind::Counter
            } else {
                Kind::Gauge
            },
            series: series.collect(),
        }
    }
}

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Families of one name are written as one.
pub fn text(mut families: Vec<Family>) -> String {
    families.sort_by(|a, b| a.name.cmp(&b.name));
    let mut out = String::new();
    for same in families.chunk_by(|a, b| a.name == b.name) {
        let Family {
            name, help, kind, ..
        } = &same[0];
        let help = crate::profile::printable(help).replace('\\', "\\\\");
        let kind = format!("{kind:?}").to_lowercase();
        let _ = writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for (labels, value) in same.iter().flat_map(|family| &family.series) {
            write_series(&mut out, name, labels, value);
        }
    }
    out
}

fn write_series(out: &mut String, name: &str, Labels(labels): &Labels, value: &Value) {
    let mut line = |suffix: &str, extra: Option<(&str, f64)>, value: f64| {
        out.extend([name, suffix]);
        let comma = if labels.is_empty() { "" } else { "," };
        let _ = match extra {
            Some((extra, bound)) => write!(out, "{{{labels}{comma}{extra}=\"{}\"}}", Float(bound)),
            None if labels.is_empty() => Ok(()),
            None => write!(out, "{{{labels}}}"),
        };
        let _ = writeln!(out, " {}", Float(value));
    };
    match value {
        Value::Number(number) => line("", None, *number),
        Value::Summary {
            count,
            sum,
            quantiles,
        } => {
            for &(share, value) in quantiles {
                line("", Some(("quantile", share)), value);
            }
            line("_sum", None, *sum);
            line("_count", None, *count as f64);
        }
        Value::Histogram(buckets) => {
            let mut total = 0;
            for &(bound, count) in buckets {
                total += count;
                line("_bucket", Some(("le", bound)), total as f64);
            }
            line("_count", None, total as f64);
        }
    }
}

struct Float(f64);

impl std::fmt::Display for Float {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0 {
            f64::INFINITY => f.write_str("+Inf"),
            f64::NEG_INFINITY => f.write_str("-Inf"),
            // Far quicker than the shortest digits of a float.
            number if number as i64 as f64 == number && number.abs() < 1e18 => {
                f.write_str(itoa::Buffer::new().format(number as i64))
            }
            number => write!(f, "{number}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_makes_a_name() {
        for (text, name) in [
            ("@readBytes", "read_bytes"),
            ("9 a--b_", "_9_a_b"),
            ("@", ""),
        ] {
            assert_eq!(identifier(text), name);
        }
    }

    #[test]
    fn a_label_cannot_leave_its_quotes() {
        let labels = Labels::new([("comm", b"a\"} 1\n\\\x1b\xff")]);
        assert_eq!(&*labels.0, r#"comm="a\"} 1\n\\\\x1b\\xff""#);
    }
}
