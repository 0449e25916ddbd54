//! Each collection of an artifact, from its start until it is one of the last few that ended.

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sonde_report::profile::printable;
use sonde_server::Download;

use super::Monitor;
use super::artifact::{Artifact, Job};
use super::egress::Egress;
use crate::dotnet::counters::timestamp;
use crate::dotnet::date_and_time;
use crate::dotnet::ps::Process;
use crate::dotnet::roster::Member;
use crate::log::Log;
use crate::report::now;
use crate::threads::{lock, spawn};

/// Of those that clients ask for, which leaves the server threads and connections for the rest.
const MOST_AT_ONCE: usize = 12;
const MOST_KEPT: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum State {
    Starting,
    Running,
    Stopping,
    /// With the file, if it went to one.
    Succeeded(Option<PathBuf>),
    Failed(String),
    Cancelled,
}

impl State {
    pub fn is_final(&self) -> bool {
        !matches!(self, Self::Starting | Self::Running | Self::Stopping)
    }
}

pub enum Destination {
    Client(Download),
    Egress(Arc<Egress>),
}

pub struct Order {
    pub member: Arc<Member>,
    pub artifact: Artifact,
    pub duration: Option<Duration>,
    pub destination: Destination,
    pub tags: Vec<String>,
    /// Rules have limits of their own, and clients must not be able to keep them from acting.
    pub is_of_rule: bool,
}

/// An operation counts against the limits while its collector or its client has one of these.
pub type Slot = Arc<()>;

pub struct Operation {
    pub id: String,
    /// Without the process's runtime, whose descriptor must not be kept.
    pub process: Value,
    pub file_name: String,
    pub tags: Vec<String>,
    pub is_stream: bool,
    artifact: &'static str,
    created_at: u64,
    egress: Option<String>,
    slot: Weak<()>,
    is_of_rule: bool,
    state: Mutex<State>,
    has_changed: Condvar,
}

#[derive(Debug)]
pub struct TooMany(String);

impl std::fmt::Display for TooMany {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for TooMany {}

impl Process {
    pub fn identifier(&self) -> Value {
        json!({ "pid": self.runtime.id(), "uid": self.uid(), "name": self.name })
    }
}

impl Operation {
    pub fn state(&self) -> State {
        lock(&self.state).clone()
    }

    fn change(&self, from: impl Fn(&State) -> bool, to: State) -> bool {
        let mut state = lock(&self.state);
        let may_change = from(&state);
        if may_change {
            *state = to;
            self.has_changed.notify_all();
        }
        may_change
    }

    pub fn has_started(&self) {
        self.change(|it| *it == State::Starting, State::Running);
    }

    /// What has been collected is kept.
    pub fn stop(&self) -> bool {
        self.is_stream && self.change(|it| !it.is_final(), State::Stopping)
    }

    pub fn cancel(&self) -> bool {
        self.change(|it| !it.is_final(), State::Cancelled)
    }

    pub fn must_stop(&self) -> bool {
        !matches!(*lock(&self.state), State::Starting | State::Running)
    }

    pub fn wait_until(&self, holds: impl Fn(&State) -> bool) -> State {
        let state = self
            .has_changed
            .wait_while(lock(&self.state), |it| !it.is_final() && !holds(it));
        state.unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn summary(&self, state: &State) -> Value {
        let status = match state {
            State::Starting => "Starting",
            State::Running => "Running",
            State::Stopping => "Stopping",
            State::Succeeded(_) => "Succeeded",
            State::Failed(_) => "Failed",
            State::Cancelled => "Cancelled",
        };
        json!({
            "operationId": self.id,
            "createdDateTime": timestamp(Duration::from_nanos(self.created_at)),
            "status": status,
            "process": self.process,
            "egressProviderName": self.egress,
            "isStoppable": self.is_stream && !state.is_final(),
            "tags": self.tags,
        })
    }
}

#[derive(Default)]
pub struct Operations {
    all: Mutex<Vec<Arc<Operation>>>,
    /// Each collector has a reference.
    collectors: Arc<()>,
}

impl Operations {
    pub fn all(&self) -> Vec<Arc<Operation>> {
        lock(&self.all).clone()
    }

    pub fn are_over(&self) -> bool {
        Arc::strong_count(&self.collectors) == 1
    }

    fn add(&self, new: &Arc<Operation>, most_alike: usize) -> Result<(), TooMany> {
        let mut all = lock(&self.all);
        let is_active = |it: &Operation| it.slot.strong_count() > 0;
        let active = all.iter().filter(|it| is_active(it) && !new.is_of_rule);
        if active.clone().filter(|it| !it.is_of_rule).count() >= MOST_AT_ONCE {
            return Err(TooMany(format!(
                "{MOST_AT_ONCE} operations are under way already"
            )));
        }
        if active
            .filter(|it| it.artifact == new.artifact && it.process == new.process)
            .count()
            >= most_alike
        {
            return Err(TooMany(format!(
                "a process can have {most_alike} {} at a time",
                new.artifact
            )));
        }
        if let Some(oldest) = all
            .iter()
            .position(|it| !is_active(it))
            .filter(|_| all.len() >= MOST_KEPT)
        {
            all.remove(oldest);
        }
        all.push(Arc::clone(new));
        Ok(())
    }
}

impl Monitor {
    /// Collects on a thread of its own.
    pub fn begin(self: &Arc<Self>, order: Order) -> Result<(Arc<Operation>, Slot)> {
        let (id, slot) = (new_id()?, Slot::default());
        let (pid, ending) = (order.member.runtime.id(), order.artifact.format().1);
        let operation = Arc::new(Operation {
            file_name: format!("{}_{pid}_{}.{ending}", date_and_time(), &id[..8]),
            id,
            process: order.member.process().identifier(),
            tags: order.tags.clone(),
            is_stream: order.artifact.is_stream(),
            artifact: order.artifact.name(),
            created_at: now(),
            egress: match &order.destination {
                Destination::Client(_) => None,
                Destination::Egress(egress) => Some(egress.name.clone()),
            },
            slot: Arc::downgrade(&slot),
            is_of_rule: order.is_of_rule,
            state: Mutex::new(State::Starting),
            has_changed: Condvar::new(),
        });
        self.operations
            .add(&operation, order.artifact.most_at_once())?;
        let (monitor, ours, held) = (Arc::clone(self), Arc::clone(&operation), Arc::clone(&slot));
        let collector = Arc::clone(&self.operations.collectors);
        let spawned = spawn("sonde-collect", move || {
            let outcome = order.member.errand(|_| monitor.collect(&order, &ours));
            // Whoever sees the end may ask for the next one at once.
            drop(held);
            conclude(&order, &ours, outcome);
            drop(collector);
            give_back_memory();
        });
        spawned
            .inspect_err(|_| _ = operation.cancel())
            .context("cannot start a thread")?;
        Ok((operation, slot))
    }

    fn collect(&self, order: &Order, operation: &Arc<Operation>) -> Result<Option<PathBuf>> {
        let job = Job {
            monitor: self,
            operation,
            member: &order.member,
            duration: order.duration,
        };
        match &order.destination {
            Destination::Client(download) => order
                .artifact
                .collect(&job, Box::new(download.clone()))
                .map(|()| None),
            Destination::Egress(egress) => {
                let (file, writer) = egress.create(&operation.file_name)?;
                order.artifact.collect(&job, Box::new(writer))?;
                (operation.state() != State::Cancelled)
                    .then(|| file.finish())
                    .transpose()
            }
        }
    }
}

fn conclude(order: &Order, operation: &Operation, outcome: Result<Option<PathBuf>>) {
    let (log, artifact, pid) = (
        Log::default(),
        operation.artifact,
        order.member.runtime.id(),
    );
    let is_whole = outcome.is_ok() && operation.state() != State::Cancelled;
    let state = match outcome {
        Ok(path) => {
            path.iter()
                .for_each(|path| log.write(&format!("Wrote {}\n", path.display())));
            State::Succeeded(path)
        }
        Err(error) => {
            let cause = format!("{error:#}");
            log.error(format_args!(
                "no {artifact} of process {pid}: {}",
                printable(&cause)
            ));
            State::Failed(cause)
        }
    };
    // A client that has all of a stream cancels what is still running, and one that waits for a
    // whole file wants its length. So the first needs the state first, and the second the end.
    let end = || {
        if let Destination::Client(download) = &order.destination {
            download.end(is_whole);
        }
    };
    if !operation.is_stream {
        end();
    }
    operation.change(|it| !it.is_final(), state);
    end();
}

/// glibc would keep what a heap snapshot or a burst of logs took, for as long as the sidecar idles.
#[allow(unsafe_code)]
fn give_back_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it releases only pages that the allocator holds as free, under the allocator's locks.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// A random UUID.
fn new_id() -> Result<String> {
    let mut bytes = sonde_server::random::<16>()?;
    bytes[7] = bytes[7] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    Ok(sonde_dotnet::nettrace::Value::Guid(bytes).to_string())
}
