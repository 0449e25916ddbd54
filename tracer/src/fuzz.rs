//! Fuzzing targets of the binary's own parsers, and the table of all the crates' tables.

use std::fs;
use std::sync::LazyLock;

use sonde_fuzz::{Target, TempDir, keep, seeds};

use crate::{containers, dotnet, lsp, tools};

#[rustfmt::skip]
pub const TARGETS: &[Target] = &[
    Target { name: "tool-header", seeds: tools::fuzz::headers, run: tools::fuzz::header, rounds: 100 },
    Target { name: "lsp", seeds: lsp::fuzz::documents, run: lsp::fuzz::session, rounds: 20 },
    Target { name: "container-files", seeds: container_files, run: container_file, rounds: 200 },
    Target { name: "dotnet-arguments", seeds: dotnet::fuzz::lines, run: dotnet::fuzz::line, rounds: 200 },
    Target { name: "monitor-settings", seeds: dotnet::monitor::fuzz::files, run: dotnet::monitor::fuzz::file, rounds: 500 },
];

#[cfg(feature = "fuzz")]
pub fn main(words: &[std::ffi::OsString]) -> u8 {
    let tables = [
        sonde_dsl::fuzz::TARGETS,
        sonde_host::fuzz::TARGETS,
        sonde_stacks::fuzz::TARGETS,
        sonde_dotnet::fuzz::TARGETS,
        sonde_dumps::fuzz::TARGETS,
        sonde_report::fuzz::TARGETS,
        sonde_syscalls::fuzz::TARGETS,
        sonde_unprivileged::fuzz::TARGETS,
        TARGETS,
    ];
    sonde_fuzz::driver::main(&tables, words)
}

fn container_files() -> Vec<Vec<u8>> {
    seeds::texts(&[
        r#"{"Name":"/web","Config":{"Labels":{"io.kubernetes.pod.name":"p","io.kubernetes.pod.namespace":"n"}}}"#,
        r#"{"annotations":{"io.kubernetes.cri.container-name":"web"}}"#,
        r#"[{"id":"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa","names":["web"]}]"#,
        "/machine.slice/machine-a\\x2db.scope/lxc.payload.web/runc-c.scope",
    ])
}

/// As the file of each runtime in turn, and as the path of a cgroup.
fn container_file(input: &[u8]) -> bool {
    static ROOT: LazyLock<TempDir> = LazyLock::new(|| sonde_fuzz::tempdir().unwrap());
    let (root, id) = (ROOT.path(), "a".repeat(64));
    keep(containers::of_cgroup(root, &String::from_utf8_lossy(input)));
    let files = [
        format!("var/lib/docker/containers/{id}/config.v2.json"),
        format!("run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/config.json"),
        "var/lib/containers/storage/overlay-containers/containers.json".into(),
    ];
    let names = files.map(|file| {
        let file = root.join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, input).unwrap();
        let container = containers::of_cgroup(root, &format!("/system.slice/docker-{id}.scope"));
        fs::remove_file(file).unwrap();
        container.map(|it| it.name)
    });
    names.contains(&Some("web".into()))
}

#[test]
fn targets_survive_damage() {
    sonde_fuzz::check(TARGETS);
}
