//! How a key lies in a kernel table.
//!
//! The kernel hashes and compares a table's whole key, and `str()` has room for 1,024 bytes. So long
//! leaves go last, one after another at their real length, and the key goes to the smallest of a
//! few tables that holds it. Equal keys have equal bytes, and so go to the same table.

use sonde_dsl::ir::{Dest, Leaf, Shape};

use crate::asm::{Builder, Control, Operand, Place, Var};
use crate::codegen::{Buffer, Emitter};
use crate::events::Cursor;
use crate::features::Feature;

/// A leaf that takes more than this is worth packing.
const LONGEST_UNPACKED: u32 = 96;
/// The room for packed leaves in the first table. Each further table has four times as much.
const FIRST_CLASS: u32 = 64;
/// The longest key that a table can have on Linux 5.10.
const LONGEST_OLD_KEY: u32 = 512;
/// A key is padded this much at a time.
const PADDING_STEP: u32 = 256;

/// The first word of a key that has a tag: the map's number, the bucket, and the side.
pub mod tag {
    pub const SIDE: u64 = 1;
    pub const BUCKET_SHIFT: u32 = 1;
    pub const MAP_SHIFT: u32 = 32;
}

#[derive(Debug, Clone)]
pub struct KeyLayout {
    pub tagged: bool,
    /// Each leaf, and its offset unless it is packed.
    pub leaves: Vec<(Shape, Option<u32>)>,
    /// Where the packed leaves start. Without any, the key's size.
    pub fixed: u32,
    pub largest: u32,
    /// All keys are to be in one table.
    one_class: bool,
}

/// A key in memory.
#[derive(Debug, Clone, Copy)]
pub struct Key {
    pub place: Place,
    /// Its size, or the most that it can be.
    pub largest: u32,
    /// Where its size is, if that varies. In a register, it would make the verifier walk all later
    /// code once for each size that a loop or a branch has told apart.
    size: Option<Place>,
}

impl KeyLayout {
    pub fn new(shapes: &[Shape], tagged: bool, one_class: bool) -> Self {
        // In one table, packing saves nothing, unless whole keys are too long for it.
        let may_pack = !one_class || !Feature::LongKeys.is_present();
        let (mut fixed, mut packed) = (if tagged { 8u32 } else { 0 }, 0u32);
        let place = |&shape: &Shape| {
            let size = Buffer::size(shape);
            if may_pack && Buffer::is_counted(shape) && size > LONGEST_UNPACKED {
                packed = packed.saturating_add(size - 8);
                return (shape, None);
            }
            let offset = fixed;
            fixed = fixed.saturating_add(size);
            (shape, Some(offset))
        };
        let leaves = shapes.iter().map(place).collect();
        Self {
            tagged,
            leaves,
            fixed,
            largest: fixed.saturating_add(packed).max(8),
            one_class,
        }
    }

    pub fn varies(&self) -> bool {
        self.leaves.iter().any(|(_, offset)| offset.is_none())
    }

    /// The key size of each table, in rising order. The last may be less than `largest`.
    pub fn classes(&self) -> Vec<u32> {
        let widest = self.largest.min(longest_key()).max(self.fixed);
        let rooms = std::iter::successors(Some(FIRST_CLASS), |room| room.checked_mul(4));
        let rooms = rooms.take_while(|&room| !self.one_class && room <= (widest - self.fixed) / 2);
        let smaller = rooms.take(3).map(|room| self.fixed + room);
        smaller.chain([widest]).collect()
    }

    pub fn has_counted_leaf(&self) -> bool {
        self.leaves
            .iter()
            .any(|&(shape, _)| Buffer::is_counted(shape))
    }

    /// The memory for a key that can be padded to `widest` bytes, with `before` bytes in front of it
    /// for the caller.
    pub fn space(&self, before: u32, widest: u32) -> u32 {
        before + widest.max(self.largest) + if self.varies() { 8 + PADDING_STEP } else { 0 }
    }

    /// Writes all but the tag, in memory of [`Self::space`].
    pub fn build(&self, cx: &mut Emitter<'_>, space: Place, before: u32, leaves: &[Leaf]) -> Key {
        let size = self.varies().then_some(space);
        let place = space.plus(before + if self.varies() { 8 } else { 0 });
        if self.fixed == 0 && size.is_none() {
            cx.store_word(place, 0);
        }
        let mut cursor = Cursor::new(place);
        cursor.advance(cx, self.fixed);
        for (&(shape, offset), &leaf) in self.leaves.iter().zip(leaves) {
            let to = offset.map_or_else(|| cursor.place(cx), |offset| place.plus(offset));
            cx.store_leaf(to, shape, leaf);
            if offset.is_none() {
                step_over(cx, &mut cursor, Buffer::at(shape, to));
            } else if Buffer::is_counted(shape) {
                cx.pad(Buffer::at(shape, to));
            }
        }
        if let Some(size) = size {
            let bytes = cursor.offset(cx);
            cx.store_word(size, bytes);
        }
        let largest = self.largest;
        Key {
            place,
            largest,
            size,
        }
    }

    /// A key with packed leaves must be in scratch space of [`Self::space`].
    pub fn load(&self, cx: &mut Emitter<'_>, key: Place, dests: &[Dest]) {
        let mut cursor = Cursor::new(key);
        cursor.advance(cx, self.fixed);
        for (&(shape, offset), &dest) in self.leaves.iter().zip(dests) {
            let from = offset.map_or_else(|| cursor.place(cx), |offset| key.plus(offset));
            cx.load_leaf(dest, from, shape);
            if offset.is_none() {
                step_over(cx, &mut cursor, Buffer::at(shape, from));
            }
        }
    }
}

/// The longest key that this kernel's tables take.
pub fn longest_key() -> u32 {
    if Feature::LongKeys.is_present() {
        u32::MAX
    } else {
        LONGEST_OLD_KEY
    }
}

fn step_over(cx: &mut Emitter<'_>, cursor: &mut Cursor, leaf: Buffer) {
    let length = cx.length(leaf.into());
    let size = cx.add(length, 15);
    let size = cx.and(size, !7);
    let size = cx.clamp(size, Buffer::size(leaf.shape) - 8);
    cursor.advance(cx, size);
}

impl Key {
    pub fn varies(self) -> bool {
        self.size.is_some()
    }

    /// A multiple of 8, of which the verifier knows nothing.
    pub fn size(self, b: &mut Builder) -> Operand {
        self.size
            .map_or(self.largest.into(), |at| b.load_word(at).into())
    }

    /// The size, clamped to `most`.
    pub fn size_up_to(self, b: &mut Builder, most: u32) -> Operand {
        match self.size(b) {
            Operand::Imm(size) => size.min(most.into()).into(),
            size => b.clamp(size, most).into(),
        }
    }

    /// Runs `body` with the offset of each word, for a key of at most `most` bytes.
    pub fn each_word(
        self,
        b: &mut Builder,
        most: u32,
        mut body: impl FnMut(&mut Builder, Operand),
    ) {
        match self.size_up_to(b, most) {
            Operand::Imm(size) => (0..size).step_by(8).for_each(|at| body(b, at.into())),
            size => b.repeat(size, 8, |b, offset: Var, _| body(b, offset.into())),
        }
    }

    /// Adds zeros up to `width` bytes.
    pub fn pad(self, b: &mut Builder, width: u32) {
        if !self.varies() {
            return b.zero(self.place.plus(self.largest), width - self.largest);
        }
        let step = width.min(PADDING_STEP);
        b.repeat(width, step, |b, done, labels| {
            let size = self.size(b);
            let end = b.add(size, done);
            b.jump_if(end.at_least(width), labels.done);
            let end = b.clamp(end, width);
            let end = b.index(self.place, end);
            b.zero(end, step);
        });
    }
}
