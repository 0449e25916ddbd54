//! `sonde stack`.

use serde_json::Value;

use super::*;

fn functions(thread: &Value) -> String {
    let frames = thread["frames"].as_array().unwrap().iter().rev();
    Vec::from_iter(frames.map(|frame| frame["function"].as_str().unwrap())).join(";")
}

/// The workload's exit status shows that its wait was not interrupted.
#[test]
fn shows_every_thread_of_a_hung_process() {
    for build in ["hung", "hung.fp"] {
        let target = hung(build);
        let out = PERF.sonde("stack -n --json").arg(target.pid()).run();
        let [main, left, right, spinner] = &out.json()[..] else {
            panic!("{out}")
        };
        assert!(
            functions(main).contains("main;await_input;epoll_wait;"),
            "{out}"
        );
        assert!(functions(left).contains("start_thread;left;dine;"), "{out}");
        assert!(functions(spinner).contains("start_thread;spin"), "{out}");
        assert_eq!(
            (&left["holder"], &right["holder"]),
            (&right["tid"], &left["tid"])
        );
        assert_eq!(
            (&main["state"], &spinner["state"]),
            (&"sleeping".into(), &"running".into())
        );
        out.lacks("[cut]").lacks("do_syscall_64");
        target.finish();
    }
}

#[test]
fn root_sees_kernel_frames_and_text_stays_text() {
    let target = hung("hung");
    let out = sonde(["stack"]).arg(target.pid()).run();
    out.matches(r"\(left\): sleeping in futex\(0x\w+, FUTEX_WAIT_PRIVATE, 2, NULL\), for a mutex")
        .matches(r"(?m)^    dine \(hung\.c:23\) \[hung")
        .has("do_syscall_64 [kernel]")
        .lacks("\x1b");
    let out = sonde(["stack", "-f"]).arg(target.pid()).run();
    out.matches(r"(?m)^right;.*;right;dine;.*;do_syscall_64;.* 1$");

    let out = PROC
        .sonde("stack -n")
        .arg(target.pid())
        .fails("a seccomp filter blocks ptrace");
    out.has("await_input [hung");
    target.finish();
    sonde(["stack", "4194305"]).fails("nothing is running with pid");
}

#[test]
fn a_stopped_process_stays_stopped() {
    let mut target = hung("hung");
    target.signal(Signal::STOP);
    settle(&mut target, 0);
    let out = PERF.sonde("stack -n -g").arg(target.pid()).run();
    out.has("spin): stopped").has("    spin [hung");
    target.wait_until_stopped();
}
