//! Frames are named whatever has become of the process and its files.

use std::fs;
use std::path::Path;

use super::*;

/// A copy of a workload under a name that no other process has, and a script for that name.
fn private_copy(build: &str, folder: &Path) -> (String, String) {
    let name = format!("chain{:08x}", fastrand::u32(..));
    let path = folder.join(&name).display().to_string();
    // Written by another process, so that no thread of ours forks while it is open for writing.
    program("cp").args([&workload_path(build), &path]).run();
    (
        path,
        BY_STACK.replace("pid == $1", &format!("comm == \"{name}\"")),
    )
}

#[test]
fn names_a_burst_of_processes_that_live_a_millisecond() {
    let folder = tempfile::tempdir().unwrap();
    let (path, text) = private_copy("chain", folder.path());
    let tracer = script(text).attach();
    program("sh")
        .args(["-c", "for i in $(seq 200); do $0 plain 1; done", &path])
        .run();
    assert_all(&tracer.interrupt(), &from_main(""), 200);
}

#[test]
fn names_a_forked_child() {
    let folder = tempfile::tempdir().unwrap();
    let (path, text) = private_copy("chain", folder.path());
    let tracer = script(text).attach();
    program(path).args(["fork", "5"]).run();
    assert_all(&tracer.interrupt(), &from_main(""), 5);
}

/// With no randomisation, both programs are at the same addresses.
#[test]
fn names_each_side_of_an_exec() {
    let target = chain("exec", 5).arg(workload_path("chain_cpp"));
    let out = trace(BY_STACK, target.under(["setarch", "-R"]));
    assert_eq!(total(&out, &from_main("host")), 5, "{out}");
    assert_eq!(total(&out, "getppid shapes::.* main .. _start"), 1, "{out}");
}

#[test]
fn names_libraries_that_were_loaded_in_turn_at_one_address() {
    let plugins = ["plugin", "plugin.second"].map(workload_path);
    let out = trace(BY_STACK, chain("dlopen", 1).args(plugins));
    for name in ["in_first", "in_second"] {
        assert_eq!(
            total(&out, &from_main(&format!("{name} plugin load"))),
            1,
            "{out}"
        );
    }
}

#[test]
fn names_a_running_program_whose_file_was_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let (path, _) = private_copy("chain", folder.path());
    let mut target = program(&path).args(["paused", "5"]).spawn();
    target.wait_for("paused");
    fs::remove_file(&path).unwrap();
    fs::copy(workload_path("chain_cpp"), &path).unwrap();
    let tracer = script(BY_STACK)
        .arg(target.pid())
        .arg("-p")
        .arg(target.pid())
        .attach();
    target.send_line("");
    target.finish();
    assert_all(&tracer.finish(), &from_main(""), 5);
}

#[test]
fn survives_a_file_that_is_emptied_before_its_frames_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let (path, text) = private_copy("chain", folder.path());
    let mut tracer = script(format!(
        "{text} t:syscalls:sys_enter_getppid /pid == $1/ {{ print(ustack(raw)); print(\"seen\"); }}"
    ));
    let target = program(&path).args(["plain", "1"]).spawn_held();
    tracer = tracer.arg(target.pid());
    let mut tracer = tracer.attach();
    target.signal(Signal::CONT);
    target.finish();
    tracer.wait_for("seen");
    fs::write(&path, "").unwrap();
    assert_all(&tracer.interrupt(), r"getppid \? \? \? \? .. \?", 1);
}

/// The program exists only in a file system that goes when the container does.
#[test]
fn names_a_program_in_a_container_that_is_gone() {
    let folder = tempfile::tempdir().unwrap();
    let (path, text) = private_copy("chain.static", folder.path());
    let inside = r#"mkdir root; mount -t tmpfs none root; mv "$0" root; cd root; mkdir old
        pivot_root . old; exec "/${0##*/}" paused 5 wait"#;
    let container = program("unshare").args(["-mpf", "sh", "-ec", inside, &path]);
    let name = path.rsplit('/').next().unwrap();
    let seen = format!(
        "t:syscalls:sys_enter_getppid /comm == \"{name}\"/ {{ print(ustack(raw)); print(\"seen\"); }}"
    );
    let mut tracer = script(text + &seen).attach();
    let mut target = container.dir(folder.path()).spawn();
    target.send_line("");
    tracer.wait_for("seen");
    target.send_line("");
    target.finish();
    assert_all(&tracer.interrupt(), &from_main(""), 5);
}

#[test]
fn works_from_inside_a_pid_namespace() {
    let tracer = script(BY_STACK.replace("$1", "cpid")).child(chain("plain", 5));
    let out = tracer.under(["unshare", "-pf", "--mount-proc"]).run();
    assert_all(&out, &from_main(""), 5);
}

#[test]
fn names_symbols_after_the_process_has_exited() {
    on_every_kernel();
    let path = workload_path("chain.static");
    let text = format!(
        r#"uprobe:{path}:inner {{ @[usym(reg("ip") + 1), usym(uaddr("a_variable")), usym(16)] = count(); }}"#
    );
    let out = script(text).child(program(path).args(["plain", "5"])).run();
    assert_eq!(out.value("@[inner, a_variable, 0x10]"), 5);
}
