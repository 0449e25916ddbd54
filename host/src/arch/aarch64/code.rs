//! What must be known about a function's instructions to put a probe among them safely.

use sonde_stacks::a64::{self, Instruction};

use crate::arch::Code;
use crate::arch::transfer::{Kind, Lead, Transfer};

impl Code<'_> {
    fn instructions(&self) -> impl Iterator<Item = (u64, Instruction)> {
        a64::decode_all(self.bytes, self.address)
    }

    pub fn has_instruction_at(&self, address: u64) -> bool {
        self.holds(address) && address.is_multiple_of(a64::BYTES)
    }

    /// Whether the kernel refuses a probe on the first instruction: an exclusive load or store.
    pub fn refuses_probe(&self) -> bool {
        let first = self.bytes.first_chunk().copied().map(u32::from_le_bytes);
        first.is_some_and(|word| word & 0x3f80_0000 == 0x0800_0000)
    }

    /// `None` if the code is not made of whole instructions.
    pub fn transfers(&self) -> Option<Vec<Transfer>> {
        /// A `switch` adds an offset to the address of a case, within this many bytes of its jump.
        const SWITCH_BYTES: u64 = 5 * a64::BYTES;
        let mut case_taken_at = None;
        let transfers = self.instructions().filter_map(|(at, found)| {
            let kind = match found {
                Instruction::Address { address, .. } if address != self.address => {
                    case_taken_at = self.holds(address).then_some(at);
                    return None;
                }
                Instruction::JumpThrough(_)
                    if case_taken_at.is_some_and(|taken| at - taken <= SWITCH_BYTES) =>
                {
                    return None;
                }
                Instruction::Jump(target) | Instruction::Branch(target) if self.holds(target) => {
                    return None;
                }
                Instruction::Return => Kind::Return,
                Instruction::Call(target) => Kind::Call(Lead::Address(target)),
                Instruction::CallThrough => Kind::Call(Lead::Computed),
                Instruction::Jump(target) => Kind::Jump(Lead::Address(target)),
                Instruction::JumpThrough(_) => Kind::Jump(Lead::Computed),
                Instruction::Branch(target) => Kind::Branch(target),
                _ => return None,
            };
            Some(Transfer { at, kind })
        });
        (self.address.is_multiple_of(a64::BYTES)).then(|| transfers.collect())
    }

    /// If it starts as a stub of the procedure linkage table does: the slot that it jumps through.
    pub fn stub_slot(&self) -> Option<u64> {
        a64::stub_slot(self.bytes, self.address)
    }

    /// The addresses that it computes, as it would to return a pointer to a function.
    pub fn addresses_taken(&self) -> impl Iterator<Item = u64> {
        let mut pages = [None; 32];
        self.instructions()
            .filter_map(move |(_, found)| match found {
                Instruction::Address { address, .. } => Some(address),
                Instruction::Page { to, address } => {
                    pages[usize::from(to)] = Some(address);
                    None
                }
                Instruction::Add { to, from, amount } => {
                    let page = pages[usize::from(from)];
                    pages[usize::from(to)] = None;
                    Some(page?.wrapping_add_signed(amount))
                }
                _ => None,
            })
    }

    /// The kernel emulates nothing that functions commonly start with.
    pub fn bytes_before_emulated(&self) -> Option<u8> {
        None
    }

    /// A Go function starts by checking that its stack has room, and starts again if it had to
    /// grow or to yield. This is the first instruction that runs just once for each call; the
    /// arguments and the stack pointer are still as they were.
    pub fn after_go_stack_check(&self) -> u64 {
        let word = |index: usize| Some(u32::from_le_bytes(*self.bytes.as_chunks().0.get(index)?));
        // `ldr x16, [x28, #16]` gets the goroutine's limit; the system stack's is 8 bytes on.
        let loads_limit = matches!(word(0), Some(0xf940_0b90 | 0xf940_0f90));
        let is_branch_if_at_most =
            |&index: &usize| word(index).is_some_and(|it| it & 0xff00_001f == 0x5400_0009);
        match (1..8).find(is_branch_if_at_most) {
            Some(index) if loads_limit => self.address + (index as u64 + 1) * a64::BYTES,
            _ => self.address,
        }
    }
}
