//! One thread's time, as the looks at it account for it.

use super::PERIOD;
use super::caution::Caution;
use crate::procfs::{self, Blocked, Thread, Usage};
use crate::ptrace::{Paused, can_sleep, partial};
use crate::script::Probes;
use crate::sight::{Lookout, Sight};
use crate::stack::Stack;

/// How many short waits one sighting may stand for.
const MOST_PIECES: u64 = 1000;
/// How many samples may wait for a stack that is sure to be a running one.
const MOST_DEFERRED: u64 = 25;

pub struct Wait {
    pub place: Blocked,
    pub sight: Sight,
    pub span: (u64, u64),
    /// How many waits, of the length that the thread's had lately, fit in the span.
    pub pieces: u64,
}

#[derive(Default)]
pub struct Watched {
    pub thread: Thread,
    pub usage: Usage,
    pub cpu: u32,
    /// Nanoseconds on a CPU, and in a queue for one, that no stack has been given for yet.
    pub running: u64,
    pub queued: u64,
    /// At the last look.
    pub is_asleep: bool,
    pub wait: Option<Wait>,
    /// Nanoseconds neither on a CPU nor in a queue that no wait has been given. The scheduler's
    /// counters lag while a thread is runnable, so this can be too much, and later below zero.
    pub asleep: i64,
    pub caution: Caution,
    /// How often it had gone to sleep when it was last stopped, that stop included.
    pub sleeps: u32,
}

impl Watched {
    /// Gives the present wait, which has ended, its part of the sleep since the last look. If the
    /// thread sleeps again, the rest is the new wait's.
    pub fn extend_wait(&mut self, sleeps_again: bool, now: u64) {
        // The last look stood for several short waits, and the next will too.
        let Some(Wait {
            span, pieces: 1, ..
        }) = &mut self.wait
        else {
            return;
        };
        let part = self.asleep
            / if sleeps_again && self.asleep > 0 {
                2
            } else {
                1
            };
        let end = span.1.saturating_add_signed(part).clamp(span.0, now);
        self.asleep -= end.cast_signed() - span.1.cast_signed();
        span.1 = end;
    }

    /// The span of a wait that is seen for the first time.
    pub fn take_sleep(&mut self, now: u64) -> (u64, u64) {
        let length = self.asleep.max(0);
        self.asleep -= length;
        (now.saturating_sub(length.cast_unsigned()), now)
    }

    pub fn end_wait(&mut self, lookout: &Lookout, probes: &Probes) {
        let Some(wait) = self.wait.take().filter(|wait| wait.span.0 < wait.span.1) else {
            return;
        };
        let ((since, until), pieces) = (wait.span, wait.pieces.clamp(1, MOST_PIECES));
        let border = |piece| since + (until - since) * piece / pieces;
        for piece in 0..pieces {
            let span = (border(piece), border(piece + 1));
            lookout.report(probes, &self.thread, span, &wait.sight);
        }
    }

    /// Gives the stack to the time that has none yet.
    pub fn stopped(&mut self, paused: &Paused, stack: Stack, period: Option<u64>, probes: &Probes) {
        if paused.was_cut_short {
            probes.count_loss(partial::CUT_SHORT, 1);
            self.caution.saw_writing();
        }
        let is_overdue = period.is_some_and(|period| self.running >= MOST_DEFERRED * period);
        if !self.may_have_just_woken(paused) || is_overdue {
            let place = paused.call.map_or("", |_| "[kernel]");
            for _ in 0..self.take_samples(period) {
                probes.sample(&self.thread, crate::now(), self.cpu, &stack, place);
            }
        }
        self.report_queueing(stack, probes);
    }

    /// A thread that waits for a CPU after a sleep is runnable too, and its stack is the sleep's.
    fn may_have_just_woken(&mut self, paused: &Paused) -> bool {
        let tid = self.thread.tid;
        if !paused.call.is_some_and(can_sleep) {
            self.sleeps += 1;
            return false;
        }
        let sleeps = procfs::status_number(tid, "voluntary_ctxt_switches").unwrap_or(0);
        let has_slept = sleeps > std::mem::replace(&mut self.sleeps, sleeps) + 1;
        has_slept && Usage::read(tid).is_some_and(|now| now.turns > self.usage.turns)
    }

    pub fn finish(mut self, lookout: &Lookout, period: Option<u64>, probes: &Probes) {
        self.end_wait(lookout, probes);
        // Less is no more than the lag of the counters.
        if self.asleep > PERIOD.cast_signed() {
            let span = self.take_sleep(crate::now());
            lookout.report(probes, &self.thread, span, &Sight::missed());
        }
        let count = self.take_samples(period);
        probes.unsampled(&self.thread, count, "[unsampled]");
        self.report_queueing(Stack::default(), probes);
    }

    fn take_samples(&mut self, period: Option<u64>) -> u64 {
        let Some(period) = period else { return 0 };
        let count = self.running / period;
        self.running %= period;
        count
    }

    fn report_queueing(&mut self, stack: Stack, probes: &Probes) {
        let (queued, now) = (std::mem::take(&mut self.queued), crate::now());
        if queued > 0 {
            probes.wait(&self.thread, (now - queued, now), &Sight::preempted(stack));
        }
    }
}
