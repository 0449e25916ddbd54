//! What a script does with a map, as far as that decides how it can be served.

use sonde_dsl::ir::{Action, AfterRead, BinaryOp, MapId, Op, Program, Word, walk};

#[derive(Debug, Clone, Copy)]
pub struct Usage {
    /// Nothing in the script would notice if its rows were taken away.
    pub is_write_only: bool,
    /// A plain map whose every change adds a constant that is not negative.
    pub only_counts: bool,
    pub is_cleared: bool,
}

impl Usage {
    pub fn of(program: &Program, map: MapId) -> Self {
        let (mut is_write_only, mut only_counts, mut is_cleared) = (true, true, false);
        let mut note = |op: &Op| match *op {
            Op::Aggregate { .. } => {}
            Op::MapUpdate {
                op: BinaryOp::Add,
                operand: Word::Imm(..0x8000_0000_0000_0000),
                old,
                ..
            } => is_write_only &= old.is_none(),
            _ => {
                is_write_only = false;
                only_counts &= !op.writes_map();
            }
        };
        for probe in &program.probes {
            walk(&probe.body.code, &mut |inst| {
                if inst.op.map() == Some(map) {
                    note(&inst.op);
                }
            });
        }
        for event in &program.events {
            match &event.action {
                Action::Table(table) => is_write_only &= !table.maps.contains(&map),
                Action::HeatMap(shown) => is_write_only &= *shown != map,
                Action::Clear(emptied)
                | Action::Zero(emptied)
                | Action::PrintMap(emptied, AfterRead::Clear | AfterRead::Zero) => {
                    is_cleared |= *emptied == map;
                }
                _ => {}
            }
        }
        Self {
            is_write_only,
            only_counts,
            is_cleared,
        }
    }
}
