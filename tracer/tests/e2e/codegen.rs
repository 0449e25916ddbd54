//! What the code generator must get right on every kernel: loops, scratch space, reads of kernel
//! memory, and namespaces.

use crate::harness::*;

/// This kernel's own features, and then only those of the oldest that we support.
fn with_new_and_old_features(check: impl Fn(&dyn Fn(&str) -> Cmd)) {
    check(&|text| script(text));
    if !in_guest() {
        check(&|text| script(text).env("SONDE_KERNEL_FEATURES", "5.10"));
    }
}

#[test]
fn signed_division_rounds_towards_zero() {
    on_every_kernel();
    let text = "begin { @a = -7; @b = 2; @least = (int64)(1 << 63); @minus = -1;
        printf(\"%d %d %d %d %ld %d\\n\", @a / @b, @a % @b, 7 / -@b, @a / -@b,
            @least / @minus, @least % @minus);
        exit(); }";
    script(text)
        .run()
        .has("-3 -1 -3 3 -9223372036854775808 0\n");
}

#[test]
fn a_range_runs_a_million_times() {
    on_every_kernel();
    with_new_and_old_features(|script| {
        let text = "begin { $sum = 0; for ($i : 0..1000000) { $sum += $i; } print($sum); exit(); }";
        script(text).run().is("499999500000");
    });
}

#[test]
fn loops_nest_deeper_than_calls_do() {
    on_every_kernel();
    let heads: String = (0..12)
        .map(|depth| format!("for ($i{depth} : 0..@two) {{ "))
        .collect();
    let tails = "} ".repeat(12);
    let text = format!("begin {{ @two = 2; $n = 0; {heads} $n++; {tails} print($n); exit(); }}");
    with_new_and_old_features(|script| {
        script(&text).run().has("4096\n");
    });
}

#[test]
fn jumps_leave_the_right_loop() {
    let text = r#"begin {
        for ($i : 0..100) {
            if ($i == 1) { continue; }
            $j = 0;
            while (true) {
                if (++$j > $i) { break; }
                if ($j == 2) { continue; }
                if ($i == 4) { exit(); return; }
                printf("%d.%d ", $i, $j);
            }
        }
        print("not reached");
    }"#;
    with_new_and_old_features(|script| {
        script(text).run().is("2.1 3.1 3.3");
    });
}

#[test]
fn an_endless_loop_is_stopped_and_reported() {
    let text = "begin { $n = 0; while (pid > 0) { $n++; } print($n > 8000000); exit(); }";
    with_new_and_old_features(|script| {
        script(text).run().is("true").stderr_has("loop");
    });
}

#[test]
fn loops_see_the_event() {
    on_every_kernel();
    let text = "t:raw_syscalls:sys_enter /pid == $1 && syscall_name(args.id) == \"getppid\"/ {
        for ($i : 0..3) { @ = sum(args.args[0] + $i); } }";
    let out = trace(text, workload("getppid").arg(10));
    assert_eq!(out.value("@"), 3 * 45 + 10 * 3);
}

#[test]
fn probes_that_preempt_each_other_keep_their_own_strings() {
    let (calls, threads) = (300, 64);
    // The loop makes it likely that a thread is preempted between reading its path and using it.
    let text = format!(
        "uprobe:{}:visit /pid == $1/ {{
            $path = str(arg0); $thread = arg1; $n = 0;
            for ($i : 0..2000) {{ $n += $thread; }}
            @[$path, $n / 2000] = count(); }}",
        workload_path("crowd")
    );
    with_new_and_old_features(|script| {
        let out = script(&text).tracing(workload("crowd").args([calls, threads]));
        let key = |n| format!("/{n}/{}, {n}", "x".repeat(100 + n as usize));
        assert_eq!(
            out.rows("@"),
            (0..threads).map(|n| (key(n), calls)).collect()
        );
    });
}

#[test]
fn strings_of_great_capacity_are_compared_and_searched() {
    on_every_kernel();
    let text = format!(
        "config = {{ max_strlen = 20000; }}
        uprobe:{}:visit /pid == $1/ {{
            $path = str(arg0);
            @same = sum($path == str(arg0)); @shifted = sum($path == str(arg0 + 1));
            @found = sum(strcontains($path, \"1/xxxxxxxxxxxx\")); }}",
        workload_path("crowd")
    );
    let out = trace(text, workload("crowd").args([2, 3]));
    assert_eq!(
        ["@same", "@shifted", "@found"].map(|map| out.value(map)),
        [6, 0, 2]
    );
}

#[test]
fn a_zero_in_kernel_memory_is_told_from_a_failed_read() {
    on_every_kernel();
    let probe = "t:syscalls:sys_enter_getppid /pid == $1/";
    let good = format!(
        "{probe} {{ @own = sum(curtask->tgid == pid(init)); @zero = sum(curtask->ptrace); }}"
    );
    let out = trace(good, workload("getppid").arg(7));
    assert_eq!([out.value("@own"), out.value("@zero")], [7, 0]);
    out.stderr_lacks("Reads that failed");

    let bad = format!(
        "{probe} {{ @ = sum(((struct task_struct *)(curtask->ptrace + 0xffff000000000000))->pid); }}"
    );
    let out = trace(bad, workload("getppid").arg(7));
    assert_eq!(out.value("@"), 0);
    out.stderr_has("Reads that failed and gave zero or nothing: 7");
}

#[test]
fn ids_are_those_of_the_tracers_namespace() {
    on_every_kernel();
    let namespace = ["unshare", "--pid", "--fork", "--mount-proc"];
    let own = "begin { printf(\"%d %d %d\\n\", pid, tid < 10, pid(init) > 1); exit(); }";
    script(own).under(namespace).run().is("1 1 1");

    // The workload is process 1 of a namespace below the tracer's, and has another id in that one.
    let below = "t:syscalls:sys_enter_getppid /pid > 1 && comm == \"getppid\"/ { @ = count(); }";
    let target = workload("getppid")
        .arg(5)
        .under(["unshare", "--pid", "--fork"]);
    assert_eq!(
        script(below)
            .child(target)
            .under(namespace)
            .run()
            .value("@"),
        5
    );
}

#[test]
fn no_probe_runs_once_one_has_exited() {
    let text =
        "t:syscalls:sys_enter_getppid /pid == $1/ { @calls++; if (@calls == 3) { exit(); } }";
    let out = script(text.replace("$1", "cpid"))
        .child(workload("getppid").arg(100_000))
        .run();
    assert_eq!(out.value("@calls"), 3);
}

#[test]
fn the_limit_on_locked_memory_is_no_obstacle() {
    on_every_kernel();
    let text = "begin { @[pid] = count(); print(len(@)); exit(); }";
    script(text)
        .under(["prlimit", "--memlock=4096:"])
        .run()
        .has("1\n");
}

/// A program can have only 256 functions.
#[test]
fn a_long_probe_has_hundreds_of_loops_and_searches() {
    let line = |n| {
        format!("for ($i : 0..@three) {{ $sum += $i; }} $found += strcontains(comm, \"x{n}\");\n")
    };
    let lines: String = (0..400).map(line).collect();
    let text = format!(
        "config = {{ print_maps_on_exit = false; }}
        begin {{ @three = 3; $sum = 0; $found = 0; {lines} $found += strcontains(comm, \"ond\");
            print(($sum, $found)); exit(); }}"
    );
    with_new_and_old_features(|script| {
        script(&text).run().is("(1200, 1)");
    });
}
