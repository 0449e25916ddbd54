//! Uprobes, USDT probes and watchpoints.

use std::fs;

use crate::harness::*;

/// Runs a workload under a script in which `FILE` stands for its path.
fn on(name: &str, arguments: &[u32], text: &str) -> Output {
    let text = text.replace("FILE", &workload_path(name));
    script(text).child(workload(name).args(arguments)).run()
}

/// From the workload's symbol table, as it was linked.
fn address_of(name: &str, symbol: &str) -> u64 {
    let symbols = program("nm").arg(workload_path(name)).run();
    let lines = symbols.lines();
    let line = lines
        .iter()
        .find(|line| line.ends_with(&format!(" {symbol}")));
    u64::from_str_radix(&line.unwrap()[..16], 16).unwrap()
}

#[test]
fn sees_arguments_and_results_in_every_thread() {
    on_every_kernel();
    let out = on(
        "functions",
        &[10],
        "u:FILE:add { @left = sum(arg0); @right = max(arg1); }
         ur:FILE:add { @results = sum(retval); }
         u:FILE:add* { @by[func] = count(); }",
    );
    assert_eq!(
        ["@left", "@right", "@results"].map(|map| out.value(map)),
        [45, 1000, 10_045]
    );
    assert_eq!([out.value("@by[add]"), out.value("@by[add_one]")], [10, 10]);
}

#[test]
fn follows_a_function_that_is_chosen_at_start_up() {
    let text = "u:libc:strlen /str(arg0) == \"measure me\"/ { @calls = count(); @in[tid] = 1; }
        ur:libc:strlen /@in[tid]/ { @lengths = sum(retval); delete(@in, tid); }";
    let out = on("lengths", &[7], text);
    assert_eq!([out.value("@calls"), out.value("@lengths")], [7, 70]);
    script("u:libc:gettimeofday { }").fails("runs in the kernel's vDSO");
}

/// libc's `free` starts with a test for null, which a probe may be moved past.
#[test]
fn a_probe_that_moves_sees_the_same() {
    on_every_kernel();
    let count = |more: &str| {
        let text = format!(
            "u:libc:free /arg0 == 0/ {{ @null = count(); @in[tid] = 1; {more} }}
             ur:libc:free /@in[tid]/ {{ @returns = count(); delete(@in, tid); }}"
        );
        let out = on("lengths", &[7], &text);
        assert_eq!([out.value("@null"), out.value("@returns")], [7, 7]);
        out
    };
    count("");
    count("@[ustack(1)] = count();").has("free+0");
}

#[test]
fn probes_on_one_function_run_in_order() {
    on_every_kernel();
    let text =
        "u:FILE:add { print(1) } u:FILE:ad* /func == \"add\"/ { print(2) } u:FILE:add { print(3) }";
    on("functions", &[1], text).is("1\n2\n3");
}

#[test]
fn a_pid_keeps_other_processes_out() {
    let other = workload("functions").arg(5).spawn_held();
    let wanted = workload("functions").arg(3).spawn_held();
    let text = format!("u:{}:add {{ @ = count(); }}", workload_path("functions"));
    let tracer = script(text)
        .args(["-p".into(), wanted.pid().to_string()])
        .attach();
    other.resume();
    other.finish();
    wanted.resume();
    wanted.finish();
    assert_eq!(tracer.finish().value("@"), 3);
}

#[test]
fn a_library_goes_by_its_short_name() {
    let text = "u:libc:pthread_create, u:libc.so.6:pthread_join { print(probe); }";
    on("functions", &[1], text)
        .matches(r"^uprobe:/\S+/libc.so.6:pthread_create\nuprobe:/\S+:pthread_join$");
}

#[test]
fn args_come_from_dwarf() {
    for build in ["functions", "functions.plain", "functions.split"] {
        let text = r#"u:FILE:draw {
            print((args.shape.sides, args.shape.name, args.shape.layer, args.shape.next.name));
            print((args.at.first, args.at.second, str(args.label), args.b, args.on_stack));
            printf("%s %d\n", args.shape.colour, ((struct shape *)arg0).filled);
        }"#;
        on(build, &[1], text).is("([3,4,5], first, 99, last)\n(7, -8, corner, -2, 33)\nGREEN 1");
    }
    let path = workload_path("functions");
    script(format!("u:{path}:draw {{ print(args.scale); }}"))
        .fails("'scale' is not in a general register");
}

#[test]
fn args_follow_the_calling_convention() {
    let text = "u:FILE:take { print((args.a, args.b, args.c, args.d, args.e, args.f,
        args.large.words[3], args.pair.second)); }";
    on("passing", &[], text).is("(1, 2, 3, 4, 5, 6, 13, 21)");
}

#[test]
fn a_probe_can_name_a_line_an_address_or_an_offset() {
    let source = fs::read_to_string(repository("tracer/tests/workloads/functions.c")).unwrap();
    let line = 1 + source
        .lines()
        .position(|line| line.contains("the marked line"))
        .unwrap();
    let add = address_of("functions.plain", "add");
    // An unoptimised function starts with the one byte of `push %rbp`, then a longer instruction;
    // or on arm64 with a landing pad and `sub sp, sp, #16`.
    let (offset, pushed) = if cfg!(target_arch = "x86_64") {
        (1, 8)
    } else {
        (8, 16)
    };
    let text = format!(
        "u:FILE@workloads/functions.c:{line} {{ @line[func] = count(); }}
         u:FILE:{add:#x} {{ @entry = reg(\"sp\"); }}
         u:FILE:add+{offset} {{ @pushed = @entry - reg(\"sp\"); }}"
    );
    let out = on("functions.plain", &[4], &text);
    assert_eq!(
        [out.value("@line[draw]"), out.value("@pushed")],
        [4, pushed]
    );
    let at = |place| {
        script(format!(
            "u:{}:{place} {{}}",
            workload_path("functions.plain")
        ))
    };
    at("add+2").fails("middle of instruction");
    at("add+9999").fails("Offset outside the function bounds");
    at("ad_one").fails("Did you mean 'add_one'?");
}

#[test]
fn finds_a_program_inside_a_zip_archive() {
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("app.zip").display().to_string();
    let zip = "import sys, zipfile; zipfile.ZipFile(sys.argv[1], 'w').write(sys.argv[2], 'lib/f')";
    program("python3")
        .args(["-c", zip, &archive, &workload_path("functions")])
        .run();
    sonde(["-l", &format!("u:{archive}!/lib/f:add_*")])
        .run()
        .is(&format!("uprobe:{archive}!/lib/f:add_one"));
    script(format!("u:\"{archive}!/lib/g\":add {{}}")).fails("is not in a ZIP archive");
}

#[test]
fn a_path_is_the_targets_own() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().display();
    // Only the target sees the program, and the link to it that makes sense only there.
    let setup = format!(
        "mount -t tmpfs none {folder} && cp {} {folder}/real && ln -s {folder}/real {folder}/link \
         && echo ready && read line && exec {folder}/link 6",
        workload_path("functions")
    );
    let mut target = program("unshare").args(["-m", "sh", "-c", &setup]).spawn();
    target.wait_for("ready");
    let text = format!("u:{folder}/link:add {{ @ = count(); }}");
    let tracer = script(text)
        .args(["-p".into(), target.pid().to_string()])
        .attach();
    target.send_line("");
    target.finish();
    assert_eq!(tracer.finish().value("@"), 6);
}

#[test]
fn exceptions_pass_through_a_return_probe() {
    let text = r#"u:FILE:cpp:"shop::Till::charge" { @calls = count(); }
        ur:FILE:cpp:"shop::Till::charge(int)" { @charged = sum(retval); }"#;
    let out = on("throws", &[], text);
    out.has("caught 5");
    assert_eq!([out.value("@calls"), out.value("@charged")], [11, 20]);
}

#[test]
fn exceptions_pass_through_a_c_function_that_calls_back() {
    let out = on("throws", &[1], "ur:libc:lfind { @returns = count(); }");
    out.has("caught 8");
    assert_eq!(out.value("@returns"), 3);
}

#[test]
fn exceptions_pass_through_tail_calls() {
    for build in ["tail_calls", "tail_calls.stripped"] {
        let text = "ur:FILE:direct { @direct = sum(retval); @asked = sum(arg0); }
            ur:FILE:through_pointer { @own = sum(retval); }
            ur:FILE:into_library { @allocated = count(); }
            ur:FILE:to_quiet_code { @parsed = sum(retval); }
            ur:libc:qsort { @sorted = count(); }";
        let out = on(build, &[], text);
        out.has("caught 25")
            .stderr_has("Returns not seen after a jump through a pointer: 9\n");
        let maps = [
            "@direct",
            "@asked",
            "@own",
            "@allocated",
            "@parsed",
            "@sorted",
        ];
        assert_eq!(maps.map(|map| out.value(map)), [520, 20, 1000, 5, 29, 5]);
    }
}

#[test]
fn return_probes_on_every_function_do_no_harm() {
    on("throws", &[], "ur:FILE:* { @ = count(); }").has("caught 5");
    on("tail_calls", &[], "ur:FILE:* { @ = count(); }").has("caught 25");
}

#[test]
fn go_survives_return_probes_and_has_its_own_registers() {
    for build in ["growing", "growing.stripped"] {
        let text =
            "u:FILE:main.descend { @calls = count(); @steps = sum(arg1); @deepest = max(arg0); }
            ur:FILE:main.descend { @returns = count(); @most = max(retval); }";
        let out = on(build, &[], text);
        out.has("total 5988");
        let maps = ["@calls", "@steps", "@deepest", "@returns", "@most"];
        assert_eq!(
            maps.map(|map| out.value(map)),
            [2000, 6000, 499, 2000, 1497]
        );
    }
    let named = on(
        "growing",
        &[],
        "u:FILE:main.descend { @ = sum(args.step); }",
    );
    assert_eq!(named.value("@"), 6000);
}

#[test]
fn usdt_arguments_take_every_form() {
    on_every_kernel();
    let text = "usdt:FILE:demo:guarded /pid == $1/ { print(str(arg0)); }
        usdt:FILE:twice /pid == $1/ { print(arg0); }
        U:FILE:demo:for* /pid == $1/ { print((arg0, arg1, arg2, arg3, arg4, arg5, arg6, arg7)); }";
    let out = trace(
        text.replace("FILE", &workload_path("markers")),
        workload("markers"),
    );
    out.is("raised\n7\n1\n(-5, 128, -2, -384, 305462912, -20, -40, 30)");
    out.stderr_has("Attached 3 probes");
}

#[test]
fn usdt_errors_name_the_cause() {
    let at = |rest| script(format!("usdt:{}:{rest}", workload_path("markers")));
    at("forms { print(arg8); }").fails("0, which a probe cannot read");
    at("gaurded {}").fails("Did you mean 'guarded'?");
}

#[test]
fn usdt_shows_the_queries_of_postgresql() {
    const POSTGRES: &str = "/usr/lib/postgresql/15/bin";
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().display().to_string();
    program("chown").args(["nobody", &folder]).run();
    let run = |name| {
        let as_nobody = [
            "setpriv",
            "--reuid=nobody",
            "--regid=nogroup",
            "--clear-groups",
        ];
        program(format!("{POSTGRES}/{name}"))
            .under(as_nobody)
            .dir(&folder)
    };
    run("initdb")
        .args(["--no-sync", &folder])
        .timeout(120)
        .run();
    // In single-user mode the server opens no socket, and reads queries from its input.
    let mut server = run("postgres")
        .args(["--single", "-D", &folder, "postgres"])
        .spawn();
    server.wait_for("backend>");
    let text = format!(r#"usdt:{POSTGRES}/postgres:query__start {{ printf("%s", str(arg0)); }}"#);
    let tracer = script(text)
        .args(["-p".into(), server.pid().to_string()])
        .attach();
    server.send_line("select 1");
    server.send_line("select now()");
    server.finish();
    tracer.finish().is("select 1\nselect now()");
}

#[test]
fn a_watchpoint_follows_new_threads() {
    let address = address_of("functions", "watched");
    let text = format!("watchpoint:{address:#x}:8:w /tid != pid/ {{ @ = count(); }}");
    assert_eq!(on("functions", &[25], &text).value("@"), 25);
}
