//! Too few descriptors, too little memory, and CPUs that come and go.

use super::*;

#[test]
fn too_few_descriptors_are_named_as_the_cause() {
    let target = echo();
    for (most, words) in [
        (4, "stack"),
        (4, "syscount -p"),
        (12, "syscount -p"),
        (20, "profile -p"),
    ] {
        let limit = format!("--nofile={most}");
        let limited = ["setpriv", "--bounding-set=-sys_resource", "prlimit", &limit];
        (tool(words).arg(target.pid()).under(limited)).fails("open files");
    }
}

#[test]
fn a_cpu_that_comes_back_is_sampled() {
    needs!(Guest);
    let mut tracer = script("profile:hz:99 /cpu == 1/ { print(1); }").attach();
    for state in ["0", "1"] {
        fs::write("/sys/devices/system/cpu/cpu1/online", state).unwrap();
    }
    tracer.wait_for("CPU 1 has come online");
    let before = tracer.stdout().lines().count();
    let _busy = program("sh")
        .args(["-c", "while :; do :; done"])
        .under(["taskset", "2"])
        .spawn();
    tracer.wait_until("samples", |stdout, _| stdout.lines().count() > before + 10);
}
