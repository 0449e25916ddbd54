//! What a run leaves behind, and what it needs beforehand.

use std::fs;

use crate::harness::*;

/// Runs `markers` until its semaphore reads `expected`: the kernel detaches in the background.
fn wait_for_semaphore(path: &str, expected: u32) {
    let poll = format!("until {path} | grep -q 'semaphore {expected}'; do sleep 0.05; done");
    program("sh").args(["-c", &poll]).run();
}

#[test]
fn nothing_stays_attached_after_any_exit() {
    on_every_kernel();
    // A copy, since other tests raise the semaphore of the original.
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let path = folder.path().join("markers").display().to_string();
    program("cp").args([&workload_path("markers"), &path]).run();
    for signal in [Signal::INT, Signal::KILL] {
        let tracer = script(format!("usdt:{path}:guarded {{ @ = count(); }}")).attach();
        program(&path).run().is("semaphore 1");
        tracer.signal(signal);
        tracer.try_finish();
        wait_for_semaphore(&path, 0);
    }
}

#[test]
fn tracefs_need_not_be_mounted() {
    on_every_kernel();
    let hidden = "umount -l /sys/kernel/tracing /sys/kernel/debug 2>/dev/null; \"$@\" && ! grep tracefs /proc/mounts";
    let text = "t:sched:sched_process_exec /pid == cpid/ { print(str(args.filename)); }";
    let tracer = script(text).child(program("/bin/true"));
    tracer
        .under(["unshare", "-m", "sh", "-c", hidden, "sh"])
        .run()
        .is("/bin/true");
}

#[test]
fn a_misspelt_probe_gets_a_suggestion() {
    for (probe, hint) in [
        ("tracepont:sched:sched_switch", "tracepoint"),
        ("t:syscall:sys_enter_read", "syscalls:sys_enter_read"),
        ("t:sched:sched_swich", "sched:sched_switch"),
        ("t:syscalls:sys_enter_stat", "syscalls:sys_enter_newstat"),
        ("rt:sched_swich", "sched_switch"),
        ("software:fautls:1", "faults"),
        ("iter:tsak", "task"),
    ] {
        script(format!("{probe} {{}}")).fails(&format!("Did you mean '{hint}'?"));
    }
}

#[test]
fn imports_are_checked() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("double.bt", "macro double(x) { x * 2 }");
    write("helper.bpf.c", "");
    let importing = |name: &str| {
        write(
            "main.bt",
            &format!("import \"{name}\"; begin {{ print(double(21)); }}"),
        );
        sonde([folder.path().join("main.bt").display()])
    };
    importing("double.bt").run().is("42");
    importing("helper.bpf.c").fails("no C compiler");
    program("chmod")
        .arg("o+w")
        .arg(folder.path().display())
        .run();
    importing("double.bt").fails("global write permissions");
}
