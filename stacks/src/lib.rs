//! Addresses to frames: unwinding and symbols.
//!
//! [`Processes`] knows what each process had mapped, and when. An [`Unwinder`] turns a thread's
//! registers and stack into a [`Trace`] of addresses, and a [`Symbolizer`] turns those into
//! [`Frame`]s. None of them knows where a sample came from.
//!
//! Every file is assumed to be hostile: see [`file`].

pub mod a64;
pub mod assembly;
pub mod debuginfo;
mod debuginfod;
pub mod download;
pub mod elf;
pub mod file;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod go;
pub mod kallsyms;
pub mod maps;
mod module;
pub mod process;
pub mod runtime;
pub mod symbols;
mod trace;
pub mod unwind;

pub use process::{Processes, SpaceId};
pub use symbols::{Detail, Frame, Language, Symbolizer};
pub use trace::{End, Location, Trace};
pub use unwind::Unwinder;
