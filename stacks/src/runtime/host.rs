//! Finding the program or library that holds a runtime, and reading the process that runs it.

use std::io;
use std::sync::Arc;

use crate::module::Module;
use crate::process::{Processes, SpaceId};
use crate::unwind::{Memory, ProcessMemory};

/// What marks a file as holding a runtime.
#[derive(Debug, Clone, Copy)]
pub struct Signature {
    /// A symbol that it exports, even when stripped. This alone decides.
    pub export: &'static str,
    /// Part of the usual name of its library. Only libraries so named are opened in order to look;
    /// the program itself, and any file that a stack has passed through, are open already.
    pub library: &'static str,
}

/// A runtime's file, as one process has it loaded.
#[derive(Debug, Clone)]
pub struct Host {
    pub(crate) module: Arc<Module>,
    /// What to add to an address as linked.
    pub bias: u64,
}

impl Host {
    /// Where a symbol is in the process. One that is not exported takes a search of the whole table.
    pub fn symbol(&self, name: &str) -> Option<u64> {
        Some(self.module.elf.symbol(name)?.start.wrapping_add(self.bias))
    }
}

/// A living process that hosts a runtime.
pub struct Target {
    pub space: SpaceId,
    pub host: Host,
    pub memory: ProcessMemory,
}

impl Target {
    /// `Ok(None)` if the process has no such runtime.
    pub fn open(
        processes: &Processes,
        space: SpaceId,
        signature: Signature,
    ) -> io::Result<Option<Self>> {
        let Some(host) = processes.tracker().host(space, signature) else {
            return Ok(None);
        };
        Ok(Some(Self {
            space,
            host,
            memory: ProcessMemory::open_or_empty(space.pid())?,
        }))
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.memory.read(address, bytes)
    }
}
