//! A buffer that is formatted into directly, in front of a file.

use std::io::{self, Write};

/// Large enough that writing costs little beside formatting, and no larger than a pipe.
const CAPACITY: usize = 64 * 1024;

/// After a failed write it takes anything and writes nothing, so that printing needs no checks.
pub struct Output {
    pub(super) buffer: Vec<u8>,
    destination: Box<dyn Write>,
    failure: Option<io::Error>,
    /// While set, nothing is written, and the buffer past this length is being captured.
    captured_from: Option<usize>,
}

impl Output {
    pub fn new(destination: Box<dyn Write>) -> Self {
        Self {
            buffer: Vec::new(),
            destination,
            failure: None,
            captured_from: None,
        }
    }

    /// Tells the destination that the run has begun, so that a file no longer shows an earlier one.
    pub fn start(&mut self) {
        self.failure = self.failure.take().or(self.destination.flush().err());
    }

    pub fn flush(&mut self) {
        if self.buffer.is_empty() || self.captured_from.is_some() {
            return;
        }
        if self.failure.is_none() {
            self.failure = self.destination.write_all(&self.buffer).err();
        }
        self.buffer.clear();
    }

    #[inline]
    pub(super) fn flush_if_full(&mut self) {
        if self.buffer.len() >= CAPACITY {
            self.flush();
        }
    }

    /// Why output has stopped, if it has.
    pub fn failure(&self) -> Option<&io::Error> {
        self.failure.as_ref()
    }

    pub(super) fn start_capture(&mut self) {
        self.captured_from = Some(self.buffer.len());
    }

    pub(super) fn is_capturing(&self) -> bool {
        self.captured_from.is_some()
    }

    pub(super) fn end_capture(&mut self) -> Vec<u8> {
        let start = self.captured_from.take().unwrap_or(self.buffer.len());
        self.buffer.split_off(start)
    }
}
