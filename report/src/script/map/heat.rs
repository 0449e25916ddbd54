//! A histogram over time: a column for each interval, and a darker shade for a greater count.

use std::collections::{BTreeMap, VecDeque};

use sonde_dsl::engine::{Cell, Row};
use sonde_dsl::ir::Map;

use super::histogram::Histogram;

const SHADES: [char; 4] = ['░', '▒', '▓', '█'];
/// More than any terminal is wide.
const MOST_COLUMNS: usize = 1024;
const LABEL_WIDTH: usize = 16;
/// The title, the axis and its times.
const FRAME_LINES: usize = 3;
/// Room for two times of day.
const NARROWEST_AXIS: usize = 17;

/// Counts by bucket.
type Counts = BTreeMap<u32, u64>;

#[derive(Default)]
pub struct HeatMap {
    /// Oldest first, each with the time of day at its end.
    pub columns: VecDeque<(String, Counts)>,
    /// What the map held at the last column, unless it has been emptied since.
    pub counted: Counts,
}

impl HeatMap {
    /// Adds a column, and gives it.
    pub fn add(&mut self, rows: &[Row], time: String) -> Vec<(u32, u64)> {
        let mut totals = Counts::new();
        for row in rows {
            if let Cell::Buckets(buckets) = &row.cell {
                (buckets.iter()).for_each(|&(at, count)| *totals.entry(at).or_default() += count);
            }
        }
        let before = |at| self.counted.get(&at).copied().unwrap_or(0);
        let added = totals
            .iter()
            .map(|(&at, total)| (at, total.saturating_sub(before(at))));
        let added: Vec<_> = added.filter(|&(_, count)| count > 0).collect();
        self.counted = totals;
        if self.columns.len() == MOST_COLUMNS {
            self.columns.pop_front();
        }
        self.columns
            .push_back((time, added.iter().copied().collect()));
        added
    }

    /// The latest columns, in about this many characters and lines. Buckets that do not fit are merged.
    pub fn draw(&self, map: &Map, width: usize, height: usize) -> Vec<String> {
        let shown = width
            .saturating_sub(LABEL_WIDTH + 2)
            .max(1)
            .min(self.columns.len());
        let columns: Vec<_> = self.columns.range(self.columns.len() - shown..).collect();
        let filled = columns
            .iter()
            .flat_map(|(_, counts)| counts.keys().copied());
        let Some((first, last)) = filled.clone().min().zip(filled.max()) else {
            return vec![format!("{}: nothing counted", map.name)];
        };
        let step = (last - first + 1)
            .div_ceil(height.saturating_sub(FRAME_LINES).clamp(1, 1 << 16) as u32);
        let names = Histogram::new(&map.value, &[], 1);
        let row = |low: u32| {
            let high = (low + step - 1).min(last);
            let count =
                |(_, counts): &&(String, Counts)| counts.range(low..=high).map(|(_, n)| n).sum();
            (
                names.label(low, high),
                columns.iter().map(count).collect::<Vec<u64>>(),
            )
        };
        let rows: Vec<_> = (first..=last).step_by(step as usize).map(row).collect();
        let greatest = rows
            .iter()
            .flat_map(|(_, counts)| counts)
            .copied()
            .max()
            .unwrap_or(1);

        // Shades go by powers, so that a few outliers show beside the bulk.
        let limit = |shade: usize| {
            ((greatest as f64)
                .powf(shade as f64 / SHADES.len() as f64)
                .round() as u64)
                .min(greatest)
        };
        let mut scale: Vec<_> = (1..SHADES.len())
            .map(limit)
            .chain([greatest])
            .zip(SHADES)
            .collect();
        scale.dedup_by_key(|(limit, _)| *limit);
        let shade = |&count: &u64| match scale.iter().find(|&&(limit, _)| count <= limit) {
            Some(&(_, shade)) if count > 0 => shade,
            _ => ' ',
        };
        let legend: Vec<_> = scale
            .iter()
            .map(|(limit, shade)| format!("{shade} to {limit}"))
            .collect();
        let mut lines = vec![format!("{}: {}", map.name, legend.join("  "))];
        let line = |(label, counts): &(String, Vec<u64>)| {
            format!(
                "{label:LABEL_WIDTH$} |{}",
                String::from_iter(counts.iter().map(shade)).trim_end()
            )
        };
        lines.extend(rows.iter().rev().map(line));
        lines.push(format!("{:LABEL_WIDTH$} +{}", "", "-".repeat(shown)));
        let (start, end) = (&columns[0].0, &columns[shown - 1].0);
        let rest = shown.max(NARROWEST_AXIS).saturating_sub(start.len());
        lines.push(format!("{:LABEL_WIDTH$}  {start}{end:>rest$}", ""));
        lines
    }
}
