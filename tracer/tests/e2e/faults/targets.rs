//! Targets that go away, or that others trace too.

use super::*;

#[test]
fn a_reused_pid_is_not_traced() {
    let sonde = xtask::cache::public_copy(SONDE.as_ref()).unwrap();
    let folder = user_folder();
    let steps = r#"U="setpriv --reuid=65534 --regid=65534 --clear-groups"
        for tool in "$0 syscount" "$1 perf_event_open $U $0 offcputime -f"; do
          rm -f log
          $U sleep 1000 & first=$!; $U sleep 1000 & second=$!
          until [ "$(cat /proc/$first/comm /proc/$second/comm | uniq)" = sleep ]; do sleep 0.01; done
          $tool -p $first,$second 2>log & tracer=$!
          until grep -qs "Attached\|Using" log; do sleep 0.01; done
          kill $first; wait $first; sleep 0.05
          echo $((first - 1)) > /proc/sys/kernel/ns_last_pid
          $U timeout 0.2 tail -f /dev/null & [ $! = $first ] && echo reused; wait $!
          kill $tracer $second; wait
        done"#;
    let out = program("unshare")
        .args(["-pf", "--mount-proc", "--kill-child", "sh", "-c", steps])
        .args([sonde.display().to_string(), workload_path("refuse")])
        .dir(&folder)
        .run();
    assert_eq!(out.stdout.matches("reused").count(), 2, "{out}");
    out.has("SYSCALL")
        .has("sleep;")
        .lacks("execve")
        .lacks("timeout");
}

#[test]
fn a_target_that_exits_before_it_is_traced_is_named_as_the_cause() {
    // It stays a zombie, since nothing waits for it yet.
    let mut target = program("true").to_std().spawn().unwrap();
    let options = rustix::process::WaitIdOptions::EXITED | rustix::process::WaitIdOptions::NOWAIT;
    let pid = rustix::process::Pid::from_child(&target);
    rustix::process::waitid(rustix::process::WaitId::Pid(pid), options).unwrap();
    for tracer in [
        script("uprobe:*:malloc { }").arg("-p"),
        tool("strace -p").under([workload_path("refuse"), "bpf".into()]),
    ] {
        (tracer.arg(target.id())).fails("exited before it could be traced");
    }
    target.wait().unwrap();
}

#[test]
fn two_tracers_each_see_everything_and_a_killed_one_leaves_nothing_behind() {
    let mut target = echo();
    let start = |text| script(text).arg("-p").arg(target.pid()).attach();
    let text = "u:libc:write, ur:libc:write { @ = count(); }";
    let (survivor, victim) = (start(text), start(text));
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", victim.pid())).unwrap();
    let about = descriptors.flat_map(|it| fs::read_to_string(it.unwrap().path()));
    let ids = Vec::from_iter(about.filter_map(|about| {
        let id = about.lines().find_map(|it| it.strip_prefix("prog_id:"))?;
        id.trim().parse::<u32>().ok()
    }));
    assert!(!ids.is_empty());
    answers(&mut target, "both");
    victim.signal(Signal::KILL);
    victim.try_finish();
    target.wait_until("the programs to go", |_, _| {
        (ids.iter()).all(|&id| libbpf_rs::Program::fd_from_id(id).is_err())
    });
    answers(&mut target, "one");
    target.finish();
    let out = survivor.finish();
    assert_eq!(out.value("@"), 4);
}
