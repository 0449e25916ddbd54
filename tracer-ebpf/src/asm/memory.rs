//! Copying and clearing memory that the verifier knows to be ours.

use sonde_dsl::types::Int;

use super::{Builder, Helper, Operand, Place};

/// Beyond this many bytes, a helper call is shorter than a run of loads and stores.
const MOST_INLINE: u32 = 128;

/// Cuts `bytes` into the widest pieces that are aligned at each of `places`.
fn pieces(bytes: u32, places: &[Place]) -> impl Iterator<Item = (u32, Int)> + use<> {
    let offsets = places.iter().fold(8, |bits, place| bits | place.offset);
    let mut done = 0;
    std::iter::from_fn(move || {
        let width = 1
            << (bytes - done)
                .checked_ilog2()?
                .min(offsets.trailing_zeros());
        done += width;
        Some((done - width, Int::new(width as u8, false)))
    })
}

impl Builder {
    /// Copies exactly `bytes`. The two must not overlap.
    pub fn copy(&mut self, to: Place, from: Place, bytes: u32) {
        if pieces(bytes, &[to, from])
            .nth(MOST_INLINE as usize / 8)
            .is_some()
        {
            return self.copy_some(to, from, bytes);
        }
        for (offset, int) in pieces(bytes, &[to, from]) {
            let piece = self.load(from.plus(offset), int);
            self.store(to.plus(offset), int, piece);
        }
    }

    /// Copies a number of bytes that has been clamped to fit.
    pub fn copy_some(&mut self, to: Place, from: Place, bytes: impl Into<Operand>) {
        self.call(Helper::ReadKernel, (to, bytes, from));
    }

    pub fn zero(&mut self, to: Place, bytes: u32) {
        if bytes > 2 * MOST_INLINE {
            return self.zero_some(to, bytes);
        }
        for (offset, int) in pieces(bytes, &[to]) {
            self.store(to.plus(offset), int, 0);
        }
    }

    /// Clears a number of bytes that has been clamped to fit.
    pub fn zero_some(&mut self, to: Place, bytes: impl Into<Operand>) {
        // A read that fails clears its destination.
        self.call(Helper::ReadKernel, (to, bytes, 0));
    }

    /// Writes exactly these bytes.
    pub fn store_bytes(&mut self, to: Place, bytes: &[u8]) {
        if bytes.len() > MOST_INLINE as usize {
            let constant = self.object.constant(bytes);
            return self.copy_some(to, constant, bytes.len());
        }
        for (offset, int) in pieces(bytes.len() as u32, &[to]) {
            let mut word = [0; 8];
            word[..int.bytes.into()].copy_from_slice(&bytes[offset as usize..][..int.bytes.into()]);
            self.store(to.plus(offset), int, u64::from_le_bytes(word));
        }
    }
}
