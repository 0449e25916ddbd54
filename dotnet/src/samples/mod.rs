//! The stacks of one kind of event in a trace, with names: a profile.
//!
//! Names come at the end of a trace, so stacks are first kept as a tree of addresses. A thread's
//! samples of one stack in a row are one [`Run`].

mod collector;
mod symbols;

use std::io::Read;

use self::collector::Collector;
pub use self::symbols::Frame;
use self::symbols::Symbols;
use crate::nettrace::{Event, Reader};
use crate::{Error, Result};

/// Later runtimes say of nearly every sample that it was taken outside managed code.
pub const LAST_TO_TELL_MANAGED: u32 = 8;
/// A runtime keeps only this many of a stack's frames, from the leaf.
pub const MOST_FRAMES: usize = 100;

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

impl Samples {
    pub fn read(reader: &mut Reader<impl Read>, wanted: Wanted<'_>) -> Result<Self> {
        let mut collector = Collector::new(wanted);
        while reader.advance()? {
            let has_all_frames = reader.header().version >= 6;
            collector.add(&reader.current(), has_all_frames)?;
        }
        let samples = collector.finish();
        if wanted.event == Some("managed") && !samples.tells_managed() {
            let message = "only .NET 8 and earlier say which samples are in managed code";
            return Err(Error::Protocol(message.into()));
        }
        Ok(samples)
    }

    fn tells_managed(&self) -> bool {
        (self.symbols.runtime_version).is_some_and(|version| version <= LAST_TO_TELL_MANAGED)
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
            Place::Outside => self.tells_managed().then_some(Frame::Outside),
        }
    }
}

/// For a sample by a runtime up to [`LAST_TO_TELL_MANAGED`]. It takes every thread, running or not.
pub fn is_in_managed_code(sample: &Event<'_>) -> bool {
    const MANAGED: u32 = 2;
    sample.raw().u32() == Some(MANAGED)
}
