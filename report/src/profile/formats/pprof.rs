//! pprof's `profile.proto`, gzipped.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use prost::Message;
use prost::encoding::{DecodeContext, decode_key};

use super::{ReadError, Reading, check_limits};
use crate::profile::{FrameId, Kind, Profile, ThreadId, Unit};

/// The messages, with the fields that matter here. Every name is an index into the strings.
#[rustfmt::skip]
mod proto {
    use prost::Message;

    #[derive(Message)]
    pub struct Profile {
        #[prost(message, repeated, tag = "1")] pub sample_types: Vec<ValueType>,
        #[prost(message, repeated, tag = "2")] pub samples: Vec<Sample>,
        #[prost(message, repeated, tag = "3")] pub mappings: Vec<Mapping>,
        #[prost(message, repeated, tag = "4")] pub locations: Vec<Location>,
        #[prost(message, repeated, tag = "5")] pub functions: Vec<Function>,
        #[prost(bytes = "vec", repeated, tag = "6")] pub strings: Vec<Vec<u8>>,
        #[prost(int64, tag = "9")] pub time_nanos: i64,
        #[prost(int64, tag = "10")] pub duration_nanos: i64,
        #[prost(message, optional, tag = "11")] pub period_type: Option<ValueType>,
        #[prost(uint64, repeated, tag = "13")] pub comments: Vec<u64>,
        #[prost(uint64, tag = "14")] pub default_sample_type: u64,
    }

    #[derive(Message)]
    pub struct ValueType {
        #[prost(uint64, tag = "1")] pub name: u64,
        #[prost(uint64, tag = "2")] pub unit: u64,
    }

    #[derive(Message)]
    pub struct Sample {
        /// Innermost first.
        #[prost(uint64, repeated, tag = "1")] pub locations: Vec<u64>,
        #[prost(int64, repeated, tag = "2")] pub values: Vec<i64>,
        #[prost(message, repeated, tag = "3")] pub labels: Vec<Label>,
    }

    #[derive(Clone, Message)]
    pub struct Label {
        #[prost(uint64, tag = "1")] pub key: u64,
        #[prost(uint64, tag = "2")] pub text: u64,
        #[prost(int64, tag = "3")] pub number: i64,
    }

    #[derive(Message)]
    pub struct Mapping {
        #[prost(uint64, tag = "1")] pub id: u64,
        #[prost(uint64, tag = "5")] pub file: u64,
        #[prost(bool, tag = "7")] pub has_functions: bool,
    }

    #[derive(Message)]
    pub struct Location {
        #[prost(uint64, tag = "1")] pub id: u64,
        #[prost(uint64, tag = "2")] pub mapping: u64,
        #[prost(uint64, tag = "3")] pub address: u64,
        /// Innermost first: each but the last was inlined into the next.
        #[prost(message, repeated, tag = "4")] pub lines: Vec<Line>,
    }

    #[derive(Message)]
    pub struct Line {
        #[prost(uint64, tag = "1")] pub function: u64,
    }

    #[derive(Message)]
    pub struct Function {
        #[prost(uint64, tag = "1")] pub id: u64,
        #[prost(uint64, tag = "2")] pub name: u64,
    }
}

const KERNEL_MODULE: &str = "[kernel.kallsyms]";
const OFF_CPU: &str = "off_cpu";
const ON_CPU: &str = "cpu";
/// How `pprof -diff_base` marks the samples that it subtracts.
const BASE_LABEL: &str = "pprof::base";

/// Whether the bytes start with a field of a profile, and are not text.
pub(super) fn is_likely(start: &[u8]) -> bool {
    let head = &start[..start.len().min(16)];
    let is_binary = head
        .iter()
        .any(|&b| b < 0x20 && !b"\t\n\r\x1b".contains(&b));
    let key = head.first().map(|key| (key >> 3, key & 7));
    is_binary && matches!(key, Some((1..=6 | 11 | 13, 2) | (7..=10 | 12..=15, 0)))
}

#[derive(Default)]
struct Strings<'a>(HashMap<&'a str, u64>, Vec<Vec<u8>>);

impl<'a> Strings<'a> {
    fn index(&mut self, text: &'a str) -> u64 {
        *self.0.entry(text).or_insert_with(|| {
            self.1.push(text.into());
            self.1.len() as u64 - 1
        })
    }

    fn label(&mut self, key: &'a str, text: &'a str, number: u32) -> proto::Label {
        proto::Label {
            key: self.index(key),
            text: self.index(text),
            number: number.into(),
        }
    }
}

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let mut out = GzEncoder::new(out, Compression::fast());
    let mut strings = Strings::default();
    strings.index("");

    // Messages that follow each other merge, so the samples need not all be held at once.
    let mut batch = proto::Profile::default();
    for samples in profile.samples.chunks(1024) {
        batch.samples.clear();
        for sample in samples {
            let thread = &profile.threads[sample.thread.0 as usize];
            let mut labels = Vec::new();
            if sample.thread != ThreadId::UNKNOWN {
                labels.push(strings.label("thread", &thread.name, 0));
                labels.push(strings.label("pid", "", thread.pid));
                labels.push(strings.label("tid", "", thread.tid));
            }
            let mut push = |value: i64, labels| {
                let frames = profile.frames_of(sample.stack);
                batch.samples.push(proto::Sample {
                    locations: frames.map(|frame| frame.0.into()).collect(),
                    values: vec![value],
                    labels,
                });
            };
            let signed = |weight: u64| i64::try_from(weight).unwrap_or(i64::MAX);
            if sample.weight > 0 {
                push(signed(sample.weight), labels);
            }
            if sample.baseline > 0 {
                let label = strings.label(BASE_LABEL, "true", 0);
                push(-signed(sample.baseline), vec![label]);
            }
        }
        out.write_all(&batch.encode_to_vec())?;
    }
    out.write_all(&tables(profile, strings).encode_to_vec())?;
    out.finish().map(drop)
}

/// All but the samples. A frame's id is that of its location and of its function.
fn tables<'a>(profile: &'a Profile, mut strings: Strings<'a>) -> proto::Profile {
    let about = &profile.about;
    let (name, unit) = match about.unit {
        Unit::Samples => ("samples", "count"),
        Unit::Count => ("events", "count"),
        Unit::Bytes => ("space", "bytes"),
        unit if about.off_cpu => (OFF_CPU, unit.name()),
        unit if about.on_cpu => (ON_CPU, unit.name()),
        unit => ("time", unit.name()),
    };
    let (name, unit) = (strings.index(name), strings.index(unit));
    let measure = || proto::ValueType { name, unit };
    let mut tables = proto::Profile {
        sample_types: vec![measure()],
        time_nanos: about.start as i64,
        duration_nanos: about.duration as i64,
        ..proto::Profile::default()
    };
    // Pyroscope names a profile by this too.
    tables.period_type = Some(measure());
    if !about.title.is_empty() {
        tables.comments.push(strings.index(&about.title));
    }
    let mut mappings = HashMap::default();
    for (frame, id) in profile.frames.all.iter().zip(0..).skip(1) {
        let file = match frame.kind {
            Kind::Kernel => strings.index(KERNEL_MODULE),
            _ => strings.index(&frame.module),
        };
        let mapping = *mappings.entry(file).or_insert_with(|| {
            let id = tables.mappings.len() as u64 + 1;
            tables.mappings.push(proto::Mapping {
                id,
                file,
                has_functions: true,
            });
            id
        });
        let name = strings.index(&frame.name);
        tables.functions.push(proto::Function { id, name });
        tables.locations.push(proto::Location {
            id,
            mapping,
            address: 0,
            lines: vec![proto::Line { function: id }],
        });
    }
    tables.strings = strings.1;
    tables
}

/// The message, with the byte at which each sample starts.
fn decode(bytes: &[u8]) -> Result<(proto::Profile, Vec<usize>), ReadError> {
    let (mut message, mut sample_bytes) = (proto::Profile::default(), Vec::new());
    let mut rest = bytes;
    while !rest.is_empty() {
        let byte = bytes.len() - rest.len();
        let merged = decode_key(&mut rest).and_then(|(tag, wire_type)| {
            message.merge_field(tag, wire_type, &mut rest, DecodeContext::default())
        });
        let broken = |error| format!("the pprof data is cut off or broken ({error})");
        merged.map_err(|error| ReadError::at_byte(byte, broken(error)))?;
        sample_bytes.resize(message.samples.len(), byte);
    }
    Ok((message, sample_bytes))
}

struct Decoded<'a> {
    message: &'a proto::Profile,
    strings: Vec<std::borrow::Cow<'a, str>>,
}

impl Decoded<'_> {
    fn text(&self, index: u64) -> Result<&str, String> {
        let text = self.strings.get(index as usize).map(|text| &**text);
        text.ok_or_else(|| format!("string {index} is missing; the file may be cut off"))
    }

    /// The index of the values to show, and the names of all.
    fn column(&self, event: Option<&str>) -> Result<(usize, Vec<&str>), String> {
        let types = self.message.sample_types.iter();
        let names: Vec<_> = types.map(|t| self.text(t.name)).collect::<Result<_, _>>()?;
        let wanted = event.unwrap_or(self.text(self.message.default_sample_type)?);
        match names.iter().position(|name| *name == wanted) {
            Some(column) => Ok((column, names)),
            None if names.is_empty() => Err("no sample types; the file may be cut off".into()),
            None if event.is_none() => Ok((names.len() - 1, names)),
            None => Err(format!("no '{wanted}'; the file has {}", names.join(", "))),
        }
    }

    /// By location, its frames, outermost first.
    fn frames(&self, profile: &mut Profile) -> Result<HashMap<u64, Vec<FrameId>>, String> {
        let message = self.message;
        let files: HashMap<_, _> = message.mappings.iter().map(|m| (m.id, m.file)).collect();
        let names: HashMap<_, _> = message.functions.iter().map(|f| (f.id, f.name)).collect();
        let mut frames_by_location = HashMap::default();
        for location in &message.locations {
            let module = self.text(files.get(&location.mapping).copied().unwrap_or(0))?;
            let mut frames = Vec::new();
            for proto::Line { function } in location.lines.iter().rev() {
                let name = names.get(function);
                let name = self.text(*name.ok_or(format!("function {function} is missing"))?)?;
                frames.push(profile.frame(name, Kind::guess(name, module), module));
            }
            if frames.is_empty() {
                let name = format!("{:#x}", location.address);
                frames.push(profile.frame(&name, Kind::guess(&name, module), module));
            }
            frames_by_location.insert(location.id, frames);
        }
        Ok(frames_by_location)
    }

    fn thread(&self, sample: &proto::Sample, profile: &mut Profile) -> Result<ThreadId, String> {
        let (mut pid, mut tid, mut name) = (0, 0, "");
        for label in &sample.labels {
            match self.text(label.key)? {
                "pid" => pid = label.number as u32,
                "tid" => tid = label.number as u32,
                "thread" => name = self.text(label.text)?,
                _ => {}
            }
        }
        Ok(profile.thread(pid, tid, name))
    }

    /// Fills in what is known of the whole. Returns the factor to the profile's unit.
    fn about(&self, column: usize, profile: &mut Profile) -> Result<u64, String> {
        let (about, message) = (&mut profile.about, self.message);
        let name = self.text(message.sample_types[column].name)?;
        let (unit, factor) = match self.text(message.sample_types[column].unit)? {
            "count" if name == "samples" => (Unit::Samples, 1),
            "milliseconds" => (Unit::Microseconds, 1000),
            "seconds" => (Unit::Microseconds, 1_000_000),
            unit => (Unit::named(unit).unwrap_or(Unit::Count), 1),
        };
        about.unit = unit;
        (about.off_cpu, about.on_cpu) = (name == OFF_CPU, name == ON_CPU);
        about.start = message.time_nanos.max(0) as u64;
        about.duration = message.duration_nanos.max(0) as u64;
        if let Some(&comment) = message.comments.first() {
            about.title = self.text(comment)?.into();
        }
        Ok(factor)
    }
}

pub(super) fn read(bytes: &[u8], event: Option<&str>) -> Result<Reading, ReadError> {
    let (message, sample_bytes) = decode(bytes)?;
    let strings = message.strings.iter().map(|s| String::from_utf8_lossy(s));
    let decoded = Decoded {
        message: &message,
        strings: strings.collect(),
    };
    let at_end = |message| ReadError::at_byte(bytes.len(), message);
    let mut profile = Profile::default();
    let (column, mut names) = decoded.column(event).map_err(at_end)?;
    let factor = decoded.about(column, &mut profile).map_err(at_end)?;
    let frames = decoded.frames(&mut profile).map_err(at_end)?;

    let mut total = 0;
    let mut add = |sample: &proto::Sample| -> Result<(), String> {
        let value = *sample.values.get(column).ok_or("a sample has no value")?;
        let weight = value.unsigned_abs().saturating_mul(factor);
        total += u128::from(weight);
        let mut stack = profile.stack([]);
        for id in sample.locations.iter().rev() {
            let frames = frames.get(id);
            for &frame in frames.ok_or_else(|| format!("location {id} is missing"))? {
                stack = profile.call(stack, frame);
            }
            check_limits(&profile, total)?;
        }
        let thread = decoded.thread(sample, &mut profile)?;
        if value < 0 {
            profile.about.differential = true;
            profile.add_baseline(thread, stack, weight);
        } else {
            profile.add(thread, stack, weight, None);
        }
        Ok(())
    };
    for (sample, byte) in message.samples.iter().zip(sample_bytes) {
        add(sample).map_err(|message| ReadError::at_byte(byte, message))?;
    }
    let shown = names.remove(column);
    Ok(Reading {
        left_out: (!names.is_empty())
            .then(|| format!("showing {shown}; the file also has {}", names.join(", "))),
        ..profile.into()
    })
}
