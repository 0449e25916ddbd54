//! Threads that are at the same place, shown so that the program's own frames stand out.

use std::fmt::{self, Display};

use foldhash::HashSet;
use serde::Serialize;
use sonde_dotnet::heap::brief_type_name;

use super::{FRAMES, grouped_by, some_of};
use crate::commands::stacks::{FrameRow, Label};
use crate::output::joined;
use crate::runtime::Runtime;
use crate::runtime::names::is_library;
use crate::runtime::threads::Thread;

/// Text shows this many of a group's requests.
const REQUESTS: usize = 3;

#[derive(Serialize)]
pub struct SharedStack {
    pub threads: Vec<Label>,
    /// The HTTP requests that they serve, each once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    requests: Vec<String>,
    /// Those of the first thread. The others may differ in the frames that text leaves out.
    frames: Vec<FrameRow>,
    /// By frame.
    #[serde(skip)]
    is_telling: Vec<bool>,
    #[serde(skip)]
    is_repeat: bool,
}

/// For each frame, innermost first: whether it is the program's, or the one that the program
/// called. A stack with none of the program's is all that there is to go by.
fn telling(runtime: &Runtime, thread: &Thread) -> Vec<bool> {
    let calls = runtime.calls(thread);
    let is_own = |at: usize| calls.get(at).is_some_and(|it| !is_library(&it.1.name));
    let has_own = (0..calls.len()).any(is_own);
    Vec::from_iter((0..calls.len()).map(|at| !has_own || is_own(at) || is_own(at + 1)))
}

pub fn stacks(runtime: &Runtime, threads: &[&Thread]) -> Vec<SharedStack> {
    let shared = |group: Vec<&Thread>| {
        let mut seen = HashSet::default();
        let requests = group.iter().filter_map(|it| runtime.request_of(it));
        SharedStack {
            threads: group.iter().map(|it| Label::new(runtime, it)).collect(),
            requests: requests.filter(|it| seen.insert(it.clone())).collect(),
            frames: (runtime.calls(group[0]).iter())
                .map(|it| FrameRow::new(runtime, group[0], it.0))
                .collect(),
            is_telling: telling(runtime, group[0]),
            is_repeat: false,
        }
    };
    let methods = |thread: &Thread| {
        let calls = runtime
            .calls(thread)
            .into_iter()
            .zip(telling(runtime, thread));
        Vec::from_iter(
            calls
                .filter(|it| it.1)
                .map(|((_, method), _)| method.address),
        )
    };
    grouped_by(threads, methods)
        .into_iter()
        .map(shared)
        .collect()
}

/// One fault often causes several findings, about the same threads.
pub fn mark_repeats<'a>(stacks: impl Iterator<Item = &'a mut SharedStack>) {
    let mut shown = HashSet::default();
    for stack in stacks {
        stack.is_repeat = stack.threads.iter().all(|it| shown.contains(&it.thread));
        shown.extend(stack.threads.iter().map(|it| it.thread));
    }
}

/// The threads of a pool share a name, which is then given once.
pub fn list_of(labels: &[Label]) -> String {
    match labels {
        [first, _, ..] if labels.iter().all(|it| it.name == first.name) => {
            let numbers = Vec::from_iter(labels.iter().filter_map(|it| it.thread));
            let name = first.name.as_ref().map(|name| format!(" ({name:?})"));
            format!("threads {}{}", some_of(&numbers), name.unwrap_or_default())
        }
        _ => some_of(labels),
    }
}

impl Display for SharedStack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "  {}", list_of(&self.threads))?;
        if self.is_repeat {
            return writeln!(f, ": as above");
        }
        if !self.requests.is_empty() {
            let more = (self.requests.len() > REQUESTS).then_some("...");
            let first = self.requests.iter().take(REQUESTS).map(String::as_str);
            write!(f, ", serving {}", joined(first.chain(more), ", "))?;
        }
        writeln!(f, ":")?;
        let (mut done, mut lines) = (0, 0);
        for run in self.is_telling.chunk_by(|a, b| !a && !b) {
            match run.len() {
                _ if lines == FRAMES => {
                    return writeln!(f, "    ... {} more", self.frames.len() - done);
                }
                1 => writeln!(f, "    {}", brief_type_name(&self.frames[done].call()))?,
                count => writeln!(f, "    ... {count} frames in libraries")?,
            }
            (done, lines) = (done + run.len(), lines + 1);
        }
        Ok(())
    }
}
