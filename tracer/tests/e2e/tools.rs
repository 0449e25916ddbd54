//! The packaged tools, on workloads whose stacks and times are known.

use std::fs;
use std::time::Instant;

use crate::harness::*;

/// The weight of the folded stacks that hold these texts, in this order.
fn weight(out: &Output, texts: &[&str]) -> f64 {
    let holds = |stack| {
        texts
            .iter()
            .try_fold(stack, |rest: &str, text| Some(rest.split_once(text)?.1))
    };
    let rows = out.stdout.lines().filter_map(|line| line.rsplit_once(' '));
    let rows = rows.filter(|(stack, _)| holds(stack).is_some());
    rows.map(|(_, weight)| weight.parse::<f64>().unwrap()).sum()
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64, out: &Output) {
    let is_near = (found - expected).abs() <= expected * tolerance;
    assert!(is_near, "{found} is not near {expected}\n{out}");
}

/// Runs a tool on `handoff`, and gives the time that the workload says it waited.
fn on_handoff(tool: &[&str]) -> (Output, f64) {
    let out = sonde(tool)
        .args(["--", &workload_path("handoff"), "20"])
        .run();
    let waited = out
        .stderr
        .lines()
        .find_map(|line| line.strip_prefix("off-CPU: "));
    let waited = waited.unwrap().parse().unwrap();
    (out, waited)
}

/// An emulator's clocks disagree about time on the CPU.
fn wait_tolerance() -> f64 {
    if in_guest() { 0.25 } else { 0.02 }
}

fn hung() -> Process {
    let mut process = workload("handoff").arg("hang").spawn();
    let syscall = format!("/proc/{}/syscall", process.pid());
    process.wait_until("it to block", |stdout, _| {
        let is_reading = |text: String| text.starts_with(&format!("{} ", libc::SYS_read));
        stdout.contains("ready") && fs::read_to_string(&syscall).is_ok_and(is_reading)
    });
    process
}

fn tool_names() -> Vec<String> {
    let listing = sonde(["tools"]).run();
    let names = listing
        .lines()
        .into_iter()
        .flat_map(|line| line.split(' ').next());
    names.map(String::from).collect()
}

#[test]
fn every_tool_has_help_and_shows_a_script_that_compiles() {
    let names = tool_names();
    assert!(names.contains(&"offcputime".into()));
    for name in names {
        let help = sonde([&name, "--help"]).run();
        help.has("--cgroup").has(&format!("    sonde {name} "));
        let shown = sonde(["tools", "--show", &name]).run();
        let last_line = shown
            .stdout
            .lines()
            .last()
            .unwrap()
            .replace("ENTRY RETURN", "u:libc:getppid ur:libc:getppid")
            .replace("PROBE", "t:sched:sched_switch");
        let parameters = last_line.split_once(".bt").unwrap().1.split_whitespace();
        let compile = sonde(["--mode", "codegen", "-"]).args(parameters);
        compile.stdin(&*shown.stdout).run().stderr_lacks("WARNING");
    }
}

#[test]
fn a_link_runs_the_tool_of_its_name() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("offcputime");
    std::os::unix::fs::symlink(SONDE, &link).unwrap();
    program(link.display())
        .arg("-h")
        .run()
        .has("--min-block-time");
}

#[test]
fn mistakes_are_named() {
    let pid = std::process::id().to_string();
    for (words, message) in [
        (&["profile", "-F", "0"][..], "above zero"),
        (&["profile", "-U", "-K"], "cannot be used with"),
        (&["profile", "-p", "1", "--", "true"], "cannot be used with"),
        (
            &["profile", "-p", "99999999"],
            "nothing is running with pid 99999999",
        ),
        (&["profile", "--cgroup", "/etc"], "not a cgroup"),
        (
            &["profile", "-p", &pid, "-o", "/missing/cpu.svg"],
            "/missing/cpu.svg",
        ),
        (
            &["profile", "-p", &pid, "-f", "-o", "cpu.svg"],
            "different formats",
        ),
        (
            &["offcputime", "-m", "9", "-M", "3"],
            "-m 9 is more than -M 3",
        ),
        (&["ofcputime", "5"], "Did you mean 'offcputime'?"),
        (&["tools", "--show", "profle"], "Did you mean 'profile'?"),
    ] {
        sonde(words).fails(message);
    }
}

#[test]
fn profile_splits_the_time_of_a_commands_children() {
    let shell = format!("{} 600; true", workload_path("split"));
    let out = sonde(["profile", "-f", "-F", "997", "--", "sh", "-c", &shell]).run();
    let [major, minor] = ["major", "minor"].map(|name| weight(&out, &["split;", ";main;", name]));
    assert_near(major / (major + minor), 0.75, 0.15, &out);
    assert_near(
        weight(&out, &["split;"]) + weight(&out, &["sh;"]),
        weight(&out, &[]),
        0.02,
        &out,
    );
}

#[test]
fn inlined_calls_are_shown_when_asked_for() {
    let split = workload_path("split");
    let profile = sonde(["profile", "-f", "-F", "997"]);
    let run = |profile: Cmd| profile.args(["--", &split, "100"]).run();
    run(profile.clone()).has(";major;burn ").lacks(";spin");
    run(profile.arg("--inlines")).has(";major;burn;spin ");
}

#[test]
fn profile_prints_bccs_text_when_interrupted() {
    on_every_kernel();
    let mut target = workload("split").spawn();
    let pid = target.pid();
    let profile = sonde(["profile", "-F", "499", "-p"]).arg(pid).attach();
    let rounds = target.stdout().len();
    target.wait_until("three more rounds", |stdout, _| stdout.len() >= rounds + 3);
    let out = profile.interrupt();
    out.has(&format!(
        "Sampling at 499 Hertz of PID {pid} by user + kernel stack... Hit Ctrl-C to end.\n\n"
    ));
    out.matches(r"^    burn\+0x\w+ \[split\]\n    major\+0x\w+ \[split\]\n    main\+");
    out.matches(&format!(r"^    - {{16}}split \({pid}\)\n {{8}}\d+\n$"));
}

#[test]
fn offcputime_adds_up_the_waits_of_a_thread_that_migrates() {
    on_every_kernel();
    let (out, waited) = on_handoff(&["offcputime", "-f", "-d"]);
    let found = weight(&out, &["sleeper;", ";await_work;"]);
    assert_near(found, waited, wait_tolerance(), &out);
    out.matches(r"^sleeper;.*;await_work;.*;-;.*pipe_read;.*schedule \d+$");
}

#[test]
fn offcputime_filters_by_length_and_state() {
    for filter in [["-M", "1"], ["-m", "100000000"], ["--state", "8"]] {
        let (out, waited) = on_handoff(&["offcputime", "-f", filter[0], filter[1]]);
        assert!(weight(&out, &[]) < waited / 100.0, "{out}");
    }
    let (out, waited) = on_handoff(&["offcputime", "-f", "--state", "1", "-m", "100"]);
    assert!(weight(&out, &["await_work"]) > waited / 2.0, "{out}");
}

#[test]
fn offcputime_shows_where_a_program_already_hangs() {
    on_every_kernel();
    let target = hung();
    let started = Instant::now();
    let out = sonde(["offcputime", "-f", "1", "-p"])
        .arg(target.pid())
        .run();
    let found = weight(&out, &["handoff;", ";main;stuck;", "pipe_read"]);
    assert!(
        (0.8e6..started.elapsed().as_micros() as f64).contains(&found),
        "{out}"
    );
}

#[test]
fn tools_work_in_a_pid_namespace() {
    let hang = format!("exec 3<&0; {} hang <&3 >&2 &", workload_path("handoff"));
    let trace = format!("exec {SONDE} offcputime --json -p $! 0.5");
    let shell = program("sh").args(["-c", &format!("{hang} {trace}")]);
    let mut process = shell
        .under(["unshare", "--pid", "--kill-child", "--mount-proc"])
        .spawn();
    process.wait_for("microseconds");
    let rows = process.finish().json();
    assert!(rows.iter().all(|row| row["pid"] == 2), "{rows:?}");
}

#[test]
fn a_cgroup_includes_those_under_it() {
    needs!(Guest);
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().display();
    let (inside, _outside) = (hung(), hung());
    let setup = format!(
        "mount -t cgroup2 none {root}; mkdir -p {root}/a/b; echo {} > {root}/a/b/cgroup.procs",
        inside.pid()
    );
    let shell = format!("{setup}; exec {SONDE} offcputime --json --cgroup {root}/a 0.5");
    let rows = program("sh")
        .args(["-ec", &shell])
        .under(["unshare", "-m"])
        .run()
        .json();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| &row["pid"])),
        [inside.pid()]
    );
}

#[test]
fn wall_time_has_running_and_blocked_stacks() {
    let shell = format!(
        "{} 300 & {} 10; wait",
        workload_path("split"),
        workload_path("handoff")
    );
    let out = sonde([
        "profile", "--wall", "-f", "-F", "997", "--", "sh", "-c", &shell,
    ])
    .run();
    let running =
        weight(&out, &["split;", "burn"]) - weight(&out, &["split;", "burn", "[off-CPU]"]);
    assert_near(running, 300_000.0, 0.3, &out);
    assert!(
        weight(&out, &["await_work", "[off-CPU]"]) > 100_000.0,
        "{out}"
    );
}

#[test]
fn offwaketime_joins_the_sleeper_to_its_waker() {
    on_every_kernel();
    let (out, waited) = on_handoff(&["offwaketime", "-f"]);
    assert_near(
        weight(&out, &["sleeper;", "await_work"]),
        waited,
        wait_tolerance(),
        &out,
    );
    let chain = [
        "sleeper;",
        "await_work",
        ";--;",
        "pipe_write",
        ";hand_over;main;",
        ";handoff",
    ];
    assert!(weight(&out, &chain) > waited / 2.0, "{out}");
}

#[test]
fn a_timer_is_not_blamed_on_the_thread_that_it_interrupts() {
    for tool in [&["offwaketime", "-U"][..], &["wakeuptime"]] {
        let target = workload_path("nested_calls");
        let out = sonde(tool).args(["-f", "--", &target]).run();
        // Its six sleeps last 30 ms.
        assert!(weight(&out, &["[interrupt]"]) >= 8000.0, "{out}");
        assert_eq!(
            out.stdout.contains("hrtimer_wakeup"),
            tool.len() == 1,
            "{out}"
        );
    }
}

#[test]
fn wakeuptime_charges_the_waker() {
    let (out, waited) = on_handoff(&["wakeuptime", "-f"]);
    let found = weight(&out, &["handoff;", "pipe_write", ";sleeper"]);
    // It leaves out the time from each wake-up until there is a CPU.
    assert!(found > 100_000.0 && found < waited * 1.02, "{out}");
}

#[test]
fn stackcount_counts_each_call() {
    on_every_kernel();
    let function = format!("{}:hand_o*", workload_path("handoff"));
    let (out, _) = on_handoff(&["stackcount", "-U", &function]);
    out.has("Tracing 1 functions")
        .matches(r"^  hand_over\n  main\n(  .*\n)+    20\n\nDetaching...$");

    let (out, _) = on_handoff(&["stackcount", "-fP", "-r", "t:syscalls:sys_enter_writev?$"]);
    assert_eq!(
        weight(&out, &["handoff;", ";main;hand_over;"]),
        20.0,
        "{out}"
    );
}

#[test]
fn top_ranks_functions() {
    let target = workload("split").spawn();
    let mut top = sonde(["top", "-F", "499", "-i", "0.3", "-p"])
        .arg(target.pid())
        .attach();
    top.wait_for(" burn\n");
    top.interrupt()
        .matches(r"^ +SELF +TOTAL +CPU  MODULE +FUNCTION\n( +[\d.]+%){3}  split +burn$");
}

#[test]
fn the_name_after_o_picks_the_format() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["w.svg", "w.html", "w.pprof", "w.json", "w.folded"] {
        let path = folder.path().join(name).display().to_string();
        let (out, waited) = on_handoff(&["offcputime", "-o", &path]);
        out.is("");
        let folded = sonde(["report", &path]).run();
        assert_near(weight(&folded, &["await_work"]), waited, 0.02, &folded);
    }
}

#[test]
fn any_script_can_write_a_profile() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("writes.svg").display().to_string();
    // Printing a map that is not cleared must not count its rows twice.
    let text = "t:syscalls:sys_enter_write /pid == $1/ { @[ustack, comm] = count(); @n = count(); }
                interval:ms:20 { print(@); }";
    let out = script(text)
        .args(["-o", &path])
        .tracing(workload("handoff").arg(5));
    assert_eq!(out.value("@n"), 6);
    let folded = sonde(["report", &path]).run();
    assert_eq!(
        weight(&folded, &["handoff;", ";main;hand_over;"]),
        5.0,
        "{folded}"
    );

    script("begin { @ = 1; }")
        .args(["-o", &path])
        .fails("keyed by a stack");
}
