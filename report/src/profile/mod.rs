//! Profiles: weights by stack, and the file formats that hold them.
//!
//! Stacks are kept as a tree that shares their common callers, so memory follows the number of
//! distinct stacks and not the number of samples.

mod diff;
mod focus;
mod formats;
mod frame;
mod functions;
pub mod rows;
mod timeline;
mod tree;

use foldhash::HashMap;

pub use formats::{Format, ReadError, Reading, decompressed, read};
pub use frame::{Frame, FrameId, Kind, printable};
pub use functions::FunctionWeight;
pub use timeline::Span;

use frame::Frames;
use timeline::Timeline;

/// The leaf that marks a stack as blocked time, in a profile that also holds running time.
pub const BLOCKED_LEAF: &str = "[off-CPU]";

/// What a profile's weights measure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Unit {
    #[default]
    Samples,
    Nanoseconds,
    Microseconds,
    Bytes,
    Count,
}

impl Unit {
    pub const ALL: [Unit; 5] = [
        Unit::Samples,
        Unit::Nanoseconds,
        Unit::Microseconds,
        Unit::Bytes,
        Unit::Count,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Unit::Samples => "samples",
            Unit::Nanoseconds => "nanoseconds",
            Unit::Microseconds => "microseconds",
            Unit::Bytes => "bytes",
            Unit::Count => "count",
        }
    }

    pub fn named(name: &str) -> Option<Unit> {
        Self::ALL.into_iter().find(|unit| unit.name() == name)
    }
}

/// What is known of a profile as a whole.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct About {
    pub title: String,
    pub unit: Unit,
    /// All of the time was spent blocked.
    pub off_cpu: bool,
    /// All of it was spent running.
    pub on_cpu: bool,
    /// Folded stacks mark kernel frames with `_[k]`, and so on.
    pub annotated: bool,
    /// Each sample also has a baseline: its weight in an earlier profile.
    pub differential: bool,
    /// Nanoseconds since 1970, or 0.
    pub start: u64,
    /// Nanoseconds, or 0.
    pub duration: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ThreadId(u32);

impl ThreadId {
    /// For samples whose thread was not recorded.
    pub const UNKNOWN: ThreadId = ThreadId(0);
}

/// A stack of one profile: a node of its tree.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct StackId(u32);

impl StackId {
    pub const EMPTY: StackId = StackId(0);

    fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Node {
    caller: StackId,
    frame: FrameId,
}

/// All the weight of one stack on one thread.
#[derive(Debug, Clone, Copy)]
struct Sample {
    thread: ThreadId,
    stack: StackId,
    weight: u64,
    baseline: u64,
}

#[derive(Debug, Clone)]
pub struct Profile {
    pub about: About,
    frames: Frames,
    /// A node's caller comes before it.
    nodes: Vec<Node>,
    /// Only those that do not come just after their caller, which most do.
    node_ids: HashMap<Node, StackId>,
    threads: Vec<Thread>,
    thread_ids: HashMap<Thread, ThreadId>,
    samples: Vec<Sample>,
    sample_ids: HashMap<(ThreadId, StackId), u32>,
    timeline: Timeline,
}

impl Default for Profile {
    fn default() -> Self {
        Self::new(About::default())
    }
}

impl Profile {
    /// The length of the heat map's cells in nanoseconds, unless the profile is very long.
    pub const SLICE: u64 = 20_000_000;

    pub fn new(about: About) -> Self {
        let mut frames = Frames::default();
        let root = Node {
            caller: StackId::EMPTY,
            frame: frames.intern("all", Kind::Label, ""),
        };
        Self {
            about,
            frames,
            nodes: vec![root],
            node_ids: HashMap::default(),
            threads: vec![Thread::default()],
            thread_ids: [(Thread::default(), ThreadId::UNKNOWN)]
                .into_iter()
                .collect(),
            samples: Vec::new(),
            sample_ids: HashMap::default(),
            timeline: Timeline::default(),
        }
    }

    /// Frames of one name and kind are one frame; it keeps the first module that it was seen in.
    pub fn frame(&mut self, name: &str, kind: Kind, module: &str) -> FrameId {
        self.frames.intern(name, kind, module)
    }

    /// The stack in which `caller` calls `frame`.
    pub fn call(&mut self, caller: StackId, frame: FrameId) -> StackId {
        let node = Node { caller, frame };
        let next = StackId(self.nodes.len() as u32);
        let stack = match self.nodes.get(caller.index() + 1) {
            Some(&following) if following == node => return StackId(caller.0 + 1),
            Some(_) => *self.node_ids.entry(node).or_insert(next),
            None => next,
        };
        if stack == next {
            self.nodes.push(node);
        }
        stack
    }

    /// The stack of these frames, outermost first.
    pub fn stack(&mut self, frames: impl IntoIterator<Item = FrameId>) -> StackId {
        let frames = frames.into_iter();
        frames.fold(StackId::EMPTY, |caller, frame| self.call(caller, frame))
    }

    pub fn thread(&mut self, pid: u32, tid: u32, name: &str) -> ThreadId {
        let name = printable(name).into_owned();
        let thread = Thread { pid, tid, name };
        *self.thread_ids.entry(thread).or_insert_with_key(|thread| {
            self.threads.push(thread.clone());
            ThreadId(self.threads.len() as u32 - 1)
        })
    }

    /// Adds weight to a stack. With a span, it also shows in the heat map.
    pub fn add(&mut self, thread: ThreadId, stack: StackId, weight: u64, span: Option<Span>) {
        if weight == 0 {
            return;
        }
        let index = self.sample_index(thread, stack);
        let sample = &mut self.samples[index as usize];
        sample.weight = sample.weight.saturating_add(weight);
        if let Some(span) = span {
            self.timeline.add(index, span, weight);
        }
    }

    fn add_baseline(&mut self, thread: ThreadId, stack: StackId, weight: u64) {
        if weight == 0 {
            return;
        }
        let index = self.sample_index(thread, stack);
        let sample = &mut self.samples[index as usize];
        sample.baseline = sample.baseline.saturating_add(weight);
    }

    fn sample_index(&mut self, thread: ThreadId, stack: StackId) -> u32 {
        // No format can write a stack with no frames.
        let stack = match stack {
            StackId::EMPTY => {
                let frame = self.frame("[no stack]", Kind::Label, "");
                self.call(stack, frame)
            }
            _ => stack,
        };
        *self.sample_ids.entry((thread, stack)).or_insert_with(|| {
            self.samples.push(Sample {
                thread,
                stack,
                weight: 0,
                baseline: 0,
            });
            self.samples.len() as u32 - 1
        })
    }

    pub fn total(&self) -> u64 {
        let weights = self.samples.iter().map(|sample| sample.weight);
        weights.fold(0, u64::saturating_add)
    }

    pub fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }

    /// Divides every weight, for a change of unit. Remainders carry over, so the total is kept.
    pub fn divide(&mut self, divisor: u64) {
        divide_all(self.samples.iter_mut().map(|s| &mut s.weight), divisor);
        divide_all(self.timeline.weights_mut(), divisor);
    }

    /// The frames of a stack, innermost first.
    fn frames_of(&self, stack: StackId) -> impl Iterator<Item = FrameId> {
        let node = |stack: StackId| (stack != StackId::EMPTY).then(|| self.nodes[stack.index()]);
        std::iter::successors(node(stack), move |n| node(n.caller)).map(|node| node.frame)
    }

    fn leaf(&self, stack: StackId) -> &Frame {
        &self.frames[self.nodes[stack.index()].frame]
    }

    fn is_blocked(&self, stack: StackId) -> bool {
        self.about.off_cpu || &*self.leaf(stack).name == BLOCKED_LEAF
    }
}

fn divide_all<'a>(weights: impl Iterator<Item = &'a mut u64>, divisor: u64) {
    let mut carry = divisor / 2;
    for weight in weights {
        let sum = weight.saturating_add(carry);
        (*weight, carry) = (sum / divisor, sum % divisor);
    }
}
