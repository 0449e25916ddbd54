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

/// A cgroup with a limit on memory, in whichever version has that controller.
struct Small(std::path::PathBuf);

impl Small {
    fn new(bytes: u64) -> Self {
        let versions = [
            ("/sys/fs/cgroup/memory", "limit_in_bytes"),
            ("/sys/fs/cgroup", "max"),
        ];
        let mut mounted = versions.into_iter();
        let (root, file) = mounted.find(|it| fs::exists(it.0).unwrap()).unwrap();
        let small = Self(format!("{root}/sonde-small-{}", std::process::id()).into());
        fs::create_dir(&small.0).unwrap();
        fs::write(small.0.join(format!("memory.{file}")), bytes.to_string()).unwrap();
        small
    }
}

impl Drop for Small {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn a_map_stays_within_the_memory_of_sondes_cgroup() {
    const CALLS: i64 = 500_000;
    let small = Small::new(48 << 20);
    let enter = format!("echo $$ > {}/cgroup.procs; exec \"$@\"", small.0.display());
    let text = "config = { print_maps_on_exit = false }
        t:syscalls:sys_enter_getppid /pid == $1/ { @calls++; @m[@calls] = 1; }
        end { print(len(@m)); }";
    let tracer = script(text).under(["sh", "-c", &enter, "sh"]);
    let out = tracer.tracing(workload("getppid").args([CALLS, 1]));
    out.stderr_has("Updates lost to a full map");
    let totals = out.stderr.lines().filter(|line| line.contains("WARNING"));
    let lost = totals.filter_map(|line| line.rsplit_once(": ")?.1.parse::<i64>().ok());
    let kept: i64 = out.lines()[0].parse().unwrap();
    assert_eq!(kept + lost.sum::<i64>(), CALLS, "{out}");
    assert!(kept < CALLS / 2, "{out}");
}
