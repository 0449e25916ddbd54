//! The ways of choosing what a tool traces, on a server that forks.

use std::fs;

use crate::harness::*;
use crate::system_tools::fields;

/// A shell whose child, which is there before the trace, opens `/dev/zero` once it reads a line.
fn server() -> Process {
    let worker = "(echo ready; read line; : </dev/zero; echo done; read line); :";
    let mut server = program("sh").args(["-c", worker]).spawn();
    server.wait_for("ready");
    server
}

fn serve(server: &mut Process) {
    server.send_line("");
    server.wait_for("done");
}

fn sees_the_worker(out: &Output) -> bool {
    fields(out, &["path"])
        .iter()
        .any(|row| row[0] == "/dev/zero")
}

#[test]
fn follow_adds_the_workers_and_is_suggested_without_it() {
    let mut server = server();
    let tool = |more: &[&str]| {
        sonde(["opensnoop", "--json", "-p"])
            .arg(server.pid())
            .args(more)
    };
    let (alone, family) = (tool(&[]).attach(), tool(&["--follow"]).attach());
    let strace = sonde(["strace", "--follow", "-e", "openat", "-p"])
        .arg(server.pid())
        .attach();
    serve(&mut server);
    let (alone, family) = (alone.interrupt(), family.interrupt());
    alone.stderr_has("Descendant processes that are not traced: 1. --follow adds them.");
    assert!(!sees_the_worker(&alone), "{alone}");
    assert!(
        sees_the_worker(family.stderr_lacks("not traced")),
        "{family}"
    );
    strace.interrupt().stderr_has("\"/dev/zero\"");
    let idle = sonde(["profile", "0.01", "-p"]).arg(server.pid()).run();
    idle.stderr_has("there are no stacks to show");
    sonde(["opensnoop", "--follow"]).fails("--follow needs -p");
}

#[test]
fn a_duration_is_a_flag_or_a_trailing_number() {
    let server = server();
    for words in [
        &["syscount", "0.01"][..],
        &["syscount", "-d", "0.01"],
        &["offcputime", "--duration", "0.01"],
        &["funccount", "t:syscalls:sys_enter_getppid", "0.01"],
    ] {
        sonde(words).arg("-p").arg(server.pid()).run();
    }
}

/// A file system for pinned maps, which goes with the test.
struct Pins(tempfile::TempDir);

impl Pins {
    fn new() -> Self {
        let pins = Self(tempfile::tempdir().unwrap());
        program("mount")
            .args(["-t", "bpf", "bpf"])
            .arg(pins.0.path().display())
            .run();
        pins
    }

    fn create(&self, name: &str, key_size: u32) -> String {
        let path = self.0.path().join(name).display().to_string();
        let shape = format!("type hash key {key_size} value 1 entries 4 name {name}");
        program("bpftool")
            .args(["map", "create", &path])
            .args(shape.split(' '))
            .run();
        path
    }
}

impl Drop for Pins {
    fn drop(&mut self) {
        program("umount")
            .arg("--lazy")
            .arg(self.0.path().display())
            .try_run();
    }
}

#[test]
fn pinned_maps_choose_the_target_as_they_change() {
    use std::os::unix::fs::MetadataExt;
    let pins = Pins::new();
    let mut server = server();
    let pid = server.pid();
    let cgroup = script("begin { print(cgroup); }")
        .run()
        .stdout
        .trim()
        .parse()
        .unwrap();
    let namespace = fs::metadata(format!("/proc/{pid}/ns/mnt")).unwrap().ino();
    let cases = [
        ("cgroupmap", cgroup, true),
        ("mntnsmap", namespace, true),
        ("cgroupmap", cgroup + 1, false),
        ("mntnsmap", namespace + 1, false),
    ];
    let tools = Vec::from_iter(cases.iter().enumerate().map(|(index, (flag, key, _))| {
        let path = pins.create(&format!("set{index}"), 8);
        let tool = sonde([
            "opensnoop",
            "--json",
            "--follow",
            &format!("--{flag}"),
            &path,
            "-p",
        ]);
        let tool = tool.arg(pid).attach();
        let update = program("bpftool").args(["map", "update", "pinned", &path, "key"]);
        update.args(key.to_ne_bytes()).args(["value", "0"]).run();
        tool
    }));
    serve(&mut server);
    for (tool, (.., is_chosen)) in tools.into_iter().zip(cases) {
        let out = tool.interrupt();
        assert_eq!(sees_the_worker(&out), is_chosen, "{out}");
    }
    let with = |path: &str| sonde(["opensnoop", "--cgroupmap", path, "-p"]).arg(pid);
    with(&pins.create("narrow", 4)).fails("is not a hash map with keys of 8 bytes");
    with("/dev/null").fails("/dev/null is no pinned BPF map");
}
