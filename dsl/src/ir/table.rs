//! Tables: several maps joined by their keys, with columns that are worked out as they are printed.

use super::MapId;
use crate::format::Format;
use crate::types::Arithmetic;

#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    /// Never empty. They have one type of key.
    pub maps: Vec<MapId>,
    pub columns: Vec<Column>,
    pub layout: Layout,
    /// The column that orders the rows, and picks those that are shown. `None` for the key.
    pub by: Option<usize>,
    /// The greatest row comes first.
    pub descending: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Layout {
    /// As `print` shows the first map.
    Plain,
    /// Conversions with an `@` take the columns, and the others the parts of the key.
    Format(Format),
    /// Redrawn in place, under these headings: one for each part of the key, then each column.
    Live(Vec<String>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Column {
    /// Indexes [`Table::maps`]. With no statistic, the value as a whole.
    Map(usize, Option<Statistic>),
    /// Indexes the event's arguments.
    Argument(usize),
    Formula(Arithmetic, Box<[Column; 2]>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Statistic {
    Count,
    Total,
    Average,
    Deviation,
    /// In millionths: 0 is the least value, and a million the greatest.
    Quantile(u32),
}

impl Statistic {
    pub const MIN: Self = Self::Quantile(0);
    pub const MEDIAN: Self = Self::Quantile(500_000);
    pub const MAX: Self = Self::Quantile(1_000_000);

    /// `count`, `max`, `p50`, `p99_9` and so on.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "count" => Self::Count,
            "total" => Self::Total,
            "average" => Self::Average,
            "stddev" => Self::Deviation,
            "min" => Self::MIN,
            "max" => Self::MAX,
            _ => {
                let percent = name.strip_prefix('p')?;
                let (whole, decimals) = percent.split_once('_').unwrap_or((percent, ""));
                let millionths = format!("{whole}{decimals:0<4}").parse().ok()?;
                let is_sound = !whole.is_empty() && decimals.len() <= 4 && millionths <= 1_000_000;
                Self::Quantile(is_sound.then_some(millionths)?)
            }
        })
    }
}
