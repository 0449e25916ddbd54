//! What `distinct` makes of a value: its hash, and from that a step for [`MapValue::Distinct`].
//!
//! [`MapValue::Distinct`]: crate::ir::MapValue::Distinct

use super::Call;
use crate::check::{Checker, Code, Result, storable};
use crate::eval::bytes::capacity;
use crate::ir::{BinaryOp, Data, Leaf, Op, SKETCH_BITS, Shape, Word};
use crate::types::Int;

const SHIFT_RIGHT: BinaryOp = BinaryOp::Shr { signed: false };
/// Each shift of this number has different top 6 bits.
const DE_BRUIJN: u64 = 0x03f7_9d71_b4cb_0a89;
/// 2^64 divided by the golden ratio.
const SEED: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) fn operand(c: &mut Checker, call: &Call) -> Result<Word> {
    let value = c.value(&call[0])?;
    // A string that the script spelled must hash as the same text from elsewhere does.
    let ty = storable(value.ty.clone());
    let value = c.widen(&value, &ty)?;
    let mut hash = Word::Imm(SEED);
    for (&leaf, shape) in value.leaves().iter().zip(ty.shapes()) {
        hash = match (leaf, shape) {
            (_, Shape::Stack { .. }) => return Err(c.error("distinct() cannot count stacks")),
            (Leaf::Word(word), _) => mix(&mut c.code, hash, word),
            (Leaf::Data(data), _) => mix_bytes(&mut c.code, hash, data, capacity(shape)),
        };
    }
    let code = &mut c.code;
    let index = code.with(SHIFT_RIGHT, hash, (64 - SKETCH_BITS).into());
    let index = code.with(BinaryOp::Shl, index, 8);
    let rest = code.with(BinaryOp::Or, hash, 1 << (64 - SKETCH_BITS));
    let position = lowest_one(code, rest);
    Ok(code.binary(BinaryOp::Or, index, position))
}

/// Counted from 1.
fn lowest_one(code: &mut Code, word: Word) -> Word {
    let negated = code.binary(BinaryOp::Sub, Word::Imm(0), word);
    let bit = code.binary(BinaryOp::And, word, negated);
    let shifted = code.with(BinaryOp::Mul, bit, DE_BRUIJN);
    let mark = code.with(SHIFT_RIGHT, shifted, 58);
    let mut positions = vec![0; 64];
    for shift in 0..64 {
        positions[(DE_BRUIJN << shift >> 58) as usize] = shift + 1;
    }
    code.lookup(positions, mark)
}

/// With the constants of SplitMix64, by which each bit in changes about half of the bits out.
fn mix(code: &mut Code, hash: Word, word: Word) -> Word {
    let mut hash = code.binary(BinaryOp::Add, hash, word);
    for (shift, factor) in [
        (30, 0xbf58_476d_1ce4_e5b9),
        (27, 0x94d0_49bb_1331_11eb),
        (31, 1),
    ] {
        let high = code.with(SHIFT_RIGHT, hash, shift);
        let folded = code.binary(BinaryOp::Xor, hash, high);
        hash = code.with(BinaryOp::Mul, folded, factor);
    }
    hash
}

/// Takes the first 8 bytes, each later word that ends before the last byte, and the last 8 bytes.
fn mix_bytes(code: &mut Code, hash: Word, src: Data, capacity: usize) -> Word {
    let mix_at = |code: &mut Code, hash, src, offset| {
        let int = Int::U64;
        let word = code.compute(|dst| Op::Get {
            dst,
            src,
            offset,
            int,
        });
        mix(code, hash, word)
    };
    let length = code.compute(|dst| Op::Length { dst, src });
    let head = code.fill(Shape::Block(8), |dst| Op::Assign { dst, src });
    let hash = mix(code, hash, length);
    let hash = mix_at(code, hash, Data::Buf(head), Word::Imm(0));
    let hash = code.variable(hash);
    if capacity > 16 {
        let last = code.with(BinaryOp::Sub, length, 1);
        let end = code.with(BinaryOp::Shr { signed: true }, last, 3);
        code.count(Word::Imm(1), end, |code, counter| {
            let offset = code.with(BinaryOp::Shl, counter, 3);
            let next = mix_at(code, hash.into(), src, offset);
            code.set(hash, next);
        });
    }
    let tail = code.with(BinaryOp::Sub, length, 8);
    mix_at(code, hash.into(), src, tail)
}
