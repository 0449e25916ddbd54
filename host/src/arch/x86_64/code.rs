//! What must be known about a function's instructions to put a probe among them safely.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::arch::Code;
use crate::arch::transfer::{Kind, Lead, Transfer};

impl Code<'_> {
    fn instructions(&self) -> impl Iterator<Item = Instruction> {
        Decoder::with_ip(64, self.bytes, self.address, DecoderOptions::NONE).into_iter()
    }

    pub fn has_instruction_at(&self, address: u64) -> bool {
        let mut valid = self.instructions().take_while(|found| !found.is_invalid());
        valid.any(|found| found.ip() == address)
    }

    /// Whether the kernel refuses a probe on the first instruction, for its `lock` or segment prefix.
    pub fn refuses_probe(&self) -> bool {
        matches!(self.bytes.first(), Some(0xf0 | 0x26 | 0x2e | 0x36 | 0x3e))
    }

    /// `None` if some bytes are not instructions, so that those after them cannot be trusted.
    pub fn transfers(&self) -> Option<Vec<Transfer>> {
        let (mut transfers, mut recent) = (Vec::new(), [Instruction::default(); 8]);
        for found in self.instructions() {
            let target = found.near_branch_target();
            let indirect = match found.is_ip_rel_memory_operand() {
                true => Lead::Slot(found.ip_rel_memory_address()),
                false => Lead::Computed,
            };
            let kind = match found.flow_control() {
                _ if found.is_invalid() => return None,
                FlowControl::Return => Some(Kind::Return),
                FlowControl::Call if found.is_call_near() => {
                    Some(Kind::Call(Lead::Address(target)))
                }
                FlowControl::IndirectCall => Some(Kind::Call(indirect)),
                FlowControl::IndirectBranch if is_switch(&found, &recent) => None,
                FlowControl::IndirectBranch => Some(Kind::Jump(indirect)),
                _ if self.holds(target) => None,
                FlowControl::UnconditionalBranch => Some(Kind::Jump(Lead::Address(target))),
                FlowControl::ConditionalBranch => Some(Kind::Branch(target)),
                _ => None,
            };
            let at = found.ip();
            transfers.extend(kind.map(|kind| Transfer { at, kind }));
            recent.rotate_right(1);
            recent[0] = found;
        }
        Some(transfers)
    }

    /// If it starts as a stub of the procedure linkage table does: the slot that it jumps through.
    pub fn stub_slot(&self) -> Option<u64> {
        let first = (self.instructions()).find(|found| found.mnemonic() != Mnemonic::Endbr64)?;
        (first.is_jmp_near_indirect() && first.is_ip_rel_memory_operand())
            .then(|| first.ip_rel_memory_address())
    }

    /// The addresses that it computes, as it would to return a pointer to a function.
    pub fn addresses_taken(&self) -> impl Iterator<Item = u64> {
        self.instructions()
            .filter(|found| found.mnemonic() == Mnemonic::Lea && found.is_ip_rel_memory_operand())
            .map(|found| found.ip_rel_memory_address())
    }

    /// The kernel emulates a probed push or branch, and single-steps anything else, which takes
    /// several times as long. This is how far the first such instruction is, if those before it
    /// change only the flags, cannot fault, and cannot be jumped over.
    pub fn bytes_before_emulated(&self) -> Option<u8> {
        let is_idle = |found: &Instruction| match found.mnemonic() {
            Mnemonic::Endbr64 => true,
            Mnemonic::Test | Mnemonic::Cmp => found.op_kinds().all(|kind| kind != OpKind::Memory),
            _ => false,
        };
        let first = self.instructions().find(|found| !is_idle(found))?;
        let is_emulated = first.is_jcc_short_or_near()
            || first.is_jmp_short_or_near()
            || first.code() == iced_x86::Code::Push_r64;
        let skipped = self.address + 1..=first.ip();
        let may_enter = |found: Instruction| {
            found.is_invalid() || skipped.contains(&found.near_branch_target())
        };
        (is_emulated && !skipped.is_empty() && !self.instructions().any(may_enter))
            .then(|| (first.ip() - self.address).try_into().ok())?
    }

    /// A Go function starts by checking that its stack has room, and starts again if it had to
    /// grow or to yield. This is the first instruction that runs just once for each call; the
    /// arguments and the stack pointer are still as they were.
    pub fn after_go_stack_check(&self) -> u64 {
        let mut compared = false;
        for found in self.instructions().take(8) {
            let is_scratch = matches!(found.op0_register(), Register::R12 | Register::R14);
            match found.mnemonic() {
                Mnemonic::Jbe if compared => return found.next_ip(),
                // The goroutine is in r14.
                Mnemonic::Cmp if found.memory_base() == Register::R14 => compared = true,
                Mnemonic::Lea | Mnemonic::Mov | Mnemonic::Sub if is_scratch => {}
                Mnemonic::Jb | Mnemonic::Nop => {}
                _ => break,
            }
        }
        self.address
    }
}

/// Whether an indirect jump is through a table of offsets. `recent` has the latest instruction first.
fn is_switch(jump: &Instruction, recent: &[Instruction]) -> bool {
    let register = jump.op0_register();
    let mut writes = recent.iter().filter(|it| it.op0_register() == register);
    let adds_base = writes
        .next()
        .is_some_and(|it| it.mnemonic() == Mnemonic::Add);
    let reads_offset = |it: &Instruction| it.memory_index_scale() == 4;
    let is_untracked = jump.segment_prefix() == Register::DS;
    is_untracked || (register != Register::None && adds_base && recent.iter().any(reads_offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `cmp 16(%r14), %rsp; jbe 6 on; mov $0xc3c3, %eax; ret; jmp 0x100 on`
    const CODE: Code<'_> = Code {
        bytes: b"\x49\x3b\x66\x10\x76\x06\xb8\xc3\xc3\0\0\xc3\xe9\0\x01\0\0",
        address: 0x1000,
    };

    #[test]
    fn an_operand_is_not_an_instruction() {
        assert!(CODE.has_instruction_at(0x1006) && !CODE.has_instruction_at(0x1007));
        let transfers = CODE.transfers().unwrap();
        assert_eq!(
            Vec::from_iter(transfers.iter().map(|it| (it.at, it.kind))),
            [
                (0x100b, Kind::Return),
                (0x100c, Kind::Jump(Lead::Address(0x1111)))
            ]
        );
    }

    #[test]
    fn a_switch_is_no_tail_call() {
        let count = |bytes| Code { bytes, ..CODE }.transfers().unwrap().len();
        // movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax
        assert_eq!(count(b"\x48\x63\x04\xba\x48\x01\xd0\xff\xe0"), 0);
        // mov (%rdi), %rax; jmp *%rax
        assert_eq!(count(b"\x48\x8b\x07\xff\xe0"), 1);
    }

    #[test]
    fn passes_only_what_changes_nothing() {
        let before = |bytes| Code { bytes, ..CODE }.bytes_before_emulated();
        // test %rdi, %rdi; je 1 on; ret; ret
        assert_eq!(before(b"\x48\x85\xff\x74\x01\xc3\xc3"), Some(3));
        // endbr64; push %rbp; ret
        assert_eq!(before(b"\xf3\x0f\x1e\xfa\x55\xc3"), Some(4));
        // endbr64; push %rbp; jmp to the push
        assert_eq!(before(b"\xf3\x0f\x1e\xfa\x55\xeb\xfd"), None);
        // mov %rdi, %rax; push %rbp
        assert_eq!(before(b"\x48\x89\xf8\x55"), None);
        // Its comparison reads memory.
        assert_eq!(before(CODE.bytes), None);
    }

    #[test]
    fn finds_the_end_of_a_stack_check() {
        assert_eq!(CODE.after_go_stack_check(), 0x1006);
    }
}
