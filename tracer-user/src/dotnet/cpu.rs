//! Tells running from waiting in the runtime's samples, which are of every thread.
//!
//! The threads' CPU times are read as they run, and each thread has a balance: the time that it has
//! used, less the time that its samples were given. A sample at a place where threads wait is given
//! only what piles up beyond a margin, and any other is given its time unless the balance is far
//! overdrawn. The totals then follow the kernel's, and a thread that alternates faster than the
//! readings still has its time put in the right place.
//!
//! A sample's own type is no guide to the place: from .NET 9 on, nearly all say "external".

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use foldhash::HashMap;
use sonde_dotnet::nettrace::Event;
use sonde_procfs::Usage;

use super::names::Code;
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
const MOST_PLACES: usize = 1 << 16;

/// When it was taken, and the nanoseconds that each thread had used.
type Reading = (u64, HashMap<u32, u64>);

#[derive(Default)]
pub struct CpuTimes {
    /// Without it, the place alone decides.
    source: Option<(u32, Receiver<Reading>)>,
    /// The last reading before the current sample, and those after it.
    readings: VecDeque<Reading>,
    accounts: HashMap<u32, Account>,
    /// By the address of a stack's innermost frame.
    places: HashMap<u64, Place>,
}

struct Place {
    /// Its method is known to block.
    blocks: bool,
    samples: u64,
    /// Those from times in which their thread used no CPU.
    idle_samples: u64,
}

/// Whether a sample that ends in this method is most likely a wait. Calls of native code can have
/// no name.
fn blocks(name: Option<&str>) -> bool {
    let Some((class, method)) = name.and_then(|name| name.rsplit_once('.')) else {
        return true;
    };
    let has = |words: &[&str]| words.iter().any(|word| method.contains(word));
    match class {
        // An idle worker's wait is inlined here.
        _ if method == "WorkerThreadStart" => true,
        _ if class.starts_with("Interop") => has(&["Wait", "Read", "Receive", "Accept", "Poll"]),
        _ if class.starts_with("System.Threading") => has(&["Wait", "Sleep", "Join", "Enter"]),
        _ => false,
    }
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
                if sender.send(read(pid)).is_err() {
                    return;
                }
                std::thread::sleep(PERIOD.max((clock::spent() - spent) * THRIFT));
            }
        };
        let reader = std::thread::Builder::new().spawn(read_all);
        Self {
            source: reader.is_ok().then_some((pid, source)),
            ..Self::default()
        }
    }

    /// How long the thread ran and how long it waited, since its last sample.
    pub fn divide(&mut self, tid: u32, sample: &Event<'_>, code: &Code) -> [u64; 2] {
        let (used, leaf) = (self.used_by(tid, sample.time), sample.stack.first());
        if self.places.len() > MOST_PLACES {
            self.places.clear();
        }
        let place = self.places.entry(leaf.copied().unwrap_or(0));
        let place = place.or_insert_with(|| Place {
            blocks: blocks(
                leaf.and_then(|&it| code.symbol(it))
                    .as_ref()
                    .map(|it| &*it.name),
            ),
            samples: 0,
            idle_samples: 0,
        });
        let account = self.accounts.entry(tid).or_default();
        place.samples += 1;
        place.idle_samples += u64::from(used.is_some() && used == account.used);
        let waits = place.blocks || 3 * place.idle_samples > 2 * place.samples;
        account.divide(sample.time, used, !waits)
    }

    fn used_by(&mut self, tid: u32, time: u64) -> Option<u64> {
        let (pid, source) = self.source.as_ref()?;
        while let latest = self.readings.back().map_or(0, |(at, _)| *at)
            && latest < time
        {
            // The last samples of a batch are newer than the last reading.
            let reading = match source.try_recv() {
                Ok(reading) if reading.0 <= latest => continue,
                Ok(reading) => reading,
                Err(_) if time < clock::now() => read(*pid),
                Err(_) => return None,
            };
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
        Some(before + (after.saturating_sub(before) as f64 * share) as u64)
    }
}

impl Account {
    fn divide(&mut self, time: u64, used: Option<u64>, may_run: bool) -> [u64; 2] {
        let last = self.last_sample.replace(time);
        let length = last.map_or(FIRST_SAMPLE, |last| time.saturating_sub(last));
        let gain = used.zip(std::mem::replace(&mut self.used, used));
        let running = match gain.map(|(now, before)| now.saturating_sub(before)) {
            None if may_run => length,
            None => 0,
            Some(gain) => {
                self.balance += gain as i64;
                let spare = match may_run {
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

fn read(pid: u32) -> Reading {
    let tids = sonde_procfs::threads(pid).into_iter();
    let times = tids.filter_map(|tid| Some((tid, Usage::read(tid)?.running)));
    (clock::now(), times.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Milliseconds given to samples at places that run and that wait, of 1,000 taken one a millisecond.
    fn shares(may_run: impl Fn(u64) -> bool, used: impl Fn(u64) -> u64) -> [u64; 2] {
        let (mut account, mut totals) = (Account::default(), [0; 2]);
        for ms in 0..1000 {
            let [running, _] = account.divide(ms * 1_000_000, Some(used(ms)), may_run(ms));
            totals[usize::from(!may_run(ms))] += running;
        }
        totals.map(|total| (total + 10_000_000) / 20_000_000 * 20)
    }

    #[test]
    fn time_goes_where_it_was_used() {
        let (all, half) = (|ms| ms * 1_000_000, |ms| ms * 500_000);
        assert_eq!(shares(|_| true, all), [1000, 0], "spinning");
        assert_eq!(shares(|_| false, |_| 7), [0, 0], "asleep");
        assert_eq!(
            shares(|_| false, all),
            [0, 1000],
            "busy at a place that waits"
        );
        assert_eq!(shares(|_| true, half), [500, 0], "sharing a CPU");
        assert_eq!(shares(|ms| ms % 4 < 2, half), [500, 0], "alternating");
    }
}
