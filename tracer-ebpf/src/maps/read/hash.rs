//! The system calls on one kernel hash table.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{from_mut, null, null_mut};

use libbpf_rs::libbpf_sys as sys;

use crate::events::unpreempted;

const FIRST_BATCH_BYTES: usize = 64 << 10;
/// Other threads wait for this many insertions or deletions: about a millisecond.
const KEYS_AT_ONCE: usize = 2048;

/// Calls `change` for each of `items`, at less cost than if each call had to be [`unpreempted`].
pub fn in_batches<'a, T>(
    items: &'a [T],
    mut change: impl FnMut(&'a T) -> io::Result<()>,
) -> io::Result<()> {
    let mut batches = items.chunks(KEYS_AT_ONCE);
    batches.try_for_each(|batch| unpreempted(|| batch.iter().try_for_each(&mut change)))
}

/// A hash table with keys and values of exactly these sizes.
#[derive(Debug, Clone, Copy)]
pub struct Hash<'a> {
    pub fd: BorrowedFd<'a>,
    pub key_size: usize,
    pub value_size: usize,
}

impl Hash<'_> {
    /// Visits each key and value. One that is there throughout is visited exactly once.
    pub fn each(self, mut visit: impl FnMut(&[u8], &[u8])) -> io::Result<()> {
        let mut room = (FIRST_BATCH_BYTES / (self.key_size + self.value_size)).max(8);
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        // The number of the next bucket.
        let mut next: Option<u32> = None;
        loop {
            keys.resize(room * self.key_size, 0u8);
            values.resize(room * self.value_size, 0u8);
            let (mut count, mut after) = (room as u32, 0u32);
            let from = next
                .as_mut()
                .map_or(null_mut(), |bucket| from_mut(bucket).cast());
            let (to_keys, to_values) = (keys.as_mut_ptr().cast(), values.as_mut_ptr().cast());
            // SAFETY: there is room for `count` keys and values, and a hash's cursor is 32 bits.
            let result = unpreempted(|| unsafe {
                let (fd, after) = (self.fd.as_raw_fd(), from_mut(&mut after).cast());
                sys::bpf_map_lookup_batch(fd, from, after, to_keys, to_values, &mut count, null())
            });
            match -result {
                0 | libc::ENOENT => {}
                // One bucket has more than fits.
                libc::ENOSPC => {
                    room *= 2;
                    continue;
                }
                errno => return Err(io::Error::from_raw_os_error(errno)),
            }
            let entries = keys
                .chunks(self.key_size)
                .zip(values.chunks(self.value_size));
            entries
                .take(count as usize)
                .for_each(|(key, value)| visit(key, value));
            if result != 0 {
                return Ok(());
            }
            next = Some(after);
        }
    }

    /// Deletes keys that lie one after another. Returns how many were there.
    pub fn delete_all(self, mut keys: &[u8]) -> io::Result<u64> {
        let mut deleted = 0;
        while !keys.is_empty() {
            let mut count = (keys.len() / self.key_size).min(KEYS_AT_ONCE) as u32;
            // SAFETY: `keys` has `count` keys.
            let result = unpreempted(|| unsafe {
                sys::bpf_map_delete_batch(
                    self.fd.as_raw_fd(),
                    keys.as_ptr().cast(),
                    &mut count,
                    null(),
                )
            });
            deleted += u64::from(count);
            let skipped = match -result {
                0 | libc::EBUSY => 0,
                libc::ENOENT => 1,
                errno => return Err(io::Error::from_raw_os_error(errno)),
            };
            keys = &keys[(count as usize + skipped) * self.key_size..];
        }
        Ok(deleted)
    }

    pub fn contains(self, key: &[u8]) -> bool {
        assert_eq!(key.len(), self.key_size);
        let mut value = vec![0u8; self.value_size];
        let (key, value) = (key.as_ptr().cast(), value.as_mut_ptr().cast());
        // SAFETY: both have the table's sizes.
        unpreempted(|| unsafe { sys::bpf_map_lookup_elem(self.fd.as_raw_fd(), key, value) == 0 })
    }

    /// Fails if the key is there.
    pub fn insert(self, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.update(key, value, sys::BPF_NOEXIST)
    }

    pub fn update(self, key: &[u8], value: &[u8], flags: u32) -> io::Result<()> {
        assert_eq!((key.len(), value.len()), (self.key_size, self.value_size));
        let (key, value) = (key.as_ptr().cast(), value.as_ptr().cast());
        let fd = self.fd.as_raw_fd();
        // SAFETY: both have the table's sizes.
        match unpreempted(|| unsafe { sys::bpf_map_update_elem(fd, key, value, flags.into()) }) {
            0 => Ok(()),
            error => Err(io::Error::from_raw_os_error(-error)),
        }
    }
}
