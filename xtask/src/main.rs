//! Set-up, tests, guests and benchmarks for sonde.

mod apt;
mod arm64;
mod bench;
mod cargo;
mod dist;
mod fuzz;
mod guest;
mod layouts;
mod packages;
mod startup_order;
mod test;

use std::os::unix::process::CommandExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use xtask::shell;

use guest::{Guest, Kernel, Processor};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build sonde and run it as root
    Run {
        /// sonde's arguments, after `--`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Build sonde for arm64, and print its path
    Arm64 {
        /// Cargo's arguments, such as `--release`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Run the lints, then the tests on this kernel and in guests
    Test(test::Options),
    /// Run the parsers under a coverage-guided fuzzer
    Fuzz(fuzz::Options),
    /// Measure sonde beside its peers
    Bench(bench::Options),
    /// Make the packages in target/dist, and check them
    Dist(dist::Options),
    /// Test the frames of every version of every language runtime
    Runtimes {
        /// Only those whose names contain one of these, such as `ruby` or `python-3.13t`
        names: Vec<String>,
    },
    /// Write the tables of the interpreters' layouts
    Layouts,
    /// Write the list of functions that the linker keeps together
    StartupOrder(startup_order::Options),
    /// Run a shell command as root on another kernel, in QEMU
    Guest {
        /// Give up after this many seconds
        #[arg(long, value_name = "SECONDS", default_value_t = 600)]
        timeout: u64,
        /// An arm64 guest, with Debian's programs for it in /usr
        #[arg(long)]
        arm64: bool,
        kernel: Kernel,
        /// One word is a shell command; several are a program and its arguments
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
}

fn main() -> ExitCode {
    perform(Task::parse()).unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::FAILURE
    })
}

fn perform(task: Task) -> Result<ExitCode> {
    match task {
        Task::Run { args } => {
            let sonde = cargo::build_release()?;
            Err(shell::as_root(sonde).args(args).exec().into())
        }
        Task::Arm64 { args } => {
            let mut build = vec!["build"];
            build.extend(args.iter().map(String::as_str));
            let sonde = cargo::built_by(&mut arm64::cargo(&build)?, "sonde")?;
            println!("{}", sonde.display());
            Ok(ExitCode::SUCCESS)
        }
        Task::Test(options) => test::run(&options).map(|()| ExitCode::SUCCESS),
        Task::Fuzz(options) => fuzz::run(&options).map(|()| ExitCode::SUCCESS),
        Task::Bench(options) => bench::run(&options),
        Task::Dist(options) => dist::run(&options).map(|()| ExitCode::SUCCESS),
        Task::Runtimes { names } => test::runtimes(&names).map(|()| ExitCode::SUCCESS),
        Task::Layouts => layouts::run().map(|()| ExitCode::SUCCESS),
        Task::StartupOrder(options) => startup_order::run(&options).map(|()| ExitCode::SUCCESS),
        Task::Guest {
            timeout,
            arm64,
            kernel,
            command,
        } => {
            let command = match &command[..] {
                [script] => script.clone(),
                words => shell::join(words),
            };
            let limit = Duration::from_secs(timeout);
            let guest = Guest::prepare(kernel, Processor::arm64_if(arm64))?;
            Ok(guest.run(&command, limit, &mut std::io::stdout())?.into())
        }
    }
}
