//! The encoding in which engines hand leaves to user space.
//!
//! A word is 8 native-endian bytes. Any other leaf is a word that gives its length in bytes, then
//! those bytes, padded with anything to a multiple of 8. A stack's bytes are words: for a user
//! stack one that names its address space, then addresses, innermost first. They may carry marks
//! that only the code that names them understands. Equal stacks have equal bytes.

/// A cursor over encoded leaves. Past the end it gives zeros and empty bytes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Record<'a>(pub &'a [u8]);

impl<'a> Record<'a> {
    #[inline]
    pub fn word(&mut self) -> u64 {
        let Some((word, rest)) = self.0.split_first_chunk() else {
            return 0;
        };
        self.0 = rest;
        u64::from_ne_bytes(*word)
    }

    #[inline]
    pub fn bytes(&mut self) -> &'a [u8] {
        let length = (self.word() as usize).min(self.0.len());
        let bytes = &self.0[..length];
        self.0 = self.0.get(length.next_multiple_of(8)..).unwrap_or_default();
        bytes
    }
}

/// Encodes a word.
pub fn push_word(record: &mut Vec<u8>, word: u64) {
    record.extend(word.to_ne_bytes());
}

/// Encodes any other leaf. The padding is zeros, so equal leaves give equal records.
pub fn push_bytes(record: &mut Vec<u8>, bytes: &[u8]) {
    push_word(record, bytes.len() as u64);
    record.extend(bytes);
    record.resize(record.len().next_multiple_of(8), 0);
}
