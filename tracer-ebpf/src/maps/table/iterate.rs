//! `for` over a map with keys.
//!
//! An iterated table has one pool, and by then nothing in its slots.

use sonde_dsl::engine::EngineError;
use sonde_dsl::ir::{Block, Cause, Dest, ProbeId};

use super::Table;
use crate::asm::{Control, Helper, Loop, Operand, Place, Var};
use crate::codegen::{Callback, Emitter};
use crate::features::Feature;
use crate::maps::pool::Pool;
use crate::object::Global;

/// A list of a map's keys, for kernels before 5.13, on which a probe cannot walk a table.
///
/// User space writes it before it fires a probe that has such a loop, and that probe adds the keys
/// that it inserts. A key that has been deleted stays on the list, and is skipped.
#[derive(Debug, Clone)]
pub struct Roster {
    /// From each key to the one listed before it.
    pub links: Pool,
    /// How many keys are listed, then the last of them.
    pub head: Global,
    pub probes: Vec<ProbeId>,
}

impl Roster {
    pub(super) fn enrol(&self, cx: &mut Emitter<'_>, key: Place) {
        if !self.probes.contains(&cx.probe()) {
            return;
        }
        let (count, last) = (self.head.place(), self.head.place().plus(8));
        let error = self.links.insert(cx, key, last);
        let list = |cx: &mut Emitter<'_>| {
            cx.copy(last, key, self.links.key_size);
            cx.atomic_add(count, 1);
        };
        cx.either(error.equals(0), list, |cx| {
            cx.when(error.differs(-libc::EEXIST), |cx| cx.fault(Cause::MapFull));
        });
    }
}

impl Table {
    pub fn for_each(&self, cx: &mut Emitter<'_>, key: &[Dest], value: &[Dest], body: &Block) {
        let load = |cx: &mut Emitter<'_>, at_key: Place, cell: Place| {
            self.key.load(cx, at_key, key);
            self.cell.load(cx, cell, value);
        };
        match &self.roster {
            _ if Feature::ForEachMapElement.is_present() => self.walk_tiers(cx, load, body),
            Some(roster) if roster.probes.contains(&cx.probe()) => {
                self.walk_roster(cx, roster, load, body)
            }
            _ => cx.refuse(
                EngineError::new("A loop over a map needs Linux 5.13 in this type of probe")
                    .with_remedy("Loop in a begin, end or self probe, or print the map"),
            ),
        }
    }

    fn walk_tiers(
        &self,
        cx: &mut Emitter<'_>,
        load: impl FnOnce(&mut Emitter<'_>, Place, Place),
        body: &Block,
    ) {
        // `leaving` stays set if the body breaks or returns, so that later tiers are skipped.
        let (wanted, leaving) = (cx.scratch(8), cx.scratch(8));
        let side = self.sides.current(cx);
        let tag = self.tag(cx, side);
        cx.store_word(wanted, tag);
        cx.store_word(leaving, 0);
        let round = |cx: &mut Emitter<'_>, [_, key, cell, _]: [Var; 4], labels: Loop| {
            if self.key.tagged {
                let (tag, wanted) = (cx.load_word(key.at(0)), cx.load_word(wanted));
                cx.jump_if(tag.differs(wanted), labels.next);
            }
            load(cx, key.at(0), cell.at(0));
            cx.store_word(leaving, 1);
            cx.block(|cx, next| cx.loop_body(body, Loop { next, ..labels }));
            cx.store_word(leaving, 0);
        };
        let pool = &self.pools[0];
        cx.callback(round, |cx, each: Callback| {
            cx.block(|cx, done| {
                let visit = |cx: &mut Emitter<'_>, table: Operand| {
                    cx.call(
                        Helper::ForEachMapElement,
                        (table, each.function, each.environment, 0),
                    );
                    let left = cx.load_word(leaving);
                    cx.jump_if(left.differs(0), done);
                };
                pool.first
                    .into_iter()
                    .for_each(|first| visit(cx, first.into()));
                let Some(growth) = &pool.growth else { return };
                growth.when_overflowed(cx, |cx| {
                    pool.reserve
                        .into_iter()
                        .for_each(|reserve| visit(cx, reserve.into()));
                    cx.repeat(growth.tiers.len(), 1, |cx, index, _| {
                        let table = growth.tier(cx, index.into());
                        cx.jump_if(table.equals(0), done);
                        visit(cx, table.into());
                    });
                });
            });
        });
    }

    fn walk_roster(
        &self,
        cx: &mut Emitter<'_>,
        roster: &Roster,
        load: impl FnOnce(&mut Emitter<'_>, Place, Place),
        body: &Block,
    ) {
        let size = roster.links.key_size;
        let (rest, key) = (cx.scratch(8 + size), cx.scratch(self.key.space(0, size)));
        cx.copy(rest, roster.head.place(), 8 + size);
        cx.long_loop(|cx, labels| {
            let count = cx.load_word(rest);
            cx.jump_if(count.equals(0), labels.done);
            cx.atomic_add(rest, -1);
            cx.copy(key, rest.plus(8), size);
            let link = roster.links.find(cx, key);
            cx.jump_if(link.equals(0), labels.done);
            cx.copy(rest.plus(8), link.at(0), size);
            let cell = self.pools[0].find(cx, key);
            cx.jump_if(cell.equals(0), labels.next);
            load(cx, key, cell.at(0));
            cx.loop_body(body, labels);
        });
    }
}
