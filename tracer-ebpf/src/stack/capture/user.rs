//! User stacks: where the live part is, and what in it tells one stack from another.

use sonde_dsl::ir::Space;
use sonde_dsl::types::Int;
use sonde_stacks::unwind::RED_ZONE;

use super::copy::MOST_WINDOWS;
use super::task::Pointer;
use super::window::has_uprobes;
use super::{Capture, GO_ON, STOP, State, call, space};
use crate::asm::{Alu, Control, Helper, Label, Var};
use crate::codegen::Emitter;
use crate::object::FunctionRef;
use crate::stack::arch;
use crate::stack::layout::{WINDOW, head};

/// A stack pointer further than this below a known top is on some other stack.
const DEEPEST_STACK: u32 = 64 << 20;
/// How much is copied from a stack whose top is not known, such as a coroutine's.
const GUESSED_STACK: u32 = 128 << 10;
/// No code is mapped below this, unless the program itself is.
const LOWEST_MAPPING: u32 = 256 << 20;
/// Bytes that one call digests, so that the verifier has a short loop to walk.
const DIGEST_STEP: u32 = 256;
/// Where code may be replaced, a digest serves for this many bits' worth of nanoseconds.
const DIGEST_LIFE_BITS: u32 = 27;
/// Loops are nested, so that the verifier walks few rounds.
const WINDOWS_IN_A_ROUND: u32 = 32;
/// Links are followed in rounds of this many, for as many rounds.
const LINKS: u32 = 64;
/// The next link, a return address, and a second one if the caller has no frame of its own.
const LINK_BYTES: u32 = 24;

impl Capture {
    pub(super) fn take_user(self, cx: &mut Emitter<'_>, shape: u64) {
        cx.store_word(self.head(head::SHAPE), shape);
        let take = self.routine(cx, "take", |cx, _| {
            cx.store_word(self.head(head::ID), 0);
            let task = Pointer::current_task(cx);
            // Kernel threads and exiting ones have no memory, and io_uring's workers no registers.
            let memory = task.address_in(cx, "mm");
            cx.when(memory.equals(0), |cx| cx.ret(0));
            let registers = task.user_registers(cx);
            let sp = registers.word_at(cx, 8 * arch::SP);
            cx.when(sp.equals(0), |cx| cx.ret(0));
            cx.store_word(self.head(head::SP), sp);
            for (word, place) in [
                (arch::IP, self.head(head::IP)),
                (arch::FRAME_POINTER, self.state(State::FramePointer)),
            ] {
                let value = registers.word_at(cx, 8 * word);
                cx.store_word(place, value);
            }
            let address = cx.untype(registers.address);
            self.put(cx, State::Registers, address);
            if has_uprobes() {
                self.put(cx, State::Returns, 0);
                // A load through a null pointer would cost an exception.
                let uprobes = task.follow(cx, "utask", "uprobe_task");
                cx.when(uprobes.address.differs(0), |cx| {
                    let returns = uprobes.address_in(cx, "return_instances");
                    self.put(cx, State::Returns, returns);
                });
            }
            if let Some(word) = arch::LINK_REGISTER {
                let link = registers.word_at(cx, 8 * word);
                self.take_link_register(cx, link);
            }
            let token = space::token(cx, self.plan, task);
            cx.store_word(self.head(head::OWNER), token);
            self.put(cx, State::Outdated, 0);
            cx.block(|cx, unknown| {
                self.recognise(cx, unknown);
                cx.ret(0);
            });
            cx.ret(STOP);
        });
        let (outcome, unknown) = (call(cx, take, 0), self.unknown_user(cx));
        cx.when(outcome.differs(0), |cx| {
            call(cx, unknown, 0);
        });
    }

    fn unknown_user(self, cx: &mut Emitter<'_>) -> FunctionRef {
        let (survey, visit) = (self.survey(cx), self.visit_stack(cx));
        self.routine(cx, "unknown", |cx, _| {
            call(cx, survey, 0);
            self.put(cx, State::Allowance, 0);
            call(cx, visit, 0);
            // Until user space has unwound it, frame pointers give the only measure of a stack.
            let (frames, limit) = (
                self.get(cx, State::Chained),
                cx.load(self.head(head::SHAPE), Int::U32),
            );
            cx.when(frames.above(limit), |cx| cx.set(frames, limit));
            self.finish_digest(cx, frames);
            let pieces = |cx: &mut Emitter<'_>| {
                call(cx, visit, 0);
            };
            self.send_if_new(cx, pieces, |_| (8 * arch::REGISTER_WORDS).into());
        })
    }

    /// Takes the registers and starts the digest.
    fn survey(self, cx: &mut Emitter<'_>) -> FunctionRef {
        self.routine(cx, "survey", |cx, _| {
            let registers = self.get(cx, State::Registers);
            cx.call(
                Helper::ReadKernel,
                (self.body(0), 8 * arch::REGISTER_WORDS, registers),
            );
            let memory = Pointer::current_task(cx).follow(cx, "mm", "mm_struct");
            for (state, field) in [(State::HeapStart, "start_brk"), (State::HeapEnd, "brk")] {
                let address = memory.number(cx, field);
                self.put(cx, state, address);
            }
            let code = memory.number(cx, "start_code");
            let lowest = cx.clamp(code, LOWEST_MAPPING);
            self.put(cx, State::LowestCode, lowest);
            self.start_digest(cx);
            for word in [head::OWNER, head::IP, head::SHAPE, head::SP] {
                let word = cx.load_word(self.head(word));
                self.digest(cx, word);
            }
            if let Some(word) = arch::LINK_REGISTER {
                let link = self.get(cx, State::LinkRegister);
                cx.store_word(self.body(word), link);
                self.digest(cx, link);
            }
            let perishable = self.perishable(cx);
            cx.when(perishable.differs(0), |cx| {
                let place = cx.load_word(self.body(arch::BYTECODE_POINTER));
                self.digest(cx, place);
                // The same words mean another stack once the code that they point to is replaced.
                let outdated = self.get(cx, State::Outdated);
                self.digest(cx, outdated);
                let now = cx.call(Helper::MonotonicTime, ());
                cx.update(now, Alu::Shr, DIGEST_LIFE_BITS);
                self.digest(cx, now);
            });
            // Any register can be the base of a frame, if it points into the stack.
            cx.repeat(8 * arch::GENERAL_REGISTERS, 8, |cx, offset, labels| {
                let place = cx.index(self.body(0), offset);
                let (register, sp) = (cx.load_word(place), cx.load_word(self.head(head::SP)));
                cx.update(register, Alu::Sub, sp);
                cx.jump_if(register.at_least(MOST_WINDOWS * WINDOW), labels.next);
                cx.update(register, Alu::Shl, 8);
                cx.update(register, Alu::Or, offset);
                self.digest(cx, register);
            });
        })
    }

    /// Digests or sends all that the unwinder may read: the stack; the one that a signal handler on
    /// an alternate stack interrupted; and frames elsewhere that frame pointers lead to, as they do
    /// from Go's system stack, or past the end of a copy.
    fn visit_stack(self, cx: &mut Emitter<'_>) -> FunctionRef {
        let (measure, follow) = (self.measure(cx), self.follow_links(cx));
        let step = self.visit_window(cx);
        let steps = self.routine(cx, "visit_windows", |cx, _| {
            let outcome = self.iterate(cx, WINDOWS_IN_A_ROUND, step);
            cx.ret(outcome);
        });
        let visit_stretch = |cx: &mut Emitter<'_>, sp: Var| {
            call(cx, measure, sp);
            self.iterate(cx, MOST_WINDOWS / WINDOWS_IN_A_ROUND, steps);
        };
        self.routine(cx, "visit", |cx, _| {
            let sp = cx.load_word(self.head(head::SP));
            let allowance = self.get(cx, State::Allowance);
            cx.when(allowance.equals(0), |cx| {
                self.put(cx, State::AlternateNamedAt, 0)
            });
            visit_stretch(cx, sp);
            cx.copy(self.state(State::CoveredStart), self.state(State::Start), 8);
            cx.copy(self.state(State::CoveredEnd), self.state(State::Cursor), 8);
            let named_at = self.get(cx, State::AlternateNamedAt);
            cx.when(named_at.differs(0), |cx| {
                let interrupted =
                    cx.read_int(Space::User, named_at, arch::ALTERNATE_TO_SP, Int::U64, None);
                visit_stretch(cx, interrupted);
            });

            self.put(cx, State::Chained, 1);
            let (link, sp) = (
                self.get(cx, State::FramePointer),
                cx.load_word(self.head(head::SP)),
            );
            let distance = cx.sub(link, sp);
            cx.when(distance.below(DEEPEST_STACK), |cx| {
                self.put(cx, State::Cursor, link);
                self.iterate(cx, LINKS, follow);
            });
        })
    }

    /// Sets the stretch to the live part of the stack that `sp` is in.
    fn measure(self, cx: &mut Emitter<'_>) -> FunctionRef {
        self.routine(cx, "measure", |cx, sp| {
            let start = cx.sub(sp, RED_ZONE);
            cx.update(start, Alu::And, !7u64);
            self.put(cx, State::Start, start);
            self.put(cx, State::Cursor, start);
            self.put(cx, State::EndIsGuess, 0);
            self.put(cx, State::Alternate, 0);
            let accept = |cx: &mut Emitter<'_>, top: Var| {
                let depth = cx.sub(top, sp);
                cx.when(depth.below(DEEPEST_STACK), |cx| {
                    self.put(cx, State::End, top);
                    cx.ret(0);
                });
            };
            let task = Pointer::current_task(cx);
            let (bottom, size) = (task.number(cx, "sas_ss_sp"), task.number(cx, "sas_ss_size"));
            let height = cx.sub(sp, bottom);
            cx.when(height.below(size), |cx| {
                self.put(cx, State::Alternate, bottom);
                let top = cx.add(bottom, size);
                accept(cx, top);
            });
            cx.block(|cx, not_go| {
                let top = self.goroutine_top(cx, sp, not_go);
                accept(cx, top);
            });
            let first = task.follow(cx, "mm", "mm_struct").number(cx, "start_stack");
            cx.update(first, Alu::Add, 8);
            accept(cx, first);
            let thread = task.number(cx, arch::THREAD_POINTER);
            accept(cx, thread);
            self.put(cx, State::EndIsGuess, 1);
            let top = cx.add(sp, GUESSED_STACK);
            self.put(cx, State::End, top);
        })
    }

    /// A goroutine's record starts with its stack's bounds and a guard: an address just above the
    /// lower bound, or a negative number that asks it to yield.
    fn goroutine_top(self, cx: &mut Emitter<'_>, sp: Var, not_go: Label) -> Var {
        let goroutine = cx.load_word(self.body(arch::GOROUTINE));
        self.jump_unless_address(cx, goroutine, not_go);
        cx.call(Helper::ReadUser, (self.window(), 24, goroutine));
        let [low, high, guard] = [0, 8, 16].map(|offset| cx.load_word(self.window().plus(offset)));
        let height = cx.sub(sp, low);
        cx.jump_if(height.at_least(DEEPEST_STACK), not_go);
        let (margin, request) = (cx.sub(guard, low), cx.negate(guard));
        cx.update(margin, Alu::Sub, 512);
        cx.update(request, Alu::Sub, 512);
        cx.when(margin.at_least(4096), |cx| {
            cx.jump_if(request.at_least(1024), not_go)
        });
        high
    }

    fn jump_unless_address(self, cx: &mut Emitter<'_>, word: Var, label: Label) {
        let lowest = self.get(cx, State::LowestCode);
        cx.jump_if(word.below(lowest), label);
        cx.jump_if(word.at_least(arch::USER_END), label);
    }

    /// Sends the next window, or digests each word in it that may be a return address or point into
    /// the stack, with its place.
    fn visit_window(self, cx: &mut Emitter<'_>) -> FunctionRef {
        // The piece's head is free, and holds the window's address and length.
        let (base, length) = (self.piece().plus(8), self.piece().plus(16));
        let digest_word = self.routine(cx, "digest_word", |cx, offset| {
            let offset = cx.and(offset, WINDOW - 8);
            let place = cx.index(self.window(), offset);
            let (word, address) = (cx.load_word(place), cx.load_word(base));
            cx.update(address, Alu::Add, offset);
            let alternate = self.get(cx, State::Alternate);
            cx.when(word.equals(alternate), |cx| {
                self.put(cx, State::AlternateNamedAt, address)
            });
            let within = |cx: &mut Emitter<'_>, start, end| {
                let (start, end) = (self.get(cx, start), self.get(cx, end));
                cx.update(end, Alu::Sub, start);
                cx.sub(word, start).below(end)
            };
            let in_heap = within(cx, State::HeapStart, State::HeapEnd);
            cx.when(in_heap, |cx| {
                let in_stack = within(cx, State::Start, State::End);
                cx.when(!in_stack, |cx| cx.ret(0));
            });
            self.digest(cx, word);
            self.digest(cx, address);
        });
        let digest_step = self.routine(cx, "digest_step", |cx, first| {
            cx.update(first, Alu::And, WINDOW - DIGEST_STEP);
            let (words, left) = (cx.index(self.window(), first), cx.load_word(length));
            cx.update(left, Alu::Sub, first);
            let bytes = cx.clamp(left, DIGEST_STEP);
            cx.repeat(bytes, 8, |cx, offset, labels| {
                let place = cx.index(words, offset);
                let word = cx.load_word(place);
                self.jump_unless_address(cx, word, labels.next);
                let offset = cx.add(first, offset);
                call(cx, digest_word, offset);
            });
        });
        self.routine(cx, "visit_window", |cx, _| {
            let allowance = self.get(cx, State::Allowance);
            cx.when(allowance.differs(0), |cx| self.send_window(cx));
            let (address, bytes) = self.next_window(cx);
            cx.store_word(base, address);
            cx.store_word(length, bytes);
            let bytes = cx.clamp(bytes, WINDOW);
            cx.repeat(bytes, DIGEST_STEP, |cx, first, _| {
                call(cx, digest_step, first);
            });
        })
    }

    /// Walks some of the chain of frame pointers.
    fn follow_links(self, cx: &mut Emitter<'_>) -> FunctionRef {
        let follow_one = self.routine(cx, "follow_link", |cx, _| {
            let (link, end) = (self.get(cx, State::Cursor), cx.label());
            self.jump_unless_address(cx, link, end);
            self.read_window(cx, link, LINK_BYTES);
            let (next, caller) = (
                cx.load_word(self.window()),
                cx.load_word(self.window().plus(8)),
            );
            self.jump_unless_address(cx, caller, end);
            // An empty list on the stack looks like a frame that links to itself.
            cx.jump_if(next.equals(link), end);
            self.put(cx, State::Cursor, next);
            let count = self.get(cx, State::Chained);
            cx.update(count, Alu::Add, 1);
            self.put(cx, State::Chained, count);
            let (start, covered) = (
                self.get(cx, State::CoveredStart),
                self.get(cx, State::CoveredEnd),
            );
            cx.update(covered, Alu::Sub, 8);
            cx.when(link.at_least(start), |cx| {
                cx.when(link.below(covered), |cx| cx.ret(GO_ON))
            });
            let allowance = self.get(cx, State::Allowance);
            cx.either(
                allowance.equals(0),
                |cx| {
                    self.digest(cx, next);
                    self.digest(cx, caller);
                    let above = cx.load_word(self.window().plus(16));
                    let distance = cx.xor(above, caller);
                    cx.when(distance.below(LOWEST_MAPPING), |cx| self.digest(cx, above));
                },
                |cx| self.send_piece(cx, link, LINK_BYTES.into()),
            );
            cx.ret(GO_ON);
            cx.bind(end);
            cx.ret(STOP);
        });
        self.routine(cx, "follow_links", |cx, _| {
            let outcome = self.iterate(cx, LINKS, follow_one);
            cx.ret(outcome);
        })
    }
}
