//! Kernel stacks.

use sonde_dsl::probe::{ProbeKind, ProbePoint, Target};
use sonde_dsl::types::Int;

use super::task::Pointer;
use super::{Capture, FOUND, STOP, State, call};
use crate::asm::{Alu, Control, Helper};
use crate::codegen::Emitter;
use crate::object::FunctionRef;
use crate::stack::arch;
use crate::stack::layout::{KERNEL_FRAMES, Unseen, WINDOW, head};

impl Capture {
    pub(super) fn take_kernel(self, cx: &mut Emitter<'_>, shape: u64) {
        let kind = cx.program.probes[cx.probe().index()]
            .points
            .first()
            .map(|point| point.kind);
        let unseen = match kind {
            Some(ProbeKind::Kprobe | ProbeKind::Kretprobe) => Some(Unseen::Nothing),
            Some(ProbeKind::Fentry | ProbeKind::Fexit) => Some(Unseen::Programs),
            Some(ProbeKind::Tracepoint | ProbeKind::RawTracepoint) => {
                Some(Unseen::ProgramsAndCaller)
            }
            // The others fire seldom, or on an interrupt's stack.
            _ => None,
        };
        // The tracer's own frames differ from one place in the script to another.
        let owner = u64::from(cx.probe().0) << 32 | u64::from(cx.site().0);
        cx.store_word(self.head(head::OWNER), owner);
        cx.store_word(
            self.head(head::SHAPE),
            (unseen.unwrap_or(Unseen::Nothing) as u64) << 32 | shape,
        );
        cx.store_word(self.head(head::IP), 0);
        cx.store_word(self.head(head::SP), 0);
        let (context, points) = (cx.context(), &cx.program.probes[cx.probe().index()].points);
        let is_at_entry = |point: &ProbePoint| {
            point.kind == ProbeKind::Kprobe
                && matches!(point.target, Target::KernelFunction { offset: 0, .. })
        };
        // The kernel follows frame pointers, which miss the caller until the function has saved it.
        let link =
            arch::LINK_REGISTER.filter(|_| points.iter().all(is_at_entry) && shape as u32 > 1);
        let room = u32::from(link.is_some());
        cx.block(|cx, done| {
            if let Some(stacks) = arch::CACHED_KERNEL_STACKS.filter(|_| unseen.is_some()) {
                let (find, address) = (
                    self.find_kernel(cx, stacks.bytes, kind == Some(ProbeKind::Tracepoint)),
                    cx.untype(context),
                );
                let outcome = call(cx, find, address);
                cx.jump_if(outcome.equals(FOUND), done);
            }
            let bytes = cx.call(
                Helper::Stack,
                (
                    context,
                    self.body(room),
                    8 * ((shape as u32).min(KERNEL_FRAMES) - room),
                    0,
                ),
            );
            if let Some(word) = link {
                cx.when(bytes.signed_at_most(0), |cx| cx.set(bytes, -8));
                cx.update(bytes, Alu::Add, 8);
                cx.copy(self.body(0), self.body(1), 8);
                let caller = cx.load_word(context.at(8 * word));
                cx.store_word(self.body(1), caller);
            }
            let unknown = self.unknown_kernel(cx);
            call(cx, unknown, bytes);
        });
    }

    /// A pattern needs a fixed point on the task's stack, below the frames of interest. Most
    /// programs' contexts are that. A tracepoint's record starts with a pointer to registers.
    fn find_kernel(
        self,
        cx: &mut Emitter<'_>,
        stack_bytes: u32,
        is_tracepoint: bool,
    ) -> FunctionRef {
        self.routine(
            cx,
            if is_tracepoint {
                "find_by_record"
            } else {
                "find"
            },
            |cx, anchor| {
                let bottom = Pointer::current_task(cx).address_in(cx, "stack");
                let is_off_stack =
                    |cx: &mut Emitter<'_>| cx.sub(anchor, bottom).at_least(stack_bytes);
                if is_tracepoint {
                    let elsewhere = is_off_stack(cx);
                    cx.when(elsewhere, |cx| {
                        let registers = Pointer::untyped(anchor, "").word_at(cx, 0);
                        let first = arch::IP.min(arch::SP);
                        let from = cx.add(registers, 8 * first);
                        self.read_window(cx, from, 8 * (arch::SP.abs_diff(arch::IP) + 1));
                        let place = |word| self.window().plus(8 * (word - first));
                        cx.copy(self.head(head::IP), place(arch::IP), 8);
                        let sp = cx.load_word(place(arch::SP));
                        cx.set(anchor, sp);
                    });
                }
                let elsewhere = is_off_stack(cx);
                cx.when(elsewhere, |cx| cx.ret(STOP));
                cx.update(anchor, Alu::And, !7u64);
                cx.store_word(self.head(head::SP), anchor);
                cx.update(bottom, Alu::Add, stack_bytes);
                self.put(cx, State::End, bottom);
                cx.block(|cx, unknown| {
                    self.recognise(cx, unknown);
                    cx.ret(FOUND);
                });
                cx.ret(STOP);
            },
        )
    }

    /// Gives an id to the addresses in the sample's body.
    fn unknown_kernel(self, cx: &mut Emitter<'_>) -> FunctionRef {
        self.routine(cx, "unknown", |cx, bytes| {
            let bytes = cx.wrap(bytes, Int::I32);
            cx.when(bytes.signed_at_most(0), |cx| {
                cx.store_word(self.head(head::ID), 0);
                cx.ret(0);
            });
            self.start_digest(cx);
            let length = cx.clamp(bytes, 8 * KERNEL_FRAMES);
            self.put(cx, State::Chained, length);
            let fold = self.routine(cx, "digest", |cx, offset| {
                let offset = cx.clamp(offset, 8 * (KERNEL_FRAMES - 1));
                let address = cx.index(self.body(0), offset);
                let address = cx.load_word(address);
                self.digest(cx, address);
            });
            cx.repeat(length, 8, |cx, offset, _| {
                call(cx, fold, offset);
            });
            let length = self.get(cx, State::Chained);
            let frames = cx.shr(length, 3);
            self.finish_digest(cx, frames);
            let pieces = |cx: &mut Emitter<'_>| {
                let Some(stacks) = arch::CACHED_KERNEL_STACKS else {
                    return;
                };
                let anchor = cx.load_word(self.head(head::SP));
                self.put(cx, State::Cursor, anchor);
                self.put(cx, State::EndIsGuess, 1);
                cx.when(anchor.differs(0), |cx| {
                    let step = self.routine(cx, "send_window", |cx, _| self.send_window(cx));
                    self.iterate(cx, stacks.bytes / WINDOW, step);
                });
            };
            self.send_if_new(cx, pieces, |cx| {
                let length = self.get(cx, State::Chained);
                cx.clamp(length, 8 * KERNEL_FRAMES).into()
            });
        })
    }
}
