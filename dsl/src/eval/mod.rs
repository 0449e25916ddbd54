//! The evaluator: an [`Engine`] that interprets the IR, and so defines what the IR means.
//!
//! It attaches to nothing. Whoever has events calls [`Evaluator::run`] for each, with a [`World`]
//! that answers questions about it. Once its buffers have grown, a run allocates only to add a
//! key to a map or to list a map's keys.

pub(crate) mod bytes;
mod frame;
mod maps;
mod output;
mod run;
mod world;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use world::{Effect, Simulation, World};

use crate::engine::{Engine, EngineError, Fault, Fired, Result, Row};
use crate::ir::{AfterRead, EventId, MapId, ProbeId, Program};
use crate::record::Record;

/// A program and its maps. `W` is what the probes see when [`Engine::fire`] runs them.
#[derive(Debug)]
pub struct Evaluator<W = Simulation> {
    program: Arc<Program>,
    state: run::State,
    pub world: W,
}

impl Evaluator {
    /// With no machine behind it.
    pub fn new(program: impl Into<Arc<Program>>) -> Self {
        Self::in_world(program, Simulation::default())
    }
}

impl<W> Evaluator<W> {
    pub fn in_world(program: impl Into<Arc<Program>>, world: W) -> Self {
        let program = program.into();
        Self {
            state: run::State::new(&program),
            program,
            world,
        }
    }

    pub fn program(&self) -> &Arc<Program> {
        &self.program
    }

    /// Whether [`Engine::next_event`] has one.
    #[inline]
    pub fn has_events(&self) -> bool {
        !self.state.events.is_empty()
    }

    /// Runs a probe of any kind for one event, and gives what it returned.
    pub fn run(&mut self, probe: ProbeId, event: &mut impl World) -> u64 {
        self.state.run(&self.program, probe, event)
    }
}

impl<W: World> Engine for Evaluator<W> {
    fn fire(&mut self, probe: ProbeId, repeat: u32) -> Result<Fired> {
        let start = Instant::now();
        let mut result = 0;
        for _ in 0..repeat {
            result = self.state.run(&self.program, probe, &mut self.world);
        }
        let elapsed = start.elapsed();
        Ok(Fired { result, elapsed })
    }

    fn attach(&mut self) -> Result<Vec<EngineError>> {
        Ok(Vec::new())
    }

    fn detach(&mut self) {}

    fn unwatch(&mut self, _address: u64) {}

    /// Events come only from calls to this evaluator, so there is nothing to wait for.
    fn wait(&mut self, _others: &[BorrowedFd<'_>], _timeout: Duration) -> Result<()> {
        Ok(())
    }

    fn next_event(&mut self) -> Option<(EventId, Record<'_>)> {
        self.state.events.pop()
    }

    fn read_map(&mut self, map: MapId, after: AfterRead) -> Result<Vec<Row>> {
        Ok(self.state.maps[map.index()].rows(after))
    }

    fn supply(&mut self, map: MapId, key: u64, value: Record<'_>) -> Result<()> {
        let set = |entry: &mut maps::Value| entry.leaves().map(|own| *own = value.0.into());
        self.state.maps[map.index()].update(&key.to_ne_bytes(), set);
        Ok(())
    }

    fn faults(&mut self) -> Vec<Fault> {
        self.state.faults.totals()
    }
}
