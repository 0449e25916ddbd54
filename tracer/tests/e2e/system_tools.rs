//! The tools for processes, files, the scheduler and syscalls, on events whose numbers are known.

use serde_json::{Value, json};

use crate::harness::*;

/// Runs a tool on a command, in an empty directory.
pub fn run(tool: &[&str], command: &[&str]) -> Output {
    let directory = tempfile::tempdir().unwrap();
    sonde(tool)
        .arg("--")
        .args(command)
        .dir(directory.path())
        .run()
}

fn on_events(tool: &[&str], subject: &str, count: u32) -> Output {
    run(
        tool,
        &[&workload_path("known_events"), subject, &count.to_string()],
    )
}

/// These fields of each JSON row.
pub fn fields(out: &Output, names: &[&str]) -> Vec<Value> {
    let pick = |row: Value| names.iter().map(|name| row[name].clone()).collect();
    out.json().into_iter().map(pick).collect()
}

pub fn total(histogram: &Value) -> u64 {
    histogram
        .as_array()
        .unwrap()
        .iter()
        .map(|bucket| bucket["count"].as_u64().unwrap())
        .sum()
}

#[test]
fn execsnoop_shows_arguments_parents_and_failures() {
    on_every_kernel();
    let out = run(
        &["execsnoop", "-x", "--json"],
        &[
            "/bin/sh",
            "-c",
            "/bin/true 'a b' ''; /no/such x 2>&-; exit 0",
        ],
    );
    let rows = fields(&out, &["file", "args", "result"]);
    assert_eq!(
        rows[1..],
        [
            json!(["/bin/true", ["a b", ""], 0]),
            json!(["/no/such", ["x"], -2])
        ]
    );
    assert_eq!(out.json()[1]["ppid"], out.json()[0]["pid"]);
}

#[test]
fn execsnoop_as_text() {
    let out = run(
        &["execsnoop", "-q", "-l", "^one"],
        &[
            "/bin/sh",
            "-c",
            "/bin/true one 'two\n\"'; /bin/true other; :",
        ],
    );
    out.matches(
        r#"^PCOMM +PID +PPID +RET ARGS\ntrue +\d+ +\d+ +0 "/bin/true" "one" "two\\n\\""\n$"#,
    );
}

#[test]
fn execsnoop_keeps_long_arguments_whole() {
    let long = "x".repeat(100_000);
    let out = run(&["execsnoop", "--json"], &["/bin/true", &long, "last"]);
    assert!(fields(&out, &["args"]) == [json!([[long, "last"]])]);
}

#[test]
fn execsnoop_loses_nothing_of_a_burst() {
    let out = on_events(&["execsnoop", "--json"], "execs", 10_000);
    let number = |row: &Value| {
        assert_eq!(
            (&row["args"][0], &row["args"][2]),
            (&json!("nothing"), &json!("a b"))
        );
        row["args"][1].as_str().unwrap().parse::<u32>().unwrap()
    };
    let mut numbers: Vec<_> = out.json()[1..].iter().map(number).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..10_000));
}

#[test]
fn exitsnoop() {
    on_every_kernel();
    let out = run(
        &["exitsnoop", "-x"],
        &["sh", "-c", "(exit 3); (exit 0); sh -c 'kill -9 $$'; exit 0"],
    );
    out.matches(
        r"^PCOMM +PID +PPID +TID +AGE\(s\) +EXIT_CODE\nsh .* code 3\nsh .* signal 9 \(KILL\)\n$",
    );
    assert_eq!(
        on_events(&["exitsnoop", "--json"], "threads", 3)
            .json()
            .len(),
        1
    );
    assert_eq!(
        on_events(&["exitsnoop", "--json", "-T"], "threads", 3)
            .json()
            .len(),
        4
    );
}

#[test]
fn threadsnoop() {
    let out = on_events(&["threadsnoop", "--json"], "threads", 3);
    assert_eq!(
        fields(&out, &["comm", "function"]),
        vec![json!(["known_events", "worker"]); 3]
    );
}

#[test]
fn killsnoop() {
    on_every_kernel();
    let out = on_events(&["killsnoop", "--json"], "signals", 0);
    let pid = &out.json()[0]["pid"];
    let expected = [
        json!([10, pid, 0]),
        json!([15, 0x7fff_fff0, -3]),
        json!([0, pid, 0]),
    ];
    assert_eq!(fields(&out, &["signal", "target", "result"]), expected);
    assert_eq!(
        on_events(&["killsnoop", "--json", "-s", "0,1"], "signals", 0)
            .json()
            .len(),
        1
    );
}

#[test]
fn opensnoop() {
    on_every_kernel();
    let out = on_events(&["opensnoop", "-e", "-F"], "files", 0);
    out.matches(r"^PID +COMM +FD ERR FLAGS +PATH\n");
    out.matches(r"known_events +3 +0 00001102 /\S+/data\n\d+ +known_events +-1 +2 00000000 /\S+/missing\\n\\x1b\[2J\n$");
}

#[test]
fn statsnoop() {
    on_every_kernel();
    let out = on_events(&["statsnoop", "--json"], "files", 0);
    // The loader searches for libraries first.
    let rows = fields(&out, &["path", "error"]);
    let own = [json!(["data", 0]), json!(["absent", 2])];
    assert!(rows.ends_with(&own), "{rows:?}");
}

#[test]
fn filetop() {
    on_every_kernel();
    let out = on_events(&["filetop", "-s", "writes", "-r", "1", "1000"], "files", 0);
    out.matches(r"loadavg: .*\nTID +COMM +READS +WRITES +R_Kb +W_Kb +T FILE\n\d+ +known_events +4 +6 +2 +6 +R data\n$");
}

#[test]
fn fileslower() {
    let mut rows = fields(
        &on_events(&["fileslower", "--json", "0"], "files", 0),
        &["file", "direction", "bytes"],
    );
    rows.retain(|row| row[0] == "data");
    assert_eq!(
        rows,
        [
            vec![json!(["data", "W", 1024]); 6],
            vec![json!(["data", "R", 512]); 4]
        ]
        .concat()
    );
    assert!(
        on_events(&["fileslower", "--json", "100000"], "files", 0)
            .json()
            .is_empty()
    );
}

#[test]
fn capable() {
    on_every_kernel();
    let out = run(
        &["capable", "--json", "--unique"],
        &["nice", "-n", "-1", "true"],
    );
    let nice = fields(&out, &["comm", "capability", "name"])
        .into_iter()
        .filter(|row| row[1] == 23);
    assert_eq!(Vec::from_iter(nice), [json!(["nice", 23, "CAP_SYS_NICE"])]);
}

#[test]
fn oomkill() {
    needs!(Guest);
    let script = format!(
        "cd /sys/fs/cgroup; echo +memory >cgroup.subtree_control; mkdir small; echo 8M >small/memory.max; \
         sh -c 'echo $$ >small/cgroup.procs; exec {} memory'; rmdir small",
        workload_path("known_events")
    );
    let out = run(&["oomkill", "--json"], &["sh", "-c", &script]);
    assert_eq!(
        fields(&out, &["comm", "victim_comm"]),
        [json!(["known_events", "known_events"])]
    );
}

/// Each nap ends in one wait for a CPU and starts one stay off it. Preemption adds more.
#[test]
fn scheduler_tools_see_the_naps() {
    on_every_kernel();
    // Some kernels leave out about one scheduler event in 300, for any tracer.
    const NAPS: u32 = 100;
    const SEEN: u64 = 94;
    let waits = on_events(&["runqlat", "-P", "--json"], "naps", NAPS).json();
    assert!(
        waits.len() == 1 && waits[0]["comm"] == "known_events",
        "{waits:?}"
    );
    assert!(total(&waits[0]["latency"]) >= SEEN, "{waits:?}");
    let slow = on_events(&["runqslower", "--json", "0"], "naps", NAPS).json();
    assert!(slow.len() as u64 >= SEEN, "{slow:?}");

    let stays = &on_events(&["cpudist", "-O", "--json"], "naps", NAPS).json()[0]["time"];
    let long = stays
        .as_array()
        .unwrap()
        .iter()
        .filter(|bucket| bucket["max"].as_u64() > Some(2048));
    assert!(total(&long.cloned().collect()) >= SEEN, "{stays}");
}

#[test]
fn histograms_have_the_layout_of_bcc() {
    let out = on_events(&["cpudist", "-O", "-m", "-L"], "naps", 3);
    out.matches(r"tid = \d+ known_events\n     msecs               : count     distribution\n         0 -> 1          : \d+ +\|[* ]{40}\|\n         2 -> 3 ");
}

/// What the kernel itself has counted, over all CPUs, in a line of /proc/softirqs.
fn softirqs_so_far(name: &str) -> u64 {
    let table = std::fs::read_to_string("/proc/softirqs").unwrap();
    let counts = table
        .lines()
        .find_map(|line| line.trim().strip_prefix(name))
        .unwrap();
    counts
        .split_whitespace()
        .map(|count| count.parse::<u64>().unwrap())
        .sum()
}

#[test]
fn softirqs_counts_packets() {
    on_every_kernel();
    let before = softirqs_so_far("NET_RX:");
    let tracer = sonde(["softirqs", "--json"]).attach();
    let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    for _ in 0..50 {
        socket.send_to(b"x", socket.local_addr().unwrap()).unwrap();
        socket.recv(&mut [0]).unwrap();
    }
    let rows = tracer.interrupt().json();
    let seen = rows.iter().find(|row| row["name"] == "net_rx").unwrap()["time"]["count"]
        .as_u64()
        .unwrap();
    assert!(
        (50..=softirqs_so_far("NET_RX:") - before).contains(&seen),
        "{seen}"
    );
}

#[test]
fn hardirqs_counts_disk_interrupts() {
    needs!(Guest);
    let tracer = sonde(["hardirqs", "--json"]).attach();
    program("dd")
        .args([
            "if=/dev/vda",
            "of=/dev/null",
            "iflag=direct",
            "bs=4k",
            "count=30",
        ])
        .run();
    let rows = tracer.interrupt().json();
    let of_disk = rows
        .iter()
        .filter(|row| row["name"].as_str().unwrap().starts_with("virtio"));
    assert!(
        of_disk
            .map(|row| row["time"]["count"].as_u64().unwrap())
            .sum::<u64>()
            >= 30,
        "{rows:?}"
    );
}

#[test]
fn syscount() {
    on_every_kernel();
    on_events(&["syscount", "-T", "1"], "failures", 300)
        .matches(r"\nSYSCALL +COUNT\nchdir +300\n$");
    on_events(&["syscount", "-E", "-T", "1"], "failures", 300).matches(r"\nchdir +ENOENT +100\n$");
    let by_process = on_events(&["syscount", "-P", "-e", "ESRCH", "--json"], "signals", 0);
    assert_eq!(
        fields(&by_process, &["comm", "calls"]),
        [json!(["known_events", 1])]
    );
}

#[test]
fn syscount_times_calls() {
    let out = on_events(
        &["syscount", "-L", "--syscall", "^clock_nanosleep$"],
        "naps",
        2,
    );
    let row = out
        .lines()
        .pop()
        .unwrap()
        .split_whitespace()
        .skip(1)
        .map(|word| word.parse().unwrap());
    let [calls, errors, total, least, mean, most, deviation]: [f64; 7] =
        Vec::from_iter(row).try_into().unwrap();
    assert_eq!((calls, errors), (2.0, 0.0));
    assert!(least >= 3000.0, "{}", out.stdout);
    // Two values fix all the others.
    for (figure, expected) in [
        (total, least + most),
        (mean, total / 2.0),
        (deviation, (most - least) / 2.0),
    ] {
        assert!((figure - expected).abs() < 0.01, "{}", out.stdout);
    }
}

#[test]
fn summaries_come_at_each_interval() {
    let sleeper = program("sleep").arg(1000).spawn();
    let out = sonde(["runqlat", "-T", "0.05", "3", "-p"])
        .arg(sleeper.pid())
        .run();
    assert_eq!(
        out.lines()
            .iter()
            .filter(|line| line.len() == 8 && line.contains(':'))
            .count(),
        3,
        "{}",
        out.stdout
    );
}

#[test]
fn every_tool_has_help_with_an_example() {
    for line in sonde(["tools"]).run().lines() {
        let tool = line.split(' ').next().unwrap();
        sonde([tool, "--help"])
            .run()
            .has(&format!("    sonde {tool} "))
            .has("--json")
            .has("--cgroup");
    }
}
