//! What the language has beyond bpftrace's.

mod aggregations;
mod returns;
mod speculation;
mod strings;
mod tasks;
mod views;

use crate::harness::*;

/// The path of a workload's program.
fn path_of(name: &str) -> String {
    workload(name).to_string()
}
