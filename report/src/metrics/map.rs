//! A script's map as a metric, with a bounded number of series.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use sonde_dsl::engine::{Cell, Row};
use sonde_dsl::ir::{Aggregation, Map, MapValue, Statistic, Storage};
use sonde_dsl::record::Record;
use sonde_dsl::types::Type;

use super::{Family, Kind, Labels, Value, identifier};
use crate::script::{Histogram, Values, magnitude, statistic};
use crate::table::{Datum, Entry};

/// When there is no room, a series that has not changed for this long gives way to a new one.
const STALE_AFTER: Duration = Duration::from_secs(600);
/// A histogram has about this many times the samples of any other series.
const HISTOGRAM_WEIGHT: usize = 10;
const QUANTILES: [u32; 5] = [500_000, 900_000, 990_000, 999_000, 1_000_000];
/// Labels that the format or the overflow series has a use for.
const RESERVED: [&str; 3] = ["le", "quantile", "overflow"];

/// What a map's type does not say.
pub struct Meaning {
    /// Without `_total`.
    pub name: String,
    pub help: String,
    /// What values are divided by.
    pub divisor: f64,
    /// The script only ever increments this plain map.
    pub only_counts: bool,
}

struct Series {
    /// Of the rows that have left the map.
    past: Option<Cell>,
    changed_at: Instant,
}

pub struct MapMetric {
    map: Map,
    meaning: Meaning,
    label_names: Vec<String>,
    most_series: usize,
    series: HashMap<Labels, Series>,
    /// The greatest bucket that a value has ever fallen in.
    highest_bucket: u32,
}

impl MapMetric {
    /// `None` if the map's values are not numbers.
    pub fn new(map: &Map, meaning: Meaning, most_series: usize) -> Option<Self> {
        let most_series = match map.value {
            MapValue::Plain(Type::Int(_) | Type::Dynamic | Type::Enum(_)) => most_series,
            MapValue::Plain(_) | MapValue::Series(_) => return None,
            MapValue::Histogram { .. } | MapValue::LinearHistogram { .. } => {
                most_series.div_ceil(HISTOGRAM_WEIGHT)
            }
            _ => most_series,
        };
        Some(Self {
            label_names: label_names(map),
            map: map.clone(),
            meaning,
            most_series,
            series: HashMap::default(),
            highest_bucket: 0,
        })
    }

    fn kind(&self) -> Kind {
        use MapValue::*;
        match self.map.value {
            Count | Sum { signed: false } => Kind::Counter,
            Plain(_) if self.meaning.only_counts => Kind::Counter,
            Average { .. } | Stats { .. } | Deviation { .. } | Quantiles => Kind::Summary,
            Histogram { .. } | LinearHistogram { .. } => Kind::Histogram,
            _ => Kind::Gauge,
        }
    }

    pub fn name(&self) -> String {
        let name = &self.meaning.name;
        match self.kind() {
            Kind::Counter => format!("{}_total", name.trim_end_matches("_total")),
            // Prometheus would take it for a counter.
            _ if name.ends_with("_total") => format!("{name}_value"),
            _ => name.clone(),
        }
    }

    /// Whether it should go on from where it was when the script clears the map.
    pub fn accumulates(&self) -> bool {
        self.kind() != Kind::Gauge || matches!(self.map.value, MapValue::Sum { .. })
    }

    /// Adds rows that have been taken out of the map.
    pub fn absorb(&mut self, rows: &[Row], values: &mut Values, accepts: &dyn Fn(&Entry) -> bool) {
        let aggregation = self.aggregation();
        self.each_series(rows, values, accepts, |_, series, cell| {
            match &mut series.past {
                Some(past) => _ = past.add(aggregation, cell),
                none => *none = Some(cell.clone()),
            }
        });
    }

    /// All that has been absorbed, and the `rows` that are in the map now.
    pub fn family(
        &mut self,
        rows: &[Row],
        values: &mut Values,
        accepts: &dyn Fn(&Entry) -> bool,
    ) -> Family {
        let (aggregation, mut current) = (self.aggregation(), HashMap::<_, Cell>::default());
        self.each_series(
            rows,
            values,
            accepts,
            |labels, series, cell| match current.get_mut(labels) {
                Some(total) => _ = total.add(aggregation, cell),
                None => {
                    let mut total = cell.clone();
                    series
                        .past
                        .iter()
                        .for_each(|past| _ = total.add(aggregation, past));
                    current.insert(labels.clone(), total);
                }
            },
        );
        // A key that the script has deleted frees its place.
        self.series
            .retain(|labels, series| series.past.is_some() || current.contains_key(labels));

        let cells = self.series.iter().filter_map(|(labels, series)| {
            Some((
                labels.clone(),
                self.value(current.get(labels).or(series.past.as_ref())?),
            ))
        });
        let mut series: Vec<_> = cells.collect();
        series.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        if series.is_empty() && self.map.key.is_none() && self.accumulates() {
            // So that the first increase is seen.
            series.push((Labels::default(), self.value(&Cell::Buckets(Vec::new()))));
        }
        Family {
            name: self.name(),
            help: self.meaning.help.clone(),
            kind: self.kind(),
            series,
        }
    }

    fn aggregation(&self) -> Aggregation {
        match self.map.storage() {
            Storage::Aggregate(aggregation) => aggregation,
            Storage::Leaves(_) => Aggregation::Sum,
        }
    }

    fn each_series(
        &mut self,
        rows: &[Row],
        values: &mut Values,
        accepts: &dyn Fn(&Entry) -> bool,
        mut visit: impl FnMut(&Labels, &mut Series, &Cell),
    ) {
        let (now, overflow) = (Instant::now(), Labels::new([("overflow", "true")]));
        if self.series.len() >= self.most_series {
            (self.series).retain(|_, series| now - series.changed_at < STALE_AFTER);
        }
        for row in rows {
            let entry = self.read_key(&row.key, values);
            if !accepts(&entry) {
                continue;
            }
            let names = self.label_names.iter().map(String::as_str);
            let mut labels = Labels::new(names.zip(entry.fields.into_iter().map(label_value)));
            if self.series.len() >= self.most_series && !self.series.contains_key(&labels) {
                labels = overflow.clone();
            }
            let series = self.series.entry(labels.clone()).or_insert(Series {
                past: None,
                changed_at: now,
            });
            series.changed_at = now;
            match &row.cell {
                plain @ Cell::Leaves(_) => {
                    let number = magnitude(&self.map.value, plain).unwrap_or(0);
                    visit(&labels, series, &Cell::Word(number as u64));
                }
                cell => visit(&labels, series, cell),
            }
            if let Cell::Buckets(buckets) = &row.cell {
                let highest = buckets.last().map_or(0, |&(index, _)| index);
                self.highest_bucket = self.highest_bucket.max(highest);
            }
        }
    }

    fn read_key(&self, key: &[u8], values: &mut Values) -> Entry {
        match &self.map.key {
            Some(Type::Tuple(parts)) => {
                let record = &mut Record(key);
                let field = |ty| (Default::default(), Datum::read(ty, record, values));
                Entry {
                    fields: parts.iter().map(field).collect(),
                    ..Entry::default()
                }
            }
            Some(ty) => Entry::read(ty, Record(key), values),
            None => Entry::default(),
        }
    }

    fn value(&self, cell: &Cell) -> Value {
        let (meaning, divisor) = (&self.map.value, self.meaning.divisor);
        let of = |wanted| statistic(meaning, cell, wanted).map_or(f64::NAN, |it| it.real());
        match (self.kind(), cell) {
            (Kind::Histogram, Cell::Buckets(buckets)) => {
                let bounded = Histogram::new(meaning, buckets, 1).bounded(self.highest_bucket);
                Value::Histogram(
                    bounded
                        .map(|(bound, count)| (bound / divisor, count))
                        .collect(),
                )
            }
            (Kind::Summary, _) => {
                let shares = QUANTILES.iter().filter(|_| *meaning == MapValue::Quantiles);
                let quantile = |&it| (f64::from(it) / 1e6, of(Statistic::Quantile(it)) / divisor);
                Value::Summary {
                    count: of(Statistic::Count) as u64,
                    sum: of(Statistic::Total) / divisor,
                    quantiles: shares.map(quantile).collect(),
                }
            }
            // It may be a sum of values of a narrow type.
            (_, &Cell::Word(word)) if matches!(meaning, MapValue::Plain(Type::Int(int)) if int.bytes < 8) => {
                Value::Number(word as i64 as f64 / divisor)
            }
            _ => Value::Number(magnitude(meaning, cell).unwrap_or(0) as f64 / divisor),
        }
    }
}

fn label_value<Name>((_, datum): (Name, Datum)) -> Vec<u8> {
    match datum {
        Datum::Text(text) => text,
        other => other.text().into(),
    }
}

/// A record's fields, or the last name in each part of the key as the script wrote it.
fn label_names(map: &Map) -> Vec<String> {
    let from_text = |index: usize| {
        let text = map.key_texts.get(index).filter(|text| !text.contains('"'));
        let mut words = text?.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.find(|word| word.starts_with(char::is_alphabetic))
    };
    let wanted: Vec<_> = match &map.key {
        None => Vec::new(),
        Some(Type::Record(fields)) => (fields.iter())
            .filter(|(_, ty)| !matches!(ty, Type::Tuple(parts) if parts.is_empty()))
            .map(|(name, _)| Some(&**name))
            .collect(),
        Some(Type::Tuple(parts)) if parts.len() != map.key_texts.len() => vec![None; parts.len()],
        Some(Type::Tuple(parts)) => (0..parts.len()).map(from_text).collect(),
        Some(_) => vec![from_text(0)],
    };
    let mut names = Vec::new();
    for (wanted, position) in wanted.into_iter().zip(1..) {
        let name = wanted.map(identifier).filter(|name| !name.is_empty());
        let mut name = name.unwrap_or_else(|| format!("key{position}"));
        while names.contains(&name) || RESERVED.contains(&&*name) {
            name += &position.to_string();
        }
        names.push(name);
    }
    names
}
