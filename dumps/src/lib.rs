//! Analysis of .NET memory dumps.
//!
//! A [`Dump`] is the memory of a process. The runtime's DAC, in a process of its own, says where
//! the threads, types and heap are in it. A [`Session`] runs commands on the two, and writes each
//! answer as text or JSON.

mod commands;
mod dac;
mod diagnose;
mod dump;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod output;
mod record;
mod runtime;
mod session;
pub mod store;

pub use dac::serve as serve_dac;
pub use dump::{Asleep, Dump, Search};
pub use output::{Format, WriteError};
pub use session::{Next, Session};

/// Whoever waits for a command.
pub trait Observer {
    /// Called often during long work. An error stops the command.
    fn progress(&self, work: &str, done: u64, total: u64) -> anyhow::Result<()>;

    /// The answer is about to be written, or has been.
    fn clear(&self);

    /// The answer may be incomplete, for this reason.
    fn warning(&self, message: &str);
}
