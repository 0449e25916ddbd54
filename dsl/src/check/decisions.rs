//! The outcomes of `if comptime`.
//!
//! A condition may ask about a type that later widens. An early walk then takes the wrong branch,
//! and what that branch assigned would stay in the inferred types. So once the types have settled,
//! each condition whose outcome changed is pinned to its last one, and inference starts again.

use foldhash::HashMap;

use crate::ir::SiteId;

#[derive(Default)]
pub struct Decisions(HashMap<(usize, SiteId), Decision>);

struct Decision {
    taken: bool,
    has_changed: bool,
    is_pinned: bool,
}

impl Decisions {
    /// The branch to take, given what the condition in this unit and at this site says now.
    pub fn decide(&mut self, unit: usize, site: SiteId, taken: bool) -> bool {
        let decision = self.0.entry((unit, site)).or_insert(Decision {
            taken,
            has_changed: false,
            is_pinned: false,
        });
        if !decision.is_pinned && decision.taken != taken {
            (decision.taken, decision.has_changed) = (taken, true);
        }
        decision.taken
    }

    /// Tells whether there was anything to pin.
    pub fn pin_changed(&mut self) -> bool {
        let changed = self
            .0
            .values_mut()
            .filter(|decision| decision.has_changed && !decision.is_pinned);
        changed.map(|decision| decision.is_pinned = true).count() > 0
    }
}
