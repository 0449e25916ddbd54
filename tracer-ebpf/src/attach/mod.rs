//! Chooses the programs that run a script's probes, and attaches them.
#![allow(unused_variables)]

use std::sync::Arc;

use sonde_dsl::engine::{EngineError, Fault, Fired, Result};
use sonde_dsl::ir::ProbeId;

use crate::codegen::Emitter;
use crate::load::Loaded;

/// The programs for every probe but `begin`, `end`, `self`, `test` and `bench`.
pub struct Plan;

impl Plan {
    /// Writes them, with [`Emitter::program`] and [`Emitter::body`].
    pub fn compile(cx: &mut Emitter<'_>) -> Result<Self> {
        Ok(Self)
    }
}

pub struct Attacher;

impl Attacher {
    /// Loads the programs, so that a refusal comes before `begin` runs.
    pub fn load(plan: Plan, loaded: &Arc<Loaded>) -> Result<Self> {
        Ok(Self)
    }

    /// The engine lets the bodies run after this returns.
    pub fn attach(&mut self) -> Result<Vec<EngineError>> {
        Ok(Vec::new())
    }

    /// The engine has already stopped new runs of the bodies.
    pub fn detach(&mut self) {}

    pub fn unwatch(&mut self, address: u64) {}

    /// Runs or pins an iterator.
    pub fn iterate(&mut self, probe: ProbeId) -> Result<Fired> {
        todo!()
    }

    /// The events for which the kernel did not run a probe.
    pub fn missed(&self) -> Vec<Fault> {
        Vec::new()
    }
}
