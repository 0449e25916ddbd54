//! Where the sources meet a tool's script: the events that it can name, and the running of its
//! probes.

mod host;
mod probes;
mod world;

pub use host::{Kind, StandIn};
pub use probes::{Probes, Syscall};
