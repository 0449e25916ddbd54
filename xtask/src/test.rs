//! `cargo xtask test`: the lints, every test on this kernel, and some again in guests.
//!
//! The end-to-end tests note in a journal which of them want other kernels and which were
//! skipped; see tracer/tests/e2e/harness/kernel.rs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xtask::workloads::{self, Compilers};

use crate::guest::{Guest, JOB_FOLDER, Kernel, Processor};
use crate::shell::{self, Run, repository};
use crate::{arm64, cargo, packages};

const JOURNAL_VARIABLE: &str = "SONDE_TEST_JOURNAL";
const GUEST_LIMIT: Duration = Duration::from_secs(20 * 60);
const ARM64_LIMIT: Duration = Duration::from_secs(90 * 60);
/// The report page's JavaScript. Its tools serve both the lints and the browser test.
const PAGE_FOLDER: &str = "report/src/profile/page";
/// The test runner's arguments for `--arm64`, unless it is given names.
const ARM64_TESTS: &str = "user_probes:: kernel_probes:: syscalls:: stacks:: frames_are_those_of \
                           --skip unprivileged::";

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests whose names contain one of these, and no lints
    filters: Vec<String>,
    /// The guests to test in [default: all]
    #[arg(long, value_delimiter = ',')]
    kernels: Vec<Kernel>,
    /// Test on this kernel only
    #[arg(long, conflicts_with = "kernels")]
    no_guests: bool,
    /// Build for arm64, and run the end-to-end tests in an arm64 guest [default kernel: 6.12]
    #[arg(long, conflicts_with = "no_guests")]
    arm64: bool,
}

impl Options {
    fn kernels(&self) -> &[Kernel] {
        match &self.kernels[..] {
            [] if self.arm64 => &[Kernel::Linux6_12],
            [] if !self.no_guests => Kernel::value_variants(),
            chosen => chosen,
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    packages::install(packages::BUILD)?;
    packages::install(packages::TEST)?;
    if options.arm64 {
        return on_arm64(options);
    }
    npm(&["ci", "--no-audit", "--no-fund", "--prefer-offline"])?;
    let summary = Summary::default();
    if options.filters.is_empty() {
        lint(&summary);
    }

    let e2e = cargo::executable(&["test", "--workspace", "--no-run"], "e2e")?;
    // Before any test runs as root, so that the build folder stays the user's.
    Command::new(&e2e).arg("every_workload_compiles").run()?;

    let scratch = tempfile::tempdir()?;
    let journal = scratch.path().join("journal");
    summary.step("this kernel", || test_here(&options.filters, &journal));
    let portable = summary.read_journal("this kernel", &journal);

    if !portable.is_empty() {
        let prepared = options.kernels().iter().map(|&kernel| {
            let guest = Guest::prepare(kernel, Processor::X86_64)?;
            Ok((kernel.to_string(), guest))
        });
        // An emulator keeps one core busy.
        in_parallel(prepared.collect::<Result<_>>()?, |(name, guest)| {
            let selection = format!("--exact {}", shell::join(&portable));
            summary.step(&name, || test_in(&guest, &e2e, &selection, GUEST_LIMIT));
            summary.read_journal(&name, &guest.job_file("journal"));
        });
    }
    summary.finish(1 + options.kernels().len())
}

fn on_arm64(options: &Options) -> Result<()> {
    packages::install(packages::ARM64_TEST)?;
    let mut build = arm64::cargo(&["test", "--test", "e2e", "--no-run"])?;
    let e2e = cargo::built_by(&mut build, "e2e")?;
    let summary = Summary::default();
    // The guest has no compiler.
    summary.step("workloads", || {
        let scratch = arm64::build_folder().join(arm64::TARGET).join("tmp");
        let compilers = Compilers::Arm64(arm64::rustc()?);
        let builds = workloads::all()?;
        let outcomes = builds
            .iter()
            .map(|build| build.compiled(&scratch, &compilers));
        let errors: Vec<_> = outcomes
            .filter_map(|it| Some(it.err()?.to_string()))
            .collect();
        ensure!(errors.is_empty(), errors.join("\n"));
        Ok(())
    });
    let selection = match &options.filters[..] {
        [] => ARM64_TESTS.into(),
        chosen => shell::join(chosen),
    };
    for &kernel in options.kernels() {
        let guest = Guest::prepare(kernel, Processor::Arm64)?;
        summary.step(&guest.name(), || {
            test_in(&guest, &e2e, &selection, ARM64_LIMIT)
        });
        summary.read_journal(&guest.name(), &guest.job_file("journal"));
    }
    summary.finish(options.kernels().len())
}

/// The tests of language runtimes, on every version whose name contains one of `names`, or on all.
pub fn runtimes(names: &[String]) -> Result<()> {
    packages::install(packages::BUILD)?;
    packages::install(packages::TEST)?;
    let e2e = cargo::executable(&["test", "--test", "e2e", "--no-run"], "e2e")?;
    let mut test = shell::as_root("env");
    test.arg(format!("{}={}", xtask::runtimes::CHOICE, names.join(",")));
    test.arg(e2e).arg("languages::");
    test.current_dir(repository().join("tracer")).run()
}

fn lint(summary: &Summary) {
    summary.step("rustfmt", || {
        cargo::command(&["fmt", "--all", "--check"]).run()
    });
    summary.step("clippy", || {
        cargo::command(&["clippy", "--workspace", "--all-targets"])
            .args(["--", "--deny=warnings"])
            .run()
    });
    summary.step("JavaScript", || npm(&["run", "check"]));
}

fn npm(args: &[&str]) -> Result<()> {
    Command::new("npm")
        .args(args)
        .current_dir(repository().join(PAGE_FOLDER))
        .run()
}

fn test_here(filters: &[String], journal: &Path) -> Result<()> {
    let mut test = cargo::command(&["test", "--workspace", "--no-fail-fast"]);
    if !shell::is_root() {
        let runner = serde_json::to_string(&shell::root_launcher())?;
        test.arg(format!("--config=target.'cfg(unix)'.runner={runner}"));
    }
    test.args(["--", "--quiet"]).args(filters);
    test.env(JOURNAL_VARIABLE, journal).run()
}

/// `selection` is arguments for the test runner, as a shell takes them.
fn test_in(guest: &Guest, e2e: &Path, selection: &str, limit: Duration) -> Result<()> {
    let name = guest.name();
    // One at a time, since a test that needs a guest may trace or change the whole system.
    let command = format!(
        "cd {} && {JOURNAL_VARIABLE}={JOB_FOLDER}/journal {} --test-threads=1 {selection} 2>&1",
        shell::join([repository().join("tracer").to_string_lossy()]),
        shell::join([e2e.to_string_lossy()]),
    );
    let mut output = Vec::new();
    let status = guest.run(&command, limit, &mut output);
    eprintln!("== from {name}{}", String::from_utf8_lossy(&output));
    ensure!(status? == 0, "tests failed in the {name} guest");
    Ok(())
}

fn in_parallel<T: Send>(jobs: Vec<T>, work: impl Fn(T) + Sync) {
    let jobs = Mutex::new(jobs.into_iter());
    let next = || jobs.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| std::iter::from_fn(next).for_each(&work));
        }
    });
}

/// What passed, failed and was skipped. A failed step does not stop the later ones.
#[derive(Default)]
struct Summary {
    steps: Mutex<Vec<(String, bool, Duration)>>,
    /// For each test, the kernels that skipped it, each with its reason.
    skips: Mutex<BTreeMap<String, Vec<String>>>,
}

impl Summary {
    fn step(&self, name: &str, work: impl FnOnce() -> Result<()>) {
        eprintln!("== {name}");
        let start = Instant::now();
        let outcome = work().inspect_err(|error| eprintln!("xtask: {error:#}"));
        let step = (name.to_owned(), outcome.is_ok(), start.elapsed());
        self.steps.lock().unwrap().push(step);
    }

    /// Notes the skips, and returns the tests that asked to run on every kernel.
    fn read_journal(&self, kernel: &str, journal: &Path) -> BTreeSet<String> {
        let mut portable = BTreeSet::new();
        for line in fs::read_to_string(journal).unwrap_or_default().lines() {
            match line.split('\t').collect::<Vec<_>>()[..] {
                ["skipped", test, reason] => {
                    let mut skips = self.skips.lock().unwrap();
                    let places = skips.entry(test.to_owned()).or_default();
                    places.push(format!("{kernel} ({reason})"));
                }
                [_, test, _] => drop(portable.insert(test.to_owned())),
                _ => {}
            }
        }
        portable
    }

    fn finish(self, kernels: usize) -> Result<()> {
        println!();
        for (test, places) in self.skips.into_inner()? {
            let reach = if places.len() == kernels {
                "NEVER RAN"
            } else {
                "skipped"
            };
            println!("{reach:<9} {test}: {}", places.join(", "));
        }
        let steps = self.steps.into_inner()?;
        for (name, passed, took) in &steps {
            let verdict = if *passed { "passed" } else { "FAILED" };
            println!("{verdict:<9} {name}, in {} s", took.as_secs());
        }
        ensure!(steps.iter().all(|(_, passed, _)| *passed), "a step failed");
        Ok(())
    }
}
