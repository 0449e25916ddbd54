//! Functions whose values build up in a map.

use super::{Builtin, Call};
use crate::check::{Aggregate, Checker, Code, Repr, Result, Value};
use crate::ir::{BinaryOp, Dest, Input, Leaf, MapId, MapValue, Op, Series, SeriesFold, Word};
use crate::ir::{QUANTILE_BITS, QUANTILE_BUCKETS};
use crate::types::{Clock, Type};

const MOST_LINEAR_BUCKETS: u64 = 1000;
const MOST_INTERVALS: u32 = 1_000_000;

const FOLDS: [(&str, SeriesFold); 4] = [
    ("avg", SeriesFold::Average),
    ("max", SeriesFold::Max),
    ("min", SeriesFold::Min),
    ("sum", SeriesFold::Sum),
];

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["count"],
        arity: 0..=0,
        doc: r#"
            @map = count()

            Counts. `count`, `sum`, `min`, `max` and `avg` can also be read as integers in a probe,
            which is slower than updating them.

            > begin { @calls["read"] = count(); @calls["read"] = count(); }
            < @calls[read]: 2
        "#,
        lower: |_, _| Ok(aggregate(MapValue::Count, Word::Imm(1))),
    },
    Builtin {
        names: &["sum"],
        arity: 1..=1,
        doc: "
            @map = sum(int n)

            Adds up.

            > begin { @ = sum(10); @ = sum(-25); }
            < @: -15
        ",
        lower: |c, call| fold(c, call, |signed| MapValue::Sum { signed }),
    },
    Builtin {
        names: &["min"],
        arity: 1..=1,
        doc: "
            @map = min(int n)

            Keeps the smallest value.

            > begin { @ = min(7); @ = min(3); }
            < @: 3
        ",
        lower: |c, call| fold(c, call, |signed| MapValue::Min { signed }),
    },
    Builtin {
        names: &["max"],
        arity: 1..=1,
        doc: "
            @map = max(int n)

            Keeps the largest value.

            > begin { @ = max(-7); @ = max(-3); }
            < @: -3
        ",
        lower: |c, call| fold(c, call, |signed| MapValue::Max { signed }),
    },
    Builtin {
        names: &["avg"],
        arity: 1..=1,
        doc: "
            @map = avg(int n)

            Keeps the mean, rounded toward zero.

            > begin { @ = avg(10); @ = avg(21); }
            < @: 15
        ",
        lower: |c, call| fold(c, call, |signed| MapValue::Average { signed }),
    },
    Builtin {
        names: &["stats"],
        arity: 1..=1,
        doc: "
            @map = stats(int n)

            Keeps the count, the mean and the total.

            > begin { @ = stats(10); @ = stats(20); }
            < @: { .count = 2, .average = 15, .total = 30 }
        ",
        lower: |c, call| fold(c, call, |signed| MapValue::Stats { signed }),
    },
    Builtin {
        names: &["stddev"],
        arity: 1..=1,
        doc: "
            @map = stddev(int n)

            Keeps the standard deviation of all the values, rounded down. The sums behind it have
            128 bits. `printa` can show decimals, and the count, total and mean.

            > begin { @ = stddev(10); @ = stddev(30); }
            < @: 10
        ",
        lower: |c, call| fold(c, call, |signed| MapValue::Deviation { signed }),
    },
    Builtin {
        names: &["quantiles"],
        arity: 1..=1,
        doc: "
            @map = quantiles(int n)

            Keeps the distribution, and prints its percentiles and maximum. Each is exact up to 127,
            and within 0.8% beyond. `printa` can show any other percentile. Rows are ordered by
            the median.

            > begin { for $i : 1..101 { @ = quantiles($i); } }
            < @: { .count = 100, .p50 = 50, .p90 = 90, .p99 = 99, .p99_9 = 100, .max = 100 }
        ",
        lower: quantiles,
    },
    Builtin {
        names: &["distinct"],
        arity: 1..=1,
        doc: r#"
            @map = distinct(value)

            Estimates how many different values it was given, of any type but a stack. The standard
            error is 1.6%, and a key takes about 10 KiB at most.

            > begin { @ = distinct("a"); @ = distinct("b"); @ = distinct("a"); }
            < @: 2
        "#,
        lower: |c, call| {
            Ok(aggregate(
                MapValue::Distinct,
                super::sketch::operand(c, call)?,
            ))
        },
    },
    Builtin {
        names: &["hist", "quantize"],
        arity: 1..=2,
        doc: "
            @map = hist(int64 n[, int bits])

            A histogram with `2^bits` buckets for each power of two. `bits` is a literal from 0,
            the default, to 5. Negative values share one bucket.

            > begin { @ = hist(5); @ = hist(6); @ = hist(9); }
            < @:
            < [4, 8)                 2 |@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@|
            < [8, 16)                1 |@@@@@@@@@@@@@@@@@@@@@@@@@@                          |
        ",
        lower: histogram,
    },
    Builtin {
        names: &["lhist"],
        arity: 4..=4,
        doc: "
            @map = lhist(int64 n, int64 min, int64 max, int64 step)

            A histogram with up to 1,000 buckets of equal width, and one each for values below and
            above them. The bounds and the step are literals.

            > begin { @ = lhist(25, 0, 100, 10); }
            < @:
            < [20, 30)               1 |@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@|
        ",
        lower: linear_histogram,
    },
    Builtin {
        names: &["tseries"],
        arity: 3..=4,
        doc: r#"
            @map = tseries(int n, int interval_ns, int intervals[, string fold])

            A graph of the latest `intervals` intervals. Each shows its last value, or its values
            folded by `"avg"`, `"max"`, `"min"` or `"sum"`.

            > interval:ms:10 { @ = tseries(rand % 10, 20ms, 5, "max"); } interval:ms:100 { exit(); }
        "#,
        lower: series,
    },
];

fn aggregate(kind: MapValue, operand: Word) -> Value {
    Value::new(
        Type::Void,
        Repr::Aggregate(Box::new(Aggregate { kind, operand })),
    )
}

fn fold(c: &mut Checker, call: &Call, kind: fn(bool) -> MapValue) -> Result<Value> {
    let (word, int) = c.scalar(&call[0], &call.role("argument"))?;
    Ok(aggregate(kind(int.signed), word))
}

fn histogram(c: &mut Checker, call: &Call) -> Result<Value> {
    let (value, _) = c.scalar(&call[0], &call.role("argument"))?;
    let bits: u8 = call
        .get(1)
        .map(|bits| c.number(bits, &call.role("bits")))
        .transpose()?
        .unwrap_or(0);
    if bits > 5 {
        return Err(c.error(format!("hist: bits {bits} must be 0..5")));
    }
    Ok(aggregate(
        MapValue::Histogram { bits },
        logarithmic_bucket(&mut c.code, value, bits),
    ))
}

fn logarithmic_bucket(code: &mut Code, value: Word, bits: u8) -> Word {
    let if_negative = code.with(BinaryOp::Shr { signed: true }, value, 63);
    let unless_negative = code.with(BinaryOp::Xor, if_negative, u64::MAX);
    let rank = logarithmic_rank(code, value, bits);
    let bucket = code.with(BinaryOp::Add, rank, 1);
    code.binary(BinaryOp::And, bucket, unless_negative)
}

/// With `s` the bits of `number` below its top `bits + 1`, this is `(s << bits) + (number >> s)`.
/// There is no branch, for the processor's sake and the verifier's.
pub(super) fn logarithmic_rank(code: &mut Code, number: Word, bits: u8) -> Word {
    const SHIFT_RIGHT: BinaryOp = BinaryOp::Shr { signed: false };
    let (mut rest, mut dropped) = (number, Word::Imm(0));
    for log in (0..6u8).rev() {
        // Drop `1 << log` bits if `bits + 1` of them remain.
        let largest_kept = (1u64 << ((1 << log) + bits)) - 1;
        // At first the number may have its top bit set, which the margin needs for its sign.
        let halved = u64::from(log == 5);
        let compared = code.with(SHIFT_RIGHT, rest, halved);
        let margin = code.binary(BinaryOp::Sub, Word::Imm(largest_kept >> halved), compared);
        let is_over = code.with(SHIFT_RIGHT, margin, 63);
        let step = code.with(BinaryOp::Shl, is_over, log.into());
        rest = code.binary(SHIFT_RIGHT, rest, step);
        dropped = code.binary(BinaryOp::Add, dropped, step);
    }
    let first = code.with(BinaryOp::Shl, dropped, bits.into());
    code.binary(BinaryOp::Add, first, rest)
}

fn quantiles(c: &mut Checker, call: &Call) -> Result<Value> {
    let (value, int) = c.scalar(&call[0], &call.role("argument"))?;
    let code = &mut c.code;
    let sign = match int.signed {
        true => code.with(BinaryOp::Shr { signed: true }, value, 63),
        false => Word::Imm(0),
    };
    let flipped = code.binary(BinaryOp::Xor, value, sign);
    let magnitude = code.binary(BinaryOp::Sub, flipped, sign);
    let rank = logarithmic_rank(code, magnitude, QUANTILE_BITS);
    let half = code.with(BinaryOp::And, sign, QUANTILE_BUCKETS.into());
    let bucket = code.binary(BinaryOp::Add, rank, half);
    Ok(aggregate(MapValue::Quantiles, bucket))
}

fn linear_histogram(c: &mut Checker, call: &Call) -> Result<Value> {
    let (value, _) = c.scalar(&call[0], &call.role("argument"))?;
    let min: i64 = c.number(&call[1], &call.role("minimum"))?;
    let max: i64 = c.number(&call[2], &call.role("maximum"))?;
    let step: u64 = c.number(&call[3], &call.role("step"))?;
    let steps = match max.abs_diff(min).checked_div(step) {
        None => Err("lhist() step must be >= 1 (0 provided)".to_owned()),
        _ if min > max => Err(format!(
            "lhist() min must be less than max (provided min {min} and max {max})"
        )),
        Some(0) => Err(format!(
            "lhist() step is too large for the given range (provided step {step} for range {})",
            max.abs_diff(min)
        )),
        Some(steps @ ..=MOST_LINEAR_BUCKETS) => Ok(steps),
        Some(steps) => Err(format!(
            "lhist() too many buckets, must be <= {MOST_LINEAR_BUCKETS} (would need {steps})"
        )),
    };
    let steps = steps.map_err(|message| c.error(message))?;

    let code = &mut c.code;
    let distance = code.with(BinaryOp::Sub, value, min as u64);
    let index = code.with(BinaryOp::Div { signed: false }, distance, step);
    let is_inside = code.with(BinaryOp::Lt { signed: false }, index, steps);
    let index = code.select(is_inside, index, Word::Imm(steps));
    let bucket = code.with(BinaryOp::Add, index, 1);
    let reaches_min = code.binary(BinaryOp::Le { signed: true }, Word::Imm(min as u64), value);
    let bucket = code.binary(BinaryOp::Mul, bucket, reaches_min);
    Ok(aggregate(
        MapValue::LinearHistogram { min, max, step },
        bucket,
    ))
}

fn series(c: &mut Checker, call: &Call) -> Result<Value> {
    let (value, int) = c.scalar(&call[0], &call.role("argument"))?;
    let interval = c.number(&call[1], &call.role("interval"))?;
    let intervals = c.number(&call[2], &call.role("number of intervals"))?;
    if interval == 0 || !(1..=MOST_INTERVALS).contains(&intervals) {
        return Err(c.error(format!(
            "tseries() needs an interval above 0, and 1 to {MOST_INTERVALS} intervals"
        )));
    }
    let fold = match call.get(3) {
        None => SeriesFold::Last,
        Some(fold) => {
            let name = c.literal_text(fold, &call.role("fold"))?;
            let known = FOLDS.iter().find(|(own, _)| *own == name);
            known
                .ok_or_else(|| {
                    c.error_at(fold.span, "tseries() expects one of: avg, max, min, sum")
                })?
                .1
        }
    };
    Ok(aggregate(
        MapValue::Series(Series {
            interval,
            intervals,
            fold,
            signed: int.signed,
        }),
        value,
    ))
}

/// Updates the entry that [`Series`] describes. Each CPU has its own, so they do not race.
pub(crate) fn record_in_series(
    c: &mut Checker,
    map: MapId,
    mut key: Vec<Leaf>,
    series: Series,
    value: Word,
) -> Result<()> {
    let now = match &c.script.config.dummy_ts_map {
        Some(name) => c.read_scalar_map(name)?,
        None => {
            let since_boot = c.code.input(Input::Time(Clock::Boot));
            c.code.with(BinaryOp::Add, since_boot, c.host.tai_offset())
        }
    };
    let code = &mut c.code;
    let interval = code.with(BinaryOp::Div { signed: false }, now, series.interval);
    let slot = code.with(
        BinaryOp::Rem { signed: false },
        interval,
        series.intervals.into(),
    );
    key.extend([slot, code.input(Input::Cpu)].map(Leaf::Word));

    let (folded, last) = if series.fold == SeriesFold::Last {
        (value, now)
    } else {
        let stored = [code.reg(), code.reg(), code.reg()];
        code.emit(Op::MapGet {
            map,
            key: key.clone(),
            value: stored.map(Dest::Reg).into(),
            found: None,
        });
        let [stored_interval, old, count] = stored.map(Word::Reg);
        let is_same = code.binary(BinaryOp::Eq, stored_interval, interval);
        let count = code.binary(BinaryOp::Mul, count, is_same);
        let less = BinaryOp::Lt {
            signed: series.signed,
        };
        let folded = match series.fold {
            SeriesFold::Min | SeriesFold::Max => {
                let (low, high) = if series.fold == SeriesFold::Min {
                    (old, value)
                } else {
                    (value, old)
                };
                let old_is_better = code.binary(less, low, high);
                code.select(old_is_better, old, value)
            }
            _ => code.binary(BinaryOp::Add, old, value),
        };
        let has_old = code.with(BinaryOp::Ne, count, 0);
        (
            code.select(has_old, folded, value),
            code.with(BinaryOp::Add, count, 1),
        )
    };
    code.emit(Op::MapSet {
        map,
        key,
        value: [interval, folded, last].map(Leaf::Word).into(),
    });
    Ok(())
}
