//! What a source of events is asked for, and what it must do.

use std::io;

use sonde_stacks::Processes;

use crate::script::Probes;
use crate::target::Target;
use crate::{perf, polling, ptrace};

#[derive(Debug, Clone)]
pub struct Request {
    pub target: Target,
    pub processes: Processes,
    /// Nanoseconds of CPU time between samples, if any are wanted.
    pub period: Option<u64>,
    /// Every stay off the CPUs.
    pub waits: bool,
    /// Waits on futexes.
    pub locks: bool,
    pub syscalls: bool,
    /// The script takes user stacks.
    pub stacks: bool,
}

/// A source lives on one thread, from its opening on. That thread ends with it.
pub trait Source {
    fn name(&self) -> &'static str;

    /// How the result differs from eBPF's, in a sentence.
    fn limits(&self) -> String;

    /// Gives events to `probes` until they are stopping, or the target has gone.
    fn run(&mut self, probes: &Probes) -> io::Result<()>;
}

/// The error says why the source is not allowed.
pub type Open = fn(&Request) -> Result<Box<dyn Source>, String>;

impl Request {
    /// The best first.
    pub fn sources(&self) -> &'static [Open] {
        match self.syscalls {
            true => &[ptrace::open],
            false => &[perf::open, polling::open],
        }
    }

    pub fn watches_sleep(&self) -> bool {
        self.waits || self.locks
    }
}

/// "It cannot see a, b or c."
pub fn cannot_see<'a>(things: impl IntoIterator<Item = (bool, &'a str)>) -> String {
    let hidden = things.into_iter().filter(|&(is_hidden, _)| is_hidden);
    match &Vec::from_iter(hidden.map(|(_, thing)| thing))[..] {
        [] => String::new(),
        [only] => format!("It cannot see {only}."),
        [most @ .., last] => format!("It cannot see {}, or {last}.", most.join(", ")),
    }
}
