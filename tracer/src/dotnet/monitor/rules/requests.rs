//! Triggers on the requests that ASP.NET Core serves: so many, so many slow ones, or so many with
//! some status, within a time.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use regex_lite::Regex;
use sonde_dotnet::ipc::SessionConfig;
use sonde_dotnet::nettrace::{Event, Ordered, Reader, Value};

use super::Surroundings;
use crate::dotnet::monitor::artifact::trace;
use crate::dotnet::monitor::section::Section;
use crate::dotnet::stream::Stream;

const USUALLY_SLOW: Duration = Duration::from_secs(5);
const MOST_PENDING: usize = 1 << 16;
const LONGEST_ID: usize = 128;
/// How long after a request's end we may hear of it.
const DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Kind {
    Count,
    Duration,
    Status,
}

enum Condition {
    Any,
    SlowerThan(Duration),
    Status(Vec<RangeInclusive<u16>>),
}

pub struct Requests {
    condition: Condition,
    count: usize,
    window: Duration,
    included: Vec<Regex>,
    excluded: Vec<Regex>,
}

pub fn session() -> SessionConfig {
    SessionConfig {
        stacks: false,
        buffer_mb: 64,
        ..SessionConfig::new(vec![trace::requests()])
    }
}

impl Requests {
    pub fn read(
        kind: Kind,
        settings: &Section,
        window: Duration,
        around: &Surroundings<'_>,
    ) -> Result<Self> {
        let (condition, count_key) = match kind {
            Kind::Count => (Condition::Any, "RequestCount"),
            Kind::Duration => (
                Condition::SlowerThan(
                    settings
                        .duration("RequestDuration")?
                        .unwrap_or(USUALLY_SLOW),
                ),
                "RequestCount",
            ),
            Kind::Status => {
                let ranges = settings.values("StatusCodes").into_iter().map(|text| {
                    let (first, last) = text.split_once('-').unwrap_or((text, text));
                    let range = first
                        .trim()
                        .parse()
                        .ok()
                        .zip(last.trim().parse().ok())
                        .map(|it| it.0..=it.1);
                    range.with_context(|| {
                        format!("in {}, '{text}' is not as in 404 or 500-599", settings.path)
                    })
                });
                let ranges = ranges.collect::<Result<Vec<_>>>()?;
                ensure!(!ranges.is_empty(), settings.missing("StatusCodes"));
                (Condition::Status(ranges), "ResponseCount")
            }
        };
        let count = around.or_default(Some(settings), "Triggers", |it| {
            it.number(count_key, 1, 1_000_000)
        })?;
        let patterns = |name| {
            settings
                .values(name)
                .into_iter()
                .map(pattern)
                .collect::<Result<_>>()
        };
        Ok(Self {
            condition,
            count: count.with_context(|| settings.missing(count_key))?,
            window,
            included: patterns("IncludePaths")?,
            excluded: patterns("ExcludePaths")?,
        })
    }

    pub fn watch(&self, stream: Stream, has_fired: &AtomicBool) -> Result<()> {
        let mut events = Ordered::new(Reader::new(stream));
        let mut tally = Tally {
            trigger: self,
            times: VecDeque::new(),
            pending: HashMap::default(),
            swept_at: Instant::now(),
        };
        loop {
            match events.advance() {
                Ok(true) => _ = tally.observe(&events.current()),
                Ok(false) => return Ok(()),
                Err(error) if error.would_block() => events.flush(),
                Err(error) => return Err(error.into()),
            }
            tally.count_the_stuck();
            if tally.times.len() >= self.count {
                has_fired.store(true, Relaxed);
            }
        }
    }

    fn is_for(&self, path: &str) -> bool {
        let has = |patterns: &[Regex]| patterns.iter().any(|it| it.is_match(path));
        (self.included.is_empty() || has(&self.included)) && !has(&self.excluded)
    }
}

struct Tally<'a> {
    trigger: &'a Requests,
    /// When each request that counts was heard of.
    times: VecDeque<Instant>,
    /// The requests under way that do not count yet, by id.
    pending: HashMap<String, Instant>,
    swept_at: Instant,
}

impl Tally<'_> {
    fn observe(&mut self, event: &Event<'_>) -> Option<()> {
        let is_start = match &*event.ty.name {
            "Activity1Start" => true,
            "Activity1Stop" => false,
            _ => return None,
        };
        if !self.trigger.is_for(&argument(event, "Path")?) {
            return None;
        }
        let counts = match (&self.trigger.condition, is_start) {
            (Condition::Any, _) => is_start,
            (Condition::Status(_), true) => false,
            (Condition::Status(ranges), false) => {
                let status = argument(event, "StatusCode")?.parse().ok()?;
                ranges.iter().any(|range| range.contains(&status))
            }
            (Condition::SlowerThan(_), true) => {
                let id = argument(event, "ActivityId").filter(|id| id.len() <= LONGEST_ID)?;
                (self.pending.len() < MOST_PENDING)
                    .then(|| self.pending.insert(id, Instant::now()));
                false
            }
            (Condition::SlowerThan(limit), false) => {
                self.pending.remove(&argument(event, "ActivityId")?)?;
                let ticks: u64 = argument(event, "ActivityDuration")?.parse().ok()?;
                Duration::from_nanos(ticks.saturating_mul(100)) > *limit
            }
        };
        counts.then(|| self.add())
    }

    /// A request that hangs is slow before it ends.
    fn count_the_stuck(&mut self) {
        if let Condition::SlowerThan(limit) = self.trigger.condition
            && self.swept_at.elapsed() > DELAY
        {
            self.swept_at = Instant::now();
            let stuck = self
                .pending
                .extract_if(|_, since| since.elapsed() > limit + DELAY)
                .count();
            (0..stuck).for_each(|_| self.add());
        }
    }

    fn add(&mut self) {
        let is_spent = |at: &Instant| at.elapsed() > self.trigger.window;
        while self.times.front().is_some_and(is_spent) || self.times.len() >= self.trigger.count {
            self.times.pop_front();
        }
        self.times.push_back(Instant::now());
    }
}

fn argument(event: &Event<'_>, name: &str) -> Option<String> {
    let Value::Array(mut pairs) = event.value("Arguments")? else {
        return None;
    };
    let pair = pairs.find(|pair| {
        pair.field("Key")
            .and_then(Value::as_text)
            .is_some_and(|key| key == name)
    })?;
    Some(pair.field("Value")?.to_string())
}

/// `*` is any part of a segment, and `**/` any number of segments.
fn pattern(glob: &str) -> Result<Regex> {
    let escaped = regex_lite::escape(glob.trim_start_matches('/'));
    let steps = [
        (r"\*\*/", "(?:.{0,}/)?"),
        (r"\*\*", ".{0,}"),
        (r"\*", "[^/]*"),
    ];
    let body = steps
        .into_iter()
        .fold(escaped, |text, (from, to)| text.replace(from, to));
    Regex::new(&format!("(?is)^/?{body}$"))
        .with_context(|| format!("the pattern '{glob}' is too long"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn globs_match_paths() {
        let fits = |glob, path| super::pattern(glob).unwrap().is_match(path);
        assert!(
            fits("**/*.js", "/a.js") && fits("**/*.js", "/a/b/c.JS") && !fits("**/*.js", "/a.js/b")
        );
        assert!(fits("/img/**/*", "/img/a/b") && !fits("/img/**/*", "/imgs/a"));
        assert!(fits("/a/*", "/a/b") && !fits("/a/*", "/a/b/c") && !fits("/a.b", "/axb"));
    }
}
