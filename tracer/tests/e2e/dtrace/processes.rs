//! The syscall, proc, sched, pid, USDT and profile providers.

use super::*;

#[test]
fn syscall_one_liners() {
    on_every_kernel();
    let out = on_errands(
        r#"
        syscall::open*:entry /pid == $target/ { printf("open %s %s\n", execname, copyinstr(arg0)); }
        syscall::getppid:entry, syscall::kill:entry, syscall::write:entry /pid == $target/ {
            @calls[execname, probefunc] = count();
        }
        syscall::openat:entry /pid == $target/ { self->path = arg1; self->spec = speculation(); }
        syscall::openat:entry /self->spec/ { speculate(self->spec); printf("held %s\n", copyinstr(arg1)); }
        syscall::openat:return /self->path && arg0 == -1 && errno == ENOENT/ {
            printf("failed %s %d\n", copyinstr(self->path), errno);
            commit(self->spec);
        }
        syscall::openat:return /self->path/ { discard(self->spec); self->path = 0; self->spec = 0; }
        syscall::write:entry /pid == $target/ {
            @bytes[fds[arg0].fi_name, fds[arg0].fi_dirname == cwd] = sum(arg2);
            @least = min(arg2); @most = max(arg2); @mean = avg(arg2); @spread = stddev(arg2);
            @third = sum(uregs[R_RDX] == args[2]);
        }
        sysinfo:::writech /pid == $target/ { @sizes = lquantize(arg0, 0, 400, 200); }
        END {
            printa("calls %s %s %@d\n", @calls);
            printa("bytes %s %d %@d\n", @bytes);
            printa("sizes %@d %@d %@d %@d %@d\n", @least, @most, @mean, @spread, @third);
        }"#,
    );
    out.has("open errands notes\nopen errands absent\n");
    assert_eq!(labelled(&out, "failed").last().unwrap(), "absent 2");
    out.has("held absent\n").lacks("held notes");
    // The thread that calls getppid has another name.
    expect(
        &out,
        "calls",
        &["errands getppid 1", "errands kill 2", "errands write 4"],
    );
    expect(&out, "bytes", &["notes 1 1000"]);
    expect(&out, "sizes", &["100 400 250 111 4"]);
    out.matches(r"^ +0 \|@{10} +1 +\n +200 \|@{20} +2 +\n +>= 400 \|@{10} +1 +$");
}

#[test]
fn a_command_s_syscalls_start_with_its_own() {
    let out = on_errands(
        r#"syscall:::entry /pid == $target/ { @[probefunc] = count(); }
        syscall::read:return /pid == $target && arg0 == 1/ { printf("stray\n"); }"#,
    );
    out.matches("^  chdir +1$").matches("^  write +4$");
    out.lacks("execve").lacks("stray");
}

#[test]
fn proc_one_liners() {
    on_every_kernel();
    let out = on_errands(
        r#"
        proc:::exec-success /ppid == $target/ { printf("ran %s\n", curpsinfo->pr_psargs); }
        proc:::exec /progenyof($target)/ { printf("exec %s\n", args[0]); }
        proc:::exec-failure /ppid == $target/ { printf("errno %d\n", args[0]); }
        proc:::create /pid == $target/ { printf("child %s %d\n", args[0]->pr_fname, args[0]->pr_ppid == pid); }
        proc:::lwp-create, proc:::lwp-start, proc:::start, proc:::lwp-exit /pid == $target || ppid == $target/ {
            @[probename] = count();
        }
        proc:::exit /ppid == $target/ { printf("exit %s %d\n", execname, args[0]); }
        proc:::signal-send, proc:::signal-discard /pid == $target && args[1]->pr_pid == pid/ {
            printf("signal %s %d\n", probename, args[2]);
        }
        proc:::signal-handle /pid == $target/ { printf("signal handle %d %d\n", args[0], args[1]->si_pid == pid); }
        END { printa("count %s %@d\n", @); }"#,
    );
    expect(&out, "ran", &["true one two"]);
    expect(&out, "exec", &["/absent", "/bin/true"]);
    expect(&out, "errno", &["2"]);
    expect(&out, "child", &["errands 1", "errands 1"]);
    expect(
        &out,
        "count",
        &["start 2", "lwp-create 3", "lwp-start 3", "lwp-exit 4"],
    );
    expect(&out, "exit", &["true 1", "errands 2"]);
    expect(
        &out,
        "signal",
        &["signal-send 10", "handle 10 1", "signal-discard 12"],
    );
}

#[test]
fn sched_one_liners() {
    on_every_kernel();
    let out = on_errands(
        r#"
        pid$target::nap:entry { self->naps = 1; napper = tid; }
        pid$target::nap:return { self->naps = 0; napper = 0; }
        sched:::sleep /self->naps/ { @sleeps = count(); self->asleep = 1; }
        sched:::off-cpu /self->naps/ { self->left = timestamp; @stacks[stack()] = count(); }
        sched:::on-cpu /self->asleep && self->left/ { @away = min(timestamp - self->left); self->asleep = 0; }
        sched:::wakeup /napper && args[0]->pr_lwpid == napper/ { @woken[args[1]->pr_fname] = count(); }
        sched:::enqueue /napper && args[0]->pr_lwpid == napper/ { queued[args[0]->pr_lwpid] = timestamp; }
        sched:::dequeue /queued[args[0]->pr_lwpid]/ { @waits = count(); queued[args[0]->pr_lwpid] = 0; }
        END {
            printa("sleeps %@d\n", @sleeps); printa("away %@d\n", @away);
            printa("woken %s\n", @woken); printa("waits %@d\n", @waits);
        }"#,
    );
    // The thread may also wait for a page, and be preempted before it has gone to sleep.
    assert!(
        number(&out, "sleeps") >= 1 && number(&out, "away") > 0 && number(&out, "waits") >= 1,
        "{out}"
    );
    expect(&out, "woken", &["errands"]);
    out.matches(r"^ {14}vmlinux`\w*nanosleep\+0x[0-9a-f]+$");
}

#[test]
fn pid_and_profile_one_liners() {
    let out = on_errands(
        r#"
        pid$target::malloc:entry /arg0 > 1000 && arg0 < 1006/ { @sizes[probemod] = quantize(arg0); }
        pid$target:libc:*alloc:entry /arg0 == 1003/ { printf("called %s\n", probefunc); }
        pid$target:a.out:inner:entry { printf("inner %d %A\n", arg0, ucaller); ustack(3); }
        pid$target:a.out:outer:return { printf("outer %d\n", arg1); }
        pid$target::spin:entry, pid$target::nap:entry { self->cpu = vtimestamp; self->wall = timestamp; }
        pid$target::spin:return, pid$target::nap:return {
            this->cpu = vtimestamp - self->cpu;
        }
        pid$target::spin:return, pid$target::nap:return {
            printf("%s %d\n", probefunc, 100 * this->cpu / (timestamp - self->wall));
            printf("%s_ms %d\n", probefunc, this->cpu / 1000000);
        }
        profile-997 /pid == $target && arg1/ { @hot[ufunc(arg1)] = count(); @in[umod(arg1)] = count(); }
        END { trunc(@hot, 1); trunc(@in, 1); printa("hot %A\n", @hot); printa("in %A\n", @in); }"#,
    );
    out.matches(
        r"^  libc\.so\.6 +\n +value  -+ Distribution -+ count +\n +256 \| +0 +\n +512 \|@{40} 5 +$",
    );
    expect(&out, "called", &["malloc"]);
    out.matches(r"^inner 20 errands\S*`outer\+0x\w+\n\n {14}errands\S*`inner\n +\S+`outer\+0x\w+\n +\S+`main\+0x\w+\nouter 41$");
    assert!(
        number(&out, "spin_ms") >= 29 && number(&out, "spin") <= 100,
        "{out}"
    );
    assert!(number(&out, "nap") < 100, "{out}");
    out.matches(r"^hot errands\S*`spin$")
        .matches(r"^in errands[^`\s]*$");
}

#[test]
fn a_running_process_is_named_by_its_pid() {
    let [mut traced, other] = [(); 2].map(|()| program("cat").spawn());
    traced.send_line("ready");
    traced.wait_for("ready");
    let text = format!(
        r#"pid{}:libc.so.1:write:entry, pid$target:libc:write:entry /arg2 > 3/ {{ printf("[%s]", stringof(copyin(arg1, 3))); }}"#,
        traced.pid()
    );
    let mut tracer = dtrace(&text).arg("-p").arg(traced.pid()).spawn();
    tracer.wait_until("the probes", |_, stderr| {
        stderr.contains("matched 1 probe\n")
    });
    for (mut cat, line) in [(other, "unseen"), (traced, "seen")] {
        cat.send_line(line);
        cat.wait_for(line);
        cat.signal(Signal::TERM);
    }
    let out = tracer.finish();
    out.has("write:entry [see]\n")
        .lacks("[uns]")
        .stderr_has("has exited");
}

#[test]
fn usdt_providers() {
    let text = r#"demo$target:::guarded { printf("text %s\n", copyinstr(arg0)); }
        demo$target::main:tw* { printf("fired %s %d %d\n", probefunc, probeprov == strjoin("demo", lltostr(pid)), arg0); }"#;
    let out = dtrace(text).arg("-q").child(workload("markers")).run();
    expect(&out, "text", &["raised"]);
    expect(&out, "fired", &["main 1 7", "main 1 1"]);
}
