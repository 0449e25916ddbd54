//! Cutting a stream into blocks. Nothing is consumed until a whole block is there, so a source
//! that would block can be asked again.

use std::io::{ErrorKind, Read};
use std::ops::Range;

use super::{Cursor, MAGIC};
use crate::{Error, Result};

/// The most that version 6 can express. Runtimes write blocks of 100 KB.
const MOST_BLOCK_BYTES: usize = 16 << 20;
const FIRST_BUFFER_BYTES: usize = 256 << 10;
const SERIALIZER: &[u8] = b"\x14\0\0\0!FastSerialization.1";
/// The tags around the objects of versions 4 and 5.
const NULL: u8 = 1;
const BEGIN: u8 = 5;
const END: u8 = 6;
const OLD_HEADER_BYTES: usize = 48;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    End,
    Header,
    Events,
    Metadata,
    SequencePoint,
    Stacks,
    Threads,
    RemovedThreads,
    Labels,
    Unknown,
}

pub(super) struct Block {
    pub kind: Kind,
    /// Its place in [`Blocks::bytes`], until the next block is asked for.
    pub body: Range<usize>,
    /// False for the last block of a stream that was cut off.
    pub is_whole: bool,
}

/// The sizes of a block's parts.
struct Frame {
    kind: Kind,
    head: usize,
    body: usize,
    tail: usize,
}

pub(super) struct Blocks<R> {
    pub source: R,
    buffer: Vec<u8>,
    /// What has been read and not consumed.
    unread: Range<usize>,
    /// Of the buffer, in the stream.
    offset: u64,
    /// Where the last whole block ends, in the stream.
    pub whole_bytes: u64,
    /// 0 before the magic.
    pub version: u32,
    is_drained: bool,
}

impl<R> Blocks<R> {
    pub fn new(source: R) -> Self {
        Self {
            source,
            buffer: Vec::new(),
            unread: 0..0,
            offset: 0,
            whole_bytes: 0,
            version: 0,
            is_drained: false,
        }
    }

    #[inline]
    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        &self.buffer[range]
    }

    /// An error at a place in the buffer.
    #[cold]
    pub fn error(&self, at: usize, message: impl Into<String>) -> Error {
        Error::Format {
            offset: self.offset + at as u64,
            message: message.into(),
        }
    }

    fn refuse<T>(&self, message: impl Into<String>) -> Result<T> {
        Err(self.error(self.unread.start, message))
    }

    /// Gives false if more bytes are needed.
    fn read_magic(&mut self) -> Result<bool> {
        let bytes = &self.buffer[self.unread.clone()];
        let begins = |at: usize, with: &[u8]| bytes.iter().skip(at).zip(with).all(|(a, b)| a == b);
        if !begins(0, MAGIC) && bytes.starts_with(SERIALIZER) {
            return self.refuse("this is the netperf format of .NET Core 2, not nettrace");
        }
        if !begins(0, MAGIC) || !(begins(8, SERIALIZER) || begins(8, &[0; 4])) {
            return self.refuse("this is not a nettrace file");
        }
        let (version, size) = match bytes.get(8..) {
            Some(rest) if rest.starts_with(SERIALIZER) => (4, SERIALIZER.len()),
            Some(&[0, _, _, _, a, b, c, d, _, _, _, _, ..]) => {
                match u32::from_le_bytes([a, b, c, d]) {
                    6 => (6, 12),
                    version => return self.refuse(unknown_version(version)),
                }
            }
            _ => return Ok(false),
        };
        self.version = version;
        self.unread.start += MAGIC.len() + size;
        Ok(true)
    }

    /// The next block's frame, if enough of it is here.
    fn frame(&mut self) -> Result<Option<Frame>> {
        if self.version == 0 && !self.read_magic()? {
            return Ok(None);
        }
        if self.version < 6 {
            return self.object_frame();
        }
        let word = Cursor::new(&self.buffer[self.unread.clone()]).u32();
        Ok(word.map(|word| Frame {
            kind: match word >> 24 {
                0 => Kind::End,
                1 => Kind::Header,
                2 => Kind::Events,
                3 => Kind::Metadata,
                4 => Kind::SequencePoint,
                5 => Kind::Stacks,
                6 => Kind::Threads,
                7 => Kind::RemovedThreads,
                8 => Kind::Labels,
                _ => Kind::Unknown,
            },
            head: 4,
            body: word as usize & 0xff_ffff,
            tail: 0,
        }))
    }

    /// Before version 6 a block is an object, which starts with its type's versions and name.
    fn object_frame(&mut self) -> Result<Option<Frame>> {
        let bytes = &self.buffer[self.unread.clone()];
        let frame = |kind, head, body, tail| Frame {
            kind,
            head,
            body,
            tail,
        };
        let mut from = Cursor::new(bytes);
        match bytes {
            [NULL, ..] => return Ok(Some(frame(Kind::End, 1, 0, 0))),
            [] | [BEGIN] | [BEGIN, BEGIN] => return Ok(None),
            [BEGIN, BEGIN, NULL, ..] => from.skip(3),
            _ => return self.refuse("a block should start here"),
        };
        let (Some(version), Some(oldest_reader), Some(length @ ..=64)) =
            (from.u32(), from.u32(), from.u32())
        else {
            return match bytes.len() {
                ..15 => Ok(None),
                _ => self.refuse("a block's name is too long"),
            };
        };
        let (Some(name), Some(_), Some(size)) = (from.take(length as usize), from.u8(), from.u32())
        else {
            return Ok(None);
        };
        let head = bytes.len() - from.rest().len();
        let kind = match name {
            b"Trace" if version < 4 || oldest_reader > 5 => {
                return self.refuse(unknown_version(version));
            }
            b"Trace" => {
                self.version = version.min(5);
                return Ok(Some(frame(Kind::Header, head - 4, OLD_HEADER_BYTES, 1)));
            }
            b"EventBlock" => Kind::Events,
            b"MetadataBlock" => Kind::Metadata,
            b"StackBlock" => Kind::Stacks,
            b"SPBlock" => Kind::SequencePoint,
            _ => Kind::Unknown,
        };
        if size as usize > MOST_BLOCK_BYTES {
            return self.refuse("a block is larger than 16 MiB");
        }
        let padding = (self.offset + (self.unread.start + head) as u64).wrapping_neg() % 4;
        Ok(Some(frame(kind, head + padding as usize, size as usize, 1)))
    }
}

impl<R: Read> Blocks<R> {
    /// `None` once the stream has ended.
    pub fn next(&mut self) -> Result<Option<Block>> {
        loop {
            if let Some(frame) = self.frame()? {
                let start = self.unread.start + frame.head;
                let end = start + frame.body;
                let is_whole = end + frame.tail <= self.unread.end;
                if is_whole && frame.tail == 1 && self.buffer[end] != END {
                    return Err(self.error(end, "a block should end here"));
                }
                if is_whole || self.is_drained {
                    let there = |at: usize| at.min(self.unread.end);
                    let body = there(start)..there(end);
                    self.unread.start = there(end + frame.tail);
                    if is_whole && frame.kind != Kind::End {
                        self.whole_bytes = self.offset + self.unread.start as u64;
                    }
                    return Ok(Some(Block {
                        kind: frame.kind,
                        body,
                        is_whole,
                    }));
                }
            }
            if self.is_drained {
                return Ok(None);
            }
            self.read_more()?;
        }
    }

    /// The buffer grows only as bytes arrive, whatever size a block claims.
    fn read_more(&mut self) -> Result<()> {
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.offset += self.unread.start as u64;
            self.unread = 0..self.unread.len();
        }
        if self.unread.end == self.buffer.len() {
            let size = (self.buffer.len() * 3 / 2).max(FIRST_BUFFER_BYTES);
            self.buffer.resize(size, 0);
        }
        match self.source.read(&mut self.buffer[self.unread.end..]) {
            Ok(0) => self.is_drained = true,
            Ok(count) => self.unread.end += count,
            Err(error) => match error.kind() {
                ErrorKind::Interrupted => {}
                ErrorKind::WouldBlock | ErrorKind::TimedOut => return Err(Error::WouldBlock),
                // A process that died, or compressed data that is cut off.
                ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof => self.is_drained = true,
                _ => return Err(Error::io("read the trace")(error)),
            },
        }
        Ok(())
    }
}

fn unknown_version(version: u32) -> String {
    format!("this is version {version} of nettrace; versions 4 to 6 can be read")
}
