//! Counts of what went wrong, by site and cause.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use sonde_dsl::engine::Fault;
use sonde_dsl::ir::{Cause, SiteId};

use crate::asm::Builder;
use crate::load::Loaded;
use crate::object::Global;

/// One counter for each fault that the code can have.
#[derive(Debug, Default)]
pub struct Faults {
    counters: RefCell<BTreeMap<(SiteId, Cause), Global>>,
}

impl Faults {
    /// Writes code that counts one at [`Builder::site`].
    pub fn count(&self, b: &mut Builder, cause: Cause) {
        let mut counters = self.counters.borrow_mut();
        let entry = counters.entry((b.site(), cause));
        let counter = *entry.or_insert_with(|| b.object.global(8));
        b.atomic_add(counter.place(), 1);
    }

    /// Every count that is not zero.
    pub fn read(&self, loaded: &Loaded) -> Vec<Fault> {
        let read = |(&(site, cause), &counter)| {
            let count = loaded.words(counter)[0].load(Relaxed);
            (count != 0).then_some(Fault { site, cause, count })
        };
        self.counters.borrow().iter().filter_map(read).collect()
    }
}
