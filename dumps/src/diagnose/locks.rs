//! Threads that wait for locks: in a circle, or behind an owner that is going nowhere.

use std::collections::VecDeque;

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::activity::Activity;
use super::{Finding, Kind, list_of, some_of, stacks};
use crate::commands::shown::Brief;
use crate::commands::stacks::Label;
use crate::output::counted;
use crate::runtime::Runtime;
use crate::runtime::locks::{Lock, LockKind};
use crate::runtime::threads::Thread;

/// Threads are known here by the addresses of their records.
struct Waits<'a> {
    runtime: &'a Runtime,
    awaited: HashMap<u64, &'a Lock<'a>>,
    held: HashMap<u64, Vec<&'a Lock<'a>>>,
}

pub fn findings(runtime: &Runtime) -> Result<Vec<Finding>> {
    let mut locks = runtime.locks()?;
    if locks.iter().all(|lock| lock.waiters.is_empty()) {
        return Ok(Vec::new());
    }
    locks.extend(runtime.thin_locks()?);
    let mut waits = Waits {
        runtime,
        awaited: HashMap::default(),
        held: HashMap::default(),
    };
    for lock in &locks {
        waits
            .awaited
            .extend(lock.waiters.iter().map(|it| (it.address, lock)));
        lock.owners
            .iter()
            .for_each(|it| waits.held.entry(it.address).or_default().push(lock));
    }
    let (mut findings, mut explained) = (Vec::new(), HashSet::default());
    for thread in runtime.threads() {
        if let Some(cycle) = (!explained.contains(&thread.address))
            .then(|| waits.cycle(thread))
            .flatten()
        {
            explained.extend(cycle.iter().map(|it| it.address));
            findings.push(waits.deadlock(&cycle));
        }
    }
    let contended = locks
        .iter()
        .filter(|lock| lock.is_held && !lock.waiters.is_empty());
    findings.extend(contended.filter_map(|lock| waits.stalled(lock)));
    Ok(findings)
}

impl<'a> Waits<'a> {
    fn name(&self, lock: &Lock) -> String {
        let thin = if lock.kind == LockKind::Thin {
            "the thin lock of "
        } else {
            ""
        };
        format!("{thin}{}", Brief::at(self.runtime, lock.object).title())
    }

    /// The shortest circle of waiting that has `start`. Each thread in it waits for the next.
    fn cycle(&self, start: &'a Thread) -> Option<Vec<&'a Thread>> {
        let mut before: HashMap<u64, &Thread> = HashMap::default();
        let mut queue = VecDeque::from([start]);
        while let Some(thread) = queue.pop_front() {
            let owners = self
                .awaited
                .get(&thread.address)
                .into_iter()
                .flat_map(|it| &it.owners);
            // A reader that asks to write waits for the other readers.
            for &owner in owners.filter(|it| it.address != thread.address) {
                if owner.address == start.address {
                    let back =
                        std::iter::successors(Some(thread), |it| before.get(&it.address).copied());
                    return Some(back.collect::<Vec<_>>().into_iter().rev().collect());
                }
                before.entry(owner.address).or_insert_with(|| {
                    queue.push_back(owner);
                    thread
                });
            }
        }
        None
    }

    /// The threads that wait for these, or for those that do.
    fn behind(&self, first: &[&'a Thread]) -> Vec<&'a Thread> {
        let mut all = first.to_vec();
        let mut seen: HashSet<_> = all.iter().map(|it| it.address).collect();
        for done in 0.. {
            let Some(thread) = all.get(done) else { break };
            let locks = self.held.get(&thread.address).into_iter().flatten();
            all.extend(
                locks
                    .flat_map(|it| &it.waiters)
                    .filter(|it| seen.insert(it.address)),
            );
        }
        all.split_off(first.len())
    }

    fn list(&self, threads: &[&Thread]) -> String {
        list_of(&Vec::from_iter(
            threads.iter().map(|it| Label::new(self.runtime, it)),
        ))
    }

    fn holdings(&self, thread: &Thread) -> String {
        let locks = self.held.get(&thread.address).into_iter().flatten();
        some_of(&locks.map(|lock| self.name(lock)).collect::<Vec<_>>())
    }

    fn deadlock(&self, cycle: &[&'a Thread]) -> Finding {
        let runtime = self.runtime;
        let mut details = Vec::new();
        for (thread, next) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
            let (label, next) = (Label::new(runtime, thread), Label::new(runtime, next));
            details.push(format!("{label} holds {}", self.holdings(thread)));
            details.push(format!(
                "  and waits for {}, which {next} holds",
                self.name(self.awaited[&thread.address])
            ));
        }
        let behind = self.behind(cycle);
        if !behind.is_empty() {
            details.push(format!("Stuck behind them: {}", self.list(&behind)));
        }
        Finding {
            kind: Kind::Deadlock,
            summary: format!(
                "Deadlock: {} wait for each other's locks",
                counted(cycle.len(), "thread")
            ),
            details,
            stacks: stacks(runtime, cycle),
        }
    }

    /// An owner that runs is making progress, and one that waits for a lock is not the cause.
    fn stalled(&self, lock: &Lock<'a>) -> Option<Finding> {
        let runtime = self.runtime;
        let causes = (lock.owners.iter()).filter(|it| !self.awaited.contains_key(&it.address));
        let cause =
            (causes.map(|&it| (it, Activity::of(runtime, it)))).find(|it| it.1.is_blocked());
        if cause.is_none() && !lock.owners.is_empty() {
            return None;
        }
        let name = self.name(lock);
        let waiting = [&lock.waiters[..], &self.behind(&lock.waiters)].concat();
        let count = counted(waiting.len(), "thread");
        let mut details = vec![format!("Waiting: {}", self.list(&waiting))];
        let Some((owner, activity)) = cause else {
            return Some(Finding {
                kind: Kind::LockAbandoned,
                summary: format!("Abandoned lock: {name} stops {count}, and its owner has ended"),
                details,
                stacks: stacks(runtime, &lock.waiters),
            });
        };
        let (kind, title) = match activity {
            Activity::Io(_) => (Kind::LockOwnerInIo, "Lock held across I/O"),
            _ => (Kind::LockOwnerBlocked, "Lock held across a wait"),
        };
        let label = Label::new(runtime, owner);
        details.insert(0, format!("{label} holds {}", self.holdings(owner)));
        details.insert(1, format!("  and is {activity}"));
        Some(Finding {
            kind,
            summary: format!("{title}: {name} stops {count}"),
            details,
            stacks: stacks(runtime, &[&[owner], &lock.waiters[..]].concat()),
        })
    }
}
