//! Each flag, and each way of giving a script.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;

use crate::harness::*;

const HELLO: &str = r#"begin { print("hello"); }"#;

#[test]
fn help_and_version() {
    sonde(["-h"]).run().has("USAGE:").has("--probe-filter");
    sonde(["--version"])
        .run()
        .matches(r"^sonde v\d+\.\d+\.\d+$");
    program(SONDE).fails("USAGE:");
    sonde(["--bogus"]).fails("'--bogus'").stderr_has("USAGE:");
}

#[test]
fn a_link_named_bpftrace_runs_executable_scripts() {
    let dir = tempfile::tempdir().unwrap();
    let (link, file) = (dir.path().join("bpftrace"), dir.path().join("tool.bt"));
    symlink(SONDE, &link).unwrap();
    program(link.display())
        .arg("--version")
        .run()
        .is("bpftrace v0.27.1");

    // Written by another process: a descriptor that a parallel test's fork held would make the
    // file busy.
    let text = format!("#!{} -f json\nbegin {{ print($1 + 1); }}", link.display());
    program("tee").arg(file.display()).stdin(text).run();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
    assert_eq!(program(file.display()).arg(41).run().json()[1]["data"], 42);
}

#[test]
fn a_script_from_a_file_or_standard_input() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("a.bt");
    fs::write(
        &file,
        b"\xef\xbb\xbf// caf\xe9\r\nbegin {\r\n\tprint(1);\r\n}",
    )
    .unwrap();
    sonde([file.display()]).run().is("1");
    sonde(["-"])
        .stdin("// Old.\rbegin { print(2); }\r")
        .run()
        .is("2");
    sonde(["-"])
        .stdin("// Nothing.")
        .fails("No probes to attach");
    sonde(["-"]).stdin(HELLO).run().is("hello");

    fs::write(&file, "begin {\n  nonesuch();\n}").unwrap();
    sonde([file.display()]).fails("a.bt:2:3-");
    sonde(["none.bt"]).fails("ERROR: failed to open file 'none.bt': No such file or directory\n");
    sonde([dir.path().display()]).fails("Is a directory");
    sonde(["/bin/true"]).fails("is not a script");
    sonde(["/dev/zero"]).fails("larger than a script may be");
}

#[test]
fn positional_and_named_parameters() {
    let text =
        r#"begin { print(($#, $1, str($2), getopt("size", 1, "How big"), getopt("all"))); }"#;
    let out = script(text)
        .args(["-5", "-q", "--", "--size=20", "--all", "-x"])
        .run();
    out.is("(2, -5, -x, 20, true)");
    let out = script(text)
        .args(["--", "--sise=2"])
        .fails("unexpected program command line options: --sise");
    out.stderr_has("--size");
    script(text)
        .args(["--", "--help"])
        .fails("--size: How big")
        .stderr_lacks("ERROR");
}

#[test]
fn bad_flags_are_named() {
    let cases = [
        ("-p x", "Failed to parse pid: invalid integer: x"),
        ("-p 1x", "Failed to parse pid: invalid trailing bytes: 1x"),
        ("-p 5000000", "Pid out of range: 5000000"),
        ("-p 4194304", "No such process"),
        ("-p 1 -c true", "Cannot use both -c and -p"),
        (
            "-c nonesuch",
            "Path 'nonesuch' does not exist or is not executable",
        ),
        ("-f yaml", "Invalid output format \"yaml\""),
        ("-B some", "-B must be either"),
        ("-d some", "invalid option for -d: some"),
        ("-k --no-warnings", "conflicts with --no-warnings"),
        ("--test --bench", "--bench conflicts"),
        ("--no-feature some", "--no-feature can only have"),
        ("--emit-llvm out", "does not use LLVM"),
        ("--probe-filter (", "Invalid --probe-filter regex"),
        ("-o /nonesuch/out", "Failed to open output file"),
    ];
    for (flags, message) in cases {
        let out = script(HELLO).args(flags.split(' ')).fails(message);
        assert_eq!(out.is("").status.code(), Some(1), "{out}");
    }
}

#[test]
fn flags_for_what_sonde_always_does_are_accepted() {
    let flags = "--usdt-file-activation --dwarf-pid 1 --verify-llvm-ir --no-feature uprobe_multi";
    script(HELLO).args(flags.split(' ')).run().is("hello");
}

#[test]
fn status_goes_to_standard_error_unless_quiet() {
    let out = script("begin { @a = 1; } end { @b = 2; }").run();
    assert_eq!(
        (&*out.stdout, &*out.stderr),
        ("\n\n@a: 1\n@b: 2\n", "Attached 2 probes\n")
    );
    assert_eq!(script(HELLO).arg("-q").run().stderr, "");
    assert_eq!(script(HELLO).args(["-qf", "json"]).run().json().len(), 1);
}

#[test]
fn output_to_a_file_survives_a_bad_script() {
    let file = tempfile::NamedTempFile::new().unwrap();
    script(HELLO)
        .arg("-o")
        .arg(file.path().display())
        .run()
        .is("");
    script("begin {")
        .arg("-o")
        .arg(file.path().display())
        .fails("ERROR");
    assert_eq!(fs::read_to_string(&file).unwrap(), "hello\n\n\n");
}

#[test]
fn buffering_modes() {
    let text = r#"begin { printf("no newline"); } self:signal:SIGUSR1 { exit(); }"#;
    for mode in ["line", "none"] {
        let mut tracer = script(text).args(["-B", mode]).attach();
        tracer.wait_for("no newline");
        tracer.interrupt();
    }
    let tracer = script(text).args(["-B", "full"]).attach();
    assert_eq!(tracer.stdout(), "");
    tracer.interrupt().is("no newline");
}

#[test]
fn headers_from_flags() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("answer.h"), "#define ANSWER 42\n").unwrap();
    let flags = ["-I", dir.path().to_str().unwrap(), "--include", "answer.h"];
    script("begin { print(ANSWER); }")
        .args(flags)
        .run()
        .is("42");
}

#[test]
fn listing() {
    let name = "tracepoint:syscalls:sys_enter_openat";
    sonde(["-l", "t:syscalls:sys_enter_op*nat"]).run().is(name);
    sonde(["-lv", name])
        .run()
        .has("    const char * filename\n");
    sonde(["-lv", "struct list_head"])
        .run()
        .has("struct list_head *next;");
    script("t:syscalls:sys_enter_openat { }")
        .arg("-l")
        .run()
        .is(name);
    sonde(["-l", "none.bt"])
        .run()
        .stderr_has("the file does not exist");
}

#[test]
fn a_script_is_laid_out_in_place() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "begin{@a=1;                    }").unwrap();
    let path = file.path().to_str().unwrap();
    sonde(["--fmt", path, "-o", path]).run().is("");
    assert_eq!(
        fs::read_to_string(path).unwrap(),
        "begin\n{\n  @a = 1;\n}\n"
    );
    script("begin {").arg("--fmt").fails("ERROR").is("");
}

#[test]
fn traceable_functions_come_from_a_file() {
    let flags = ["--traceable-functions", "/dev/stdin", "-l", "kprobe:vfs_*"];
    sonde(flags).stdin("vfs_read\n").run().is("kprobe:vfs_read");
}

#[test]
fn changing_the_system_takes_a_flag() {
    let text = r#"begin { system("echo ran"); }"#;
    script(text).fails("--unsafe").is("");
    script(text).arg("--unsafe").run().is("ran");
}

#[test]
fn verbose_tells_how_the_command_ended() {
    let out = script("interval:s:3600 { }")
        .args(["-v", "-c", "false"])
        .run();
    out.stderr_has("Child exited with code: 1\n");
}

#[test]
fn info_describes_the_kernel() {
    sonde(["--info"])
        .run()
        .has("  OS: Linux ")
        .has("  btf: yes");
    sonde(["--info", "--no-feature", "uprobe_multi"])
        .run()
        .has("uprobe_multi: no");
}

#[test]
fn a_refused_feature_is_not_used() {
    needs!(Linux(6, 10));
    let uses_multi_link = |flags: &[&str]| {
        let text = "uprobe:libc:getpgrp, uprobe:libc:getsid { }";
        let target = program("cat").spawn();
        let tracer = script(text)
            .args(flags)
            .arg("-p")
            .arg(target.pid())
            .attach();
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", tracer.pid())).unwrap();
        let mut texts = descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
        texts.any(|text| text.contains("uprobe_multi"))
    };
    assert!(uses_multi_link(&[]));
    assert!(!uses_multi_link(&["--no-feature", "uprobe_multi"]));
}

#[test]
fn stopping_short_of_a_run() {
    let text = r#"begin { print("hello"); } interval:s:1 { @n = count(); }"#;
    script(text).arg("--dry-run").run().is("");
    script(text).args(["--mode", "codegen"]).run().is("");
    script(text)
        .args(["--mode", "codegen", "-d", "codegen"])
        .run()
        .has("@n");
    script(text)
        .args(["--dry-run", "-d", "dis"])
        .run()
        .has("exit");

    let file = tempfile::NamedTempFile::new().unwrap();
    script(text)
        .arg("--emit-elf")
        .arg(file.path().display())
        .run()
        .is("");
    assert!(fs::read(&file).unwrap().starts_with(b"\x7fELF"));
}

#[test]
fn a_filter_picks_among_a_wildcards_probes() {
    let text = "t:syscalls:sys_enter_get*id /pid == $1/ { @[probe] = count(); }";
    let out = script(text)
        .args(["--probe-filter", r"get(pp|u)id$"])
        .tracing(workload("getppid").arg(3));
    out.is("@[tracepoint:syscalls:sys_enter_getppid]: 3")
        .stderr_has("Attached 2 probes");
    let out = script("interval:s:1 { }")
        .args(["--probe-filter", "none"])
        .try_run();
    assert_eq!(out.is("No probes to attach").status.code(), Some(1));
}

#[test]
fn tests_report_each_result() {
    let text = r#"test:good { print("hidden"); } test:returns { print("shown"); return 1; }
        test:errs { errorf("oh"); } test:exits { exit(2); } test:last { }"#;
    let out = script(text).arg("--test").try_run();
    assert_eq!(out.status.code(), Some(1), "{out}");
    out.lacks("hidden")
        .has("shown\n")
        .has("ERROR: oh\n")
        .has(" 2 tests.\n");
    out.has(" 3 tests, listed below:")
        .matches(r"OK .* last \(\d+ .?s\)$");

    let results = script("test:a { print(1); }")
        .args(["--test", "-f", "json"])
        .run()
        .json();
    assert_eq!(results[0]["data"]["a"]["passed"], true);
    assert_eq!(results[0]["data"]["a"]["output"], "1\n");
    script("test:a { }").fails("use --test");
}

#[test]
fn benchmarks_report_or_skip() {
    let out = script("bench:skipped { return 1; } bench:add { @n++; }")
        .arg("--bench")
        .run();
    out.matches(r"^Benchmark +Time\(ns\) +Iterations$")
        .matches(r"^add {38}\d+ +\d+$")
        .lacks("skipped");
    script(r#"bench:bad { errorf("no"); }"#)
        .arg("--bench")
        .fails("Benchmark 'bad' failed.");
}

#[test]
fn a_service_manager_is_notified() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_nonblocking(true).unwrap();
    script(HELLO).env("NOTIFY_SOCKET", path.display()).run();
    for expected in ["READY=1\n", "STOPPING=1\n"] {
        let mut message = [0; 99];
        socket.recv(&mut message).unwrap();
        assert!(message.starts_with(expected.as_bytes()));
    }
}

#[test]
fn missing_privileges_are_named() {
    let drop_all = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"];
    for needy in [
        "t:sched:sched_switch /pid == 0/ { exit(); }",
        "begin { print(curtask.pid); }",
    ] {
        script(needy)
            .under(drop_all)
            .fails("Missing CAP_BPF and CAP_PERFMON");
    }
    let timer = "interval:ms:1 { print(6 * 7); exit(); }";
    script(timer).under(drop_all).run().has("42");
}

#[test]
fn colour_is_for_terminals_or_on_request() {
    script("begin {").fails("ERROR").stderr_lacks("\x1b");
    script("begin {")
        .env("BPFTRACE_COLOR", "always")
        .fails("\x1b[31m");
}

#[test]
fn a_low_hard_stack_limit_does_no_harm() {
    let text = format!("begin {{ print({}1{}); }}", "(".repeat(90), ")".repeat(90));
    script(text)
        .under(["prlimit", "--stack=262144:262144"])
        .run()
        .is("1");
}

#[test]
fn a_wildcard_passes_over_a_function_that_takes_no_probe() {
    // On x86-64, pthread_spin_lock starts with a `lock` prefix.
    let out = script("uprobe:libc:pthread_spin_*, uprobe:libc:syscall { @calls = count(); }")
        .child(workload("getppid").args([10, 1]))
        .run();
    assert_eq!(out.value("@calls"), 10);
}
