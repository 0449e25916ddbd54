use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use super::*;

fn tracing_the_start() -> Value {
    json!({ "CollectionRules:Start": {
        "Trigger:Type": "Startup",
        "Actions": [{ "Type": "CollectTrace", "Settings": { "Egress": "out", "Providers": [{ "Name": "Test-Orders" }] } }],
    }})
}

#[test]
fn a_rule_sees_the_first_event_of_a_program_that_was_waiting() {
    let pod = Pod::new();
    let target = pod.suspended(9, "observed").args(["emit", "3"]).spawn();
    let sidecar = pod.listening(tracing_the_start());
    target.finish();
    let operation = sidecar.json(&sidecar.operation("Start", "Succeeded"));
    let count = script("dotnet:Test-Orders:Placed { @placed = count(); }");
    let count = count.args(["--replay", operation["resourceLocation"].as_str().unwrap()]);
    assert_eq!(count.run().value("@placed"), 3);
}

/// A real runtime is held too briefly to kill sonde meanwhile, so this one never answers.
#[test]
fn a_held_runtime_is_let_go_when_sonde_is_killed() {
    let pod = Pod::new();
    let sidecar = pod.listening(tracing_the_start());
    let next_command = || {
        eventually("a command", || {
            let mut stream = UnixStream::connect(pod.path("port")).ok()?;
            stream
                .write_all(&[&b"ADVR_V1\0"[..], &[7; 26]].concat())
                .ok()?;
            let mut header = [0; 20];
            stream.read_exact(&mut header).ok()?;
            Some(((header[16], header[17]), stream))
        })
    };
    const RESUME: (u8, u8) = (4, 1);
    let (first, _unanswered) = next_command();
    assert_ne!(first, RESUME);
    sidecar.0.process.signal(Signal::KILL);
    sidecar.0.process.try_finish();
    assert_eq!(next_command().0, RESUME);
    eventually("the socket to go", || {
        (!pod.path("port").exists()).then_some(())
    });
}
