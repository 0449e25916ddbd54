//! What a counter is called in Prometheus.

use sonde_report::metrics::{Kind, identifier};

/// Each unit's spellings, then its base unit, and how many of those it is.
const UNITS: &[(&[&str], &str, f64)] = &[
    (&["", "1", "count"], "", 1.0),
    (&["%"], "percent", 1.0),
    (&["b", "by"], "bytes", 1.0),
    (&["kb", "kby", "kilobytes"], "bytes", 1e3),
    (&["mb", "mby", "megabytes"], "bytes", 1e6),
    (&["gb", "gby", "gigabytes"], "bytes", 1e9),
    (&["kib", "kiby"], "bytes", 1024.0),
    (&["mib", "miby"], "bytes", 1024.0 * 1024.0),
    (&["ns", "nanoseconds"], "seconds", 1e-9),
    (&["us", "µs", "microseconds"], "seconds", 1e-6),
    (&["ms", "msec", "milliseconds"], "seconds", 1e-3),
    (&["s", "sec"], "seconds", 1.0),
    (&["min", "minutes"], "seconds", 60.0),
    (&["h", "hours"], "seconds", 3600.0),
    (&["d", "days"], "seconds", 86400.0),
];
/// Prometheus takes a name with one of these endings for part of another kind of metric.
const RESERVED: [&str; 4] = ["_count", "_sum", "_bucket", "_total"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    /// Base units, and counters that only grow.
    Prometheus,
    /// What dashboards for dotnet-monitor expect: a counter is a gauge of its last increase.
    DotnetMonitor,
}

impl Naming {
    /// The name, and what values are multiplied by.
    pub fn metric(self, provider: &str, name: &str, unit: &str, kind: Kind) -> (String, f64) {
        let provider = provider.chars().filter(char::is_ascii_alphanumeric);
        let provider = identifier(&String::from_iter(provider).to_lowercase());
        let lower = unit.to_lowercase();
        if self == Self::DotnetMonitor {
            let (unit, scale) = match &*lower {
                "" | "count" => (String::new(), 1.0),
                "b" => ("_bytes".into(), 1.0),
                "mb" => ("_bytes".into(), 1e6),
                "%" => ("_ratio".into(), 1.0),
                _ => (format!("_{unit}"), 1.0),
            };
            let is_odd = |it: char| !it.is_ascii_alphanumeric();
            return (
                format!("{provider}_{name}{unit}").replace(is_odd, "_"),
                scale,
            );
        }
        let (unit, scale) = match UNITS.iter().find(|it| it.0.contains(&&*lower)) {
            Some(&(_, base, scale)) => (base.into(), scale),
            // As in `{request}`, which says what is counted.
            None if unit.starts_with('{') => (String::new(), 1.0),
            None => (identifier(unit), 1.0),
        };
        let mut name = identifier(&format!("{provider}_{name}"));
        if !unit.is_empty() && !name.ends_with(&format!("_{unit}")) {
            name = format!("{name}_{unit}");
        }
        name += match kind {
            Kind::Counter if name.ends_with("_total") => "",
            Kind::Counter => "_total",
            _ if RESERVED.iter().any(|it| name.ends_with(it)) => "_value",
            _ => "",
        };
        (name, scale)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_each_convention() {
        use Kind::{Counter, Gauge};
        for (counter, unit, kind, ours, scale, theirs) in [
            (
                "working-set",
                "MB",
                Gauge,
                "working_set_bytes",
                1e6,
                "working_set_bytes",
            ),
            (
                "cpu-usage",
                "%",
                Gauge,
                "cpu_usage_percent",
                1.0,
                "cpu_usage_ratio",
            ),
            (
                "time-in-jit",
                "ms",
                Counter,
                "time_in_jit_seconds_total",
                1e-3,
                "time_in_jit_ms",
            ),
            (
                "timer-count",
                "",
                Gauge,
                "timer_count_value",
                1.0,
                "timer_count",
            ),
            ("a.bC", "{x}", Counter, "a_b_c_total", 1.0, "a_bC__x_"),
        ] {
            let name = |naming: Naming| naming.metric("System.Runtime", counter, unit, kind);
            assert_eq!(
                name(Naming::Prometheus),
                (format!("systemruntime_{ours}"), scale)
            );
            assert_eq!(
                name(Naming::DotnetMonitor).0,
                format!("systemruntime_{theirs}")
            );
        }
    }
}
