//! One thread's waits: exact times from its context switches, and stacks from looks at it.
//!
//! The kernel gives an ordinary user no stack with a switch, and a short wait is over before it can
//! be looked at. Waits of about the same length are about as likely to be seen, so one that was
//! missed takes the stack of the last one of its class that was not.
//!
//! That fails on a crowded machine, where much of a wait is spent runnable, and /proc shows no stack.
//! A class in which that happens often lends its stack to no other wait.

use crate::sight::Sight;

/// A class spans a factor of four in length.
const CLASSES: usize = 32;
/// For being preempted, which has the stack of the thread's last sample.
const PREEMPTED: usize = CLASSES;
/// Waits are kept until their class has a stack, but not without end.
const MOST_MISSED: usize = 2048;
/// After that, they may take the stack of a class this far from theirs.
const FURTHEST_CLASS: usize = 2;

/// Nanoseconds for which a woken thread may wait for a CPU before the machine counts as crowded.
const LONGEST_QUEUEING: u64 = 1_000_000;
/// How many waits of a class must be seen to make up for one that was missed in a queue.
const SIGHTINGS_PER_DOUBT: u8 = 4;
const MOST_DOUBT: u8 = 32;
/// After this many sleeps, a sample no longer says where its thread is preempted.
const MOST_SLEEPS: u32 = 2;

/// A wait's start and end.
type Span = (u64, u64);
/// Takes each wait, with what was seen of it or of one like it. For one that nothing is known about,
/// the error says whether the thread was preempted.
pub type Report<'a> = &'a mut dyn FnMut(Span, Result<&Sight, bool>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Asleep,
    Preempted,
    /// It was runnable as tracing began, so it may have been running all along.
    Runnable,
    /// Its last switch may have been lost.
    Unknown,
}

#[derive(Default)]
pub struct Waits {
    /// The start and the cause of the present one.
    open: Option<(u64, Cause)>,
    /// The last look, with when it was made.
    seen: Option<(Span, Sight)>,
    /// By class. Most threads have few.
    examples: Vec<(usize, Sight)>,
    missed: Vec<(usize, Span)>,
    /// When the thread was first found runnable during the present wait.
    woken_by: Option<u64>,
    /// By class: it rises with each wait that was missed in a queue, and falls with each that was seen.
    /// A class lends its stack only at zero.
    doubts: [u8; CLASSES],
    sleeps_since_sample: u32,
}

impl Waits {
    pub fn begin(&mut self, time: u64, cause: Cause) {
        self.open = Some((time, cause));
        self.woken_by = None;
        self.sleeps_since_sample = self
            .sleeps_since_sample
            .saturating_add((cause == Cause::Asleep).into());
        self.seen.take_if(|((_, until), _)| *until < time);
    }

    /// Some of the thread's switches may have been lost. What is known so far is dropped, unless
    /// it is a wait that has been seen, which is likely a long one.
    pub fn doubt(&mut self, time: u64) {
        if self.seen.is_none() {
            self.open = Some((time, Cause::Unknown));
        }
    }

    pub fn needs_a_look(&self) -> bool {
        self.seen.is_none()
            && self
                .open
                .is_some_and(|(_, cause)| matches!(cause, Cause::Asleep | Cause::Unknown))
    }

    pub fn saw(&mut self, when: Span, sight: Sight) {
        self.seen = Some((when, sight));
    }

    pub fn saw_runnable(&mut self, time: u64) {
        self.woken_by.get_or_insert(time);
    }

    /// What the thread waits for now, if that was seen before `time`.
    pub fn sight_at(&self, time: u64) -> Option<&Sight> {
        let ((_, seen), sight) = self.seen.as_ref()?;
        (*seen <= time).then_some(sight)
    }

    pub fn ran_at(&mut self, sight: Sight, report: Report<'_>) {
        self.open = None;
        self.sleeps_since_sample = 0;
        self.learn(PREEMPTED, sight, report);
    }

    pub fn end(&mut self, time: u64, report: Report<'_>) {
        let Some((since, cause)) = self.open.take().filter(|&(since, _)| since < time) else {
            return;
        };
        let (span, class) = match cause {
            Cause::Preempted | Cause::Runnable => ((since, time), PREEMPTED),
            _ => ((since, time), (time - since).ilog2() as usize / 2),
        };
        // A later look saw a wait whose start has yet to be read.
        let is_of_this = |((start, _), _): &mut (Span, _)| *start <= time && class != PREEMPTED;
        if let Some((_, sight)) = self.seen.take_if(is_of_this) {
            self.doubts[class] = self.doubts[class].saturating_sub(1);
            self.learn(class, sight, report);
        } else if class == PREEMPTED {
            if self.sleeps_since_sample > MOST_SLEEPS {
                return report(span, Err(true));
            }
        } else {
            let has_queued = (self.woken_by).is_some_and(|woken| woken + LONGEST_QUEUEING < time);
            let doubt = &mut self.doubts[class];
            *doubt = (*doubt + SIGHTINGS_PER_DOUBT * u8::from(has_queued)).min(MOST_DOUBT);
            if *doubt > 0 {
                return report(span, Err(false));
            }
        }
        match self.example(class, 0) {
            Some(sight) => report(span, Ok(sight)),
            None => self.missed.push((class, span)),
        }
        if self.missed.len() >= MOST_MISSED {
            self.give_up(report);
        }
    }

    /// Reports all that is left, as the thread or the tracing ends.
    pub fn finish(&mut self, time: u64, report: Report<'_>) {
        self.open.take_if(|(_, cause)| match cause {
            Cause::Runnable => true,
            Cause::Unknown => self.seen.is_none(),
            _ => false,
        });
        self.end(time, report);
        self.give_up(report);
    }

    fn example(&self, class: usize, distance: usize) -> Option<&Sight> {
        let near = self
            .examples
            .iter()
            .map(|(own, sight)| (own.abs_diff(class), sight));
        let nearest = near.min_by_key(|&(own, _)| own);
        nearest
            .filter(|&(own, _)| own <= distance)
            .map(|(_, sight)| sight)
    }

    fn learn(&mut self, class: usize, sight: Sight, report: Report<'_>) {
        for (_, span) in self.missed.extract_if(.., |(own, _)| *own == class) {
            report(span, Ok(&sight));
        }
        self.examples.retain(|(own, _)| *own != class);
        self.examples.push((class, sight));
    }

    fn give_up(&mut self, report: Report<'_>) {
        /// From about a millisecond on, a wait is missed only by chance, and says nothing of others.
        const FIRST_LONG: usize = 10;
        for (class, span) in std::mem::take(&mut self.missed) {
            let distance = if class < FIRST_LONG {
                FURTHEST_CLASS
            } else {
                0
            };
            report(
                span,
                self.example(class, distance).ok_or(class == PREEMPTED),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_that_was_spent_in_a_queue_borrows_no_stack() {
        let (mut waits, mut known) = (Waits::default(), Vec::new());
        let mut report = |_: Span, sight: Result<&Sight, bool>| known.push(sight.is_ok());
        waits.begin(0, Cause::Asleep);
        waits.saw((10, 20), Sight::default());
        waits.end(5_000_000, &mut report);
        waits.begin(6_000_000, Cause::Asleep);
        waits.saw_runnable(7_000_000);
        waits.end(11_000_000, &mut report);
        for turn in 2..7 {
            let start = turn * 10_000_000;
            waits.begin(start, Cause::Asleep);
            if turn < 6 {
                waits.saw((start + 10, start + 20), Sight::default());
            }
            waits.end(start + 5_000_000, &mut report);
        }
        // The last was missed too, but by then the queue was the exception.
        assert_eq!(known, [true, false, true, true, true, true, true]);
    }

    /// Short and long waits take turns, and only some of each are seen.
    #[test]
    fn a_missed_wait_goes_to_a_stack_whose_waits_are_as_long() {
        let (mut waits, mut totals, mut time) = (Waits::default(), [0; 2], 1);
        let mut report = |(since, until): Span, sight: Result<&Sight, bool>| {
            totals[sight.unwrap().state as usize] += until - since;
        };
        for turn in 0..1000 {
            let state = turn % 2;
            waits.begin(time, Cause::Asleep);
            if turn % 37 == 36 {
                let sight = Sight {
                    state,
                    ..Sight::default()
                };
                waits.saw((time + 10, time + 20), sight);
            }
            time += [50_000, 900_000][state as usize];
            waits.end(time, &mut report);
            time += 1000;
        }
        waits.finish(time, &mut report);
        assert_eq!(totals, [500 * 50_000, 500 * 900_000]);
    }
}
