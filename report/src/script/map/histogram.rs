//! `hist` and `lhist` values.

use std::fmt;
use std::io::Write;

use sonde_dsl::ir::MapValue;

use crate::script::number;
use crate::script::value::{ARRAY, Notation, list};

const BAR_WIDTH: usize = 52;

/// The edge between two buckets: `mantissa` times 1024 to the power `thousands`.
#[derive(Clone, Copy)]
struct Edge {
    mantissa: i128,
    thousands: u32,
}

impl Edge {
    fn value(self) -> i128 {
        self.mantissa << (10 * self.thousands)
    }
}

impl fmt::Display for Edge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = ["", "K", "M", "G", "T", "P", "E"][self.thousands as usize];
        write!(f, "{}{suffix}", self.mantissa)
    }
}

#[derive(Clone, Copy)]
enum Scale {
    Logarithmic {
        bits: u32,
    },
    /// `steps` counts whole steps. What is left of the range shares the last bucket.
    Linear {
        min: i128,
        step: i128,
        steps: u32,
    },
}

impl Scale {
    fn last_bucket(self) -> u32 {
        match self {
            Self::Logarithmic { bits } => (65 - bits) << bits,
            Self::Linear { steps, .. } => steps.saturating_add(1),
        }
    }

    /// Where bucket `index` ends and the next begins.
    fn end_of(self, index: u32) -> Option<Edge> {
        let (mantissa, thousands) = match self {
            Self::Logarithmic { bits } if index <= 2 << bits => (index.into(), 0),
            Self::Logarithmic { bits } => {
                let shift = (index >> bits) - 1;
                let leading = (1 << bits) + (index & ((1 << bits) - 1));
                (i128::from(leading) << (shift % 10), shift / 10)
            }
            Self::Linear { steps, .. } if index > steps => return None,
            Self::Linear { min, step, .. } => {
                let edge = min + step * i128::from(index);
                let round = step % 1024 == 0 && edge != 0;
                let thousands = if round {
                    (edge.trailing_zeros() / 10).min(2)
                } else {
                    0
                };
                (edge >> (10 * thousands), thousands)
            }
        };
        Some(Edge {
            mantissa,
            thousands,
        })
    }
}

/// The buckets from the first to the last that is not empty.
pub struct Histogram {
    scale: Scale,
    first: u32,
    counts: Vec<u64>,
}

impl Histogram {
    pub fn new(value: &MapValue, buckets: &[(u32, u64)], divisor: u64) -> Self {
        let (scale, divisor) = match *value {
            MapValue::LinearHistogram { min, max, step } => {
                let steps = (max.abs_diff(min) / step.max(1)) as u32;
                let (min, step) = (min.into(), step.into());
                // As in bpftrace, a divisor leaves a linear histogram alone.
                (Scale::Linear { min, step, steps }, 1)
            }
            MapValue::Histogram { bits } => (Scale::Logarithmic { bits: bits.into() }, divisor),
            _ => (Scale::Logarithmic { bits: 0 }, divisor),
        };
        let filled = (buckets.iter().filter(|(_, count)| *count > 0))
            .map(|&(index, count)| (index.min(scale.last_bucket()), count));
        let first = filled.clone().map(|(index, _)| index).min().unwrap_or(0);
        let mut counts = Vec::new();
        for (index, count) in filled {
            let at = (index - first) as usize;
            counts.resize(counts.len().max(at + 1), 0);
            counts[at] += count / divisor;
        }
        Self {
            scale,
            first,
            counts,
        }
    }

    /// The start, end and count of each bucket.
    fn buckets(&self) -> impl Iterator<Item = (Option<Edge>, Option<Edge>, u64)> {
        (self.first..).zip(&self.counts).map(|(index, &count)| {
            let start = index
                .checked_sub(1)
                .and_then(|before| self.scale.end_of(before));
            (start, self.scale.end_of(index), count)
        })
    }

    /// The greatest value and the count of each bucket, from the first to an endless one.
    ///
    /// Rates can be taken only of buckets that were there before, so a logarithmic scale goes on
    /// past the bucket `highest`, to the next multiple of 16 powers of two.
    pub fn bounded(self, highest: u32) -> impl Iterator<Item = (f64, u64)> {
        let last = match self.scale {
            Scale::Logarithmic { bits } => (highest + 1).next_multiple_of(16 << bits),
            Scale::Linear { .. } => u32::MAX,
        };
        let last = last.min(self.scale.last_bucket());
        (0..=last).map(move |index| {
            let end = self.scale.end_of(index).filter(|_| index != last);
            let count = self.counts.get(index.wrapping_sub(self.first) as usize);
            (
                end.map_or(f64::INFINITY, |end| (end.value() - 1) as f64),
                count.map_or(0, |it| *it),
            )
        })
    }

    pub fn write(&self, out: &mut Vec<u8>, notation: Notation) {
        match notation {
            Notation::Json => self.json(out),
            _ => self.draw(out),
        }
    }

    /// The name of the values in the buckets from `first` to `last`.
    pub fn label(&self, first: u32, last: u32) -> String {
        let start = first
            .checked_sub(1)
            .and_then(|before| self.scale.end_of(before));
        match (start, self.scale.end_of(last)) {
            (Some(start), Some(end)) if start.value() + 1 == end.value() => format!("[{start}]"),
            (Some(start), Some(end)) => format!("[{start}, {end})"),
            (Some(start), None) => format!("[{start}, ...)"),
            (None, Some(end)) => format!("(..., {end})"),
            (None, None) => "(..., ...)".into(),
        }
    }

    fn draw(&self, out: &mut Vec<u8>) {
        let tallest = self.counts.iter().copied().max().unwrap_or(0);
        for (index, &count) in (self.first..).zip(&self.counts) {
            let _ = write!(out, "{:16}{count:8} |", self.label(index, index));
            // Single precision, so that every bar is as long as bpftrace's.
            let length = (count as f32 / tallest as f32 * BAR_WIDTH as f32) as usize;
            let bar = out.len();
            out.resize(bar + length, b'@');
            out.resize(bar + BAR_WIDTH, b' ');
            out.extend(b"|\n");
        }
    }

    fn json(&self, out: &mut Vec<u8>) {
        list(out, ARRAY, self.buckets(), |out, (start, end, count)| {
            out.push(b'{');
            let bounds = [
                ("min", start.map(Edge::value)),
                ("max", end.map(|end| end.value() - 1)),
            ];
            for (name, bound) in bounds {
                if let Some(bound) = bound {
                    let _ = write!(out, "\"{name}\": ");
                    number::json(out, bound);
                    out.extend(b", ");
                }
            }
            let _ = write!(out, "\"count\": {count}}}");
        });
    }
}
