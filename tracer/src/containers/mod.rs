//! The containers that cgroups belong to, from the cgroups' names and the files that container
//! runtimes keep. No daemon is asked, so none can stall a trace.

mod choice;

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::path::Path;

use serde_json::Value;

pub use self::choice::choose;

const ID_DIGITS: usize = 64;
const SHORT_ID_DIGITS: usize = 12;
const LARGEST_FILE: u64 = 8 << 20;

const DOCKER_SETTINGS: &str = "etc/docker/daemon.json";
const DOCKER: &str = "var/lib/docker";
/// Each has a folder for each of containerd's namespaces.
const CONTAINERD: [&str; 2] = [
    "run/containerd/io.containerd.runtime.v2.task",
    "run/k3s/containerd/io.containerd.runtime.v2.task",
];
/// Podman's and CRI-O's.
const STORAGE: [&str; 2] = [
    "run/containers/storage/overlay-containers",
    "var/lib/containers/storage/overlay-containers",
];
/// Each has a folder for each container that was started with no manager above it.
const BARE_RUNTIMES: [&str; 2] = ["run/runc", "run/crun"];

/// The labels or annotations that name a container, its pod's namespace and its pod.
const CONTAINER_LABELS: [&str; 4] = [
    "io.kubernetes.cri.container-name",
    "io.kubernetes.container.name",
    "nerdctl/name",
    "io.kubernetes.cri.container-type",
];
const NAMESPACE_LABELS: [&str; 2] = [
    "io.kubernetes.cri.sandbox-namespace",
    "io.kubernetes.pod.namespace",
];
const POD_LABELS: [&str; 2] = ["io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name"];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Container {
    pub name: String,
    pub id: String,
    pub pod: String,
}

/// Where the host's files are. `kubectl debug node` and most agents' pods have them in `/host`.
pub fn host_root() -> &'static Path {
    match Path::new("/host/run").is_dir() {
        true => Path::new("/host"),
        false => Path::new("/"),
    }
}

/// The innermost container that the cgroup at this path is in. The runtimes' files are under `root`.
pub fn of_cgroup(root: &Path, cgroup: &str) -> Option<Container> {
    let named = |name: &str| Container {
        name: name.into(),
        id: name.into(),
        pod: String::new(),
    };
    cgroup
        .rsplit('/')
        .filter(|part| !part.is_empty())
        .find_map(|part| {
            let unit = part.strip_suffix(".scope");
            let last_word = unit.unwrap_or(part).rsplit(['-', ':']).next()?;
            if last_word.len() == ID_DIGITS
                && last_word.bytes().all(|byte| byte.is_ascii_hexdigit())
            {
                // A container's monitor is outside it.
                return (!part.contains("conmon")).then(|| described(root, last_word));
            }
            if let Some(machine) = unit.and_then(|unit| unit.strip_prefix("machine-")) {
                return Some(named(&machine.replace("\\x2d", "-")));
            }
            let bare = unit
                .and_then(|unit| Some(unit.split_once('-')?.1))
                .unwrap_or(part);
            let is_bare = BARE_RUNTIMES
                .iter()
                .any(|state| root.join(state).join(bare).is_dir());
            part.strip_prefix("lxc.payload.")
                .or(is_bare.then_some(bare))
                .map(named)
        })
}

fn described(root: &Path, id: &str) -> Container {
    let labels = labels(root, id).unwrap_or_default();
    let first = |keys: &[&str]| keys.iter().find_map(|&key| labels.get(key).cloned());
    let pod = first(&NAMESPACE_LABELS).zip(first(&POD_LABELS));
    let short_id = id[..SHORT_ID_DIGITS].to_owned();
    Container {
        name: first(&CONTAINER_LABELS)
            .or_else(|| first(&[""]))
            .unwrap_or(short_id.clone()),
        id: short_id,
        pod: pod
            .map(|(namespace, pod)| format!("{namespace}/{pod}"))
            .unwrap_or_default(),
    }
}

/// A container's labels, from whichever runtime knows it. The runtime's own name for it has no key.
fn labels(root: &Path, id: &str) -> Option<HashMap<String, String>> {
    let collect = |labels: &Value, name: Option<&str>| {
        let labels = labels.as_object().into_iter().flatten();
        let labels = labels.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into())));
        labels
            .chain(name.map(|name| (String::new(), name.trim_start_matches('/').into())))
            .collect()
    };
    let settings = json(&root.join(DOCKER_SETTINGS)).unwrap_or_default();
    let docker = root.join(
        settings["data-root"]
            .as_str()
            .map_or(DOCKER, |path| path.trim_start_matches('/')),
    );
    if let Some(config) = json(&docker.join("containers").join(id).join("config.v2.json")) {
        return Some(collect(
            &config["Config"]["Labels"],
            config["Name"].as_str(),
        ));
    }
    let namespaces = CONTAINERD
        .iter()
        .flat_map(|tasks| fs::read_dir(root.join(tasks)))
        .flatten()
        .flatten();
    let bundles = namespaces.map(|namespace| namespace.path().join(id));
    let mut bundles =
        bundles.chain(STORAGE.map(|storage| root.join(storage).join(id).join("userdata")));
    let bundle = bundles.find_map(|bundle| json(&bundle.join("config.json")));
    let lists = STORAGE.iter().flat_map(|storage| {
        ["containers.json", "volatile-containers.json"].map(|list| root.join(storage).join(list))
    });
    let stored = lists.filter_map(|list| json(&list)).find_map(|list| {
        let own = list
            .as_array()?
            .iter()
            .find(|container| container["id"] == id)?;
        Some(own["names"][0].as_str()?.to_owned())
    });
    Some(collect(
        &bundle.unwrap_or_default()["annotations"],
        stored.as_deref(),
    ))
}

fn json(path: &Path) -> Option<Value> {
    let mut text = Vec::new();
    fs::File::open(path)
        .ok()?
        .take(LARGEST_FILE)
        .read_to_end(&mut text)
        .ok()?;
    serde_json::from_slice(&text).ok()
}
