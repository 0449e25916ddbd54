//! The kernel engine: compiles the IR to eBPF, attaches it and reads its results.
//!
//! [`Compiled::new`] turns a program into an object: `codegen` walks the IR and writes instructions
//! through `asm`, leaving maps, events, stacks and the choice of programs to the modules of those
//! names. [`Compiled::load`] hands the object to the kernel and gives a [`KernelEngine`].

#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
mod arch;
mod asm;
mod attach;
mod codegen;
mod engine;
mod events;
mod faults;
mod features;
mod fired;
mod frequency;
mod gate;
mod kernel_names;
mod kernel_types;
mod load;
mod maps;
mod object;
mod stack;
mod syscalls;

pub use engine::{Compiled, KernelEngine, Options};
pub use features::Feature;
pub use kernel_names::{KernelNames, kernel_address};
pub use kernel_types::read_types_ahead;
