//! Times are nanoseconds on the monotonic clock. This turns them into what a script reads.

use rustix::time::{ClockId, clock_gettime};
use sonde_dsl::host::Host;
use sonde_dsl::ir::Input;
use sonde_dsl::types::Clock;
use sonde_host::Machine;

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn now() -> u64 {
    read(ClockId::Monotonic)
}

/// The CPU time that this thread has used.
pub fn spent() -> std::time::Duration {
    std::time::Duration::from_nanos(read(ClockId::ThreadCPUTime))
}

#[derive(Debug, Clone, Copy)]
pub struct Clocks {
    /// When tracing began.
    pub start: u64,
    /// How far the other clocks are ahead.
    boot: u64,
    tai: u64,
}

impl Clocks {
    pub fn of_machine() -> Self {
        let boot = read(ClockId::Boottime).saturating_sub(now());
        Self {
            start: now(),
            boot,
            tai: boot + Machine::default().tai_offset(),
        }
    }

    /// Of a machine whose wall clock read `unix_time` at `start`.
    pub fn of_recording(start: u64, unix_time: u64) -> Self {
        let tai_now = Self::of_machine().input(Input::Time(Clock::Tai), now());
        let leap = (tai_now + 500_000_000).saturating_sub(read(ClockId::Realtime));
        let tai = unix_time.wrapping_add(leap - leap % 1_000_000_000);
        Self {
            start,
            boot: 0,
            tai: tai.wrapping_sub(start),
        }
    }

    /// The inputs that are the same for every kind of event. 0 for any other.
    #[inline]
    pub fn input(&self, input: Input, time: u64) -> u64 {
        match input {
            Input::Time(Clock::Monotonic) => time,
            Input::Time(Clock::Boot) => time.wrapping_add(self.boot),
            Input::Time(Clock::Tai) => time.wrapping_add(self.tai),
            Input::StartTime => self.start.wrapping_add(self.boot),
            Input::Random => fastrand::u32(..).into(),
            _ => 0,
        }
    }
}
