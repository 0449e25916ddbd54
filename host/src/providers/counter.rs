//! `software` and `hardware`: every so many events of a perf counter.

use sonde_dsl::diagnostic::did_you_mean;
use sonde_dsl::probe::{ProbeKind, ProbePoint, Target};

use super::{Group, Provider, Request};
use crate::name::{Result, invalid, invalid_with, number};
use crate::wildcard;

pub const SOFTWARE: Provider = Provider {
    name: "software",
    aliases: &["s"],
    kind: ProbeKind::Software,
    group: Group::Kernel,
    expand: |request| expand(request, SOFTWARE_EVENTS),
    list: |request| request.list_prefixes(names(SOFTWARE_EVENTS)),
    ..Provider::PLAIN
};

pub const HARDWARE: Provider = Provider {
    name: "hardware",
    aliases: &["h"],
    kind: ProbeKind::Hardware,
    expand: |request| expand(request, HARDWARE_EVENTS),
    list: |request| request.list_prefixes(names(HARDWARE_EVENTS)),
    ..SOFTWARE
};

/// Each event's names and default period, in the order of perf's numbers for them.
type Events = &'static [(&'static [&'static str], u64)];

const SOFTWARE_EVENTS: Events = &[
    (&["cpu-clock", "cpu"], 1_000_000),
    (&["task-clock"], 1),
    (&["page-faults", "faults"], 100),
    (&["context-switches", "cs"], 1000),
    (&["cpu-migrations"], 1),
    (&["minor-faults"], 100),
    (&["major-faults"], 1),
    (&["alignment-faults"], 1),
    (&["emulation-faults"], 1),
    (&["dummy"], 1),
    (&["bpf-output"], 1),
];

const HARDWARE_EVENTS: Events = &[
    (&["cpu-cycles", "cycles"], 1_000_000),
    (&["instructions"], 1_000_000),
    (&["cache-references"], 1_000_000),
    (&["cache-misses"], 1_000_000),
    (&["branch-instructions", "branches"], 100_000),
    (&["branch-misses"], 100_000),
    (&["bus-cycles"], 100_000),
    (&["frontend-stalls"], 1_000_000),
    (&["backend-stalls"], 1_000_000),
    (&["ref-cycles"], 1_000_000),
];

fn names(events: Events) -> impl Iterator<Item = &'static str> {
    events.iter().flat_map(|(names, _)| names.iter().copied())
}

fn expand(request: &Request<'_>, events: Events) -> Result<Vec<ProbePoint>> {
    let provider = &request.name.provider;
    let (event, count) = match request.name.parts()[..] {
        [event] | [event, "" | "*"] => (event, 0),
        [event, count] => {
            let wrong = || invalid(format!("Invalid count for {provider} probe: {count}"));
            (
                event,
                number(count)
                    .filter(|count| *count <= i64::MAX as u64)
                    .ok_or_else(wrong)?,
            )
        }
        _ => return Err(request.name.wrong_count("1 or 2")),
    };
    if wildcard::is_pattern(event) {
        return Err(invalid(format!(
            "wildcards are not allowed for {provider} probe type"
        )));
    }
    let Some(config) = events.iter().position(|(names, _)| names.contains(&event)) else {
        let hint = did_you_mean(event, names(events));
        return Err(invalid_with(
            format!("{event} is not a {provider} probe"),
            hint,
        ));
    };
    let (name, period) = match count {
        0 => (event.into(), events[config].1),
        _ => (format!("{event}:{count}"), count),
    };
    let config = config as u64;
    Ok(vec![request.point(
        &name,
        None,
        Target::Counter { config, period },
    )])
}
