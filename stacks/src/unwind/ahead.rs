//! Where an interrupted function's return address is, judged from the instructions that it is about
//! to run. This serves the prologues, epilogues and frameless stubs of code that has no tables.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::arch::{FRAME_POINTER, STACK_POINTER};
use super::rule::{Address, Rule, Saved};
use super::{Memory, arch};

const MOST_INSTRUCTIONS: usize = 96;
const LONGEST_INSTRUCTION: usize = 15;
const WINDOW: usize = 256;

/// Places on the stack, in bytes from the stack pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Exit {
    pub return_address: i64,
    /// `None` if the register has the caller's value.
    pub frame_pointer: Option<i64>,
}

/// The first telling thing that the code will do, if no conditional branch is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ahead {
    Returns(Exit),
    /// It points the frame pointer at a frame of its own.
    Enters(Exit),
    /// It reaches the address that was asked about.
    Arrives(Exit),
    /// It cannot be followed further. The exit is right if that is because of a tail call.
    Vanishes(Exit),
    /// It takes down a frame by its frame pointer, or makes a call.
    Framed,
}

impl Exit {
    pub fn above(self, bytes: i64) -> Self {
        Self {
            return_address: self.return_address + bytes,
            ..self
        }
    }

    /// `None` if the return address is yet to be pushed.
    pub fn rule(self) -> Option<Rule> {
        let mut rule = arch::sized_frame(self.return_address, false);
        let at = |offset| Saved::At(Address::Register(STACK_POINTER, offset));
        rule.saved
            .extend(self.frame_pointer.map(|offset| (FRAME_POINTER, at(offset))));
        (self.return_address >= 0).then_some(rule)
    }
}

pub fn look_ahead(memory: &dyn Memory, from: u64, until: Option<u64>) -> Ahead {
    let (mut exit, mut ip) = (Exit::default(), from);
    let (mut window, mut start, mut filled) = ([0; WINDOW], from, 0);
    let mut has_pushed_frame_pointer = false;
    for _ in 0..MOST_INSTRUCTIONS {
        if Some(ip) == until {
            return Ahead::Arrives(exit);
        }
        if ip < start || (ip - start) as usize + LONGEST_INSTRUCTION > filled {
            let in_page = WINDOW.min(4096 - ip as usize % 4096);
            let mut fill = |length| memory.read(ip, &mut window[..length]).map(|()| length);
            (start, filled) = (ip, fill(WINDOW).or_else(|| fill(in_page)).unwrap_or(0));
        }
        let code = &window[(ip - start) as usize..filled];
        let next = Decoder::with_ip(64, code, ip, DecoderOptions::NONE).decode();
        ip = next.next_ip();
        let height = &mut exit.return_address;
        match (next.mnemonic(), register(&next, 0)) {
            (Mnemonic::Ret, _) => return Ahead::Returns(exit),
            (Mnemonic::Leave | Mnemonic::Call, _) => return Ahead::Framed,
            (Mnemonic::Jmp, _) if next.is_jmp_short_or_near() => ip = next.near_branch_target(),
            (Mnemonic::Mov | Mnemonic::Lea, Register::RSP) if base(&next) == Register::RBP => {
                return Ahead::Framed;
            }
            (Mnemonic::Mov | Mnemonic::Lea, Register::RBP) if base(&next) == Register::RSP => {
                return Ahead::Enters(exit.above(displacement(&next) + 8));
            }
            (Mnemonic::Lea, Register::RSP) if base(&next) == Register::RSP => {
                *height += displacement(&next)
            }
            (Mnemonic::Add | Mnemonic::Sub, Register::RSP) if is_constant(&next) => {
                let bytes = next.immediate(1) as i64;
                let adds = next.mnemonic() == Mnemonic::Add;
                *height += if adds { bytes } else { -bytes };
            }
            (Mnemonic::Cmp | Mnemonic::Test, _) => {}
            (_, Register::RSP) => return Ahead::Vanishes(exit),
            (Mnemonic::Push, Register::RBP) => {
                has_pushed_frame_pointer = true;
                *height -= 8;
            }
            (Mnemonic::Pop, Register::RBP) if !has_pushed_frame_pointer => {
                exit.frame_pointer = Some(*height);
                *height += 8;
            }
            _ => match next.flow_control() {
                FlowControl::Next | FlowControl::ConditionalBranch => {
                    *height += i64::from(next.stack_pointer_increment())
                }
                FlowControl::IndirectBranch => return Ahead::Vanishes(exit),
                _ => break,
            },
        }
    }
    Ahead::Vanishes(Exit::default())
}

fn register(instruction: &Instruction, operand: u32) -> Register {
    let is_register =
        operand < instruction.op_count() && instruction.op_kind(operand) == OpKind::Register;
    if is_register {
        instruction.op_register(operand)
    } else {
        Register::None
    }
}

/// The register that a `mov` copies, or to which a `lea` adds a constant.
fn base(instruction: &Instruction) -> Register {
    if instruction.mnemonic() == Mnemonic::Lea && instruction.memory_index() == Register::None {
        instruction.memory_base()
    } else {
        register(instruction, 1)
    }
}

fn displacement(instruction: &Instruction) -> i64 {
    (instruction.memory_displacement64() as i32).into()
}

fn is_constant(instruction: &Instruction) -> bool {
    matches!(
        instruction.op1_kind(),
        OpKind::Immediate8to64 | OpKind::Immediate32to64
    )
}

/// Whether the instruction that ends at `address` may be a call.
pub fn follows_call(memory: &dyn Memory, address: u64) -> bool {
    let mut before = [0; 8];
    let is_call_of = |code: &[u8]| {
        let call = Decoder::new(64, code, DecoderOptions::NONE).decode();
        call.mnemonic() == Mnemonic::Call && call.len() == code.len()
    };
    memory.read(address.wrapping_sub(8), &mut before).is_some()
        && (1..=6).any(|skip| matches!(before[skip], 0xe8 | 0xff) && is_call_of(&before[skip..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Code(&'static [u8]);

    impl Memory for Code {
        fn word(&self, address: u64) -> Option<u64> {
            let byte = |index| *self.0.get(address as usize + index).unwrap_or(&0xcc);
            Some(u64::from_ne_bytes(std::array::from_fn(byte)))
        }
    }

    #[test]
    fn finds_the_return_address_at_each_instruction_of_a_function() {
        // push rbp; push rbx; sub rsp,16; lea rbp,[rsp+24]; call; add rsp,16; pop rbx; pop rbp; ret
        let code = Code(
            b"\x55\x53\x48\x83\xec\x10\x48\x8d\x6c\x24\x18\xe8\0\0\0\0\x48\x83\xc4\x10\x5b\x5d\xc3",
        );
        let exit = |return_address, frame_pointer| Exit {
            return_address,
            frame_pointer,
        };
        for (offset, expected) in [
            (0, Ahead::Enters(exit(0, None))),
            (1, Ahead::Enters(exit(8, None))),
            (6, Ahead::Enters(exit(32, None))),
            (11, Ahead::Framed),
            (16, Ahead::Returns(exit(32, Some(24)))),
            (21, Ahead::Returns(exit(8, Some(0)))),
            (22, Ahead::Returns(exit(0, None))),
        ] {
            assert_eq!(look_ahead(&code, offset, None), expected, "at {offset}");
        }
        assert!(follows_call(&code, 16) && !follows_call(&code, 11));
    }
}
