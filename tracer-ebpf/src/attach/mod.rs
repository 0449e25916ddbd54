//! Chooses the programs that run a script's probes, and attaches them.
//!
//! Only descriptors keep anything attached, so nothing outlives the process, however it ends.

mod batch;
mod calls;
pub mod event;
mod explain;
mod limits;
mod link;
mod needs;
mod pinned;
pub mod plan;
mod release;
mod returns;
pub mod source;
mod ticker;
mod unit;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit, setrlimit};
use sonde_dsl::config::Leniency;
use sonde_dsl::engine::{EngineError, Fault, Fired, Result};
use sonde_dsl::ir::{Cause, ProbeId};
use sonde_procfs::CpuWatch;

pub use plan::Plan;

pub(crate) use self::explain::perf_refusal;
use self::plan::Role;
use self::source::Source;
use self::ticker::Ticker;
use self::unit::LoadedUnit;
use crate::load::{Loaded, parallel};
use crate::syscalls::Deferral;

pub struct Attacher {
    units: Vec<LoadedUnit>,
    loaded: Arc<Loaded>,
    deferral: Option<Deferral>,
    missing_probes: Leniency,
    ticker: Option<Ticker>,
    /// While there are events on certain CPUs.
    cpus: Option<CpuWatch>,
}

impl Attacher {
    /// Loads the programs, so that a refusal comes before `begin` runs.
    pub fn load(plan: Plan, loaded: &Arc<Loaded>) -> Result<Self> {
        if !plan.units.is_empty() {
            // A probe takes a descriptor, or one for each CPU or thread.
            let mut limit = getrlimit(Resource::Nofile);
            limit.current = limit.maximum;
            let _ = setrlimit(Resource::Nofile, limit);
            parallel::make_room_for_descriptors();
        }
        let load = |unit: plan::Unit| match unit.events[0].source {
            source::Source::Uprobe(_) => LoadedUnit::load(unit, loaded, plan.user_process),
            _ => LoadedUnit::load(unit, loaded, plan.process),
        };
        let size = |unit: &plan::Unit| loaded.object.length(unit.entry);
        let units = parallel::map(plan.units, size, load).into_iter();
        Ok(Self {
            units: units.collect::<Result<_>>()?,
            loaded: loaded.clone(),
            deferral: plan.deferral,
            missing_probes: plan.missing_probes,
            ticker: None,
            cpus: None,
        })
    }

    /// The engine lets the bodies run after this returns.
    pub fn attach(&mut self) -> Result<Vec<EngineError>> {
        let fatal = self.missing_probes == Leniency::Error;
        let mut warnings = Vec::new();
        self.cpus = self
            .units
            .iter()
            .any(LoadedUnit::is_on_cpus)
            .then(CpuWatch::start);
        for unit in &mut self.units {
            let failures = unit.attach(&self.loaded, fatal)?;
            if let (Role::ReplayAtExec, [], Some(deferral)) =
                (unit.role, &failures[..], &self.deferral)
            {
                self.loaded.words(deferral.sees_exec)[0].store(1, Ordering::Relaxed);
            }
            if matches!(unit.role, Role::Probes | Role::Replay) {
                warnings.extend(failures);
            }
            if fatal && !warnings.is_empty() {
                return Err(warnings.remove(0));
            }
        }
        let timed = self.units.iter().flat_map(|unit| {
            unit.programs()
                .filter_map(|(source, program)| match source {
                    Source::Ticker { period } => {
                        Some((program.clone(), Duration::from_nanos(*period)))
                    }
                    _ => None,
                })
        });
        let timed: Vec<_> = timed.collect();
        if !timed.is_empty() {
            let failed = |error| {
                EngineError::new(format!(
                    "cannot start a thread for interval probes: {error}"
                ))
            };
            self.ticker = Some(Ticker::start(timed).map_err(failed)?);
        }
        if self.missing_probes == Leniency::Ignore {
            warnings.clear();
        }
        Ok(warnings)
    }

    /// Moves timers and counters to the CPUs that are online. Returns what the user should hear.
    pub fn follow_cpus(&mut self) -> Vec<EngineError> {
        let Some(new) = self.cpus.as_mut().and_then(CpuWatch::change) else {
            return Vec::new();
        };
        let units = self.units.iter_mut().filter(|unit| unit.is_on_cpus());
        let failures = units.flat_map(|unit| unit.reattach(&self.loaded));
        let tell = |cpu| {
            let gap = "up to a second of its samples is missing";
            EngineError::new(format!("CPU {cpu} has come online, and {gap}"))
        };
        failures.chain(new.iter().map(tell)).collect()
    }

    /// The engine has already stopped new runs of the bodies.
    pub fn detach(&mut self) {
        self.cpus = None;
        if let Some(ticker) = self.ticker.take() {
            ticker.stop();
        }
        release::close(self.units.iter_mut().flat_map(LoadedUnit::detach).collect());
    }

    pub fn unwatch(&mut self, address: u64) {
        self.units.iter_mut().for_each(|unit| unit.unwatch(address));
    }

    /// Runs or pins an iterator.
    pub fn iterate(&mut self, probe: ProbeId) -> Result<Fired> {
        let start = Instant::now();
        for unit in self.units.iter().filter(|unit| unit.probe == probe) {
            unit.iterate()?;
        }
        Ok(Fired {
            result: 0,
            elapsed: start.elapsed(),
        })
    }

    /// The events for which the kernel did not run a probe.
    pub fn missed(&self) -> Vec<Fault> {
        let counted = self.units.iter().filter(|unit| unit.role != Role::Pager);
        let counts = counted.map(|unit| (unit.site, unit.missed()));
        let faults = plan::gather(counts)
            .into_iter()
            .map(|(site, counts)| Fault {
                site,
                cause: Cause::ProbeMissed,
                count: counts.iter().sum(),
            });
        let mut faults: Vec<_> = faults.collect();
        // Probes that still wait for their syscall's exit will not run now.
        let replay = self
            .units
            .iter()
            .find(|unit| unit.role == Role::Replay && unit.is_detached());
        if let Some((unit, deferral)) = replay.zip(self.deferral.as_ref()) {
            let waiting = self.loaded.words(deferral.waiting)[0].load(Ordering::Relaxed);
            let fault = faults.iter_mut().find(|fault| fault.site == unit.site);
            fault.into_iter().for_each(|fault| fault.count += waiting);
        }
        faults.retain(|fault| fault.count != 0);
        faults
    }
}

impl Drop for Attacher {
    fn drop(&mut self) {
        self.detach();
    }
}
