//! Sending a stack that matched no pattern.

use libbpf_rs::libbpf_sys as sys;

use super::{Capture, GO_ON, PIECE_HEAD, STOP, State, mix};
use crate::asm::{Alu, Control, Helper, Operand, Var};
use crate::codegen::Emitter;
use crate::stack::layout::{self, Cache, WINDOW, head, kind};

/// The windows in the longest stretch that is copied: 1.25 MiB. Until 3.3, each of Ruby's threads
/// has a buffer of 1 MiB at the base of its stack.
pub const MOST_WINDOWS: u32 = 640;
const PAGE: u32 = 4096;
/// When the ring is half full, a stack gets this many windows, so that many are cut rather than
/// most lost.
const WINDOWS_UNDER_PRESSURE: u32 = 8;
/// Timers' samples wake the reader once this much is waiting.
const BATCH_BYTES: u32 = 384 << 10;

impl Capture {
    pub(super) fn start_digest(self, cx: &mut Emitter<'_>) {
        for (index, half) in [head::ID, head::CHECK].into_iter().enumerate() {
            let seed = cx.load_word(self.plan.cached(Cache::SEEDS + index as u32));
            cx.store_word(self.head(half), seed);
        }
    }

    pub(super) fn finish_digest(self, cx: &mut Emitter<'_>, frames: Var) {
        let id = cx.load_word(self.head(head::ID));
        cx.update(id, Alu::Or, layout::ID_MARK);
        if self.plan.measures {
            cx.update(id, Alu::And, !layout::FRAMES_MASK);
            let frames = cx.clamp(frames, layout::FRAMES_MASK as u32);
            cx.update(id, Alu::Or, frames);
        }
        cx.store_word(self.head(head::ID), id);
    }

    /// Sends the sample, unless user space has this digest already. `pieces` sends the memory that
    /// goes with it, and `body_bytes` gives the size of what follows the head.
    ///
    /// A stack that keeps missing is sent again at ever longer intervals, since its pattern may
    /// have been dropped, or may check a word that it need not.
    pub(super) fn send_if_new(
        self,
        cx: &mut Emitter<'_>,
        pieces: impl FnOnce(&mut Emitter<'_>),
        body_bytes: impl FnOnce(&mut Emitter<'_>) -> Operand,
    ) {
        let (check, root) = (cx.load_word(self.head(head::CHECK)), self.root_key(cx));
        let mark = mix(cx, check, root);
        self.put(cx, State::Key, mark);
        let sent_slot = |cx: &mut Emitter<'_>| {
            let mark = self.get(cx, State::Key);
            (
                mark,
                self.plan
                    .cached_at(cx, Cache::SENT, mark, 2 * Cache::SENT_SLOTS - 2),
            )
        };
        let (mark, slot) = sent_slot(cx);
        let sent = cx.load_word(slot);
        cx.when(sent.equals(mark), |cx| {
            const SELDOMEST: u32 = 1 << 14;
            const SOONEST: u32 = 16;
            let before = cx.load_word(slot.plus(8));
            let misses = cx.add(before, 1);
            cx.store_word(slot.plus(8), misses);
            cx.when(misses.below(SOONEST), |cx| cx.ret(0));
            cx.update(before, Alu::And, misses);
            cx.update(before, Alu::And, SELDOMEST - 1);
            cx.when(before.differs(0), |cx| cx.ret(0));
        });

        let waiting = cx.call(Helper::RingQuery, (self.plan.ring, sys::BPF_RB_AVAIL_DATA));
        self.put(cx, State::Allowance, 4 * MOST_WINDOWS);
        cx.when(waiting.above(self.plan.ring_bytes / 2), |cx| {
            self.put(cx, State::Allowance, WINDOWS_UNDER_PRESSURE)
        });
        // The last of the ring is kept for kernel stacks and announcements, which are small.
        let crowded = waiting.above(self.plan.ring_bytes / 8 * 7);
        let failed = cx.label();
        if self.user {
            cx.jump_if(crowded, failed);
        }
        cx.when(!crowded, pieces);
        let time = cx.call(Helper::MonotonicTime, ());
        cx.store_word(self.head(head::TIME), time);
        let tag = record_tag(cx, if self.user { kind::USER } else { kind::KERNEL });
        cx.store_word(self.head(head::KIND), tag);
        let wake = self.wake_flag(cx);
        let body = body_bytes(cx);
        let size = cx.add(body, 8 * head::WORDS);
        let status = cx.call(
            Helper::RingOutput,
            (self.plan.ring, self.head(0), size, wake),
        );
        cx.jump_if(status.differs(0), failed);
        let (mark, slot) = sent_slot(cx);
        let sent = cx.load_word(slot);
        cx.when(sent.differs(mark), |cx| {
            cx.store_word(slot, mark);
            cx.store_word(slot.plus(8), 0);
        });
        cx.ret(0);

        cx.bind(failed);
        let (mark, slot) = sent_slot(cx);
        let sent = cx.load_word(slot);
        cx.when(sent.differs(mark), |cx| {
            cx.store_word(self.head(head::ID), layout::LOST)
        });
    }

    /// Not zero if the sample is of a process whose runtime generates code.
    pub(super) fn perishable(self, cx: &mut Emitter<'_>) -> Var {
        if !self.user {
            return cx.var(0);
        }
        let token = cx.load_word(self.head(head::OWNER));
        let slot = (self.plan).cached_at(cx, Cache::PERISHABLE, token, Cache::PID_SLOTS - 1);
        cx.load_word(slot)
    }

    /// Whether the record that ends a sample is to wake the reader.
    pub(super) fn wake_flag(self, cx: &mut Emitter<'_>) -> Var {
        let waiting = cx.call(Helper::RingQuery, (self.plan.ring, sys::BPF_RB_AVAIL_DATA));
        let (wake, shape) = (
            cx.var(sys::BPF_RB_FORCE_WAKEUP),
            cx.load_word(self.head(head::SHAPE)),
        );
        cx.when(shape.at_least(head::TIMED), |cx| {
            cx.when(waiting.below(BATCH_BYTES), |cx| {
                let perishable = self.perishable(cx);
                cx.when(perishable.equals(0), |cx| {
                    cx.set(wake, sys::BPF_RB_NO_WAKEUP)
                });
            });
        });
        wake
    }

    /// Reads the next window of the stretch, and gives its address and length. Where there is none
    /// to read, it returns from the routine.
    pub(super) fn next_window(self, cx: &mut Emitter<'_>) -> (Var, Var) {
        let (address, end) = (self.get(cx, State::Cursor), self.get(cx, State::End));
        cx.when(address.at_least(end), |cx| cx.ret(STOP));
        let next = cx.or(address, WINDOW - 1);
        cx.update(next, Alu::Add, 1);
        cx.when(next.above(end), |cx| cx.set(next, end));
        self.put(cx, State::Cursor, next);
        let length = cx.sub(next, address);
        let status = self.read_window(cx, address, length);
        cx.when(status.differs(0), |cx| {
            // Within a stack, a page of a large buffer may never have been touched.
            let guess = self.get(cx, State::EndIsGuess);
            cx.when(guess.differs(0), |cx| cx.ret(STOP));
            let page_end = cx.or(address, PAGE - 1);
            cx.update(page_end, Alu::Add, 1);
            self.put(cx, State::Cursor, page_end);
            cx.ret(GO_ON);
        });
        (address, length)
    }

    /// Sends the next window if the allowance goes that far, and returns from the routine.
    pub(super) fn send_window(self, cx: &mut Emitter<'_>) {
        let allowance = self.get(cx, State::Allowance);
        cx.when(allowance.equals(1), |cx| cx.ret(STOP));
        cx.update(allowance, Alu::Sub, 1);
        self.put(cx, State::Allowance, allowance);
        let (address, length) = self.next_window(cx);
        self.send_piece(cx, address, length.into());
        cx.ret(GO_ON);
    }

    /// Sends the start of the window.
    pub(super) fn send_piece(self, cx: &mut Emitter<'_>, address: Var, length: Operand) {
        let (tag, id) = (
            record_tag(cx, kind::PIECE),
            cx.load_word(self.head(head::ID)),
        );
        for (index, word) in [tag, id, address].into_iter().enumerate() {
            cx.store_word(self.piece().plus(8 * index as u32), word);
        }
        let length = cx.bounded(length, WINDOW);
        let size = cx.add(length, PIECE_HEAD);
        cx.call(
            Helper::RingOutput,
            (self.plan.ring, self.piece(), size, sys::BPF_RB_NO_WAKEUP),
        );
    }
}

pub(super) fn record_tag(cx: &mut Emitter<'_>, kind: impl Into<Operand>) -> Var {
    let slot = cx.scratch_slot();
    cx.update(slot, Alu::Shl, 8);
    cx.or(slot, kind)
}
