//! The .NET runtime's diagnostics socket, traces, heaps and dumps.
//!
//! [`ipc`] finds a runtime and starts a session, [`nettrace`] turns the session's bytes or a file's
//! into events, and [`methods`] names the addresses in their stacks. All I/O blocks. Whatever a
//! runtime sends is assumed to be hostile.

pub mod counters;
mod error;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod heap;
pub mod ipc;
pub mod manifest;
pub mod methods;
pub mod nettrace;
mod rundown;
pub mod samples;

pub use error::{Error, Result};
pub use rundown::SpareRundown;
