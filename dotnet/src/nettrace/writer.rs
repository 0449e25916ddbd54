//! Adding events to the end of a trace of version 4 or 5.

use super::Event;
use super::rows::has;

/// Above any id that a runtime gives to a type.
const FIRST_TYPE_ID: u32 = 1 << 24;
const BLOCK_BYTES: usize = 64 << 10;

/// Copies the runtime's own events, which need no description of their fields, from another trace.
/// They lose their stacks, and all get the same time and thread.
pub struct Appender {
    /// How long the trace is, without `bytes`.
    offset: u64,
    ticks: u64,
    thread: u64,
    sequence: u32,
    is_described: Vec<bool>,
    rows: Vec<u8>,
    bytes: Vec<u8>,
}

impl Appender {
    /// For a trace whose whole blocks take `offset` bytes, and whose last event is at `ticks`.
    pub fn new(offset: u64, ticks: u64, thread: u64) -> Self {
        Self {
            offset,
            ticks,
            thread,
            sequence: 0,
            is_described: Vec::new(),
            rows: Vec::new(),
            bytes: Vec::new(),
        }
    }

    pub fn add(&mut self, event: &Event<'_>) {
        let (ty, index) = (event.ty, event.ty.index);
        let id = FIRST_TYPE_ID + index as u32;
        (self.is_described).resize(self.is_described.len().max(index + 1), false);
        if !std::mem::replace(&mut self.is_described[index], true) {
            let provider = ty.provider.encode_utf16().chain([0]);
            let description = [
                &id.to_le_bytes()[..],
                &Vec::from_iter(provider.flat_map(u16::to_le_bytes)),
                &ty.id.to_le_bytes(),
                // An empty name.
                &[0; 2],
                &ty.keywords.to_le_bytes(),
                &ty.version.to_le_bytes(),
                &u32::from(ty.level).to_le_bytes(),
                // No fields.
                &[0; 4],
            ];
            let row = row(has::SIZE, &[self.ticks], &description.concat());
            self.block("MetadataBlock", &row);
        }
        let flags = has::TYPE | has::ORDER | has::SIZE;
        self.rows.extend(if self.rows.is_empty() {
            // The writer is no real thread, so that its numbers are a run of their own.
            let (sequence, writer, processor) = (self.sequence.into(), 0, 0);
            let numbers = [
                id.into(),
                sequence,
                writer,
                processor,
                self.thread,
                self.ticks,
            ];
            row(flags | has::WRITER | has::THREAD, &numbers, event.payload)
        } else {
            row(flags, &[id.into(), 0], event.payload)
        });
        self.sequence += 1;
        if self.rows.len() >= BLOCK_BYTES {
            self.end_block();
        }
    }

    /// The blocks to append.
    pub fn finish(mut self) -> Vec<u8> {
        self.end_block();
        self.bytes
    }

    fn end_block(&mut self) {
        let rows = std::mem::take(&mut self.rows);
        if !rows.is_empty() {
            self.block("EventBlock", &rows);
        }
    }

    fn block(&mut self, name: &str, rows: &[u8]) {
        let ticks = self.ticks.to_le_bytes();
        let body = [&[20, 0, 1, 0][..], &ticks, &ticks, rows].concat();
        write_object(&mut self.bytes, self.offset, name, &body);
    }
}

/// With a compressed header. Runtimes write no other kind, and PerfView misreads the other.
fn row(flags: u8, numbers: &[u64], payload: &[u8]) -> Vec<u8> {
    let numbers = numbers.iter().copied().chain([payload.len() as u64]);
    [
        &[flags],
        &Vec::from_iter(numbers.flat_map(varint))[..],
        payload,
    ]
    .concat()
}

pub(super) fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value > 0x7f {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

/// Adds a block to `out`, which starts at `offset` in the trace.
pub(super) fn write_object(out: &mut Vec<u8>, offset: u64, name: &str, body: &[u8]) {
    out.extend([5, 5, 1]);
    out.extend(
        [2, 2, name.len() as u32]
            .map(u32::to_le_bytes)
            .as_flattened(),
    );
    out.extend(name.bytes().chain([6]));
    out.extend((body.len() as u32).to_le_bytes());
    let padding = (offset + out.len() as u64).wrapping_neg() % 4;
    out.extend(&[0; 3][..padding as usize]);
    out.extend(body);
    out.push(6);
}
