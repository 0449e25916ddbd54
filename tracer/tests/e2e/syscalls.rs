//! The `syscalls` tracepoints: alone, and many behind the raw tracepoint.

use crate::harness::*;

/// Enough further probes that all go behind the raw tracepoint.
const MANY: &str = "t:syscalls:sys_*_*a* /pid == $1/ { @unused = count(); }";

/// Checks a script by each route, with this kernel's features and with the oldest kernel's.
fn every_way(text: &str, target: &Cmd, check: impl Fn(Output)) {
    let releases: &[_] = if in_guest() {
        &["99.0"]
    } else {
        &["99.0", "5.10"]
    };
    for release in releases {
        for more in ["", MANY] {
            let tracer = script(format!(
                "{text} {more} end {{ @unused = count(); clear(@unused); }}"
            ));
            check(
                tracer
                    .env("SONDE_KERNEL_FEATURES", release)
                    .tracing(target.clone()),
            );
        }
    }
}

#[test]
fn strings_on_untouched_pages_are_read() {
    on_every_kernel();
    let text = r#"
        t:syscalls:sys_enter_openat /pid == $1 && strncmp(str(args.filename), "/absent", 7) == 0/ {
            @entered[tid] = nsecs;
            @paths[str(args.filename)] = count();
            printf("open %d %s\n", args.dfd, str(args.filename));
        }
        t:syscalls:sys_exit_openat /@entered[tid]/ {
            printf("gave %d %d\n", args.ret, nsecs > @entered[tid]);
            delete(@entered, tid);
        }
        t:syscalls:sys_enter_write /pid == $1/ { printf("write %r\n", buf(args.buf, args.count)); }
        t:syscalls:sys_enter_execve /pid == $1 && comm == "untouched"/ {
            printf("exec %s: ", str(args.filename));
            join(args.argv);
        }"#;
    every_way(text, &workload("untouched"), |out| {
        out.stderr_lacks("Reads that failed").is("\
            open -100 /absent/whole\ngave -2 1\nopen -100 /absent/across-pages\ngave -2 1\n\
            write unseen\nexec /bin/true: true one two\n\
            @paths[/absent/across-pages]: 1\n@paths[/absent/whole]: 1");
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_syscall_is_not_taken_for_another() {
    let text =
        "t:syscalls:sys_*_writev, t:syscalls:sys_*_pipe2 /pid == $1/ { @[probe] = count(); }";
    every_way(text, &workload("untouched"), |out| {
        let probes: Vec<_> = out.rows("@").into_keys().collect();
        assert_eq!(
            probes,
            ["enter", "exit"].map(|end| format!("tracepoint:syscalls:sys_{end}_pipe2"))
        );
    });
}

#[test]
fn a_wildcard_counts_each_syscall_in_order() {
    let text = "
        t:syscalls:sys_enter_getppid /pid == $1/ { @step[tid] = 1; }
        t:syscalls:sys_enter_* /pid == $1/ { @calls[probe] = count(); @step[tid] *= 2; }
        t:syscalls:sys_exit_* /pid == $1 && args.__syscall_nr == GETPPID/ { @parents[args.ret] = sum(@step[tid]); }";
    let text = for_this_processor(text);
    let out = trace(text, workload("getppid").args([500, 2]));
    assert_eq!(
        out.value("@calls[tracepoint:syscalls:sys_enter_getppid]"),
        1000
    );
    assert_eq!(
        out.value("@calls[tracepoint:syscalls:sys_enter_exit_group]"),
        1
    );
    assert_eq!(
        out.value(&format!("@parents[{}]", std::process::id())),
        2000
    );
}

#[test]
fn each_syscall_of_a_wildcard_has_its_own_arguments() {
    let text = "t:syscalls:sys_enter_pwrite64, t:syscalls:sys_enter_write /pid == $1/ { @[probe] = max(args.count); }";
    every_way(text, &workload("untouched"), |out| {
        out.is("@[tracepoint:syscalls:sys_enter_write]: 6\n@[tracepoint:syscalls:sys_enter_pwrite64]: 21");
    });
}

/// More threads than CPUs, so that a kernel which can preempts them inside the probes.
#[test]
fn the_raw_tracepoints_lose_no_call() {
    on_every_kernel();
    let text = "rawtracepoint:sys_enter /pid == $1 && arg1 == GETPPID/ {
            @entries = count();
            @numbers = sum(((struct pt_regs *)arg0)->FIRST);
        }
        rawtracepoint:sys_exit /pid == $1 && args.regs->NUMBER == GETPPID && args.ret > 0/ {
            @exits = count();
        }
        t:raw_syscalls:sys_enter /pid == $1/ { @all = count(); }";
    let text = for_this_processor(text);
    let out = trace(text, workload("getppid").args([5000, 6]));
    assert_eq!(
        ["@entries", "@exits"].map(|map| out.value(map)),
        [30_000; 2]
    );
    assert_eq!(out.value("@numbers"), 29_999 * 30_000 / 2);
    assert!(out.value("@all") > 30_000);
    out.stderr_lacks("WARNING");
}
