//! Listing and choosing threads, and the objects on their stacks.

use anyhow::{Context as _, Result};
use clap::Args;
use foldhash::HashSet;
use serde::Serialize;

use super::number;
use super::shown::Brief;
use super::stacks::Label;
use crate::output::{Hex, Output, Subject, joined, row};
use crate::runtime::Runtime;
use crate::runtime::roots::Place;
use crate::runtime::threads::Thread;
use crate::session::Context;

/// List the managed threads
#[derive(Args)]
pub struct ClrThreads {
    /// Leave out threads that have ended or not begun
    #[arg(long)]
    live: bool,
    /// Only threads with a method on the stack whose name contains this
    #[arg(long = "in", value_name = "METHOD")]
    within: Option<String>,
    /// Only threads whose names contain this
    #[arg(long)]
    name: Option<String>,
}

#[derive(Serialize)]
struct ThreadRow {
    thread: Option<usize>,
    managed_id: u32,
    os_id: u32,
    address: Hex,
    state: u32,
    is_cooperative: bool,
    roles: Vec<&'static str>,
    name: Option<String>,
    exception: Option<Brief>,
}

row!(
    ThreadRow,
    |it, f| {
        let ThreadRow {
            managed_id,
            os_id,
            address,
            state,
            ..
        } = it;
        let number = it.thread.map_or("XXXX".into(), |number| number.to_string());
        let mode = if it.is_cooperative {
            "Cooperative"
        } else {
            "Preemptive"
        };
        let notes = (it.name.as_ref().map(|name| format!("{name:?}")).into_iter())
            .chain(it.roles.iter().map(|role| format!("({role})")))
            .chain(it.exception.as_ref().map(Brief::title));
        let line = format!(
            "{number:>4} {managed_id:4} {os_id:7x} {address} {state:8x} {mode:11} {}",
            joined(notes, " ")
        );
        writeln!(f, "{}", line.trim_end())
    },
    Subject::thread(it.thread)
);

impl ClrThreads {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let store = runtime
            .thread_store()
            .context("the dump does not hold the list of threads")?;
        let counts = [
            ("ThreadCount:", store.count),
            ("UnstartedThread:", store.unstarted),
            ("BackgroundThread:", store.background),
            ("PendingThread:", store.pending),
            ("DeadThread:", store.dead),
        ];
        output.note(joined(
            counts.map(|(name, count)| format!("{name:18}{count}")),
            "\n",
        ))?;
        output.list(
            "threads",
            " DBG   ID    OSID ThreadOBJ       State GC Mode     Name, role and exception",
        )?;
        for thread in runtime
            .threads()
            .iter()
            .filter(|it| self.admits(runtime, it))
        {
            let roles = [
                (thread.is_finalizer, "Finalizer"),
                (thread.is_pool_worker(), "Threadpool Worker"),
                (
                    thread.number.is_some() && !thread.is_background(),
                    "Foreground",
                ),
            ];
            output.row(&ThreadRow {
                thread: thread.number,
                managed_id: thread.data.managed_id,
                os_id: thread.data.os_id,
                address: Hex(thread.address),
                state: thread.data.state,
                is_cooperative: thread.data.cooperative != 0,
                roles: roles.iter().filter(|it| it.0).map(|it| it.1).collect(),
                name: runtime.thread_name(thread),
                exception: runtime.thrown(thread).map(|it| Brief::new(runtime, &it)),
            })?;
        }
        Ok(())
    }

    fn admits(&self, runtime: &Runtime, thread: &Thread) -> bool {
        let is_in = |part: &str| {
            runtime
                .calls(thread)
                .iter()
                .any(|it| it.1.name.contains(part))
        };
        let is_named = |part: &str| {
            runtime
                .thread_name(thread)
                .is_some_and(|it| it.contains(part))
        };
        (thread.number.is_some() || !self.live)
            && self.name.as_deref().is_none_or(is_named)
            && self.within.as_deref().is_none_or(is_in)
    }
}

/// Choose the current thread, or list all threads, native ones too
#[derive(Args)]
pub struct SetThread {
    /// Its number, as in the first column of clrthreads
    #[arg(value_parser = number)]
    thread: Option<u64>,
    /// THREAD is the system's id for it: decimal, or hexadecimal after 0x
    #[arg(short, long, requires = "thread")]
    tid: bool,
}

#[derive(Serialize)]
struct NativeRow {
    thread: usize,
    os_id: u32,
    is_current: bool,
}

row!(
    NativeRow,
    |it, f| {
        let mark = if it.is_current { '*' } else { ' ' };
        writeln!(f, "{mark}{} {:#x} ({})", it.thread, it.os_id, it.os_id)
    },
    Subject::thread(Some(it.thread))
);

impl SetThread {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let (threads, current) = (&context.session.dump.core.threads, &context.session.thread);
        let find = |given: u64| {
            let found = match self.tid {
                true => threads.iter().position(|it| u64::from(it.id) == given),
                false => Some(given as usize).filter(|&it| it < threads.len()),
            };
            found.with_context(|| format!("there is no thread {given}; `threads` lists them"))
        };
        let chosen = match (self.thread, &context.input) {
            (Some(given), _) => Some(find(given)?),
            (None, Some(_)) => {
                context
                    .threads(&[])?
                    .first()
                    .context("no thread was piped in")?
                    .number
            }
            (None, None) => None,
        };
        current.set(chosen.unwrap_or(current.get()));
        output.list("threads", "")?;
        for number in chosen.map_or(0..threads.len(), |it| it..it + 1) {
            output.row(&NativeRow {
                thread: number,
                os_id: threads[number].id,
                is_current: number == current.get(),
            })?;
        }
        Ok(())
    }
}

/// List the objects that a thread's registers and stack mention
///
/// Any word that is the address of an object counts, so some may be stale. `rooted` is exact.
#[derive(Args)]
pub struct StackObjects {
    /// The threads' numbers [default: the current thread]
    threads: Vec<usize>,
    #[command(flatten)]
    filter: super::filter::TypeFilter,
}

#[derive(Serialize)]
struct Mention {
    /// A register's name, or an address on the stack.
    place: String,
    #[serde(flatten)]
    object: Brief,
}

row!(
    Mention,
    |it, f| writeln!(f, "{:>12} {}", it.place, it.object.title()),
    it.object.subject()
);

impl StackObjects {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let threads = context.threads(&self.threads)?;
        runtime.heap()?;
        output.list("objects", "")?;
        for thread in threads {
            output.note(Label::new(runtime, thread).heading())?;
            output.note("      SP/REG Object       Name")?;
            let mut seen = HashSet::default();
            for (place, object) in runtime.mentions(thread) {
                if self.filter.admits(runtime, &object.ty) && seen.insert(object.address) {
                    output.row(&Mention {
                        place: match place {
                            Place::Register(name) => name.into(),
                            Place::Slot(slot) => Hex(slot).to_string(),
                        },
                        object: Brief::new(runtime, &object).from(Subject::thread(thread.number)),
                    })?;
                }
            }
        }
        Ok(())
    }
}
