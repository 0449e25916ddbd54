//! The kernel functions that can be traced.

use std::collections::BTreeSet;

use crate::Machine;
use crate::btf::KERNEL;
use crate::name::{Result, invalid, missing};
use crate::names::describe;
use crate::wildcard;

/// The text of a list in the format of `available_filter_functions`.
pub struct Traceable(String);

impl Traceable {
    pub fn read(machine: &Machine) -> Result<Self> {
        if let Some(path) = &machine.settings.traceable_functions {
            return std::fs::read_to_string(path).map(Self).map_err(|error| {
                let (path, error) = (path.display(), describe(&error));
                invalid(format!("Could not read functions from {path}: {error}"))
            });
        }
        let list = machine.tracefs()?.read("available_filter_functions");
        list.map(Self).map_err(|error| {
            missing(
                format!("this kernel does not say which functions can be traced: {}", describe(&error)),
                "Function tracing needs CONFIG_DYNAMIC_FTRACE=y. Name each function in full, or give a list with --traceable-functions.".to_owned(),
            )
        })
    }

    /// Modules and names, in the kernel's order.
    pub fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        let entries = self.0.lines().map(|line| match line.split_once(' ') {
            Some((name, module)) => (module.trim().trim_matches(['[', ']']), name),
            None => (KERNEL, line),
        });
        entries.filter(|(_, name)| !name.is_empty() && why_denied(name).is_none())
    }

    pub fn matching(&self, module: &str, function: &str) -> BTreeSet<(&str, &str)> {
        // A fragment is jumped to or has lost arguments, so it fires only when asked for by name.
        let is_fragment = |name: &str| name.contains(".part.") || name.ends_with(".cold");
        let wanted = |(its_module, name): &(&str, &str)| {
            wildcard::matches(function, name)
                && wildcard::matches(module, its_module)
                && (function == *name || !is_fragment(name))
        };
        self.all().filter(wanted).collect()
    }
}

/// Why a function must not be traced, though the kernel would allow it.
pub fn why_denied(name: &str) -> Option<&'static str> {
    if name.starts_with("rcu_") || name.starts_with("__rcu_read_") {
        Some("the kernel calls it to run a probe")
    } else if matches!(name, "arch_cpu_idle" | "default_idle") {
        Some("it runs where the kernel cannot run a probe")
    } else if name == "bpf_dispatcher_xdp_func" {
        Some("the kernel rewrites its first instruction")
    } else if name.starts_with("__ftrace_invalid_address__") {
        Some("it is not a function")
    } else {
        None
    }
}

/// Refuses a function that a probe names in full.
pub fn check_allowed(name: &str) -> Result<()> {
    match why_denied(name).filter(|_| !wildcard::is_pattern(name)) {
        Some(reason) => Err(missing(
            format!("Tracing {name} could hang the kernel: {reason}"),
            None,
        )),
        None => Ok(()),
    }
}
