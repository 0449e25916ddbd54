//! Tells running from waiting in the runtime's samples, which are of every thread.
//!
//! A sample says only whether its thread was in managed code. Outside it, the thread may sleep or
//! run native code; inside, it may wait for a CPU. So the threads' CPU times are read as they run,
//! and each thread has a balance: the time that it has used, less the time that its samples were
//! given. A managed sample is given its time unless the balance is far overdrawn, and any other
//! only what piles up beyond a margin. The totals then follow the kernel's, and a thread that
//! alternates faster than the readings still has its time put in the right place.

use std::collections::VecDeque;
use std::fs;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use foldhash::HashMap;

use super::threads;
use crate::clock;

const PERIOD: Duration = Duration::from_millis(10);
/// Reading takes at most one part in this many of a CPU, however many threads there are.
const THRIFT: u32 = 20;
/// How far the balance may stray, in nanoseconds. The kernel counts a running thread's time at
/// each tick.
const MARGIN: i64 = 6_000_000;
/// What a thread's first sample stands for: the sampler's period.
const FIRST_SAMPLE: u64 = 1_000_000;
/// Readings that wait for their samples. The reader pauses when there are more.
const MOST_READINGS: usize = 4096;

/// When it was taken, and the nanoseconds that each thread had used.
type Reading = (u64, HashMap<u32, u64>);

#[derive(Default)]
pub struct CpuTimes {
    /// Without it, managed code counts as running and all else as waiting.
    source: Option<Receiver<Reading>>,
    /// The last reading before the current sample, and those after it.
    readings: VecDeque<Reading>,
    accounts: HashMap<u32, Account>,
}

#[derive(Default)]
struct Account {
    last_sample: Option<u64>,
    used: Option<u64>,
    balance: i64,
}

impl CpuTimes {
    /// Reads until this is dropped.
    pub fn watch(pid: u32) -> Self {
        let (sender, source) = mpsc::sync_channel(MOST_READINGS);
        let read_all = move || {
            loop {
                let spent = clock::spent();
                let times = threads::list(pid).filter_map(|tid| Some((tid, used(pid, tid)?)));
                if sender.send((clock::now(), times.collect())).is_err() {
                    return;
                }
                std::thread::sleep(PERIOD.max((clock::spent() - spent) * THRIFT));
            }
        };
        let reader = std::thread::Builder::new().spawn(read_all);
        Self {
            source: reader.is_ok().then_some(source),
            ..Self::default()
        }
    }

    /// How long the thread ran and how long it waited, since its last sample.
    pub fn divide(&mut self, tid: u32, time: u64, is_managed: bool) -> [u64; 2] {
        let used = self.used_by(tid, time);
        self.accounts
            .entry(tid)
            .or_default()
            .divide(time, used, is_managed)
    }

    fn used_by(&mut self, tid: u32, time: u64) -> Option<u64> {
        while self.readings.back().is_none_or(|(at, _)| *at < time)
            && let Ok(reading) = self.source.as_ref()?.try_recv()
        {
            if self.accounts.len() > 2 * reading.1.len() {
                self.accounts.retain(|tid, _| reading.1.contains_key(tid));
            }
            self.readings.push_back(reading);
            if self.readings.len() > 2 {
                self.readings.pop_front();
            }
        }
        let at = |(at, times): &Reading| Some((*at, *times.get(&tid)?));
        let ((start, before), (end, after)) =
            (at(self.readings.front()?)?, at(self.readings.back()?)?);
        let share = time.checked_sub(start)? as f64 / end.checked_sub(start)? as f64;
        (time <= end).then(|| before + (after.saturating_sub(before) as f64 * share) as u64)
    }
}

impl Account {
    fn divide(&mut self, time: u64, used: Option<u64>, is_managed: bool) -> [u64; 2] {
        let last = self.last_sample.replace(time);
        let length = last.map_or(FIRST_SAMPLE, |last| time.saturating_sub(last));
        let gain = used.zip(std::mem::replace(&mut self.used, used));
        let running = match gain.map(|(now, before)| now.saturating_sub(before)) {
            None if is_managed => length,
            None => 0,
            Some(gain) => {
                self.balance += gain as i64;
                let spare = match is_managed {
                    true => self.balance + MARGIN,
                    false if gain > 0 => self.balance - MARGIN,
                    false => 0,
                };
                let running = (spare.max(0) as u64).min(length);
                self.balance -= running as i64;
                running
            }
        };
        [running, length - running]
    }
}

fn used(pid: u32, tid: u32) -> Option<u64> {
    let read = |file| fs::read(format!("/proc/{pid}/task/{tid}/{file}")).ok();
    let number = |word: &[u8]| str::from_utf8(word).ok()?.parse::<u64>().ok();
    if let Some(exact) = read("schedstat") {
        return number(exact.split(|&byte| byte == b' ').next()?);
    }
    let stat = read("stat")?;
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let ticks = after_name.split(|&byte| byte == b' ').skip(12).take(2);
    let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
    Some(ticks.map(number).sum::<Option<u64>>()? * tick)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Milliseconds given to managed and to other samples, of 1,000 taken one a millisecond.
    fn shares(is_managed: impl Fn(u64) -> bool, used: impl Fn(u64) -> u64) -> [u64; 2] {
        let (mut account, mut totals) = (Account::default(), [0; 2]);
        for ms in 0..1000 {
            let [running, _] = account.divide(ms * 1_000_000, Some(used(ms)), is_managed(ms));
            totals[usize::from(!is_managed(ms))] += running;
        }
        totals.map(|total| (total + 10_000_000) / 20_000_000 * 20)
    }

    #[test]
    fn time_goes_where_it_was_used() {
        let (all, half) = (|ms| ms * 1_000_000, |ms| ms * 500_000);
        assert_eq!(shares(|_| true, all), [1000, 0], "spinning");
        assert_eq!(shares(|_| false, |_| 7), [0, 0], "asleep");
        assert_eq!(shares(|_| false, all), [0, 1000], "in native code");
        assert_eq!(shares(|_| true, half), [500, 0], "sharing a CPU");
        assert_eq!(shares(|ms| ms % 4 < 2, half), [500, 0], "alternating");
    }
}
