//! The registers and buffers of a running probe.

use super::World;
use super::bytes::{self, copy_prefix, fit, push_fitted};
use crate::ir::{Buf, Data, Dest, Leaf, Reg, Shape, Space, Word};
use crate::record::{Record, push_word};

/// Buffers are given addresses from here on, which is a hole in every kernel's address space.
const FIRST_ADDRESS: u64 = 0xf0 << 56;

pub struct Frame<'a> {
    pub regs: &'a mut [u64],
    pub bufs: &'a mut [Vec<u8>],
    pub shapes: &'a [Shape],
    pub constants: &'a [Box<[u8]>],
}

impl Frame<'_> {
    #[inline]
    pub fn word(&self, word: Word) -> u64 {
        match word {
            Word::Reg(reg) => self.regs[reg.index()],
            Word::Imm(value) => value,
        }
    }

    #[inline]
    pub fn set(&mut self, reg: Reg, value: u64) {
        self.regs[reg.index()] = value;
    }

    #[inline]
    pub fn set_wanted(&mut self, reg: Option<Reg>, value: u64) {
        if let Some(reg) = reg {
            self.set(reg, value);
        }
    }

    #[inline]
    pub fn data(&self, data: Data) -> &[u8] {
        match data {
            Data::Buf(buf) => &self.bufs[buf.index()],
            Data::Const(id) => &self.constants[id.index()],
        }
    }

    /// Changes a buffer while the rest of the frame is read.
    #[inline]
    pub fn edit<T>(&mut self, buf: Buf, edit: impl FnOnce(&Self, Shape, &mut Vec<u8>) -> T) -> T {
        let mut bytes = std::mem::take(&mut self.bufs[buf.index()]);
        let result = edit(self, self.shapes[buf.index()], &mut bytes);
        self.bufs[buf.index()] = bytes;
        result
    }

    #[inline]
    pub fn assign(&mut self, buf: Buf, value: &[u8]) {
        let bytes = &mut self.bufs[buf.index()];
        bytes.clear();
        fit(self.shapes[buf.index()], value, bytes);
    }

    /// Adds `leaves` to a record, each fitted to its shape.
    #[inline]
    pub fn encode(&self, leaves: &[Leaf], shapes: &[Shape], record: &mut Vec<u8>) {
        debug_assert_eq!(leaves.len(), shapes.len(), "{leaves:?} for {shapes:?}");
        for (&leaf, &shape) in leaves.iter().zip(shapes) {
            match leaf {
                Leaf::Word(word) => push_word(record, self.word(word)),
                Leaf::Data(data) => push_fitted(shape, self.data(data), record),
            }
        }
    }

    #[inline]
    pub fn decode(&mut self, record: &[u8], dests: &[Dest]) {
        let mut record = Record(record);
        for &dest in dests {
            match dest {
                Dest::Reg(reg) => self.set(reg, record.word()),
                Dest::Buf(buf) => self.assign(buf, record.bytes()),
            }
        }
    }

    pub fn address_of(buf: Buf) -> u64 {
        FIRST_ADDRESS + (u64::from(buf.0) << 32)
    }

    /// As [`World::read`], but this frame's buffers can be read too.
    pub fn read(&self, world: &mut impl World, space: Space, at: u64, into: &mut [u8]) -> usize {
        let buf = at.wrapping_sub(FIRST_ADDRESS) >> 32;
        match self.bufs.get(buf as usize) {
            Some(buf) if space != Space::User => {
                copy_prefix(bytes::slice(buf, (at as u32).into(), u64::MAX), into)
            }
            _ => world.read(space, at, into),
        }
    }
}
