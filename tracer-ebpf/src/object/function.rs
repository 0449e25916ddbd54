//! A function as machine instructions, with the references that linking fills in.

use sonde_dsl::ir::SiteId;

use super::{FunctionRef, Kfunc, MapRef};
use crate::asm::Linkage;

/// The parts of an instruction's first byte, from the BPF instruction set (RFC 9669).
pub mod opcode {
    pub const LOAD: u8 = 0x61;
    pub const STORE_IMMEDIATE: u8 = 0x62;
    pub const STORE: u8 = 0x63;
    pub const ATOMIC: u8 = 0xdb;
    /// Takes two instructions.
    pub const LOAD_WIDE: u8 = 0x18;
    pub const ALU32: u8 = 0x04;
    pub const ALU: u8 = 0x07;
    pub const JUMP: u8 = 0x05;
    pub const CALL: u8 = 0x85;
    pub const EXIT: u8 = 0x95;
    /// The second operand is a register, not the immediate.
    pub const REGISTER: u8 = 0x08;
    pub const MOVE: u8 = 0xb0;
    pub const NEGATE: u8 = 0x80;
    pub const TO_LITTLE_ENDIAN: u8 = 0xd4;
    pub const TO_BIG_ENDIAN: u8 = 0xdc;

    pub const fn size(bytes: u8) -> u8 {
        match bytes {
            1 => 0x10,
            2 => 0x08,
            4 => 0x00,
            _ => 0x18,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Insn {
    pub code: u8,
    pub dst: u8,
    pub src: u8,
    pub offset: i16,
    pub immediate: i32,
}

impl Insn {
    pub fn to_bytes(self) -> [u8; 8] {
        let ([a, b], [c, d, e, f]) = (self.offset.to_le_bytes(), self.immediate.to_le_bytes());
        [self.code, self.src << 4 | self.dst, a, b, c, d, e, f]
    }
}

/// What an instruction refers to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reference {
    Map(MapRef),
    /// An offset in the value of a one-entry array.
    Value(MapRef, i32),
    Call(FunctionRef),
    Callback(FunctionRef),
    Kernel(Kfunc),
}

#[derive(Debug, Clone)]
pub struct Function {
    pub name: String,
    /// Set for the entry of a program.
    pub section: Option<String>,
    pub linkage: Linkage,
    pub parameters: usize,
    pub stack_bytes: u32,
    pub insns: Vec<Insn>,
    /// By instruction, in order.
    pub references: Vec<(u32, Reference)>,
    /// The first instruction of each run that comes from one site, in order.
    pub sites: Vec<(u32, SiteId)>,
}

impl Function {
    pub fn site_at(&self, insn: u32) -> Option<SiteId> {
        let after = self.sites.partition_point(|&(start, _)| start <= insn);
        self.sites
            .get(after.saturating_sub(1))
            .map(|&(_, site)| site)
    }

    pub fn callees(&self) -> impl Iterator<Item = FunctionRef> {
        self.references
            .iter()
            .filter_map(|(_, reference)| match *reference {
                Reference::Call(function) | Reference::Callback(function) => Some(function),
                _ => None,
            })
    }
}
