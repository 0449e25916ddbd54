//! Completion and description of probes' names, from the running kernel.

use std::collections::BTreeSet;
use std::fs;

use sonde_dsl::editor::{Completion, Kind};
use sonde_dsl::host::Host;
use sonde_host::Machine;

const MOST_LINES: usize = 40;
const ITEMS: [&str; 5] = ["config", "fn", "import", "let", "macro"];

/// How many bytes at the end of `typed` to replace, and with what. It completes one part of a name.
pub fn complete(typed: &str, machine: &Machine) -> (usize, Vec<Completion>) {
    let parts: Vec<_> = typed.split(':').collect();
    let (index, last) = (parts.len() - 1, parts[parts.len() - 1]);
    let listed = |pattern: &str| machine.list(pattern, false).unwrap_or_default();
    let mut found = BTreeSet::new();
    match (Machine::probe_type(parts[0]), index) {
        (_, 0) => {
            let written = |name: &str| {
                if matches!(name, "begin" | "end") {
                    name.into()
                } else {
                    format!("{name}:")
                }
            };
            found.extend(
                Machine::probe_types()
                    .map(written)
                    .chain(ITEMS.map(String::from)),
            );
        }
        (Some("uprobe" | "uretprobe" | "usdt"), 1) => found.extend(files(last)),
        (Some(kind), _) => {
            // A tracepoint needs its category, but a function can do without its module.
            if (kind, index) != ("tracepoint", 1) {
                let names = listed(&format!("{typed}*"));
                // Only root can list those that can be traced.
                if names.is_empty() && kind.starts_with(['k', 'f']) {
                    let functions = machine
                        .kernel_functions()
                        .filter(|name| name.starts_with(last));
                    found.extend(functions.map(String::from));
                }
                let ends = names.iter().filter_map(|name| {
                    let start = name.trim_end_matches(':').rfind(':')?;
                    Some(name[start + 1..].to_owned())
                });
                found.extend(ends);
            }
            if matches!((kind, index), ("tracepoint", 1) | ("usdt", 2)) {
                let names = listed(&format!("{typed}*:*"));
                found.extend(
                    names
                        .iter()
                        .filter_map(|name| Some(format!("{}:", name.split(':').nth(index)?))),
                );
            }
            // Only root can list tracepoints, but the syscalls are known.
            if kind == "tracepoint" && found.is_empty() {
                found.extend(syscalls(&parts[1..]));
            }
        }
        (None, _) => {}
    }
    machine.take_warnings();
    let found = found.into_iter().filter(|name| name.starts_with(last));
    (
        last.len(),
        found
            .map(|name| Completion::new(name, Kind::Probe))
            .collect(),
    )
}

fn syscalls(parts: &[&str]) -> Vec<String> {
    match parts {
        [_] => vec!["syscalls:".into()],
        ["syscalls", _] => {
            let both = |event| ["enter", "exit"].map(|end| format!("sys_{end}_{event}"));
            sonde_host::syscalls::all()
                .iter()
                .flat_map(|syscall| both(syscall.event))
                .collect()
        }
        _ => Vec::new(),
    }
}

/// The paths that `typed` could be the start of.
fn files(typed: &str) -> Vec<String> {
    let folder = &typed[..typed.rfind('/').map_or(0, |slash| slash + 1)];
    let path = |entry: fs::DirEntry| {
        let end = if entry.path().is_dir() { '/' } else { ':' };
        Some(format!("{folder}{}{end}", entry.file_name().to_str()?))
    };
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(path)
        .collect()
}

/// The probes that `name` matches, with the arguments of a few.
pub fn describe(name: &str, machine: &Machine) -> Option<String> {
    let probes = machine
        .list(name, false)
        .ok()
        .filter(|probes| name.contains(':') && !probes.is_empty())?;
    let lines = if probes.len() <= 4 {
        machine.list(name, true).ok()?
    } else {
        probes.clone()
    };
    machine.take_warnings();
    let count = if probes.len() > 1 {
        format!("{} probes\n", probes.len())
    } else {
        String::new()
    };
    let more = if lines.len() > MOST_LINES {
        "\n..."
    } else {
        ""
    };
    Some(format!(
        "{count}```\n{}{more}\n```\n",
        lines[..lines.len().min(MOST_LINES)].join("\n")
    ))
}
