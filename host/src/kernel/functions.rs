//! The kernel functions that can be traced.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashSet;

use super::tracefs::Tracefs;
use crate::Machine;
use crate::btf::KERNEL;
use crate::name::{Result, invalid, missing};
use crate::names::describe;
use crate::wildcard;

pub struct Traceable {
    /// In the format of `available_filter_functions`.
    list: String,
    /// Where in it each function's name is, and its module's, which is empty for the kernel.
    entries: Vec<(Range<usize>, Range<usize>)>,
}

impl Traceable {
    fn new(list: String) -> Self {
        // Each line is a range of addresses and a name.
        let blacklist = Tracefs::kprobe_blacklist().unwrap_or_default();
        let blacklist: HashSet<_> = blacklist
            .lines()
            .filter_map(|line| line.split_whitespace().nth(1))
            .collect();
        let mut entries = Vec::new();
        let mut start = 0;
        for line in list.split_inclusive('\n') {
            let text = line.trim_end().trim_end_matches(']');
            let (name, module) = text.split_once(" [").unwrap_or((text, ""));
            if !name.is_empty() && why_denied(name).is_none() && !blacklist.contains(name) {
                let end = start + text.len();
                entries.push((start..start + name.len(), end - module.len()..end));
            }
            start += line.len();
        }
        Self { list, entries }
    }

    pub fn read(machine: &Machine) -> Result<Self> {
        if let Some(path) = &machine.settings.traceable_functions {
            return std::fs::read_to_string(path)
                .map(Self::new)
                .map_err(|error| {
                    let (path, error) = (path.display(), describe(&error));
                    invalid(format!("Could not read functions from {path}: {error}"))
                });
        }
        let list = machine.tracefs()?.read("available_filter_functions");
        list.map(Self::new).map_err(|error| {
            missing(
                format!("this kernel does not say which functions can be traced: {}", describe(&error)),
                "Function tracing needs CONFIG_DYNAMIC_FTRACE=y. Name each function in full, or give a list with --traceable-functions.".to_owned(),
            )
        })
    }

    /// Modules and names, in the kernel's order.
    pub fn all(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries.iter().map(|(name, module)| {
            let module = if module.is_empty() {
                KERNEL
            } else {
                &self.list[module.clone()]
            };
            (module, &self.list[name.clone()])
        })
    }

    pub fn matching(&self, module: &str, function: &str) -> BTreeSet<(&str, &str)> {
        // A fragment is jumped to or has lost arguments, so it fires only when asked for by name.
        let is_fragment = |name: &str| name.contains(".part.") || name.ends_with(".cold");
        let prefix = function.split('*').next().unwrap_or(function);
        let wanted = |(its_module, name): &(&str, &str)| {
            name.starts_with(prefix)
                && wildcard::matches(function, name)
                && wildcard::matches(module, its_module)
                && (function == *name || !is_fragment(name))
        };
        self.all().filter(wanted).collect()
    }
}

/// Why a function must not be traced, though the kernel would allow it.
fn why_denied(name: &str) -> Option<&'static str> {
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
