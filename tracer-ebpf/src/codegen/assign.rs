//! Whole-buffer operations: lengths, copies and encodings.

use sonde_dsl::ir::{Dest, Leaf, Shape};

use super::buffer::SHORT;
use super::{Buffer, Bytes, Emitter};
use crate::asm::{Alu, Control, Helper, Operand, Place, Var};

const LOW_BITS: u64 = 0x0101_0101_0101_0101;

impl Emitter<'_> {
    /// Writes a leaf as `shape` at `to`, which has [`Buffer::size`] bytes.
    pub fn store_leaf(&mut self, to: Place, shape: Shape, leaf: Leaf) {
        match leaf {
            Leaf::Word(word) => {
                let word = self.word(word);
                self.store_word(to, word);
            }
            Leaf::Data(data) => self.assign(Buffer::at(shape, to), self.data(data)),
        }
    }

    /// Reads what [`Self::store_leaf`] wrote.
    pub fn load_leaf(&mut self, dest: Dest, from: Place, shape: Shape) {
        match dest {
            Dest::Reg(reg) => {
                let word = self.load_word(from);
                self.define(reg, word);
            }
            Dest::Buf(buf) => self.assign(self.buffer(buf), Buffer::at(shape, from).into()),
        }
    }

    /// Gives a register or buffer its zero value.
    pub fn clear(&mut self, dest: Dest) {
        match dest {
            Dest::Reg(reg) => self.define(reg, 0),
            Dest::Buf(buf) => self.assign(self.buffer(buf), Bytes::Constant(&[])),
        }
    }

    /// `dst = src` as [`sonde_dsl::ir::Op::Assign`] has it, at the cost of the real length.
    pub fn assign(&mut self, dst: Buffer, src: Bytes<'_>) {
        self.slice(dst, src, 0, None);
    }

    /// The length in bytes: a constant, or clamped to the capacity.
    pub fn length(&mut self, bytes: Bytes<'_>) -> Operand {
        match bytes {
            Bytes::Buffer(buffer) if Buffer::is_counted(buffer.shape) => {
                let length = self.load_word(buffer.place);
                self.clamp(length, bytes.capacity()).into()
            }
            Bytes::Buffer(text) if text.is_text() => {
                let length = self.count_nonzero_bytes(text.bytes(), bytes.capacity());
                self.clamp(length, bytes.capacity()).into()
            }
            _ => bytes.capacity().into(),
        }
    }

    fn count_nonzero_bytes(&mut self, from: Place, bytes: u32) -> Var {
        let counts = self.var(0);
        for offset in (0..bytes).step_by(8) {
            // The top bit of a byte ends up set if any of its bits is.
            let word = self.load_word(from.plus(offset));
            let marks = self.and(word, LOW_BITS * 0x7f);
            self.update(marks, Alu::Add, LOW_BITS * 0x7f);
            self.update(marks, Alu::Or, word);
            self.update(marks, Alu::Shr, 7);
            self.update(marks, Alu::And, LOW_BITS);
            self.update(counts, Alu::Add, marks);
        }
        self.update(counts, Alu::Mul, LOW_BITS);
        self.shr(counts, 56)
    }

    /// Completes a buffer whose first `length` bytes, a clamped number, have been written. One that
    /// is padded or short must have been zeroed before that.
    pub fn set_length(&mut self, buffer: Buffer, length: impl Into<Operand>) {
        let length = length.into();
        if Buffer::is_counted(buffer.shape) {
            self.store_word(buffer.place, length);
        }
        if !buffer.is_whole() {
            let end = self.index(buffer.bytes(), length);
            self.store_word(end, 0);
        }
    }

    /// Readies a buffer for some bytes and then [`Self::set_length`].
    pub(super) fn start_filling(&mut self, buffer: Buffer) {
        if buffer.is_whole() {
            self.zero(buffer.bytes(), buffer.room());
        }
    }

    /// Zeroes all that a counted buffer does not use, so that the whole can be a hash key. A long one
    /// must be in scratch space.
    pub fn pad(&mut self, buffer: Buffer) {
        if !buffer.is_whole() {
            let length = self.length(buffer.into());
            let (end, rest) = (
                self.index(buffer.bytes(), length),
                self.sub(buffer.room(), length),
            );
            self.allow_reach(buffer.bytes(), 2 * buffer.room());
            let rest = self.clamp(rest, buffer.room());
            self.zero_some(end, rest);
        }
    }

    /// Writes the [`sonde_dsl::record`] encoding, padded with zeros, and returns its size. `to`
    /// needs room for 16 bytes more than the capacity rounded up to 8.
    pub fn encode(&mut self, to: Place, bytes: Bytes<'_>) -> Operand {
        let length = self.copy_in(
            Buffer::at(Shape::Bytes(bytes.capacity()), to),
            bytes,
            0,
            None,
        );
        match length {
            Operand::Imm(length) => (8 + (length as u64).next_multiple_of(8)).into(),
            length => {
                let size = self.add(length, 15);
                let size = self.and(size, !7);
                self.clamp(size, 8 + bytes.capacity().next_multiple_of(8))
                    .into()
            }
        }
    }

    /// Where the bytes are. A constant is put in memory for this.
    pub fn start_of(&mut self, bytes: Bytes<'_>) -> Place {
        match bytes {
            Bytes::Buffer(buffer) => buffer.bytes(),
            Bytes::Constant(bytes) => self.object.constant(bytes),
        }
    }

    /// The lesser of two unsigned numbers, clamped to `most`.
    pub(super) fn lesser(&mut self, one: Operand, other: Option<Operand>, most: u32) -> Operand {
        match (one, other) {
            (_, None) => self.bounded(one, most),
            (Operand::Imm(limit), Some(other)) | (other, Some(Operand::Imm(limit))) => {
                self.bounded(other, (limit as u64).min(most.into()) as u32)
            }
            (_, Some(other)) => {
                let lesser = self.var(one);
                self.when(other.below(one), |cx| cx.set(lesser, other));
                self.bounded(lesser, most)
            }
        }
    }

    /// Words that keep the first `length` bytes of a run, for a length clamped to [`SHORT`].
    pub(super) fn masks(&mut self, length: Operand) -> Place {
        let mut table = [0; 2 * SHORT as usize + 8];
        table[..SHORT as usize].fill(0xff);
        let table = self.object.constant(&table);
        match length {
            Operand::Imm(length) => table.plus(SHORT - length as u32),
            length => {
                let offset = self.sub(SHORT, length);
                self.index(table, offset)
            }
        }
    }

    /// Assigns up to `limit` bytes of `src` from `offset`.
    pub(super) fn slice(
        &mut self,
        dst: Buffer,
        src: Bytes<'_>,
        offset: u32,
        limit: Option<Operand>,
    ) {
        let (src, offset) = match src {
            Bytes::Constant(bytes) => {
                let bytes = bytes.get(offset as usize..).unwrap_or_default();
                let end = bytes
                    .iter()
                    .position(|&byte| byte == 0)
                    .filter(|_| dst.is_text());
                (Bytes::Constant(&bytes[..end.unwrap_or(bytes.len())]), 0)
            }
            _ if offset >= src.capacity() => (Bytes::Constant(&[]), 0),
            _ => (src, offset),
        };
        match src {
            Bytes::Buffer(buffer) if dst.is_text() && !buffer.is_text() => {
                let most = self.length_from(src, offset, limit, Buffer::capacity(dst.shape));
                self.start_filling(dst);
                let size = self.add(most, 1);
                let read = self.call(
                    Helper::ReadKernelText,
                    (dst.bytes(), size, buffer.bytes().plus(offset)),
                );
                self.finish_text(dst, read);
            }
            _ => drop(self.copy_in(dst, src, offset, limit)),
        }
    }

    /// Completes text that a helper wrote, given its count, which includes the terminator.
    pub(super) fn finish_text(&mut self, text: Buffer, count: Var) {
        if Buffer::is_counted(text.shape) {
            let length = self.sub(count, 1);
            let length = self.clamp(length, Buffer::capacity(text.shape));
            self.set_length(text, length);
        }
    }

    /// How many bytes `src` has from `offset`, up to `limit` and `most`.
    fn length_from(
        &mut self,
        src: Bytes<'_>,
        offset: u32,
        limit: Option<Operand>,
        most: u32,
    ) -> Operand {
        let length = match self.length(src) {
            Operand::Imm(length) => (length - i64::from(offset)).into(),
            length if offset == 0 && limit.is_none() && src.capacity() <= most => return length,
            length => {
                let rest = self.sub(length, offset);
                self.when(length.below(offset), |cx| cx.set(rest, 0));
                rest.into()
            }
        };
        self.lesser(length, limit, most.min(src.capacity() - offset))
    }

    /// Copies at least `length` bytes. Most strings are short, and for them a fixed run of words is
    /// several times faster than the helper.
    fn copy_long(&mut self, dst: Buffer, src: Buffer, length: Operand) {
        let (to, from) = (dst.bytes(), src.bytes());
        if self.variables.is_long {
            return self.copy_some(to, from, length);
        }
        let runs = (dst.room().min(src.room()) / SHORT).min(2);
        // A load of its own: branches on `length` would split its range, and so the later paths.
        let available = self.load_word(src.place);
        self.block(|cx, done| {
            cx.when(available.at_most(runs * SHORT), |cx| {
                for start in (0..runs).map(|run| run * SHORT) {
                    cx.jump_if(available.at_most(start), done);
                    cx.copy(to.plus(start), from.plus(start), SHORT);
                }
                cx.jump(done);
            });
            cx.copy_some(to, from, length);
        });
    }

    /// Assigns bytes as they are, and returns how many.
    fn copy_in(
        &mut self,
        dst: Buffer,
        src: Bytes<'_>,
        offset: u32,
        limit: Option<Operand>,
    ) -> Operand {
        let capacity = Buffer::capacity(dst.shape);
        let most = capacity.min(src.capacity() - offset);
        let length = self.length_from(src, offset, limit, capacity);
        let all_of_it = offset == 0 && limit.is_none() && src.capacity() <= capacity;
        // How much of `dst` is then in order, padding included.
        let written = match (src, length) {
            (Bytes::Constant(bytes), Operand::Imm(length)) => {
                let mut padded = bytes[..length as usize].to_vec();
                padded.resize(padded.len().next_multiple_of(8), 0);
                self.store_bytes(dst.bytes(), &padded);
                padded.len() as u32
            }
            (Bytes::Buffer(src), _) if all_of_it && src.is_whole() => {
                self.copy(dst.bytes(), src.bytes(), most.next_multiple_of(8));
                most.next_multiple_of(8)
            }
            _ if most <= SHORT => {
                let (from, words) = (self.start_of(src).plus(offset), most.next_multiple_of(8));
                if !most.is_multiple_of(8) {
                    self.store_word(dst.bytes().plus(words - 8), 0);
                }
                self.copy(dst.bytes(), from, most);
                let masks = self.masks(length);
                for at in (0..words).step_by(8) {
                    let (word, mask) = (
                        self.load_word(dst.bytes().plus(at)),
                        self.load_word(masks.plus(at)),
                    );
                    let kept = self.and(word, mask);
                    self.store_word(dst.bytes().plus(at), kept);
                }
                words
            }
            _ => {
                self.start_filling(dst);
                let from = self.start_of(src).plus(offset);
                match src {
                    Bytes::Buffer(src) if offset == 0 && !src.is_whole() && !dst.is_whole() => {
                        self.copy_long(dst, src, length)
                    }
                    _ => self.copy_some(dst.bytes(), from, length),
                }
                self.set_length(dst, length);
                return length;
            }
        };
        let rest = if dst.is_whole() {
            dst.room() - written
        } else {
            8
        };
        self.zero(dst.bytes().plus(written), rest);
        if Buffer::is_counted(dst.shape) {
            self.store_word(dst.place, length);
        }
        length
    }
}
