//! A position in memory that is being filled with leaves of varying length.

use crate::asm::{Builder, Operand, Place, Var};

#[derive(Debug, Clone, Copy)]
pub struct Cursor {
    start: Place,
    /// The part of the offset that is known when compiling.
    known: u32,
    varying: Option<Var>,
}

impl Cursor {
    /// `start` must be in scratch space if any step is to be a variable.
    pub fn new(start: Place) -> Self {
        Self {
            start,
            known: 0,
            varying: None,
        }
    }

    pub fn place(&self, b: &mut Builder) -> Place {
        let place = self.start.plus(self.known);
        self.varying.map_or(place, |bytes| b.index(place, bytes))
    }

    /// `bytes` is a constant or has been clamped.
    pub fn advance(&mut self, b: &mut Builder, bytes: impl Into<Operand>) {
        match (bytes.into(), self.varying) {
            (Operand::Imm(bytes), _) => self.known += bytes as u32,
            (bytes, None) => self.varying = Some(b.var(bytes)),
            (bytes, Some(before)) => self.varying = Some(b.add(before, bytes)),
        }
    }

    /// How far it has come.
    pub fn offset(&self, b: &mut Builder) -> Operand {
        match self.varying {
            Some(bytes) => b.add(bytes, self.known).into(),
            None => self.known.into(),
        }
    }
}
