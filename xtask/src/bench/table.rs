//! Results, their targets, and the Markdown that shows them.

#[derive(Debug, Clone, Copy)]
pub enum Unit {
    Seconds,
    Nanoseconds,
    Bytes,
    Percent,
    Count,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            _ if value.is_nan() => String::new(),
            Self::Seconds if value < 1.0 => format!("{:.1} ms", value * 1e3),
            Self::Seconds => format!("{value:.2} s"),
            Self::Nanoseconds => format!("{value:.0} ns"),
            Self::Bytes => format!("{:.1} MiB", value / f64::from(1 << 20)),
            Self::Percent => format!("{value:.2}%"),
            Self::Count => format!("{value:.0}"),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Target {
    /// The peer's figure is at least this many times sonde's.
    TimesBetter(f64),
    /// sonde's figure exceeds the peer's by no more than the measurement's noise.
    NoWorse {
        noise: f64,
    },
    AtLeast(f64),
    AtMost(f64),
}

pub struct Row {
    measure: String,
    unit: Unit,
    sonde: f64,
    peer: Option<f64>,
    target: Option<Target>,
    note: String,
}

impl Row {
    pub fn alone(measure: impl Into<String>, unit: Unit, sonde: f64) -> Self {
        Self {
            measure: measure.into(),
            unit,
            sonde,
            peer: None,
            target: None,
            note: String::new(),
        }
    }

    pub fn unmeasured(measure: impl Into<String>, reason: &str) -> Self {
        Self::alone(measure, Unit::Count, f64::NAN).note(format!("not measured: {reason}"))
    }

    pub fn beside(measure: impl Into<String>, unit: Unit, [sonde, peer]: [f64; 2]) -> Self {
        Self {
            peer: Some(peer),
            ..Self::alone(measure, unit, sonde)
        }
    }

    pub fn target(mut self, target: Target) -> Self {
        self.target = Some(target);
        self
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.note = note.into();
        self
    }

    pub fn met(&self) -> Option<bool> {
        Some(match self.target? {
            _ if self.sonde.is_nan() => false,
            Target::TimesBetter(times) => self.sonde * times <= self.peer?,
            Target::NoWorse { noise } => self.sonde <= self.peer? + noise,
            Target::AtLeast(least) => self.sonde >= least,
            Target::AtMost(most) => self.sonde <= most,
        })
    }

    fn cells(&self) -> [String; 7] {
        let show = |value| self.unit.show(value);
        let is_cost = !matches!(self.unit, Unit::Percent | Unit::Count);
        let ratio = self
            .peer
            .filter(|&peer| is_cost && peer.min(self.sonde) > 0.0);
        let target = self.target.map(|target| match target {
            Target::TimesBetter(times) => format!("{times}x"),
            Target::NoWorse { .. } => "no worse".into(),
            Target::AtLeast(least) => format!("at least {}", show(least)),
            Target::AtMost(most) => format!("at most {}", show(most)),
        });
        [
            Some(self.measure.replace('|', "\\|")),
            Some(show(self.sonde)),
            self.peer.map(show),
            ratio.map(|peer| format!("{:.1}x", peer / self.sonde)),
            target,
            self.met()
                .map(|met| if met { "yes" } else { "**no**" }.into()),
            Some(self.note.clone()),
        ]
        .map(Option::unwrap_or_default)
    }
}

pub fn geometric_mean(values: impl Iterator<Item = f64>) -> f64 {
    let logarithms: Vec<_> = values.map(f64::ln).collect();
    (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp()
}

/// Columns with nothing in them are left out.
pub fn markdown(peer: &str, rows: &[Row]) -> String {
    let heading = [
        "Measure",
        "sonde",
        peer,
        "Better by",
        "Target",
        "Met",
        "Note",
    ];
    let rule = ["---", "--:", "--:", "--:", "---", "---", "---"];
    let body: Vec<_> = rows.iter().map(Row::cells).collect();
    let used = |&column: &usize| body.iter().any(|cells| !cells[column].is_empty());
    let line = |cells: &[String; 7]| {
        let shown: Vec<_> = (0..7).filter(used).map(|column| &*cells[column]).collect();
        format!("| {} |\n", shown.join(" | "))
    };
    let top = [heading, rule].map(|cells| cells.map(String::from));
    top.iter().chain(&body).map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_show_their_ratio_and_verdict() {
        let row = |sonde| Row::beside("start", Unit::Seconds, [sonde, 0.3]);
        let rows = [0.005, 0.02].map(|sonde| row(sonde).target(Target::TimesBetter(30.0)));
        assert_eq!(
            markdown("peer", &rows),
            "| Measure | sonde | peer | Better by | Target | Met |\n\
             | --- | --: | --: | --: | --- | --- |\n\
             | start | 5.0 ms | 300.0 ms | 60.0x | 30x | yes |\n\
             | start | 20.0 ms | 300.0 ms | 15.0x | 30x | **no** |\n"
        );
    }
}
