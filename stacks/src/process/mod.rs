//! Which file each process has, or had, at each address.

mod origin;
mod sideband;
mod space;
mod tracker;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use foldhash::{HashMap, HashSet};

use crate::module::Module;
use crate::runtime::{SourceFrame, SourceFrames};
use crate::trace::Location;
pub use sideband::Report;
use space::MappedFile;
pub use space::SpaceId;
pub(crate) use tracker::Tracker;

/// What an address is in.
#[derive(Debug, Clone)]
pub(crate) struct Code {
    /// `None` for code made at run time.
    pub file: Option<Arc<MappedFile>>,
    pub file_offset: u64,
    /// The whole mapping.
    pub range: std::ops::Range<u64>,
    /// `None` unless the file is an ELF file that could be opened.
    pub place: Option<Place>,
}

#[derive(Debug, Clone)]
pub(crate) struct Place {
    pub module: Arc<Module>,
    /// As linked.
    pub address: u64,
}

/// What the kernel has reported lately.
#[derive(Debug, Clone, Copy, Default)]
pub struct News {
    pub reports: usize,
    /// It was worth hearing promptly: an interpreter, replaced code, or a new file or container.
    pub is_novel: bool,
}

/// A handle on the address spaces of all processes, shared by whoever records addresses and
/// whoever names them. It costs nothing until it is used. Without [`Self::watch`] it knows only
/// what /proc shows when it is asked.
#[derive(Clone, Default)]
pub struct Processes(Arc<Shared>);

#[derive(Default)]
struct Shared {
    tracker: Mutex<Tracker>,
    tokens: Mutex<HashMap<u64, SpaceId>>,
    flush: OnceLock<Box<dyn Fn() + Send + Sync>>,
    source_frames: Mutex<SourceFrames>,
    warned: Mutex<HashSet<String>>,
    warn: OnceLock<Warn>,
}

type Warn = Box<dyn Fn(&str) + Send + Sync>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl std::fmt::Debug for Processes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Processes")
    }
}

impl Processes {
    pub(crate) fn tracker(&self) -> MutexGuard<'_, Tracker> {
        lock(&self.0.tracker)
    }

    fn tokens(&self) -> MutexGuard<'_, HashMap<u64, SpaceId>> {
        lock(&self.0.tokens)
    }

    /// The location that stands for a runtime's frame in a trace.
    pub fn intern(&self, frame: SourceFrame) -> Location {
        lock(&self.0.source_frames).intern(frame)
    }

    pub fn source_frame(&self, location: Location) -> Option<Arc<SourceFrame>> {
        let number = location.source()?;
        lock(&self.0.source_frames).get(number)
    }

    /// Gives a way to tell the user why a runtime's frames are missing.
    pub fn on_warning(&self, warn: impl Fn(&str) + Send + Sync + 'static) {
        let _ = self.0.warn.set(Box::new(warn));
    }

    /// Tells the user, unless the same has been said before.
    pub fn warn(&self, message: &str) {
        if let Some(warn) = self.0.warn.get()
            && lock(&self.0.warned).insert(message.into())
        {
            warn(message);
        }
    }

    /// `name` has the runtime and its version.
    pub fn warn_of_version(&self, name: &str) {
        self.warn(&format!(
            "{name} is not a version that sonde knows, so its stacks have only native frames"
        ));
    }

    /// Starts to record every fork, exec and mapping. When one of the descriptors is readable,
    /// call [`Self::catch_up`]. `all` says that any process
    /// may be asked about, and not mainly those given to [`Self::follow`].
    pub fn watch(&self, all: bool) -> io::Result<Vec<OwnedFd>> {
        let sideband = sideband::Sideband::open()?;
        let mut tracker = self.tracker();
        tracker.follows_all = all;
        tracker.sideband.insert(sideband).descriptors()
    }

    /// Takes in the changes so far. Returns the processes in which an address that was asked about
    /// may since have changed its meaning, other than by exec.
    pub fn catch_up(&self) -> Vec<u32> {
        let mut tracker = self.tracker();
        tracker.catch_up();
        std::mem::take(&mut tracker.remapped)
    }

    /// That since the last call.
    pub fn take_news(&self) -> News {
        self.tracker().take_news()
    }

    /// Takes in a change from the caller's own perf events, in place of [`Self::watch`].
    pub fn apply(&self, report: Report) {
        self.tracker().apply_and_collect([report]);
    }

    /// For a caller that hears of no changes: takes in what a process has mapped now.
    pub fn reread(&self, pid: u32) {
        self.tracker().reread(pid, false);
    }

    /// As [`Self::reread`], for a process that has become another program.
    pub fn note_exec(&self, pid: u32) {
        self.tracker().reread(pid, true);
    }

    /// Starts to list the followed spaces that begin or map a file.
    pub fn note_loaded(&self) {
        self.tracker().loaded.get_or_insert_default();
    }

    /// Those listed since the last call that are still running.
    pub fn take_loaded(&self) -> Vec<SpaceId> {
        let mut tracker = self.tracker();
        let mut loaded = (tracker.loaded.as_mut().map(std::mem::take)).unwrap_or_default();
        loaded.retain(|&space| tracker.is_running(space));
        loaded
    }

    /// Whether the process lives, and the space is still its own.
    pub fn is_running(&self, space: SpaceId) -> bool {
        self.tracker().is_running(space)
    }

    /// Whether samples from a space may still be on their way.
    pub fn is_recent(&self, space: SpaceId) -> bool {
        self.tracker().is_recent(space)
    }

    /// Reads a running process now, so that it and its children can be named after they exit.
    pub fn follow(&self, pid: u32) {
        self.tracker().follow(pid);
    }

    /// The space that a process had at a time on the monotonic clock. It is kept until it is released.
    pub fn space_at(&self, pid: u32, nanoseconds: u64) -> SpaceId {
        let mut tracker = self.tracker();
        tracker.catch_up();
        tracker.retain(pid, nanoseconds)
    }

    /// Releases the spaces that have long ended, apart from those `in_use` and those that tokens name.
    pub fn release_all_but(&self, in_use: &HashSet<SpaceId>) {
        self.tracker().release_all_but(in_use);
    }

    pub fn space_now(&self, pid: u32) -> SpaceId {
        self.space_at(pid, u64::MAX)
    }

    /// Records an event source's own name for a space, any of whose addresses may be named later.
    /// The token's low half is the pid.
    pub fn define_token(&self, token: u64, space: SpaceId) {
        self.tracker().open_files(space);
        self.tokens().entry(token).or_insert(space);
    }

    /// Gives a way to make the event source define the tokens that it has handed out so far.
    pub fn on_unknown_token(&self, flush: impl Fn() + Send + Sync + 'static) {
        let _ = self.0.flush.set(Box::new(flush));
    }

    /// The space that a token names. One that was never defined names the process as it is now.
    pub fn space_of_token(&self, token: u64) -> SpaceId {
        let known = || self.tokens().get(&token).copied();
        let flushed = || {
            self.0.flush.get()?();
            known()
        };
        known().or_else(flushed).unwrap_or_else(|| {
            let space = self.space_now(token as u32);
            self.define_token(token, space);
            space
        })
    }
}
