//! How soon the reader looks again at what processes have done.
//!
//! A prompt look finds a program's file before it is deleted, and an interpreter before its first
//! sample. But where processes start without pause, waking for each would cost ten times as much as
//! a slow profile's samples. So prompt looks are paid from a credit that time refills, as does
//! anything that a prompt look is for.

use std::time::{Duration, Instant};

use sonde_stacks::process::News;

/// Even with credit: a build's thousands of mappings a second must not each cost a context switch.
pub const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// In looks.
const MOST_CREDIT: f64 = 256.0;
/// Enough to see a program load its libraries.
const CREDIT_FOR_NOVELTY: f64 = 8.0;
/// A quarter of what one CPU's ring holds.
const MOST_REPORTS: f64 = 512.0;

pub struct Pace {
    longest: Duration,
    credit: f64,
    looked_at: Instant,
}

impl Pace {
    /// With only routine news, looks come `longest` apart.
    pub fn new(longest: Duration, now: Instant) -> Self {
        Self {
            longest: longest.max(SHORTEST_PAUSE),
            credit: MOST_CREDIT,
            looked_at: now,
        }
    }

    /// How long to leave further reports alone, after a look that found some.
    pub fn pause(&mut self, news: News, now: Instant) -> Duration {
        let elapsed = now - std::mem::replace(&mut self.looked_at, now);
        let earned = elapsed.div_duration_f64(self.longest);
        self.credit = (self.credit + earned).min(MOST_CREDIT) - 1.0;
        if news.is_novel {
            self.credit = self.credit.max(CREDIT_FOR_NOVELTY);
        }
        if self.credit >= 1.0 {
            return SHORTEST_PAUSE;
        }
        self.credit = self.credit.max(0.0);
        let until_full = elapsed.mul_f64(MOST_REPORTS / news.reports.max(1) as f64);
        until_full.clamp(SHORTEST_PAUSE, self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONGEST: Duration = Duration::from_millis(100);

    /// Returns the last of many pauses, with reports coming at a steady rate.
    fn settle(pace: &mut Pace, per_second: f64) -> Duration {
        (0..1000).fold(SHORTEST_PAUSE, |pause, _| {
            let pause = pause.max(Duration::from_secs_f64(1.0 / per_second));
            let news = News {
                reports: (pause.as_secs_f64() * per_second) as usize,
                is_novel: false,
            };
            pace.pause(news, pace.looked_at + pause)
        })
    }

    #[test]
    fn only_steady_routine_news_waits() {
        let mut pace = Pace::new(LONGEST, Instant::now());
        assert_eq!(settle(&mut pace, 5.0), SHORTEST_PAUSE);
        assert_eq!(settle(&mut pace, 2000.0), LONGEST);
        let novel = News {
            reports: 200,
            is_novel: true,
        };
        assert_eq!(pace.pause(novel, pace.looked_at + LONGEST), SHORTEST_PAUSE);
        assert_eq!(settle(&mut pace, 51_200.0).as_millis(), 10);
    }
}
