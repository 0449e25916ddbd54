//! One self-contained page. The profile is in it as Base64 of deflated data, so no name that a
//! traced program chose is ever markup.
//!
//! The data is a length and that much JSON, a [`Header`]; then three tables of varints, each a
//! count of rows and then its columns one after another. `page/data.js` reads the same.
//!
//! | Table | Columns |
//! |---|---|
//! | Stacks, callers first | levels back up from the row before; frame |
//! | Samples, by stack | rows of stacks after the last; thread; weight; baseline |
//! | Timeline, by time | slices after the last; slices that it lasts beyond that; sample; weight |

use std::io::{self, Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use prost::encoding::{decode_varint, encode_varint};
use serde::{Deserialize, Serialize};

use super::input::MOST_DOCUMENT_BYTES;
use super::{ReadError, check_limits};
use crate::profile::frame::{BLOCKED_SHADES, Shades};
use crate::profile::{About, BLOCKED_LEAF, Kind, Profile, Span, StackId, Unit};

const TEMPLATE: &str = include_str!("../page/page.html");
const STYLE: &str = include_str!("../page/page.css");
/// Each comes after those that it imports.
const MODULES: [&str; 9] = [
    include_str!("../page/data.js"),
    include_str!("../page/dom.js"),
    include_str!("../page/weights.js"),
    include_str!("../page/trees.js"),
    include_str!("../page/looks.js"),
    include_str!("../page/flame.js"),
    include_str!("../page/heatmap.js"),
    include_str!("../page/functions.js"),
    include_str!("../page/main.js"),
];
const DATA_START: &str = r#"<script id="profile" type="application/octet-stream">"#;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    title: String,
    unit: String,
    off_cpu: bool,
    differential: bool,
    start: u64,
    duration: u64,
    slice: u64,
    kinds: Vec<(String, Shades)>,
    blocked_shades: Shades,
    blocked_leaf: String,
    /// Name, kind and module.
    frames: Vec<(String, usize, String)>,
    /// Pid, tid and name.
    threads: Vec<(u32, u32, String)>,
}

fn push_table<const N: usize>(data: &mut Vec<u8>, rows: impl Iterator<Item = [u64; N]>) {
    let mut columns = [const { Vec::new() }; N];
    let mut count = 0;
    for row in rows {
        count += 1;
        for (value, column) in row.into_iter().zip(&mut columns) {
            encode_varint(value, column);
        }
    }
    encode_varint(count, data);
    data.extend(columns.concat());
}

fn take_table<const N: usize>(data: &mut &[u8]) -> Option<Vec<[u64; N]>> {
    let count = decode_varint(data).ok()? as usize;
    let mut rows = vec![[0; N]; (count <= data.len() / N).then_some(count)?];
    for column in 0..N {
        for row in &mut rows {
            row[column] = decode_varint(data).ok()?;
        }
    }
    Some(rows)
}

fn header(profile: &Profile, slice: u64) -> Header {
    let about = &profile.about;
    let (frames, threads) = (profile.frames.all.iter(), profile.threads.iter());
    Header {
        title: about.title.clone(),
        unit: about.unit.name().into(),
        off_cpu: about.off_cpu,
        differential: about.differential,
        start: about.start,
        duration: about.duration,
        slice,
        kinds: Kind::ALL.map(|k| (k.name().into(), k.shades())).into(),
        blocked_shades: BLOCKED_SHADES,
        blocked_leaf: BLOCKED_LEAF.into(),
        frames: frames
            .map(|f| (f.name.to_string(), f.kind as usize, f.module.to_string()))
            .collect(),
        threads: threads.map(|t| (t.pid, t.tid, t.name.clone())).collect(),
    }
}

fn encode(profile: &Profile) -> io::Result<Vec<u8>> {
    use std::mem::replace;

    let mut timeline = profile.timeline.clone();
    timeline.settle();
    let json = serde_json::to_vec(&header(profile, timeline.slice))?;
    let mut data = Vec::new();
    encode_varint(json.len() as u64, &mut data);
    data.extend(json);

    // The root is row 0, and is not written.
    let mut rows = vec![0u32; profile.nodes.len()];
    let mut depth = 0;
    let stacks = profile.walk().into_iter().zip(1..).map(|(visit, row)| {
        rows[visit.stack.index()] = row;
        let back = replace(&mut depth, visit.depth) + 1 - visit.depth;
        [back, profile.nodes[visit.stack.index()].frame.0].map(u64::from)
    });
    push_table(&mut data, stacks);

    let mut samples: Vec<_> = profile.samples.iter().enumerate().collect();
    samples.retain(|(_, sample)| sample.weight > 0 || sample.baseline > 0);
    samples.sort_by_key(|(_, sample)| rows[sample.stack.index()]);
    let mut places = vec![None; profile.samples.len()];
    let mut last_row = 0;
    let samples = samples
        .into_iter()
        .zip(0..)
        .map(|((index, sample), place)| {
            places[index] = Some(place);
            let row = rows[sample.stack.index()];
            let step = row - replace(&mut last_row, row);
            let thread = sample.thread.0.into();
            [step.into(), thread, sample.weight, sample.baseline]
        });
    push_table(&mut data, samples);

    let mut last_slice = timeline.entries.first().map_or(0, |entry| entry.first);
    let entries = timeline.entries.iter().filter_map(|entry| {
        let place = places[entry.sample as usize]?;
        let step = entry.first - replace(&mut last_slice, entry.first);
        Some([step, entry.last - entry.first, place, entry.weight])
    });
    push_table(&mut data, entries);
    Ok(data)
}

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let mut deflated = ZlibEncoder::new(Vec::new(), Compression::fast());
    deflated.write_all(&encode(profile)?)?;
    let data = BASE64_STANDARD.encode(deflated.finish()?);
    for line in TEMPLATE.lines() {
        match line {
            "<!-- style -->" => writeln!(out, "<style>\n{STYLE}</style>")?,
            "<!-- profile -->" => writeln!(out, "{DATA_START}{data}</script>")?,
            "<!-- script -->" => {
                writeln!(out, r#"<script type="module">"#)?;
                let lines = MODULES.iter().flat_map(|module| module.lines());
                for line in lines.filter(|line| !line.starts_with("import ")) {
                    writeln!(out, "{line}")?;
                }
                writeln!(out, "</script>")?;
            }
            _ => writeln!(out, "{line}")?,
        }
    }
    Ok(())
}

fn decode(mut data: &[u8]) -> Option<Profile> {
    let length = decode_varint(&mut data).ok()? as usize;
    let header: Header = serde_json::from_slice(data.split_off(..length)?).ok()?;
    let mut profile = Profile::new(About {
        title: header.title,
        unit: Unit::named(&header.unit)?,
        off_cpu: header.off_cpu,
        on_cpu: false,
        annotated: false,
        differential: header.differential,
        start: header.start,
        duration: header.duration,
    });
    profile.timeline.slice = header.slice.max(Profile::SLICE);
    let mut frames = Vec::new();
    for (name, kind, module) in &header.frames {
        frames.push(profile.frame(name, *Kind::ALL.get(*kind)?, module));
    }
    let threads = header.threads.iter();
    let threads: Vec<_> = threads.map(|t| profile.thread(t.0, t.1, &t.2)).collect();

    let (mut stacks, mut path) = (vec![StackId::EMPTY], vec![StackId::EMPTY]);
    for [back, frame] in take_table(&mut data)? {
        path.truncate(path.len().checked_sub(back as usize)?);
        let stack = profile.call(*path.last()?, *frames.get(frame as usize)?);
        path.push(stack);
        stacks.push(stack);
    }

    let (mut samples, mut row, mut total) = (Vec::new(), 0usize, 0);
    for [step, thread, weight, baseline] in take_table(&mut data)? {
        row = row.checked_add(step as usize)?;
        let (thread, stack) = (*threads.get(thread as usize)?, *stacks.get(row)?);
        profile.add(thread, stack, weight, None);
        profile.add_baseline(thread, stack, baseline);
        samples.push(profile.sample_index(thread, stack));
        total += u128::from(weight);
    }
    check_limits(&profile, total).ok()?;

    let mut first = 0u64;
    for [step, length, sample, weight] in take_table(&mut data)? {
        first = first.checked_add(step)?;
        let span = Span {
            first: first.checked_mul(header.slice)?,
            last: first.checked_add(length)?.checked_mul(header.slice)?,
        };
        let sample = *samples.get(sample as usize)?;
        profile.timeline.add(sample, span, weight);
    }
    Some(profile)
}

pub(super) fn read(bytes: &[u8]) -> Result<Profile, ReadError> {
    let error = |byte, message: &str| ReadError::in_text(bytes, byte, message);
    let start = memchr::memmem::find(bytes, DATA_START.as_bytes()).ok_or_else(|| {
        let message = "no profile in this page: sonde did not write it, or it is cut off";
        error(bytes.len(), message)
    })? + DATA_START.len();
    let length = memchr::memchr(b'<', &bytes[start..]);
    let length = length.ok_or_else(|| error(bytes.len(), "the file is cut off"))?;

    let damaged = || error(start, "the profile that starts here is damaged");
    let deflated = BASE64_STANDARD.decode(bytes[start..start + length].trim_ascii());
    let deflated = deflated.map_err(|_| damaged())?;
    let mut data = Vec::new();
    let mut inflater = ZlibDecoder::new(&deflated[..]).take(MOST_DOCUMENT_BYTES);
    inflater.read_to_end(&mut data).map_err(|_| damaged())?;
    decode(&data).ok_or_else(damaged)
}
