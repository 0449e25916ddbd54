//! Traces that are written from a known list of events, in each version.

use sonde_fuzz::Rng;

use super::MAGIC;
use super::writer::{varint, write_object};

pub const PID: u32 = 77;

/// What a test wrote, and what a reader should give back.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seen {
    pub time: u64,
    pub thread: u64,
    pub activity: u8,
    pub stack: Vec<u64>,
    pub text: String,
}

pub fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|it| it.to_le_bytes()).collect()
}

pub fn utf16(text: &str) -> Vec<u8> {
    (text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes)).collect()
}

pub fn utf8(text: &str) -> Vec<u8> {
    [varint(text.len() as u64), text.into()].concat()
}

pub fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_le_bytes(), bytes].concat()
}

pub struct Trace {
    pub version: u32,
    pub bytes: Vec<u8>,
}

impl Trace {
    /// It starts at 2024-03-01 00:00:01.5, with ticks of 100 ns.
    pub fn new(version: u32) -> Self {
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

    pub fn block(&mut self, kind: u32, body: &[u8]) {
        if self.version == 6 {
            self.bytes
                .extend([&words(&[kind << 24 | body.len() as u32]), body].concat());
        } else {
            let name = ["EventBlock", "MetadataBlock", "SPBlock", "StackBlock"][kind as usize - 2];
            write_object(&mut self.bytes, 0, name, body);
        }
    }

    /// With compressed headers.
    pub fn rows(&mut self, kind: u32, rows: &[u8]) {
        self.block(kind, &[&[20, 0, 1, 0][..], &[0; 16], rows].concat());
    }

    /// Type 1 is `P/E`. Each field is a name and its type's codes.
    pub fn describe(&mut self, fields: &[(&str, &[u8])]) {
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

    pub fn end(mut self) -> Vec<u8> {
        self.bytes
            .extend(if self.version == 6 { &[0; 4][..] } else { &[1] });
        self.bytes
    }
}

/// Rounds in which three threads' events overlap in time. Gives the events in the file's order, and
/// how many were left out.
pub fn random_trace(version: u32, rng: &mut Rng) -> (Vec<u8>, Vec<Seen>, u64) {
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
