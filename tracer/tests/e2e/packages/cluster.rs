//! The manifests and the recipes for `kubectl debug`, against a real API server on loopback.

use std::fs;
use std::net::TcpListener;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::node::{Pod, TOKEN, pod_in};
use super::pods::{self, dotnet_service, python_service};
use crate::harness::*;

const IMAGE: &str = concat!("--image=sonde:", env!("CARGO_PKG_VERSION"));

fn kubernetes(name: &str) -> Cmd {
    let prefix = conda("kubernetes-server=1.34 kubernetes-client=1.34 etcd");
    program(prefix.join("bin").join(name).display())
}

/// It has no nodes and no controllers.
struct Cluster {
    _servers: [Process; 2],
    kubectl: Cmd,
    _folder: TempDir,
}

impl Cluster {
    fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [store, peers, api] = listeners.map(|it| it.local_addr().unwrap());
        let with =
            |program: Cmd, flags: String| program.args(flags.split_whitespace()).dir(&folder);
        let etcd = format!(
            "--listen-client-urls=http://{store} --advertise-client-urls=http://{store}
             --listen-peer-urls=http://{peers} --unsafe-no-fsync"
        );
        let etcd = with(kubernetes("etcd"), etcd).spawn();
        with(program("openssl"), "genrsa -out key".into()).run();
        let users = format!("{TOKEN},admin,1,system:masters");
        fs::write(folder.path().join("users"), users).unwrap();
        let server = format!(
            "--etcd-servers=http://{store} --bind-address=127.0.0.1 --secure-port={}
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=.
             --token-auth-file=users --authorization-mode=RBAC --allow-privileged
             --service-account-key-file=key --service-account-signing-key-file=key
             --service-account-issuer=test --service-cluster-ip-range=10.0.0.0/24
             --disable-admission-plugins=ServiceAccount",
            api.port()
        );
        let mut server = with(kubernetes("kube-apiserver"), server)
            .timeout(180)
            .spawn();
        let client = format!(
            "--server=https://{api} --certificate-authority=apiserver.crt --token={TOKEN}
             --kubeconfig=/dev/null --cache-dir=cache --warnings-as-errors"
        );
        let kubectl = with(kubernetes("kubectl"), client).env("NO_PROXY", "127.0.0.1");
        server.wait_until("the API server", |_, _| {
            std::thread::sleep(std::time::Duration::from_millis(500));
            let ready = kubectl.clone().args(["get", "--raw=/readyz"]).try_run();
            ready.status.success()
        });
        Self {
            _servers: [server, etcd],
            kubectl,
            _folder: folder,
        }
    }

    fn kubectl(&self, words: &str) -> Cmd {
        self.kubectl.clone().args(words.split(' '))
    }

    fn create(&self, namespace: &str, name: &str, kind: &str, spec: Value) -> Cmd {
        let object =
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        let create = self.kubectl(&format!("create -n {namespace} -f -"));
        create.stdin(object.to_string())
    }

    fn get(&self, words: &str) -> Value {
        let object = self.kubectl(&format!("get -o json {words}")).run();
        serde_json::from_str(&object.stdout).unwrap()
    }
}

#[test]
#[ignore = "cargo xtask dist runs it"]
fn the_api_server_admits_each_at_its_level_and_the_recipes_work() {
    let cluster = Cluster::start();
    let file = |name| {
        repository("packaging/kubernetes")
            .join(name)
            .display()
            .to_string()
    };
    cluster.kubectl("create namespace shop").run();
    for mode in ["enforce", "warn"] {
        let label = format!("label namespace shop pod-security.kubernetes.io/{mode}=restricted");
        cluster.kubectl(&label).run();
    }
    let apply = "apply --validate=strict -f";
    cluster.kubectl(apply).arg(file("daemonset.yaml")).run();
    let sidecar = cluster.kubectl(apply).arg(file("sidecar.yaml"));
    sidecar.args(["-n", "shop"]).run();

    // Admission judges pods, which controllers would have made.
    let create =
        |namespace, name| cluster.create(namespace, name, "Pod", pod_in(&format!("{name}.yaml")));
    create("shop", "sidecar").run();
    create("sonde", "daemonset").run();
    create("shop", "daemonset").fails("violates PodSecurity \"restricted");

    let debug = format!("debug -n shop sidecar {IMAGE} --target=app --profile=restricted --custom");
    let debug = cluster.kubectl(&debug).arg(file("debug.yaml"));
    debug.args(["--", "sonde", "dotnet", "diagnose", "1"]).run();
    let pod = Pod::new(cluster.get("-n shop pod/sidecar")["spec"].take());
    let service = dotnet_service(&pod);
    let mut container = pod.spec["ephemeralContainers"][0].clone();
    pods::debug(&pod, &service, &container).has("Deadlock");
    container["command"] = json!(["sonde", "stack", "1"]);
    pods::debug(&pod, &service, &container).has("Planted.");
    // An idle service has no samples on the CPU.
    container["command"] = json!(["sonde", "profile", "-f", "-p", "1", "1"]);
    pods::debug(&pod, &service, &container);

    let (_service, target) = python_service();
    cluster.create("sonde", "worker", "Node", json!({})).run();
    cluster.kubectl("delete -n sonde pod/daemonset").run();
    let debug = format!("debug -n sonde node/worker {IMAGE} --profile=sysadmin --");
    let profile = format!("{debug} sonde syscount --pod {target} -d 1");
    cluster.kubectl(&profile).run();
    let pod = Pod::new(cluster.get("-n sonde pods")["items"][0]["spec"].take());
    let mut bundle = pod.bundle(&pod.spec["containers"][0]);
    // Of this machine's files it gets only those that it needs.
    let mounts = bundle.config["mounts"].as_array_mut().unwrap();
    let count = mounts.len();
    mounts.retain(|mount| mount["source"] != "/" || mount["destination"] != "/host");
    assert_eq!(mounts.len(), count - 1);
    let bundle = bundle.mount("/run/containerd", "/host/run/containerd");
    bundle.run().run().has("getppid");
}
