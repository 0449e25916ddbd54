//! The target is unharmed, whatever sonde does or has done to it.

use std::time::Duration;

use super::*;

const TOOLS: [&str; 2] = [
    "strace -f -o /dev/null",
    "profile --wall -F 5000 -o /dev/null",
];

/// The witness's next report, which shows that each of its threads still runs.
fn report(witness: &mut Process) -> String {
    let before = witness.stdout().lines().count();
    witness.send_line("");
    witness.wait_until("a report", |stdout, _| {
        stdout.matches('\n').count() > before
    });
    witness.stdout().lines().last().unwrap().into()
}

#[test]
fn no_signal_is_lost_and_no_call_is_interrupted() {
    let mut witness = workload("witness").as_user().spawn();
    report(&mut witness);
    for tool in TOOLS {
        let tracer = PTRACE.attach(tool, &witness);
        for _ in 0..4 {
            assert_eq!(report(&mut witness), "signals lost: 0, interrupted: 0");
        }
        tracer.interrupt();
    }
    assert_eq!(report(&mut witness), "signals lost: 0, interrupted: 0");
}

#[test]
fn the_target_outlives_sigkill_at_any_moment() {
    let mut witness = workload("witness").as_user().spawn();
    let mut random = fastrand::Rng::with_seed(6);
    report(&mut witness);
    for tool in TOOLS.repeat(8) {
        let tracer = PTRACE.attach(tool, &witness);
        std::thread::sleep(Duration::from_micros(random.u64(..20_000)));
        tracer.signal(Signal::KILL);
        tracer.try_finish();
        assert!(report(&mut witness).starts_with("signals lost: 0,"));
    }
}

#[test]
fn job_control_works_while_it_is_traced() {
    let mut target = program("cat").as_user().spawn();
    target.send_line("first");
    target.wait_for("first");
    let mut tracer = PTRACE.attach("strace", &target);
    target.signal(Signal::STOP);
    tracer.wait_until("the signal", |_, stderr| stderr.contains("--- SIGSTOP"));
    target.send_line("second");
    tracer.interrupt().stderr_lacks("second");
    target.wait_until_stopped();
    assert!(!target.stdout().contains("second"));

    let mut tracer = PTRACE.attach("strace", &target);
    target.resume();
    tracer.wait_until("the line", |_, stderr| {
        stderr.contains(r#"write(1, "second\n", 7)"#)
    });
}

#[test]
fn a_large_write_is_not_cut_short() {
    for (tool, sign) in [("strace", "getppid()"), ("profile --wall -F 1000", "")] {
        let mut writer = workload("large_write").as_user().spawn();
        writer.wait_for("ready");
        settle(&mut writer, 0);
        let mut tracer = PTRACE.attach(tool, &writer);
        writer.send_line("");
        writer.wait_for("wrote");
        tracer.wait_for(sign);
        tracer.interrupt().stderr_lacks("may have cut short");
        writer.finish().has("wrote 4194304");
    }
}
