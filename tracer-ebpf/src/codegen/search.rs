//! Finding one string in another.
//!
//! Both are copied to fixed places, so that all searches of similar size share one routine.

use sonde_dsl::ir::Shape;

use super::outline::MOST_ROUNDS;
use super::{Buffer, Bytes, Emitter};
use crate::asm::{Control, Label, Linkage, Place, Var};

/// How many words one round compares.
const STRIDE: u32 = 16;

#[derive(Clone, Copy)]
struct Search {
    haystack: Buffer,
    needle: Buffer,
    /// The offset that is being tried, and at the end the result.
    offset: Place,
    /// How much of the needle is known to be there.
    matched: Place,
}

impl Emitter<'_> {
    pub(super) fn find(&mut self, haystack: Bytes<'_>, needle: Bytes<'_>) -> Var {
        let capacities = [
            haystack.capacity().max(1).next_multiple_of(256),
            needle.capacity().max(16).next_power_of_two(),
        ];
        let shapes = capacities.map(Shape::Bytes);
        let [haystack_size, needle_size] = shapes.map(Buffer::size);
        let memory = self.fixed_scratch("search", 16 + haystack_size + needle_size);
        let search = Search {
            offset: memory,
            matched: memory.plus(8),
            haystack: Buffer::at(shapes[0], memory.plus(16)),
            needle: Buffer::at(shapes[1], memory.plus(16 + haystack_size)),
        };
        self.assign(search.haystack, haystack);
        self.assign(search.needle, needle);

        let name = format!("find_{}_in_{}", capacities[1], capacities[0]);
        let routine = self.routine(&name, Linkage::Global, |cx, [slot]| {
            cx.enter_scratch(slot);
            cx.zero(memory, 16);
            let steps = u64::from(capacities[0] + 1) * u64::from(capacities[1] / 8 + 1);
            let rounds = (steps / u64::from(STRIDE) + 1).min(MOST_ROUNDS.into());
            cx.drive(rounds as u32, |cx, stop| {
                cx.repeat(STRIDE, 1, |cx, _, _| cx.compare_next_word(search, stop));
            });
            let offset = cx.load_word(search.offset);
            cx.ret(offset);
        });
        let slot = self.scratch_slot();
        self.call_function(routine, (slot,))
    }

    fn compare_next_word(&mut self, search: Search, stop: Label) {
        let Search {
            haystack, needle, ..
        } = search;
        let [offset, matched, available, wanted] =
            [search.offset, search.matched, haystack.place, needle.place]
                .map(|word| self.load_word(word));
        let end = self.add(offset, wanted);
        self.when(end.above(available), |cx| {
            cx.store_word(search.offset, -1);
            cx.jump(stop);
        });
        self.jump_if(matched.at_least(wanted), stop);

        let reached = self.add(offset, matched);
        let words = [(haystack, reached), (needle, matched)].map(|(buffer, at)| {
            let at = self.clamp(at, Buffer::capacity(buffer.shape));
            self.index(buffer.bytes(), at)
        });
        let (rest, zero) = (self.sub(wanted, matched), self.var(0));
        let bits = self.word_difference(words, zero, rest.into());
        let (more, following) = (self.add(matched, 8), self.add(offset, 1));
        self.either(
            bits.equals(0),
            |cx| cx.store_word(search.matched, more),
            |cx| {
                cx.store_word(search.offset, following);
                cx.store_word(search.matched, 0);
            },
        );
    }
}
