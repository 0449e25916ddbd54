//! Kernel stacks and symbols.

use super::*;

/// Where a system call enters the kernel.
const ENTRY: &str = r"(entry_SYSCALL_64|el0t?_(64_)?sync)\S*";

/// sys_enter_getppid and sys_exit_getppid pass through different functions, so a stack that was
/// recognised wrongly would show in the other map.
#[test]
fn names_a_stack_at_each_kind_of_tracepoint() {
    on_every_kernel();
    let text = "t:raw_syscalls:sys_enter /pid == $1 && args.id == GETPPID/ { @[kstack] = count(); }
        rawtracepoint:sys_exit /pid == $1/ { @exits[kstack] = count(); @all = count(); }";
    let out = trace(for_this_processor(text), chain("plain", 5000));
    assert_all(&out, &format!(".*(enter|do_syscall_64).* {ENTRY}"), 5000);
    let exits = stacks(&out, "@exits");
    assert_eq!(exits.values().sum::<i64>(), out.value("@all"));
    assert!(
        exits
            .keys()
            .all(|stack| !stack.contains("sys_enter") && !stack.contains('?')),
        "{out}"
    );
}

/// All three reach the probe at nearly the same depth, by different ways.
#[test]
fn tells_apart_the_callers_of_a_function() {
    needs!(Kprobes);
    let workload = workload("writes").arg(3000);
    for probe in ["kprobe", "fentry"] {
        let text = format!(
            "{probe}:rw_verify_area /pid == $1 && comm == \"writes\"/ {{ @[kstack] = count(); }}"
        );
        let out = trace(text, workload.clone());
        for (call, count) in [("write", 3000), ("pwrite64", 6000), ("writev", 9000)] {
            let pattern = format!(
                r".*rw_verify_area (vfs_writev?|do_iter_write) .*(ksys|_sys|do)_{call} .*{ENTRY}"
            );
            assert_eq!(total(&out, &pattern), count, "{call}\n{out}");
        }
    }
}

#[test]
fn takes_both_stacks_at_each_context_switch() {
    let text = "t:sched:sched_switch /pid == $1 && comm == \"writes\" && args.prev_state == 1/ {
        @[kstack] = count(); @user[ustack] = count(); }";
    let out = trace(text, workload("writes").args([0, 500]));
    let sleeps = total(&out, &format!(".*schedule .*nanosleep .*{ENTRY}.*"));
    let user = stacks(&out, "@user");
    let from_main = user
        .iter()
        .filter(|(stack, _)| stack.contains("nanosleep") && stack.ends_with(" _start"));
    assert!(sleeps > 250, "{out}");
    assert_eq!(
        from_main.map(|(_, count)| count).sum::<i64>(),
        sleeps,
        "{out}"
    );
}

#[test]
fn names_an_address() {
    script(r#"begin { print(ksym(kaddr("schedule") + 1)); print(ksym(16)); }"#)
        .run()
        .is("schedule\n0x10");
}
