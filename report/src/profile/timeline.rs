//! When each stack was seen, in slices of time, for the heat map.

use super::Profile;

/// When weight accrued, in nanoseconds on any one clock. It is spread evenly over the span.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub first: u64,
    pub last: u64,
}

impl Span {
    pub fn at(time: u64) -> Self {
        Self {
            first: time,
            last: time,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Entry {
    /// Slices, counted from the clock's zero.
    pub first: u64,
    pub last: u64,
    /// Indexes the profile's samples.
    pub sample: u32,
    pub weight: u64,
}

/// Its size is bounded: when it fills up, or grows too long to draw, its slices get longer.
#[derive(Debug, Clone)]
pub(super) struct Timeline {
    /// Nanoseconds.
    pub slice: u64,
    pub entries: Vec<Entry>,
    merge_at: usize,
}

const MOST_ENTRIES: usize = 1 << 19;
/// Twenty minutes, at the finest slice.
const MOST_SLICES: u64 = 60_000;

impl Default for Timeline {
    fn default() -> Self {
        Self {
            slice: Profile::SLICE,
            entries: Vec::new(),
            merge_at: 1 << 12,
        }
    }
}

impl Timeline {
    pub fn add(&mut self, sample: u32, span: Span, weight: u64) {
        self.entries.push(Entry {
            first: span.first / self.slice,
            last: span.last.max(span.first) / self.slice,
            sample,
            weight,
        });
        if self.entries.len() >= self.merge_at {
            self.settle();
            self.merge_at = self.merge_at.max(2 * self.entries.len());
        }
    }

    /// Sorts the entries by time, merges equal ones, and lengthens the slices if need be.
    pub fn settle(&mut self) {
        self.merge();
        // Past a point, longer slices would save little and leave nothing to see.
        while self.slices() > MOST_SLICES
            || (self.entries.len() > MOST_ENTRIES && self.slices() > 1000)
        {
            self.slice *= 2;
            for entry in &mut self.entries {
                (entry.first, entry.last) = (entry.first / 2, entry.last / 2);
            }
            self.merge();
        }
    }

    fn merge(&mut self) {
        let key = |entry: &Entry| (entry.first, entry.last, entry.sample);
        self.entries.sort_unstable_by_key(key);
        self.entries.dedup_by(|next, kept| {
            let is_same = key(next) == key(kept);
            if is_same {
                kept.weight = kept.weight.saturating_add(next.weight);
            }
            is_same
        });
    }

    fn slices(&self) -> u64 {
        let end = self.entries.iter().map(|entry| entry.last + 1).max();
        end.map_or(0, |end| end - self.entries[0].first)
    }

    pub fn weights_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        self.entries.iter_mut().map(|entry| &mut entry.weight)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_gets_longer_slices_and_keeps_its_weight() {
        let mut timeline = Timeline::default();
        for slice in 0..200_000 {
            timeline.add(0, Span::at(slice * Profile::SLICE), 3);
        }
        timeline.settle();
        assert_eq!(timeline.slice, 4 * Profile::SLICE);
        assert_eq!(timeline.entries.len(), 50_000);
        assert!(timeline.entries.iter().all(|entry| entry.weight == 12));
    }
}
