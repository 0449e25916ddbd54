//! Traces that are written here from a known list of events, in each version, then read back whole,
//! in pieces, cut off and damaged.

use std::io::{self, Read};

use fastrand::Rng;

use super::writer::{varint, write_object};
use super::*;
use crate::samples::{Samples, Wanted};

const PID: u32 = 77;

/// What a test wrote, and what a reader should give back.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Seen {
    time: u64,
    thread: u64,
    activity: u8,
    stack: Vec<u64>,
    text: String,
}

fn seen(event: &Event<'_>) -> Seen {
    let values = event
        .values()
        .map(|(field, it)| format!(" {}={it}", field.name));
    Seen {
        time: event.time,
        thread: event.thread,
        activity: event.activity[0],
        stack: event.stack.into(),
        text: format!(
            "{} {}{}",
            event.pid,
            event.ty.full_name(),
            String::from_iter(values)
        ),
    }
}

fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|it| it.to_le_bytes()).collect()
}

fn utf16(text: &str) -> Vec<u8> {
    (text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes)).collect()
}

fn utf8(text: &str) -> Vec<u8> {
    [varint(text.len() as u64), text.into()].concat()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_le_bytes(), bytes].concat()
}

struct Trace {
    version: u32,
    bytes: Vec<u8>,
}

impl Trace {
    /// It starts at 2024-03-01 00:00:01.5, with ticks of 100 ns.
    fn new(version: u32) -> Self {
        let date = [2024u16, 3, 5, 1, 0, 0, 1, 500].map(u16::to_le_bytes);
        let start = [date.as_flattened(), &words(&[0, 0, 10_000_000, 0, 8])].concat();
        let mut trace = Self {
            version,
            bytes: MAGIC.into(),
        };
        if version == 6 {
            trace.bytes.extend(words(&[0, 6, 0]));
            trace.block(
                1,
                &[start, words(&[1]), utf8("ProcessId"), utf8("77")].concat(),
            );
        } else {
            trace
                .bytes
                .extend(b"\x14\0\0\0!FastSerialization.1\x05\x05\x01");
            let ty = [words(&[version, 4, 5]), b"Trace\x06".into()].concat();
            trace
                .bytes
                .extend([ty, start, words(&[PID, 2, 1000]), vec![6]].concat());
        }
        trace
    }

    fn block(&mut self, kind: u32, body: &[u8]) {
        if self.version == 6 {
            self.bytes
                .extend([&words(&[kind << 24 | body.len() as u32]), body].concat());
        } else {
            let name = ["EventBlock", "MetadataBlock", "SPBlock", "StackBlock"][kind as usize - 2];
            write_object(&mut self.bytes, 0, name, body);
        }
    }

    /// With compressed headers.
    fn rows(&mut self, kind: u32, rows: &[u8]) {
        self.block(kind, &[&[20, 0, 1, 0][..], &[0; 16], rows].concat());
    }

    /// Type 1 is `P/E`. Each field is a name and its type's codes.
    fn describe(&mut self, fields: &[(&str, &[u8])]) {
        if self.version == 6 {
            let each = fields
                .iter()
                .flat_map(|(name, ty)| sized(&[&utf8(name), *ty].concat()));
            let fields = [vec![fields.len() as u8, 0], each.collect()].concat();
            let row = [
                vec![1],
                utf8("P"),
                vec![9],
                utf8("E"),
                fields,
                sized(&[8, 4]),
            ]
            .concat();
            return self.block(3, &[sized(&[]), sized(&row)].concat());
        }
        let each = fields.iter().flat_map(|(name, ty)| {
            let rest = [
                utf16(name),
                words(&Vec::from_iter(ty.iter().map(|&it| it.into()))),
            ]
            .concat();
            [words(&[rest.len() as u32 + 4]), rest].concat()
        });
        let tag = [words(&[fields.len() as u32]), each.collect()].concat();
        let names = [words(&[1]), utf16("P"), words(&[9]), utf16("E")].concat();
        let row = [
            names,
            words(&[0, 0, 0, 4, 0, tag.len() as u32]),
            vec![2],
            tag,
        ]
        .concat();
        self.rows(3, &[vec![128, 0], varint(row.len() as u64), row].concat());
    }

    fn end(mut self) -> Vec<u8> {
        self.bytes
            .extend(if self.version == 6 { &[0; 4][..] } else { &[1] });
        self.bytes
    }
}

/// Rounds in which three threads' events overlap in time. Gives the events in the file's order, and
/// how many were left out.
fn random_trace(version: u32, rng: &mut Rng) -> (Vec<u8>, Vec<Seen>, u64) {
    let mut trace = Trace::new(version);
    trace.describe(&[("n", &[9]), ("s", &[18]), ("a", &[19, 8])]);
    if version == 6 {
        let thread = |index| sized(&[index, 3, index]);
        trace.block(6, &[thread(1), thread(2), thread(3)].concat());
    }
    let (mut events, mut lost, mut sequences) = (Vec::new(), 0, [0u32; 3]);
    for round in 0..3 {
        let frame = rng.u32(..);
        trace.block(5, &words(&[1, 2, 0, 16, frame, 0, 5, 1]));
        if version == 6 {
            trace.block(
                8,
                &[
                    words(&[1, 1]),
                    vec![3],
                    vec![0; 16],
                    vec![0x81],
                    vec![1; 16],
                ]
                .concat(),
            );
        }
        for (thread, sequence) in (1..).zip(&mut sequences) {
            let (mut rows, mut time) = (Vec::new(), 0);
            for index in 0..rng.u64(..6) {
                let (gap, stack, activity, n) =
                    (rng.u32(..3), rng.u8(1..3), rng.u8(..2), rng.i32(..));
                let step = if index == 0 {
                    1000 * round + thread
                } else {
                    3 * rng.u64(1..50)
                };
                let payload = [words(&[n as u32]), utf16("é𝄞"), vec![2, 0, 1, 0, 2, 0]].concat();
                let (flags, skipped) = if index == 0 {
                    (0xdf, *sequence + gap)
                } else {
                    (0x9f, gap)
                };
                let writer = [
                    varint(skipped.into()),
                    vec![thread as u8, 0, thread as u8, stack],
                ];
                let labels = vec![activity; if version == 6 { 1 } else { 16 }];
                let rest = [varint(step), labels, vec![payload.len() as u8], payload];
                rows.extend([vec![flags, 1], writer.concat(), rest.concat()].concat());
                (time, lost, *sequence) = (time + step, lost + u64::from(gap), *sequence + gap + 1);
                events.push(Seen {
                    time: 100 * time,
                    thread,
                    activity,
                    stack: [frame.into(), 1 << 32 | 5][..2 * usize::from(stack - 1)].into(),
                    text: format!("77 P/E n={n} s=é𝄞 a=[1, 2]"),
                });
            }
            trace.rows(2, &rows);
        }
        // The first thread has lost two more by now.
        (sequences[0], lost) = (sequences[0] + 2, lost + 2);
        match version {
            6 => trace.block(
                4,
                &[words(&[0, 0, 0, 1]), vec![1, sequences[0] as u8]].concat(),
            ),
            _ => trace.block(4, &words(&[0, 0, 1, 1, 0, sequences[0]])),
        }
    }
    (trace.end(), events, lost)
}

/// Gives a few bytes at a time, and often none yet.
struct Trickle<'a>(&'a [u8], Rng);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.1.usize(..9).min(buffer.len()) {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            count => self.0.read(&mut buffer[..count]),
        }
    }
}

fn read_all(reader: &mut Reader<impl Read>) -> crate::Result<Vec<Seen>> {
    let mut events = Vec::new();
    loop {
        match reader.next_event() {
            Ok(Some(event)) => events.push(seen(&event)),
            Ok(None) => return Ok(events),
            Err(error) if error.would_block() => {}
            Err(error) => return Err(error),
        }
    }
}

fn read_in_order(source: impl Read) -> crate::Result<Vec<Seen>> {
    let (mut ordered, mut events) = (Ordered::new(Reader::new(source)), Vec::new());
    loop {
        match ordered.next_event() {
            Ok(Some(event)) => events.push(seen(&event)),
            Ok(None) => return Ok(events),
            Err(error) if error.would_block() => {}
            Err(error) => return Err(error),
        }
    }
}

/// `SONDE_SEEDS=FIRST..END` gives others.
fn seeds(usual: u64) -> impl Iterator<Item = (u32, Rng)> {
    let range = std::env::var("SONDE_SEEDS").ok().and_then(|text| {
        let (first, end) = text.split_once("..")?;
        Some(first.parse().ok()?..end.parse().ok()?)
    });
    (range.unwrap_or(0..usual)).map(|seed| (4 + (seed % 3) as u32, Rng::with_seed(seed)))
}

#[test]
fn gives_back_what_was_written_however_it_arrives() {
    for (version, mut rng) in seeds(60) {
        let (bytes, mut events, lost) = random_trace(version, &mut rng);
        let mut reader = Reader::new(Trickle(&bytes, rng.fork()));
        assert_eq!(read_all(&mut reader).unwrap(), events);
        assert_eq!((reader.lost(), reader.is_complete()), (lost, true));
        assert_eq!(reader.header().version, version);
        assert_eq!(reader.header().start_unix_ns, 1_709_251_201_500_000_000);
        events.sort();
        assert_eq!(read_in_order(Trickle(&bytes, rng)).unwrap(), events);
    }
}

#[test]
fn a_trace_that_is_cut_off_gives_its_whole_events_and_can_be_ended() {
    for (version, mut rng) in seeds(3) {
        let (bytes, events, _) = random_trace(version, &mut rng);
        let mut most = 0;
        for length in Trace::new(version).bytes.len()..bytes.len() {
            let mut reader = Reader::new(&bytes[..length]);
            let read = read_all(&mut reader).unwrap();
            assert!(events.starts_with(&read) && reader.is_cut_off());
            assert!((most..=most + 1).contains(&read.len()));
            most = read.len();

            let ended = [
                &bytes[..reader.whole_bytes() as usize],
                reader.header().end_mark(),
            ]
            .concat();
            let mut reader = Reader::new(&ended[..]);
            assert!(read.starts_with(&read_all(&mut reader).unwrap()) && reader.is_complete());
        }
        assert_eq!(most, events.len());
    }
}

#[test]
fn damage_gives_an_error_and_never_a_panic() {
    let (mut refused, mut read) = (0, 0);
    for (version, mut rng) in seeds(1500) {
        let (mut bytes, ..) = random_trace(version, &mut rng);
        for _ in 0..rng.usize(1..4) {
            // Most of what can go wrong is in the header and the types.
            let end = if rng.bool() {
                300.min(bytes.len())
            } else {
                bytes.len()
            };
            let at = rng.usize(..end);
            match rng.u8(..5) {
                0 => bytes[at] = rng.u8(..),
                1 => bytes[at] = rng.u8(..28),
                2 => bytes[at] ^= 1 << rng.u8(..8),
                3 => bytes[at..]
                    .iter_mut()
                    .take(rng.usize(..10))
                    .for_each(|it| *it = 0xff),
                _ => _ = bytes.splice(at..at, bytes[rng.usize(..=at)..at].to_vec()),
            }
        }
        let _ = Samples::read(&mut Reader::new(&bytes[..]), Wanted::default());
        match read_in_order(&bytes[..]) {
            Ok(_) => read += 1,
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 0 && read > 0);
}

fn only_event(fields: &[(&str, &[u8])], payload: &[u8]) -> crate::Result<String> {
    let mut trace = Trace::new(6);
    trace.describe(fields);
    trace.rows(2, &[&[0x81, 1, 0, payload.len() as u8], payload].concat());
    Ok(read_all(&mut Reader::new(&trace.end()[..]))?.remove(0).text)
}

#[test]
fn reads_headers_that_are_not_compressed() {
    for (version, activities, padding) in [(4, 32, 3), (6, 4, 0)] {
        let mut trace = Trace::new(version);
        trace.describe(&[("n", &[6])]);
        let row = |n: u32| {
            let start = words(&[0, 1, n, 0, 0, 0, 0, 0, 0, n, 0]);
            [
                start,
                vec![0; activities],
                words(&[1]),
                vec![n as u8; 1 + padding],
            ]
            .concat()
        };
        trace.block(2, &[vec![20], vec![0; 19], row(1), row(3)].concat());
        let bytes = trace.end();
        let mut reader = Reader::new(&bytes[..]);
        let last = read_all(&mut reader).unwrap().remove(1);
        assert_eq!(
            (last.time, &*last.text, reader.lost()),
            (300, "77 P/E n=3", 1)
        );
    }
}

#[test]
fn decodes_the_types_of_version_6() {
    let fields: [(&str, &[u8]); 5] = [
        ("signed", &[20]),
        ("fixed", &[22, 23, 3, 0]),
        ("near", &[24, 6]),
        ("far", &[25, 23]),
        ("inner", &[1, 1, 0, 3, 0, 1, b'x', 21]),
    ];
    let payload = b"\x05ab\0\x06\0\x02\0\x01\0\x01\0\x80\x01\x07\x08";
    let expected = "77 P/E signed=-3 fixed=ab near=[7, 8] far=a inner={x: 128}";
    assert_eq!(only_event(&fields, payload).unwrap(), expected);
    assert_eq!(
        only_event(&fields, &payload[..3]).unwrap(),
        "77 P/E signed=-3"
    );
}

#[test]
fn refuses_what_would_take_too_much() {
    let error = |bytes: &[u8]| read_all(&mut Reader::new(bytes)).unwrap_err().to_string();
    assert!(only_event(&[("deep", &[19; 5000])], &[]).is_err());
    // 65,535 to the fourth power of nothing.
    let empty = [&[22; 4][..], &[1, 0, 0], &[0xff; 8]].concat();
    assert_eq!(only_event(&[("vast", &empty)], &[]).unwrap(), "77 P/E");

    let mut huge = Trace::new(4).bytes;
    huge.extend([&[5, 5, 1][..], &words(&[2, 2, 1]), b"B\x06", &words(&[!0])].concat());
    assert!(error(&huge).contains("larger than 16 MiB"));
    assert!(error(b"Nettrace\0\0\0\0\x07\0\0\0\0\0\0\0").contains("version 7"));
    assert!(error(b"").contains("ends before its header"));
}

#[test]
fn appended_events_follow_the_others() {
    let (bytes, events, lost) = random_trace(4, &mut Rng::with_seed(1));
    let whole = &bytes[..bytes.len() - 1];
    let mut appender = Appender::new(whole.len() as u64, 9000, 1);
    let mut reader = Reader::new(whole);
    while let Some(event) = reader.next_event().unwrap() {
        appender.add(&event);
    }
    let longer = [whole, &appender.finish(), &[1]].concat();
    let mut reader = Reader::new(&longer[..]);
    let read = read_all(&mut reader).unwrap();
    assert_eq!((read.len(), reader.lost()), (2 * events.len(), lost));
    assert_eq!(read.last().unwrap().text, "77 P/9");
}

#[test]
fn names_the_samples_of_a_whole_machine() {
    let mut trace = Trace::new(6);
    let types = [
        ("System", "ExistingProcess"),
        ("System", "ProcessSymbol"),
        ("Events", "cpu"),
    ];
    for (id, (provider, name)) in (1..).zip(types) {
        let row = [
            vec![id],
            utf8(&format!("Universal.{provider}")),
            vec![id],
            utf8(name),
            vec![0; 4],
        ];
        trace.block(3, &[sized(&[]), sized(&row.concat())].concat());
    }
    trace.block(6, &sized(&[0, 2, 5, 3, 6]));
    trace.block(5, &words(&[1, 1, 8, 0x20, 0]));
    let row = |id, payload: &[u8]| [&[0x89, id, 1, 0, payload.len() as u8], payload].concat();
    let rows = [
        row(3, &[1]),
        row(3, &[1]),
        row(1, b"\x05\x02\0sh"),
        row(2, b"\0\0\x10\x20\x04\0main"),
    ];
    trace.rows(2, &rows.concat());
    let samples = Samples::read(&mut Reader::new(&trace.end()[..]), Wanted::default()).unwrap();
    let frames = samples.nodes.iter().flat_map(|node| samples.frame(node));
    let expected = r#"[Label("sh"), Native { module: "", name: "main" }]"#;
    assert_eq!(format!("{:?}", Vec::from_iter(frames)), expected);
    assert!(matches!(samples.runs[..], [run] if run.weight == 2 && run.thread == 6));
}
