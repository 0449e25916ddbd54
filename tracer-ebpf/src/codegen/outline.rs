//! Loops, callbacks and the pieces of a long body, as functions that share only scratch space.
//!
//! A nest of loops becomes one *step* function with no loop in it. Each jump back to the top of a
//! loop notes which loop that was and returns, and the next call resumes there. So the verifier
//! checks the code once, and loops nest to any depth in one stack frame. `bpf_loop` makes the calls;
//! before Linux 5.17, up to three bounded loops do, one calling the next as a global function.

use sonde_dsl::ir::{Block, Cause};

use super::{Direct, Emitter, Frame};
use crate::asm::{Base, Control, Helper, Label, Linkage, Loop, Operand, Place, Var};
use crate::features::Feature;
use crate::object::FunctionRef;

/// The most that `bpf_loop` takes. It holds for all the rounds of a nest together.
pub(super) const MOST_ROUNDS: u32 = 1 << 23;

/// The most rounds that the verifier is made to walk in one function: the cube root of
/// [`MOST_ROUNDS`], or the square root where a stack frame has to be saved.
const WALKED_ROUNDS: [u32; 2] = [204, 2897];

/// A loop body as a function, for a helper to call back.
#[derive(Debug, Clone, Copy)]
pub struct Callback {
    pub function: FunctionRef,
    /// What the helper must pass on as the callback's last argument.
    pub environment: Place,
}

/// How an outlined part ended.
#[derive(Debug, Clone, Copy)]
enum Ending {
    /// A loop that has not ended. For anything else, the usual end.
    Unfinished,
    Finished,
    Break,
    Continue,
    Return,
}

/// Words of scratch space in which an outlined part leaves things for its caller.
#[derive(Debug, Clone, Copy)]
pub(super) struct Outcome {
    ending: Place,
    result: Place,
    /// Whether there is an override for the program's own function to make, and its value.
    overridden: Place,
    can_return: bool,
    can_override: bool,
}

/// The state of a step function that is being written.
#[derive(Debug, Clone, Copy)]
pub(super) struct Machine {
    /// The number of the loop at whose top to resume.
    resume_at: Place,
    /// That number, on the way from the function's start to the loop.
    wanted: Var,
    next_check: Label,
    loops: u32,
}

impl Emitter<'_> {
    /// Repeats `round` until it jumps to `done`, up to millions of times on every kernel, while the
    /// verifier checks it once. No variable, label or stack space passes into a round, out of it, or
    /// across a long loop or [`Self::loop_body`] within it: keep state in [`Self::scratch`].
    pub fn long_loop(&mut self, round: impl FnOnce(&mut Self, Loop)) {
        if self.frame.machine.is_some() {
            return self.resumable_loop(round);
        }
        let (outcome, resume_at) = (self.new_outcome(), self.scratch(8));
        self.store_word(resume_at, 0);
        let mut ended = outcome;
        self.drive(MOST_ROUNDS, |cx, stop| {
            ended = cx.outlined(outcome, stop, |cx| {
                let (wanted, next_check) = (cx.load_word(resume_at), cx.label());
                cx.frame.machine = Some(Machine {
                    resume_at,
                    wanted,
                    next_check,
                    loops: 0,
                });
                cx.jump(next_check);
                cx.resumable_loop(round);
                cx.store_word(outcome.ending, Ending::Finished as u32);
                let last_check = cx
                    .frame
                    .machine
                    .map_or(next_check, |machine| machine.next_check);
                cx.bind(last_check);
                cx.jump(stop);
            });
        });
        self.pass_on(ended);
        let ending = self.load_word(outcome.ending);
        self.when(ending.equals(Ending::Unfinished as u32), |cx| {
            cx.fault(Cause::LoopLimit)
        });
    }

    fn resumable_loop(&mut self, round: impl FnOnce(&mut Self, Loop)) {
        let machine = self
            .frame
            .machine
            .expect("a step function is being written");
        let (top, next, done, next_check) =
            (self.label(), self.label(), self.label(), self.label());
        self.frame.machine = Some(Machine {
            next_check,
            loops: machine.loops + 1,
            ..machine
        });
        self.jump(top);
        self.bind(machine.next_check);
        self.jump_if(machine.wanted.differs(machine.loops), next_check);
        self.bind(top);
        round(self, Loop { next, done });
        self.bind(next);
        self.store_word(machine.resume_at, machine.loops);
        self.ret(0);
        self.bind(done);
    }

    /// Calls `round`, a function of its own, until it jumps to its label or has run about `most`
    /// times. The caller's variables survive this.
    pub(super) fn drive(&mut self, most: u32, round: impl FnOnce(&mut Self, Label)) {
        let stopping = |cx: &mut Self| {
            cx.block(|cx, stop| {
                round(cx, stop);
                cx.ret(0);
            });
            cx.ret(1);
        };
        if Feature::Loop.is_present() {
            let step = self.function("step", Linkage::Static, |cx, [_, environment]| {
                cx.enter_callback(environment);
                stopping(cx);
            });
            return self.scope(|cx| {
                let environment = cx.environment();
                cx.call(Helper::Loop, (most, step, environment, 0));
            });
        }
        let mut step = self.function("step", Linkage::Global, |cx, [slot]| {
            cx.enter_scratch(slot);
            stopping(cx);
        });
        let call_repeatedly = |cx: &mut Self, step, slot: Var, rounds, stop| {
            cx.repeat(rounds, 1, |cx, _, _| {
                let stopped = cx.call_function(step, (slot,));
                cx.jump_if(stopped.differs(0), stop);
            });
        };
        let (mut rounds, walked) = (most, WALKED_ROUNDS[usize::from(self.save_stack)]);
        while rounds > walked {
            rounds = rounds.div_ceil(walked);
            step = self.function("steps", Linkage::Global, |cx, [slot]| {
                cx.block(|cx, stop| {
                    call_repeatedly(cx, step, slot, walked, stop);
                    cx.ret(0);
                });
                cx.ret(1);
            });
        }
        let slot = self.scratch_slot();
        self.block(|cx, stop| call_repeatedly(cx, step, slot, rounds, stop));
    }

    /// Compiles IR within [`Self::long_loop`] or [`Self::callback`]; `Break` and `Continue` go to
    /// `labels`.
    pub fn loop_body(&mut self, body: &Block, labels: Loop) {
        let (outer, site) = (self.frame.innermost.replace(labels), self.site());
        self.code(body, &Direct);
        self.frame.innermost = outer;
        self.set_site(site);
    }

    /// Makes `round` a callback of `N` arguments, of which the last is the environment, and lets
    /// `call` hand it to a helper. It returns 0 at `next` or at its end, and 1 at `done`. A `Return`
    /// within it takes effect after `call`. As in a long loop, only scratch space is shared.
    pub fn callback<const N: usize>(
        &mut self,
        round: impl FnOnce(&mut Self, [Var; N], Loop),
        call: impl FnOnce(&mut Self, Callback),
    ) {
        let mut outcome = self.new_outcome();
        let function = self.function("callback", Linkage::Static, |cx, arguments: [Var; N]| {
            cx.enter_callback(arguments[N - 1]);
            let (next, done) = (cx.label(), cx.label());
            outcome = cx.outlined(outcome, done, |cx| {
                round(cx, arguments, Loop { next, done })
            });
            cx.bind(next);
            cx.ret(0);
            cx.bind(done);
            cx.ret(1);
        });
        self.scope(|cx| {
            let environment = cx.environment();
            call(
                cx,
                Callback {
                    function,
                    environment,
                },
            );
        });
        self.pass_on(outcome);
    }

    /// Runs a piece of a long body as a global function.
    pub(super) fn piece(&mut self, code: &Block) {
        let (mut outcome, in_loop) = (self.new_outcome(), self.frame.innermost);
        let function = self.function("piece", Linkage::Global, |cx, [slot]| {
            cx.enter_scratch(slot);
            let (next, done, end) = (cx.label(), cx.label(), cx.label());
            outcome = cx.outlined(outcome, end, |cx| cx.loop_body(code, Loop { next, done }));
            for (label, ending) in [(next, Ending::Continue), (done, Ending::Break)] {
                cx.jump(end);
                cx.bind(label);
                cx.store_word(outcome.ending, ending as u32);
            }
            cx.bind(end);
        });
        let slot = self.scratch_slot();
        self.call_function(function, (slot,));
        self.pass_on(outcome);
        if let Some(Loop { next, done }) = in_loop {
            let ending = self.load_word(outcome.ending);
            self.jump_if(ending.equals(Ending::Continue as u32), next);
            self.jump_if(ending.equals(Ending::Break as u32), done);
        }
    }

    /// Compiles `Return`.
    pub(super) fn leave(&mut self, result: Operand) {
        if let Some(outcome) = &mut self.frame.outcome {
            outcome.can_return = true;
            self.builder
                .store_word(outcome.ending, Ending::Return as u32);
            self.builder.store_word(outcome.result, result);
        } else if let Some(var) = self.frame.result {
            self.set(var, result);
        }
        let end = self.end();
        self.jump(end);
    }

    /// Compiles `Override`.
    pub(super) fn override_return(&mut self, value: Operand) {
        if let Some(outcome) = &mut self.frame.outcome {
            outcome.can_override = true;
            self.builder.store_word(outcome.overridden, 1);
            self.builder.store_word(outcome.overridden.plus(8), value);
        } else {
            let context = self.context();
            self.call(Helper::OverrideReturn, (context, value));
        }
    }

    fn new_outcome(&mut self) -> Outcome {
        let (ending, result, overridden) = (self.scratch(8), self.scratch(8), self.scratch(16));
        self.store_word(ending, Ending::Unfinished as u32);
        self.store_word(overridden, 0);
        Outcome {
            ending,
            result,
            overridden,
            can_return: false,
            can_override: false,
        }
    }

    /// Writes `code` into the function that was just begun. `Return` goes to `end`.
    fn outlined(&mut self, outcome: Outcome, end: Label, code: impl FnOnce(&mut Self)) -> Outcome {
        let frame = Frame {
            end: Some(end),
            outcome: Some(outcome),
            ..Frame::default()
        };
        let outer = std::mem::replace(&mut self.frame, frame);
        code(self);
        std::mem::replace(&mut self.frame, outer)
            .outcome
            .unwrap_or(outcome)
    }

    /// After an outlined part has run, does what it could not do itself.
    fn pass_on(&mut self, outcome: Outcome) {
        // The part used scratch space until now, whether or not this function goes on to.
        self.need_scratch();
        if outcome.can_override {
            let overridden = self.load_word(outcome.overridden);
            self.when(overridden.differs(0), |cx| {
                let value = cx.load_word(outcome.overridden.plus(8));
                cx.override_return(value.into());
            });
        }
        if outcome.can_return {
            let ending = self.load_word(outcome.ending);
            self.when(ending.equals(Ending::Return as u32), |cx| {
                let result = cx.load_word(outcome.result);
                cx.leave(result.into());
            });
        }
    }

    /// A callback's last argument has to point to the stack.
    fn environment(&mut self) -> Place {
        let environment = self.stack(8);
        self.store_word(environment, Place::new(Base::Scratch, 0));
        environment
    }

    fn enter_callback(&mut self, environment: Var) {
        let scratch = self.load_word(environment.at(0));
        self.set_scratch(scratch);
    }
}
