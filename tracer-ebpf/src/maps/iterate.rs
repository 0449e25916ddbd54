//! `for` over a map with keys.

use sonde_dsl::engine::EngineError;
use sonde_dsl::ir::{Block, Dest};

use super::table::Table;
use crate::asm::{Control, Helper, Loop, Operand};
use crate::codegen::{Callback, Emitter};
use crate::features::Feature;

impl Table {
    /// An iterated table has one pool, no packed leaves, and nothing in front of it by then.
    pub fn for_each(&self, cx: &mut Emitter<'_>, key: &[Dest], value: &[Dest], body: &Block) {
        if !Feature::ForEachMapElement.is_present() {
            return cx.refuse(EngineError::new(
                "a loop over a map needs Linux 5.13 or later",
            ));
        }
        // `leaving` stays set if the body breaks or returns, so that later tiers are skipped.
        let (wanted, leaving) = (cx.scratch(8), cx.scratch(8));
        let side = self.sides.current(cx);
        let tag = self.tag(cx, side);
        cx.store_word(wanted, tag);
        cx.store_word(leaving, 0);
        let round =
            |cx: &mut Emitter<'_>, [_, entry_key, cell, _]: [crate::asm::Var; 4], labels: Loop| {
                if self.key.tagged {
                    let (tag, wanted) = (cx.load_word(entry_key.at(0)), cx.load_word(wanted));
                    cx.jump_if(tag.differs(wanted), labels.next);
                }
                self.key.load(cx, entry_key.at(0), key);
                self.cell.load(cx, cell.at(0), value);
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
}
