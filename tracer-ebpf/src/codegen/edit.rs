//! Operations on parts of buffers, and on tables of constants.

use sonde_dsl::ir::{ConstId, Shape, TableId, Word};
use sonde_dsl::types::Int;

use super::{Buffer, Bytes, Emitter};
use crate::asm::{Control, Helper, Operand, Place, Var};

impl Emitter<'_> {
    pub(super) fn look_up(&mut self, table: TableId, index: Word) -> Var {
        let words = &self.program.tables[table.index()];
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        // A word of zeros follows the constant.
        let (table, index) = (self.object.constant(&bytes), self.word(index));
        let entry = self.element(table, index, words.len(), 8);
        self.load_word(entry)
    }

    /// Element `index` of an array, or element `last` if there is no such one.
    fn element(
        &mut self,
        array: Place,
        index: impl Into<Operand>,
        last: usize,
        size: u32,
    ) -> Place {
        let index = self.clamp(index, last as u32);
        let offset = self.mul(index, size);
        self.index(array, offset)
    }

    /// Copies from an array of the candidates, laid out as buffers and found through a table.
    pub(super) fn resolve(&mut self, dst: Buffer, index: Word, among: &[ConstId]) {
        let (constants, capacity) = (&self.program.constants, Buffer::capacity(dst.shape));
        let candidate = |id: &ConstId| {
            let bytes = &constants[id.index()][..];
            let end = bytes
                .iter()
                .position(|&byte| byte == 0)
                .filter(|_| dst.is_text());
            &bytes[..end.unwrap_or(bytes.len()).min(capacity as usize)]
        };
        let (Some(first), Some(last)) = (among.iter().min(), among.iter().max()) else {
            return self.assign(dst, Bytes::Constant(&[]));
        };
        if first == last {
            return self.assign(dst, Bytes::Constant(candidate(first)));
        }
        let longest = among
            .iter()
            .map(|id| candidate(id).len() as u32)
            .max()
            .unwrap_or(0);
        let shape = if dst.is_text() {
            Shape::Text(longest)
        } else {
            Shape::Bytes(longest)
        };
        let size = Buffer::size(shape);
        let mut positions = vec![0; 4 * (last.index() - first.index() + 1)];
        let mut images = Vec::new();
        for (position, id) in (0u32..).zip(among) {
            positions[4 * (id.index() - first.index())..][..4]
                .copy_from_slice(&position.to_le_bytes());
            if Buffer::is_counted(shape) {
                images.extend((candidate(id).len() as u64).to_le_bytes());
            }
            images.extend(candidate(id));
            images.resize(((position + 1) * size) as usize, 0);
        }
        let (positions, images) = (
            self.object.constant(&positions),
            self.object.constant(&images),
        );
        let index = self.word(index);
        let index = self.sub(index, first.0);
        let position = self.element(positions, index, last.index() - first.index(), 4);
        let position = self.load(position, Int::U32);
        let image = self.element(images, position, among.len() - 1, size);
        self.assign(dst, Buffer::at(shape, image).into());
    }

    pub(super) fn append(&mut self, dst: Buffer, src: Bytes<'_>) {
        let capacity = Buffer::capacity(dst.shape);
        let (before, added) = (self.length(dst.into()), self.length(src));
        let room = self.sub(capacity, before);
        let most = capacity.min(src.capacity());
        let added = self.lesser(added, Some(room.into()), most);
        let (end, size, from) = (
            self.index(dst.bytes(), before),
            self.add(added, 1),
            self.start_of(src),
        );
        self.allow_reach(dst.bytes(), capacity + most + 1);
        let copied = self.call(Helper::ReadKernelText, (end, size, from));
        let count = self.add(copied, before);
        self.finish_text(dst, count);
    }

    pub(super) fn embed(&mut self, dst: Buffer, offset: u32, src: Bytes<'_>) {
        let (to, room) = (
            dst.bytes().plus(offset),
            Buffer::capacity(dst.shape).saturating_sub(offset),
        );
        let length = self.length(src);
        match (src, self.bounded(length, room.min(src.capacity()))) {
            (Bytes::Constant(bytes), Operand::Imm(length)) => {
                self.store_bytes(to, &bytes[..length as usize])
            }
            (Bytes::Buffer(src), Operand::Imm(length)) => self.copy(to, src.bytes(), length as u32),
            (_, length) => {
                let from = self.start_of(src);
                self.copy_some(to, from, length);
            }
        }
    }

    pub(super) fn get(&mut self, src: Bytes<'_>, offset: Word, int: Int) -> Var {
        let (value, offset) = (self.var(0), self.word(offset));
        let Some(last) = src.capacity().checked_sub(int.bytes.into()) else {
            return value;
        };
        self.block(|cx, outside| {
            cx.jump_if(offset.above(last), outside);
            if matches!(src, Bytes::Buffer(buffer) if !matches!(buffer.shape, Shape::Block(_))) {
                let (end, length) = (cx.add(offset, u32::from(int.bytes)), cx.length(src));
                cx.jump_if(end.above(length), outside);
            }
            let (start, offset) = (cx.start_of(src), cx.bounded(offset, last));
            let at = cx.index(start, offset);
            let loaded = cx.load(at, int);
            cx.set(value, loaded);
        });
        value
    }
}
