//! The stacks of threads, one by one or merged.

use std::fmt::{self, Display};
use std::rc::Rc;

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::shown::Brief;
use crate::output::{Hex, Output, Subject, counted, joined, row};
use crate::runtime::Runtime;
use crate::runtime::methods::Source;
use crate::runtime::roots::Holder;
use crate::runtime::threads::{Frame, Thread};
use crate::session::Context;

/// Who a thread is.
#[derive(Serialize, Clone)]
pub struct Label {
    pub thread: Option<usize>,
    os_id: u32,
    pub name: Option<String>,
}

impl Label {
    pub fn new(runtime: &Runtime, thread: &Thread) -> Self {
        Self {
            thread: thread.number,
            os_id: thread.data.os_id,
            name: runtime.thread_name(thread),
        }
    }

    pub fn heading(&self) -> String {
        format!("OS Thread Id: {:#x} ({self})", self.os_id)
    }
}

impl Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "thread {}", self.thread.unwrap_or_default())?;
        self.name.iter().try_for_each(|name| write!(f, " {name:?}"))
    }
}

#[derive(Serialize)]
pub struct FrameRow {
    pub sp: Hex,
    pub ip: Hex,
    pub method: Option<Rc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transition: Option<String>,
    #[serde(flatten)]
    pub source: Option<Rc<Source>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<Brief>,
}

impl FrameRow {
    pub fn new(runtime: &Runtime, thread: &Thread, frame: &Frame) -> Self {
        Self {
            sp: Hex(frame.stack_pointer),
            ip: Hex(frame.instruction_pointer),
            method: frame.method.as_ref().map(|method| method.name.clone()),
            transition: frame.transition.clone(),
            source: runtime.frame_source(thread, frame),
            objects: Vec::new(),
        }
    }

    /// The method, with its file and line.
    pub fn call(&self) -> String {
        let source = (self.source.as_ref()).map(|it| format!("[{} @ {}]", it.file, it.line));
        joined(
            self.method.as_deref().into_iter().chain(source.as_deref()),
            " ",
        )
    }
}

row!(FrameRow, |it, f| {
    let transition = (it.transition.as_ref()).map(|kind| format!("[{kind}] "));
    let site = transition.unwrap_or_default() + &it.call();
    writeln!(f, "{} {} {}", it.sp, it.ip, site.trim_end())?;
    (it.objects.iter()).try_for_each(|object| writeln!(f, "{:30}{}", "", object.title()))
});

/// Show a thread's managed stack
#[derive(Args)]
pub struct ClrStack {
    /// The threads' numbers [default: the current thread]
    threads: Vec<usize>,
    /// Every managed thread
    #[arg(long)]
    all: bool,
    /// Show the objects that each frame's parameters and locals keep alive
    #[arg(short = 'a', long = "gc", visible_short_aliases = ['p', 'l'])]
    objects: bool,
    /// Leave out files and lines
    #[arg(short)]
    no_lines: bool,
}

#[derive(Serialize)]
struct StackRow {
    #[serde(flatten)]
    label: Label,
    frames: Vec<FrameRow>,
}

row!(
    StackRow,
    |it, f| {
        writeln!(
            f,
            "{}\nChild SP     IP           Call Site",
            it.label.heading()
        )?;
        it.frames.iter().try_for_each(|frame| frame.fmt(f))
    },
    Subject::thread(it.label.thread)
);

impl ClrStack {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let threads = match self.all {
            true => runtime.live_threads().collect(),
            false => context.threads(&self.threads)?,
        };
        output.list("threads", "")?;
        for (done, thread) in threads.iter().enumerate() {
            runtime.progress("Reading stacks", done as u64, threads.len() as u64)?;
            let frames = runtime.stack(thread).iter();
            let mut frames: Vec<_> = frames
                .map(|it| FrameRow::new(runtime, thread, it))
                .collect();
            frames
                .iter_mut()
                .for_each(|it| drop(it.source.take_if(|_| self.no_lines)));
            if self.objects {
                add_objects(runtime, thread, &mut frames);
            }
            let label = Label::new(runtime, thread);
            output.row(&StackRow { label, frames })?;
        }
        Ok(())
    }
}

fn add_objects(runtime: &Runtime, thread: &Thread, frames: &mut [FrameRow]) {
    for root in runtime.stack_roots(thread) {
        if let (Holder::Stack { pointer, .. }, Some(object)) =
            (&root.holder, runtime.object(root.object))
            && let Some(place) = frames
                .partition_point(|it| it.sp.0 <= *pointer)
                .checked_sub(1)
            && frames[place]
                .objects
                .iter()
                .all(|it| it.address.0 != root.object)
        {
            frames[place].objects.push(Brief::new(runtime, &object));
        }
    }
}

/// Show all managed stacks, with what they share merged
#[derive(Args)]
pub struct ParallelStacks {
    /// List every thread of a group, and not only the first four
    #[arg(short, long)]
    allthreads: bool,
}

/// A run of frames that the same threads share. It follows the runs that it calls.
#[derive(Serialize)]
struct Run {
    /// How many runs are between it and the start of the threads.
    depth: usize,
    count: usize,
    /// Innermost first.
    methods: Vec<Rc<str>>,
    /// Those whose stacks go no deeper.
    threads: Vec<usize>,
    #[serde(skip)]
    listed: usize,
}

row!(Run, |it, f| {
    let indent = "    ".repeat(it.depth.min(16));
    if !it.threads.is_empty() {
        let more = if it.threads.len() > it.listed {
            "..."
        } else {
            ""
        };
        writeln!(
            f,
            "{indent}~~~~ {}{more}",
            joined(it.threads.iter().take(it.listed), ",")
        )?;
    }
    (it.methods.iter()).try_for_each(|name| writeln!(f, "{indent}{:4} {name}", it.count))?;
    f.write_str(if it.depth == 0 { "\n" } else { "" })
});

impl ParallelStacks {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let threads = match context.input {
            Some(_) => context.threads(&[])?,
            None => runtime.live_threads().collect(),
        };
        let mut stacks = Vec::new();
        for (done, thread) in threads.iter().enumerate() {
            runtime.progress("Reading stacks", done as u64, threads.len() as u64)?;
            let names: Vec<_> = runtime
                .calls(thread)
                .iter()
                .rev()
                .map(|it| it.1.name.clone())
                .collect();
            stacks.extend(
                thread
                    .number
                    .filter(|_| !names.is_empty())
                    .map(|it| (names, it)),
            );
        }
        stacks.sort_unstable();

        // Outer runs come first, and larger groups before smaller. The output is the reverse.
        let mut runs = Vec::new();
        let mut pending: Vec<_> = branches(&stacks, 0).map(|group| (group, 0, 0)).collect();
        let roots = pending.len();
        while let Some((group, start, depth)) = pending.pop() {
            let (first, last) = (&group[0].0, &group[group.len() - 1].0);
            let shared = first.iter().zip(last).take_while(|(a, b)| a == b).count();
            let (ending, deeper) = group.split_at(group.partition_point(|it| it.0.len() == shared));
            runs.push(Run {
                depth,
                count: group.len(),
                methods: first[start..shared].iter().rev().cloned().collect(),
                threads: ending.iter().map(|it| it.1).collect(),
                listed: if self.allthreads { usize::MAX } else { 4 },
            });
            pending.extend(branches(deeper, shared).map(|group| (group, shared, depth + 1)));
        }
        output.list("runs", "")?;
        runs.iter().rev().try_for_each(|run| output.row(run))?;
        output.note(format_args!(
            "==> {} with {}",
            counted(stacks.len(), "thread"),
            counted(roots, "root")
        ))
    }
}

/// Its methods, outermost first, and the thread's number.
type Named = (Vec<Rc<str>>, usize);

/// Sorted stacks, grouped by their frame at `place`. Smaller groups come first.
fn branches(stacks: &[Named], place: usize) -> impl Iterator<Item = &[Named]> {
    let mut groups: Vec<_> = stacks.chunk_by(|a, b| a.0[place] == b.0[place]).collect();
    groups.sort_by_key(|group| group.len());
    groups.into_iter()
}
