//! biosnoop and biolatency, on a guest's scratch disk.

use serde_json::json;

use crate::harness::*;
use crate::system_tools::{fields, run, total};

const THREE_WRITES_AND_TWO_READS: [&str; 3] = [
    "sh",
    "-ec",
    "dd if=/dev/zero of=/dev/vda oflag=direct bs=4k seek=10 count=3
     dd if=/dev/vda of=/dev/null iflag=direct bs=8k skip=100 count=2",
];

#[test]
fn biosnoop_shows_each_request_with_its_submitter() {
    needs!(Guest);
    let out = run(
        &["biosnoop", "-Q", "-d", "vda", "--json"],
        &THREE_WRITES_AND_TWO_READS,
    );
    assert_eq!(
        fields(&out, &["comm", "disk", "type", "sector", "bytes"]),
        [
            json!(["dd", "vda", "W", 80, 4096]),
            json!(["dd", "vda", "W", 88, 4096]),
            json!(["dd", "vda", "W", 96, 4096]),
            json!(["dd", "vda", "R", 1600, 8192]),
            json!(["dd", "vda", "R", 1616, 8192]),
        ]
    );
    for row in out.json() {
        let [queued, latency, elapsed] =
            ["queued_ns", "latency_ns", "elapsed_ns"].map(|name| row[name].as_u64().unwrap());
        assert!(
            queued > 0 && latency > 0 && queued + latency < elapsed,
            "{out}"
        );
    }
}

#[test]
fn biolatency_counts_each_request() {
    needs!(Guest);
    let out = run(
        &["biolatency", "-DF", "--json"],
        &THREE_WRITES_AND_TWO_READS,
    );
    // Only some kernels mark a direct read as synchronous.
    let summary = |row: serde_json::Value| {
        let flags = row["flags"].as_str().unwrap().replace("Sync-Read", "Read");
        json!([row["disk"], flags, total(&row["latency"])])
    };
    assert_eq!(
        Vec::from_iter(out.json().into_iter().map(summary)),
        [
            json!(["vda", "Idle-Sync-Write", 3]),
            json!(["vda", "Read", 2])
        ]
    );

    let tool = sonde(["biolatency", "-e", "-d", "vda"]).attach();
    program("sh").args(&THREE_WRITES_AND_TWO_READS[1..]).run();
    let out = tool.interrupt();
    out.has("     usecs               : count     distribution\n");
    out.matches(r"^avg = \d+ usecs, total: \d+ usecs, count: 5$");
}

#[test]
fn a_disk_must_exist() {
    sonde(["biosnoop", "-d", "nonsense"]).fails("one of the disks in /sys/block");
}
