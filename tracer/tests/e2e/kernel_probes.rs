//! Probes in the kernel, and timers and counters.

use crate::harness::*;

fn calls() -> Cmd {
    workload("getppid").args([100, 2])
}

#[test]
fn tracepoints_have_their_fields() {
    on_every_kernel();
    let text = "
        t:raw_syscalls:sys_enter /pid == $1 && args.id == GETPPID/ { @numbers = sum(args.args[0]); }
        t:sched:sched_process_exec /pid == $1/ { print((str(args.filename), args.pid == pid)); }
        t:sched:sched_process_exit /pid == $1/ { @exits[args.comm] = count(); }
        t:sched:sched_process_f* /pid == $1/ { @[probe] = count(); }";
    let out = trace(for_this_processor(text), calls());
    out.has(&format!("({}, true)", workload_path("getppid")));
    assert_eq!(
        [out.value("@numbers"), out.value("@exits[getppid]")],
        [19_900, 2]
    );
    assert_eq!(out.value("@[tracepoint:sched:sched_process_fork]"), 1);
}

#[test]
fn raw_tracepoints_have_typed_arguments() {
    on_every_kernel();
    let text =
        "rt:sys_enter /pid == $1 && args.id == GETPPID/ { @[probe, arg1] = sum(args.regs.FIRST); }";
    let expected = for_this_processor("@[rawtracepoint:vmlinux:sys_enter, GETPPID]: 19900");
    trace(for_this_processor(text), calls()).is(&expected);
}

#[test]
fn a_raw_tracepoints_socket_has_a_cookie() {
    needs!(Guest, Linux(5, 12));
    let text = "rt:inet_sock_set_state /pid == $1/ { @[socket_cookie(args.sk) != 0] = count(); }";
    let listen = "import socket; socket.create_server(('127.0.0.1', 0)).close()";
    trace(text, program("python3").args(["-Sc", listen])).is("@[true]: 2");
}

#[test]
fn kprobes_see_registers() {
    needs!(Kprobes);
    let text = "
        k:ksys_write /pid == $1/ { @count = arg2; @step[tid] = 1; }
        kprobe:vmlinux:ksys_write /pid == $1/ { @step[tid] *= 3; }
        kr:ksys_write /pid == $1/ { @written[retval] = sum(@step[tid]); }
        kr:vfs_write /pid == $1 && reg(\"sp\") != 0 && retval == 6/ { @by_register = sum(retval); }
        k:ksys_wri*, k:do_group_exit /pid == $1/ { @[probe] = count(); }";
    let out = trace(text, workload("untouched"));
    let maps = [
        "@count",
        "@written[6]",
        "@by_register",
        "@[kprobe:ksys_write]",
        "@[kprobe:do_group_exit]",
    ];
    assert_eq!(maps.map(|map| out.value(map)), [6, 3, 6, 1, 1]);
}

#[test]
fn fentry_and_fexit_have_typed_arguments() {
    needs!(Fentry);
    let text = "
        fentry:vfs_write /pid == $1 && args.count == 6/ { print((probe, args.pos == 0)); }
        kretfunc:vfs_w*e /pid == $1 && args.count == 6/ { print((func, retval, str(args.buf, 7))); }";
    trace(text, workload("untouched"))
        .is("(fentry:vmlinux:vfs_write, true)\n(vfs_write, 6, unseen)");
}

#[test]
fn fentry_finds_the_interval_programs_of_another_tracer() {
    needs!(Guest, Fentry, Linux(6, 12));
    let _other = script("i:ms:37 { @a = 1; } i:ms:37 { @a = 2; }").attach();
    let text = "fentry:bpf:interval_us_37000_* { @[probe] = true; if (len(@) == 2) { exit(); } }";
    (script(text).run())
        .matches(r"fentry:bpf:\d+:interval_us_37000_1\]")
        .matches(r"fentry:bpf:\d+:interval_us_37000_2\]");
}

#[test]
fn modules_have_probes_and_types() {
    needs!(Guest, Linux(5, 11));
    // The guest's root is an overlay.
    let text = "k:overlay:ovl_open /pid == $1/ { @[probe] = true; }
        f:ovl_open /pid == $1/ { @[probe] = sizeof(struct ovl_fs) > 0 && args.file.f_inode == args.inode; }";
    let out = trace(text, calls());
    out.has("@[kprobe:overlay:ovl_open]: true")
        .has("@[fentry:overlay:ovl_open]: true");
    script("k:absent:f {}").fails("module absent in probe kprobe:absent:f is not loaded");
}

#[test]
fn a_missing_kernel_function_can_be_excused() {
    needs!(Kprobes);
    script("k:vfs_raed {}").fails("Did you mean 'vfs_read'?");
    // The kernel lets nothing trace this one.
    let name = if cfg!(target_arch = "x86_64") {
        "exc_int3"
    } else {
        "el1h_64_sync_handler"
    };
    let text = format!("k:{name}, k:do_group_exit /pid == $1/ {{ @ = count(); }}");
    script(&text).arg(1).fails(name);
    let out = trace(
        format!("config = {{ missing_probes = warn }} {text}"),
        calls(),
    );
    assert_eq!(out.stderr_has("Skipping").value("@"), 1);
}

#[test]
fn dangerous_functions_are_denied() {
    script("k:rcu_read_unlock_special {}").fails("could hang the kernel");
    script("fentry:_raw_spin_lock {}").fails("could hang the kernel");
}

#[test]
fn a_pid_filters_kernel_probes() {
    let tracer = script("t:syscalls:sys_enter_getppid { @ = count(); }").arg("-p");
    let noise = workload("getppid").arg(u32::MAX).spawn();
    let target = calls().spawn_held();
    let tracer = tracer.arg(target.pid()).attach();
    target.resume();
    target.finish();
    drop(noise);
    assert_eq!(tracer.finish().value("@"), 200);
}

#[test]
fn intervals_keep_their_ratio_and_order() {
    on_every_kernel();
    let text = "i:ms:10 { @ticks++; } interval:hz:20 { print(@ticks); } i:100ms { clear(@ticks); exit(); }";
    let out = script(text.replace("print(@ticks)", "printf(\"%d\\n\", @ticks)")).run();
    out.is("5\n10");
}

#[test]
fn samples_come_from_the_child_alone() {
    on_every_kernel();
    let text = "profile:hz:499, software:cpu-clock:2e6, i:ms:2 /probetype != \"interval\" || pid == cpid/ {
        @[probetype, pid == cpid] = count();
        if (len(@) >= 3) { exit(); }
    }";
    let out = script(text)
        .child(workload("getppid").args([u32::MAX, 4]))
        .run();
    let seen: Vec<_> = out.rows("@").into_keys().collect();
    assert_eq!(seen, ["interval, true", "profile, true", "software, true"]);
}

#[test]
fn hardware_counters_fire() {
    needs!(HardwareCounters);
    let busy = workload("getppid").arg(u32::MAX);
    script("h:cycles:1e5 { print(probe); exit(); }")
        .child(busy)
        .run()
        .has("hardware:cycles:100000");
}

#[test]
fn an_iterator_visits_each_task() {
    needs!(Guest);
    let text = "iter:task /ctx.task.pid == $1/ { printf(\"%s\\n\", ctx.task.comm); }";
    script(text).arg(2).run().is("kthreadd");
}

#[test]
fn a_pinned_iterator_prints_to_its_reader() {
    needs!(Guest);
    let text = r#"iter:task:second /ctx.task.pid == 2/ { printf("%s|%-4d|%x%%\n", ctx.task.comm, -2, 255); }"#;
    script(text)
        .run()
        .has("Program pinned to /sys/fs/bpf/second");
    program("cat")
        .arg("/sys/fs/bpf/second")
        .run()
        .is("kthreadd|-2  |ff%");
}

/// Thirty calls that are all in progress at once: far more than a kretprobe has room for.
fn blocked_calls(predicate: &str) -> Output {
    let text = format!(
        "kr:ksys_read /pid == $1 && tid != pid && retval == 1 {predicate}/ {{ @woke = count(); }}"
    );
    trace(text, workload("readers").arg(30))
}

#[test]
fn a_kretprobe_sees_every_blocked_call() {
    needs!(Fentry);
    assert_eq!(blocked_calls("").value("@woke"), 30);
}

#[test]
fn missed_calls_are_reported() {
    needs!(Guest, Kprobes, Linux(6, 7));
    let out = blocked_calls("&& reg(\"sp\") != 0");
    assert!(out.value("@woke") < 30);
    out.stderr_has("Events that the kernel did not run this probe for");
}

#[test]
fn the_number_of_probes_is_limited() {
    script("t:syscalls:sys_enter_get* {}")
        .env("BPFTRACE_MAX_PROBES", 3)
        .fails("current limit of 3 probes");
}
