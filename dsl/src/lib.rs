//! The tracing language: text to typed IR, and an evaluator for that IR.
//!
//! This crate does no I/O. What it needs from the machine arrives through [`host::Host`].

#![forbid(unsafe_code)]

pub mod c;
pub mod config;
pub mod diagnostic;
pub mod dtrace;
pub mod editor;
pub mod engine;
pub mod eval;
pub mod format;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod host;
pub mod ir;
pub mod optimize;
pub mod probe;
pub mod random;
pub mod record;
pub mod source;
pub mod types;

mod builtins;
mod check;
mod compile;
mod script;
mod syntax;

pub use builtins::reference;
pub use compile::{
    Compilation, Mode, NamedOption, Options, compile, compile_unoptimized, probe_patterns,
};
pub use syntax::layout::{Style, lay_out};
pub use syntax::literal::parse_integer;
