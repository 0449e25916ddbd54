//! The numbers that can be had from an aggregation.

use sonde_dsl::engine::Cell;
use sonde_dsl::ir::{MapValue, QUANTILE_BITS, QUANTILE_BUCKETS, SKETCH_BITS, Statistic};

use crate::script::number::{Number, of_word};

/// `None` if the map has no such statistic, or the cell no values.
pub fn statistic(value: &MapValue, cell: &Cell, wanted: Statistic) -> Option<Number> {
    let (count, total) = match (value, cell) {
        (
            MapValue::Average { signed } | MapValue::Stats { signed },
            &Cell::Mean { count, total },
        ) => (count, of_word(total, *signed)),
        (_, Cell::Moments(moments)) if wanted == Statistic::Deviation => {
            return Some(Number::Real(moments.deviation()));
        }
        (_, Cell::Moments(moments)) => (moments.count, moments.total),
        (MapValue::Quantiles, Cell::Buckets(buckets)) => {
            let count = buckets.iter().map(|(_, count)| count).sum();
            let mut rising = rising(buckets);
            if let Statistic::Quantile(millionths) = wanted {
                // The least value that this share of the values is no greater than.
                let rank = (u128::from(count) * u128::from(millionths)).div_ceil(1_000_000);
                let mut seen = 0;
                let reached = rising.find(|&(_, count)| {
                    seen += u128::from(count);
                    seen >= rank
                });
                return reached.map(|(middle, _)| Number::Whole(middle));
            }
            let weights = rising.map(|(middle, count)| middle.saturating_mul(count.into()));
            (count, weights.fold(0, i128::saturating_add))
        }
        (_, Cell::Buckets(buckets)) => (buckets.iter().map(|(_, count)| count).sum(), 0),
        _ => return None,
    };
    match wanted {
        Statistic::Count => Some(Number::Whole(count.into())),
        Statistic::Total => Some(Number::Whole(total)),
        Statistic::Average => (count > 0).then(|| Number::quotient(total, count.into())),
        Statistic::Deviation | Statistic::Quantile(_) => None,
    }
}

/// The middle and the count of each bucket of [`MapValue::Quantiles`], least first.
fn rising(buckets: &[(u32, u64)]) -> impl Iterator<Item = (i128, u64)> {
    let middle = |rank: u32| {
        let (low, high) = logarithmic_range(rank % QUANTILE_BUCKETS, QUANTILE_BITS.into());
        (low + high) / 2
    };
    let (positive, negative) =
        buckets.split_at(buckets.partition_point(|&(at, _)| at < QUANTILE_BUCKETS));
    let negative = negative
        .iter()
        .rev()
        .map(move |&(at, count)| (-middle(at), count));
    negative.chain(positive.iter().map(move |&(at, count)| (middle(at), count)))
}

/// The least and the greatest value in a bucket, counted from that of 0.
pub fn logarithmic_range(rank: u32, bits: u32) -> (i128, i128) {
    let shift = (rank >> bits).saturating_sub(1);
    let low = i128::from(rank - (shift << bits)) << shift;
    (low, low + (1 << shift) - 1)
}

/// How many values made the registers of [`MapValue::Distinct`]. This is Otmar Ertl's estimator,
/// which needs no corrections for few values. No trace is long enough to fill a register.
pub fn distinct_values(registers: &[(u32, u64)]) -> i128 {
    let size = f64::from(1 << SKETCH_BITS);
    if registers.is_empty() {
        return 0;
    }
    let filled: f64 = registers
        .iter()
        .map(|&(_, position)| (-(position as f64)).exp2())
        .sum();
    let mut power = 1.0 - registers.len() as f64 / size;
    let mut empty = power;
    for step in 0..32 {
        power *= power;
        empty += power * f64::from(step).exp2();
    }
    (size * size / (2.0 * std::f64::consts::LN_2) / (size * empty + filled)).round() as i128
}
