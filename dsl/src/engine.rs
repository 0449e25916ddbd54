//! What the run loop asks of an engine that holds a loaded [`crate::ir::Program`].

use std::os::fd::BorrowedFd;
use std::time::Duration;

use crate::ir::{AfterRead, Aggregation, Cause, EventId, MapId, ProbeId, SiteId};
use crate::record::Record;

/// A failure in words for the user.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct EngineError {
    pub message: String,
    /// The script text at fault.
    pub site: Option<SiteId>,
    /// What the user can do about it.
    pub remedy: Option<String>,
}

impl EngineError {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            site: None,
            remedy: None,
        }
    }

    pub fn at(mut self, site: SiteId) -> Self {
        self.site = Some(site);
        self
    }

    pub fn with_remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }
}

pub type Result<T> = std::result::Result<T, EngineError>;

/// One entry of a map.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    /// A [`Record`] of [`crate::ir::Map::key_shapes`], padded with zeros.
    pub key: Vec<u8>,
    pub cell: Cell,
}

/// A map's value, by its [`crate::ir::Storage`].
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
    /// A [`Record`], padded with zeros.
    Leaves(Vec<u8>),
    /// A count, sum, minimum or maximum.
    Word(u64),
    Mean {
        count: u64,
        total: u64,
    },
    /// The index and value of each bucket or maximum that is not zero, by index.
    Buckets(Vec<(u32, u64)>),
    Moments(Box<Moments>),
}

impl Cell {
    /// Adds another part of the same aggregation. Gives whether it could.
    pub fn add(&mut self, aggregation: Aggregation, other: &Cell) -> bool {
        match (self, other) {
            (Cell::Word(word), &Cell::Word(other)) => {
                *word = match aggregation {
                    Aggregation::Min { signed: true } => (*word as i64).min(other as i64) as u64,
                    Aggregation::Max { signed: true } => (*word as i64).max(other as i64) as u64,
                    Aggregation::Min { signed: false } => other.min(*word),
                    Aggregation::Max { signed: false } => other.max(*word),
                    _ => word.wrapping_add(other),
                };
            }
            (
                Cell::Mean { count, total },
                Cell::Mean {
                    count: n,
                    total: sum,
                },
            ) => {
                (*count, *total) = (*count + n, total.wrapping_add(*sum));
            }
            (Cell::Moments(moments), Cell::Moments(others)) => moments.merge(others),
            (Cell::Buckets(buckets), Cell::Buckets(others)) => {
                buckets.extend(others);
                buckets.sort_unstable();
                buckets.dedup_by(|&mut (index, value), kept| {
                    match aggregation {
                        _ if index != kept.0 => return false,
                        Aggregation::Maxima(_) => kept.1 = value,
                        _ => kept.1 += value,
                    }
                    true
                });
            }
            _ => return false,
        }
        true
    }
}

/// What a standard deviation is made from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moments {
    pub count: u64,
    pub total: i128,
    /// The sum of the squares. It may wrap and still give the right deviation.
    pub squares: u128,
}

impl Moments {
    pub fn of(number: i128) -> Self {
        Self {
            count: 1,
            total: number,
            squares: number.unsigned_abs().wrapping_pow(2),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.total = self.total.wrapping_add(other.total);
        self.squares = self.squares.wrapping_add(other.squares);
    }

    /// Of the whole population. Squares are moved to a whole number near the mean while they are
    /// still exact, so that large values with a small spread lose no digits.
    pub fn deviation(&self) -> f64 {
        let count = i128::from(self.count.max(1));
        let (centre, rest) = (self.total / count, self.total % count);
        let excess = centre.wrapping_mul(self.total.wrapping_add(rest));
        // Sums that were read in the middle of an update can be a little short.
        let spread = (self.squares as i128).wrapping_sub(excess) as f64;
        let offset = rest as f64 / count as f64;
        (spread / count as f64 - offset * offset).max(0.0).sqrt()
    }
}

/// How often something went wrong at one place, since tracing began.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fault {
    pub site: SiteId,
    pub cause: Cause,
    pub count: u64,
}

/// The outcome of [`Engine::fire`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fired {
    /// What the last run returned.
    pub result: u64,
    /// The time that all the runs took.
    pub elapsed: Duration,
}

pub trait Engine {
    /// Runs a probe whose kind [`crate::probe::ProbeKind::is_fired_by_tracer`], `repeat` times.
    /// An iterator runs over all its objects, or is pinned.
    fn fire(&mut self, probe: ProbeId, repeat: u32) -> Result<Fired>;

    /// Attaches every other probe. All start to fire at one instant. Returns the points that
    /// could not be attached, as warnings; by the `missing_probes` setting that is an error.
    fn attach(&mut self) -> Result<Vec<EngineError>>;

    /// No attached probe runs after this returns. Events already sent can still be read.
    fn detach(&mut self);

    /// Removes the watchpoint on `address`.
    fn unwatch(&mut self, address: u64);

    /// Sleeps until there may be events, one of `others` is readable, or `timeout` is over.
    fn wait(&mut self, others: &[BorrowedFd<'_>], timeout: Duration) -> Result<()>;

    /// The next event, if there is one now. Each thread's events come in the order it sent them.
    fn next_event(&mut self) -> Option<(EventId, Record<'_>)>;

    /// Makes every event that has been sent so far available to [`Engine::next_event`].
    fn catch_up(&mut self) {}

    /// One row for each key, in any order.
    fn read_map(&mut self, map: MapId, after: AfterRead) -> Result<Vec<Row>>;

    /// Adds an entry to [`crate::ir::CONTAINERS`], unless it has the key.
    fn supply(&mut self, _map: MapId, _key: u64, _value: Record<'_>) -> Result<()> {
        Ok(())
    }

    /// Lets the engine forget the stacks that no map holds, and the processes that they were in. The
    /// caller keeps no stack unnamed, and lets seconds pass between calls.
    fn forget_unused(&mut self) -> Result<()> {
        Ok(())
    }

    /// Every count that is not zero.
    fn faults(&mut self) -> Vec<Fault>;

    /// Whether the source of events has ended, as a file does.
    fn is_finished(&self) -> bool {
        false
    }

    /// What the user should hear of, since the last call.
    fn take_warnings(&mut self) -> Vec<EngineError> {
        Vec::new()
    }
}
