//! Traces of known events are read back whole, in pieces, cut off and damaged.

use std::io::{self, Read};

use fastrand::Rng;

use super::specimens::*;
use super::*;
use crate::samples::{Samples, Wanted};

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
