//! Each version of HotSpot, Node.js and .NET, on programs whose stacks are known.

use super::*;

/// Each runtime has its own way to look for a file.
const LOOKS: &str = "t:syscalls:sys_enter_access, t:syscalls:sys_enter_newstat,
    t:syscalls:sys_enter_newlstat, t:syscalls:sys_enter_newfstatat, t:syscalls:sys_enter_statx";

/// With these, hot code is compiled before the program goes on, however busy the machine is.
fn eager(runtime: Runtime, workload: &str) -> Cmd {
    let words = runtime.command(workload).unwrap();
    let flags: &[&str] = match runtime.language() {
        "java" => &["-Xbatch"],
        "node" => &[
            "--expose-gc",
            "--no-concurrent-recompilation",
            "--sparkplug",
        ],
        _ => &[],
    };
    let command = program(&words[0]).args(flags).args(&words[1..]);
    command
        .env("DOTNET_TC_BackgroundWorkerTimeoutMs", 0)
        .env("DOTNET_TC_CallCountingDelayMs", 0)
}

/// The frames that `chain` has when it looks for its file, each as `function@file:line`.
fn looking(runtime: Runtime) -> Vec<String> {
    let (class, file) = match runtime.language() {
        "java" => ("Chain.", "chain.java"),
        "node" => ("", "chain.js"),
        _ => ("Chain.", "chain.cs"),
    };
    let text = std::fs::read_to_string(source(file)).unwrap();
    let calls = [
        ("look", "no-such-file"),
        ("middle", " look();"),
        ("outer", " middle();"),
        ("main", " outer();"),
    ];
    let frame = |(function, call)| {
        let line = 1 + text.lines().position(|line| line.contains(call)).unwrap();
        format!("{class}{function}@{file}:{line}")
    };
    calls.map(frame).into()
}

/// Without its folder, and whether or not it was inlined.
fn plain(frame: &str) -> String {
    match frame.trim_start_matches("[inlined] ").split_once('@') {
        Some((function, path)) => format!("{function}@{}", path.rsplit('/').next().unwrap()),
        None => frame.into(),
    }
}

/// From the program's first call, through every tier of compilation.
fn check_tiers(language: &str, records_inlining: bool) {
    const CALLS: i64 = 30_000;
    for runtime in Runtime::chosen(language) {
        let text = format!(
            r#"{PLAIN} {LOOKS} /pid == $1 && str(args.filename) == "/no-such-file" && @calls < {CALLS}/ {{
                 @[ustack] = count();
                 @calls++;
                 if (@calls == {CALLS}) {{ exit(); }}
             }}"#
        );
        let target = eager(runtime, "chain").args([600, 1, 1]).spawn_held();
        let sonde = in_step_with(&target, script(text)).attach();
        target.resume();
        let (out, expected) = (sonde.finish(), looking(runtime));
        let is_right = |stack: &str| {
            let frames = Vec::from_iter(frames(stack).into_iter().map(plain));
            let is_whole = ["_start", "clone"]
                .iter()
                .any(|name| frames.last().unwrap().contains(name));
            // The host of .NET is stripped.
            (is_whole || frames.last().unwrap().starts_with("0x"))
                && frames.windows(expected.len()).any(|run| run == expected)
        };
        let rows = out.rows("@").into_iter();
        let right: i64 = rows
            .filter(|(stack, _)| is_right(stack))
            .map(|row| row.1)
            .sum();
        assert_eq!(right, CALLS, "{}: {expected:?}\n{out}", runtime.name);
        if records_inlining {
            out.matches(r"\[inlined\] (Chain\.)?look@");
        }
    }
}

#[test]
fn java_frames_are_the_same_in_every_tier() {
    check_tiers("java", true);
}

#[test]
fn node_frames_are_the_same_in_every_tier() {
    check_tiers("node", true);
}

#[test]
fn dotnet_frames_are_the_same_in_every_tier() {
    check_tiers("dotnet", false);
}

fn check_samples(language: &str) {
    for runtime in Runtime::chosen(language) {
        assert_profile_is_right(runtime, 1, 1500, 95.0);
    }
}

#[test]
fn java_samples_have_the_right_chain_and_split() {
    check_samples("java");
}

#[test]
fn node_samples_have_the_right_chain_and_split() {
    check_samples("node");
}

#[test]
fn dotnet_samples_have_the_right_chain_and_split() {
    check_samples("dotnet");
}

/// Each function takes the place of one of the same shape, so that their stacks are equal word for word.
#[test]
fn code_that_replaces_freed_code_has_its_own_name() {
    const FUNCTIONS: i64 = 12;
    const CALLS: i64 = 300;
    let text = format!(
        r#"{PLAIN} {LOOKS} /pid == $1 && str(args.filename, 6) == "/made"/ {{
             @[str(args.filename), ustack] = count();
             @calls++;
             if (@calls % {CALLS} == 0) {{ printf("%s%s done\n", ustack(1), str(args.filename)); }}
         }}"#
    );
    for runtime in ["java", "node", "dotnet"].map(Runtime::chosen).concat() {
        let mut target = eager(runtime, "churn").spawn();
        let mut sonde = script(&text).arg(target.pid()).attach();
        for number in 1000..1000 + FUNCTIONS {
            target.send_line("");
            sonde.wait_for(&format!("/made{number} done"));
        }
        let out = sonde.interrupt();
        let mut named = 0;
        for (key, count) in out.rows("@") {
            let (path, stack) = key.split_once(',').unwrap();
            assert_eq!(
                stack.matches("made1").count(),
                stack.matches(&path[1..]).count(),
                "{}: {key}",
                runtime.name
            );
            named += if stack.contains(&path[1..]) { count } else { 0 };
        }
        assert_eq!(named, FUNCTIONS * CALLS, "{}\n{out}", runtime.name);
    }
}

const ONE_OF_EACH: [&str; 3] = ["java-25", "node-24", "dotnet-10"];

/// As `sonde stack` and the profiles print the middle of the chain.
const TRUNK: &str = r"middle[^\n]*chain\.\w+:\d+\)?\n[^\n]*outer[^\n]*chain\.\w+:\d+";

#[test]
fn an_ordinary_user_sees_every_thread_of_a_running_program() {
    const THREADS: usize = 4;
    let trunk = regex::Regex::new(TRUNK).unwrap();
    for name in ONE_OF_EACH {
        // So long a round that each thread is as good as always in the middle of one.
        let chain = run_on(named(name), "chain").args([600, THREADS, 500_000_000]);
        let mut target = ready(chain.env("DOTNET_EnableDiagnostics", 0).as_user());
        let pid = target.pid();
        target.wait_until("every thread's chain", |_, _| {
            let out = sonde(["stack", "--no-lines"]).arg(pid).as_user().run();
            trunk.find_iter(&out.stdout).count() == THREADS
        });
    }
}

#[test]
fn a_program_in_a_container_is_named_from_its_own_files() {
    // Only the container has the assembly and its PDB, or the script.
    let inside =
        r#"mount -t tmpfs none /mnt; cp "${1%.*}".* /mnt; exec "$0" "/mnt/${1##*/}" 600 1"#;
    for name in ["dotnet-10", "node-24"] {
        let words = named(name).command("chain").unwrap();
        let container =
            program("unshare").args(["-mpf", "--kill-child", "--mount-proc", "sh", "-ec", inside]);
        let target = ready(container.args(words));
        let text = format!(
            r#"{PLAIN} {LOOKS} /({FAMILY}) && str(args.filename) == "/no-such-file"/ {{ print(ustack); exit(); }}"#
        );
        let out = script(text).arg(target.pid()).run();
        let frames = Vec::from_iter(frames(&out.stdout).into_iter().map(plain));
        assert!(
            frames.windows(4).any(|run| run == looking(named(name))),
            "{out}"
        );
    }
}

#[test]
fn an_unknown_version_has_native_frames_and_one_message() {
    let node = program(conda("nodejs=18").join("bin/node").display());
    let target = ready(node.arg(source("chain.js")).args([600, 1]));
    let text = format!(
        "{PLAIN} {LOOKS} /pid == $1/ {{ @[ustack] = count(); @calls++; if (@calls > 50) {{ exit(); }} }}"
    );
    let out = script(text).arg(target.pid()).run();
    out.has("uv_fs_access").has("node::Start").lacks("chain.js");
    let message = "Node.js with V8 10.2 is not a version that sonde knows";
    assert_eq!(out.stderr.matches(message).count(), 1, "{out}");
}
