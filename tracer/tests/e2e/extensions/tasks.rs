//! Descendants, containers and the pids inside them.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::*;

#[test]
fn old_children_and_new_orphans_are_followed() {
    on_every_kernel();
    let mut family = workload("twists").arg("family").spawn();
    family.wait_for("ready");
    let sonde = script("t:syscalls:sys_enter_getppid { @all = count(); @own = sum(pid == $1); }")
        .args([
            &family.pid().to_string(),
            "--follow",
            "-p",
            &family.pid().to_string(),
        ])
        .attach();
    workload("getppid").args([1000, 1]).run();
    family.send_line("");
    family.finish();
    sonde
        .finish()
        .is("@all: 111\n@own: 100")
        .stderr_has("Attached 1 probe\n");
}

#[test]
fn a_pid_namespace_has_its_own_numbers() {
    on_every_kernel();
    let getppid = workload("getppid").args([1, 1]);
    let out = trace(
        r#"t:syscalls:sys_exit_getppid /descends_from($1) && comm == "getppid"/ {
          print((nspid, nstid >= nspid, nsppid, args.ret, pid != nspid));
        }"#,
        getppid.under(["unshare", "-pf", "sh", "-c", "\"$@\"; true", "sh"]),
    );
    out.is("(2, true, 1, 1, true)");
}

/// Cgroups that are removed, innermost first, when the test ends.
struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    fn make(&mut self, path: PathBuf) -> PathBuf {
        fs::create_dir(&path).unwrap();
        self.0.push(path.clone());
        path
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.0
            .iter()
            .rev()
            .for_each(|path| _ = fs::remove_dir(path));
    }
}

fn write(root: &Path, path: &str, text: &str) {
    let path = root.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// The cgroups are real. The files are as each runtime writes them, in folders that only sonde sees.
#[test]
fn containers_are_named_as_their_runtimes_name_them() {
    on_every_kernel();
    let roots = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"].map(Path::new);
    let root = roots
        .into_iter()
        .find(|root| root.join("cgroup.procs").exists())
        .unwrap();
    let mut cgroups = Cgroups(Vec::new());
    let top = cgroups.make(root.join(format!("sonde-names-{}", std::process::id())));
    let [docker, containerd, podman, unknown] = ["1a", "2b", "3c", "4d"].map(|two| two.repeat(32));

    let files = tempfile::tempdir().unwrap();
    let settings = r#"{"Name": "/web", "Config": {"Labels": null}}"#;
    write(
        files.path(),
        &format!("lib/docker/containers/{docker}/config.v2.json"),
        settings,
    );
    write(
        files.path(),
        &format!("run/containerd/io.containerd.runtime.v2.task/k8s.io/{containerd}/config.json"),
        r#"{"annotations": {"io.kubernetes.cri.container-type": "container", "io.kubernetes.cri.container-name": "api",
            "io.kubernetes.cri.sandbox-name": "cart-5d", "io.kubernetes.cri.sandbox-namespace": "shop"}}"#,
    );
    let list = format!(r#"[{{"id": "{podman}", "names": ["db"]}}]"#);
    write(
        files.path(),
        "lib/containers/storage/overlay-containers/containers.json",
        &list,
    );

    let outer = cgroups.make(top.join(format!("docker-{docker}.scope")));
    let mut places = vec![top.clone(), cgroups.make(outer.join("init.scope")), outer];
    for name in [
        format!("libpod-{podman}.scope"),
        format!("libpod-conmon-{podman}.scope"),
        unknown,
    ] {
        places.push(cgroups.make(top.join(name)));
    }
    let mount = "mount -n --bind $0/run /run && mount -n --bind $0/lib /var/lib && exec \"$@\"";
    let mut sonde = script(
        r#"t:syscalls:sys_enter_getppid /descends_from($1) && comm == "getppid"/ {
          @[container, container_id, pod] = count(); @in_shop = sum(glob(pod, "shop/*") && container == "api");
        }
        rawtracepoint:cgroup_mkdir /pid == $1 && ends_with(str(arg1), "marker")/ { print("marked"); }"#,
    )
    .arg(std::process::id())
    .under(["unshare", "-m", "sh", "-c", mount, files.path().to_str().unwrap()])
    .attach();
    // This one starts during the trace.
    places.push(cgroups.make(top.join(format!("cri-containerd-{containerd}.scope"))));
    cgroups.make(top.join("marker"));
    sonde.wait_for("marked");
    for place in &places {
        let enter = "echo $$ > $0/cgroup.procs && exec \"$@\"";
        workload("getppid")
            .args([5, 1])
            .under(["sh", "-c", enter, place.to_str().unwrap()])
            .run();
    }
    drop(cgroups);
    let out = sonde.interrupt();
    assert_eq!(out.value("@[web, 1a1a1a1a1a1a, ]"), 10);
    assert_eq!(out.value("@[api, 2b2b2b2b2b2b, shop/cart-5d]"), 5);
    assert_eq!(out.value("@[db, 3c3c3c3c3c3c, ]"), 5);
    assert_eq!(out.value("@[4d4d4d4d4d4d, 4d4d4d4d4d4d, ]"), 5);
    assert_eq!(out.value("@in_shop"), 5);
    assert_eq!(out.rows("@").len(), 5, "{out}");
}
