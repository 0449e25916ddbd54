//! Finding the pattern that the current stack matches.

use sonde_dsl::types::Int;

use super::{Capture, FOUND, GO_ON, STOP, State, mix};
use crate::asm::{Alu, Control, Helper, Label, Operand, Place, Var};
use crate::codegen::Emitter;
use crate::object::FunctionRef;
use crate::stack::arch;
use crate::stack::layout::{self, Cache, WINDOW, head, leaf, run};

/// A pattern under more branches than this is never found, and its stack is copied each time.
const MOST_BRANCHES: u32 = 96;

impl Capture {
    /// Sets the sample's id, or jumps to `unknown`. The head is filled from its owner to its stack
    /// pointer. Hashes only find a candidate: all that identifies the stack is then compared.
    pub(super) fn recognise(self, cx: &mut Emitter<'_>, unknown: Label) {
        let (descend, check_run) = (self.descend(cx), self.check_run(cx));
        let epoch = cx.load_word(self.plan.cached(Cache::EPOCH));
        let key = self.root_key(cx);
        self.put(cx, State::Key, key);
        let outcome = self.iterate(cx, MOST_BRANCHES, descend);
        cx.jump_if(outcome.differs(FOUND), unknown);

        let index = self.get(cx, State::Cursor);
        let node = self.node(cx, index);
        for word in 0..leaf::RUNS - leaf::OWNER {
            let expected = cx.load_word(node.plus(8 * (leaf::OWNER + word)));
            let actual = cx.load_word(self.head(head::OWNER + word));
            cx.jump_if(actual.differs(expected), unknown);
        }
        let id = cx.load_word(node.plus(8 * leaf::ID));
        cx.store_word(self.head(head::ID), id);
        cx.update(index, Alu::Add, leaf::RUNS);
        self.put(cx, State::Cursor, index);
        let outcome = self.iterate(cx, leaf::MOST_RUNS, check_run);
        cx.jump_if(outcome.differs(FOUND), unknown);
        if self.user {
            let (end, check_anchor) = (self.get(cx, State::Cursor), self.check_anchor(cx));
            let node = self.node(cx, end);
            let first = cx.load_word(node.plus(8));
            cx.when(first.differs(0), |cx| {
                let outcome = self.iterate(cx, leaf::MOST_ANCHORS, check_anchor);
                cx.jump_if(outcome.differs(FOUND), unknown);
            });
        }

        let now = cx.load_word(self.plan.cached(Cache::EPOCH));
        cx.update(epoch, Alu::And, !1u64);
        cx.jump_if(now.differs(epoch), unknown);
    }

    /// As `Pattern::root_key`.
    pub(super) fn root_key(self, cx: &mut Emitter<'_>) -> Var {
        let key = cx.load_word(self.head(head::SP));
        let mut key = cx.and(key, layout::depth_mask(self.user));
        for word in [head::OWNER, head::IP, head::SHAPE] {
            let word = cx.load_word(self.head(word));
            key = mix(cx, key, word);
        }
        key
    }

    fn node(self, cx: &mut Emitter<'_>, index: Var) -> Place {
        let cache = self.plan.cache;
        self.plan
            .cached_at(cx, cache.first_node(), index, cache.nodes - 1)
    }

    /// Follows one edge.
    fn descend(self, cx: &mut Emitter<'_>) -> FunctionRef {
        self.routine(cx, "descend", |cx, _| {
            let key = self.get(cx, State::Key);
            let slots =
                self.plan
                    .cached_at(cx, Cache::EDGES, key, self.plan.cache.edges - Cache::WAYS);
            let index = cx.unset();
            cx.block(|cx, found| {
                for way in 0..Cache::WAYS {
                    let slot = cx.load_word(slots.plus(8 * way));
                    cx.set(index, slot);
                    let difference = cx.xor(slot, key);
                    cx.update(difference, Alu::Shr, 32);
                    cx.jump_if(difference.equals(0), found);
                }
                cx.ret(STOP);
            });
            let index = cx.wrap(index, Int::U32);
            let node = self.node(cx, index);
            let branch = cx.load_word(node);
            cx.when(branch.equals(0), |cx| {
                self.put(cx, State::Cursor, index);
                cx.ret(FOUND);
            });
            self.read_run(cx, branch);
            let value = cx.load_word(self.window());
            let is_relative = cx.and(branch, 1 << 24);
            cx.when(is_relative.differs(0), |cx| {
                let sp = cx.load_word(self.head(head::SP));
                cx.update(value, Alu::Sub, sp);
            });
            cx.update(value, Alu::Shl, 16);
            let key = mix(cx, index, value);
            self.put(cx, State::Key, key);
            cx.ret(GO_ON);
        })
    }

    /// Compares one run of a leaf.
    fn check_run(self, cx: &mut Emitter<'_>) -> FunctionRef {
        self.routine(cx, "check_run", |cx, _| {
            let index = self.get(cx, State::Cursor);
            let node = self.node(cx, index);
            let stretch = cx.load_word(node);
            cx.when(stretch.equals(0), |cx| cx.ret(FOUND));
            self.read_run(cx, stretch);
            let counts = [16, 24].map(|shift| {
                let count = cx.shr(stretch, shift);
                let count = cx.and(count, 0xff);
                cx.update(index, Alu::Add, count);
                cx.update(count, Alu::Shl, 3);
                cx.clamp(count, 8 * run::MOST_CHECKS)
            });
            cx.update(index, Alu::Add, 1);
            self.put(cx, State::Cursor, index);
            self.check_words(cx, node.plus(8), counts[0], 0.into());
            if self.user {
                let (links, sp) = (
                    cx.index(node.plus(8), counts[0]),
                    cx.load_word(self.head(head::SP)),
                );
                self.check_words(cx, links, counts[1], sp.into());
            }
            // Looking ahead saves a call.
            let index = self.get(cx, State::Cursor);
            let next = self.node(cx, index);
            let next = cx.load_word(next);
            cx.when(next.equals(0), |cx| cx.ret(FOUND));
            cx.ret(GO_ON);
        })
    }

    /// Compares the anchor that follows the cursor.
    fn check_anchor(self, cx: &mut Emitter<'_>) -> FunctionRef {
        self.routine(cx, "check_anchor", |cx, _| {
            let index = self.get(cx, State::Cursor);
            let node = self.node(cx, index);
            let (address, expected) = (cx.load_word(node.plus(8)), cx.load_word(node.plus(16)));
            cx.when(address.equals(0), |cx| cx.ret(FOUND));
            cx.update(index, Alu::Add, 2);
            self.put(cx, State::Cursor, index);
            cx.call(Helper::ReadUser, (self.window(), 8, address));
            let actual = cx.load_word(self.window());
            cx.when(actual.equals(expected), |cx| cx.ret(GO_ON));
            cx.copy(self.state(State::Outdated), self.state(State::Cursor), 8);
            cx.ret(STOP);
        })
    }

    /// Returns from the routine unless each word, less `base`, is as its check says.
    fn check_words(self, cx: &mut Emitter<'_>, checks: Place, bytes: Var, base: Operand) {
        let differences = cx.var(0);
        cx.repeat(bytes, 8, |cx, position, _| {
            let check = cx.index(checks, position);
            let check = cx.load_word(check);
            let offset = cx.and(check, WINDOW - 8);
            let place = cx.index(self.window(), offset);
            let value = cx.load_word(place);
            cx.update(value, Alu::Sub, base);
            cx.update(value, Alu::Shl, 16);
            cx.update(value, Alu::Xor, check);
            cx.update(differences, Alu::Or, value);
        });
        cx.when(differences.above(0xffff), |cx| cx.ret(STOP));
    }

    /// A read that fails leaves zeros, which match no check.
    fn read_run(self, cx: &mut Emitter<'_>, stretch: Var) {
        let offset = cx.alu(Alu::SignedShr, stretch, 32);
        let link = arch::LINK_REGISTER.map(|_| (run::LINK_REGISTER, State::LinkRegister));
        cx.block(|cx, done| {
            for (mark, state) in [(run::FRAME_POINTER, State::FramePointer)]
                .into_iter()
                .chain(link)
            {
                cx.when(offset.equals(mark), |cx| {
                    let register = self.get(cx, state);
                    cx.store_word(self.window(), register);
                    cx.jump(done);
                });
            }
            let address = cx.load_word(self.head(head::SP));
            cx.update(address, Alu::Add, offset);
            let length = cx.and(stretch, 2 * WINDOW - 1);
            self.read_window(cx, address, length);
        });
    }
}
