//! Creates an object's maps in the kernel and loads its programs.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;

use sonde_dsl::engine::Result;

use crate::object::{FunctionRef, Global, MapRef, MapSpec, Object, ProgramKind};

/// An object whose maps exist.
#[derive(Debug)]
pub struct Loaded {
    pub object: Object,
}

impl Loaded {
    pub fn map(&self, _map: MapRef) -> BorrowedFd<'_> {
        todo!()
    }

    /// The same memory that programs see.
    pub fn words(&self, _global: Global) -> &[AtomicU64] {
        todo!()
    }

    /// Creates one more map, such as an inner one.
    pub fn create_map(&self, _spec: &MapSpec) -> Result<OwnedFd> {
        todo!()
    }

    /// Loads a function from [`crate::codegen::Emitter::program`], with all that it calls. One
    /// function can be loaded many times, and from several threads.
    pub fn program(&self, _entry: FunctionRef, _kind: ProgramKind<'_>) -> Result<OwnedFd> {
        todo!()
    }
}
