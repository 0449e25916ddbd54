//! The runtime's diagnostics protocol.
//!
//! Each request takes a connection of its own. Usually the runtime listens, on a socket in its
//! temporary directory. With a [`Port`] we listen, and the runtime connects again after each request.

mod discovery;
pub(crate) mod message;
mod port;
mod runtime;
mod session;
mod socket;

pub use message::{Command, Payload, Reply, read_string};
pub use port::Port;
pub use runtime::{Presence, ProcessInfo, Runtime};
pub use session::{DEFAULT_RUNDOWN, Provider, Session, SessionConfig, Stopper};

pub const RUNTIME_PROVIDER: &str = "Microsoft-Windows-DotNETRuntime";
pub const RUNDOWN_PROVIDER: &str = "Microsoft-Windows-DotNETRuntimeRundown";
pub const SAMPLE_PROVIDER: &str = "Microsoft-DotNETCore-SampleProfiler";
