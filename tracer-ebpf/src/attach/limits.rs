//! `max_probes` and `max_bpf_progs`.

use sonde_dsl::engine::{EngineError, Result};
use sonde_dsl::ir::Program;

use super::batch;
use super::event::Event;
use super::plan::{self, Unit};
use super::source::Source;

/// Unless the script sets a limit, it applies to the probes that can slow the whole kernel or that
/// take tens of milliseconds each to detach.
const DEFAULT_MOST_PROBES: usize = 1024;

pub fn check(program: &Program, events: &[Event], process: Option<u32>) -> Result<()> {
    let is_costly = |event: &&Event| match event.source {
        Source::Uprobe(_) => !batch::takes_uprobes(process),
        ref source => source.is_slow_to_detach(),
    };
    let (counted, most): (Vec<_>, _) = match program.config.max_probes {
        Some(most) => (
            plan::runs(program).map(|(run, _)| run).collect(),
            most as usize,
        ),
        None => (
            events
                .iter()
                .filter(is_costly)
                .map(|event| event.runs[0])
                .collect(),
            DEFAULT_MOST_PROBES,
        ),
    };
    let Some(first_too_many) = counted.get(most) else {
        return Ok(());
    };
    let count = counted.len();
    let message = format!(
        "Can't attach to {count} probes because it exceeds the current limit of {most} probes."
    );
    Err(EngineError::new(message).at(first_too_many.site(program)).with_remedy(
        "You can increase the limit through the BPFTRACE_MAX_PROBES environment variable, but many probes can slow or freeze the machine.",
    ))
}

pub fn check_programs(program: &Program, units: &[Unit]) -> Result<()> {
    let Some(most) = program.config.max_bpf_progs else {
        return Ok(());
    };
    let Some(first_too_many) = units.get(most as usize) else {
        return Ok(());
    };
    let count = units.len();
    let message = format!(
        "Your program is trying to generate {count} BPF programs, which exceeds the current limit of {most}"
    );
    Err(EngineError::new(message)
        .at(first_too_many.site)
        .with_remedy(
            "You can increase the limit through the BPFTRACE_MAX_BPF_PROGS environment variable.",
        ))
}
