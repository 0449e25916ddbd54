//! The user-mode engine: runs a script on the evaluator, with no privileges.
//!
//! A [`Feed`] has the events, and gives them to the [`Runner`] in order of time. They arrive late,
//! so the runner keeps the events' time rather than the clock's: an `interval` probe, or an event
//! of the kernel in a script that has both kinds, takes its turn among them.

#![forbid(unsafe_code)]

mod clock;
pub mod dotnet;
mod engine;
mod merge;
mod mixed;
mod needs;
mod runner;

pub use engine::{Feed, Lull, Progress, UserEngine};
pub use mixed::Split;
pub use needs::{check_dotnet_probes, has_dotnet_probes, needs_kernel};
pub use runner::Runner;
