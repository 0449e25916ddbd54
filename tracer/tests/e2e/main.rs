//! End-to-end tests: the `sonde` binary, on a real kernel, tracing programs whose right answer
//! is known. They need root. Each area is a module; docs/development.md explains the harness.

#[macro_use]
pub mod harness;

mod attaching;
mod c;
mod codegen;
mod command_line;
mod containers;
mod disk_tools;
mod documentation;
mod dotnet_probes;
mod dotnet_tools;
mod dtrace;
mod dumps;
mod editors;
mod examples;
mod exported;
mod extensions;
mod faults;
mod function_tools;
mod gcdump;
mod harness_checks;
mod kernel_probes;
mod languages;
mod large_scripts;
mod listing;
mod lock_tools;
mod maps;
mod monitor;
mod network_tools;
mod packages;
mod primitives;
mod printing;
mod random;
mod report;
mod run_loop;
mod serve;
mod stacks;
mod storefront;
mod strace;
mod syscalls;
mod system_tools;
mod targets;
mod tools;
mod tutorial;
mod unprivileged;
mod user_probes;
