//! Language runtimes: the functions of a program that has no machine code of its own in any file.
//!
//! A [`Signature`] finds a runtime in a process by what it exports. Whatever the runtime, each of
//! its frames becomes a [`SourceFrame`], which a trace holds as one more location.

pub(crate) mod dotnet;
mod frames;
mod host;
pub(crate) mod hotspot;
pub(crate) mod inspector;
pub(crate) mod v8;

pub use frames::SourceFrame;
pub(crate) use frames::SourceFrames;
pub use host::{Host, Signature, Target};
pub(crate) use inspector::{Call, Findings, Inspector};
