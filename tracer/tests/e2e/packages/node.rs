//! What a kubelet would make of a pod's manifest, under runc.
//!
//! The seccomp profile, the masked paths and the usual mounts are those of a real containerd.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::IMAGE;
use crate::containers::Bundle;
use crate::harness::*;
use crate::serve::{curl, eventually};

pub const TOKEN: &str = "a-token-for-the-tests";

/// The last object in a file of packaging/kubernetes.
pub fn manifest(name: &str) -> Value {
    let text = fs::read_to_string(repository("packaging/kubernetes").join(name)).unwrap();
    let documents = serde_norway::Deserializer::from_str(&text);
    Value::deserialize(documents.last().unwrap()).unwrap()
}

pub fn pod_in(name: &str) -> Value {
    manifest(name)["spec"]["template"]["spec"].take()
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value}"))
}

/// A containerd of our own. It runs no container.
pub struct Containerd {
    _daemon: Process,
    folder: TempDir,
}

fn containerd_program(name: &str) -> Cmd {
    let root = xtask::debian::unpacked("containerd").unwrap();
    program(root.join("usr/bin").join(name).display())
}

impl Containerd {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().display();
        let settings = format!(
            "version = 2\nroot = '{path}/root'\nstate = '{path}/state'\n\
             disabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt',\n\
             'io.containerd.snapshotter.v1.aufs']\n\
             [grpc]\naddress = '{path}/socket'"
        );
        fs::write(folder.path().join("config.toml"), settings).unwrap();
        let daemon = containerd_program("containerd").arg(format!("--config={path}/config.toml"));
        let mut daemon = daemon.spawn();
        daemon.wait_until("containerd", |_, log| log.contains("successfully booted"));
        Self {
            _daemon: daemon,
            folder,
        }
    }

    pub fn ctr(&self) -> Cmd {
        let socket = self.folder.path().join("socket");
        containerd_program("ctr").arg("-a").arg(socket.display())
    }

    /// Its default seccomp profile depends on the capabilities.
    fn defaults(&self, id: &str, capabilities: &[String]) -> Value {
        let added = capabilities.iter().map(|it| format!("--cap-add={it}"));
        let create = [
            "containers",
            "create",
            "--seccomp",
            "--cap-drop=CAP_SYS_CHROOT",
        ];
        let create = self.ctr().args(create).args(added);
        create.args(["--rootfs", "/nonexistent", id, "none"]).run();
        let info = self.ctr().args(["containers", "info", "--spec", id]).run();
        serde_json::from_str(&info.stdout).unwrap()
    }
}

pub struct Pod {
    pub name: String,
    pub spec: Value,
    volumes: TempDir,
    runtime: Containerd,
}

impl Pod {
    pub fn new(spec: Value) -> Self {
        Self {
            name: format!("p{}", fastrand::u32(..)),
            spec,
            volumes: TempDir::new().unwrap(),
            runtime: Containerd::start(),
        }
    }

    /// One of its containers. Any image but sonde's is this machine's /usr.
    pub fn bundle(&self, container: &Value) -> Bundle {
        let mut bundle = Bundle::new(&self.name, text(&container["name"]), &[]);
        let mut process = json!({"args": [], "env": ["PATH=/usr/bin"]});
        let mut mounts = vec![bind("/usr", "/usr", true)];
        if text(&container["image"]).starts_with("sonde") {
            assert_eq!(
                container["image"],
                format!("sonde:{}", xtask::package::VERSION)
            );
            fs::remove_dir_all(bundle.root()).unwrap();
            let copy = program("cp").arg("-al").arg(IMAGE.join("rootfs").display());
            copy.arg(bundle.root().display()).run();
            let config = fs::read(IMAGE.join("config.json")).unwrap();
            process = serde_json::from_slice::<Value>(&config).unwrap()["process"].take();
            mounts.clear();
        }
        let security = |name: &str| match &container["securityContext"][name] {
            Value::Null => &self.spec["securityContext"][name],
            own => own,
        };
        let is_privileged = security("privileged") == true;
        let granted = &security("capabilities")["add"];
        let mut granted = Vec::from_iter(items(granted).map(|it| format!("CAP_{}", text(it))));
        if is_privileged {
            // Fewer than it would have.
            granted = ["CAP_SYS_ADMIN", "CAP_SYS_PTRACE"].map(String::from).into();
        } else {
            assert_eq!(security("capabilities")["drop"], json!(["ALL"]));
            assert_eq!(security("seccompProfile")["type"], "RuntimeDefault");
        }
        let defaults = self.runtime.defaults(&bundle.id, &granted);

        let command = container.get("command").unwrap_or(&process["args"]);
        let variables = items(&container["env"]);
        let variables = variables.map(|it| format!("{}={}", text(&it["name"]), text(&it["value"])));
        let id = |name| security(name).as_u64().unwrap_or(0);
        let config = &mut bundle.config;
        config["root"]["readonly"] = json!(security("readOnlyRootFilesystem") == true);
        config["process"] = json!({
            "cwd": "/",
            "args": Vec::from_iter(items(command).chain(items(&container["args"]))),
            "env": Vec::from_iter(items(&process["env"]).cloned().chain(variables.map(Value::from))),
            "user": {"uid": id("runAsUser"), "gid": id("runAsGroup")},
            "noNewPrivileges": security("allowPrivilegeEscalation") == false,
            "capabilities": {"bounding": granted, "effective": granted, "permitted": granted},
        });
        let usual = items(&defaults["mounts"]).filter(|it| it["destination"] != "/run");
        let own = items(&container["volumeMounts"]).map(|mount| {
            let source = self.volume(text(&mount["name"]));
            bind(
                &source,
                text(&mount["mountPath"]),
                mount["readOnly"] == true,
            )
        });
        config["mounts"] = usual.cloned().chain(mounts).chain(own).collect();

        let linux = &mut config["linux"];
        let mut namespaces = vec!["mount", "network", "ipc", "uts"];
        namespaces.extend((self.spec["hostPID"] != true).then_some("pid"));
        if is_privileged {
            let cgroups = bind("/sys/fs/cgroup", "/sys/fs/cgroup", true);
            config["mounts"].as_array_mut().unwrap().push(cgroups);
        } else {
            namespaces.push("cgroup");
            for part in ["seccomp", "maskedPaths", "readonlyPaths"] {
                assert!(!defaults["linux"][part].is_null(), "{defaults}");
                linux[part] = defaults["linux"][part].clone();
            }
        }
        let linux = &mut config["linux"];
        linux["namespaces"] = namespaces.iter().map(|it| json!({"type": it})).collect();
        if let Some(limit) = container["resources"]["limits"]["memory"].as_str() {
            let (number, unit) = limit.split_at(limit.len() - 2);
            let bytes = number.parse::<u64>().unwrap() << if unit == "Gi" { 30 } else { 20 };
            linux["resources"] = json!({"memory": {"limit": bytes}});
        }
        bundle
    }

    /// Its path on the node.
    fn volume(&self, name: &str) -> String {
        let volume = items(&self.spec["volumes"]).find(|it| it["name"] == name);
        let volume = volume.unwrap_or_else(|| panic!("no volume {name}"));
        let folder = self.volumes.path().join(name);
        if let Some(path) = volume["hostPath"]["path"].as_str() {
            return path.into();
        }
        fs::create_dir_all(&folder).unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        if let Some(mode) = volume["secret"]["defaultMode"].as_u64() {
            let file = folder.join("token");
            fs::write(&file, TOKEN).unwrap();
            fs::set_permissions(&file, Permissions::from_mode(mode as u32)).unwrap();
            let group = self.spec["securityContext"]["fsGroup"].as_u64();
            chown(&file, None, group.map(|group| group as u32)).unwrap();
        }
        folder.display().to_string()
    }
}

fn bind(source: &str, destination: &str, is_read_only: bool) -> Value {
    if source == "/sys/kernel/tracing" {
        // A node has it mounted, and this machine may not. Options would change the host's too.
        return json!({"source": "tracefs", "type": "tracefs", "destination": destination});
    }
    let access = if is_read_only { "ro" } else { "rw" };
    json!({"source": source, "destination": destination, "options": ["rbind", "rslave", access]})
}

/// A container that has been started.
pub struct Running {
    pub process: Process,
    pub bundle: Bundle,
    pub pid: u64,
}

impl Running {
    pub fn start(bundle: Bundle) -> Self {
        let mut process = bundle.run().spawn();
        let mut pid = None;
        process.wait_until("the container", |_, _| {
            let state = program("runc").args(["state", &bundle.id]).try_run();
            let state: Value = serde_json::from_str(&state.stdout).unwrap_or_default();
            pid = state["pid"]
                .as_u64()
                .filter(|_| state["status"] == "running");
            pid.is_some()
        });
        Self {
            process,
            bundle,
            pid: pid.unwrap(),
        }
    }

    /// As `kubectl exec`.
    pub fn exec(&self, words: &[&str]) -> Cmd {
        program("runc").args(["exec", &self.bundle.id]).args(words)
    }

    /// From inside its network, which has only loopback.
    pub fn request(&self, port: &Value, path: &str) -> Cmd {
        let url = format!("http://127.0.0.1:{port}{path}");
        let enter = ["nsenter", "--net", "--target", &self.pid.to_string()];
        curl().args(["--fail-with-body", &url]).under(enter)
    }

    pub fn request_with_token(&self, port: &Value, path: &str) -> Cmd {
        self.request(port, path).args(["--oauth2-bearer", TOKEN])
    }

    pub fn passes_the_probes_of(&mut self, container: &Value) {
        let kinds = ["startupProbe", "readinessProbe", "livenessProbe"];
        for probe in kinds.iter().flat_map(|kind| container.get(kind)) {
            let request = &probe["httpGet"];
            let port = items(&container["ports"]).find(|it| it["name"] == request["port"]);
            let probe = self.request(&port.unwrap()["containerPort"], text(&request["path"]));
            let passes = |_: &str, _: &str| probe.clone().try_run().status.success();
            self.process.wait_until("a probe to pass", passes);
        }
    }

    #[track_caller]
    pub fn answers_with(&self, port: &Value, path: &str, wanted: &[&str]) {
        eventually(&format!("{wanted:?} at {path}"), || {
            let answer = self.request_with_token(port, path).try_run().stdout;
            wanted.iter().all(|it| answer.contains(it)).then_some(())
        });
    }

    /// As a kubelet stops it.
    pub fn stop(self) -> Output {
        self.process.signal(Signal::TERM);
        self.process.finish()
    }
}
