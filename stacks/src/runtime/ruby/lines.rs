//! Ruby's index from a word of bytecode to the entry that has its line.
//!
//! It gives the number of entries that start at or before the word. For the first words those
//! numbers are stored, seven bits each. Then come blocks with a bit for each word, the count before
//! the block, and nine bits each for the counts before every 64 bits of it.

pub const STORED_WORDS: u32 = 54;
pub const STORED_BYTES: u32 = 48;
pub const BLOCK_WORDS: u32 = 512;
pub const BLOCK_BYTES: u32 = 80;

pub fn entry(index: &[u8], word: usize) -> Option<usize> {
    let number = |offset: usize| Some(u64::from_le_bytes(*index.get(offset..)?.first_chunk()?));
    let count = match word.checked_sub(STORED_WORDS as usize) {
        None => number(word / 9 * 8)? >> (word % 9 * 7) & 0x7f,
        Some(word) => {
            let block = STORED_BYTES as usize + word / BLOCK_WORDS as usize * BLOCK_BYTES as usize;
            let (part, bit) = (word % BLOCK_WORDS as usize / 64, word % 64);
            let before_part = match part {
                0 => 0,
                _ => number(block + 8)? >> ((part - 1) * 9) & 0x1ff,
            };
            let within = (number(block + 16 + 8 * part)? << (63 - bit)).count_ones();
            (number(block)? & 0xffff_ffff) + before_part + u64::from(within)
        }
    };
    (count as usize).checked_sub(1)
}
