//! `--probe-filter`.

use anyhow::{Result, anyhow};
use regex_lite::Regex;
use sonde_dsl::ir::{Block, Input, Inst, Op, Program, TableId};
use sonde_dsl::probe::{ProbeKind, ProbePoint};

/// Removes the points whose names do not match. Those that belong to sonde's own life stay.
pub fn keep_matching(program: &mut Program, pattern: &str) -> Result<()> {
    let regex = Regex::new(pattern)
        .map_err(|error| anyhow!("Invalid --probe-filter regex '{pattern}': {error}"))?;
    let is_kept = |point: &ProbePoint| {
        matches!(
            point.kind,
            ProbeKind::Begin | ProbeKind::End | ProbeKind::Signal
        ) || regex.is_match(&point.name)
    };
    for probe in program
        .probes
        .iter_mut()
        .filter(|probe| !probe.is_implicit())
    {
        let numbered = (0..).zip(&probe.points);
        let kept: Box<[u64]> = numbered
            .filter(|(_, point)| is_kept(point))
            .map(|(index, _)| index)
            .collect();
        if !kept.is_empty() && kept.len() < probe.points.len() {
            restore_indices(&mut probe.body.code, TableId(program.tables.len() as u32));
            program.tables.push(kept);
        }
        probe.points.retain(is_kept);
    }
    program.probes.retain(|probe| !probe.points.is_empty());
    if program.probes.iter().all(|probe| probe.is_implicit()) {
        program.probes.clear();
    }
    Ok(())
}

/// A body knows its points by their old indices, which `table` gives for the new ones.
fn restore_indices(block: &mut Block, table: TableId) {
    for mut inst in std::mem::take(block) {
        for inner in inst.op.blocks_mut() {
            restore_indices(inner, table);
        }
        let lookup = match inst.op {
            Op::Input {
                dst,
                input: Input::PointIndex,
            } => Some(Inst {
                op: Op::Lookup {
                    dst,
                    table,
                    index: dst.into(),
                },
                site: inst.site,
            }),
            _ => None,
        };
        block.push(inst);
        block.extend(lookup);
    }
}
