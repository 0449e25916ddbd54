//! Comparing runs of bytes, a word at a time.

use sonde_dsl::ir::Shape;

use super::buffer::SHORT;
use super::{Buffer, Bytes, Emitter};
use crate::asm::{Alu, Base, Control, Label, Operand, Place, Var};

/// The longest constant that is compared as immediates.
const LONGEST_IMMEDIATE: usize = 128;

/// The most bytes that are compared in a loop which the verifier walks.
const LONGEST_WALKED: u32 = 2048;

/// The bytes that one round of a longer comparison takes.
const STRIDE: u32 = 64;

impl Emitter<'_> {
    /// Jumps to `different` unless the two are equal once each is cut to `limit` bytes.
    pub(super) fn compare(
        &mut self,
        left: Bytes<'_>,
        right: Bytes<'_>,
        limit: Option<Operand>,
        different: Label,
    ) {
        // The jump comes last, so that scratch space is held for as long as it is read.
        let start = self.mark();
        let difference = self.difference(left, right, limit);
        self.hold_since(start);
        self.jump_if(difference.differs(0), different);
    }

    /// A number that is 0 if and only if the two are equal.
    fn difference(&mut self, left: Bytes<'_>, right: Bytes<'_>, limit: Option<Operand>) -> Var {
        let fixed_limit = match limit {
            None => Some(usize::MAX),
            Some(Operand::Imm(limit)) => Some(limit as usize),
            Some(_) => None,
        };
        match (left, right, fixed_limit) {
            (Bytes::Constant(_), Bytes::Buffer(_), _) => {
                return self.difference(right, left, limit);
            }
            (Bytes::Buffer(text), Bytes::Constant(bytes), Some(limit))
                if text.is_text() && bytes.len().min(limit) <= LONGEST_IMMEDIATE =>
            {
                return self.difference_from_constant(text, bytes, limit);
            }
            (Bytes::Buffer(one), Bytes::Buffer(other), Some(usize::MAX)) => {
                let alike = one.is_text() && other.is_text()
                    || one.shape == other.shape && !Buffer::is_counted(one.shape);
                let bytes = one.room().min(other.room());
                if alike && one.is_whole() && other.is_whole() && bytes <= SHORT + 8 {
                    return self.differing_bits([one.bytes(), other.bytes()], bytes, None);
                }
            }
            (Bytes::Buffer(stack), Bytes::Constant([]), _)
                if matches!(stack.shape, Shape::Stack { .. }) =>
            {
                return self.load_word(stack.place);
            }
            _ => {}
        }

        let [length, other_length] = [left, right].map(|bytes| {
            let length = self.length(bytes);
            if limit.is_some() {
                self.lesser(length, limit, bytes.capacity())
            } else {
                length
            }
        });
        let difference = self.xor(length, other_length);
        self.when(difference.equals(0), |cx| {
            let most = left.capacity().min(right.capacity());
            let most = most.min(
                fixed_limit
                    .and_then(|limit| limit.try_into().ok())
                    .unwrap_or(most),
            );
            let starts = [cx.start_of(left), cx.start_of(right)];
            let bits = cx.difference_of_runs(starts, length, most);
            cx.set(difference, bits);
        });
        difference
    }

    /// Text ends in a zero byte, so comparing the constant's terminator compares the lengths.
    fn difference_from_constant(&mut self, text: Buffer, constant: &[u8], limit: usize) -> Var {
        let mut expected = constant[..constant.len().min(limit)].to_vec();
        if expected.contains(&0) || expected.len() > Buffer::capacity(text.shape) as usize {
            return self.var(1);
        }
        let is_cut = expected.len() == limit;
        expected.extend((!is_cut).then_some(0));
        let difference = self.var(0);
        for (offset, piece) in (0..).step_by(8).zip(expected.chunks(8)) {
            let mut word = [0; 8];
            word[..piece.len()].copy_from_slice(piece);
            let bits = self.load_word(text.bytes().plus(offset));
            self.update(bits, Alu::Xor, u64::from_le_bytes(word));
            if is_cut {
                self.update(bits, Alu::Shl, 64 - 8 * piece.len());
            }
            self.gather(difference, bits, offset == 0);
        }
        difference
    }

    fn gather(&mut self, all: Var, bits: Var, is_first: bool) {
        if is_first {
            self.set(all, bits)
        } else {
            self.update(all, Alu::Or, bits)
        }
    }

    /// The bits that differ in any of the words that make up `bytes`, under `masks`.
    fn differing_bits(&mut self, starts: [Place; 2], bytes: u32, masks: Option<Place>) -> Var {
        let difference = self.var(0);
        for offset in (0..bytes).step_by(8) {
            let [bits, other] = starts.map(|start| self.load_word(start.plus(offset)));
            self.update(bits, Alu::Xor, other);
            if let Some(masks) = masks {
                let mask = self.load_word(masks.plus(offset));
                self.update(bits, Alu::And, mask);
            }
            self.gather(difference, bits, offset == 0);
        }
        difference
    }

    /// Compares `length` bytes, which is at most `most`, reading whole words only within `most`.
    fn difference_of_runs(&mut self, starts: [Place; 2], length: Operand, most: u32) -> Var {
        let length = self.bounded(length, most);
        if most <= SHORT {
            let masks = self.masks(length);
            return self.differing_bits(starts, most, Some(masks));
        }
        let shared = |start: &Place| matches!(start.base, Base::Scratch | Base::Value(_));
        if most > LONGEST_WALKED && starts.iter().all(shared) {
            return self.difference_in_rounds(starts, length, most);
        }
        let difference = self.var(0);
        self.repeat(length, 8, |cx, offset, labels| {
            let bits = cx.word_difference(starts, offset, length);
            cx.set(difference, bits);
            cx.jump_if(difference.differs(0), labels.done);
        });
        difference
    }

    /// Compares the words at `offset`, which is below `length`, without the bytes past `length`.
    pub(super) fn word_difference(
        &mut self,
        starts: [Place; 2],
        offset: Var,
        length: Operand,
    ) -> Var {
        let starts = starts.map(|start| self.index(start, offset));
        let bits = self.differing_bits(starts, 8, None);
        let excess = self.sub(offset, length);
        self.update(excess, Alu::Add, 8);
        let whole = self.alu(Alu::SignedShr, excess, 63);
        self.update(whole, Alu::Xor, -1);
        self.update(excess, Alu::And, whole);
        self.update(excess, Alu::Shl, 3);
        self.shl(bits, excess)
    }

    fn difference_in_rounds(&mut self, starts: [Place; 2], length: Operand, most: u32) -> Var {
        let [next, end, difference] = [0.into(), length, 0.into()].map(|value| self.cell(value));
        self.drive(most / STRIDE + 1, |cx, stop| {
            cx.repeat(STRIDE, 8, |cx, _, _| {
                let (offset, length) = (cx.load_word(next), cx.load_word(end));
                cx.jump_if(offset.at_least(length), stop);
                let offset = cx.clamp(offset, (most - 1) & !7);
                let (bits, following) = (
                    cx.word_difference(starts, offset, length.into()),
                    cx.add(offset, 8),
                );
                cx.store_word(difference, bits);
                cx.store_word(next, following);
                cx.jump_if(bits.differs(0), stop);
            });
        });
        self.load_word(difference)
    }

    /// A word of scratch space that starts as `value`.
    pub(super) fn cell(&mut self, value: Operand) -> Place {
        let cell = self.scratch(8);
        self.store_word(cell, value);
        cell
    }
}
