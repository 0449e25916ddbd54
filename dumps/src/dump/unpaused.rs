//! A copy of a process that goes on running, for where its runtime may not use ptrace.
//!
//! That is enough for a hang. A sleeping thread's place is in /proc, and the DAC needs no other
//! register, since managed code saves its own before it calls out. Objects stay where they are
//! until the next collection, which the caller must rule out.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use sonde_procfs::{Status, Usage};
use sonde_stacks::maps::{self, MapsEntry};

use super::core_file::{Mapping, Segment};
use super::{CoreFile, Dump, NativeThread, PAGE, Search};

const CHUNK: usize = 256 << 10;
/// A mapping of a file that is larger than this holds data, and not a library.
const LARGEST_LIBRARY: u64 = 256 << 20;

/// Where a thread sleeps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Asleep {
    pub syscall: Option<i64>,
    pub stack_pointer: u64,
    pub instruction_pointer: u64,
}

struct Copier {
    memory: File,
    copy: File,
    segments: Vec<Segment>,
    length: u64,
    buffer: Vec<u8>,
    zeros: Vec<u8>,
}

impl Copier {
    /// It stops at what cannot be read. Zeros are left as holes.
    fn copy(&mut self, addresses: Range<u64>) -> Result<()> {
        let (offset, mut end) = (self.length, addresses.start);
        while end < addresses.end {
            let buffer = &mut self.buffer[..CHUNK.min((addresses.end - end) as usize)];
            let Ok(size @ 1..) = self.memory.read_at(buffer, end) else {
                break;
            };
            if buffer[..size] != self.zeros[..size] {
                (self.copy.write_all_at(&buffer[..size], self.length))
                    .context("cannot keep a copy of the process's memory")?;
            }
            (end, self.length) = (end + size as u64, self.length + size as u64);
        }
        let addresses = addresses.start..end;
        (self.segments).extend((!addresses.is_empty()).then_some(Segment { addresses, offset }));
        Ok(())
    }
}

fn is_wanted(entry: &MapsEntry) -> bool {
    let is_file = entry.path.is_absolute() && !entry.deleted;
    entry.readable
        && !(is_file
            && (entry.path.starts_with("/dev") || entry.end - entry.start > LARGEST_LIBRARY))
}

impl Dump {
    /// Also counts the threads that ran meanwhile, which have no stacks. `copy` is an empty file.
    pub fn unpaused(
        pid: u32,
        look: impl Fn(u32) -> Option<Asleep>,
        copy: File,
        mut search: Search,
    ) -> Result<(Self, usize)> {
        let memory = File::open(format!("/proc/{pid}/mem")).context("its memory cannot be read")?;
        let mut entries = maps::read(pid).context("its mappings cannot be read")?;
        entries.retain(is_wanted);
        let mut copier = Copier {
            memory,
            copy,
            segments: Vec::new(),
            length: 0,
            buffer: vec![0; CHUNK],
            zeros: vec![0; CHUNK],
        };
        let mut rest: Vec<_> = entries.iter().map(|it| it.start..it.end).collect();
        let mut threads = Vec::new();
        // Each stack is copied while its thread is seen to stay asleep.
        for tid in sonde_procfs::threads(pid) {
            let state = || Some((Usage::read(tid).map(|it| it.turns), look(tid)?));
            let before = state();
            if let Some((_, Asleep { stack_pointer, .. })) = before
                && let Some(at) = entries
                    .iter()
                    .position(|it| (it.start..it.end).contains(&stack_pointer))
            {
                let start =
                    (stack_pointer & !(PAGE as u64 - 1)).clamp(rest[at].start, rest[at].end);
                copier.copy(start..rest[at].end)?;
                rest[at].end = start;
            }
            let id = Status::read(tid)
                .and_then(|it| it.inner_id())
                .unwrap_or(tid);
            let asleep = before.filter(|_| before == state()).map(|it| it.1);
            threads.push(NativeThread::seen(id, asleep));
        }
        rest.into_iter().try_for_each(|it| copier.copy(it))?;
        // What was copied may point into memory that was mapped meanwhile.
        let later = maps::read(pid).context("its mappings cannot be read")?;
        for entry in later.iter().filter(|it| is_wanted(it)) {
            let mut start = entry.start;
            let first = entries.partition_point(|it| it.end <= entry.start);
            for known in entries[first..]
                .iter()
                .take_while(|it| it.start < entry.end)
            {
                copier.copy(start..known.start)?;
                start = known.end;
            }
            copier.copy(start..entry.end)?;
        }
        copier.copy.set_len(copier.length)?;

        let files = entries.into_iter().filter(|it| it.path.is_absolute());
        let mappings = files.map(|it| Mapping {
            addresses: it.start..it.end,
            offset: it.file_offset,
            path: it.path,
        });
        let running = threads.iter().filter(|it| !it.has_place()).count();
        let core = CoreFile::of_parts(copier.copy, copier.segments, threads, mappings.collect());
        let user = sonde_stacks::file::User::of_process(pid);
        search.root = search.root.within_reach_of(user.as_ref());
        Ok((Self::of_core(core, search), running))
    }
}
