//! The last minutes of each continuous profile, as short slices in pprof.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use sonde_dsl::engine::Row;
use sonde_dsl::ir::Map;
use sonde_report::profile::rows::StackRow;
use sonde_report::profile::{self, About, Format, Profile};
use sonde_report::script::Values;
use sonde_server::{PushCounts, Pusher};

use super::lock;
use crate::report::now;

pub const KEPT_FOR: Duration = Duration::from_secs(600);
/// Of one profile. The oldest slices go sooner if they must.
const MOST_BYTES: usize = 16 << 20;
const NANOSECONDS: u64 = 1_000_000_000;

pub struct Push {
    pub pusher: Pusher,
    /// `NAME` or `NAME{LABELS}`.
    pub name: String,
}

#[derive(Clone)]
struct Slice {
    /// Nanoseconds since 1970.
    start: u64,
    end: u64,
    pprof: Arc<[u8]>,
}

#[derive(Default)]
struct History {
    about: About,
    slices: VecDeque<Slice>,
    bytes: usize,
}

pub struct Profiles {
    by_name: Mutex<BTreeMap<String, History>>,
    push: Option<Push>,
}

impl Profiles {
    pub fn new(push: Option<Push>) -> Self {
        let by_name = Mutex::default();
        Self { by_name, push }
    }

    pub fn push_counts(&self) -> Option<&PushCounts> {
        self.push.as_ref().map(|push| &*push.pusher.counts)
    }

    /// The sum of the slices that end after `time`.
    pub fn since(&self, name: &str, time: u64) -> Result<Profile> {
        let (about, slices) = match lock(&self.by_name).get(name) {
            Some(History { about, slices, .. }) => (
                about.clone(),
                Vec::from_iter(slices.iter().filter(|it| it.end > time).cloned()),
            ),
            None => Default::default(),
        };
        let start = slices.first().map_or(time, |slice| slice.start);
        let duration = slices
            .last()
            .map_or(0, |slice| slice.end.saturating_sub(start));
        let mut sum = Profile::new(About {
            start,
            duration,
            ..about
        });
        for slice in slices {
            sum.absorb(&profile::read(&mut &*slice.pprof, None)?.profile);
        }
        Ok(sum)
    }

    fn add(&self, name: &str, about: &About, slice: Slice, is_empty: bool) {
        if let Some(push) = self.push.as_ref().filter(|_| !is_empty) {
            let (application, labels) = push.name.split_once('{').unwrap_or((&push.name, ""));
            let labels = labels.trim_end_matches('}');
            let comma = if labels.is_empty() { "" } else { "," };
            let name = format!("{application}{{{labels}{comma}source={name}}}");
            let span = slice.start / NANOSECONDS..slice.end.div_ceil(NANOSECONDS);
            push.pusher.push(name, span, Arc::clone(&slice.pprof));
        }
        let mut by_name = lock(&self.by_name);
        let history = by_name.entry(name.into()).or_default();
        let oldest = slice.end.saturating_sub(KEPT_FOR.as_nanos() as u64);
        while let Some(old) =
            (history.slices).pop_front_if(|it| it.end < oldest || history.bytes > MOST_BYTES)
        {
            history.bytes -= old.pprof.len() + size_of::<Slice>();
        }
        history.about = about.clone();
        history.bytes += slice.pprof.len() + size_of::<Slice>();
        history.slices.push_back(slice);
    }
}

/// The slice that a job is filling.
pub struct Recorder {
    pub name: String,
    current: Profile,
    /// What a row's value is multiplied by.
    scale: u64,
}

impl Recorder {
    pub fn new(name: String, about: About, scale: u64) -> Self {
        let current = Profile::new(About {
            start: now(),
            ..about
        });
        Self {
            name,
            current,
            scale,
        }
    }

    pub fn add(&mut self, map: &Map, rows: &[Row], values: &mut Values) {
        for mut row in rows
            .iter()
            .filter_map(|row| StackRow::read(map, row, values))
        {
            // A store would make a series of each thread.
            row.fields
                .retain(|(name, _)| !matches!(&**name, "pid" | "tid"));
            row.weight = row.weight.saturating_mul(self.scale);
            row.add_to(&mut self.current, false);
        }
    }

    pub fn hand_over(&mut self, profiles: &Profiles) -> Result<()> {
        let (start, end) = (self.current.about.start, now());
        let next = Profile::new(About {
            start: end,
            ..self.current.about.clone()
        });
        let mut full = std::mem::replace(&mut self.current, next);
        full.about.duration = end.saturating_sub(start);
        let mut pprof = Vec::new();
        Format::Pprof.write(&full, &mut pprof)?;
        let pprof = pprof.into();
        profiles.add(
            &self.name,
            &full.about,
            Slice { start, end, pprof },
            full.is_empty(),
        );
        Ok(())
    }
}
