//! The .NET processes that a server can reach, as they come and go.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use foldhash::HashMap;
use sonde_dotnet::ipc::{Port, Presence, Runtime};
use sonde_dotnet::nettrace::Value;

use super::ps::{self, Process};
use crate::log::Log;
use crate::threads::{lock, spawn};

/// Each takes a thread or two and some descriptors.
const MOST_MEMBERS: usize = 256;
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// A process that is this many looks old seldom turns into a runtime, so few looks include it.
const OLD: u32 = 15;
/// For this long a runtime that we keep no request at may stay away from our port.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// A runtime that still has not named its program after this long never will.
const TIME_TO_START: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

pub struct Member {
    pub runtime: Runtime,
    process: Mutex<Option<Arc<Process>>>,
    found_at: Instant,
    seen_at: Mutex<Instant>,
    is_gone: AtomicBool,
    errands: AtomicUsize,
}

impl Member {
    /// Asks the runtime, unless it has told us everything already.
    pub fn process(&self) -> Arc<Process> {
        if let Some(known) = &*lock(&self.process) {
            return Arc::clone(known);
        }
        let mut process = Process::of(&self.runtime);
        // A runtime that is starting gives only its own path, and adds the program's later.
        let is_whole = !process.info.assembly.is_empty() && process.info.command_line.contains(' ');
        if !is_whole && let Some(words) = ps::command_line(self.runtime.pid()) {
            process.info.command_line = words;
        }
        let process = Arc::new(process);
        if is_whole || process.has_answered() && self.found_at.elapsed() > TIME_TO_START {
            *lock(&self.process) = Some(Arc::clone(&process));
        }
        process
    }

    /// Waits until the runtime has told us everything, or has gone.
    pub fn once_started(&self) -> Option<Arc<Process>> {
        loop {
            let process = self.process();
            if lock(&self.process).is_some() {
                return Some(process);
            }
            if !self.stays_for(if process.has_answered() {
                PAUSE
            } else {
                LOOK_EVERY
            }) {
                return None;
            }
        }
    }

    pub fn is_gone(&self) -> bool {
        self.is_gone.load(Relaxed)
    }

    /// Waits for that long, or until the process has gone.
    pub fn stays_for(&self, time: Duration) -> bool {
        let start = Instant::now();
        while let Some(left) = time
            .checked_sub(start.elapsed())
            .filter(|_| !self.is_gone())
        {
            std::thread::sleep(left.min(LOOK_EVERY));
        }
        !self.is_gone()
    }

    /// Runs something that may keep the runtime from answering anything else, such as a dump.
    pub fn errand<T>(&self, errand: impl FnOnce(&Runtime) -> T) -> T {
        self.errands.fetch_add(1, Relaxed);
        let outcome = errand(&self.runtime);
        self.errands.fetch_sub(1, Relaxed);
        outcome
    }

    fn check(&self) -> bool {
        let mut seen_at = lock(&self.seen_at);
        match self.runtime.presence() {
            Presence::Silent if self.errands.load(Relaxed) == 0 => {
                self.is_gone
                    .store(seen_at.elapsed() > LONGEST_SILENCE, Relaxed);
            }
            Presence::Here | Presence::Silent => *seen_at = Instant::now(),
            Presence::Gone => self.is_gone.store(true, Relaxed),
        }
        if self.is_gone() {
            self.runtime.forget();
        }
        !self.is_gone()
    }
}

impl Process {
    fn has_answered(&self) -> bool {
        self.info.cookie != [0; 16]
    }

    /// What tells this runtime from any other, as a GUID.
    pub fn uid(&self) -> String {
        Value::Guid(self.info.cookie).to_string()
    }
}

pub enum Source {
    /// We look for runtimes' sockets.
    Everywhere,
    Process(u32),
    /// Runtimes come to us.
    Port(Port),
}

pub struct Roster {
    source: Source,
    members: Mutex<Vec<Arc<Member>>>,
    /// Runs on a thread of its own for each new member.
    welcome: Arc<dyn Fn(Arc<Member>) + Send + Sync>,
    was_full: AtomicBool,
}

impl Roster {
    /// It is kept up to date until the process ends.
    pub fn start(
        source: Source,
        welcome: impl Fn(Arc<Member>) + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let roster = Arc::new(Self {
            source,
            members: Mutex::default(),
            welcome: Arc::new(welcome),
            was_full: AtomicBool::new(false),
        });
        if let Source::Process(pid) = roster.source {
            roster.admit(Runtime::find(pid)?);
        }
        let keeper = Arc::clone(&roster);
        spawn("sonde-roster", move || keeper.keep()).context("cannot start a thread")?;
        Ok(roster)
    }

    /// Looks first, so that a process that has just started or ended is not missed.
    pub fn members(&self) -> Vec<Arc<Member>> {
        self.drop_the_gone();
        if let Source::Everywhere = self.source {
            Runtime::all().into_iter().for_each(|it| self.admit(it));
        }
        let mut members = lock(&self.members).clone();
        members.sort_by_key(|member| member.runtime.id());
        members
    }

    fn keep(&self) {
        let mut ages: HashMap<u32, u32> = HashMap::default();
        loop {
            self.drop_the_gone();
            match &self.source {
                Source::Everywhere => {
                    let earlier = std::mem::take(&mut ages);
                    let found = Runtime::among(|pid| {
                        let age = earlier.get(&pid).map_or(0, |age| age + 1);
                        ages.insert(pid, age);
                        age < OLD || age % OLD == pid % OLD
                    });
                    found.into_iter().for_each(|it| self.admit(it));
                }
                Source::Port(port) => {
                    if let Ok(runtime) = port.accept(LOOK_EVERY) {
                        runtime.into_iter().for_each(|it| self.admit(it));
                        continue;
                    }
                }
                Source::Process(_) => {}
            }
            std::thread::sleep(LOOK_EVERY);
        }
    }

    fn drop_the_gone(&self) {
        lock(&self.members).retain(|member| member.check());
    }

    fn admit(&self, runtime: Runtime) {
        let mut members = lock(&self.members);
        if members.iter().any(|member| member.runtime.is(&runtime)) {
            return;
        }
        let member = Arc::new(Member {
            runtime,
            process: Mutex::default(),
            found_at: Instant::now(),
            seen_at: Mutex::new(Instant::now()),
            is_gone: AtomicBool::new(false),
            errands: AtomicUsize::new(0),
        });
        let (welcome, guest) = (Arc::clone(&self.welcome), Arc::clone(&member));
        if members.len() < MOST_MEMBERS && spawn("sonde-dotnet", move || welcome(guest)).is_ok() {
            return members.push(member);
        }
        drop(members);
        if let Source::Port(_) = self.source {
            let _ = member.runtime.clone().with_timeout(LOOK_EVERY).resume();
        }
        if !self.was_full.swap(true, Relaxed) {
            Log::default().warning(format_args!(
                "some .NET processes are left out: at most {MOST_MEMBERS} are followed"
            ));
        }
    }
}
