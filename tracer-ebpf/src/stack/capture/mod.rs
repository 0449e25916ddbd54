//! The BPF code that takes a stack.
//!
//! It is a set of global functions, which the verifier checks once however many stacks a script
//! takes. They can pass only numbers, so they share their state through scratch space.

mod copy;
mod kernel;
mod machine;
mod mixed;
mod recognise;
mod space;
mod task;
mod user;
mod window;

pub(super) use machine::Outcome;
pub use space::announced_space;

use super::Plan;
use super::layout::{self, KERNEL_FRAMES, WINDOW, head};
use crate::asm::{Alu, Base, Control, Linkage, Operand, Place, Var};
use crate::codegen::Emitter;
use crate::object::FunctionRef;

/// The words of scratch space that are not part of a record.
#[derive(Debug, Clone, Copy)]
enum State {
    /// The hash that leads to the next node.
    Key,
    /// The next word of a pattern, or the next address to read.
    Cursor,
    FramePointer,
    /// As the program set it, if a uretprobe has replaced it.
    LinkRegister,
    /// The thread's `pt_regs`, in the kernel.
    Registers,
    /// The first of the thread's pending uretprobes.
    Returns,
    /// Where those return to. It is set only where there is a link register.
    Trampoline,
    /// The stretch of stack that is being read.
    Start,
    End,
    /// Not zero if `End` is a guess, so that unreadable memory ends the stack.
    EndIsGuess,
    /// The part of the first stretch that chained frames need not repeat.
    CoveredStart,
    CoveredEnd,
    /// No code lies below the first, or in the heap.
    LowestCode,
    HeapStart,
    HeapEnd,
    /// The alternate signal stack, if the thread is on it, and where a signal frame names it.
    Alternate,
    AlternateNamedAt,
    /// Where in the cache an anchor no longer held, or 0.
    Outdated,
    /// Frames in the chain of frame pointers.
    Chained,
    /// 0 while digesting. While sending, one more than the number of windows that may still go.
    Allowance,
}

const STATE_WORDS: u32 = State::Allowance as u32 + 1;
const SAMPLE_WORDS: u32 = head::WORDS + KERNEL_FRAMES;
/// A piece's record: three words, and the window.
const PIECE_HEAD: u32 = 24;

/// What a routine that is called in a loop returns.
const GO_ON: u32 = 0;
const STOP: u32 = 1;
const FOUND: u32 = 2;

/// Writes the code for one kind of stack.
#[derive(Clone, Copy)]
pub struct Capture {
    plan: Plan,
    user: bool,
    memory: Place,
}

impl Capture {
    pub fn new(cx: &mut Emitter<'_>, plan: Plan, user: bool) -> Self {
        let bytes = 8 * (STATE_WORDS + SAMPLE_WORDS) + PIECE_HEAD + WINDOW;
        Self {
            plan,
            user,
            memory: cx.fixed_scratch("stack", bytes),
        }
    }

    /// The id of the current stack.
    pub fn take(self, cx: &mut Emitter<'_>, limit: Option<u32>) -> Var {
        let limit = limit.unwrap_or(head::UNLIMITED);
        let timed = super::is_timed(&cx.program.probes[cx.probe().index()]);
        let shape = u64::from(limit) | if timed { head::TIMED } else { 0 };
        if self.user {
            self.take_user(cx, shape);
            self.add_interpreted(cx);
        } else {
            self.take_kernel(cx, shape)
        }
        cx.load_word(self.head(head::ID))
    }

    fn state(self, state: State) -> Place {
        self.memory.plus(8 * state as u32)
    }

    fn get(self, cx: &mut Emitter<'_>, state: State) -> Var {
        cx.load_word(self.state(state))
    }

    fn put(self, cx: &mut Emitter<'_>, state: State, value: impl Into<Operand>) {
        cx.store_word(self.state(state), value);
    }

    /// A word of the sample's record.
    fn head(self, word: u32) -> Place {
        self.memory.plus(8 * (STATE_WORDS + word))
    }

    /// A word of the sample's registers or addresses.
    fn body(self, word: u32) -> Place {
        self.head(head::WORDS + word)
    }

    fn piece(self) -> Place {
        self.head(SAMPLE_WORDS)
    }

    fn window(self) -> Place {
        self.piece().plus(PIECE_HEAD)
    }

    /// Defines a function of the scratch slot and one number, unless that has been done.
    fn routine(
        self,
        cx: &mut Emitter<'_>,
        name: &str,
        code: impl FnOnce(&mut Emitter<'_>, Var),
    ) -> FunctionRef {
        let name = format!("{}stack_{name}", if self.user { 'u' } else { 'k' });
        cx.routine(&name, Linkage::Global, |cx, [slot, argument]| {
            cx.enter_scratch(slot);
            code(cx, argument);
        })
    }

    /// Calls `step` until it says otherwise, and gives what it said.
    fn iterate(self, cx: &mut Emitter<'_>, most: u32, step: FunctionRef) -> Var {
        let outcome = cx.var(GO_ON);
        cx.repeat(most, 1, |cx, _, labels| {
            let said = call(cx, step, 0);
            cx.set(outcome, said);
            cx.jump_if(outcome.differs(GO_ON), labels.done);
        });
        outcome
    }

    /// Folds a word into both halves of the digest.
    fn digest(self, cx: &mut Emitter<'_>, word: Var) {
        for (half, mixer) in [head::ID, head::CHECK].into_iter().zip(layout::MIXERS) {
            let hash = cx.load_word(self.head(half));
            let hash = mix_by(cx, hash, word, mixer);
            cx.store_word(self.head(half), hash);
        }
    }
}

fn call(cx: &mut Emitter<'_>, routine: FunctionRef, argument: impl Into<Operand>) -> Var {
    let slot = cx.scratch_slot();
    cx.call_function(routine, (slot, argument.into()))
}

/// [`layout::mix`].
fn mix(cx: &mut Emitter<'_>, hash: impl Into<Operand>, word: Var) -> Var {
    mix_by(cx, hash, word, layout::MIXERS[0])
}

fn mix_by(cx: &mut Emitter<'_>, hash: impl Into<Operand>, word: Var, mixer: u64) -> Var {
    let hash = cx.xor(hash, word);
    cx.update(hash, Alu::Mul, mixer);
    let upper = cx.shr(hash, 32);
    cx.xor(hash, upper)
}

impl Plan {
    fn cached(self, word: u32) -> Place {
        Place::new(Base::Value(self.cache_map), 8 * word as i32)
    }

    /// The word of the cache that is `index & mask` past `first`.
    fn cached_at(self, cx: &mut Emitter<'_>, first: u32, index: Var, mask: u32) -> Place {
        let offset = cx.and(index, mask);
        cx.update(offset, Alu::Shl, 3);
        cx.add(self.cached(first), offset).at(0)
    }
}
