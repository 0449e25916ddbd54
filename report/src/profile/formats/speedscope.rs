//! speedscope's JSON.

use std::io::{self, Write};

use serde::{Deserialize, Serialize, Serializer};

use super::{ReadError, Reading, Rounder, check_limits};
use crate::profile::{FrameId, Kind, Profile, Sample, Span, StackId, ThreadId, Unit};

const SCHEMA: &str = "https://www.speedscope.app/file-format-schema.json";
const EXPORTER: &str = "sonde";
/// speedscope shows one thread at a time, so this comes first and holds what all the rest hold.
const ALL_THREADS: &str = "all threads";
const BEFORE: &str = "before";
const AFTER: &str = "after";

#[derive(Serialize, Deserialize)]
struct File<P> {
    #[serde(rename = "$schema", default)]
    schema: String,
    #[serde(default)]
    exporter: String,
    #[serde(default)]
    name: String,
    shared: Shared,
    profiles: Vec<P>,
}

#[derive(Serialize, Deserialize)]
struct Shared {
    frames: Vec<SharedFrame>,
}

#[derive(Serialize, Deserialize)]
struct SharedFrame {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "sampled", rename_all = "camelCase")]
struct Written<'a> {
    name: String,
    unit: &'static str,
    start_value: u64,
    end_value: u64,
    samples: Stacks<'a>,
    weights: Vec<u64>,
}

/// Spelled out only as they are written.
struct Stacks<'a>(&'a Profile, Vec<StackId>);

impl Serialize for Stacks<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.1.iter().map(|&stack| {
            let mut frames: Vec<_> = self.0.frames_of(stack).map(|frame| frame.0).collect();
            frames.reverse();
            frames
        }))
    }
}

#[derive(Deserialize)]
struct Found {
    #[serde(default)]
    name: String,
    #[serde(default)]
    unit: String,
    #[serde(default)]
    samples: Vec<Vec<u32>>,
    #[serde(default)]
    weights: Vec<f64>,
    #[serde(default)]
    events: Vec<FrameEvent>,
}

#[derive(Deserialize)]
struct FrameEvent {
    #[serde(rename = "type")]
    edge: Edge,
    frame: u32,
    at: f64,
}

#[derive(Deserialize)]
enum Edge {
    #[serde(rename = "O")]
    Open,
    #[serde(rename = "C")]
    Close,
}

pub(super) fn is_likely(start: &str) -> bool {
    let rest = start.strip_prefix('{').map(str::trim_start);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['"', '}']))
}

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let mut places = vec![0; profile.nodes.len()];
    for (place, visit) in profile.walk().into_iter().enumerate() {
        places[visit.stack.index()] = place;
    }
    let written = |name: &str, samples: &[&Sample], measure: fn(&Sample) -> u64| {
        let samples = samples.iter().map(|sample| (sample.stack, measure(sample)));
        let (stacks, weights): (_, Vec<_>) = samples.filter(|&(_, weight)| weight > 0).unzip();
        Written {
            name: name.into(),
            unit: match profile.about.unit {
                Unit::Samples | Unit::Count => "none",
                unit => unit.name(),
            },
            start_value: 0,
            end_value: weights.iter().copied().fold(0, u64::saturating_add),
            samples: Stacks(profile, stacks),
            weights,
        }
    };

    let mut samples: Vec<_> = profile.samples.iter().collect();
    samples.sort_by_key(|sample| places[sample.stack.index()]);
    let mut profiles = Vec::new();
    if profile.about.differential {
        profiles.push(written(BEFORE, &samples, |sample| sample.baseline));
        profiles.push(written(AFTER, &samples, |sample| sample.weight));
    } else {
        profiles.push(written(ALL_THREADS, &samples, |sample| sample.weight));
    }
    if profile.threads.len() > 1 && !profile.about.differential {
        samples.sort_by_key(|sample| sample.thread.0);
        for samples in samples.chunk_by(|a, b| a.thread == b.thread) {
            let thread = &profile.threads[samples[0].thread.0 as usize];
            let name = format!("{} ({}/{})", thread.name, thread.pid, thread.tid);
            profiles.push(written(&name, samples, |sample| sample.weight));
        }
    }

    let frames = profile.frames.all.iter().map(|frame| SharedFrame {
        name: frame.name.to_string(),
        file: match frame.kind {
            Kind::Kernel => Some("[kernel]".into()),
            _ => (!frame.module.is_empty()).then(|| frame.module.to_string()),
        },
    });
    let file = File {
        schema: SCHEMA.into(),
        exporter: EXPORTER.into(),
        name: profile.about.title.clone(),
        shared: Shared {
            frames: frames.collect(),
        },
        profiles,
    };
    serde_json::to_writer(&mut *out, &file)?;
    writeln!(out)
}

/// The unit to use for one of speedscope's, and how many of it that is.
fn unit_for(name: &str) -> (Unit, f64) {
    match name {
        "nanoseconds" => (Unit::Nanoseconds, 1.0),
        "microseconds" => (Unit::Microseconds, 1.0),
        "milliseconds" => (Unit::Microseconds, 1e3),
        "seconds" => (Unit::Microseconds, 1e6),
        "bytes" => (Unit::Bytes, 1.0),
        _ => (Unit::Samples, 1.0),
    }
}

struct Reader {
    profile: Profile,
    frames: Vec<FrameId>,
    rounder: Rounder,
    total: u128,
}

impl Reader {
    fn frame(&self, index: u32) -> Result<FrameId, String> {
        let frame = self.frames.get(index as usize).copied();
        frame.ok_or_else(|| format!("there is no frame {index}"))
    }

    fn whole(&mut self, weight: f64) -> Result<u64, String> {
        if weight < 0.0 {
            return Err("a weight is negative, or time runs backwards".into());
        }
        let weight = self.rounder.round(weight);
        self.total += u128::from(weight);
        check_limits(&self.profile, self.total).map(|()| weight)
    }

    fn thread(&mut self, name: &str) -> ThreadId {
        let ids = || {
            let (name, ids) = name.strip_suffix(')')?.rsplit_once(" (")?;
            let (pid, tid) = ids.split_once('/')?;
            Some((pid.parse().ok()?, tid.parse().ok()?, name))
        };
        match ids() {
            Some((pid, tid, name)) => self.profile.thread(pid, tid, name),
            None if [ALL_THREADS, BEFORE, AFTER].contains(&name) => ThreadId::UNKNOWN,
            None => self.profile.thread(0, 0, name),
        }
    }

    fn add(&mut self, found: &Found, is_baseline: bool) -> Result<(), String> {
        let (unit, factor) = unit_for(&found.unit);
        let thread = self.thread(&found.name);
        if found.samples.len() != found.weights.len() {
            return Err("weights: there is not one for each sample".into());
        }
        for (index, (frames, weight)) in found.samples.iter().zip(&found.weights).enumerate() {
            let at = |message| format!("samples[{index}]: {message}");
            let frames: Result<Vec<_>, _> = frames.iter().map(|&id| self.frame(id)).collect();
            let stack = self.profile.stack(frames.map_err(at)?);
            match self.whole(weight * factor).map_err(at)? {
                weight if is_baseline => self.profile.add_baseline(thread, stack, weight),
                weight => self.profile.add(thread, stack, weight, None),
            }
        }

        let nanoseconds = match unit {
            Unit::Nanoseconds => Some(factor),
            Unit::Microseconds => Some(factor * 1e3),
            _ => None,
        };
        let (mut stack, mut since) = (StackId::EMPTY, 0.0);
        for (index, event) in found.events.iter().enumerate() {
            let at = |message| format!("events[{index}]: {message}");
            if stack != StackId::EMPTY {
                let weight = self.whole((event.at - since) * factor).map_err(at)?;
                let span = nanoseconds.map(|scale| Span {
                    first: (since * scale) as u64,
                    last: (event.at * scale) as u64,
                });
                self.profile.add(thread, stack, weight, span);
            }
            since = event.at;
            let frame = self.frame(event.frame).map_err(at)?;
            let open = self.profile.nodes[stack.index()];
            stack = match event.edge {
                Edge::Open => self.profile.call(stack, frame),
                Edge::Close if open.frame == frame => open.caller,
                Edge::Close => return Err(at("it closes a frame that is not on top".into())),
            };
        }
        Ok(())
    }
}

pub(super) fn read(bytes: &[u8]) -> Result<Reading, ReadError> {
    let file: File<Found> = serde_json::from_slice(bytes).map_err(|error| {
        let text = error.to_string();
        let message = match text.rsplit_once(" at line ") {
            _ if error.is_eof() => "the file is cut off".into(),
            Some((message, _)) => format!("not speedscope's JSON: {message}"),
            None => text,
        };
        ReadError::at_column(error.line(), error.column(), message)
    })?;

    let mut profile = Profile::default();
    let frames = file.shared.frames.iter().map(|frame| {
        let module = frame.file.as_deref().unwrap_or_default();
        profile.frame(&frame.name, Kind::guess(&frame.name, module), module)
    });
    let frames = frames.collect();
    let is_own = |found: &Found, name| file.exporter == EXPORTER && found.name == name;
    let first = file.profiles.first();
    let unit = first.map_or(Unit::Samples, |first| unit_for(&first.unit).0);
    profile.about.title.clone_from(&file.name);
    profile.about.unit = unit;
    profile.about.differential = first.is_some_and(|first| is_own(first, BEFORE));
    let mut reader = Reader {
        profile,
        frames,
        rounder: Rounder::default(),
        total: 0,
    };

    let mut left_out = None;
    for (index, found) in file.profiles.iter().enumerate() {
        if unit_for(&found.unit).0 != unit {
            left_out = Some(format!("profiles in {} are left out", found.unit));
        } else if !is_own(found, ALL_THREADS) || file.profiles.len() == 1 {
            let added = reader.add(found, is_own(found, BEFORE));
            added.map_err(|message| ReadError::whole(format!("profiles[{index}].{message}")))?;
        }
    }
    Ok(Reading {
        has_unit: unit != Unit::Samples,
        left_out,
        profile: reader.profile,
    })
}
