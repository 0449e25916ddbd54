//! The engine that runs a script in the kernel.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use sonde_dsl::engine::{Engine, EngineError, Fault, Fired, Result, Row};
use sonde_dsl::ir::{AfterRead, EventId, MapId, ProbeId, Program};
use sonde_dsl::record::Record;
use sonde_dsl::source::Sources;

use crate::attach::{Attacher, Plan};
use crate::codegen::{Emitter, Parts, START_TIME};
use crate::events::{EventReader, Events};
use crate::faults::Faults;
use crate::fired::{self, FiredProbe};
use crate::gate;
use crate::load::Loaded;
use crate::maps::{MapReader, Maps};
use crate::object::{FunctionRef, Lines, Object};
use crate::stack::{StackReader, Stacks};

/// What the command line adds to a script.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The process that `-p` names.
    pub pid: Option<u32>,
    /// The process that `-c` started.
    pub child: Option<u32>,
    /// With neither of those: the process that probes in user code are for. Others are for all.
    pub user_process: Option<u32>,
    /// Put the verifier's log in the error when it refuses a program.
    pub verbose: bool,
    /// Maps that the tracer clears by itself while probes run, with no `clear()` in the script.
    pub drained_maps: Vec<MapId>,
    /// Learns the address spaces that user stacks and symbols refer to, for whoever names them.
    pub processes: sonde_stacks::Processes,
    /// The processes that the user named, even where the script does the filtering. With none, any
    /// process may come to be named, and all are read ahead of need.
    pub targets: Vec<u32>,
}

/// A script as BPF code. Making one needs no privileges.
pub struct Compiled {
    object: Object,
    maps: Maps,
    events: Events,
    faults: Faults,
    stacks: Stacks,
    fired: Vec<FiredProbe<FunctionRef>>,
    plan: Plan,
    shown_log: Option<usize>,
}

impl Compiled {
    /// `sources` gives each instruction its line of the script.
    pub fn new(program: &Program, sources: &Sources, options: &Options) -> Result<Self> {
        let compiled = Self::generate(program, sources, options, false)?;
        match compiled.object.fits_stack() {
            true => Ok(compiled),
            false => Self::generate(program, sources, options, true),
        }
    }

    fn generate(
        program: &Program,
        sources: &Sources,
        options: &Options,
        save_stack: bool,
    ) -> Result<Self> {
        let mut object = Object::default();
        object.license.clone_from(&program.config.license);
        object.lines = Lines::new(program, sources);
        let maps = Maps::plan(program, options, &mut object)?;
        let events = Events::plan(program, &maps, &mut object);
        let stacks = Stacks::plan(program, options, &mut object);
        let faults = Faults::default();

        let parts = Parts {
            program,
            options,
            maps: &maps,
            events: &events,
            faults: &faults,
            stacks: &stacks,
        };
        let mut cx = Emitter::new(object, parts, save_stack);
        let fired = fired::compile(&mut cx);
        let plan = Plan::compile(&mut cx)?;
        let object = cx.finish()?;
        let shown_log = options.verbose.then_some(program.config.log_size as usize);
        Ok(Self {
            object,
            maps,
            events,
            faults,
            stacks,
            fired,
            plan,
            shown_log,
        })
    }

    /// The instructions, as text.
    pub fn listing(&self) -> String {
        self.object.to_string()
    }

    /// An ELF object that other loaders take. Its probes run as soon as they are attached.
    pub fn to_elf(&self) -> Result<Vec<u8>> {
        self.object.to_elf(gate::when_open(&self.object).as_slice())
    }

    /// Creates the maps and loads the programs. Nothing is attached yet.
    pub fn load(self) -> Result<KernelEngine> {
        let loaded = Arc::new(Loaded::new(self.object, self.shown_log)?);
        let fired = self.fired.into_iter().map(|probe| probe.load(&loaded));
        let maps = MapReader::open(self.maps, &loaded);
        let engine = KernelEngine {
            fired: fired.collect::<Result<_>>()?,
            attacher: Attacher::load(self.plan, &loaded)?,
            events: EventReader::open(self.events, &loaded, maps.listener())?,
            maps,
            stacks: self.stacks.open(&loaded)?,
            faults: self.faults,
            loaded,
        };
        if let Some(start_time) = engine.loaded.object.find_global(START_TIME) {
            let now = clock_gettime(ClockId::Boottime);
            let nanoseconds = now.tv_sec * 1_000_000_000 + now.tv_nsec;
            engine.loaded.words(start_time)[0].store(nanoseconds as u64, Relaxed);
        }
        Ok(engine)
    }
}

/// A script that the kernel has accepted. Dropping it detaches every probe.
pub struct KernelEngine {
    attacher: Attacher,
    fired: Vec<FiredProbe<OwnedFd>>,
    maps: Arc<MapReader>,
    events: EventReader,
    stacks: StackReader,
    faults: Faults,
    loaded: Arc<Loaded>,
}

impl Engine for KernelEngine {
    fn fire(&mut self, probe: ProbeId, repeat: u32) -> Result<Fired> {
        self.maps.prepare(probe)?;
        let index = self.fired.binary_search_by_key(&probe, |fired| fired.probe);
        self.events.while_firing(|| match index {
            Ok(index) => self.fired[index].fire(repeat),
            Err(_) => self.attacher.iterate(probe),
        })
    }

    fn attach(&mut self) -> Result<Vec<EngineError>> {
        let warnings = self.attacher.attach()?;
        gate::open(&self.loaded);
        Ok(warnings)
    }

    fn detach(&mut self) {
        gate::close(&self.loaded);
        self.attacher.detach();
        self.events.flush();
    }

    fn unwatch(&mut self, address: u64) {
        self.attacher.unwatch(address);
    }

    fn wait(&mut self, others: &[BorrowedFd<'_>], timeout: Duration) -> Result<()> {
        self.events.wait(others, timeout)
    }

    fn next_event(&mut self) -> Option<(EventId, Record<'_>)> {
        self.events.next_event(&mut self.stacks)
    }

    fn catch_up(&mut self) {
        self.events.catch_up();
    }

    fn read_map(&mut self, map: MapId, after: AfterRead) -> Result<Vec<Row>> {
        self.events.catch_up();
        self.maps.read(map, after, &mut self.stacks)
    }

    fn supply(&mut self, map: MapId, key: u64, value: Record<'_>) -> Result<()> {
        self.maps.supply(map, key, value)
    }

    fn forget_unused(&mut self) -> Result<()> {
        if self.stacks.is_worth_sweeping() && !self.events.may_hold_stacks() {
            for map in self.maps.with_stacks() {
                self.maps.read(map, AfterRead::Keep, &mut self.stacks)?;
            }
            self.stacks.sweep();
        }
        Ok(())
    }

    fn take_warnings(&mut self) -> Vec<EngineError> {
        self.attacher.follow_cpus()
    }

    fn faults(&mut self) -> Vec<Fault> {
        let mut faults = self.faults.read(&self.loaded);
        faults.extend(self.attacher.missed());
        faults
    }
}
