//! The language, from text to results, on the evaluator and a made-up machine.

mod errors;
mod extensions;
mod harness;
mod limits;
mod macros;
mod maps;
mod probes;
mod syntax;
mod values;
