//! The meaning of the IR's operations on bytes. The optimiser folds constants with them too.

use crate::ir::Shape;
use crate::record::push_word;
use crate::types::Int;

/// The most bytes that a leaf of this shape holds.
pub fn capacity(shape: Shape) -> usize {
    match shape {
        Shape::Word => 8,
        Shape::Text(size) | Shape::Bytes(size) | Shape::Block(size) => size as usize,
        Shape::Stack { limit: None, .. } => usize::MAX,
        Shape::Stack {
            user,
            limit: Some(frames),
        } => (frames as usize + usize::from(user)) * 8,
    }
}

/// Adds to `out` what a leaf of this shape holds once `bytes` is assigned to it.
#[inline]
pub fn fit(shape: Shape, bytes: &[u8], out: &mut Vec<u8>) {
    let bytes = &bytes[..bytes.len().min(capacity(shape))];
    match shape {
        Shape::Text(_) => out.extend_from_slice(before_zero(bytes)),
        Shape::Block(size) => {
            let end = out.len() + size as usize;
            out.extend_from_slice(bytes);
            out.resize(end, 0);
        }
        _ => out.extend_from_slice(bytes),
    }
}

/// As [`fit`], in the encoding of a [`crate::record::Record`].
#[inline]
pub fn push_fitted(shape: Shape, bytes: &[u8], record: &mut Vec<u8>) {
    push_word(record, 0);
    let start = record.len();
    fit(shape, bytes, record);
    let length = (record.len() - start) as u64;
    record[start - 8..start].copy_from_slice(&length.to_ne_bytes());
    record.resize(record.len().next_multiple_of(8), 0);
}

pub fn before_zero(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

/// As much as there is of `length` bytes from `offset`.
pub fn slice(bytes: &[u8], offset: u64, length: u64) -> &[u8] {
    let rest = bytes.get(offset as usize..).unwrap_or_default();
    &rest[..rest.len().min(length as usize)]
}

/// Copies as much as fits, and says how much that was.
pub fn copy_prefix(from: &[u8], into: &mut [u8]) -> usize {
    let length = from.len().min(into.len());
    into[..length].copy_from_slice(&from[..length]);
    length
}

pub fn get(bytes: &[u8], offset: u64, int: Int) -> u64 {
    let mut word = [0; 8];
    let copied = copy_prefix(slice(bytes, offset, int.bytes.into()), &mut word);
    match copied == usize::from(int.bytes) {
        true => int.wrap(u64::from_le_bytes(word)),
        false => 0,
    }
}

pub fn equal(left: &[u8], right: &[u8], limit: Option<u64>) -> u64 {
    let limit = limit.unwrap_or(u64::MAX);
    (slice(left, 0, limit) == slice(right, 0, limit)).into()
}

pub fn find(haystack: &[u8], needle: &[u8]) -> u64 {
    memchr::memmem::find(haystack, needle).map_or(u64::MAX, |at| at as u64)
}
