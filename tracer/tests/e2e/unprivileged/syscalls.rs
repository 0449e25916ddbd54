//! `strace` and `syscount`.

use super::*;
use crate::strace::agree;

#[test]
fn decodes_as_strace_does() {
    let calls = workload_path("many_calls");
    let paths = ["-y", "-e", "openat,write,close,sendfile,dup3,unlinkat"];
    for (flags, command, at_least) in [
        (&[][..], &[&*calls][..], 140),
        (&paths, &[&calls], 15),
        (&["-s", "5"], &["ls", "-l", "/usr/share/doc/bash"], 50),
    ] {
        let tracers = [sonde(["strace"]), program("strace")].map(Cmd::as_user);
        agree(tracers, flags, command, at_least);
    }
}

#[test]
fn follows_children_and_passes_on_the_status() {
    let script = "/bin/echo one; /bin/echo two; kill -TERM $$";
    let strace = |flags| PERF.sonde(flags).args(["sh", "-c", script]).try_run();
    let out = strace("strace -f -e execve");
    out.is("one\ntwo\n");
    assert_eq!(out.status.code(), Some(128 + 15));
    assert_eq!(out.stderr.matches(r#"] execve("/bin/echo""#).count(), 2);
    out.stderr_has("--- SIGTERM {si_signo=SIGTERM, si_code=SI_USER")
        .stderr_has("+++ killed by SIGTERM +++");
    strace("strace -e execve").stderr_lacks(r#"execve("/bin/echo""#);
}

#[test]
fn follows_an_exec_from_another_thread() {
    let out = PTRACE.run(
        "strace -f -e execve,write",
        &[&workload_path("relay"), "/bin/echo", "hi"],
    );
    out.stderr_has(r#"execve("/bin/echo", ["/bin/echo", "hi"]"#)
        .stderr_has(r#"write(1, "hi\n", 3)"#);
}

#[test]
fn takes_stacks_after_libraries_are_loaded() {
    let command = [&*workload_path("chain"), "threads", "2"];
    let out = PTRACE.run("strace -f -k -T -e getppid", &command);
    for frame in ["(getppid+", "(middle+", "(worker+", "(start_thread+"] {
        assert!(out.stderr.matches(frame).count() >= 8, "{frame}\n{out}");
    }
}

#[test]
fn counts_every_call_of_every_thread() {
    let command = [&*workload_path("chain"), "threads", "500"];
    let out = PTRACE.run("syscount -L", &command);
    out.matches(r"(?m)^getppid +2000 ");
    PTRACE
        .run("syscount -P", &command)
        .matches(r"(?m)^\d+ +chain +2\d\d\d$");
    let out = PTRACE.run("strace -c -f", &command);
    assert!(
        out.stderr
            .lines()
            .any(|line| line.contains(" 2000 ") && line.ends_with("getppid"))
    );
}

#[test]
fn shows_the_calls_in_which_a_process_hangs() {
    let target = hung("hung");
    let mut tracer = PTRACE.attach("strace -f", &target);
    tracer.wait_until("three blocked calls", |_, stderr| {
        stderr.contains("epoll_wait(") && stderr.matches("FUTEX_WAIT").count() == 2
    });
    let second = PERF.sonde("strace -p").arg(target.pid());
    second.fails("is already traced by");
    target.finish();
    let out = tracer.finish();
    out.stderr_has("exit_group(0)").stderr_lacks("EINTR");
}
