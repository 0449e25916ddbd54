//! What the unwinder knows about x86-64.

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use object::elf;

use super::rule::{Address, Rule, Saved};
use super::{Branch, ThreadLayout};
use crate::go::GoFunction;

pub const VENDOR: gimli::Vendor = gimli::Vendor::Default;

/// DWARF's numbers. The return address is a register of its own, after the general ones.
pub const ACCUMULATOR: usize = 0;
pub const FIRST_ARGUMENT: usize = 5;
pub const FRAME_POINTER: usize = 6;
pub const STACK_POINTER: usize = 7;
/// r13. HotSpot's interpreter also passes its caller's stack pointer in it.
pub const BYTECODE_POINTER: usize = 13;
pub const RETURN_ADDRESS: usize = 16;
/// r15, in which PHP keeps the instruction that it is running.
pub const PINNED: usize = 15;
pub const REGISTER_COUNT: usize = 17;
pub const LINK_REGISTER: Option<usize> = None;

/// Bytes below the stack pointer that a function may use.
pub const RED_ZONE: u64 = 128;

/// Each register's place in the kernel's `struct pt_regs`, in words.
pub const IN_PT_REGS: [usize; REGISTER_COUNT] =
    [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
/// Each register's place in `ucontext_t`, in words.
const IN_UCONTEXT: [i64; REGISTER_COUNT] = [
    18, 17, 19, 16, 14, 13, 15, 20, 5, 6, 7, 8, 9, 10, 11, 12, 21,
];

pub const READS_GENERATED_CODE: bool = true;
pub const RECOVERS_FRAME_POINTER: bool = true;

pub const THREAD: ThreadLayout = ThreadLayout {
    module_relocation: elf::R_X86_64_DTPMOD64,
    offset_relocation: elf::R_X86_64_TPOFF64,
    descriptor_relocation: elf::R_X86_64_TLSDESC,
    vector: 8,
    own_variables: |size, alignment| {
        Some(-i32::try_from(size.checked_next_multiple_of(alignment)?).ok()?)
    },
    largest_record: None,
};

/// `mov $15, %rax; syscall`, to which a signal handler returns.
const SIGNAL_RETURN: &[u8] = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";
/// `sub $8, %rsp`
const ALIGN_STACK: &[u8] = b"\x48\x83\xec\x08";
const END_BRANCH: &[u8] = b"\xf3\x0f\x1e\xfa";

/// Return addresses are not signed.
pub fn code_address(word: u64) -> u64 {
    word
}

/// A table's rule has it already.
pub fn with_return_address(rule: Rule, _column: usize) -> Rule {
    rule
}

/// A frame pointer is always next to the caller's stack pointer.
pub fn loses_stack_pointer(_: &Rule) -> bool {
    false
}

pub fn without_stack_pointer(_: &Rule) -> Option<Rule> {
    None
}

pub fn go_frame(function: &GoFunction<'_>, instruction: u64) -> Option<Rule> {
    if function.switches_stack() && instruction != function.address {
        return Some(chained_frame());
    }
    Some(sized_frame(function.frame_size(instruction)? as i64, true))
}

/// A frame whose return address is `size` bytes above the stack pointer, with the caller's frame
/// pointer perhaps just below it.
pub fn sized_frame(size: i64, saves_frame_pointer: bool) -> Rule {
    let mut saved = vec![(RETURN_ADDRESS, Saved::At(Address::Frame(-8)))];
    if size > 0 && saves_frame_pointer {
        saved.push((FRAME_POINTER, Saved::At(Address::Frame(-16))));
    }
    Rule::new(Address::Register(STACK_POINTER, size + 8), saved)
}

/// A frame in a chain of frame pointers.
pub fn chained_frame() -> Rule {
    Rule {
        frame: Address::Register(FRAME_POINTER, 16),
        ..sized_frame(8, true)
    }
}

/// The kernel's signal frame, if the instruction at `address` is in the code that returns from a
/// handler. Not every C library describes that code.
pub fn signal_frame<'a>(code_at: impl Fn(u64) -> &'a [u8], address: u64) -> Option<Rule> {
    let starts_before = |back| code_at(address.wrapping_sub(back)).starts_with(SIGNAL_RETURN);
    [0, 7, 9].into_iter().any(starts_before).then(|| {
        let saved = IN_UCONTEXT
            .iter()
            .map(|word| Saved::At(Address::Register(STACK_POINTER, word * 8)));
        let rule = Rule::new(
            Address::Register(STACK_POINTER, 0),
            saved.enumerate().collect(),
        );
        Rule {
            is_signal: true,
            ..rule
        }
    })
}

/// The rule for an interrupted instruction that no table describes, where the instruction shows
/// that the frame pointer is still, or again, the caller's.
pub fn frame_by_instruction<'a>(code_at: impl Fn(u64) -> &'a [u8], address: u64) -> Option<Rule> {
    let before = |back| code_at(address.wrapping_sub(back));
    let size = match code_at(address) {
        code if code.starts_with(END_BRANCH) => 0,
        // push %rbp; ret; a stub's jump through the GOT, plain or with a bounds prefix.
        [0x55 | 0xc3, ..] | [0xff, 0x25, ..] | [0xf2, 0xff, 0x25, ..] => 0,
        // mov %rsp, %rbp
        [0x48, 0x89, 0xe5, ..] => 8,
        // `_init` and `_fini`, where a file's first page fault often is.
        code if code.starts_with(ALIGN_STACK) => 0,
        _ if before(4).starts_with(ALIGN_STACK) => 8,
        // glibc's description of clone stops short of the system call.
        [0x0f, 0x05, 0x48, 0x85, 0xc0, ..] => 0,
        [0x48, 0x85, 0xc0, ..] if before(2).starts_with(b"\x0f\x05") => 0,
        _ => return None,
    };
    Some(sized_frame(size, false))
}

/// The GOT slot that the PLT stub at `address` jumps through.
pub fn stub_target(code: &[u8], address: u64) -> Option<u64> {
    let jump = code.strip_prefix(END_BRANCH).unwrap_or(code);
    let operand = jump
        .strip_prefix(b"\xf2")
        .unwrap_or(jump)
        .strip_prefix(b"\xff\x25")?;
    let next = address.wrapping_add((code.len() - operand.len() + 4) as u64);
    Some(next.wrapping_add_signed(i32::from_le_bytes(*operand.first_chunk()?).into()))
}

/// Where the PLT stub that holds `address` starts, given its section's address and alignment.
pub fn stub_start<'a>(
    _: impl Fn(u64) -> &'a [u8],
    address: u64,
    (first, alignment): (u64, u64),
) -> u64 {
    address - (address - first) % if alignment == 8 { 8 } else { 16 }
}

/// The jumps and calls to fixed places.
pub fn branches(code: &[u8], start: u64) -> impl Iterator<Item = Branch> {
    let instructions = Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter();
    let all = instructions.map(|instruction| Branch {
        target: instruction.near_branch_target(),
        is_call: instruction.flow_control() == FlowControl::Call,
    });
    all.filter(|branch| branch.target != 0)
}
