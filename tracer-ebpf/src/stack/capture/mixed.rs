//! Joining an interpreter's frames to a native stack.
//!
//! The process's walker runs once for a digest of its frames, which with the native stack's id
//! makes the mixed stack's. Only if that is new does it run again, to send the frames.

use libbpf_rs::libbpf_sys as sys;
use sonde_dsl::types::Int;
use sonde_stacks::runtime::program::Register;

use super::machine::{Machine, Outcome, Walk};
use super::task::Pointer;
use super::{Capture, State, call, mix};
use crate::asm::{Alu, Control, Helper, Label, Var};
use crate::codegen::Emitter;
use crate::object::FunctionRef;
use crate::stack::arch;
use crate::stack::layout::{self, Cache, head};
use crate::stack::walk_layout::{IMAGE, entry, kind, table};

impl Capture {
    /// Replaces the sample's id, if the thread is in interpreted code.
    pub(super) fn add_interpreted(self, cx: &mut Emitter<'_>) {
        let machine = Machine::new(cx, self);
        let (prepare, walk, send) = (machine.prepare(cx), machine.walk(cx), machine.send(cx));
        let join = machine.join(cx, prepare, walk, send);
        let in_use = cx.load_word(self.plan.cached(self.plan.cache.walks() + table::IN_USE));
        cx.when(in_use.differs(0), |cx| {
            call(cx, join, 0);
        });
    }
}

impl Machine {
    fn join(
        self,
        cx: &mut Emitter<'_>,
        prepare: FunctionRef,
        walk: FunctionRef,
        send: FunctionRef,
    ) -> FunctionRef {
        let capture = self.capture;
        capture.routine(cx, "join", |cx, _| {
            let native = cx.load_word(capture.head(head::ID));
            cx.when(native.below(layout::ID_MARK), |cx| cx.ret(0));
            let has_walker = call(cx, prepare, 0);
            cx.when(has_walker.equals(0), |cx| cx.ret(0));
            self.put(cx, Walk::Native, native);
            let seed = cx.load_word(capture.plan.cached(Cache::SEEDS));
            let digest = mix(cx, seed, native);
            self.put(cx, Walk::Digest, digest);
            let outcome = call(cx, walk, 0);
            let frames = self.get(cx, Walk::Frames);
            cx.when(frames.equals(0), |cx| cx.ret(0));

            let digest = self.get(cx, Walk::Digest);
            let digest = mix(cx, digest, outcome);
            cx.store_word(capture.head(head::ID), digest);
            let native = self.get(cx, Walk::Native);
            cx.update(native, Alu::And, layout::FRAMES_MASK);
            let frames = cx.add(frames, native);
            let limit = cx.load(capture.head(head::SHAPE), Int::U32);
            cx.when(frames.above(limit), |cx| cx.set(frames, limit));
            capture.finish_digest(cx, frames);
            cx.block(|cx, unknown| {
                let digest = cx.load_word(capture.head(head::ID));
                let key = cx.shr(digest, 16);
                let lasting = self.look_up(cx, table::IDS, key, unknown);
                cx.store_word(capture.head(head::ID), lasting);
                cx.ret(0);
            });
            let digest = cx.load_word(capture.head(head::ID));
            let slot = self.sent_slot(cx, digest);
            let sent = cx.load_word(slot);
            cx.when(sent.equals(digest), |cx| cx.ret(0));

            // Sending is here, and not in a routine of its own, since calls nest only so deep.
            let lost = cx.label();
            let waiting = cx.call(
                Helper::RingQuery,
                (capture.plan.ring, sys::BPF_RB_AVAIL_DATA),
            );
            cx.jump_if(waiting.above(capture.plan.ring_bytes / 8 * 7), lost);
            let status = call(cx, send, kind::BEGIN);
            cx.jump_if(status.differs(0), lost);
            let outcome = call(cx, walk, 1);
            cx.jump_if(outcome.equals(Outcome::NoRoom as u32), lost);
            cx.store_word(capture.window().plus(8), outcome);
            let status = call(cx, send, kind::END);
            cx.jump_if(status.differs(0), lost);
            let digest = cx.load_word(capture.head(head::ID));
            let slot = self.sent_slot(cx, digest);
            cx.store_word(slot, digest);
            cx.ret(0);
            cx.bind(lost);
            cx.store_word(capture.head(head::ID), layout::LOST);
        })
    }

    /// Finds the process's walker and sets its inputs. Gives 0 if it has none.
    fn prepare(self, cx: &mut Emitter<'_>) -> FunctionRef {
        let capture = self.capture;
        capture.routine(cx, "prepare_walk", |cx, _| {
            let (task, none) = (Pointer::current_task(cx), cx.label());
            let memory = task.follow(cx, "mm", "mm_struct");
            let mut image = cx.var(0);
            for field in IMAGE {
                let address = memory.number(cx, field);
                image = mix(cx, image, address);
            }
            let found = self.look_up(cx, table::IMAGES, image, none);
            self.put(cx, Walk::Entry, found);
            cx.block(|cx, same| {
                let varies = cx.and(found, entry::VARIES);
                cx.jump_if(varies.equals(0), same);
                let pid = cx.load(capture.head(head::OWNER), Int::U32);
                let key = mix(cx, image, pid);
                let own = self.look_up(cx, table::IMAGES, key, same);
                self.put(cx, Walk::Entry, own);
            });
            let found = self.get(cx, Walk::Entry);
            let root = cx.and(found, entry::ROOT_MASK);
            cx.store_word(self.register(Register::ROOT), root);
            cx.store_word(self.register(Register::ZERO), 0);
            let thread = task.number(cx, arch::THREAD_POINTER);
            cx.store_word(self.register(Register::THREAD), thread);
            cx.ret(1);
            cx.bind(none);
        })
    }

    /// Sends the record that begins or ends a walk, and gives 0 if there was room.
    fn send(self, cx: &mut Emitter<'_>) -> FunctionRef {
        let capture = self.capture;
        capture.routine(cx, "send_walk", |cx, kind| {
            cx.when(kind.equals(kind::BEGIN), |cx| {
                let time = cx.call(Helper::MonotonicTime, ());
                cx.store_word(capture.window(), time);
                let words = [
                    cx.load_word(capture.head(head::OWNER)),
                    self.get(cx, Walk::Entry),
                ];
                let status = self.output(cx, kind::BEGIN, words, 8, sys::BPF_RB_NO_WAKEUP);
                cx.ret(status);
            });
            let limit = cx.load(capture.head(head::SHAPE), Int::U32);
            cx.store_word(capture.window(), limit);
            let wake = capture.wake_flag(cx);
            let words = [
                cx.load_word(capture.head(head::ID)),
                self.get(cx, Walk::Native),
            ];
            let status = self.output(cx, kind::END, words, 16, wake);
            cx.ret(status);
        })
    }

    /// The register that the interpreter may have pinned, as the thread left it.
    pub(super) fn read_pinned(self, cx: &mut Emitter<'_>) {
        let registers = self.capture.get(cx, State::Registers);
        let address = cx.add(registers, 8 * arch::PINNED);
        cx.call(
            Helper::ReadKernel,
            (self.register(Register::PINNED), 8, address),
        );
    }

    /// The value of a key in a table of pairs.
    fn look_up(self, cx: &mut Emitter<'_>, pairs: u32, key: Var, missing: Label) -> Var {
        let (bucket, value) = (
            self.table_at(cx, pairs, key, table::BUCKET_MASK),
            cx.unset(),
        );
        cx.block(|cx, found| {
            for way in 0..table::WAYS {
                let [sealed, plain] = [0, 8].map(|half| cx.load_word(bucket.plus(16 * way + half)));
                cx.set(value, plain);
                cx.update(sealed, Alu::Xor, plain);
                cx.jump_if(sealed.equals(key), found);
            }
            cx.jump(missing);
        });
        value
    }
}
