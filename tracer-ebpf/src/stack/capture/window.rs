//! Reading a stretch of the stack as the program wrote it.

use super::task::Pointer;
use super::{Capture, GO_ON, STOP, State, call};
use crate::asm::{Alu, Control, Helper, Operand, Var};
use crate::codegen::Emitter;
use crate::kernel_types;
use crate::object::FunctionRef;
use crate::stack::arch;
use crate::stack::layout::{WINDOW, head};

/// The kernel's `MAX_URETPROBE_DEPTH`.
const MOST_RETURNS: u32 = 64;
/// The bits of a return address that its signature leaves alone, however the kernel was built.
const UNSIGNED_BITS: u64 = (1 << 39) - 1;

pub fn has_uprobes() -> bool {
    kernel_types::field_offset("task_struct", "utask").is_some()
}

impl Capture {
    /// Fills the window with `length` bytes from `address`, and gives 0 if that worked.
    pub(super) fn read_window(
        self,
        cx: &mut Emitter<'_>,
        address: Var,
        length: impl Into<Operand>,
    ) -> Var {
        let length = cx.bounded(length, WINDOW);
        let helper = if self.user {
            Helper::ReadUser
        } else {
            Helper::ReadKernel
        };
        let status = cx.call(helper, (self.window(), length, address));
        if self.user && has_uprobes() {
            let (returns, restore) = (self.get(cx, State::Returns), self.restore_returns(cx));
            cx.when(returns.differs(0), |cx| {
                call(cx, restore, address);
            });
        }
        status
    }

    /// A uretprobe replaces its function's return address with that of a trampoline. This puts the
    /// real ones back in the window, so that nothing else need know.
    fn restore_returns(self, cx: &mut Emitter<'_>) -> FunctionRef {
        if arch::LINK_REGISTER.is_some() {
            return self.restore_spilled_returns(cx);
        }
        // The window's address is in `start`, and the next pending return in the piece's first word.
        let next = self.piece();
        let restore_one = self.routine(cx, "restore_one", |cx, start| {
            let pending = Pointer::untyped(cx.load_word(next), "return_instance");
            cx.when(pending.address.equals(0), |cx| cx.ret(STOP));
            let following = pending.address_in(cx, "next");
            cx.store_word(next, following);
            let (address, sp) = (
                pending.number(cx, "stack"),
                cx.load_word(self.head(head::SP)),
            );
            let offset = cx.sub(address, start);
            cx.when(address.below(sp), |cx| cx.ret(GO_ON));
            cx.when(offset.at_least(WINDOW), |cx| cx.ret(GO_ON));
            let original = pending.number(cx, "orig_ret_vaddr");
            let trampoline = trampoline(cx);
            let offset = cx.and(offset, WINDOW - 8);
            let slot = cx.index(self.window(), offset);
            let found = cx.load_word(slot);
            // After a longjmp, the slot of a return that will never happen holds something else.
            cx.when(found.equals(trampoline), |cx| cx.store_word(slot, original));
        });
        self.routine(cx, "restore", |cx, start| {
            let first = self.get(cx, State::Returns);
            cx.store_word(next, first);
            cx.repeat(MOST_RETURNS, 1, |cx, _, labels| {
                let said = call(cx, restore_one, start);
                cx.jump_if(said.differs(GO_ON), labels.done);
            });
        })
    }

    /// The same where the kernel replaced the link register, which the function may then have
    /// signed and stored anywhere in its frame.
    fn restore_spilled_returns(self, cx: &mut Emitter<'_>) -> FunctionRef {
        let restore_word = self.routine(cx, "restore_word", |cx, address| {
            let start = cx.load_word(self.piece());
            let offset = cx.sub(address, start);
            let offset = cx.and(offset, WINDOW - 8);
            let slot = cx.index(self.window(), offset);
            let (word, trampoline) = (cx.load_word(slot), self.get(cx, State::Trampoline));
            cx.update(word, Alu::Xor, trampoline);
            cx.update(word, Alu::And, UNSIGNED_BITS);
            cx.when(word.equals(0), |cx| {
                let original = self.return_above(cx, address);
                cx.when(original.differs(0), |cx| cx.store_word(slot, original));
            });
        });
        self.routine(cx, "restore", |cx, start| {
            cx.store_word(self.piece(), start);
            cx.repeat(WINDOW, 8, |cx, offset, _| {
                let address = cx.add(start, offset);
                call(cx, restore_word, address);
            });
        })
    }

    pub(super) fn take_link_register(self, cx: &mut Emitter<'_>, link: Var) {
        self.put(cx, State::LinkRegister, link);
        if !has_uprobes() {
            return;
        }
        let returns = self.get(cx, State::Returns);
        cx.when(returns.differs(0), |cx| {
            let trampoline = trampoline(cx);
            self.put(cx, State::Trampoline, trampoline);
            cx.update(trampoline, Alu::Xor, link);
            cx.update(trampoline, Alu::And, UNSIGNED_BITS);
            cx.when(trampoline.equals(0), |cx| {
                let sp = cx.load_word(self.head(head::SP));
                let below = cx.sub(sp, 1);
                let original = self.return_above(cx, below);
                self.put(cx, State::LinkRegister, original);
            });
        });
    }

    /// The real return address of the innermost probed call that was made with its stack pointer
    /// above `address`, or 0.
    fn return_above(self, cx: &mut Emitter<'_>, address: Var) -> Var {
        let (next, original) = (self.get(cx, State::Returns), cx.var(0));
        cx.repeat(MOST_RETURNS, 1, |cx, _, labels| {
            cx.jump_if(next.equals(0), labels.done);
            let pending = Pointer::untyped(next, "return_instance");
            let sp = pending.number(cx, "stack");
            cx.jump_if(sp.above(address), labels.done);
            let following = pending.address_in(cx, "next");
            cx.set(next, following);
        });
        cx.when(next.differs(0), |cx| {
            let found = Pointer::untyped(next, "return_instance").number(cx, "orig_ret_vaddr");
            cx.set(original, found);
        });
        original
    }
}

/// Where the current process's probed calls return to.
fn trampoline(cx: &mut Emitter<'_>) -> Var {
    let memory = Pointer::current_task(cx).follow(cx, "mm", "mm_struct");
    let area = Pointer::untyped(memory.address_in(cx, "uprobes_state.xol_area"), "xol_area");
    area.number(cx, "vaddr")
}
