//! Moves `print(@m)` into the branches of an `if` that decides whether `@m` is reset, so that
//! [`super::fuse`] can join the two:
//!
//! ```text
//! print(@m); if (done) { exit(); } clear(@m);
//! if (done) { print(@m); exit(); } else { print(@m); } clear(@m);
//! ```
//!
//! A print takes along the events that follow it, which keeps the output in order.

use foldhash::HashSet;

use crate::ir::{Action, Block, Event, Function, Inst, MapId, Op, walk};

/// The most instructions that move together. Each is copied once for each `if` that it enters.
const LONGEST_RUN: usize = 64;

/// How many levels of `if` a print may go down.
const DEEPEST: u32 = 4;

pub fn sink_prints(function: &mut Function, events: &[Event]) {
    let mut pass = Pass {
        events,
        reset: HashSet::default(),
    };
    walk(&function.code, &mut |inst| {
        if let Some(&(Action::Clear(map) | Action::Zero(map))) = pass.action(&inst.op) {
            pass.reset.insert(map);
        }
    });
    if !pass.reset.is_empty() {
        pass.block(&mut function.code, DEEPEST);
    }
}

struct Pass<'a> {
    events: &'a [Event],
    /// The maps that the probe resets somewhere.
    reset: HashSet<MapId>,
}

impl<'a> Pass<'a> {
    fn action(&self, op: &Op) -> Option<&'a Action> {
        match op {
            Op::Emit { event, .. } => Some(&self.events[event.index()].action),
            _ => None,
        }
    }

    fn block(&self, block: &mut Block, levels: u32) {
        // Events that are being put off; the first is a print.
        let mut run = Block::new();
        for mut inst in std::mem::take(block) {
            let printed = |inst: &Inst| match self.action(&inst.op) {
                Some(&Action::PrintMap(map, _)) => Some(map).filter(|map| self.reset.contains(map)),
                _ => None,
            };
            // A print that has met its reset needs to go no further.
            let mut maps = Vec::new();
            for event in &run {
                match self.action(&event.op) {
                    Some(Action::Clear(map) | Action::Zero(map)) => maps.retain(|own| own != map),
                    _ => maps.extend(printed(event)),
                }
            }
            if maps.is_empty() {
                block.append(&mut run);
            }
            let is_event = self.action(&inst.op).is_some();
            if is_event && (printed(&inst).is_some() || !run.is_empty()) && run.len() < LONGEST_RUN
            {
                run.push(inst);
                continue;
            }
            let enters = levels > 0 && !run.is_empty() && self.decides(&inst.op, &maps);
            if !enters && !self.can_pass(&inst.op, &run) {
                block.append(&mut run);
            }
            for nested in inst.op.blocks_mut() {
                nested.splice(..0, run.iter().cloned());
                self.block(nested, levels - u32::from(enters));
            }
            if enters {
                run.clear();
            }
            block.push(inst);
        }
        block.append(&mut run);
    }

    /// Whether `op` is an `if` that may reset one of `maps`, or leave the block.
    fn decides(&self, op: &Op, maps: &[MapId]) -> bool {
        let mut decides = false;
        for branch in op.blocks().into_iter().filter(|_| !op.is_loop()) {
            walk(branch, &mut |Inst { op, .. }| {
                decides |= op.is_jump()
                    || matches!(self.action(op), Some(Action::Clear(map) | Action::Zero(map)) if maps.contains(map));
            });
        }
        decides
    }

    /// Whether the events of `run` can be sent after `op` instead of before it.
    fn can_pass(&self, op: &Op, run: &[Inst]) -> bool {
        let depends = |event: &Inst| {
            let map = match self.action(&event.op) {
                Some(&(Action::PrintMap(map, _) | Action::Clear(map) | Action::Zero(map))) => {
                    Some(map)
                }
                _ => None,
            };
            let sent = event.op.reads();
            map.is_some() && map == op.map()
                || op
                    .writes()
                    .into_iter()
                    .any(|dest| sent.contains(&dest.into()))
        };
        (!op.has_effects() || op.writes_map()) && !run.iter().any(depends)
    }
}
