//! Types that no walk will find, as in `@x = @x + 1`. They are integers.
//!
//! One guess may give other things their real types, so the safest guesses come first, with more
//! walks in between.

use super::Checker;

/// What the assignments to a variable or map waited for in the last walk.
#[derive(Debug, Clone, Copy, Default)]
pub struct Waiting {
    for_itself: bool,
    for_others: bool,
}

impl Waiting {
    pub fn note(&mut self, is_for_itself: bool) {
        self.for_itself |= is_for_itself;
        self.for_others |= !is_for_itself;
    }
}

impl Checker<'_> {
    /// Tells whether there was anything to guess.
    pub(super) fn guess_types(&mut self) -> bool {
        let safest_first: [fn(Waiting) -> bool; 4] = [
            |waiting| waiting.for_itself && !waiting.for_others,
            |waiting| waiting.for_itself,
            |waiting| !waiting.for_others,
            |_| true,
        ];
        let guess = |pick| self.guess_variables(pick) || self.guess_map_values(pick);
        safest_first.into_iter().any(guess) || self.guess_map_keys()
    }
}
