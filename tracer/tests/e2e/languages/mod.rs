//! The frames of language runtimes. `SONDE_RUNTIMES` chooses the versions.

mod applications;
mod compiled;
mod compiled_applications;
mod interpreters;
mod processes;
mod unprivileged;

use xtask::chain::Tally;
use xtask::runtimes::Runtime;

use crate::harness::*;

/// Stacks are printed with no lines for native frames, so a frame with a file is a runtime's.
const PLAIN: &str = "config = { show_debug_info = false }";

fn source(file: &str) -> String {
    let path = repository(&format!("tracer/tests/workloads/{file}"));
    path.canonicalize().unwrap().display().to_string()
}

fn named(name: &str) -> Runtime {
    Runtime::named(name).unwrap()
}

/// tests/workloads/NAME, in the runtime's language.
fn run_on(runtime: Runtime, name: &str) -> Cmd {
    let words = runtime.command(name).unwrap();
    program(&words[0]).args(&words[1..])
}

fn ready(command: Cmd) -> Process {
    let mut process = command.spawn();
    process.wait_for("ready");
    process
}

/// The words that hold a command to one CPU. There, sonde's thread for stacks runs before the target
/// can go on, so even an unoptimised build never falls behind.
fn one_cpu() -> [String; 3] {
    let cpu = rustix::thread::sched_getcpu().to_string();
    ["taskset".into(), "--cpu-list".into(), cpu]
}

/// `sonde` on [`one_cpu`] with `target`, whose pid is `$1`.
fn in_step_with(target: &Process, sonde: Cmd) -> Cmd {
    let launcher = one_cpu();
    let every_thread = program(&launcher[0]).args(["--all-tasks", "--pid"]);
    // A thread may exit meanwhile.
    every_thread
        .args(&launcher[1..])
        .arg(target.pid())
        .try_run();
    sonde.arg(target.pid()).under(launcher)
}

/// A printed stack's frames, innermost first.
fn frames(stack: &str) -> Vec<&str> {
    let lines = stack.lines().map(str::trim);
    lines.filter(|line| !line.is_empty()).collect()
}

/// Samples the `chain` workload once it has run for `warm_up` samples. The JVM has
/// threads of its own, which are left out.
fn assert_profile_is_right(runtime: Runtime, threads: u32, warm_up: u32, least_percent: f64) {
    const SAMPLES: u32 = 3000;
    let target = ready(run_on(runtime, "chain").args([600, threads]));
    let text = format!(
        "{PLAIN} profile:hz:5003 /pid == $1 && !strcontains(comm, \"Compiler\") && !strcontains(comm, \"VM \")/ {{
             @samples++;
             if (@samples > {warm_up}) {{ @[ustack] = count(); }}
             if (@samples >= {warm_up} + {SAMPLES}) {{ exit(); }}
         }}"
    );
    let mut tally = Tally::default();
    for (stack, count) in in_step_with(&target, script(text)).run().rows("@") {
        let outermost_first = Vec::from_iter(frames(&stack).into_iter().rev());
        tally.add(&outermost_first, count as f64);
    }
    let (right, error) = (tally.percent_right(), tally.split_error());
    assert!(
        right >= least_percent && error <= 3.0,
        "{}: {right:.1}% right, and the split is {error:.1} points off\n{tally:#?}",
        runtime.name
    );
}

/// A script that prints the stack of each call of `chdir("/mark/LABEL")` by the processes that
/// `filter` chooses.
fn mark_tracer(filter: &str) -> Cmd {
    script(format!(
        r#"{PLAIN} t:syscalls:sys_enter_chdir /({filter}) && str(args.filename, 7) == "/mark/"/ {{
             printf("==%s%s", str(args.filename), ustack);
         }}"#
    ))
}

/// The process whose pid is `$1`, and its children.
const FAMILY: &str = "pid == $1 || curtask->real_parent->tgid == $1";

/// Each label that [`mark_tracer`] printed, and its frames.
fn marks(out: &Output) -> Vec<(&str, Vec<&str>)> {
    let printed = out.stdout.split("==/mark/").skip(1);
    let marks = printed.map(|mark| mark.split_once('\n').unwrap());
    marks.map(|(label, stack)| (label, frames(stack))).collect()
}

/// Frames that start with each of `starts` come in that order, perhaps with others between.
#[track_caller]
fn assert_in_order(frames: &[&str], starts: &[&str]) {
    let mut rest = frames.iter();
    for start in starts {
        let is_found = rest.any(|frame| frame.starts_with(start));
        assert!(is_found, "{start} is not in its place in {frames:#?}");
    }
}
