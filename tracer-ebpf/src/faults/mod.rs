//! Counts of what went wrong, by site and cause.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use sonde_dsl::engine::Fault;
use sonde_dsl::ir::{Cause, SiteId};

use crate::asm::{Builder, Var};
use crate::load::Loaded;
use crate::object::Global;

const COUNTERS_IN_A_TABLE: u32 = 512;

/// One counter for each fault that the code can have.
#[derive(Debug, Default)]
pub struct Faults {
    counters: RefCell<BTreeMap<(SiteId, Cause), Counter>>,
    latest_table: Cell<Option<Global>>,
}

/// A word of a table, so that a routine can be told by a number which one to count in.
#[derive(Debug, Clone, Copy)]
pub struct Counter {
    pub table: Global,
    pub index: u32,
}

/// Writes code that counts one in the counter of `table` that `index` names.
pub fn count_in(b: &mut Builder, table: Global, index: Var) {
    let index = b.and(index, COUNTERS_IN_A_TABLE - 1);
    let offset = b.shl(index, 3);
    let counter = b.index(table.place(), offset);
    b.atomic_add(counter, 1);
}

impl Faults {
    /// The counter for [`Builder::site`].
    pub fn counter(&self, b: &mut Builder, cause: Cause) -> Counter {
        let mut counters = self.counters.borrow_mut();
        let index = counters.len() as u32 % COUNTERS_IN_A_TABLE;
        *counters.entry((b.site(), cause)).or_insert_with(|| {
            let latest = self.latest_table.get().filter(|_| index != 0);
            let table = latest.unwrap_or_else(|| b.object.global(8 * COUNTERS_IN_A_TABLE));
            self.latest_table.set(Some(table));
            Counter { table, index }
        })
    }

    /// Writes code that counts one at [`Builder::site`].
    pub fn count(&self, b: &mut Builder, cause: Cause) {
        let Counter { table, index } = self.counter(b, cause);
        b.atomic_add(table.place().plus(8 * index), 1);
    }

    /// Every count that is not zero.
    pub fn read(&self, loaded: &Loaded) -> Vec<Fault> {
        let read = |(&(site, cause), &Counter { table, index })| {
            let count = loaded.words(table)[index as usize].load(Relaxed);
            (count != 0).then_some(Fault { site, cause, count })
        };
        self.counters.borrow().iter().filter_map(read).collect()
    }
}
