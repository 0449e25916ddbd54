//! Events on their way to user space.
#![allow(unused_variables)]

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use sonde_dsl::engine::Result;
use sonde_dsl::ir::{EventId, Leaf, Program};
use sonde_dsl::record::Record;

use crate::codegen::Emitter;
use crate::load::Loaded;
use crate::object::Object;

pub struct Events;

impl Events {
    pub fn plan(program: &Program, object: &mut Object) -> Result<Self> {
        Ok(Self)
    }

    /// Compiles an `Emit`. For `Exit`, the caller has already stopped the other probes.
    pub fn compile(&self, cx: &mut Emitter<'_>, event: EventId, arguments: &[Leaf]) {}
}

pub struct EventReader;

impl EventReader {
    pub fn open(events: Events, loaded: &Arc<Loaded>) -> Result<Self> {
        Ok(Self)
    }

    pub fn wait(&mut self, others: &[BorrowedFd<'_>], timeout: Duration) -> Result<()> {
        todo!()
    }

    pub fn next_event(&mut self) -> Option<(EventId, Record<'_>)> {
        todo!()
    }
}
