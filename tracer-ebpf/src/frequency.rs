//! How often each instruction can run, which decides how large tables and buffers must be.

use sonde_dsl::ir::{Inst, Op, Probe, Word};
use sonde_dsl::probe::ProbeKind;

/// A count that has no known bound. Sums and products saturate at it.
pub const UNBOUNDED: u64 = u64::MAX;

/// When one instruction runs.
#[derive(Debug, Clone, Copy)]
pub struct Frequency {
    pub kind: ProbeKind,
    /// The most times that it runs each time that its probe is fired.
    pub per_firing: u64,
}

impl Frequency {
    /// Whether it can run while the tracer does something else, such as read a map.
    pub fn is_concurrent(self) -> bool {
        !self.kind.is_fired_by_tracer()
    }

    /// The most times that it runs in all.
    pub fn ever(self) -> u64 {
        match self.kind {
            ProbeKind::Begin | ProbeKind::End | ProbeKind::Test => self.per_firing,
            _ => UNBOUNDED,
        }
    }
}

/// Whether traced programs set the pace of such a probe, rather than a clock or the tracer.
pub fn is_hot(kind: ProbeKind) -> bool {
    !kind.is_fired_by_tracer() && !matches!(kind, ProbeKind::Interval | ProbeKind::Profile)
}

/// Visits every instruction of `probe`.
pub fn each_op<'a>(probe: &'a Probe, visit: &mut impl FnMut(&'a Op, Frequency)) {
    let Some(kind) = probe.points.first().map(|point| point.kind) else {
        return;
    };
    let per_firing = match kind {
        ProbeKind::Bench | ProbeKind::Iterator => UNBOUNDED,
        _ => probe.points.len() as u64,
    };
    walk(&probe.body.code, Frequency { kind, per_firing }, visit);
}

fn walk<'a>(block: &'a [Inst], outer: Frequency, visit: &mut impl FnMut(&'a Op, Frequency)) {
    for Inst { op, .. } in block {
        visit(op, outer);
        let rounds = match *op {
            Op::Range {
                start: Word::Imm(start),
                end: Word::Imm(end),
                ..
            } => (end as i64).saturating_sub(start as i64).max(1) as u64,
            _ if op.is_loop() => UNBOUNDED,
            _ => 1,
        };
        let per_firing = outer.per_firing.saturating_mul(rounds);
        for block in op.blocks() {
            walk(
                block,
                Frequency {
                    per_firing,
                    ..outer
                },
                visit,
            );
        }
    }
}
