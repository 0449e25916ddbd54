//! The image, with the security settings of the manifests.

use std::os::unix::fs::{PermissionsExt, chown};

use serde_json::{Value, json};
use xtask::package::{IMAGE_FILE, VERSION};

use super::node::{Containerd, Pod, Running, items, pod_in, text};
use super::{packed, runs_a_one_liner_and_a_tool};
use crate::containers::Bundle;
use crate::harness::*;

/// A frame of the service's Python, and one of the kernel.
const FRAMES: [&str; 2] = ["ask_for_ever", "sys_getppid"];

/// A busy service of an ordinary user, in a pod of its own, and that pod's name.
pub fn python_service() -> (Running, String) {
    let pod = format!("s{}", fastrand::u32(..));
    let code = "import os\ndef ask_for_ever() -> None:\n while True: os.getppid()\n\
                print('ready', flush=True); ask_for_ever()";
    let mut bundle = Bundle::new(&pod, "web", &["/app/python3", "-c", code]);
    // Only it may read its program.
    let file = bundle.root().join("app/python3");
    std::fs::copy("/usr/bin/python3", &file).unwrap();
    chown(&file, Some(USER), Some(USER)).unwrap();
    std::fs::set_permissions(file, PermissionsExt::from_mode(0o700)).unwrap();
    bundle.config["process"]["user"] = json!({"uid": USER, "gid": USER});
    let mut service = Running::start(bundle);
    service.process.wait_for("ready");
    (service, pod)
}

/// The sidecar's application, with planted faults.
pub fn dotnet_service(pod: &Pod) -> Running {
    let command = dotnet(8, "faults").arg("rare").to_std();
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let mut container = pod.spec["containers"][0].clone();
    container["command"] = words.map(|word| word.to_str()).collect();
    let variables = container["env"].as_array_mut().unwrap();
    variables.push(json!({"name": "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "value": "1"}));
    let runtimes = "/var/cache/sonde/runtimes";
    let mut bundle = pod.bundle(&container).mount(runtimes, runtimes);
    // Small stacks keep the dumps small.
    bundle.config["process"]["rlimits"] =
        json!([{"type": "RLIMIT_STACK", "soft": 524_288, "hard": 524_288}]);
    let mut service = Running::start(bundle);
    service.process.wait_for("ready");
    service
}

/// Runs an ephemeral container of `kubectl debug --target`.
pub fn debug(pod: &Pod, service: &Running, container: &Value) -> Output {
    let mut bundle = pod.bundle(container);
    for namespace in bundle.config["linux"]["namespaces"].as_array_mut().unwrap() {
        if namespace["type"] == "pid" {
            namespace["path"] = json!(format!("/proc/{}/ns/pid", service.pid));
        }
    }
    bundle.run().timeout(180).run()
}

/// The DaemonSet's pod, with what this machine needs added to it, as its comments say.
fn agent() -> Pod {
    let mut spec = pod_in("daemonset.yaml");
    if paranoia() > 2 {
        capabilities(&mut spec["containers"][0]).push("SYS_ADMIN".into());
    }
    if kernel_version() < (5, 13) {
        capabilities(&mut spec["containers"][0]).push("SYSLOG".into());
    }
    Pod::new(spec)
}

fn paranoia() -> i32 {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
    level.unwrap().trim().parse().unwrap()
}

fn capabilities(container: &mut Value) -> &mut Vec<Value> {
    let added = &mut container["securityContext"]["capabilities"]["add"];
    added.as_array_mut().unwrap()
}

#[test]
fn the_daemon_set_serves_and_runs_tools() {
    let (service, target) = python_service();
    let pod = agent();
    let mut container = pod.spec["containers"][0].clone();
    // Tests trace only their own processes.
    for word in &mut container["args"].as_array_mut().unwrap()[1..] {
        if !text(word).starts_with('-') {
            *word = json!(format!("{} --pod {target}", text(word)));
        }
    }
    let mut agent = Running::start(pod.bundle(&container));
    agent.passes_the_probes_of(&container);
    let port = &container["ports"][0]["containerPort"];
    agent.request(port, "/metrics").fails("401");
    agent.answers_with(port, "/profile?format=folded", &["python3", FRAMES[0]]);
    agent.answers_with(port, "/metrics", &["sonde_runqlat_latency_seconds_count"]);
    let profile = [
        "sonde", "profile", "-f", "-F", "499", "--pod", &target, "0.5",
    ];
    agent.exec(&profile).run().has(FRAMES[0]).has(FRAMES[1]);
    drop(service);
    runs_a_one_liner_and_a_tool(|words| agent.exec(&["sonde"]).args(words));
    agent.stop();
}

#[test]
#[ignore = "cargo xtask dist runs it"]
fn the_daemon_set_needs_each_of_its_capabilities() {
    let (_service, target) = python_service();
    let pod = agent();
    let mut whole = pod.spec["containers"][0].clone();
    whole["args"] = json!(["profile", "-f", "-F", "499", "--pod", target, "1"]);
    let out = pod.bundle(&whole).run().run();
    out.has(FRAMES[0]).has(FRAMES[1]);
    if paranoia() > 2 {
        return eprintln!("SKIPPED: here it needs SYS_ADMIN, which stands in for others");
    }
    for capability in capabilities(&mut whole.clone()).iter() {
        let mut container = whole.clone();
        capabilities(&mut container).retain(|it| it != capability);
        let out = pod.bundle(&container).run().try_run();
        let has_all = FRAMES.iter().all(|frame| out.stdout.contains(frame));
        assert!(!has_all, "it does without {capability}: {out}");
    }
}

#[test]
#[ignore = "cargo xtask dist runs it"]
fn containerd_imports_the_image() {
    let containerd = Containerd::start();
    let import = ["images", "import", "--no-unpack", "--all-platforms"];
    let import = containerd.ctr().args(import).arg("--base-name=sonde");
    import.arg(packed(IMAGE_FILE)).run();
    let images = containerd.ctr().args(["images", "list"]).run();
    images.has(&format!("sonde:{VERSION}")).has("linux/");
}

#[test]
fn the_sidecar_gives_out_metrics_and_dumps() {
    let pod = Pod::new(pod_in("sidecar.yaml"));
    let container = &pod.spec["initContainers"][0];
    let mut sidecar = Running::start(pod.bundle(container));
    sidecar.passes_the_probes_of(container);
    let service = dotnet_service(&pod);

    let address = items(&container["args"]).find_map(|it| text(it).strip_prefix("--urls="));
    let api = address
        .unwrap()
        .rsplit(':')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    let metrics = &container["ports"][0]["containerPort"];
    sidecar.answers_with(&api, "/processes", &["\"pid\":1"]);
    sidecar.request(&api, "/dump").fails("401");
    sidecar.request(metrics, "/metrics").fails("401");
    sidecar.request_with_token(metrics, "/dump").fails("404");
    let dump = sidecar.request_with_token(&api, "/dump?type=Mini").run();
    assert!(dump.stdout.starts_with("\x7fELF"));
    sidecar.answers_with(metrics, "/metrics", &["systemruntime_"]);

    sidecar.stop();
    let again = Running::start(pod.bundle(container));
    again.answers_with(&api, "/processes", &["\"pid\":1"]);

    let mut visitor = container.clone();
    visitor["args"] = json!(["dotnet", "diagnose", "1"]);
    (visitor["env"], visitor["volumeMounts"]) = (Value::Null, Value::Null);
    debug(&pod, &service, &visitor).has("Deadlock");
}
