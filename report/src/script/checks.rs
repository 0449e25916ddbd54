//! Reports on `test` and `bench` probes.

use std::io::Write;
use std::time::Duration;

use super::escape::json_string;
use super::number::time_unit;
use super::printer::Printer;

const RULE: &str = "\x1b[32m[==========]\x1b[0m";
const RUN: &str = "\x1b[32m[ RUN      ]\x1b[0m";
const OK: &str = "\x1b[32m[       OK ]\x1b[0m";
const PASSED: &str = "\x1b[32m[  PASSED  ]\x1b[0m";
const FAILED: &str = "\x1b[31m[  FAILED  ]\x1b[0m";

#[derive(Debug, Clone)]
pub struct TestResult<'a> {
    pub name: &'a str,
    pub passed: bool,
    pub duration: Duration,
    /// What the test printed.
    pub output: Vec<u8>,
}

#[derive(Debug, Clone, Copy)]
pub struct BenchResult<'a> {
    pub name: &'a str,
    pub average: Duration,
    pub iterations: u32,
}

fn tests(count: usize) -> String {
    format!("{count} test{}", if count == 1 { "" } else { "s" })
}

/// The width of the first column of a table of benchmarks with these names.
fn name_width(names: &[&str]) -> usize {
    names.iter().map(|name| name.len()).fold(40, usize::max)
}

impl Printer<'_> {
    /// Starts a JSON message about one test or benchmark, up to its first field.
    fn open_result(&mut self, kind: &str, name: &str) {
        self.open_message(kind);
        self.output.buffer.push(b'{');
        json_string(&mut self.output.buffer, name.as_bytes());
        self.output.buffer.extend(b": {");
    }

    pub fn tests_begin(&mut self, count: usize) {
        if !self.is_json() {
            let _ = writeln!(self.output.buffer, "{RULE} Running {count} tests.");
        }
    }

    pub fn test_result(&mut self, result: &TestResult) {
        let TestResult { name, passed, .. } = *result;
        let nanoseconds = result.duration.as_nanos() as u64;
        if self.is_json() {
            self.open_result("test_result", name);
            let out = &mut self.output.buffer;
            let _ = write!(
                out,
                r#""duration": {nanoseconds}, "passed": {passed}, "output": "#
            );
            json_string(out, &result.output);
            return out.extend(b"}}}\n");
        }
        let out = &mut self.output.buffer;
        let _ = writeln!(out, "{RUN} {name}");
        let lines = result.output.split(|&byte| byte == b'\n');
        for line in lines.filter(|line| !passed && !line.is_empty()) {
            out.extend(line);
            out.push(b'\n');
        }
        let (unit, decimals) = time_unit(nanoseconds);
        let time = nanoseconds / 10u64.pow(9 - decimals);
        let verdict = if passed { OK } else { FAILED };
        let _ = writeln!(out, "{verdict} {name} ({time} {unit})");
    }

    pub fn tests_end(&mut self, count: usize, failed: &[&str]) {
        if self.is_json() {
            return;
        }
        let out = &mut self.output.buffer;
        let _ = writeln!(out, "{RULE} {} ran.", tests(count));
        let _ = writeln!(out, "{PASSED} {}.", tests(count - failed.len()));
        if !failed.is_empty() {
            let _ = writeln!(out, "{FAILED} {}, listed below:", tests(failed.len()));
        }
        for name in failed {
            let _ = writeln!(out, "{FAILED} {name}");
        }
    }

    pub fn benches_begin(&mut self, names: &[&str]) {
        if !self.is_json() {
            let width = name_width(names);
            let heading = format!("{:width$} {:15}Iterations", "Benchmark", "Time(ns)");
            let _ = writeln!(
                self.output.buffer,
                "{heading}\n{}",
                "-".repeat(heading.len())
            );
        }
    }

    /// `names` are those of all the benchmarks.
    pub fn bench_result(&mut self, names: &[&str], result: BenchResult) {
        let BenchResult {
            name, iterations, ..
        } = result;
        let average = result.average.as_nanos();
        let _ = if self.is_json() {
            self.open_result("benchmark_result", name);
            writeln!(
                self.output.buffer,
                r#""average": {average}, "iters": {iterations}}}}}}}"#
            )
        } else {
            let width = name_width(names);
            writeln!(
                self.output.buffer,
                "{name:width$} {average:<15}{iterations}"
            )
        };
    }
}
