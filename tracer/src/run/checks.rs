//! `--test` and `--bench`.

use std::time::Duration;

use anyhow::Result;
use sonde_dsl::engine::{EngineError, Fired};
use sonde_dsl::ir::{ProbeId, Program};
use sonde_dsl::probe::{ProbeKind, Target};
use sonde_report::script::{BenchResult, TestResult};

use super::session::{Session, probes_of};

/// A benchmark is repeated until its runs take this long together.
const ENOUGH: Duration = Duration::from_millis(10);
/// The kernel reports an average in whole nanoseconds, which can be zero.
const MOST_ITERATIONS: u32 = 1 << 26;

struct Outcome {
    fired: Fired,
    /// It neither called `errorf` nor exited with a status other than 0.
    is_clean: bool,
    output: Vec<u8>,
}

fn named(program: &Program, kind: ProbeKind) -> Result<Vec<(ProbeId, &str)>> {
    let names = |id: ProbeId| {
        (program.probes[id.index()].points.iter()).map(move |point| match &point.target {
            Target::Named(name) => (id, name.as_str()),
            _ => (id, point.name.as_str()),
        })
    };
    let found: Vec<_> = probes_of(program, kind).flat_map(names).collect();
    if found.is_empty() {
        return Err(
            EngineError::new(format!("The script has no {} probes.", kind.type_name())).into(),
        );
    }
    Ok(found)
}

impl Session<'_> {
    /// Returns whether every test passed.
    pub(super) fn run_tests(&mut self) -> Result<bool> {
        let tests = named(self.program, ProbeKind::Test)?;
        self.printer.tests_begin(tests.len());
        let mut failed = Vec::new();
        for &(probe, name) in &tests {
            let Outcome {
                fired,
                is_clean,
                output,
            } = self.check(probe, 1)?;
            let passed = is_clean && fired.result == 0;
            failed.extend((!passed).then_some(name));
            self.printer.test_result(&TestResult {
                name,
                passed,
                duration: fired.elapsed,
                output,
            });
            self.flush()?;
        }
        self.printer.tests_end(tests.len(), &failed);
        Ok(failed.is_empty())
    }

    /// Returns whether no benchmark failed. One that returns other than 0 is skipped.
    pub(super) fn run_benches(&mut self) -> Result<bool> {
        let benches = named(self.program, ProbeKind::Bench)?;
        let names: Vec<_> = benches.iter().map(|&(_, name)| name).collect();
        self.printer.benches_begin(&names);
        let mut all_passed = true;
        for (probe, name) in benches {
            let mut iterations = 1;
            while !self.signals.stop_is_requested() {
                let Outcome {
                    fired, is_clean, ..
                } = self.check(probe, iterations)?;
                if !is_clean {
                    self.complain(&format!("Benchmark '{name}' failed."));
                    all_passed = false;
                } else if fired.result != 0 {
                } else if fired.elapsed < ENOUGH && iterations < MOST_ITERATIONS {
                    iterations *= if fired.elapsed < ENOUGH / 20 { 10 } else { 2 };
                    continue;
                } else {
                    let average = fired.elapsed / iterations;
                    (self.printer).bench_result(
                        &names,
                        BenchResult {
                            name,
                            average,
                            iterations,
                        },
                    );
                }
                break;
            }
            self.flush()?;
        }
        Ok(all_passed)
    }

    /// Runs a probe with its output held back.
    fn check(&mut self, probe: ProbeId, repeat: u32) -> Result<Outcome> {
        self.errors = 0;
        let fired = self.engine.fire(probe, repeat)?;
        self.printer.start_capture();
        let drained = self.drain();
        self.report_new_faults();
        let output = self.printer.end_capture();
        let is_clean = self.exit.take().unwrap_or(0) == 0 && self.errors == 0;
        drained.map(|()| Outcome {
            fired,
            is_clean,
            output,
        })
    }
}
