//! What the whole script does with each map.

use sonde_dsl::ir::{Action, AfterRead, BinaryOp, CONTAINERS, Op, ProbeId, Program};
use sonde_dsl::probe::ProbeKind;

use crate::frequency::{Frequency, each_op, is_hot};

#[derive(Debug, Clone, Default)]
pub struct Usage {
    /// A probe looks at a value, or at whether a key is there.
    pub read: bool,
    /// That happens at a pace that traced programs set.
    pub read_often: bool,
    pub assigned: bool,
    /// A probe changes a value in place.
    pub updated: bool,
    /// It does more there than add or subtract, or it uses the value from before.
    pub computed: bool,
    pub deleted: bool,
    pub measured: bool,
    pub iterated: bool,
    /// It is measured or iterated before `end`.
    pub surveyed_early: bool,
    /// The `end` probes that do so.
    pub surveyed_at_end: Vec<ProbeId>,
    /// The probes that the tracer fires and that iterate it.
    pub iterated_by: Vec<ProbeId>,
    /// How many instructions name it.
    pub sites: usize,
    /// An attached probe changes it.
    pub live: bool,
    /// It is cleared or zeroed before `end`.
    pub reset: bool,
    /// The most keys that can ever be inserted.
    pub insertions: u64,
    /// Each probe that the tracer fires and that inserts in a loop, and the most that it inserts.
    pub bursts: Vec<(ProbeId, u64)>,
}

impl Usage {
    /// By map.
    pub fn survey(program: &Program) -> Vec<Self> {
        let mut usages = vec![Self::default(); program.maps.len()];
        for (id, probe) in (0..).map(ProbeId).zip(&program.probes) {
            each_op(probe, &mut |op, frequency| {
                if let Some(map) = op.map() {
                    usages[map.index()].note(id, op, frequency);
                } else if let Op::Emit { event, .. } = op
                    && let Action::Clear(map)
                    | Action::Zero(map)
                    | Action::PrintMap(map, AfterRead::Clear | AfterRead::Zero) =
                        program.events[event.index()].action
                {
                    usages[map.index()].reset |= frequency.kind != ProbeKind::End;
                }
            });
        }
        if let Some(supplied) = program.maps.iter().position(|map| map.name == CONTAINERS) {
            usages[supplied].insertions = u64::MAX;
        }
        usages
    }

    fn note(&mut self, probe: ProbeId, op: &Op, frequency: Frequency) {
        self.sites += 1;
        match op {
            Op::MapGet { .. } => {
                self.read = true;
                self.read_often |= is_hot(frequency.kind);
            }
            Op::MapSet { .. } => self.assigned = true,
            Op::MapUpdate { op, old, .. } => {
                self.updated = true;
                self.computed |= old.is_some() || !matches!(op, BinaryOp::Add | BinaryOp::Sub);
            }
            Op::MapDelete { .. } => self.deleted = true,
            Op::MapLength { .. } => self.measured = true,
            Op::ForEach { .. } => {
                self.iterated = true;
                self.iterated_by
                    .extend((!frequency.is_concurrent()).then_some(probe));
            }
            _ => {}
        }
        if matches!(op, Op::MapLength { .. } | Op::ForEach { .. }) {
            match frequency.kind {
                ProbeKind::End => self.surveyed_at_end.push(probe),
                _ => self.surveyed_early = true,
            }
        }
        if matches!(
            op,
            Op::MapSet { .. } | Op::MapUpdate { .. } | Op::Aggregate { .. }
        ) {
            self.insertions = self.insertions.saturating_add(frequency.ever());
            if !frequency.is_concurrent() && frequency.per_firing > 1 {
                self.bursts.push((probe, frequency.per_firing));
            }
        }
        self.live |= op.writes_map() && frequency.is_concurrent();
    }

    /// Whether a plain map is only ever added to, which makes it a sum.
    pub fn only_adds(&self) -> bool {
        self.updated && !self.computed && !self.assigned
    }

    /// Whether probes never need to find what was put in, so that it can be kept in pieces.
    pub fn is_blind(&self) -> bool {
        !(self.read || self.deleted || self.measured || self.iterated)
    }
}
