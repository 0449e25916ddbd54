//! The machine that runs walkers: see [`sonde_stacks::runtime::program`].
//!
//! A walker is data, which user space adds when it meets an interpreter. So the verifier checks
//! this one small function however many interpreters there are, and none need be known at the start.

use libbpf_rs::libbpf_sys as sys;
use sonde_dsl::types::Int;
use sonde_stacks::runtime::program::{
    LONGEST_PART, MOST_FRAMES, MOST_STAMPED, MOST_STEPS, Op, REGISTERS, Register,
};

use super::copy::record_tag;
use super::{Capture, GO_ON, PIECE_HEAD, call, mix};
use crate::asm::{Alu, Control, Helper, Label, Operand, Place, Var};
use crate::codegen::Emitter;
use crate::object::FunctionRef;
use crate::stack::layout::{WINDOW, head};
use crate::stack::walk_layout::{entry, field, kind, table};

/// Steps are taken in three nested loops, so that the verifier walks few rounds.
const ROUNDS: u32 = 40;
const _: () = assert!(ROUNDS.pow(3) <= MOST_STEPS);

/// The words of scratch space that follow the registers.
#[derive(Debug, Clone, Copy)]
pub(super) enum Walk {
    Entry,
    /// The native stack's id.
    Native,
    /// Of the frames so far.
    Digest,
    Frames,
    /// Not zero on the second run.
    Sending,
    /// The instruction to run.
    Next,
    Stamp,
    /// While a function is being described: its stamp and address, and one more than the
    /// instruction after the `Frame`.
    Subject,
    SubjectAddress,
    Resume,
    /// The bytes of the current part that have been sent.
    Copied,
}

/// How a walk ends.
#[derive(Debug, Clone, Copy)]
pub(in crate::stack) enum Outcome {
    Whole = 1,
    Cut,
    NoRoom,
}

#[derive(Clone, Copy)]
pub(super) struct Machine {
    pub capture: Capture,
    memory: Place,
}

impl Machine {
    pub fn new(cx: &mut Emitter<'_>, capture: Capture) -> Self {
        let memory = cx.fixed_scratch("walk", 8 * (REGISTERS as u32 + Walk::Copied as u32 + 1));
        Self { capture, memory }
    }

    pub fn register(self, register: Register) -> Place {
        self.memory.plus(8 * u32::from(register.0))
    }

    fn word(self, word: Walk) -> Place {
        self.memory.plus(8 * (REGISTERS as u32 + word as u32))
    }

    pub fn get(self, cx: &mut Emitter<'_>, word: Walk) -> Var {
        cx.load_word(self.word(word))
    }

    pub fn put(self, cx: &mut Emitter<'_>, word: Walk, value: impl Into<Operand>) {
        cx.store_word(self.word(word), value);
    }

    fn fold(self, cx: &mut Emitter<'_>, into: Walk, value: Var) {
        let hash = self.get(cx, into);
        let hash = mix(cx, hash, value);
        self.put(cx, into, hash);
    }

    pub fn table_at(self, cx: &mut Emitter<'_>, first: u32, index: Var, mask: u32) -> Place {
        let plan = self.capture.plan;
        plan.cached_at(cx, plan.cache.walks() + first, index, mask)
    }

    pub fn sent_slot(self, cx: &mut Emitter<'_>, digest: Var) -> Place {
        let index = cx.shr(digest, 40);
        self.table_at(cx, table::SENT, index, table::SENT_SLOTS - 1)
    }

    /// Sends two words and the first `bytes` of the window, and gives 0 if there was room.
    pub fn output(
        self,
        cx: &mut Emitter<'_>,
        kind: impl Into<Operand>,
        words: [Var; 2],
        bytes: impl Into<Operand>,
        wake: impl Into<Operand>,
    ) -> Var {
        let (piece, tag) = (self.capture.piece(), record_tag(cx, kind));
        for (index, word) in [tag].into_iter().chain(words).enumerate() {
            cx.store_word(piece.plus(8 * index as u32), word);
        }
        let bytes = cx.bounded(bytes, WINDOW);
        let size = cx.add(bytes, PIECE_HEAD);
        cx.call(
            Helper::RingOutput,
            (self.capture.plan.ring, piece, size, wake.into()),
        )
    }

    /// Runs the walker, sending what it reports if the argument is not zero. Gives an [`Outcome`].
    pub fn walk(self, cx: &mut Emitter<'_>) -> FunctionRef {
        let capture = self.capture;
        let mut steps = self.step(cx);
        for name in ["walk_steps", "walk_more_steps"] {
            steps = capture.routine(cx, name, |cx, _| {
                let outcome = capture.iterate(cx, ROUNDS, steps);
                cx.ret(outcome);
            });
        }
        let memo = |cx: &mut Emitter<'_>| {
            let (token, thread) = (
                cx.load_word(capture.head(head::OWNER)),
                cx.load_word(self.register(Register::THREAD)),
            );
            let key = mix(cx, token, thread);
            self.table_at(cx, table::MEMOS, key, table::MEMO_SLOTS - 1)
        };
        capture.routine(cx, "walk", |cx, sending| {
            self.put(cx, Walk::Sending, sending);
            let found = self.get(cx, Walk::Entry);
            let start = cx.shr(found, entry::START_SHIFT);
            self.put(cx, Walk::Next, start);
            for word in [Walk::Frames, Walk::Resume, Walk::Copied] {
                self.put(cx, word, 0);
            }
            cx.copy(self.word(Walk::Stamp), capture.head(head::OWNER), 8);
            self.read_pinned(cx);
            let slot = memo(cx);
            cx.copy(self.register(Register::MEMO), slot, 8);
            let outcome = capture.iterate(cx, ROUNDS, steps);
            let slot = memo(cx);
            cx.copy(slot, self.register(Register::MEMO), 8);
            cx.when(outcome.equals(GO_ON), |cx| cx.ret(Outcome::Cut as u32));
            cx.ret(outcome);
        })
    }

    /// Runs one instruction.
    fn step(self, cx: &mut Emitter<'_>) -> FunctionRef {
        self.capture.routine(cx, "walk_step", |cx, _| {
            let next = self.get(cx, Walk::Next);
            cx.update(next, Alu::Shl, 1);
            let code = self.table_at(cx, table::CODE, next, 2 * (table::INSTRUCTIONS - 1));
            let register = |cx: &mut Emitter<'_>, field| {
                let offset = cx.load(code.plus(field), Int::U8);
                cx.update(offset, Alu::And, 8 * (REGISTERS as u32 - 1));
                cx.index(self.memory, offset)
            };
            let [a, b] = [field::A, field::B].map(|field| {
                let place = register(cx, field);
                cx.load_word(place)
            });
            let constant = cx.load(code.plus(field::CONSTANT), Int::I32);
            let (op, result) = (cx.load(code.plus(field::OP), Int::U8), cx.var(0));
            let [done, failed, end_description, no_room] = [(); 4].map(|()| cx.label());
            let case = |cx: &mut Emitter<'_>, ops: &[Op], body: &dyn Fn(&mut Emitter<'_>)| {
                let [first, last] = [ops[0], ops[ops.len() - 1]].map(|op| op as u32);
                let rank = cx.sub(op, first);
                cx.when(rank.below(last - first + 1), |cx| {
                    body(cx);
                    cx.jump(done);
                });
            };
            let size = |cx: &mut Emitter<'_>| cx.load(code.plus(field::SIZE), Int::U32);

            case(cx, &[Op::Load, Op::Peek], &|cx| {
                let (window, address, size) =
                    (self.capture.window(), cx.add(a, constant), size(cx));
                cx.store_word(window, 0);
                let size = cx.clamp(size, 8);
                let status = cx.call(Helper::ReadUser, (window, size, address));
                cx.when(status.differs(0), |cx| {
                    cx.jump_if(op.equals(Op::Load as u32), failed)
                });
                let value = cx.load_word(window);
                cx.set(result, value);
            });
            case(cx, &[Op::Add, Op::IsBelow], &|cx| {
                let right = cx.add(b, constant);
                for (this, alu) in [
                    (Op::Add, Alu::Add),
                    (Op::Subtract, Alu::Sub),
                    (Op::And, Alu::And),
                    (Op::Multiply, Alu::Mul),
                    (Op::ShiftRight, Alu::Shr),
                ] {
                    cx.when(op.equals(this as u32), |cx| {
                        cx.alu_into(result, alu, a.into(), right.into());
                        cx.jump(done);
                    });
                }
                cx.when(a.below(right), |cx| cx.set(result, 1));
            });
            case(cx, &[Op::Stamp], &|cx| {
                let (address, length) = (cx.add(a, constant), size(cx));
                cx.update(length, Alu::Add, b);
                self.stamp(cx, address, length);
            });
            case(cx, &[Op::Frame], &|cx| {
                cx.set(result, 1);
                self.frame(cx, [a, b], done, no_room);
                let resume = cx.load(code.plus(field::NEXT), Int::U16);
                cx.update(resume, Alu::Add, 1);
                self.put(cx, Walk::Resume, resume);
                cx.set(result, 0);
            });
            case(cx, &[Op::Boundary], &|cx| {
                self.fold(cx, Walk::Digest, op);
                self.report(cx, kind::BOUNDARY, [a, b], done, no_room);
            });
            case(cx, &[Op::Copy], &|cx| {
                let address = cx.add(a, constant);
                self.copy(cx, address, b, failed, no_room);
            });
            cx.set(result, kind::DESCRIBED);
            cx.jump_if(op.equals(Op::Described as u32), end_description);
            cx.ret(Outcome::Whole as u32);

            cx.bind(done);
            let place = register(cx, field::RESULT);
            cx.store_word(place, result);
            let next = cx.load(code.plus(field::NEXT), Int::U16);
            cx.when(result.equals(0), |cx| {
                let other = cx.load(code.plus(field::IF_ZERO), Int::U16);
                cx.set(next, other);
            });
            self.put(cx, Walk::Next, next);
            cx.ret(GO_ON);

            cx.bind(failed);
            cx.set(result, kind::HALF_DESCRIBED);
            cx.bind(end_description);
            self.end_description(cx, result, no_room);
            cx.ret(GO_ON);

            cx.bind(no_room);
            cx.ret(Outcome::NoRoom as u32);
        })
    }

    fn stamp(self, cx: &mut Emitter<'_>, address: Var, length: Var) {
        let window = self.capture.window();
        self.fold(cx, Walk::Stamp, length);
        let kept = cx.clamp(length, MOST_STAMPED);
        cx.update(address, Alu::Add, length);
        cx.update(address, Alu::Sub, kept);
        let status = cx.call(Helper::ReadUser, (window, kept, address));
        cx.when(status.differs(0), |cx| cx.set(kept, 0));
        cx.when(kept.equals(0), |cx| self.fold(cx, Walk::Stamp, address));
        let fold_window = self.capture.routine(cx, "walk_stamp", |cx, bytes| {
            let bytes = cx.clamp(bytes, MOST_STAMPED);
            // The last word is filled out with zeros.
            let end = cx.index(window, bytes);
            cx.store_word(end, 0);
            cx.repeat(bytes, 8, |cx, offset, _| {
                let place = cx.index(window, offset);
                let word = cx.load_word(place);
                self.fold(cx, Walk::Stamp, word);
            });
        });
        call(cx, fold_window, kept);
    }

    /// Jumps to `known` unless the function is to be described.
    fn frame(
        self,
        cx: &mut Emitter<'_>,
        [function, position]: [Var; 2],
        known: Label,
        no_room: Label,
    ) {
        let (frames, limit) = (
            self.get(cx, Walk::Frames),
            cx.load(self.capture.head(head::SHAPE), Int::U32),
        );
        cx.when(frames.equals(MOST_FRAMES), |cx| cx.ret(Outcome::Cut as u32));
        cx.when(frames.equals(limit), |cx| cx.ret(Outcome::Whole as u32));
        cx.update(frames, Alu::Add, 1);
        self.put(cx, Walk::Frames, frames);
        self.put(cx, Walk::SubjectAddress, function);
        let stamp = self.get(cx, Walk::Stamp);
        self.put(cx, Walk::Subject, stamp);
        // The token keeps one process's functions apart from another's.
        cx.copy(self.word(Walk::Stamp), self.capture.head(head::OWNER), 8);
        self.fold(cx, Walk::Digest, stamp);
        self.fold(cx, Walk::Digest, position);
        self.report(cx, kind::FRAME, [stamp, position], known, no_room);
        let stamp = self.get(cx, Walk::Subject);
        let slot = self.sent_slot(cx, stamp);
        let sent = cx.load_word(slot);
        cx.jump_if(sent.equals(stamp), known);
    }

    fn report(
        self,
        cx: &mut Emitter<'_>,
        kind: u64,
        words: [Var; 2],
        unsent: Label,
        no_room: Label,
    ) {
        let sending = self.get(cx, Walk::Sending);
        cx.jump_if(sending.equals(0), unsent);
        let status = self.output(cx, kind, words, 0, sys::BPF_RB_NO_WAKEUP);
        cx.jump_if(status.differs(0), no_room);
    }

    /// Sends a window of a part. Until that is the last, it returns so as to be run again.
    fn copy(self, cx: &mut Emitter<'_>, address: Var, length: Var, failed: Label, no_room: Label) {
        let copied = self.get(cx, Walk::Copied);
        let left = cx.clamp(length, LONGEST_PART);
        cx.update(left, Alu::Sub, copied);
        let (bytes, from) = (cx.clamp(left, WINDOW), cx.add(address, copied));
        cx.when(bytes.differs(0), |cx| {
            let status = cx.call(Helper::ReadUser, (self.capture.window(), bytes, from));
            cx.jump_if(status.differs(0), failed);
        });
        let length = cx.add(copied, bytes);
        let status = self.output(
            cx,
            kind::PART,
            [address, length],
            bytes,
            sys::BPF_RB_NO_WAKEUP,
        );
        cx.jump_if(status.differs(0), no_room);
        cx.when(left.above(WINDOW), |cx| {
            let copied = cx.add(copied, WINDOW);
            self.put(cx, Walk::Copied, copied);
            cx.ret(GO_ON);
        });
        self.put(cx, Walk::Copied, 0);
    }

    /// A read that fails outside a description cuts the walk.
    fn end_description(self, cx: &mut Emitter<'_>, kind: Var, no_room: Label) {
        let resume = self.get(cx, Walk::Resume);
        cx.when(resume.equals(0), |cx| cx.ret(Outcome::Cut as u32));
        cx.update(resume, Alu::Sub, 1);
        self.put(cx, Walk::Next, resume);
        for word in [Walk::Resume, Walk::Copied] {
            self.put(cx, word, 0);
        }
        // User space must read the rest while the process lives.
        let wake = cx.var(sys::BPF_RB_NO_WAKEUP);
        cx.when(kind.equals(kind::HALF_DESCRIBED), |cx| {
            cx.set(wake, sys::BPF_RB_FORCE_WAKEUP)
        });
        let words = [Walk::Subject, Walk::SubjectAddress].map(|word| self.get(cx, word));
        let status = self.output(cx, kind, words, 0, wake);
        cx.jump_if(status.differs(0), no_room);
        let stamp = self.get(cx, Walk::Subject);
        let slot = self.sent_slot(cx, stamp);
        cx.store_word(slot, stamp);
    }
}
