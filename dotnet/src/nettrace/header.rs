//! What a trace says about itself.

use super::Cursor;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Header {
    /// Of the format. 0 until the header has been read.
    pub version: u32,
    /// As the process itself sees it. 0 in a trace of several processes.
    pub pid: u32,
    pub pointer_size: u8,
    pub processors: u32,
    /// When the trace began, on the clock of its events.
    pub start_time: u64,
    /// The same moment, in nanoseconds since 1970.
    pub start_unix_ns: u64,
    /// The nanoseconds between samples that the sampler aims for.
    pub sample_period: u64,
    ticks_per_second: u64,
}

const SECOND: u64 = 1_000_000_000;

impl Header {
    pub(super) fn parse(mut from: Cursor<'_>, version: u32) -> Option<Self> {
        let mut date = [0; 8];
        for part in &mut date {
            *part = from.u16()?.into();
        }
        let start = from.u64()?;
        let mut header = Self {
            version,
            start_unix_ns: unix_nanoseconds(date),
            ticks_per_second: from.u64().filter(|rate| *rate != 0)?,
            pointer_size: from.u32().filter(|size| matches!(size, 4 | 8))? as u8,
            ..Self::default()
        };
        header.start_time = header.nanoseconds(start);
        if version < 6 {
            header.pid = from.u32()?;
            header.processors = from.u32()?;
            header.sample_period = from.u32()?.into();
            return Some(header);
        }
        for _ in 0..from.u32()? {
            let (key, value) = (from.counted_utf8()?, from.counted_utf8()?);
            let number: u32 = value.to_string().parse().unwrap_or(0);
            match &*key.to_string() {
                "ProcessId" => header.pid = number,
                "HardwareThreadCount" => header.processors = number,
                "ExpectedCPUSamplingRate" => header.sample_period = number.into(),
                _ => {}
            }
        }
        Some(header)
    }

    #[inline]
    pub fn nanoseconds(&self, ticks: u64) -> u64 {
        match self.ticks_per_second {
            0 | SECOND => ticks,
            // Windows's clock, and worth sparing the division.
            10_000_000 => ticks.wrapping_mul(100),
            rate => (u128::from(ticks) * u128::from(SECOND) / u128::from(rate)) as u64,
        }
    }

    /// An event's time in nanoseconds since 1970.
    pub fn unix_time(&self, time: u64) -> u64 {
        (self.start_unix_ns).wrapping_add(time.wrapping_sub(self.start_time))
    }

    /// The bytes that end a trace of this version.
    pub fn end_mark(&self) -> &'static [u8] {
        if self.version < 6 { &[1] } else { &[0; 4] }
    }
}

fn unix_nanoseconds([year, month, _, day, hour, minute, second, milli]: [i64; 8]) -> u64 {
    // Years that start in March end with the leap day.
    let (year, month) = (year - i64::from(month < 3), (month + 9) % 12);
    let leap_days = year / 4 - year / 100 + year / 400;
    let days = 365 * year + leap_days + (153 * month + 2) / 5 + day - 719_469;
    let millis = (((days * 24 + hour) * 60 + minute) * 60 + second) * 1000 + milli;
    (millis.max(0) as u64).saturating_mul(1_000_000)
}
