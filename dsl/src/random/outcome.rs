//! All that a script did, in a form that is the same for every engine.

use std::collections::BTreeMap;

use crate::engine::{Cell, Engine, Result, Row};
use crate::ir::{Action, AfterRead, Cause, MapId, ProbeId, Program, Shape, Storage};
use crate::probe::ProbeKind::{self, Begin, End};
use crate::record::Record;

const ROUNDS: u32 = 4;

/// Has `trigger` run each probe in turn (a few times over, but for `begin` and `end`), and acts on
/// the events as the run loop would. Gives a line for each event, printed row, row left at the
/// end, and cause of faults.
pub fn outcome<E: Engine>(
    program: &Program,
    engine: &mut E,
    mut trigger: impl FnMut(&mut E, ProbeId) -> Result<()>,
) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    let mut run = |engine: &mut E, lines: &mut _, stage: fn(ProbeKind) -> bool| {
        for (id, probe) in (0..).zip(&program.probes) {
            let kind = probe.points[0].kind;
            if stage(kind) {
                trigger(engine, ProbeId(id))?;
                // Only then is an engine sure to have all the events so far.
                if kind.is_fired_by_tracer() {
                    take_events(program, engine, lines)?;
                }
            }
        }
        Ok(())
    };
    run(engine, &mut lines, |kind| kind == Begin)?;
    for _ in 0..ROUNDS {
        run(engine, &mut lines, |kind| kind != Begin && kind != End)?;
    }
    engine.detach();
    take_events(program, engine, &mut lines)?;
    run(engine, &mut lines, |kind| kind == End)?;
    for map in (0..program.maps.len() as u32).map(MapId) {
        lines.extend(rows(program, map, engine.read_map(map, AfterRead::Keep)?));
    }
    let mut faults = BTreeMap::new();
    // How often memory is read is up to the optimiser.
    for fault in engine
        .faults()
        .iter()
        .filter(|fault| fault.cause != Cause::ReadFailed)
    {
        *faults.entry(fault.cause).or_insert(0) += fault.count;
    }
    lines.extend(
        faults
            .iter()
            .map(|(cause, count)| format!("{count} {cause:?}")),
    );
    Ok(lines)
}

/// Describes the first line that differs.
pub fn difference(expected: &[String], found: &[String]) -> Option<String> {
    let at = (0..expected.len().max(found.len())).find(|&at| expected.get(at) != found.get(at))?;
    let [expected, found] =
        [expected, found].map(|lines| lines.get(at).map_or("nothing", |line| line));
    Some(format!(
        "result {at} differs\n  expected: {expected}\n  found:    {found}"
    ))
}

fn take_events(program: &Program, engine: &mut impl Engine, lines: &mut Vec<String>) -> Result<()> {
    while let Some((event, record)) = engine.next_event() {
        let event = &program.events[event.index()];
        match event.action {
            Action::PrintMap(map, after) => {
                lines.extend(rows(program, map, engine.read_map(map, after)?))
            }
            Action::Clear(map) => drop(engine.read_map(map, AfterRead::Clear)?),
            Action::Zero(map) => drop(engine.read_map(map, AfterRead::Zero)?),
            _ => {
                let shapes: Vec<_> = event.arguments.iter().flat_map(|ty| ty.shapes()).collect();
                let at = program.sites[event.site.index()].span.start;
                lines.push(format!("event at byte {at}: {}", leaves(&shapes, record)));
            }
        }
    }
    Ok(())
}

fn rows(program: &Program, map: MapId, rows: Vec<Row>) -> Vec<String> {
    let map = &program.maps[map.index()];
    let (key_shapes, storage) = (map.key_shapes(), map.storage());
    let line = |Row { key, cell }| {
        let value = match (cell, &storage) {
            (Cell::Leaves(record), Storage::Leaves(shapes)) => leaves(shapes, Record(&record)),
            (cell, _) => format!("{cell:?}"),
        };
        format!(
            "{}[{}]: {value}",
            map.name,
            leaves(&key_shapes, Record(&key))
        )
    };
    let mut lines: Vec<_> = rows.into_iter().map(line).collect();
    lines.sort_unstable();
    lines
}

fn leaves(shapes: &[Shape], mut record: Record<'_>) -> String {
    let leaf = |shape: &Shape| match shape {
        Shape::Word => (record.word() as i64).to_string(),
        _ => format!("\"{}\"", record.bytes().escape_ascii()),
    };
    shapes.iter().map(leaf).collect::<Vec<_>>().join(", ")
}
