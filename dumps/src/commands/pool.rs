//! The thread pool and its queues.

use std::rc::Rc;

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::output::{Hex, Output, Subject, grouped, row};
use crate::runtime::pool::Pool;
use crate::session::Context;

/// Show the thread pool's workers, limits and backlog
#[derive(Args)]
pub struct ThreadPool {}

#[derive(Serialize)]
struct PoolRow {
    #[serde(flatten)]
    pool: Option<Pool>,
    queued: usize,
}

row!(PoolRow, |it, f| {
    let Some(pool) = &it.pool else {
        return writeln!(f, "The thread pool has not been used.");
    };
    writeln!(f, "CPU utilization:  {}%", pool.cpu_percent)?;
    let lines = [
        ("Workers Total:", pool.workers),
        ("Workers Running:", pool.running),
        ("Workers Idle:", pool.workers - pool.running),
        ("Worker Goal:", pool.goal),
        ("Worker Min Limit:", pool.minimum),
        ("Worker Max Limit:", pool.maximum),
        ("Queued Items:", it.queued as i64),
    ];
    lines
        .iter()
        .try_for_each(|(name, count)| writeln!(f, "{name:18}{count}"))
});

impl ThreadPool {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let (pool, queued) = (runtime.pool()?, runtime.queued()?.len());
        output.single("pool", &PoolRow { pool, queued })
    }
}

/// List the work that waits in the thread pool's queues
#[derive(Args)]
pub struct Queue {
    /// Only the count of each kind of work
    #[arg(long)]
    stat: bool,
}

#[derive(Serialize)]
struct Item {
    address: Hex,
    queue: &'static str,
    work: Rc<str>,
}

row!(
    Item,
    |it, f| writeln!(f, "{} {:6} {}", it.address, it.queue, it.work),
    Subject::object(it.address)
);

#[derive(Serialize)]
pub struct Work {
    pub count: usize,
    pub work: Rc<str>,
}

row!(Work, |it, f| writeln!(
    f,
    "{:>9} {}",
    grouped(it.count as u64),
    it.work
));

impl Work {
    /// The most frequent first.
    pub fn tally(all: impl Iterator<Item = Rc<str>>) -> Vec<Self> {
        let mut counts = std::collections::BTreeMap::new();
        all.for_each(|work| *counts.entry(work).or_default() += 1);
        let mut rows: Vec<_> = counts
            .into_iter()
            .map(|(work, count)| Self { count, work })
            .collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.count));
        rows
    }
}

impl Queue {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let queued = runtime.queued()?;
        let items = queued.iter().map(|it| Item {
            address: Hex(it.item.address),
            queue: if it.is_local { "local" } else { "global" },
            work: runtime.describe_work(&it.item),
        });
        let items: Vec<_> = items.collect();
        if !self.stat {
            output.list("items", "Address      Queue  Work")?;
            items.iter().try_for_each(|item| output.row(item))?;
        }
        output.list("statistics", "    Count Work")?;
        let tally = Work::tally(items.into_iter().map(|item| item.work));
        tally.iter().try_for_each(|work| output.row(work))
    }
}
