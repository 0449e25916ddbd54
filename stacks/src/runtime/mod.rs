//! Language runtimes: the functions of a program that has no machine code of its own in any file.
//!
//! A [`Signature`] finds a runtime in a process by what it exports. Whatever the runtime, each of
//! its frames becomes a [`SourceFrame`], which a trace holds as one more location.
//!
//! An interpreter keeps its frames on the heap. See [`interpreter`]. A compiler's are on the
//! native stack, and the unwinder asks for them: see `unwind::generated`.

pub(crate) mod dotnet;
mod frames;
mod host;
pub(crate) mod hotspot;
pub(crate) mod inspector;
mod interpreter;
mod php;
mod python;
pub(crate) mod ruby;
pub(crate) mod v8;

pub use dotnet::knows_dotnet;
pub use frames::SourceFrame;
pub(crate) use frames::SourceFrames;
pub use host::{Host, Signature, Target};
pub(crate) use inspector::{Call, Findings, Inspector};
pub(crate) use interpreter::{Build, Interpreters, Recognised, suggests_interpreter};
pub use interpreter::{Instance, may_interpret, program};
