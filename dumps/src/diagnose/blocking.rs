//! Threads that block where they should not: in the pool, on async work, and in a finalizer.

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::activity::{Activity, caller};
use super::{Finding, Kind, LISTED, grouped_by, stacks};
use crate::commands::pool::Work;
use crate::output::{Hex, counted, grouped};
use crate::runtime::Runtime;
use crate::runtime::pool::Queued;
use crate::runtime::tasks::{TASK, Task, Tasks};
use crate::runtime::threads::Thread;
use crate::runtime::values::Object;

/// The methods that wait for the whole program, as they should.
const ENTRY_POINTS: [&str; 3] = [
    ".<Main>(",
    "Microsoft.Extensions.Hosting.Hosting",
    "Microsoft.AspNetCore.Hosting.WebHostExtensions.",
];

pub fn findings(runtime: &Runtime) -> Result<Vec<Finding>> {
    let queued = runtime.queued()?;
    let mut findings = Vec::from_iter(starvation(runtime, &queued)?);
    let is_entry = |name: &str| ENTRY_POINTS.iter().any(|it| name.contains(it));
    let blocked = runtime.live_threads().filter(|thread| {
        matches!(Activity::of(runtime, thread), Activity::Task(_))
            && !caller(runtime, thread).is_some_and(|name| is_entry(&name))
    });
    let groups = grouped_by(&blocked.collect::<Vec<_>>(), |it| caller(runtime, it));
    if !groups.is_empty() {
        let chains = Chains::new(runtime, &queued)?;
        findings.extend(groups.iter().map(|group| chains.finding(group)));
    }
    findings.extend(finalizer(runtime)?);
    Ok(findings)
}

fn starvation(runtime: &Runtime, queued: &[Queued]) -> Result<Option<Finding>> {
    let Some(pool) = runtime.pool()? else {
        return Ok(None);
    };
    let is_at_work = |thread: &&Thread| {
        let mut calls = runtime.calls(thread).into_iter();
        calls.any(|it| {
            it.1.name
                .starts_with("System.Threading.ThreadPoolWorkQueue.Dispatch")
        })
    };
    let busy: Vec<_> = runtime.live_threads().filter(is_at_work).collect();
    let blocked: Vec<_> = (busy.iter().copied())
        .filter(|it| Activity::of(runtime, it).is_blocked())
        .collect();
    // A worker whose stack could not be taken was running.
    let is_unseen = |it: &&Thread| it.is_pool_worker() && runtime.native(it).is_none();
    let busy = busy.len() + runtime.live_threads().filter(is_unseen).count();
    let has_no_room = pool.running >= pool.goal.min(pool.workers);
    if queued.is_empty() || !has_no_room || blocked.len() * 2 <= busy {
        return Ok(None);
    }
    let growth = match pool.workers >= pool.maximum {
        true => "so it will add none",
        false => "and above its minimum it adds them slowly",
    };
    let mut details = vec![format!(
        "The pool has {} workers (minimum {}, maximum {}), {growth}.",
        pool.workers, pool.minimum, pool.maximum
    )];
    let doing = Work::tally(
        blocked
            .iter()
            .map(|it| Activity::of(runtime, it).to_string().into()),
    );
    details.extend(
        doing
            .iter()
            .take(LISTED)
            .map(|it| format!("{} {}", it.count, it.work)),
    );
    let waiting = Work::tally(queued.iter().map(|it| runtime.describe_work(&it.item)));
    details.extend(
        waiting
            .iter()
            .take(LISTED)
            .map(|it| format!("{} queued: {}", grouped(it.count as u64), it.work)),
    );
    let mut stacks = stacks(runtime, &blocked);
    stacks.sort_by_key(|stack| std::cmp::Reverse(stack.threads.len()));
    Ok(Some(Finding {
        kind: Kind::ThreadPoolStarvation,
        summary: format!(
            "Thread pool starvation: {} of {} busy workers are blocked, with {} queued",
            blocked.len(),
            busy,
            counted(queued.len(), "item")
        ),
        details,
        stacks,
    }))
}

fn finalizer(runtime: &Runtime) -> Result<Option<Finding>> {
    let is_finalizing = |it: &&Thread| it.is_finalizer && !runtime.calls(it).is_empty();
    let Some(thread) = runtime.live_threads().find(is_finalizing) else {
        return Ok(None);
    };
    let (activity, due) = (
        Activity::of(runtime, thread),
        runtime.finalizer_queue()?.len(),
    );
    Ok(activity.is_blocked().then(|| Finding {
        kind: Kind::FinalizerBlocked,
        summary: format!(
            "Blocked finalizer: {} cannot be freed",
            counted(due, "object")
        ),
        details: vec![format!("The finalizer thread is {activity}")],
        stacks: stacks(runtime, &[thread]),
    }))
}

/// What each task waits for.
struct Chains<'a> {
    runtime: &'a Runtime,
    tasks: Tasks,
    awaited: HashMap<usize, usize>,
    queued: HashSet<u64>,
}

impl<'a> Chains<'a> {
    fn new(runtime: &'a Runtime, queued: &[Queued]) -> Result<Self> {
        let tasks = runtime.tasks(false)?;
        let links =
            tasks.all.iter().zip(0..).flat_map(|(task, place)| {
                task.continuations.iter().map(move |&next| (next, place))
            });
        Ok(Self {
            runtime,
            awaited: links.collect(),
            queued: queued.iter().map(|it| it.item.address).collect(),
            tasks,
        })
    }

    /// From the task that the thread waits for, to the one that holds them all up.
    fn chain(&self, thread: &Thread) -> Vec<&Task> {
        let is_pending = |it: &Object| {
            self.runtime.inherits(&it.ty, TASK) && self.tasks.places.contains_key(&it.address)
        };
        let first = self
            .runtime
            .innermost(thread, is_pending)
            .map(|it| self.tasks.places[&it.address]);
        let mut seen = HashSet::default();
        let places = std::iter::successors(first, |it| self.awaited.get(it).copied());
        places
            .take_while(|&it| seen.insert(it))
            .map(|it| &self.tasks.all[it])
            .collect()
    }

    fn finding(&self, group: &[&Thread]) -> Finding {
        let (runtime, chain) = (self.runtime, self.chain(group[0]));
        let link = |(place, task): (usize, &&Task)| {
            let lead = if place == 0 {
                "It waits for"
            } else {
                "  which awaits"
            };
            let state = task.state.map(|state| format!(" (state {state})"));
            let name = runtime.describe_work(&task.object);
            format!(
                "{lead} {} {name}{}",
                Hex(task.object.address),
                state.unwrap_or_default()
            )
        };
        let mut details: Vec<_> = chain.iter().enumerate().map(link).collect();
        if details.len() > 2 * LISTED {
            details.splice(LISTED..details.len() - LISTED, ["  ...".into()]);
        }
        details.extend(chain.last().map(|last| self.fate(group[0], last)));
        let place = caller(runtime, group[0]).unwrap_or("the runtime".into());
        Finding {
            kind: Kind::SyncOverAsync,
            summary: format!(
                "Sync over async: {} blocked on a task in {place}",
                counted(group.len(), "thread")
            ),
            details,
            stacks: stacks(runtime, group),
        }
    }

    /// Why the last task of a chain does not go on.
    fn fate(&self, thread: &Thread, last: &Task) -> String {
        let runtime = self.runtime;
        let awaiter = runtime
            .awaiter(&last.object)
            .filter(|_| last.state >= Some(0));
        let kind = awaiter
            .as_ref()
            .and_then(|it| Some(runtime.type_name(it.body()?.1)));
        let awaited = ["m_task", "_value._obj"]
            .into_iter()
            .find_map(|it| runtime.reference(awaiter.clone()?, it));
        let is_ready = kind
            .as_ref()
            .is_some_and(|it| it.ends_with("+YieldAwaiter"))
            || awaited
                .is_some_and(|it| runtime.inherits(&it.ty, TASK) && runtime.is_completed(&it));
        let context = (runtime.thread_object(thread))
            .and_then(|it| runtime.reference(it, "_synchronizationContext"));
        match (context, kind) {
            _ if self.queued.contains(&last.object.address) => {
                "That is ready, and waits in the thread pool's queue for a free worker.".into()
            }
            (Some(context), _) if is_ready => format!(
                "That is ready, but resumes on this thread's {}, which is held up by this wait.",
                runtime.type_name(&context.ty)
            ),
            _ if is_ready => "That is ready, and has not been given a thread.".into(),
            (_, Some(kind)) => format!("That is suspended at a {kind}."),
            _ if last.state == Some(-1) || runtime.task_status(&last.object) == Some("Running") => {
                "That is running on a thread.".into()
            }
            _ => "Nothing has completed that yet.".into(),
        }
    }
}
