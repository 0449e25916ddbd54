//! `diagnose`: the usual causes of a hang or a leak, each with its evidence.

mod activity;
mod blocking;
mod growth;
mod locks;
mod shared_stack;

use std::fmt::Display;
use std::hash::Hash;

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use self::shared_stack::{SharedStack, list_of, mark_repeats, stacks};
use crate::commands::exceptions::ExceptionRow;
use crate::commands::retainers::Retainer;
use crate::output::{Output, counted, joined, row};
use crate::runtime::Runtime;
use crate::runtime::names::one_line;
use crate::runtime::threads::Thread;
use crate::session::Context;

/// Text shows this many threads of a group, and this many frames of a stack.
const LISTED: usize = 8;
const FRAMES: usize = 24;
/// Of the live heap, for any retainer but the largest.
const LEAST_PERCENT: f64 = 5.0;

/// Look for deadlocks, blocked locks, starvation, sync-over-async and leaks
#[derive(Args)]
pub struct Diagnose {}

#[derive(Serialize, Clone, Copy)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Crash,
    Deadlock,
    LockOwnerInIo,
    LockOwnerBlocked,
    LockAbandoned,
    ThreadPoolStarvation,
    SyncOverAsync,
    FinalizerBlocked,
    DynamicAssemblies,
}

#[derive(Serialize)]
struct Finding {
    kind: Kind,
    summary: String,
    details: Vec<String>,
    stacks: Vec<SharedStack>,
}

row!(Finding, |it, f| {
    writeln!(f, "== {}", it.summary)?;
    it.details
        .iter()
        .try_for_each(|line| writeln!(f, "  {line}"))?;
    (it.stacks.iter().take(LISTED)).try_for_each(|stack| write!(f, "\n{stack}"))?;
    if it.stacks.len() > LISTED {
        writeln!(
            f,
            "\n  ... {}",
            counted(it.stacks.len() - LISTED, "more stack")
        )?;
    }
    writeln!(f)
});

fn some_of(all: &[impl Display]) -> String {
    let more = (all.len() > LISTED).then(|| format!(" and {} more", all.len() - LISTED));
    joined(all.iter().take(LISTED), ", ") + &more.unwrap_or_default()
}

/// The groups are in the order of their first threads.
fn grouped_by<'a, K: Hash + Eq>(
    threads: &[&'a Thread],
    key: impl Fn(&Thread) -> K,
) -> Vec<Vec<&'a Thread>> {
    let (mut groups, mut places) = (Vec::new(), foldhash::HashMap::default());
    for &thread in threads {
        let place = *places.entry(key(thread)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(thread);
    }
    groups
}

impl Diagnose {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let has_heap = runtime.whole_heap().map_err(|error| {
            runtime.warn(format!("locks, tasks and memory were not checked: {error}"));
        });
        let mut findings = Vec::from_iter(crash(runtime));
        if has_heap.is_ok() {
            findings.extend(locks::findings(runtime)?);
            findings.extend(blocking::findings(runtime)?);
            findings.extend(growth::finding(runtime));
        }
        let shown = findings
            .iter_mut()
            .flat_map(|it| it.stacks.iter_mut().take(LISTED));
        mark_repeats(shown);
        output.list("findings", "")?;
        findings.iter().try_for_each(|it| output.row(it))?;
        if has_heap.is_ok() {
            if findings.is_empty() {
                output.note("No deadlock, blocked lock, starvation, sync-over-async wait or pile of dynamic assemblies.\n")?;
            }
            let largest = Retainer::largest(runtime, 3)?;
            output.note("== The largest retainers")?;
            output.list("retainers", "")?;
            let large = largest
                .iter()
                .skip(1)
                .filter(|it| it.percent >= LEAST_PERCENT);
            (largest.first().into_iter().chain(large)).try_for_each(|it| output.row(it))?;
        }
        Ok(())
    }
}

fn crash(runtime: &Runtime) -> Option<Finding> {
    let mut natives = runtime.dump.core.threads.iter().enumerate();
    let (number, native) = natives.find(|(_, it)| it.has_crashed())?;
    let thread = runtime.thread(number).ok();
    let thrown = thread.and_then(|thread| runtime.thrown(thread));
    let chain = thrown
        .map(|it| ExceptionRow::chain(runtime, it))
        .unwrap_or_default();
    let mut details = Vec::new();
    for (place, exception) in chain.iter().enumerate() {
        let message = one_line(exception.message.as_deref().unwrap_or_default());
        let lead = if place == 0 {
            "Its last exception is"
        } else {
            "caused by"
        };
        details.push(format!("{lead} {}: {message}", exception.object.title()));
        details.extend(
            exception
                .frames
                .iter()
                .take(FRAMES)
                .map(|it| format!("  at {}", it.call())),
        );
    }
    Some(Finding {
        kind: Kind::Crash,
        summary: format!("Crash: thread {number} got signal {}", native.signal),
        details,
        stacks: stacks(runtime, thread.as_slice()),
    })
}
