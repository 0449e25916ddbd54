//! What the tasks share with the end-to-end tests: running programs, and getting runtimes.

pub mod cache;
pub mod chain;
pub mod conda;
pub mod debian;
pub mod dotnet;
pub mod java;
pub mod package;
pub mod runtimes;
pub mod shell;
pub mod workloads;
