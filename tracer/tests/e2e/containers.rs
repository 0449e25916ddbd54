//! Targets in real containers, and sonde in one.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::*;

/// The bundle of a runc container that shares this machine's /usr, laid out as containerd does it.
pub struct Bundle {
    pub id: String,
    folder: PathBuf,
    pub config: Value,
    /// The cgroup above its own.
    parent: String,
}

impl Bundle {
    pub fn new(pod: &str, name: &str, command: &[&str]) -> Self {
        let id = String::from_iter((0..64).map(|_| fastrand::digit(16)));
        let tasks = Path::new("/run/containerd/io.containerd.runtime.v2.task");
        let folder = tasks.join(format!("sonde-test-{}", &id[..8])).join(&id);
        // Not under /run, where nothing may be executed.
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(&id);
        for made in [&folder, &root.join("app")] {
            fs::create_dir_all(made).unwrap();
        }
        for link in ["bin", "lib", "lib64"] {
            std::os::unix::fs::symlink(format!("usr/{link}"), root.join(link)).unwrap();
        }
        let parent = format!("/sonde-test-{pod}");
        let config = json!({
            "ociVersion": "1.0.2",
            "root": {"path": root, "readonly": true},
            "process": {"args": command, "cwd": "/", "env": ["PATH=/usr/bin:/app"], "user": {"uid": 0, "gid": 0}, "noNewPrivileges": true},
            "mounts": [{"destination": "/proc", "type": "proc"}, {"destination": "/dev", "type": "tmpfs"}],
            "annotations": {
                "io.kubernetes.cri.container-name": name,
                "io.kubernetes.cri.sandbox-name": pod,
                "io.kubernetes.cri.sandbox-namespace": "shop",
            },
            "linux": {
                "cgroupsPath": format!("{parent}/{id}"),
                "namespaces": [{"type": "mount"}, {"type": "network"}, {"type": "pid"}],
            },
        });
        Self {
            id,
            folder,
            config,
            parent,
        }
        .mount("/usr", "/usr")
    }

    pub fn mount(mut self, source: &str, destination: &str) -> Self {
        let mount =
            json!({"source": source, "destination": destination, "options": ["rbind", "ro"]});
        self.config["mounts"].as_array_mut().unwrap().push(mount);
        self
    }

    pub fn root(&self) -> &Path {
        self.config["root"]["path"].as_str().unwrap().as_ref()
    }

    pub fn run(&self) -> Cmd {
        fs::write(self.folder.join("config.json"), self.config.to_string()).unwrap();
        program("runc")
            .args(["run", "--bundle"])
            .arg(self.folder.display())
            .arg(&self.id)
    }
}

impl Drop for Bundle {
    fn drop(&mut self) {
        program("runc")
            .args(["delete", "--force", &self.id])
            .try_run();
        let _ = fs::remove_dir_all(self.root());
        let _ = fs::remove_dir_all(self.folder.parent().unwrap());
        let hierarchies = fs::read_dir("/sys/fs/cgroup")
            .unwrap()
            .map(|it| it.unwrap().path());
        for hierarchy in hierarchies.chain(["/sys/fs/cgroup".into()]) {
            let _ = fs::remove_dir(hierarchy.join(&self.parent[1..]));
        }
    }
}

/// For each line, it makes that many calls of getppid from its own copy of a program.
fn caller(pod: &str, name: &str) -> (Bundle, Process) {
    let script = "echo ready; while read count; do work $count 1; echo did $count; done";
    let bundle = Bundle::new(pod, name, &["sh", "-c", script]);
    fs::copy(workload_path("getppid"), bundle.root().join("app/work")).unwrap();
    let mut process = bundle.run().spawn();
    process.wait_for("ready");
    (bundle, process)
}

#[test]
fn a_container_or_a_pod_is_the_target_of_scripts_and_tools() {
    let [ours, other] = ["a", "b"].map(|it| format!("{it}{}", std::process::id()));
    let mut callers = [
        caller(&ours, "web"),
        caller(&ours, "proxy"),
        caller(&other, "web"),
    ];
    let text = "t:syscalls:sys_enter_getppid /comm == \"work\"/ { @calls = count(); }
        uprobe:/app/work:main { @started[container] = count(); }";
    let id = callers[1].0.id.clone();
    let tracers = [
        script(text).args(["--pod", &ours]),
        script(text).args(["--pod", &format!("shop/{other}"), "--container", "web"]),
        sonde([
            "syscount",
            "--json",
            "--syscall",
            "getppid",
            "--container",
            &id,
        ]),
        sonde(["funccount", "--json", "--pod", &ours, "/app/work:main"]),
    ];
    let tracers = tracers.map(Cmd::attach);
    for ((_, process), count) in callers.iter_mut().zip([1, 20, 300]) {
        process.send_line(&count.to_string());
        process.wait_for("did");
    }
    let [pod, container, syscount, funccount] = tracers.map(Process::interrupt);
    pod.has("@calls: 21")
        .has("@started[web]: 1")
        .has("@started[proxy]: 1");
    container
        .has("@calls: 300")
        .has("@started[web]: 1")
        .lacks("proxy");
    syscount.matches(r"getppid.*\b20\}");
    funccount.matches(r"main.*\b[12]\}");
    script(text)
        .args(["--container", "web"])
        .fails("Several containers are called 'web'");
    script(text)
        .args(["--pod", "nonesuch"])
        .fails("No pod called 'nonesuch'");
}

#[test]
fn sonde_in_a_container_needs_few_capabilities() {
    let run = |capabilities: &[&str], text: &str| {
        // The program is not among the container's files, so only its process leads to its names.
        let outlives_sonde = text.contains("exit()");
        let calls = if outlives_sonde { 1_u64 << 40 } else { 50 };
        let target = workload("getppid").args([calls, 1]).spawn_held();
        let command = ["/app/sonde", "-e", text, &target.pid().to_string()];
        let bundle = Bundle::new(&format!("c{}", target.pid()), "sonde", &command);
        let mut bundle = bundle.mount(SONDE, "/app/sonde");
        for (kind, path) in [("sysfs", "/sys"), ("tracefs", "/sys/kernel/tracing")] {
            // To change tracefs's options would change them for the host too.
            let mount = json!({"source": kind, "type": kind, "destination": path});
            bundle.config["mounts"].as_array_mut().unwrap().push(mount);
        }
        // It shares the host's pids.
        bundle.config["linux"]["namespaces"]
            .as_array_mut()
            .unwrap()
            .pop();
        bundle.config["process"]["capabilities"] =
            json!({"bounding": capabilities, "effective": capabilities, "permitted": capabilities});
        if capabilities.len() < 2 {
            return bundle.run().fails("Missing CAP_PERFMON");
        }
        let sonde = bundle.run().attach();
        target.resume();
        if outlives_sonde {
            return sonde.finish();
        }
        target.finish();
        sonde.interrupt()
    };
    let probe = "t:syscalls:sys_enter_getppid /pid == $1/";
    let (counts, stacks) = (
        format!("{probe} {{ @ = count(); }}"),
        format!("{probe} {{ @[ustack] = count(); exit(); }}"),
    );
    run(&["CAP_BPF"], &counts);
    run(&["CAP_BPF", "CAP_PERFMON"], &counts).has("@: 50");
    run(&["CAP_BPF", "CAP_PERFMON", "CAP_SYS_PTRACE"], &stacks).has("call_repeatedly+");
}
