//! The few arm64 instructions that probes and the unwinder must understand.

pub const FRAME_POINTER: u8 = 29;
pub const LINK_REGISTER: u8 = 30;
/// Where an instruction takes the stack pointer. In others this number is the zero register.
pub const STACK_POINTER: u8 = 31;
pub const BYTES: u64 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Instruction {
    Return,
    Jump(u64),
    /// A jump on a condition.
    Branch(u64),
    Call(u64),
    JumpThrough(u8),
    CallThrough,
    /// `adr`
    Address {
        to: u8,
        address: u64,
    },
    /// `adrp`
    Page {
        to: u8,
        address: u64,
    },
    /// Of a constant, in 64 bits. It is also `sub`, and `mov` to or from the stack pointer.
    Add {
        to: u8,
        from: u8,
        amount: i64,
    },
    Load(Transfer),
    Store(Transfer),
    Other,
}

/// One or two words of memory, and the general registers that they go to or come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Transfer {
    /// `None` for a vector register, or a second that there is not.
    pub registers: [Option<u8>; 2],
    pub base: u8,
    /// From the base as it was before.
    pub offset: i64,
    /// What is added to the base.
    pub moves: i64,
}

impl Transfer {
    /// The offset of a register's word.
    pub fn place_of(&self, register: u8) -> Option<i64> {
        let index = self.registers.iter().position(|&it| it == Some(register))?;
        Some(self.offset + 8 * index as i64)
    }
}

/// Each instruction of `code`, with its address.
pub fn decode_all(code: &[u8], start: u64) -> impl Iterator<Item = (u64, Instruction)> {
    let words = code.as_chunks().0.iter().zip(0..);
    words.map(move |(word, index)| {
        let address = start.wrapping_add(index * BYTES);
        (address, decode(u32::from_le_bytes(*word), address))
    })
}

/// If `code` starts as a stub of the procedure linkage table does: the slot that it jumps through.
pub fn stub_slot(code: &[u8], start: u64) -> Option<u64> {
    /// `bti c`
    const LANDING_PAD: &[u8] = b"\x5f\x24\x03\xd5";
    let all = decode_all(code, start).skip(code.starts_with(LANDING_PAD).into());
    let mut instructions = all.map(|(_, instruction)| instruction);
    match (instructions.next()?, instructions.next()?) {
        (Instruction::Page { to: 16, address }, Instruction::Load(load)) if load.base == 16 => {
            Some(address.wrapping_add_signed(load.offset))
        }
        _ => None,
    }
}

pub fn decode(word: u32, address: u64) -> Instruction {
    use Instruction::*;
    let field = |from: u32, bits: u32| word >> from & ((1 << bits) - 1);
    let signed =
        |from: u32, bits: u32| i64::from((word << (32 - from - bits)) as i32 >> (32 - bits));
    let target = |from, bits| address.wrapping_add_signed(signed(from, bits) * 4);
    let is = |mask: u32, pattern: u32| word & mask == pattern;
    let (to, from) = (field(0, 5) as u8, field(5, 5) as u8);
    let general = |register: u8| (field(26, 1) == 0).then_some(register);
    let transfer = |second, offset, moves| {
        let kind = if field(22, 1) == 1 { Load } else { Store };
        kind(Transfer {
            registers: [general(to), second],
            base: from,
            offset,
            moves,
        })
    };
    // The base may move after the access, or before it.
    let indexed = |second, mode, amount| match mode {
        1 => transfer(second, 0, amount),
        3 => transfer(second, amount, amount),
        _ => transfer(second, amount, 0),
    };
    match word {
        _ if is(0xfc00_0000, 0x1400_0000) => Jump(target(0, 26)),
        _ if is(0xfc00_0000, 0x9400_0000) => Call(target(0, 26)),
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => Branch(target(5, 19)),
        _ if is(0x7e00_0000, 0x3600_0000) => Branch(target(5, 14)),
        // Each has forms that authenticate the address.
        _ if is(0xfeff_f000, 0xd61f_0000) => JumpThrough(from),
        _ if is(0xfeff_f000, 0xd63f_0000) => CallThrough,
        _ if is(0xffff_f000, 0xd65f_0000) => Return,
        _ if is(0x1f00_0000, 0x1000_0000) => {
            let distance = signed(5, 19) << 2 | i64::from(field(29, 2));
            match field(31, 1) {
                0 => Address {
                    to,
                    address: address.wrapping_add_signed(distance),
                },
                _ => Page {
                    to,
                    address: (address & !0xfff).wrapping_add_signed(distance << 12),
                },
            }
        }
        _ if is(0xbf80_0000, 0x9100_0000) => {
            let amount = i64::from(field(10, 12) << (12 * field(22, 1)));
            let amount = if field(30, 1) == 1 { -amount } else { amount };
            Add { to, from, amount }
        }
        // Pairs of general registers, then of doubles.
        _ if is(0xfe00_0000, 0xa800_0000) || is(0xfe00_0000, 0x6c00_0000) => {
            indexed(general(field(10, 5) as u8), field(23, 2), signed(15, 7) * 8)
        }
        _ if is(0xfba0_0000, 0xf800_0000) => indexed(None, field(10, 2), signed(12, 9)),
        _ if is(0xfb80_0000, 0xf900_0000) => transfer(None, i64::from(field(10, 12)) * 8, 0),
        _ => Other,
    }
}

#[cfg(test)]
mod tests {
    use super::Instruction::*;
    use super::*;

    #[test]
    fn agrees_with_the_assembler() {
        let on_stack = |registers, offset, moves| Transfer {
            registers,
            base: STACK_POINTER,
            offset,
            moves,
        };
        let record = [Some(FRAME_POINTER), Some(LINK_REGISTER)];
        for (word, text, expected) in [
            (
                0xa9be_7bfd,
                "stp x29, x30, [sp, #-32]!",
                Store(on_stack(record, -32, -32)),
            ),
            (
                0xa8c2_7bfd,
                "ldp x29, x30, [sp], #32",
                Load(on_stack(record, 0, 32)),
            ),
            (
                0xf940_0bf3,
                "ldr x19, [sp, #16]",
                Load(on_stack([Some(19), None], 16, 0)),
            ),
            (
                0xf81e_0ffe,
                "str x30, [sp, #-32]!",
                Store(on_stack([Some(30), None], -32, -32)),
            ),
            (
                0xd100_83ff,
                "sub sp, sp, #32",
                Add {
                    to: 31,
                    from: 31,
                    amount: -32,
                },
            ),
            (
                0xb000_0010,
                "adrp x16, a page on",
                Page {
                    to: 16,
                    address: 0x2000,
                },
            ),
            (0x97ff_ffff, "bl .-4", Call(0x1000)),
            (0x5400_0049, "b.ls .+8", Branch(0x100c)),
            (0x3607_ffe0, "tbz w0, #0, .-4", Branch(0x1000)),
            (0xd61f_0220, "br x17", JumpThrough(17)),
            (0xd63f_0020, "blr x1", CallThrough),
            (0xd65f_0bff, "retaa", Return),
            (0xd503_233f, "paciasp", Other),
        ] {
            assert_eq!(decode(word, 0x1004), expected, "{text}");
        }
    }
}
