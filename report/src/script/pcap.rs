//! Packet capture files, for `skboutput`.

use std::io::{self, Write};
use std::time::Duration;

const MAGIC: u32 = 0xa1b2_c3d4;
const VERSION: [u16; 2] = [2, 4];
const LONGEST_PACKET: u32 = 65_535;
/// Packets start at their IP header.
const LINKTYPE_RAW: u32 = 101;

pub struct PcapWriter<W>(W);

impl<W: Write> PcapWriter<W> {
    pub fn new(mut file: W) -> io::Result<Self> {
        file.write_all(&MAGIC.to_ne_bytes())?;
        file.write_all(VERSION.map(u16::to_ne_bytes).as_flattened())?;
        let rest = [0, 0, LONGEST_PACKET, LINKTYPE_RAW];
        file.write_all(rest.map(u32::to_ne_bytes).as_flattened())?;
        Ok(Self(file))
    }

    /// `time` counts from the epoch. `bytes` is the start of a packet of `length` bytes.
    pub fn packet(&mut self, time: Duration, length: u32, bytes: &[u8]) -> io::Result<()> {
        let kept = bytes.len().min(LONGEST_PACKET as usize) as u32;
        let seconds = time.as_secs() as u32;
        let header = [seconds, time.subsec_micros(), kept, length.max(kept)];
        (self.0).write_all(header.map(u32::to_ne_bytes).as_flattened())?;
        self.0.write_all(&bytes[..kept as usize])
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
