//! Wall-clock time as text. The C library does the work, so `TZ` means what it does elsewhere.

#![allow(unsafe_code)]

use std::io::Write;
use std::time::{Duration, SystemTime};

use sonde_dsl::types::Clock;

/// Extra conversions for the fraction of a second: the letter, and how many digits.
pub type Fractions = &'static [(u8, u32)];

/// What `strftime()` adds to C's conversions.
pub const ALL_FRACTIONS: Fractions = &[(b'l', 3), (b'f', 6), (b'k', 9)];
/// In `time()`, `%l` and `%k` keep their meaning in C: the hour.
pub const MICROSECONDS: Fractions = &[(b'f', 6)];

/// No format that a script may hold gives more than this, short of absurd field widths.
const LONGEST: usize = 1 << 20;

#[derive(Default)]
pub struct Calendar {
    /// When the monotonic and boot clocks read zero. Taken once, so equal readings print alike.
    origins: [Option<Duration>; 2],
    leap_seconds: Option<Duration>,
    /// The last second that was broken down, since that takes a lock and a search.
    recent: Option<(u64, libc::tm)>,
    format: Vec<u8>,
}

pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn read(clock: libc::clockid_t) -> Duration {
    let mut reading = libc::timespec::default();
    // SAFETY: `reading` is a valid place for the result.
    unsafe { libc::clock_gettime(clock, &mut reading) };
    Duration::new(reading.tv_sec as u64, reading.tv_nsec as u32)
}

/// How far TAI is ahead of the wall clock.
fn leap_seconds() -> Duration {
    let ahead = |_| (read(libc::CLOCK_TAI) + Duration::from_millis(500)).saturating_sub(now());
    Duration::from_secs((0..3).map(ahead).max().unwrap_or_default().as_secs())
}

/// The wall-clock time at which `clock` read zero.
fn origin(clock: libc::clockid_t) -> Duration {
    let sample = |_| {
        let (before, reading) = (now(), read(clock));
        let gap = now().saturating_sub(before);
        (gap, (before + gap / 2).saturating_sub(reading))
    };
    // The quickest sample is the one that was least likely to be interrupted.
    (0..5).map(sample).min().unwrap_or_default().1
}

impl Calendar {
    /// For clocks that read zero at this time since the epoch, rather than this machine's.
    pub fn set_origin(&mut self, origin: Duration) {
        self.origins = [Some(origin); 2];
    }

    /// The time since the epoch at which `clock` read `nanoseconds`.
    pub fn wall_time(&mut self, clock: Clock, nanoseconds: u64) -> Duration {
        let (slot, id) = match clock {
            Clock::Monotonic => (0, libc::CLOCK_MONOTONIC),
            Clock::Boot => (1, libc::CLOCK_BOOTTIME),
            Clock::Tai => {
                let ahead = *self.leap_seconds.get_or_insert_with(leap_seconds);
                return Duration::from_nanos(nanoseconds).saturating_sub(ahead);
            }
        };
        *self.origins[slot].get_or_insert_with(|| origin(id)) + Duration::from_nanos(nanoseconds)
    }

    /// Appends `time` in the local zone.
    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        format: &[u8],
        fractions: Fractions,
        time: Duration,
    ) {
        let fields = match self.recent {
            Some((second, fields)) if second == time.as_secs() => fields,
            _ => break_down(time, libc::localtime_r),
        };
        self.recent = Some((time.as_secs(), fields));
        self.expand(format, fractions, time);
        strftime(out, &self.format, &fields);
    }

    pub fn write_utc(&mut self, out: &mut Vec<u8>, format: &[u8], time: Duration) {
        self.expand(format, ALL_FRACTIONS, time);
        strftime(out, &self.format, &break_down(time, libc::gmtime_r));
    }

    /// Leaves in `self.format` a C format with the fractions filled in.
    fn expand(&mut self, format: &[u8], fractions: Fractions, time: Duration) {
        self.format.clear();
        // An empty result would look like a full buffer, so there is always this one byte.
        self.format.push(b' ');
        let mut bytes = format.iter().copied().take_while(|&byte| byte != 0);
        while let Some(byte) = bytes.next() {
            let letter = if byte == b'%' { bytes.next() } else { None };
            if let Some(&(_, digits)) = fractions.iter().find(|known| Some(known.0) == letter) {
                let fraction = time.subsec_nanos() / 10u32.pow(9 - digits);
                let _ = write!(self.format, "{fraction:00$}", digits as usize);
            } else {
                self.format.push(byte);
                self.format.extend(letter);
            }
        }
        self.format.push(0);
    }
}

type BreakDown = unsafe extern "C" fn(*const libc::time_t, *mut libc::tm) -> *mut libc::tm;

fn break_down(time: Duration, by: BreakDown) -> libc::tm {
    // SAFETY: all zeros is a valid `tm`, and both pointers are valid for the call.
    unsafe {
        let mut fields = std::mem::zeroed();
        by(&(time.as_secs() as libc::time_t), &mut fields);
        fields
    }
}

/// `format` ends in a zero byte, and starts with one byte of padding that is left out.
fn strftime(out: &mut Vec<u8>, format: &[u8], fields: &libc::tm) {
    assert_eq!(format.last(), Some(&0));
    let start = out.len();
    let mut room = 64 + format.len();
    let length = loop {
        out.resize(start + room, 0);
        let place = out[start..].as_mut_ptr().cast();
        // SAFETY: `place` has `room` bytes, `format` is terminated, and libc filled in `fields`.
        let length = unsafe { libc::strftime(place, room, format.as_ptr().cast(), fields) };
        if length > 0 || room > LONGEST {
            break length;
        }
        room *= 8;
    };
    out.truncate(start + length);
    if length > 0 {
        out.remove(start);
    }
}
