//! `syncblk`.

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::shown::Brief;
use super::stacks::Label;
use crate::output::{Hex, Output, joined, or_blank, row};
use crate::runtime::Runtime;
use crate::runtime::locks::{Lock, LockKind};
use crate::session::Context;

/// List the locks that are held, with their owners and waiters
///
/// These are monitors, thin ones too, and each Lock or ReaderWriterLockSlim that a thread waits for.
#[derive(Args)]
pub struct SyncBlocks {
    /// Only the sync block with this index
    index: Option<u32>,
    /// Also sync blocks that nobody holds
    #[arg(long)]
    all: bool,
}

#[derive(Serialize)]
pub struct LockRow {
    kind: LockKind,
    index: Option<u32>,
    sync_block: Option<Hex>,
    /// 1 for the owner and 2 for each waiter.
    monitor_held: Option<u32>,
    recursion: u32,
    is_held: bool,
    owners: Vec<Label>,
    waiters: Vec<Label>,
    object: Brief,
}

impl LockRow {
    pub const HEADING: &str = "Index SyncBlock    MonitorHeld Recursion Owner Waiters      Object";

    pub fn new(runtime: &Runtime, lock: &Lock) -> Self {
        Self {
            kind: lock.kind,
            index: lock.block.map(|it| it.0),
            sync_block: lock.block.map(|it| Hex(it.1.address)),
            monitor_held: lock.block.map(|it| it.1.held),
            recursion: lock.recursion,
            is_held: lock.is_held,
            owners: lock
                .owners
                .iter()
                .map(|it| Label::new(runtime, it))
                .collect(),
            waiters: lock
                .waiters
                .iter()
                .map(|it| Label::new(runtime, it))
                .collect(),
            object: Brief::at(runtime, lock.object),
        }
    }
}

row!(
    LockRow,
    |it, f| {
        let numbers = |threads: &[Label]| joined(threads.iter().filter_map(|it| it.thread), ",");
        let block = if it.kind == LockKind::Thin {
            "thin".into()
        } else {
            or_blank(it.sync_block)
        };
        let owner = if it.is_held && it.owners.is_empty() {
            "ended".into()
        } else {
            numbers(&it.owners)
        };
        let (index, held, waiters) = (
            or_blank(it.index),
            or_blank(it.monitor_held),
            numbers(&it.waiters),
        );
        writeln!(
            f,
            "{index:>5} {block:12} {held:>11} {:9} {owner:>5} {waiters:12} {}",
            it.recursion,
            it.object.title()
        )
    },
    it.object.subject()
);

impl SyncBlocks {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        runtime.whole_heap()?;
        let mut locks = runtime.locks()?;
        match self.index {
            Some(index) => locks.retain(|lock| lock.block.is_some_and(|it| it.0 == index)),
            None => {
                locks.retain(|lock| self.all || lock.is_held || !lock.waiters.is_empty());
                locks.extend(runtime.thin_locks()?);
            }
        }
        output.list("locks", LockRow::HEADING)?;
        locks
            .iter()
            .try_for_each(|lock| output.row(&LockRow::new(runtime, lock)))
    }
}
