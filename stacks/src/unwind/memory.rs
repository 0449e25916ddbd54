//! What the unwinder reads: a thread's registers and its stack.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::arch::{FRAME_POINTER, IN_PT_REGS, REGISTER_COUNT, RETURN_ADDRESS, STACK_POINTER};

/// A thread's registers in user mode, by their DWARF numbers.
#[derive(Debug, Clone, Copy)]
pub struct Registers(pub(super) [Option<u64>; REGISTER_COUNT]);

impl Registers {
    /// Enough for nearly all code.
    pub fn new(ip: u64, sp: u64, frame_pointer: Option<u64>) -> Self {
        let mut registers = [None; REGISTER_COUNT];
        registers[RETURN_ADDRESS] = Some(ip);
        registers[STACK_POINTER] = Some(sp);
        registers[FRAME_POINTER] = frame_pointer;
        Self(registers)
    }

    /// Where the processor has one, a function that makes no calls needs it.
    pub fn with_link_register(mut self, link: Option<u64>) -> Self {
        if let Some(index) = super::arch::LINK_REGISTER {
            self.0[index] = link;
        }
        self
    }

    pub(crate) fn pinned(&self) -> Option<u64> {
        self.0[super::arch::PINNED]
    }

    /// From the words of the kernel's `struct pt_regs`.
    pub fn from_kernel(words: &[u64]) -> Self {
        Self(IN_PT_REGS.map(|index| words.get(index).copied()))
    }
}

pub trait Memory {
    fn word(&self, address: u64) -> Option<u64>;

    /// Fills all of `bytes`, or fails.
    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        for (offset, piece) in (0..).step_by(8).zip(bytes.chunks_mut(8)) {
            let word = self.word(address.checked_add(offset)?)?.to_ne_bytes();
            piece.copy_from_slice(&word[..piece.len()]);
        }
        Some(())
    }
}

/// Pieces of a stack that were copied, each with its address.
impl Memory for [(u64, &[u8])] {
    fn word(&self, address: u64) -> Option<u64> {
        self.iter().find_map(|(start, bytes)| {
            let word = bytes
                .get(address.checked_sub(*start)? as usize..)?
                .first_chunk()?;
            Some(u64::from_ne_bytes(*word))
        })
    }
}

/// The memory of a living process. It suits a thread that is asleep.
pub struct ProcessMemory(Option<File>);

impl ProcessMemory {
    pub fn open(pid: u32) -> io::Result<Self> {
        File::open(format!("/proc/{pid}/mem")).map(|file| Self(Some(file)))
    }

    /// That of a process that has exited has nothing to read.
    pub fn open_or_empty(pid: u32) -> io::Result<Self> {
        match Self::open(pid) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {
                Ok(Self(None))
            }
            opened => opened,
        }
    }

    /// Fills the start of `into`, and gives how many bytes could be read.
    pub fn read_some(&self, address: u64, into: &mut [u8]) -> usize {
        (self.0.as_ref()).map_or(0, |file| file.read_at(into, address).unwrap_or(0))
    }
}

impl Memory for ProcessMemory {
    fn word(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.read(address, &mut word)?;
        Some(u64::from_ne_bytes(word))
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.0.as_ref()?.read_exact_at(bytes, address).ok()?;
        #[cfg(any(test, feature = "fuzz"))]
        crate::fuzz::runtimes::forge(address, bytes);
        Some(())
    }
}
