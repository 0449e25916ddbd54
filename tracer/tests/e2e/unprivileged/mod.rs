//! The tools as an ordinary user, with each source in turn; `sonde stack` and `sonde doctor`.

mod profiles;
mod safety;
mod stack;
mod syscalls;

use crate::harness::*;

/// A source of samples and waits, and the calls that must fail for it to be the best one.
#[derive(Debug, Clone, Copy)]
pub struct Source {
    name: &'static str,
    refused: &'static str,
}

pub const PERF: Source = Source {
    name: "perf events",
    refused: "none",
};
pub const PTRACE: Source = Source {
    name: "ptrace",
    refused: "perf_event_open",
};
const PROC: Source = Source {
    name: "/proc",
    refused: "perf_event_open,ptrace",
};

fn refusing(calls: &str, command: Cmd) -> Cmd {
    command.under([workload_path("refuse"), calls.into()])
}

impl Source {
    /// `words` have spaces between.
    pub fn sonde(self, words: &str) -> Cmd {
        refusing(self.refused, sonde(words.split(' '))).as_user()
    }

    #[track_caller]
    fn run(self, words: &str, command: &[&str]) -> Output {
        let out = self.sonde(words).arg("--").args(command).run();
        out.stderr_has(&format!("Using {}", self.name));
        assert_eq!(out.stderr.matches("Using ").count(), 1, "{out}");
        out
    }

    #[track_caller]
    pub fn attach(self, words: &str, target: &Process) -> Process {
        let mut tracer = self.sonde(words).arg("-p").arg(target.pid()).spawn();
        let announcement = format!("Using {}", self.name);
        tracer.wait_until("its source", |_, stderr| stderr.contains(&announcement));
        tracer
    }
}

/// The total of the folded stacks that hold `frames`.
fn weight(out: &Output, frames: &str) -> f64 {
    let stacks = out.stdout.lines().filter(|line| line.contains(frames));
    let weights = stacks.filter_map(|line| line.rsplit_once(' ')?.1.parse::<f64>().ok());
    weights.sum()
}

/// Waits until each thread but `running` of them sleeps in a system call.
fn settle(process: &mut Process, running: usize) {
    let tasks = format!("/proc/{}/task", process.pid());
    process.wait_until("its threads to sleep", |_, _| {
        let threads = std::fs::read_dir(&tasks).unwrap().flatten();
        let places = threads.map(|it| std::fs::read_to_string(it.path().join("syscall")).unwrap());
        places.filter(|place| place.starts_with("running")).count() == running
    });
}

fn hung(build: &str) -> Process {
    let mut process = workload(build).as_user().spawn();
    process.wait_for("ready");
    settle(&mut process, 1);
    process
}

#[test]
fn what_needs_the_kernel_names_what_is_missing() {
    let missing = "Missing CAP_BPF and CAP_PERFMON";
    let counter = script("t:syscalls:sys_enter_read { @ = count(); }");
    (counter.clone().as_user().fails(missing)).stderr_has("sonde doctor");
    PERF.sonde("execsnoop").fails(missing);
    PERF.sonde("profile -K -- true").fails(missing);
    refusing("bpf", counter.clone()).fails("The bpf system call is blocked");
    (counter.under(["unshare", "-r"])).fails("outside this user namespace");
    PERF.sonde("strace").fails("give -p PID or a command");
    PROC.sonde("strace true")
        .fails("a seccomp filter blocks ptrace");
    PROC.sonde("profile -- true")
        .fails("a seccomp filter blocks perf_event_open");

    let foreign = program("sleep").arg(1000).spawn();
    for tool in ["profile", "offcputime", "strace", "stack"] {
        let tool = PERF.sonde(tool).arg("-p").arg(foreign.pid());
        tool.fails("needs CAP_SYS_PTRACE: it belongs to user 0");
    }
}

#[test]
fn root_falls_back_where_bpf_is_blocked() {
    let out = refusing("bpf", sonde(["syscount", "-T", "0", "--", "true"])).run();
    out.matches(r"(?m)^execve +1$").stderr_has("Using ptrace");
}

#[test]
fn doctor_says_what_works_and_how_to_get_the_rest() {
    let root = sonde(["doctor"]).run();
    root.matches(r"eBPF +yes")
        .matches(r"profile, top +yes +with eBPF");
    let user = PERF.sonde("doctor").run();
    user.matches(r"eBPF +no +this process lacks CAP_BPF and CAP_PERFMON")
        .matches(r"profile, top +yes +with perf events")
        .has("eBPF: run sonde as root");
    (PTRACE.sonde("doctor").run())
        .matches(r"perf events +no +a seccomp filter blocks")
        .matches(r"profile, top +yes +with ptrace and /proc");
    (PROC.sonde("doctor -p").arg(std::process::id()).run())
        .matches(r"strace, syscount +no")
        .matches(r"offcputime, locks +yes +with /proc")
        .matches(r"process \d+ +no .* belongs to user 0");
}

#[test]
fn needs_no_file_that_it_can_write() {
    let sonde = xtask::cache::public_copy(SONDE.as_ref()).unwrap();
    let tools = "profile offcputime locks syscount strace";
    let script = format!(
        "for at in / /tmp /var/tmp /dev/shm; do mount --bind $at $at; mount -o remount,bind,ro $at; done
         cd /tmp; exec setpriv --reuid={USER} --regid={USER} --clear-groups sh -ec '
           if touch /tmp/written; then exit 1; fi
           for tool in {tools}; do $0 $tool -- sleep 0.01; done; $0 stack $$' {}",
        sonde.display()
    );
    let out = program("unshare").args(["-m", "sh", "-c", &script]).run();
    out.matches(r"- +sleep \(\d+\)").has("sleeping in wait4(");
    out.stderr_has("Read-only")
        .stderr_has("+++ exited with 0 +++");
}
