//! ptrace, used so that the tracee outlives the tracer unharmed, whenever that dies.
//!
//! - A thread is seized and interrupted, never sent SIGSTOP, so no stop outlasts the tracer.
//! - A signal's stop is looked at but never consumed. The kernel forgets the signal of a stop that `wait`
//!   has reported, and delivers it otherwise.
//! - No seccomp filter is added: with no tracer, it would fail the calls that it selects.
//! - A call that only the tracing has interrupted is restarted: see [`restart`].
//! - A thread is not stopped in a call that cannot be restarted: see [`partial`].

mod alarm;
mod calls;
pub mod partial;
mod pause;
mod restart;
mod syscalls;

pub use calls::{can_be_called, read_memory};
pub use pause::{Paused, Pauser};
pub use restart::{can_sleep, is_unharmed_by_a_stop};
pub use syscalls::open;
