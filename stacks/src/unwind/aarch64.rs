//! What the unwinder knows about arm64.
//!
//! A call leaves its return address in the link register, perhaps to be signed, and a function that
//! makes no call never stores it. The frame pointer leads to a record of the caller's frame pointer
//! and the return address, which may lie anywhere in the frame.

use std::sync::LazyLock;

use object::elf;

use super::rule::{Address, Rule, Saved};
use super::{Branch, ThreadLayout};
pub use crate::a64::stub_slot as stub_target;
use crate::a64::{self, Instruction};
use crate::go::GoFunction;

pub const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

/// DWARF's numbers.
pub const ACCUMULATOR: usize = 0;
pub const FIRST_ARGUMENT: usize = 0;
/// x22, in HotSpot's interpreter.
pub const BYTECODE_POINTER: usize = 22;
/// x28, in which PHP keeps the instruction that it is running.
pub const PINNED: usize = 28;
pub const FRAME_POINTER: usize = 29;
const LINK: usize = 30;
pub const LINK_REGISTER: Option<usize> = Some(LINK);
pub const STACK_POINTER: usize = 31;
/// The program counter, which takes the link register's value at each step.
pub const RETURN_ADDRESS: usize = 32;
pub const REGISTER_COUNT: usize = 33;

/// Go keeps its frame pointer just below the stack pointer.
pub const RED_ZONE: u64 = 16;

/// Each register's place in the kernel's `struct pt_regs`, in words.
pub const IN_PT_REGS: [usize; REGISTER_COUNT] = {
    let (mut places, mut index) = ([0; REGISTER_COUNT], 0);
    while index < REGISTER_COUNT {
        places[index] = index;
        index += 1;
    }
    places
};

/// The readers of HotSpot, V8, .NET and YJIT know only x86-64's frames.
pub const READS_GENERATED_CODE: bool = false;
/// Only x86-64's prologues are understood.
pub const RECOVERS_FRAME_POINTER: bool = false;

pub const THREAD: ThreadLayout = ThreadLayout {
    module_relocation: elf::R_AARCH64_TLS_DTPMOD,
    offset_relocation: elf::R_AARCH64_TLS_TPREL,
    descriptor_relocation: elf::R_AARCH64_TLSDESC,
    vector: 0,
    own_variables: |_, alignment| 16u64.checked_next_multiple_of(alignment)?.try_into().ok(),
    largest_record: Some(4096),
};

/// `mov x8, #139; svc #0`, to which a signal handler returns.
const SIGNAL_RETURN: &[u8] = b"\x68\x11\x80\xd2\x01\0\0\xd4";
/// Where the registers start in a signal frame. They are in DWARF's order.
const IN_SIGNAL_FRAME: i64 = 312;
const MOST_INSTRUCTIONS: usize = 96;

/// The address in a word that may also hold a signature.
pub fn code_address(word: u64) -> u64 {
    // The kernel may be built for 39, 42 or 48 bits, and puts the first stack at the top of those.
    static MASK: LazyLock<u64> = LazyLock::new(|| {
        let on_stack = rustix::param::linux_execfn().as_ptr() as u64;
        u64::MAX >> on_stack.leading_zeros().clamp(16, 28)
    });
    word & *MASK
}

/// Completes a rule whose table names the register in which the function got its return address.
pub fn with_return_address(mut rule: Rule, column: usize) -> Rule {
    let saved = rule.saved.iter().find(|(register, _)| *register == column);
    let place = saved.map_or(Saved::InRegister(column), |(_, place)| place.clone());
    if column != RETURN_ADDRESS {
        rule.saved.push((RETURN_ADDRESS, place));
    }
    if !rule.is_signal {
        // The call overwrote the caller's.
        rule.saved.push((LINK, Saved::Nowhere));
    }
    rule
}

fn frame(top: Address, record: [Option<Address>; 2]) -> Rule {
    let places = [FRAME_POINTER, LINK].into_iter().zip(record);
    let saved = places.filter_map(|(register, place)| Some((register, Saved::At(place?))));
    with_return_address(Rule::new(top, saved.collect()), LINK)
}

/// A function that has made no frame, or one whose return address is `size` bytes above the stack
/// pointer, with the caller's frame pointer perhaps just below it.
pub fn sized_frame(size: i64, saves_frame_pointer: bool) -> Rule {
    if size == 0 {
        return frame(Address::Register(STACK_POINTER, 0), [None, None]);
    }
    let link = saves_frame_pointer.then_some(Address::Frame(-16));
    frame(
        Address::Register(STACK_POINTER, size + 8),
        [link, Some(Address::Frame(-8))],
    )
}

/// A frame in a chain of frame pointers. Its caller's stack pointer is only a guess.
pub fn chained_frame() -> Rule {
    above_frame_record(16)
}

/// A frame whose top is this far above the record that the frame pointer leads to.
fn above_frame_record(bytes: i64) -> Rule {
    let record = [0, 8].map(|offset| Some(Address::Register(FRAME_POINTER, offset)));
    frame(Address::Register(FRAME_POINTER, bytes), record)
}

pub fn loses_stack_pointer(rule: &Rule) -> bool {
    rule.is_guess && rule.needs_frame_pointer()
}

/// The same rule, for when only the frame pointer can be trusted.
pub fn without_stack_pointer(rule: &Rule) -> Option<Rule> {
    let place = |wanted| {
        rule.saved.iter().find_map(|saved| match *saved {
            (register, Saved::At(Address::Frame(offset))) if register == wanted => Some(offset),
            _ => None,
        })
    };
    let record = place(FRAME_POINTER).filter(|at| place(RETURN_ADDRESS) == at.checked_add(8))?;
    Some(Rule {
        frame: Address::Register(FRAME_POINTER, record.checked_neg()?),
        ..rule.clone()
    })
}

/// Go stores the return address at the stack pointer, and the frame pointer below it.
pub fn go_frame(function: &GoFunction<'_>, instruction: u64) -> Option<Rule> {
    let size = function.frame_size(instruction)? as i64;
    let mut rule = match size {
        0 => sized_frame(0, false),
        _ if function.switches_stack() => above_frame_record(size + 8),
        _ => frame(
            Address::Register(STACK_POINTER, size),
            [-8, 0].map(|offset| Some(Address::Register(STACK_POINTER, offset))),
        ),
    };
    // A signal handler fakes these calls, after pushing the link register.
    if matches!(
        function.name(),
        b"runtime.asyncPreempt" | b"runtime.sigpanic"
    ) {
        rule.saved.push((LINK, Saved::At(Address::Frame(0))));
        rule = rule.with_stack_pointer(Saved::Is(Address::Frame(16)));
    }
    Some(rule)
}

/// The kernel's signal frame, if the instruction at `address` is in the code that returns from a
/// handler. The vDSO does not describe that code.
pub fn signal_frame<'a>(code_at: impl Fn(u64) -> &'a [u8], address: u64) -> Option<Rule> {
    let starts_before = |back| code_at(address.wrapping_sub(back)).starts_with(SIGNAL_RETURN);
    [0, 4, 8].into_iter().any(starts_before).then(|| {
        let place =
            |register| Address::Register(STACK_POINTER, IN_SIGNAL_FRAME + 8 * register as i64);
        let saved = (0..REGISTER_COUNT).map(|register| (register, Saved::At(place(register))));
        Rule {
            is_signal: true,
            ..Rule::new(Address::Register(STACK_POINTER, 0), saved.collect())
        }
    })
}

/// The rule for an interrupted instruction that no table describes, where the instructions ahead
/// show that the function has yet to make its frame, or is about to return.
pub fn frame_by_instruction<'a>(code_at: impl Fn(u64) -> &'a [u8], address: u64) -> Option<Rule> {
    let decode = |at| a64::decode_all(code_at(at), at).next().map(|(_, it)| it);
    let (mut next, mut height, mut record) = (address, 0, [None, None]);
    for _ in 0..MOST_INSTRUCTIONS {
        let instruction = decode(next)?;
        next = next.wrapping_add(a64::BYTES);
        let on_stack = |offset| Address::Register(STACK_POINTER, height + offset);
        match instruction {
            // Stubs and tail calls jump through the two registers that are kept for that.
            Instruction::Return | Instruction::JumpThrough(16 | 17) => {
                return Some(frame(on_stack(0), record));
            }
            Instruction::Jump(target) => next = target,
            Instruction::Store(store) if store.place_of(a64::LINK_REGISTER).is_some() => {
                // A prologue may move the stack pointer first.
                let taken = match decode(address.wrapping_sub(a64::BYTES)) {
                    Some(Instruction::Add {
                        to: a64::STACK_POINTER,
                        amount: amount @ ..0,
                        ..
                    }) => -amount,
                    _ => 0,
                };
                return Some(frame(Address::Register(STACK_POINTER, taken), [None, None]));
            }
            Instruction::Load(load) if load.base == a64::STACK_POINTER => {
                for (place, register) in record
                    .iter_mut()
                    .zip([a64::FRAME_POINTER, a64::LINK_REGISTER])
                {
                    *place = load.place_of(register).map(on_stack).or(place.take());
                }
                height += load.moves;
            }
            Instruction::Store(store) if store.base == a64::STACK_POINTER => height += store.moves,
            Instruction::Add {
                to: a64::STACK_POINTER,
                from,
                amount,
            } => {
                height += (from == a64::STACK_POINTER).then_some(amount)?;
            }
            Instruction::Call(_) | Instruction::CallThrough | Instruction::JumpThrough(_) => break,
            _ => {}
        }
    }
    None
}

/// Where the PLT stub that holds `address` starts. Stubs differ in length, but each loads x16 first.
pub fn stub_start<'a>(
    code_at: impl Fn(u64) -> &'a [u8],
    address: u64,
    _section: (u64, u64),
) -> u64 {
    let mut starts = (0..6).map(|back| address.wrapping_sub(back * a64::BYTES));
    starts
        .find(|&at| stub_target(code_at(at), at).is_some())
        .unwrap_or(address)
}

/// The jumps and calls to fixed places.
pub fn branches(code: &[u8], start: u64) -> impl Iterator<Item = Branch> {
    a64::decode_all(code, start).filter_map(|(_, instruction)| match instruction {
        Instruction::Call(target) => Some(Branch {
            target,
            is_call: true,
        }),
        Instruction::Jump(target) | Instruction::Branch(target) => Some(Branch {
            target,
            is_call: false,
        }),
        _ => None,
    })
}
