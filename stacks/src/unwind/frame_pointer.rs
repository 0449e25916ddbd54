//! The frame pointer of a sleeping thread, which /proc does not give.
//!
//! Often a callee has saved it. If none has, the prologue of the function that needs it says how
//! far above the stack pointer it is. A function that has since taken more stack, as with `alloca`,
//! has it further up, under the return address of a call to that very function. Any other return
//! address there may be left over from an earlier call.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

use super::Memory;
use super::ahead::follows_call;
use crate::process::Place;

/// How far past the prologue's answer to search, in bytes.
const LONGEST_SEARCH: u64 = 32 << 10;
const LONGEST_FUNCTION: u64 = 64 << 10;
const MOST_INSTRUCTIONS: usize = 64;

/// `place` is where in its file the function's instruction at `address` is.
pub fn recover<M: Memory + ?Sized>(
    (address, place): (u64, &Place),
    sp: u64,
    memory: &M,
    is_code: impl Fn(u64) -> bool,
) -> Option<u64> {
    let function = place.module.frame_tables().function(place.address)?;
    let start = address.wrapping_sub(place.address.wrapping_sub(function.start));
    let length = (function.end - function.start).min(LONGEST_FUNCTION);
    let code = place.module.code_at(function.start);
    let code = &code[..code.len().min(length as usize)];
    let lowest = sp.checked_add(frame_size(code)?)?;
    let memory = &Words(memory);
    let candidates = (lowest..lowest.checked_add(LONGEST_SEARCH)?).step_by(8);
    let mut candidates = candidates.map_while(|link| Some((link, memory.word(link + 8)?)));
    let (link, _) = candidates.find(|&(link, caller)| {
        let is_exact = || link == lowest && follows_call(memory, caller) && has_fixed_frame(code);
        is_code(caller) && (called_before(memory, caller) == Some(start) || is_exact())
    })?;
    Some(link)
}

/// Lets an unsized memory be passed as a trait object.
struct Words<'a, M: ?Sized>(&'a M);

impl<M: Memory + ?Sized> Memory for Words<'_, M> {
    fn word(&self, address: u64) -> Option<u64> {
        self.0.word(address)
    }
}

/// How many bytes a prologue takes from the stack after it has set the frame pointer.
fn frame_size(code: &[u8]) -> Option<u64> {
    let mut instructions = Decoder::new(64, code, DecoderOptions::NONE)
        .into_iter()
        .take(MOST_INSTRUCTIONS);
    instructions.find(|next| {
        let operands = (next.op0_register(), next.op1_register());
        next.mnemonic() == Mnemonic::Mov && operands == (Register::RBP, Register::RSP)
    })?;
    let straight = instructions.take_while(|next| next.flow_control() == FlowControl::Next);
    let taken = straight.map(|next| {
        let is_constant = matches!(
            next.op1_kind(),
            OpKind::Immediate8to64 | OpKind::Immediate32to64
        );
        match (next.mnemonic(), next.op0_register()) {
            (Mnemonic::Sub, Register::RSP) if is_constant => next.immediate(1) as i64,
            (Mnemonic::Add, Register::RSP) if is_constant => -(next.immediate(1) as i64),
            _ => -i64::from(next.stack_pointer_increment()),
        }
    });
    taken.sum::<i64>().try_into().ok()
}

/// Whether a function never moves the stack pointer by an amount that only its run decides.
fn has_fixed_frame(code: &[u8]) -> bool {
    let mut instructions = Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    !instructions.any(|next| {
        let by_register = next.op1_kind() == OpKind::Register;
        next.op0_register() == Register::RSP
            && match next.mnemonic() {
                Mnemonic::Sub | Mnemonic::Add => by_register,
                Mnemonic::Mov => next.op1_register() != Register::RBP,
                mnemonic => mnemonic == Mnemonic::And,
            }
    })
}

/// The function that a direct call before `caller` leads to, through a stub if need be.
fn called_before(memory: &dyn Memory, caller: u64) -> Option<u64> {
    let before = memory.word(caller.wrapping_sub(8))?;
    (before.to_le_bytes()[3] == 0xe8).then_some(())?;
    let target = caller.wrapping_add_signed(((before >> 32) as i32).into());
    let mut code = [0; 16];
    memory.read(target, &mut code)?;
    match super::arch::stub_target(&code, target) {
        Some(slot) => memory.word(slot),
        None => Some(target),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_frame_is_what_its_prologue_pushes_and_subtracts() {
        // endbr64; push rbp; mov rbp,rsp; push r12; mov r12,rdi; push rbx; sub rsp,32; call; push rax
        let code = b"\xf3\x0f\x1e\xfa\x55\x48\x89\xe5\x41\x54\x49\x89\xfc\x53\x48\x83\xec\x20\xe8\0\0\0\0\x50";
        assert_eq!(super::frame_size(code), Some(48));
        assert_eq!(super::frame_size(&code[8..]), None);
    }
}
