//! Everything in examples/, taken from the files there.

use std::fs;

use crate::harness::*;

/// The command under a comment in the README.
fn one_liner(comment: &str) -> String {
    let readme = fs::read_to_string(repository("examples/README.md")).unwrap();
    let (_, rest) = readme.split_once(&format!("# {comment}\nsonde ")).unwrap();
    rest.lines().next().unwrap().into()
}

fn through_shell(arguments: &str) -> Cmd {
    program("sh")
        .arg("-c")
        .arg(format!("exec \"$0\" {arguments} \"$@\""))
        .arg(SONDE)
}

/// A guest runs a one-liner just as it is written. This machine is shared, so here it gets `-p`.
fn run_on(comment: &str, target: Cmd) -> Output {
    on_every_kernel();
    let sonde = through_shell(&one_liner(comment));
    if !in_guest() {
        return sonde.arg("-p").tracing(target);
    }
    let sonde = sonde.attach();
    target.run();
    sonde.interrupt()
}

fn run_script(name: &str) -> Output {
    let path = repository("examples").join(name);
    sonde([path.display()])
        .arg("-p")
        .tracing(workload("chores"))
}

#[test]
fn every_example_has_a_test() {
    let tests = include_str!("examples.rs");
    let readme = fs::read_to_string(repository("examples/README.md")).unwrap();
    let comments = readme
        .lines()
        .skip(1)
        .filter_map(|line| line.strip_prefix("# "));
    let files = fs::read_dir(repository("examples")).unwrap();
    let files = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    for name in comments
        .map(String::from)
        .chain(files.filter(|name| name.ends_with(".bt")))
    {
        assert!(tests.contains(&format!("{name:?}")), "nothing runs {name}");
        assert!(readme.contains(&name), "the README leaves out {name}");
    }
}

#[test]
fn signals() {
    let out = run_on("Who sends signals, and to whom", workload("chores"));
    out.matches(r"^\d\d:\d\d:\d\d chores \(PID \d+\) sent signal 10 to \d+$");
    let line = out
        .stdout
        .lines()
        .find(|line| line.contains("chores"))
        .unwrap();
    let receiver = line.rsplit(' ').next().unwrap();
    out.has(&format!("(PID {receiver}) sent signal 10"));
}

#[test]
fn receive_buffers() {
    let comment = "The sizes of a server's receive buffers";
    run_on(comment, workload("chores").arg("mysqld"))
        .matches(r"^@bytes:\s+\[512, 1K\) +300 \|@{52}\|$");
    run_on(comment, workload("chores")).lacks("|");
}

#[test]
fn receive_latency() {
    let out = run_on(
        "Receive latency, by the number of bytes received",
        workload("chores"),
    );
    out.has("@usecs[77]:").lacks("@ts");
    let buckets = out.stdout.lines().filter_map(|line| line.split_once('|'));
    let counts = buckets.map(|(left, _)| left.split_whitespace().last().unwrap());
    assert_eq!(
        counts
            .map(|count| count.parse::<u32>().unwrap())
            .sum::<u32>(),
        300,
        "{out}"
    );
}

#[test]
fn frequent_syscalls() {
    let out = run_on(
        "The ten most frequent syscalls, each second",
        workload("getppid").arg(20_000),
    );
    // A second that ends just as the calls begin has too few of them to be among its top ten.
    let calls = out.rows("@")["tracepoint:syscalls:sys_enter_getppid"];
    assert!((19_900..=20_000).contains(&calls), "{out}");
}

#[test]
fn kernel_reads() {
    needs!(Kprobes);
    let out = run_on(
        "The kernel's paths to a read, and the bytes read",
        workload("chores").arg("reader"),
    );
    let mut ours = out.rows("@");
    ours.retain(|key, _| key.ends_with(", reader") && key.contains("vfs_read"));
    assert_eq!(ours.values().sum::<i64>(), 50, "{out}");
    out.matches(r"^@: \{ \.count = \d{2,}, ");
}

#[test]
fn allocations() {
    on_every_kernel();
    let arguments = one_liner("Where a command allocates memory");
    let out = through_shell(&arguments).run();
    // The C library gives each open directory a 32 KiB buffer.
    let rows = out.rows("@");
    let directory = rows
        .iter()
        .find(|(stack, _)| stack.contains("opendir") || stack.contains("alloc_dir"));
    assert!(
        directory.is_some_and(|(_, &bytes)| bytes >= 32 << 10),
        "{out}"
    );
    out.matches(r"^\s+\w*malloc\+0\b").matches("^usr$");
}

/// A new database, and the folder of the newest PostgreSQL.
pub struct Cluster {
    pub installed: String,
    pub data: tempfile::TempDir,
}

impl Cluster {
    pub fn new() -> Self {
        let versions = fs::read_dir("/usr/lib/postgresql").unwrap();
        let newest = versions.map(|version| version.unwrap().path()).max();
        let cluster = Self {
            installed: newest.unwrap().display().to_string(),
            data: tempfile::tempdir().unwrap(),
        };
        program("chown")
            .arg("postgres")
            .arg(cluster.data.path().display())
            .run();
        cluster.program("initdb").arg("--no-sync").run();
        cluster
    }

    pub fn program(&self, name: &str) -> Cmd {
        let folder = self.data.path().display();
        program(format!("{}/bin/{name}", self.installed))
            .env("PGDATA", &folder)
            .env("PGHOST", &folder)
            .dir("/")
            .under(["setpriv", "--reuid=postgres"])
    }
}

#[test]
fn postgresql_queries() {
    let cluster = Cluster::new();
    let mut backend = cluster
        .program("postgres")
        .args(["--single", "postgres"])
        .spawn();
    backend.wait_for("backend>");

    let arguments = one_liner("The queries of a PostgreSQL backend")
        .replace("/usr/lib/postgresql/15", &cluster.installed)
        .replace("PID", &backend.pid().to_string());
    let sonde = through_shell(&arguments).attach();
    backend.send_line("select 6 * 7;");
    backend.send_line("select 'second';");
    backend.finish().has("\"42\"");
    sonde.finish().is("select 6 * 7;\nselect 'second';");
}

#[test]
fn parents_on_cpu() {
    let out = run_on("Whose children are on the CPU", workload("chores"));
    let this_thread = fs::read_to_string("/proc/thread-self/comm").unwrap();
    assert!(
        out.value(&format!("@[{}]", this_thread.trim_end())) >= 2,
        "{out}"
    );
}

#[test]
fn failed_opens() {
    run_script("failed-opens.bt")
        .has("chores: /no/such/chore: No such file or directory\n")
        .lacks("/dev/zero");
}

#[test]
fn leaks() {
    assert_eq!(run_script("leaks.bt").value("@leaked[4321]"), 3);
}

#[test]
fn seeks_divide_with_their_sign() {
    let out = run_script("seeks.bt");
    assert_eq!(
        out.rows("@pages"),
        [("-3".into(), 1), ("2".into(), 1)].into()
    );
    assert_eq!(out.value("@mean_bytes"), -3072);
}

#[test]
fn signed_division_rounds_towards_zero() {
    on_every_kernel();
    // In `end` the number comes from a map, so the kernel does the dividing.
    script("begin { $a = -7; print($a / 2); @a = $a; } end { print((@a / 2, @a % 2, 7 / (@a + 5))); clear(@a); }")
        .run()
        .is("-3\n(-3, -1, -3)");
}

#[test]
fn sleeps() {
    run_script("sleeps.bt").is("chores sleeps for 12 ms");
}

#[test]
fn syscall_time() {
    run_script("syscall-time.bt").matches(r"^@ns\[recvfrom\]: \{ \.count = 300, ");
}

#[test]
fn file_reads() {
    run_script("file-reads.bt")
        .matches(r"^device +zero +50 +100\.0 +0\.0 +1 +\d+\.\d +\d+\.\d$")
        .matches(r"^library +libc\.so\.6 ");
}

#[test]
fn syscall_top() {
    run_script("syscall-top.bt")
        .matches(r"^COMM +SYSCALL +NS\.COUNT +NS\.P50 +NS\.P99 +NS\.MAX$")
        .matches(r"^chores +recvfrom +\d+ ")
        .matches(r"^\[\d+K, \d+K\) +\| *[░▒▓█]");
}

#[test]
fn slow_requests() {
    let path = repository("examples").join("slow-requests.bt");
    let out = sonde([path.display()])
        .child(workload("twists").arg("requests"))
        .args(["handle", "--", "--ms=1000000"])
        .run();
    out.matches(r"^handle\(17\) = -1 in \d+\.\d{3} ms$");
    assert_eq!(out.stdout.matches("handle(").count(), 4, "{out}");
    assert_eq!(out.stdout.matches(" ms  write = ").count(), 12, "{out}");
}

#[test]
fn programs_of_a_command() {
    let out = through_shell(&one_liner(
        "Every program that a command runs, with its arguments",
    ))
    .run();
    assert_eq!(out.value("@[ls /]"), 1);
    assert_eq!(out.value("@[id -u]"), 1);
}

#[test]
fn opens_by_container() {
    run_on(
        "Opens by pod and container, with the pid that the container sees",
        workload("chores"),
    )
    .matches(r"^@\[.*, .*, \d+, chores\]: \d+$");
}
