//! A stack as addresses, and its encoding as bytes.
//!
//! The bytes are native-endian words: for a user stack its address space; then the addresses,
//! innermost first; then a mark if the stack is not whole. An empty stack has no bytes.

use crate::process::SpaceId;

const CUT: u64 = u64::MAX;
const LOST: u64 = u64::MAX - 1;
/// Set in a user address that was interrupted by a signal, and so is not a return address.
const INTERRUPTED: u64 = 1 << 62;
/// The upper half of an address that stands for a runtime's frame. No code can lie there.
const SOURCE: u64 = 1 << 29;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub enum End {
    /// At the thread's entry point, or at the limit that was asked for.
    #[default]
    Whole,
    /// There are callers that could not be found.
    Cut,
    /// The stack was not recorded, for want of room.
    Lost,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Location {
    pub address: u64,
    /// The address follows a call, and may be past the end of the caller.
    pub is_return: bool,
}

impl Location {
    pub fn at(address: u64) -> Self {
        Self {
            address,
            is_return: false,
        }
    }

    pub(crate) fn of_source(number: u32) -> Self {
        Self::at(SOURCE << 32 | u64::from(number))
    }

    /// The number of the [`crate::runtime::SourceFrame`] that this stands for, if it is no address.
    pub fn source(self) -> Option<u32> {
        (self.address >> 32 == SOURCE).then_some(self.address as u32)
    }

    /// An address within the instruction that is running.
    pub fn instruction(self) -> u64 {
        self.address.wrapping_sub(self.is_return.into())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Trace {
    /// `None` for the kernel.
    pub space: Option<SpaceId>,
    /// Innermost first.
    pub locations: Vec<Location>,
    pub end: End,
}

impl Trace {
    pub fn lost(user: bool) -> Self {
        Self {
            space: user.then_some(SpaceId(0)),
            locations: Vec::new(),
            end: End::Lost,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mark = match self.end {
            End::Whole if self.locations.is_empty() => return Vec::new(),
            End::Whole => None,
            End::Cut => Some(CUT),
            End::Lost => Some(LOST),
        };
        let addresses = self.locations.iter().enumerate().map(|(index, location)| {
            let interrupted = self.space.is_some() && index > 0 && !location.is_return;
            location.address | if interrupted { INTERRUPTED } else { 0 }
        });
        let words = self
            .space
            .map(|space| space.0)
            .into_iter()
            .chain(addresses)
            .chain(mark);
        words.flat_map(u64::to_ne_bytes).collect()
    }

    pub fn decode(bytes: &[u8], user: bool) -> Self {
        let mut words = bytes
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_ne_bytes(*word));
        let space = user.then(|| SpaceId(words.next().unwrap_or(0)));
        let mut trace = Self {
            space,
            ..Self::default()
        };
        for (index, word) in words.enumerate() {
            match word {
                CUT => trace.end = End::Cut,
                LOST => trace.end = End::Lost,
                _ if !user || index == 0 => trace.locations.push(Location::at(word)),
                _ => trace.locations.push(Location {
                    address: word & !INTERRUPTED,
                    is_return: word & INTERRUPTED == 0,
                }),
            }
        }
        trace
    }
}
