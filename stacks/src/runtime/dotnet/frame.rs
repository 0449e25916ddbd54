//! The size of a managed frame. On Linux too the compiler describes it in Windows's format.

use crate::trace::Location;
use crate::unwind::ahead::{Ahead, Exit, look_ahead};
use crate::unwind::{Memory, Rule, arch};

/// A header of four bytes, and up to 255 codes of two.
pub const LONGEST_DESCRIPTION: u64 = 516;
const RBP: u8 = 5;

/// A method's body, or one of its exception handlers. All are distances from a base address.
#[derive(Debug, Clone, Copy)]
pub struct Piece {
    pub start: u32,
    pub end: u32,
    pub description: u32,
}

impl Piece {
    pub const SIZE: usize = 12;

    pub fn new(bytes: &[u8; Self::SIZE]) -> Self {
        let field = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        Self {
            start: field(0),
            end: field(1),
            description: field(2),
        }
    }
}

/// `offset` is the location's distance from the start of its piece.
pub fn rule(memory: &dyn Memory, at: Location, description: &[u8], offset: u32) -> Option<Rule> {
    let prologue = u32::from(*description.get(1)?);
    if !at.is_return && offset >= prologue {
        // The description leaves epilogues out.
        if let Ahead::Returns(exit) | Ahead::Enters(exit) = look_ahead(memory, at.address, None) {
            return exit.rule();
        }
    }
    undo_prologue(description, offset)
}

fn undo_prologue(description: &[u8], offset: u32) -> Option<Rule> {
    let count = usize::from(*description.get(2)?);
    let mut codes = description.get(4..4 + 2 * count)?.as_chunks().0.iter();
    let mut exit = Exit::default();
    while let Some(&[done_at, code]) = codes.next() {
        let mut operand = || Some(i64::from(u16::from_le_bytes(*codes.next()?)));
        let is_done = u32::from(done_at) <= offset;
        let size = match (code & 15, code >> 4) {
            (0, register) => {
                if register == RBP && is_done {
                    exit.frame_pointer = Some(exit.return_address);
                }
                8
            }
            (1, 0) => 8 * operand()?,
            (1, _) => operand()? | operand()? << 16,
            (2, size) => 8 * (i64::from(size) + 1),
            // The frame has no fixed size.
            (3 | 11, _) if is_done => return Some(arch::chained_frame()),
            (3, _) => 0,
            (4 | 8, _) => operand().map(|_| 0)?,
            (5 | 9 | 11, _) => operand().and(operand()).map(|_| 0)?,
            _ => return None,
        };
        exit.return_address += if is_done { size } else { 0 };
    }
    exit.rule()
}
