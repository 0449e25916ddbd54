//! Reading a stretch of the stack as the program wrote it.

use super::task::Pointer;
use super::{Capture, GO_ON, STOP, State, call};
use crate::asm::{Control, Helper, Operand, Var};
use crate::codegen::Emitter;
use crate::kernel_types;
use crate::object::FunctionRef;
use crate::stack::layout::{WINDOW, head};

/// The kernel's `MAX_URETPROBE_DEPTH`.
const MOST_RETURNS: u32 = 64;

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
            let memory = Pointer::current_task(cx).follow(cx, "mm", "mm_struct");
            let area =
                Pointer::untyped(memory.address_in(cx, "uprobes_state.xol_area"), "xol_area");
            let trampoline = area.number(cx, "vaddr");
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
}
