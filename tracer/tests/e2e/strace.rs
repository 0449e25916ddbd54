//! `sonde strace`, line by line beside the real strace.

use std::time::Duration;

use regex::Regex;

use crate::harness::*;

/// The lines that a tracer writes for a command, without what differs from run to run.
fn lines_of(tracer: Cmd, flags: &[&str], command: &[&str]) -> Vec<String> {
    let scratch = user_folder();
    let (file, directory) = (scratch.path().join("trace"), scratch.path().join("work"));
    std::fs::create_dir(&directory).unwrap();
    std::os::unix::fs::chown(&directory, Some(USER), Some(USER)).unwrap();
    let out = tracer
        .args(flags)
        .arg("-o")
        .arg(file.display())
        .args(command)
        .dir(&directory)
        .run();
    out.stderr_lacks("WARNING");
    let mut text = std::fs::read_to_string(file)
        .unwrap()
        .replace(directory.to_str().unwrap(), "DIR");
    for (changing, fixed) in [
        (r"0x[0-9a-f]{8,}", "ADDRESS"),
        (
            r"(?m)(pid=|kill\(|^(?:clone|wait4|getpid|set_tid_address).* = )\d+",
            "${1}PID",
        ),
        (r#"getrandom\("[^"]*""#, "getrandom(BYTES"),
        (r"(socket|pipe):\[\d+\]", "$1"),
        (r"[12]<[^>]*/std(out|err)>", "STANDARD"),
        (r" +=", " ="),
    ] {
        text = Regex::new(changing)
            .unwrap()
            .replace_all(&text, fixed)
            .into_owned();
    }
    // For pages of any size, arm64's loader maps more than it needs, and trims that by chance.
    let is_trimming =
        |line: &str| cfg!(target_arch = "aarch64") && line.starts_with("munmap(ADDRESS");
    let lines = text.lines().filter(|line| !is_trimming(line));
    lines.map(String::from).collect()
}

#[track_caller]
fn agrees_with_strace(flags: &[&str], command: &[&str], at_least: usize) {
    agree(
        [sonde(["strace"]), program("strace")],
        flags,
        command,
        at_least,
    );
}

#[track_caller]
pub fn agree(tracers: [Cmd; 2], flags: &[&str], command: &[&str], at_least: usize) {
    let [ours, theirs] = tracers.map(|tracer| lines_of(tracer, flags, command));
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!(ours, theirs);
    }
    assert_eq!(ours.len(), theirs.len());
    assert!(ours.len() >= at_least, "{ours:?}");
}

#[test]
fn decodes_as_strace_does() {
    on_every_kernel();
    agrees_with_strace(&[], &[&workload_path("many_calls")], 140);
}

#[test]
fn real_programs() {
    agrees_with_strace(&[], &["ls", "-l", "/usr/share/doc/bash"], 50);
    agrees_with_strace(&["-s", "200"], &["sed", "-n", "1,3p", "/etc/passwd"], 40);
    agrees_with_strace(
        &["-s", "3"],
        &["tar", "-cf", "out.tar", "-C", "/etc", "passwd", "group"],
        60,
    );
}

#[test]
fn selects_calls_and_classes() {
    let calls = workload_path("many_calls");
    for expression in [
        "trace=openat,close",
        "%network",
        "trace=%file",
        "trace=%memory,futex",
        "trace=!read,mmap",
    ] {
        agrees_with_strace(&["-e", expression], &[&calls], 10);
    }
    sonde(["strace", "-e", "trace=opne", "true"]).fails("invalid system call 'opne'");
}

#[test]
fn shows_the_paths_of_descriptors() {
    on_every_kernel();
    let flags = [
        "-y",
        "-e",
        "trace=openat,write,close,sendfile,dup3,sendto,unlinkat",
    ];
    agrees_with_strace(&flags, &[&workload_path("many_calls")], 15);
}

#[test]
fn follows_children_and_passes_on_the_status() {
    let out = sonde([
        "strace",
        "-f",
        "-e",
        "execve",
        "sh",
        "-c",
        "/bin/echo one; /bin/echo two; exit 3",
    ])
    .try_run();
    assert_eq!(
        (out.status.code(), out.stdout.as_str()),
        (Some(3), "one\ntwo\n")
    );
    let child =
        Regex::new(r#"(?m)^\[pid +\d+\] execve\("/bin/echo", \["/bin/echo", "(one|two)"\]"#)
            .unwrap();
    assert_eq!(child.find_iter(&out.stderr).count(), 2, "{}", out.stderr);
    assert!(
        out.stderr.ends_with("\n+++ exited with 3 +++\n"),
        "{}",
        out.stderr
    );

    let out = sonde(["strace", "-e", "kill", "sh", "-c", "kill -TERM $$"]).try_run();
    assert_eq!(out.status.code(), Some(128 + 15));
    out.stderr_has("--- SIGTERM {si_signo=SIGTERM, si_code=SI_USER")
        .stderr_has("+++ killed by SIGTERM +++");
}

#[test]
fn times_and_stacks() {
    let out = sonde([
        "strace",
        "-tt",
        "-T",
        "-k",
        "-e",
        "clock_nanosleep",
        "sleep",
        "0.05",
    ])
    .run();
    let line = Regex::new(
        r"^\d\d:\d\d:\d\d\.\d{6} clock_nanosleep\(.* = 0 <(\d+\.\d{6})>\n > .*libc.*nanosleep\+0x",
    )
    .unwrap();
    let spent: f64 = line
        .captures(&out.stderr)
        .unwrap_or_else(|| panic!("{}", out.stderr))[1]
        .parse()
        .unwrap();
    assert!(spent >= 0.05, "{spent}");
}

#[test]
fn shows_the_call_in_which_a_process_hangs() {
    let sleeper = program("sleep").arg(1000).spawn();
    let file = tempfile::NamedTempFile::new().unwrap();
    let tracer = sonde(["strace", "-p"])
        .arg(sleeper.pid())
        .arg("-o")
        .arg(file.path().display())
        .attach();
    let text = || std::fs::read_to_string(file.path()).unwrap();
    for _ in (0..600).take_while(|_| !text().contains("clock_nanosleep")) {
        std::thread::sleep(Duration::from_millis(50));
    }
    tracer.interrupt();
    let last = "clock_nanosleep(CLOCK_REALTIME, 0, {tv_sec=1000, tv_nsec=0},  <detached ...>\n";
    assert!(text().ends_with(last), "{}", text());
}

#[test]
fn counts_every_call() {
    on_every_kernel();
    let dd = [
        "dd",
        "if=/dev/zero",
        "of=/dev/null",
        "bs=1k",
        "count=2000",
        "status=none",
    ];
    let out = sonde(["strace", "-c", "-e", "write,access,execve"])
        .args(dd)
        .run();
    for row in [
        r" 2000 +write",
        r" 1 +1 access",
        r" 1 +execve",
        r"100\.00 .* 2002 +1 total",
    ] {
        assert!(
            Regex::new(&format!("(?m){row}$"))
                .unwrap()
                .is_match(&out.stderr),
            "{}",
            out.stderr
        );
    }
}

#[test]
fn loses_no_line_of_a_burst() {
    let dd = [
        "dd",
        "if=/dev/zero",
        "of=/dev/null",
        "bs=1k",
        "count=20000",
        "status=none",
    ];
    let lines = lines_of(sonde(["strace"]), &["-s", "2"], &dd);
    let writes = lines
        .iter()
        .filter(|line| *line == r#"write(1, "\0\0"..., 1024) = 1024"#);
    assert_eq!(writes.count(), 20_000);
}

#[test]
fn json() {
    let out = sonde([
        "strace",
        "--json",
        "-e",
        "chdir",
        "sh",
        "-c",
        "cd '/no\x1b\"where' 2>&-; exit 0",
    ])
    .run();
    let [call, exit] = &out.json()[..] else {
        panic!("{}", out.stdout)
    };
    assert_eq!(call["call"], r#"chdir("/no\33\"where")"#);
    assert_eq!(
        (&call["error"], &call["result"]),
        (&"ENOENT".into(), &(-2).into())
    );
    assert_eq!(exit["exited_with"], 0);
}
