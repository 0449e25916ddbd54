//! Maps: what a script keeps between events.

use super::{Shape, SiteId};
use crate::types::Type;

#[derive(Debug, Clone)]
pub struct Map {
    /// With its `@`, unless the compiler made the map for its own use.
    pub name: String,
    /// `None` for a map with no key.
    pub key: Option<Type>,
    /// Each part of the key, as the script first wrote it.
    pub key_texts: Vec<String>,
    pub value: MapValue,
    pub declaration: Option<MapDeclaration>,
    /// The first use.
    pub site: SiteId,
}

/// The name of a map that user space fills, if the script has it: from a cgroup's id to three
/// strings, which are its container's name, that container's id and its pod's name.
pub const CONTAINERS: &str = "cgroup.containers";
/// Starts the names of the maps that remember which threads descend from a process.
pub const DESCENDANTS: &str = "descendants.";

/// From `let @m = lruhash(100);`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MapDeclaration {
    pub most_keys: u32,
    /// When full, forget an old key rather than refuse a new one.
    pub evicts: bool,
}

/// What a map's values mean. Engines look at [`Map::storage`] instead.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MapValue {
    Plain(Type),
    Count,
    Sum {
        signed: bool,
    },
    Min {
        signed: bool,
    },
    Max {
        signed: bool,
    },
    Average {
        signed: bool,
    },
    Stats {
        signed: bool,
    },
    /// Bucket 0 counts negative values. With `n = 1 << bits`, bucket `1 + v` counts each `v < n`,
    /// and then come `n` buckets for each power of two.
    Histogram {
        bits: u8,
    },
    /// Bucket 0 counts values below `min`, then comes a bucket for each whole step, then one
    /// for all above those.
    LinearHistogram {
        min: i64,
        max: i64,
        step: u64,
    },
    Series(Series),
    Deviation {
        signed: bool,
    },
    /// A magnitude's bucket is one less than in a histogram of [`QUANTILE_BITS`]. Those of negative
    /// values come [`QUANTILE_BUCKETS`] later.
    Quantiles,
    /// A HyperLogLog sketch. The top [`SKETCH_BITS`] of a value's hash choose a register, which
    /// keeps the greatest position, from 1, of the lowest 1 among the other bits.
    Distinct,
}

/// The middle of a bucket is then within 0.8% of every value in it.
pub const QUANTILE_BITS: u8 = 6;
pub const QUANTILE_BUCKETS: u32 = (65 - QUANTILE_BITS as u32) << QUANTILE_BITS;
/// Gives a standard error of 1.6%.
pub const SKETCH_BITS: u32 = 12;

/// A time series, kept in a plain map. Two words follow the script's key: the interval's number
/// modulo `intervals`, and the CPU. The value is three words: the interval's number (time on the
/// TAI clock divided by `interval`), the folded value, and a count (for [`SeriesFold::Last`],
/// the time of the update).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Series {
    /// Nanoseconds.
    pub interval: u64,
    pub intervals: u32,
    pub fold: SeriesFold,
    pub signed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SeriesFold {
    Last,
    Sum,
    Min,
    Max,
    /// Stored as a sum.
    Average,
}

/// What an engine keeps for each key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Storage {
    Leaves(Vec<Shape>),
    Aggregate(Aggregation),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Aggregation {
    /// A sum whose every value is 1.
    Count,
    Sum,
    Min {
        signed: bool,
    },
    Max {
        signed: bool,
    },
    /// A count and a sum.
    Mean {
        signed: bool,
    },
    /// This many counters; the value is the index of the one to increment.
    Buckets(u32),
    /// A [`crate::engine::Moments`].
    Moments {
        signed: bool,
    },
    /// This many bytes, each the greatest that it was given. The value is a byte's index times 256,
    /// plus the byte.
    Maxima(u32),
}

impl MapValue {
    /// The function that makes such values.
    pub(crate) fn function(&self) -> &'static str {
        match self {
            Self::Plain(_) => "",
            Self::Count => "count",
            Self::Sum { .. } => "sum",
            Self::Min { .. } => "min",
            Self::Max { .. } => "max",
            Self::Average { .. } => "avg",
            Self::Stats { .. } => "stats",
            Self::Histogram { .. } => "hist",
            Self::LinearHistogram { .. } => "lhist",
            Self::Series(_) => "tseries",
            Self::Deviation { .. } => "stddev",
            Self::Quantiles => "quantiles",
            Self::Distinct => "distinct",
        }
    }
}

impl Map {
    /// Whether the map is the compiler's own, and so is never printed.
    pub fn is_hidden(&self) -> bool {
        !self.name.starts_with('@')
    }

    pub fn key_shapes(&self) -> Vec<Shape> {
        let mut shapes = self.key.as_ref().map(Type::shapes).unwrap_or_default();
        if let MapValue::Series(_) = self.value {
            shapes.extend([Shape::Word; 2]);
        }
        shapes
    }

    pub fn storage(&self) -> Storage {
        Storage::Aggregate(match self.value {
            MapValue::Plain(ref ty) => return Storage::Leaves(ty.shapes()),
            MapValue::Series(_) => return Storage::Leaves(vec![Shape::Word; 3]),
            MapValue::Count => Aggregation::Count,
            MapValue::Sum { .. } => Aggregation::Sum,
            MapValue::Min { signed } => Aggregation::Min { signed },
            MapValue::Max { signed } => Aggregation::Max { signed },
            MapValue::Average { signed } | MapValue::Stats { signed } => {
                Aggregation::Mean { signed }
            }
            MapValue::Deviation { signed } => Aggregation::Moments { signed },
            MapValue::Quantiles => Aggregation::Buckets(2 * QUANTILE_BUCKETS),
            MapValue::Distinct => Aggregation::Maxima(1 << SKETCH_BITS),
            MapValue::Histogram { bits } => {
                Aggregation::Buckets(1 + ((65 - u32::from(bits)) << bits))
            }
            MapValue::LinearHistogram { min, max, step } => {
                Aggregation::Buckets((max.abs_diff(min) / step) as u32 + 2)
            }
        })
    }
}
