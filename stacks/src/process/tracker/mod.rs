//! The history of every process's address spaces.
//!
//! A process that starts while we watch is known from the kernel's reports alone. An older one is
//! read from /proc, once. Each pid has a list of spaces with the time at which each began, so a
//! sample that is handled late still meets the mappings of its own moment.

mod lookup;
mod proc;

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::News;
use super::origin::Files;
use super::sideband::{Change, Report, Sideband};
use super::space::{Mapping, Space, SpaceId};
use crate::maps;
use crate::runtime::suggests_interpreter;

/// Nanoseconds for which a space that has ended is kept, for samples that are still on their way.
const GRACE: u64 = 5_000_000_000;
/// The least time between two looks at /proc or /tmp for one space.
const RETRY_AFTER: Duration = Duration::from_millis(200);

#[derive(Default)]
struct History {
    /// With the time at which each began, oldest first. Never empty.
    spaces: Vec<(u64, SpaceId)>,
    exited_at: Option<u64>,
}

#[derive(Default)]
pub struct Tracker {
    pub sideband: Option<Sideband>,
    /// Follow every process, and not just those marked.
    pub follows_all: bool,
    /// Processes in which a retained space has ended because code was replaced.
    pub remapped: Vec<u32>,
    /// Followed spaces that have begun or have mapped a file, if anybody wants to know.
    pub loaded: Option<Vec<SpaceId>>,
    news: News,
    /// Followed spaces that have mapped their program or generated code, in the reports at hand.
    unsettled: Vec<SpaceId>,
    histories: HashMap<u32, History>,
    spaces: HashMap<SpaceId, Space>,
    files: Files,
    created: u64,
    collected_at: u64,
}

impl Tracker {
    /// Applies the reports that are waiting.
    pub fn catch_up(&mut self) {
        let reports = self
            .sideband
            .as_mut()
            .map(Sideband::drain)
            .unwrap_or_default();
        self.apply_and_collect(reports);
    }

    pub fn reread(&mut self, pid: u32, has_called_exec: bool) {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        let time = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
        let entries = maps::read(pid).unwrap_or_default().into_iter();
        let mapped = entries.filter(|entry| entry.executable).map(Change::Mapped);
        let changes = (has_called_exec.then_some(Change::Executed).into_iter()).chain(mapped);
        self.apply_and_collect(changes.map(|change| Report { time, pid, change }));
    }

    pub fn apply_and_collect(&mut self, reports: impl IntoIterator<Item = Report>) {
        let mut now = 0;
        for report in reports {
            now = report.time;
            self.news.reports += 1;
            self.apply(report);
        }
        for id in std::mem::take(&mut self.unsettled) {
            self.settle(id);
        }
        if now > self.collected_at + GRACE {
            self.collected_at = now;
            self.forget_before(now.saturating_sub(GRACE));
        }
    }

    pub fn take_news(&mut self) -> News {
        self.news.is_novel |= std::mem::take(&mut self.files.has_novelty);
        std::mem::take(&mut self.news)
    }

    /// Gets hold of what may soon be gone: the process's root, and its program, which is the file
    /// most likely to be deleted. This waits for the last report, which may be of its exit.
    fn settle(&mut self, id: SpaceId) {
        self.locate(id);
        let start = self.space(id).mappings.first().map(|mapping| mapping.start);
        let program = start.and_then(|start| self.code(id, start)?.place);
        self.news.is_novel |= program.is_some_and(|place| place.module.interpreter().is_some());
    }

    fn apply(&mut self, Report { time, pid, change }: Report) {
        match change {
            Change::Forked { parent } => {
                let parent = self.current(parent);
                let space = Space {
                    parent: Some(parent),
                    ..self.successor(parent)
                };
                let id = self.begin(
                    pid,
                    time,
                    Space {
                        opens_files: false,
                        perf_map: None,
                        ..space
                    },
                );
                self.note_loaded(id);
            }
            Change::Executed => {
                let old = self.current(pid);
                let Space {
                    followed, parent, ..
                } = self.spaces[&old];
                let origin = self.spaces[&old].origin.clone();
                self.begin(
                    pid,
                    time,
                    Space {
                        complete: true,
                        followed,
                        parent,
                        origin,
                        ..Space::default()
                    },
                );
            }
            Change::Mapped(entry) => self.map(pid, time, entry.into()),
            Change::Exited => {
                if let Some(history) = self.histories.get_mut(&pid) {
                    history.exited_at = Some(time);
                }
            }
            Change::Lost => self
                .spaces
                .values_mut()
                .for_each(|space| space.complete = false),
        }
    }

    fn map(&mut self, pid: u32, time: u64, mapping: Mapping) {
        let mut id = self.current(pid);
        if self.spaces[&id].conflicts_with(&mapping) {
            if self.spaces[&id].retained {
                self.remapped.push(pid);
                self.news.is_novel = true;
            }
            if self.is_worth_keeping(id, time) {
                let successor = self.successor(id);
                self.space(id).remapped = true;
                id = self.begin(pid, time, successor);
                self.note_loaded(id);
            }
        }
        if let Some(file) = &mapping.file {
            self.note_loaded(id);
            self.news.is_novel |=
                self.spaces[&id].followed && suggests_interpreter(file.base_name());
        }
        let (space, start) = (self.space(id), mapping.start);
        // The program itself comes first.
        let is_first =
            space.mappings.is_empty() || mapping.file.is_none() && !space.has_generated_code();
        let (unsettles, opens_files) = (space.followed && is_first, space.opens_files);
        space.insert(mapping);
        if unsettles {
            self.unsettled.push(id);
        }
        if opens_files {
            self.code(id, start);
        }
    }

    fn note_loaded(&mut self, id: SpaceId) {
        if let Some(loaded) = &mut self.loaded
            && self.spaces[&id].followed
            && loaded.last() != Some(&id)
        {
            loaded.push(id);
        }
    }

    /// Whether the process lives, and the space is still its own.
    pub fn is_running(&self, id: SpaceId) -> bool {
        let history = self.histories.get(&id.pid());
        history.is_some_and(|history| history.exited_at.is_none()) && self.is_current(id)
    }

    /// Whether samples from the space may still be on their way.
    pub fn is_recent(&self, id: SpaceId) -> bool {
        let history = self.histories.get(&id.pid());
        history.is_some_and(|history| history.spaces.iter().any(|&(_, space)| space == id))
    }

    /// Whether to keep a space as it was before some of its code is replaced. That takes a copy, and
    /// any process can replace code as often as it likes.
    fn is_worth_keeping(&self, id: SpaceId, now: u64) -> bool {
        const MOST_MAPPINGS: usize = 4096;
        const MOST_UNUSED: usize = 256;
        let (space, history) = (&self.spaces[&id], &self.histories[&id.pid()].spaces);
        let recent = history.len() - history.partition_point(|&(since, _)| since + GRACE < now);
        space.mappings.len() <= MOST_MAPPINGS && (space.retained || recent < MOST_UNUSED)
    }

    fn successor(&self, id: SpaceId) -> Space {
        Space {
            retained: false,
            read_at: None,
            ..self.spaces[&id].clone()
        }
    }

    fn begin(&mut self, pid: u32, time: u64, space: Space) -> SpaceId {
        self.created += 1;
        let id = SpaceId(self.created << 32 | u64::from(pid));
        self.spaces.insert(id, space);
        let history = self.histories.entry(pid).or_default();
        history.spaces.push((time, id));
        history.exited_at = None;
        id
    }

    fn space(&mut self, id: SpaceId) -> &mut Space {
        self.spaces.entry(id).or_default()
    }

    fn current(&mut self, pid: u32) -> SpaceId {
        self.at(pid, u64::MAX)
    }

    fn at(&mut self, pid: u32, time: u64) -> SpaceId {
        let spaces = self
            .histories
            .get(&pid)
            .map_or(&[][..], |history| &history.spaces);
        let begun = spaces.partition_point(|&(since, _)| since <= time);
        match spaces.get(begun.saturating_sub(1)) {
            Some(&(_, id)) => id,
            None => self.begin(
                pid,
                0,
                Space {
                    followed: self.follows_all,
                    ..Space::default()
                },
            ),
        }
    }

    fn is_current(&self, id: SpaceId) -> bool {
        let last = self
            .histories
            .get(&id.pid())
            .and_then(|history| history.spaces.last());
        last.is_some_and(|&(_, last)| last == id)
    }

    fn forget_before(&mut self, time: u64) {
        let spaces = &mut self.spaces;
        self.histories.retain(|_, history| {
            let ends = history
                .spaces
                .iter()
                .skip(1)
                .map(|&(since, _)| since)
                .chain(history.exited_at);
            let ended = ends.take_while(|&end| end < time).count();
            for (_, id) in history.spaces.drain(..ended) {
                if spaces.get(&id).is_some_and(|space| !space.retained) {
                    spaces.remove(&id);
                }
            }
            !history.spaces.is_empty()
        });
        self.files.forget_unused();
    }

    /// Drops the spaces that have long ended, and were kept only for stacks that are not `in_use`.
    pub fn release_all_but(&mut self, in_use: &HashSet<SpaceId>) {
        let mut spaces = std::mem::take(&mut self.spaces);
        spaces.retain(|id, space| space.opens_files || in_use.contains(id) || self.is_recent(*id));
        self.spaces = spaces;
    }

    pub fn knows(&self, id: SpaceId) -> bool {
        self.spaces.contains_key(&id)
    }

    /// Reads a process that is already running, so that it can be named even if it exits.
    pub fn follow(&mut self, pid: u32) {
        let id = self.current(pid);
        self.space(id).followed = true;
        self.complete(id);
        self.note_loaded(id);
        if let Some(start) = self.space(id).mappings.first().map(|mapping| mapping.start) {
            self.code(id, start);
        }
    }

    /// The space that the process had at `time`, which is kept until it is released.
    pub fn retain(&mut self, pid: u32, time: u64) -> SpaceId {
        let id = self.at(pid, time);
        self.complete(id);
        if !std::mem::replace(&mut self.space(id).retained, true) {
            self.locate(id);
            if self.space(id).remapped {
                // The code was replaced before anybody cared.
                self.remapped.push(pid);
            }
        }
        id
    }

    pub fn open_files(&mut self, id: SpaceId) {
        let space = self.space(id);
        space.opens_files = true;
        let starts: Vec<_> = space.mappings.iter().map(|mapping| mapping.start).collect();
        for start in starts {
            self.code(id, start);
        }
    }
}

fn is_due(last: &mut Option<Instant>) -> bool {
    let due = last.is_none_or(|last| last.elapsed() >= RETRY_AFTER);
    if due {
        *last = Some(Instant::now());
    }
    due
}
