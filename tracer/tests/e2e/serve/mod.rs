//! `sonde serve`, with real clients.

mod access;
mod dotnet;
mod metrics;
mod profiles;

use std::time::{Duration, Instant};

use crate::harness::*;

/// A probe on each call of the `keys` workload. `args.count` is the key, and `args.buf` spells it.
fn on_call(target: &Process) -> String {
    let pid = target.pid();
    format!("t:syscalls:sys_enter_pread64 /pid == {pid} && args.fd == 9999/")
}

pub struct Serving {
    pub process: Process,
    pub url: String,
}

fn serve<T: ToString>(args: impl IntoIterator<Item = T>) -> Serving {
    Serving::start(sonde(["serve", "--listen", "0"]).args(args))
}

impl Serving {
    pub fn start(command: Cmd) -> Self {
        let mut process = command.spawn();
        let url = |stderr: &str| Some(stderr.split_once("Serving ")?.1.split_once('\n')?.0.into());
        process.wait_until("the server", |_, stderr| url(stderr).is_some());
        let url = url(&process.stderr()).unwrap();
        Self { process, url }
    }

    pub fn get(&self, path: &str) -> Output {
        curl()
            .arg("--fail-with-body")
            .arg(format!("{}{path}", self.url))
            .run()
    }
}

pub fn curl() -> Cmd {
    program("curl").args(["--silent", "--show-error", "--noproxy", "*", "--globoff"])
}

#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(start.elapsed().as_secs() < 90, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// The value of a sample on a page of metrics.
#[track_caller]
pub fn sample(page: &Output, series: &str) -> f64 {
    let value = |line: &str| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok();
    let found = page.stdout.lines().find_map(value);
    found.unwrap_or_else(|| panic!("no {series} in\n{page}"))
}

pub fn prometheus_program(name: &str) -> Cmd {
    let root = xtask::debian::unpacked("prometheus").unwrap();
    program(root.join("usr/bin").join(name).display())
}

#[track_caller]
pub fn passes_promtool(page: &Output) {
    let promtool = prometheus_program("promtool").args(["check", "metrics"]);
    promtool.stdin(page.stdout.clone()).run();
}

fn run_to_end(target: Process) {
    target.resume();
    target.finish();
}
