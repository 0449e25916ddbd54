//! What a probe can learn about its event, and do to the machine.

use foldhash::HashMap;

use crate::ir::{EventField, Input, Space};

/// The negative errno of an effect that a world does not have.
const UNSUPPORTED: i64 = -95;

/// The defaults describe an event about which nothing is known.
pub trait World {
    fn input(&mut self, _input: Input) -> u64 {
        0
    }

    /// Fills the start of `into` from traced memory, and gives how many bytes could be read.
    fn read(&mut self, _space: Space, _address: u64, _into: &mut [u8]) -> usize {
        0
    }

    /// The name of the current thread, or of the process `pid`.
    fn comm(&mut self, _pid: Option<u64>) -> &[u8] {
        &[]
    }

    /// The current thread's frames, innermost first.
    fn stack(&mut self, _user: bool) -> Option<&[u64]> {
        None
    }

    /// The text of a field of an event that describes itself.
    fn field(&mut self, _field: EventField) -> &[u8] {
        &[]
    }

    /// Gives 0 or a negative errno.
    fn act(&mut self, _effect: Effect<'_>) -> i64 {
        UNSUPPORTED
    }

    fn socket_cookie(&mut self, _socket: u64) -> u64 {
        0
    }
}

/// Something that a probe does outside its maps and events.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Effect<'a> {
    Signal { signal: u64, thread_only: bool },
    WriteUser { address: u64, bytes: &'a [u8] },
    Override(u64),
    /// `arguments` is a [`crate::record::Record`].
    DebugPrint { format: &'a [u8], arguments: &'a [u8] },
}

/// A world with no machine behind it: it holds what was put in it.
#[derive(Debug, Clone, Default)]
pub struct Simulation {
    /// Any other input is 0.
    pub inputs: HashMap<Input, u64>,
    /// Each region's address and contents. All address spaces see the same regions.
    pub memory: Vec<(u64, Vec<u8>)>,
    pub comm: Vec<u8>,
    pub kernel_stack: Vec<u64>,
    pub user_stack: Vec<u64>,
}

impl World for Simulation {
    fn input(&mut self, input: Input) -> u64 {
        self.inputs.get(&input).copied().unwrap_or(0)
    }

    fn read(&mut self, _space: Space, address: u64, into: &mut [u8]) -> usize {
        let mut regions = self.memory.iter();
        let found = regions.find_map(|(start, bytes)| {
            let rest = bytes.get(address.checked_sub(*start)? as usize..)?;
            (!rest.is_empty()).then_some(rest)
        });
        super::bytes::copy_prefix(found.unwrap_or_default(), into)
    }

    fn comm(&mut self, pid: Option<u64>) -> &[u8] {
        match pid {
            Some(pid) if pid != self.input(Input::Pid) => &[],
            _ => &self.comm,
        }
    }

    fn stack(&mut self, user: bool) -> Option<&[u64]> {
        Some(match user {
            true => &self.user_stack,
            false => &self.kernel_stack,
        })
    }
}
