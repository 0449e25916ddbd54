//! The engine that runs a script in the kernel.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use sonde_dsl::engine::{Engine, EngineError, Fault, Fired, Result, Row};
use sonde_dsl::ir::{AfterRead, EventId, MapId, ProbeId, Program};
use sonde_dsl::record::Record;
use sonde_dsl::source::Sources;

/// What the command line adds to a script.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The process that `-p` names.
    pub pid: Option<u32>,
    /// The process that `-c` started.
    pub child: Option<u32>,
    /// Put the verifier's log in the error when it refuses a program.
    pub verbose: bool,
}

/// A script as BPF code. Making one needs no privileges.
pub struct Compiled {}

#[allow(unused_variables)]
impl Compiled {
    /// `sources` gives each instruction its line of the script.
    pub fn new(program: &Program, sources: &Sources, options: &Options) -> Result<Self> {
        todo!()
    }

    /// The instructions, as text.
    pub fn listing(&self) -> String {
        todo!()
    }

    /// An ELF object that other loaders take.
    pub fn to_elf(&self) -> Result<Vec<u8>> {
        todo!()
    }

    /// Creates the maps and loads the programs. Nothing is attached yet.
    pub fn load(self) -> Result<KernelEngine> {
        todo!()
    }
}

pub struct KernelEngine {}

#[allow(unused_variables)]
impl Engine for KernelEngine {
    fn fire(&mut self, probe: ProbeId, repeat: u32) -> Result<Fired> {
        todo!()
    }
    fn attach(&mut self) -> Result<Vec<EngineError>> {
        todo!()
    }
    fn detach(&mut self) {
        todo!()
    }
    fn unwatch(&mut self, address: u64) {
        todo!()
    }
    fn wait(&mut self, others: &[BorrowedFd<'_>], timeout: Duration) -> Result<()> {
        todo!()
    }
    fn next_event(&mut self) -> Option<(EventId, Record<'_>)> {
        todo!()
    }
    fn read_map(&mut self, map: MapId, after: AfterRead) -> Result<Vec<Row>> {
        todo!()
    }
    fn faults(&mut self) -> Vec<Fault> {
        todo!()
    }
}
