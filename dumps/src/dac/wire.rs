//! What sonde and the DAC's process say to each other: words, and runs of bytes after their length.
//!
//! sonde sends the library and the runtime's address, and gets an error text (empty for none) and
//! an interface. Then it sends batches of calls, and gets [`RETURN`], a status and the buffers for
//! each. At any point the other side may ask a question instead, whose answer is a run of bytes,
//! empty for "no".

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::net::UnixStream;

pub const RETURN: u64 = 0;
/// Its address follows.
pub const PAGE: u64 = 1;
/// A thread's id follows.
pub const REGISTERS: u64 = 2;
/// An assembly's time stamp and size follow, then the relative address and the length wanted.
pub const METADATA: u64 = 3;

pub const MOST_ARGUMENTS: usize = 7;
/// No library, metadata or list of callbacks is near this size.
pub const LONGEST: usize = 256 << 20;

#[derive(Debug, Clone)]
pub enum Argument {
    Word(u64),
    In(Vec<u8>),
    /// A zeroed buffer of this size, which comes back.
    Out(usize),
    /// A function that notes its first two arguments. The pairs come back.
    Visitor,
}

/// A call of a COM method.
#[derive(Debug, Clone)]
pub struct Call {
    pub interface: u64,
    pub slot: u64,
    pub arguments: Vec<Argument>,
}

pub struct Wire {
    reader: BufReader<UnixStream>,
    writer: BufWriter<UnixStream>,
}

impl Wire {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        Ok(Self {
            reader: BufReader::with_capacity(1 << 16, stream.try_clone()?),
            writer: BufWriter::with_capacity(1 << 16, stream),
        })
    }

    pub fn put(&mut self, words: &[u64]) -> io::Result<()> {
        (words.iter()).try_for_each(|word| self.writer.write_all(&word.to_le_bytes()))
    }

    pub fn put_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.put(&[bytes.len() as u64])?;
        self.writer.write_all(bytes)
    }

    /// Sends what was put, since the other side may be waiting for it.
    pub fn word(&mut self) -> io::Result<u64> {
        self.writer.flush()?;
        let mut bytes = [0; 8];
        self.reader.read_exact(&mut bytes)?;
        Ok(u64::from_le_bytes(bytes))
    }

    pub fn bytes(&mut self, most: usize) -> io::Result<Vec<u8>> {
        let length = self.word()?;
        if length > most as u64 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut bytes = vec![0; length as usize];
        self.reader.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn put_call(&mut self, call: &Call) -> io::Result<()> {
        self.put(&[call.interface, call.slot, call.arguments.len() as u64])?;
        call.arguments.iter().try_for_each(|it| match it {
            Argument::Word(word) => self.put(&[0, *word]),
            Argument::In(bytes) => self.put(&[1]).and_then(|()| self.put_bytes(bytes)),
            Argument::Out(size) => self.put(&[2, *size as u64]),
            Argument::Visitor => self.put(&[3]),
        })
    }

    pub fn call(&mut self) -> io::Result<Call> {
        let (interface, slot) = (self.word()?, self.word()?);
        let arguments = (0..self.word()?).map(|_| {
            Ok(match self.word()? {
                0 => Argument::Word(self.word()?),
                1 => Argument::In(self.bytes(LONGEST)?),
                2 => Argument::Out(self.word()? as usize),
                _ => Argument::Visitor,
            })
        });
        Ok(Call {
            interface,
            slot,
            arguments: arguments.collect::<io::Result<_>>()?,
        })
    }
}

/// An interface's id, from its usual spelling without the dashes.
pub const fn guid(digits: u128) -> [u8; 16] {
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = digits.to_be_bytes();
    [d, c, b, a, f, e, h, g, i, j, k, l, m, n, o, p]
}
