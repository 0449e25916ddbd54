//! A set of objects, in one bit for each word of the heap.

use std::ops::Range;

use super::heap::Heap;

/// One for each segment. Its bits are made when the first is set.
pub struct Marks(Vec<Part>);

struct Part {
    addresses: Range<u64>,
    bits: Vec<u64>,
    /// Once numbered: how many marks come before each word of bits, in all the heap.
    before: Vec<u32>,
}

/// The marked objects, numbered from 0 by address.
pub struct Numbering(Marks);

impl Marks {
    pub fn new(heap: &Heap) -> Self {
        let parts = heap.segments.iter().map(|segment| Part {
            addresses: segment.objects.clone(),
            bits: Vec::new(),
            before: Vec::new(),
        });
        Self(parts.collect())
    }

    /// The part, the word and the bit for an address in the heap.
    #[inline]
    fn place(&self, address: u64) -> Option<(usize, usize, u64)> {
        let part = self.0.partition_point(|part| part.addresses.end <= address);
        let offset = address.checked_sub(self.0.get(part)?.addresses.start)?;
        (offset.is_multiple_of(8)).then_some((
            part,
            (offset / 512) as usize,
            1 << (offset / 8 % 64),
        ))
    }

    /// False if it was marked already, or is not in the heap.
    #[inline]
    pub fn insert(&mut self, address: u64) -> bool {
        let Some((part, word, bit)) = self.place(address) else {
            return false;
        };
        let Part {
            addresses, bits, ..
        } = &mut self.0[part];
        if bits.is_empty() {
            *bits = vec![0; (addresses.end - addresses.start).div_ceil(512) as usize];
        }
        let is_new = bits[word] & bit == 0;
        bits[word] |= bit;
        is_new
    }

    /// There must be fewer than 2^32 marks.
    pub fn numbered(mut self) -> Numbering {
        let mut count = 0;
        self.0.retain(|part| !part.bits.is_empty());
        for Part { bits, before, .. } in &mut self.0 {
            let mut next = |word: &u64| {
                count += word.count_ones();
                count - word.count_ones()
            };
            *before = bits.iter().map(&mut next).collect();
        }
        Numbering(self)
    }
}

impl Numbering {
    #[inline]
    pub fn number(&self, address: u64) -> Option<u32> {
        let (part, word, bit) = self.0.place(address)?;
        let Part { bits, before, .. } = &self.0.0[part];
        (bits[word] & bit != 0).then(|| before[word] + (bits[word] & (bit - 1)).count_ones())
    }

    pub fn address(&self, number: u32) -> Option<u64> {
        let parts = &self.0.0;
        let part = &parts[parts
            .partition_point(|it| it.before[0] <= number)
            .checked_sub(1)?];
        let word = part.before.partition_point(|&it| it <= number) - 1;
        let mut set = (0..64).filter(|bit| part.bits[word] >> bit & 1 == 1);
        let bit = set.nth((number - part.before[word]) as usize)?;
        Some(part.addresses.start + word as u64 * 512 + bit * 8)
    }
}
