//! How a run starts and ends: targets, signals, exits, failing output, and reports of faults.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use crate::harness::*;

/// Keeps a script running until it is told to stop.
const IDLE: &str = "interval:s:3600 { }";

fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn begin_and_end_run_in_order_and_exit_by_themselves() {
    on_every_kernel();
    let text =
        "end { print(3); } begin { print(1); } end { print(4); @m = 5; } begin { print(2); }";
    script(text).run().is("1\n2\n3\n4\n@m: 5");
}

#[test]
fn exit_sets_the_status_and_hides_what_follows() {
    let text =
        format!("begin {{ print(1); exit(3); }} begin {{ print(2); }} end {{ print(9); }} {IDLE}");
    assert_eq!(script(text).try_run().is("1\n9").status.code(), Some(3));
    assert_eq!(
        script("begin { exit(3); } end { exit(4); }")
            .try_run()
            .status
            .code(),
        Some(4)
    );
    script("interval:us:100 { print(1); exit(); }")
        .run()
        .is("1");
}

#[test]
fn an_iterator_runs_once_and_ends_the_run() {
    on_every_kernel();
    let text =
        "iter:task /ctx->task != 0 && ctx->task->pid == cpid/ { print(1); } end { print(2); }";
    script(text).args(["-c", "sleep 600"]).run().is("1\n2");
}

#[test]
fn maps_can_be_left_unprinted() {
    script("config = { print_maps_on_exit = false } begin { @a = 1; }")
        .run()
        .is("");
}

#[test]
fn sigint_and_sigterm_run_end_and_print_the_maps() {
    for signal in [Signal::INT, Signal::TERM] {
        let tracer = script(format!("begin {{ @a = 1; }} end {{ print(2); }} {IDLE}")).attach();
        tracer.signal(signal);
        tracer.finish().is("2\n@a: 1");
    }
}

#[test]
fn a_second_interrupt_ends_a_run_that_is_stuck() {
    // The command waits for input, which never comes while `tracer` lives.
    let mut tracer = script(r#"end { print("stuck"); system("read line"); }"#)
        .arg("--unsafe")
        .spawn();
    tracer.wait_for("stuck");
    let pid = tracer.pid().to_string();
    tracer.wait_until("sonde to die", |_, _| {
        program("kill").args(["-INT", &pid]).try_run();
        !is_running(&pid)
    });
    assert_eq!(
        tracer.try_finish().status.signal(),
        Some(Signal::INT.as_raw())
    );
}

#[test]
fn an_interrupt_does_not_wait_for_a_long_queue_of_commands() {
    let text =
        r#"begin { for ($i : 0..1000) { system("sleep 0.2"); } } end { system("echo last"); }"#;
    let out = script(text).arg("--unsafe").attach().interrupt();
    out.is("last").stderr_has("commands that were not run");
}

#[test]
fn sigusr1_runs_its_probe_or_else_prints_the_maps() {
    let tracer = script("begin { @a = 1; } self:signal:SIGUSR1 { @a++; exit(); }").attach();
    tracer.signal(Signal::USR1);
    tracer.finish().is("@a: 2");

    let mut tracer = script(format!("begin {{ @a = 1; }} {IDLE}")).attach();
    tracer.signal(Signal::USR1);
    tracer.wait_for("@a: 1");
    tracer.interrupt().is("@a: 1\n@a: 1");
}

#[test]
fn a_command_is_traced_from_its_first_instruction_to_its_last() {
    on_every_kernel();
    let text = r#"begin { print("heading"); }
        t:syscalls:sys_enter_execve, t:syscalls:sys_enter_exit_group /pid == cpid/ { @ = count(); }"#;
    script(text)
        .args(["-c", "echo 'two  words'"])
        .run()
        .is("heading\ntwo  words\n@: 2");
}

#[test]
fn every_line_is_printed_before_the_command_ends_the_run() {
    let text = r#"t:raw_syscalls:sys_enter /pid == cpid && args.id == $1/ { printf("%d\n", args.args[0]); }"#;
    let out = script(text)
        .arg(libc::SYS_getppid)
        .child(workload("getppid").arg(20_000))
        .run();
    assert!(
        out.lines()
            .into_iter()
            .eq((0..20_000).map(|n| n.to_string())),
        "{out}"
    );
}

#[test]
fn a_command_gets_the_limits_and_signals_that_sonde_got() {
    let show = r#"sh -c 'ulimit -s; ulimit -n; grep -E "Sig(Ign|Blk)" /proc/self/status; ls /proc/self/fd'"#;
    let direct = program("sh").args(["-c", show]).run();
    script(IDLE).args(["-c", show]).run().is(&direct.stdout);
}

#[test]
fn a_command_never_runs_when_the_script_is_bad() {
    script("begin { nonesuch(); }")
        .args(["-c", "echo ran"])
        .fails("ERROR")
        .is("");
    script(IDLE)
        .args(["--dry-run", "-c", "echo ran"])
        .run()
        .is("");
}

#[test]
fn a_command_does_not_outlive_sonde() {
    for signal in [Signal::INT, Signal::KILL] {
        let mut tracer = script(IDLE)
            .args(["-c", "sh -c 'echo $$; exec sleep 600'"])
            .attach();
        tracer.wait_until("the command's pid", |stdout, _| stdout.ends_with('\n'));
        let pid = tracer.stdout().trim().to_owned();
        tracer.signal(signal);
        let ended = (0..3000).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            !is_running(&pid)
        });
        assert!(
            ended,
            "the command is still running\n{}",
            tracer.try_finish()
        );
    }
}

#[test]
fn a_command_that_cannot_be_executed_is_an_error() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("junk");
    program("install")
        .arg("/etc/passwd")
        .arg(file.display())
        .run();
    script(IDLE)
        .arg("-c")
        .arg(file.display())
        .fails("Exec format error");
}

#[test]
fn the_run_ends_when_the_process_does() {
    let target = workload("getppid").arg(7).spawn_held();
    let tracer = script("t:syscalls:sys_enter_getppid { @ = count(); }")
        .arg("-p")
        .arg(target.pid())
        .attach();
    target.resume();
    tracer.finish().is("@: 7");
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let mut command = script("interval:ms:1 { print(1); }")
        .arg("-q")
        .under(["timeout", "60"])
        .to_std();
    let mut tracer = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let first = BufReader::new(tracer.stdout.take().unwrap()).lines().next();
    assert_eq!(first.unwrap().unwrap(), "1");
    let out = tracer.wait_with_output().unwrap();
    assert_eq!((out.status.code(), &*out.stderr), (Some(141), &b""[..]));
}

#[test]
fn a_full_disk_is_an_error() {
    for text in ["interval:ms:1 { print(1); }", "begin { @a = 1; }"] {
        script(text)
            .args(["-o", "/dev/full"])
            .fails("Failed to write output: No space left on device");
    }
}

#[test]
fn a_fault_is_reported_at_once_and_totalled_at_the_end() {
    let text = format!("begin {{ @zero = 0;\nfor ($i : 0..3) {{ @q = 6 / @zero; }} }} {IDLE}");
    let mut tracer = script(&text).attach();
    tracer.wait_for("WARNING: Divide or modulo by 0 detected.");
    let out = tracer.interrupt();
    out.stderr_has("stdin:2:")
        .stderr_has("WARNING: Divisions by zero: 3\n");
    assert_eq!(out.stderr.matches("Divide or modulo").count(), 1, "{out}");

    let messages = script(&text)
        .args(["-f", "json"])
        .attach()
        .interrupt()
        .json();
    assert_eq!(
        (&messages[1]["type"], &messages[1]["line"]),
        (&"runtime_error".into(), &2.into())
    );
    script(&text)
        .arg("--no-warnings")
        .attach()
        .interrupt()
        .stderr_lacks("WARNING");
}

#[test]
fn failed_reads_are_counted_and_explained_on_request() {
    let text = "begin { @a[1] = *(int8 *)8; print(@a[2]); }";
    let out = script(text).run();
    out.stderr_has("WARNING: Reads that failed and gave zero or nothing: 1\n")
        .stderr_lacks("lookup");
    let out = script(text).arg("-k").run();
    out.stderr_has("WARNING: Bad address")
        .stderr_has("WARNING: Can't lookup map element");
}

#[test]
fn lost_events_are_counted_exactly() {
    let text = r#"config = { perf_rb_pages = 1 } t:syscalls:sys_enter_getppid /pid == $1/ { printf("x\n"); }"#;
    let target = workload("getppid").arg(100_000).spawn_held();
    let mut tracer = script(text).arg(target.pid()).attach();
    tracer.signal(Signal::STOP);
    tracer.wait_until_stopped();
    target.resume();
    target.finish();
    tracer.resume();
    let out = tracer.interrupt();
    let lost = 100_000 - out.lines().len();
    out.stderr_has(&format!("Lost {lost} events\n"));
    out.stderr_has(&format!("WARNING: Total lost event count: {lost}\n"));
}
