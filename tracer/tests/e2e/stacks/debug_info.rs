//! Lines, inlined calls and symbols from wherever a distribution keeps them.

use std::fs;

use tempfile::TempDir;

use super::*;

/// Runs shell commands in a folder that holds the program as `chain`, and its debug info as
/// `chain.debug`.
fn prepare(commands: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let commands =
        format!("objcopy --only-keep-debug $0 chain.debug; strip $0 -o chain; {commands}");
    program("sh")
        .args(["-ec", &commands, &workload_path("chain")])
        .dir(&folder)
        .run();
    folder
}

fn run_in(folder: &TempDir, tracer: Cmd) -> Output {
    tracer.tracing(program(folder.path().join("chain").display()).args(["inlined", "1"]))
}

#[track_caller]
fn assert_has_lines(out: &Output) {
    let source = fs::read_to_string(repository("tracer/tests/workloads/chain.c")).unwrap();
    let line = |text| 1 + source.lines().position(|line| line.contains(text)).unwrap();
    let (inlined, host) = (line("void folded_in("), line("void host("));
    out.matches(&format!(
        r"\[inlined\] folded_in@\S*chain.c:{inlined}\n *host\+\d+@\S*chain.c:{host}$"
    ));
    assert_all(out, &from_main("host"), 1);
}

#[test]
fn reads_the_programs_own() {
    assert_has_lines(&trace(BY_STACK, chain("inlined", 1)));
    let text = format!("config = {{ show_debug_info = false }} {BY_STACK}");
    trace(text, chain("inlined", 1))
        .matches(r"^ *host\+\d+$")
        .lacks("folded_in");
}

#[test]
fn follows_a_debug_link_to_compressed_sections() {
    for format in ["zlib", "zstd"] {
        let folder = prepare(&format!(
            "objcopy --compress-debug-sections={format} chain.debug; objcopy --add-gnu-debuglink=chain.debug chain"
        ));
        assert_has_lines(&run_in(&folder, script(BY_STACK)));
    }
}

#[test]
fn refuses_the_debug_file_of_another_build() {
    let other = workload_path("chain.fp");
    let folder = prepare(&format!(
        "objcopy --add-gnu-debuglink=chain.debug chain; cp {other} chain.debug"
    ));
    run_in(&folder, script(BY_STACK))
        .has("getppid")
        .lacks("middle");
}

#[test]
fn finds_a_file_by_build_id() {
    let folder = prepare(
        r"id=$(readelf -n chain | sed -n 's/.*Build ID: \(..\)/\1\//p')
          mkdir -p .build-id/${id%/*}; mv chain.debug .build-id/$id.debug",
    );
    let tracer = script(BY_STACK)
        .arg("--debuginfo")
        .arg(folder.path().display());
    assert_has_lines(&run_in(&folder, tracer));
}

#[test]
fn reads_mini_debug_info() {
    let folder = prepare(
        "strip -g chain.debug; xz chain.debug; objcopy --add-section .gnu_debugdata=chain.debug.xz chain",
    );
    assert_all(&run_in(&folder, script(BY_STACK)), &from_main("host"), 1);
}

#[test]
fn asks_debuginfod_and_keeps_the_answer() {
    let folder = prepare("mkdir served; mv chain.debug served");
    let port = 8002;
    let tracer = || {
        let tracer = script(BY_STACK).env("DEBUGINFOD_URLS", format!("http://127.0.0.1:{port}/"));
        tracer
            .env(
                "DEBUGINFOD_CACHE_PATH",
                folder.path().join("cache").display(),
            )
            .env("no_proxy", "*")
    };
    // The server listens on every address, so it gets a network with only loopback, as does the
    // tracer.
    let server =
        format!("ip link set lo up; exec debuginfod -F -g 1 -d :memory: -p {port} served 2>&1");
    let server = program("unshare")
        .args(["-n", "sh", "-ec", &server])
        .env("DEBUGINFOD_URLS", "");
    let mut server = server.dir(&folder).spawn();
    server.wait_for("buildids 1");
    let network = format!("--net=/proc/{}/ns/net", server.pid());
    assert_has_lines(&run_in(&folder, tracer().under(["nsenter", &network])));
    fs::remove_file(folder.path().join("served/chain.debug")).unwrap();
    assert_has_lines(&run_in(&folder, tracer().under(["nsenter", &network])));
}
