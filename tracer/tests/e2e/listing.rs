//! `-l` and `-lv`.

use crate::harness::*;

fn list(flags: &str, query: &str) -> Output {
    sonde([flags, query]).run()
}

#[test]
fn lists_the_kernels_probes_with_their_arguments() {
    on_every_kernel();
    let query = "t:syscalls:sys_enter_kill,rt:sched_wakeup,iter:task,s:m*faults";
    list("-lv", query).is("\
tracepoint:syscalls:sys_enter_kill
    int __syscall_nr
    pid_t pid
    int sig
rawtracepoint:vmlinux:sched_wakeup
    struct task_struct * p
iter:task
    struct task_struct * task
software:major-faults:
software:minor-faults:");
}

#[test]
fn lists_kernel_functions() {
    needs!(Fentry);
    list("-l", "*do_nanosleep").is("fentry:vmlinux:do_nanosleep\nkprobe:do_nanosleep");
    let out = list("-lv", "fr:vfs_read,k:vfs_read");
    out.has("fexit:vmlinux:vfs_read\n    struct file * file\n")
        .has("    ssize_t retval\nkprobe:vfs_read\n    struct file * arg0\n");
}

#[test]
fn lists_types() {
    list("-l", "struct path").is("struct path");
    list("-lv", "struct path")
        .is("vmlinux: struct path {\n\tstruct vfsmount *mnt;\n\tstruct dentry *dentry;\n};");
}

#[test]
fn lists_what_is_in_a_file() {
    let [functions, throws, markers] = ["functions", "throws", "markers"].map(workload_path);
    let out = list("-lv", &format!("u:{functions}:d*w"));
    out.has(&format!(
        "uprobe:{functions}:draw\n    const struct shape* shape\n    double scale\n"
    ));
    let out = list("-l", &format!("u:{throws}:cpp:\"shop::*\""));
    out.has(&format!("uprobe:{throws}:cpp:\"shop::Till::charge(int)\""));
    list("-l", &format!("*:{markers}:*e")).has(&format!("usdt:{markers}:demo:twice"));
}

#[test]
fn lists_what_a_process_has_mapped() {
    let mut cat = program("cat").spawn();
    cat.send_line("running");
    cat.wait_for("running");
    let out = sonde(["-l", "uprobe:*:getppid", "-p", &cat.pid().to_string()]).run();
    out.matches(r"^uprobe:/\S+/libc.so.6:getppid$");
}
