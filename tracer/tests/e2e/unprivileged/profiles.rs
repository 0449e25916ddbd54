//! `profile`, `offcputime` and `locks`.

use super::*;

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64, out: &Output) {
    let is_near = (found - expected).abs() <= share * expected;
    assert!(is_near, "{found} is not about {expected}\n{out}");
}

#[test]
fn samples_follow_cpu_time() {
    for source in [PERF, PTRACE] {
        // The workload is a child of the command, and is known only after it has called exec.
        let split = format!("{} 800 ; true", workload_path("split"));
        let out = source.run("profile -f -F 250", &["sh", "-c", &split]);
        let [major, minor] = ["major", "minor"].map(|it| weight(&out, &format!("main;{it};burn")));
        assert_near(weight(&out, ""), 200.0, 0.2, &out);
        assert_near(major / (major + minor), 0.75, 0.2, &out);
        out.has("split;_start;").lacks("[cut]");
    }
}

#[test]
fn time_in_the_kernel_counts() {
    let script = "ulimit -t 1; dd if=/dev/zero of=/dev/null bs=1M; true";
    for source in [PERF, PTRACE] {
        let out = source.run("profile -f -F 100", &["sh", "-c", script]);
        assert_near(weight(&out, "[kernel"), 100.0, 0.3, &out);
    }
}

#[test]
fn short_lives_count_and_an_exec_changes_the_names() {
    let command = [&*workload_path("relay"), &workload_path("split"), "200"];
    for source in [PERF, PTRACE] {
        let out = source.run("profile -f -F 100", &command);
        assert_near(weight(&out, ""), 50.0, 0.25, &out);
        out.matches("(?m)^split;.*main;major;burn");
    }
}

#[test]
fn waits_add_up_to_what_the_program_measured() {
    for (source, error) in [(PERF, 0.05), (PTRACE, 0.4), (PROC, 0.4)] {
        let out = source.run("offcputime -f", &[&workload_path("handoff"), "25"]);
        let (_, measured) = out.stderr.split_once("off-CPU: ").unwrap();
        let measured: f64 = measured.lines().next().unwrap().parse().unwrap();
        assert_near(weight(&out, "sleeper;"), measured, error, &out);
        assert!(
            weight(&out, "sleeper;await_work;") > measured / 4.0,
            "{out}"
        );
    }
}

/// The frame-pointer build needs a register that /proc does not give.
#[test]
fn a_running_process_shows_running_and_sleeping_threads() {
    let target = hung("hung.fp");
    for source in [PERF, PTRACE] {
        let mut tracer = source.attach("top -C -i 0.1", &target);
        tracer.wait_for("spin");
        tracer.interrupt();

        let out = source.attach("profile --wall -f 0.5", &target).finish();
        let asleep = weight(&out, "main;await_input;epoll_wait;");
        assert!(asleep >= 400_000.0, "{out}");
        assert_near(weight(&out, "left;dine;"), asleep, 0.2, &out);
        out.matches(r"(?m);spin \d+$").lacks("[cut]").lacks("\x1b");

        let out = source.attach("locks --json 0.2", &target).finish();
        assert_eq!(out.json().len(), 2, "{out}");
        out.has("knife").has("spoon");
    }
    target.finish();
}

#[test]
fn locks_show_waiters_beside_holders() {
    for source in [PERF, PTRACE] {
        let out = source.run("locks", &[&workload_path("lock_games"), "contend"]);
        out.matches(r"lock_games +\d+ .* accounts\n");
        out.has("patient_waiter+").has("slow_holder+");
    }
}

#[test]
fn with_no_target_it_watches_the_users_own_processes() {
    let sonde = xtask::cache::public_copy(SONDE.as_ref()).unwrap();
    let user = format!("setpriv --reuid={USER} --regid={USER} --clear-groups");
    let script = format!(
        "tail -f /dev/null & {user} sleep 1000 & until grep -q sleep /proc/$!/comm; do :; done
         {user} {} offcputime -f 0.2",
        sonde.display()
    );
    let alone = ["-pf", "--mount-proc", "--kill-child", "sh", "-c", &script];
    let out = program("unshare").args(alone).run();
    out.matches("(?m)^sleep;.*nanosleep")
        .lacks("tail;")
        .lacks("sonde;");
    out.stderr_has("other users' processes");
}
