//! The stacks of one kind of event in a trace, with names: a profile.
//!
//! Names come at the end of a trace, so stacks are first kept as a tree of addresses. A thread's
//! samples of one stack in a row are one [`Run`].

mod symbols;

use std::io::Read;

use foldhash::HashMap;

pub use self::symbols::Frame;
use self::symbols::Symbols;
use crate::ipc::{RUNTIME_PROVIDER, SAMPLE_PROVIDER};
use crate::nettrace::{Event, EventType, Reader, Value};
use crate::{Error, Result};

/// A runtime keeps only this many of a stack's frames, from the leaf.
pub const MOST_FRAMES: usize = 100;
const MOST_NODES: usize = 4 << 20;
const MOST_RUNS: usize = 8 << 20;
/// Past this many, runs that are close in time are merged.
const MANY_RUNS: usize = 1 << 16;
const FIRST_SLICE: u64 = 20_000_000;

/// What to keep of a trace.
#[derive(Debug, Clone, Copy, Default)]
pub struct Wanted<'a> {
    /// An event's name, `PROVIDER/NAME`, `samples` or `managed`. By default it is the samples, or
    /// else the event that most often has a stack.
    pub event: Option<&'a str>,
    /// Whether runs must stay apart, however many there are.
    pub order: bool,
}

/// A stack. Its caller comes before it in [`Samples::nodes`].
#[derive(Debug, Clone, Copy)]
pub struct Node {
    pub caller: Option<u32>,
    place: Place,
    pid: u32,
    /// When it was first seen.
    time: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Process,
    Code(u64),
    /// The frames that the runtime left out.
    Truncated,
    /// The thread was outside managed code, where the sampler cannot see whether it ran.
    Outside,
}

#[derive(Debug, Clone, Copy)]
pub struct Run {
    kind: u32,
    pub stack: u32,
    pub thread: u64,
    pub first: u64,
    pub last: u64,
    pub weight: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Weight {
    Samples,
    Bytes,
    Events,
}

/// The events that share a name.
#[derive(Debug, Clone)]
pub struct Kind {
    pub name: String,
    pub weight: Weight,
    /// How many had a stack.
    pub events: u64,
    is_wanted: bool,
}

#[derive(Default)]
pub struct Samples {
    pub nodes: Vec<Node>,
    pub runs: Vec<Run>,
    /// What the trace has. The chosen one, if there is any, comes first.
    pub kinds: Vec<Kind>,
    pub has_chosen: bool,
    pub end_time: u64,
    symbols: Symbols,
}

/// What is done with the events of a type.
#[derive(Clone, Copy)]
enum Role {
    Symbols,
    Stack {
        kind: u32,
        /// The field that holds its weight.
        weight: Option<usize>,
        is_runtime_sample: bool,
    },
}

#[derive(Default)]
struct Collector<'a> {
    wanted: Wanted<'a>,
    samples: Samples,
    roles: Vec<Option<Role>>,
    kind_ids: HashMap<String, u32>,
    node_ids: HashMap<(u32, Place), u32>,
    /// The nodes of recent stacks, by the reader's id and the pid.
    recent: HashMap<(u64, u32), u32>,
    /// The last run of each kind on each thread.
    open: HashMap<(u32, u64), usize>,
    slice: u64,
    merge_at: usize,
}

impl Samples {
    pub fn read(reader: &mut Reader<impl Read>, wanted: Wanted<'_>) -> Result<Self> {
        let mut collector = Collector {
            wanted,
            slice: FIRST_SLICE,
            merge_at: if wanted.order { MOST_RUNS } else { MANY_RUNS },
            ..Collector::default()
        };
        while reader.advance()? {
            let has_all_frames = reader.header().version >= 6;
            collector.add(&reader.current(), has_all_frames)?;
        }
        Ok(collector.finish())
    }

    pub fn pid(&self, run: &Run) -> u32 {
        self.nodes[run.stack as usize].pid
    }

    /// `None` for a node that stands for nothing worth showing.
    pub fn frame(&self, node: &Node) -> Option<Frame<'_>> {
        match node.place {
            Place::Process => self.symbols.process(node.pid).map(Frame::Label),
            Place::Code(address) => Some(self.symbols.frame(node.pid, address, node.time)),
            Place::Truncated => Some(Frame::Label("[truncated]")),
            Place::Outside => Some(Frame::Outside),
        }
    }
}

impl Collector<'_> {
    #[inline]
    fn add(&mut self, event: &Event<'_>, has_all_frames: bool) -> Result<()> {
        self.samples.end_time = self.samples.end_time.max(event.time);
        let role = match self.roles.get(event.ty.index) {
            Some(Some(role)) => *role,
            _ => self.assign_role(event.ty),
        };
        let Role::Stack {
            kind,
            weight,
            is_runtime_sample,
        } = role
        else {
            if self.samples.symbols.observe(event)? {
                // From now on an address may mean another method.
                self.node_ids = HashMap::default();
                self.recent = HashMap::default();
            }
            return Ok(());
        };
        if event.stack.is_empty() {
            return Ok(());
        }
        let about = &mut self.samples.kinds[kind as usize];
        about.events += 1;
        let is_outside = is_runtime_sample && !is_in_managed_code(event);
        if !about.is_wanted || is_outside && self.wanted.event == Some("managed") {
            return Ok(());
        }
        let mut stack = match self.recent.get(&(event.stack_id, event.pid)) {
            Some(stack) => *stack,
            None => self.intern(event, has_all_frames)?,
        };
        if is_outside {
            stack = self.call(Some(stack), Place::Outside, event)?;
        }
        let weight = weight.and_then(|field| event.value_at(field).and_then(Value::as_u64));
        self.extend(Run {
            kind,
            stack,
            thread: event.thread,
            first: event.time,
            last: event.time,
            weight: weight.unwrap_or(1),
        })
    }

    #[cold]
    fn assign_role(&mut self, ty: &EventType) -> Role {
        let is_runtime_sample = ty.provider == SAMPLE_PROVIDER;
        let is_sample =
            is_runtime_sample || (&*ty.provider, &*ty.name) == ("Universal.Events", "cpu");
        let role = if Symbols::learns_from(ty) {
            Role::Symbols
        } else {
            let weight = match (&*ty.provider, ty.id) {
                (RUNTIME_PROVIDER, 10) => ty.field_index("AllocationAmount64"),
                _ => None,
            };
            let (name, unit) = match (is_sample, weight) {
                (true, _) => ("samples".into(), Weight::Samples),
                (_, Some(_)) => (ty.full_name(), Weight::Bytes),
                _ => (ty.full_name(), Weight::Events),
            };
            let is_wanted = self.wanted.event.is_none_or(|wanted| {
                let mut names = [&name, &ty.name].into_iter();
                names.any(|it| it.eq_ignore_ascii_case(wanted)) || is_sample && wanted == "managed"
            });
            Role::Stack {
                kind: self.kind(name, unit, is_wanted),
                weight,
                is_runtime_sample,
            }
        };
        (self.roles).resize(self.roles.len().max(ty.index + 1), None);
        self.roles[ty.index] = Some(role);
        role
    }

    fn kind(&mut self, name: String, weight: Weight, is_wanted: bool) -> u32 {
        let kinds = &mut self.samples.kinds;
        let id = *self.kind_ids.entry(name).or_insert_with_key(|name| {
            kinds.push(Kind {
                name: name.clone(),
                weight,
                events: 0,
                is_wanted,
            });
            kinds.len() as u32 - 1
        });
        // Once there are samples, they are the default and nothing else need be kept.
        if self.wanted.event.is_none() && self.kind_ids.contains_key("samples") {
            (kinds.iter_mut()).for_each(|kind| kind.is_wanted = kind.weight == Weight::Samples);
        }
        id
    }

    fn intern(&mut self, event: &Event<'_>, has_all_frames: bool) -> Result<u32> {
        let mut stack = self.call(None, Place::Process, event)?;
        if event.stack.len() == MOST_FRAMES && !has_all_frames {
            stack = self.call(Some(stack), Place::Truncated, event)?;
        }
        for address in event.stack.iter().rev() {
            stack = self.call(Some(stack), Place::Code(*address), event)?;
        }
        if self.recent.len() >= MANY_RUNS {
            self.recent.clear();
        }
        self.recent.insert((event.stack_id, event.pid), stack);
        Ok(stack)
    }

    fn call(&mut self, caller: Option<u32>, place: Place, event: &Event<'_>) -> Result<u32> {
        let nodes = &mut self.samples.nodes;
        if nodes.len() >= MOST_NODES {
            return Err(Error::Protocol(
                "the stacks have over 4 million distinct frames".into(),
            ));
        }
        let key = (caller.unwrap_or(event.pid), place);
        Ok(*self.node_ids.entry(key).or_insert_with(|| {
            nodes.push(Node {
                caller,
                place,
                pid: event.pid,
                time: event.time,
            });
            nodes.len() as u32 - 1
        }))
    }

    #[inline]
    fn extend(&mut self, new: Run) -> Result<()> {
        let runs = &mut self.samples.runs;
        let index = (self.open.entry((new.kind, new.thread))).or_insert(usize::MAX);
        if let Some(run) = runs.get_mut(*index)
            && run.stack == new.stack
            && new.first.wrapping_sub(run.last) < self.slice
        {
            run.last = new.last;
            run.weight = run.weight.saturating_add(new.weight);
            return Ok(());
        }
        *index = runs.len();
        runs.push(new);
        if runs.len() >= self.merge_at {
            self.merge()?;
        }
        Ok(())
    }

    /// Gives up detail in time, to keep memory from following the trace's length.
    #[cold]
    fn merge(&mut self) -> Result<()> {
        let runs = &mut self.samples.runs;
        let times = || runs.iter().map(|run| run.first);
        let duration = times().max().unwrap_or(0) - times().min().unwrap_or(0);
        // Shorter slices than a thousandth of the whole would not show.
        self.slice = self.slice.max(duration / 1000);
        if !self.wanted.order {
            let key = |run: &Run| (run.kind, run.thread, run.stack, run.first / self.slice);
            runs.sort_unstable_by_key(|run| (run.kind, run.thread, run.stack, run.first));
            runs.dedup_by(|next, kept| {
                let is_near = key(next) == key(kept);
                if is_near {
                    kept.last = kept.last.max(next.last);
                    kept.weight = kept.weight.saturating_add(next.weight);
                }
                is_near
            });
        }
        if runs.len() > MOST_RUNS / 2 {
            return Err(Error::Protocol(
                "the trace has too many samples that differ".into(),
            ));
        }
        self.open.clear();
        self.merge_at = self.merge_at.max(2 * runs.len());
        Ok(())
    }

    fn finish(self) -> Samples {
        let mut samples = self.samples;
        let worth = |kind: &Kind| (kind.is_wanted, kind.weight == Weight::Samples, kind.events);
        let kinds = (0..)
            .zip(&samples.kinds)
            .filter(|(_, kind)| kind.events > 0);
        let mut kinds: Vec<(u32, &Kind)> = kinds.collect();
        kinds.sort_by_key(|(_, kind)| std::cmp::Reverse(worth(kind)));
        let chosen = kinds.first().filter(|it| it.1.is_wanted).map(|it| it.0);
        samples.runs.retain(|run| Some(run.kind) == chosen);
        samples.has_chosen = chosen.is_some();
        samples.kinds = kinds.into_iter().map(|it| it.1.clone()).collect();
        samples
    }
}

/// For an event of [`SAMPLE_PROVIDER`]. The sampler takes every thread, running or not.
pub fn is_in_managed_code(sample: &Event<'_>) -> bool {
    const MANAGED: u32 = 2;
    sample.raw().u32() == Some(MANAGED)
}
