//! The cell of a standard deviation: a count, and two sums of 128 bits.

use sonde_dsl::engine::Moments;
use sonde_dsl::record::Record;
use sonde_dsl::types::Int;

use crate::asm::{Alu, Atomic, Builder, Control, Operand, Place, Var};
use crate::features::Feature;

const TOTAL: u32 = 8;
const SQUARES: u32 = 24;

/// The low word and the high word.
type Wide = [Var; 2];

pub fn start(b: &mut Builder, at: Place, value: Operand, signed: bool) {
    b.store_word(at, 1);
    for (offset, [low, high]) in terms(b, value, signed) {
        b.store_word(at.plus(offset), low);
        b.store_word(at.plus(offset + 8), high);
    }
}

pub fn add(b: &mut Builder, at: Place, value: Operand, signed: bool) {
    for (offset, [low, high]) in terms(b, value, signed) {
        let sum = at.plus(offset);
        let before = if Feature::Atomics.is_present() {
            b.fetch(Atomic::Add, sum, low)
        } else {
            // This misjudges a carry only if another probe adds at the instant the word wraps.
            let before = b.load_word(sum);
            b.atomic_add(sum, low);
            before
        };
        let after = b.add(before, low);
        b.when(after.below(low), |b| b.update(high, Alu::Add, 1));
        b.when(high.differs(0), |b| b.atomic_add(sum.plus(8), high));
    }
    b.atomic_add(at, 1);
}

/// What `value` adds to each sum, with that sum's offset.
fn terms(b: &mut Builder, value: Operand, signed: bool) -> [(u32, Wide); 2] {
    let value = b.var(value);
    let sign = match signed {
        true => b.alu(Alu::SignedShr, value, 63),
        false => b.var(0),
    };
    let flipped = b.xor(value, sign);
    let magnitude = b.sub(flipped, sign);
    [(TOTAL, [value, sign]), (SQUARES, square(b, magnitude))]
}

fn square(b: &mut Builder, number: Var) -> Wide {
    let (low, high) = (b.wrap(number, Int::U32), b.shr(number, 32));
    // The square is `high² << 64`, plus `high * low << 33`, plus `low²`.
    let (least, cross, most) = (b.mul(low, low), b.mul(low, high), b.mul(high, high));
    let carried = b.shr(least, 33);
    let middle = b.add(cross, carried);
    let carried = b.shr(middle, 31);
    [b.mul(number, number), b.add(most, carried)]
}

pub fn decode(mut words: Record<'_>) -> Moments {
    let count = words.word();
    let mut wide = || u128::from(words.word()) | u128::from(words.word()) << 64;
    Moments {
        count,
        total: wide() as i128,
        squares: wide(),
    }
}
