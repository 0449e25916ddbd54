//! Samples, waits and system calls without eBPF: from perf events, ptrace and /proc.
//!
//! A tool's script is compiled for [`StandIn`], which has only the events that these sources can
//! give. [`Unprivileged`] runs it on the evaluator, fed by the first source that the kernel allows.

pub mod access;
#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
mod arch;
mod engine;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod perf;
mod polling;
pub mod procfs;
mod ptrace;
mod script;
mod sight;
pub mod snapshot;
mod source;
mod stack;
mod target;

pub use engine::Unprivileged;
pub use script::StandIn;
pub use target::{Selection, Target, members as cgroup_members};

/// Nanoseconds on the monotonic clock.
fn now() -> u64 {
    read_clock(rustix::time::ClockId::Monotonic)
}

fn read_clock(clock: rustix::time::ClockId) -> u64 {
    let time = rustix::time::clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
