//! From perf's samples to the probes', and the CPU time for which it gave none.
//!
//! A sample has a copy of the stack, but an interpreter's frames are on its heap, and have changed
//! by the time that the sample is read. There a sample only says when to stop the thread.

use perf_event::Counter;

use super::record::Sample;
use super::{Followed, Perf};
use crate::procfs::{Blocked, Stat, Thread};
use crate::ptrace::{can_sleep, partial};
use crate::script::Probes;
use crate::sight::Sight;
use crate::stack::{Position, Stack};

/// How many samples may wait for a stop that finds their thread still at work.
const MOST_OWED: u64 = 25;

/// A thread that events were opened on. They count for its descendants too.
pub struct Root {
    pub thread: Thread,
    pub counters: Vec<Counter>,
    /// How many periods of CPU time have been accounted for.
    pub periods: u64,
}

impl Perf {
    pub(super) fn sample(
        &mut self,
        tid: u32,
        time: u64,
        sample: &Sample,
        probes: &Probes,
    ) -> Option<()> {
        self.roots[*self.events.get(&sample.event)?].periods += 1;
        let followed = self.threads.get_mut(&tid)?;
        followed.phase += 1;
        (followed.phase.is_multiple_of(self.oversampling)).then_some(())?;
        followed.owed += 1;
        followed.cpu = sample.cpu;
        let pid = followed.thread.pid;
        if let Some(pauser) = self.pauser.as_mut().filter(|_| !followed.is_spared)
            && self.lookout.taker.has_interpreter(pid, time)
        {
            if Stat::read(tid)?.state != 'R' {
                followed.is_spared = partial::must_not_be_stopped(&Blocked::read(tid)?);
                return None;
            }
            if pauser.request(pid, tid).is_ok() {
                self.collect_paused(probes);
                return Some(());
            }
        }
        let stack = sample.registers.map_or_else(Stack::default, |registers| {
            self.lookout.taker.stack(&Position {
                time,
                copy: (sample.sp, &sample.stack),
                ..Position::now(pid, tid, registers)
            })
        });
        self.pay(tid, time, stack, sample.is_in_kernel, probes)
    }

    pub(super) fn collect_paused(&mut self, probes: &Probes) {
        let (Some(pauser), mut taken) = (&mut self.pauser, Vec::new()) else {
            return;
        };
        pauser.collect(0, |paused| {
            let tid = paused.position.tid;
            if let Some(followed) = self.threads.get_mut(&tid).filter(|_| paused.was_cut_short) {
                probes.count_loss(partial::CUT_SHORT, 1);
                followed.is_spared = true;
            }
            let owed = self.threads.get(&tid).map_or(0, |followed| followed.owed);
            if owed >= MOST_OWED || !paused.call.is_some_and(can_sleep) {
                let stack = self.lookout.taker.stack(&paused.position);
                taken.push((tid, stack, paused.call.is_some()));
            }
        });
        for (tid, stack, is_in_kernel) in taken {
            self.pay(tid, crate::now(), stack, is_in_kernel, probes);
        }
    }

    /// Gives a stack to the thread's samples that have none yet.
    fn pay(
        &mut self,
        tid: u32,
        time: u64,
        stack: Stack,
        is_in_kernel: bool,
        probes: &Probes,
    ) -> Option<()> {
        let Followed {
            thread, owed, cpu, ..
        } = self.threads.get_mut(&tid)?;
        let (pid, place) = (thread.pid, if is_in_kernel { "[kernel]" } else { "" });
        for _ in 0..std::mem::take(owed) {
            probes.sample(thread, time, *cpu, &stack, place);
        }
        if self.request.locks {
            let sights = self
                .threads
                .values()
                .filter_map(|it| it.waits.sight_at(time));
            let mut held = sights.filter_map(|sight| sight.futex);
            if let Some(futex) = held.find(|futex| futex.holder == Some(tid)) {
                self.lookout.note_holder(pid, futex, &stack);
            }
        }
        let sight = Sight::preempted(stack);
        self.with_waits(tid, probes, |waits, report| waits.ran_at(sight, report))
    }

    /// The clocks run in the kernel too, where an ordinary user gets no samples.
    pub(super) fn audit(&mut self, probes: &Probes) {
        let read = |root: &mut Root| root.counters.iter_mut().flat_map(Counter::read).sum();
        let times: Vec<u64> = self.roots.iter_mut().map(read).collect();
        self.catch_up(probes);
        let place = match self.rings.sees_kernel {
            true => "[unsampled]",
            false => "[kernel or unsampled]",
        };
        for (root, time) in self.roots.iter_mut().zip(times) {
            let missing = (time / self.period).saturating_sub(root.periods) / self.oversampling;
            root.periods += missing * self.oversampling;
            probes.unsampled(&root.thread, missing, place);
        }
    }
}
