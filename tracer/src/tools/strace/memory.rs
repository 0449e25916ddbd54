//! What can be seen of a calling thread: copies from the probes, or the thread itself.

use std::borrow::Cow;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;

use sonde_syscalls::{Call, Memory, Moment};
use sonde_unprivileged::procfs;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Bytes(Moment, u64),
    Text(u64),
    Count(u64),
    Path(Moment, i32),
}

/// What the probes copied for one call.
#[derive(Debug, Default)]
pub struct Copies {
    index: Vec<(Key, Range<usize>)>,
    bytes: Vec<u8>,
}

impl Copies {
    pub fn add(&mut self, key: Key, bytes: &[u8]) {
        self.index
            .push((key, self.bytes.len()..self.bytes.len() + bytes.len()));
        self.bytes.extend_from_slice(bytes);
    }

    pub fn clear(&mut self) {
        self.index.clear();
        self.bytes.clear();
    }

    /// The longest, since two arguments may point to the same place.
    fn get(&self, key: Key) -> Option<&[u8]> {
        let matching = self.index.iter().filter(|(own, _)| *own == key);
        matching
            .map(|(_, range)| &self.bytes[range.clone()])
            .max_by_key(|bytes| bytes.len())
    }
}

impl Memory for Copies {
    /// A call that never comes back has only what was copied at its entry.
    fn bytes(&self, moment: Moment, address: u64, length: usize) -> Option<Cow<'_, [u8]>> {
        let bytes = self
            .get(Key::Bytes(moment, address))
            .or_else(|| self.get(Key::Bytes(Moment::Entry, address)))?;
        Some(bytes[..bytes.len().min(length)].into())
    }

    fn text(&self, address: u64) -> Option<Cow<'_, [u8]>> {
        self.get(Key::Text(address)).map(Cow::from)
    }

    fn count(&self, address: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(
            self.get(Key::Count(address))?.try_into().ok()?,
        ))
    }

    fn path(&self, moment: Moment, descriptor: i32) -> Option<Cow<'_, [u8]>> {
        self.get(Key::Path(moment, descriptor)).map(Cow::from)
    }
}

/// A thread that is blocked in a call, seen through `/proc`.
pub struct Blocked {
    tid: u32,
    memory: Option<File>,
    shows_paths: bool,
}

impl Blocked {
    /// The number and arguments of the call that the thread is blocked in, if it is.
    pub fn call_of(tid: u32) -> Option<(i64, Call)> {
        let (number, arguments) = procfs::Blocked::read(tid)?.call?;
        let result = None;
        Some((number, Call { arguments, result }))
    }

    pub fn open(tid: u32, shows_paths: bool) -> Self {
        Self {
            tid,
            memory: File::open(format!("/proc/{tid}/mem")).ok(),
            shows_paths,
        }
    }
}

impl Memory for Blocked {
    fn bytes(&self, _: Moment, address: u64, length: usize) -> Option<Cow<'_, [u8]>> {
        let mut bytes = vec![0; length.min(1 << 20)];
        let read = self.memory.as_ref()?.read_at(&mut bytes, address).ok()?;
        bytes.truncate(read);
        Some(bytes.into())
    }

    fn text(&self, address: u64) -> Option<Cow<'_, [u8]>> {
        let bytes = self.bytes(Moment::Entry, address, libc::PATH_MAX as usize)?;
        Some(bytes.split(|&byte| byte == 0).next()?.to_vec().into())
    }

    fn path(&self, _: Moment, descriptor: i32) -> Option<Cow<'_, [u8]>> {
        let link = match descriptor {
            _ if !self.shows_paths => return None,
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.tid),
            _ => format!("/proc/{}/fd/{descriptor}", self.tid),
        };
        Some(fs::read_link(link).ok()?.into_os_string().into_vec().into())
    }
}
