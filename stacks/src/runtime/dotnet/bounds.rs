//! The compiler's map from offsets in machine code to offsets in IL.

/// IL offsets are stored with this added. Those below it mark a prologue, an epilogue or nothing.
const BIAS: u32 = 3;
const PROLOGUE: u32 = 1;

/// Numbers in pieces of three bits, highest first, two pieces to a byte.
pub struct Nibbles<'a> {
    bytes: &'a [u8],
    taken: usize,
}

impl<'a> Nibbles<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, taken: 0 }
    }

    pub fn number(&mut self) -> Option<u32> {
        let mut value = 0;
        for _ in 0..11 {
            let nibble = self.bytes.get(self.taken / 2)? >> (self.taken % 2 * 4);
            self.taken += 1;
            value = value << 3 | u32::from(nibble & 7);
            if nibble & 8 == 0 {
                return Some(value);
            }
        }
        None
    }

    pub fn bytes_taken(&self) -> usize {
        self.taken.div_ceil(2)
    }
}

/// From the start of a method's debug info: where its map starts, and the map's length.
pub fn locate(header: &[u8]) -> Option<(u64, u64)> {
    const ALSO_UNINSTRUMENTED: u32 = u32::MAX;
    let mut header = Nibbles::new(header);
    let mut length = header.number()?;
    if length == ALSO_UNINSTRUMENTED {
        length = header.number()?;
        header.number()?;
    }
    let _variables = header.number()?;
    Some((header.bytes_taken() as u64, length.into()))
}

/// The IL offset of the statement that the instruction at `offset` belongs to.
pub fn il_offset(map: &[u8], is_packed: bool, offset: u32) -> Option<u32> {
    let mut numbers = Nibbles::new(map);
    let count = numbers.number()?;
    let widths = is_packed.then(|| numbers.number().zip(numbers.number()));
    let mut bit = 8 * numbers.bytes_taken();
    let mut bits = |count: u32| {
        let mut value = 0;
        for place in 0..count.min(32) {
            value |= u32::from(map.get(bit / 8)? >> (bit % 8) & 1) << place;
            bit += 1;
        }
        Some(value)
    };
    let (mut reached, mut found) = (0u32, 0);
    for _ in 0..count {
        let (step, il) = match widths {
            Some(widths) => {
                let (_kind, (step, il)) = (bits(2)?, widths?);
                (bits(step.checked_add(1)?)?, bits(il.checked_add(1)?)?)
            }
            None => {
                let [step, il, _kind] = [numbers.number()?, numbers.number()?, numbers.number()?];
                (step, il)
            }
        };
        reached = reached.checked_add(step)?;
        if reached > offset {
            break;
        }
        if il >= BIAS || il == PROLOGUE && reached == 0 {
            found = il.saturating_sub(BIAS);
        }
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_encodings_give_the_last_statement_that_has_begun() {
        // A prologue at 0, IL 2 at 4, an epilogue at 7.
        let plain = [0x03, 0x01, 0x54, 0x30, 0x00];
        let packed = [0x23, 0x02, 1 << 5, 5 << 5 | 4 << 2, 3 << 2];
        for (map, is_packed) in [(&plain, false), (&packed, true)] {
            let at = |offset| il_offset(map, is_packed, offset);
            assert_eq!([0, 3, 4, 9].map(at), [0, 0, 2, 2].map(Some));
        }
    }
}
