//! The static binary, alone in a container.

use std::fs;

use serde_json::json;
use xtask::package::{Architecture, static_name};

use super::node::Running;
use super::{packed, runs_a_one_liner_and_a_tool};
use crate::containers::Bundle;
use crate::harness::*;

/// A container with no file but sonde, which shares this machine's pids.
fn scratch(arguments: &[&str]) -> Bundle {
    let pod = format!("s{}", fastrand::u32(..));
    let mut bundle = Bundle::new(&pod, "sonde", &[&["/sonde"], arguments].concat());
    let name = static_name(Architecture::NATIVE);
    let unpack = program("tar").args(["--strip-components=1", "-xf"]);
    let unpack = unpack.args([packed(&format!("{name}.tar.gz")), format!("{name}/sonde")]);
    unpack.dir(bundle.root()).run();
    let config = &mut bundle.config;
    let mounts = config["mounts"].as_array_mut().unwrap();
    mounts.retain(|mount| mount["destination"] != "/usr");
    mounts.push(json!({"source": "sysfs", "type": "sysfs", "destination": "/sys"}));
    config["linux"]["namespaces"] = json!([{"type": "mount"}, {"type": "network"}]);
    let granted = ["CAP_SYS_ADMIN", "CAP_SYS_PTRACE"];
    config["process"]["capabilities"] =
        json!({"bounding": granted, "effective": granted, "permitted": granted});
    bundle
}

#[test]
#[ignore = "cargo xtask dist runs it"]
fn it_needs_no_other_file() {
    let mut bundles = Vec::new();
    runs_a_one_liner_and_a_tool(|words| {
        bundles.push(scratch(words));
        bundles.last().unwrap().run()
    });
    let names = r#"begin { printf("<%s> %s\n", username, strftime("%Y", 0)); exit(); }"#;
    let bundle = scratch(&["-e", names]);
    bundle.run().run().lacks("<root>").matches(r"> \d{4}");
    fs::create_dir(bundle.root().join("etc")).unwrap();
    fs::write(bundle.root().join("etc/passwd"), "root:x:0:0::/:\n").unwrap();
    bundle.run().run().has("<root>");

    let diagnose = scratch(&["dotnet", "diagnose", "app.dump"]);
    diagnose.run().fails("linked statically, so it cannot load");
}

/// Answers every question about an IPv4 address with 127.0.0.3, and the others with nothing.
const NAME_SERVER: &str = r"
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(('127.0.0.1', 53))
print('ready', flush=True)
while True:
    question, client = server.recvfrom(512)
    is_a = question[-3] == 1
    answer = bytes.fromhex('c00c 0001 0001 00000001 0004 7f000003') * is_a
    head = question[:2] + bytes([0x81, 0x80, 0, 1, 0, is_a, 0, 0, 0, 0])
    server.sendto(head + question[12:] + answer, client)
";

#[test]
#[ignore = "cargo xtask dist runs it"]
fn it_resolves_names_whatever_the_machine_has_for_that() {
    let mut server = Bundle::new("dns", "dns", &["python3", "-c", NAME_SERVER]);
    let granted = ["CAP_NET_BIND_SERVICE"];
    server.config["process"]["capabilities"] =
        json!({"bounding": granted, "effective": granted, "permitted": granted});
    let mut server = Running::start(server);
    server.process.wait_for("ready");
    for (host, address) in [("listed", "127.0.0.2"), ("asked.test", "127.0.0.3")] {
        let listen = format!("--listen={host}:9435");
        let mut bundle = scratch(&["serve", &listen, "-e", "begin { @up = 1; } i:s:99 { }"]);
        let network = &mut bundle.config["linux"]["namespaces"][1];
        network["path"] = json!(format!("/proc/{}/ns/net", server.pid));
        let etc = bundle.root().join("etc");
        fs::create_dir(&etc).unwrap();
        for (name, text) in [
            ("nsswitch.conf", "hosts: resolve myhostname\n"),
            ("hosts", "127.0.0.2 listed\n"),
            ("resolv.conf", "nameserver 127.0.0.1\n"),
        ] {
            fs::write(etc.join(name), text).unwrap();
        }
        let serving = crate::serve::Serving::start(bundle.run());
        assert_eq!(serving.url, format!("http://{address}:9435"));
        serving.process.interrupt();
    }
}
