//! End-to-end tests: the `sonde` binary, on a real kernel, tracing programs whose right answer
//! is known. They need root. Each area is a module; docs/development.md explains the harness.

#[macro_use]
pub mod harness;

mod codegen;
mod documentation;
mod examples;
mod command_line;
mod harness_checks;
mod report;
mod tools;
mod maps;
mod primitives;
mod printing;
mod run_loop;
mod random;
mod stacks;
