//! The TCP tools and gethostlatency, on traffic in a network namespace of its own.

use serde_json::json;

use crate::harness::*;
use crate::system_tools::{fields, run};

const ENDS: [&str; 6] = ["comm", "ip", "laddr", "lport", "raddr", "rport"];

fn on(tool: &[&str], subject: &str) -> Output {
    run(tool, &[&workload_path("connections"), subject])
}

/// By the kernel's own count.
fn retransmitted(out: &Output) -> usize {
    let (_, rest) = out.stderr.split_once("retransmitted: ").unwrap();
    rest.lines().next().unwrap().parse().unwrap()
}

#[test]
fn tcpconnect_shows_each_attempt() {
    on_every_kernel();
    assert_eq!(
        fields(&on(&["tcpconnect", "-L", "--json"], "talk"), &ENDS),
        [
            json!(["connections", 4, "127.0.0.1", 6001, "127.0.0.1", 7004]),
            json!(["connections", 6, "::1", 6002, "::1", 7006]),
            json!(["connections", 4, "127.0.0.1", 6003, "127.0.0.1", 7004]),
            json!(["connections", 4, "127.0.0.1", 6004, "127.0.0.1", 7009]),
        ]
    );
}

#[test]
fn tcpconnect_filters_and_counts() {
    let out = on(&["tcpconnect", "-4", "-P", "7006,7009"], "talk");
    out.matches(
        r"\APID +COMM +IP SADDR +DADDR +DPORT\n\d+ +connections +4  127.0.0.1 +127.0.0.1 +7009\n\z",
    );
    let out = on(&["tcpconnect", "-c", "--json"], "talk");
    assert_eq!(
        fields(&out, &["rport", "connects"]),
        [json!([7004, 2]), json!([7009, 1]), json!([7006, 1])]
    );
}

#[test]
fn tcpconnect_shows_the_name_that_was_looked_up() {
    on_every_kernel();
    let out = on(&["tcpconnect", "--dns", "--json"], "resolve");
    let names = [
        "shop.example",
        "www.bank.example",
        "six.example",
        "No DNS Query",
        "localhost",
    ];
    assert_eq!(fields(&out, &["query"]), names.map(|name| json!([name])));
}

#[test]
fn tcplife_as_csv() {
    on(&["tcplife", "-s", "-L", "7006"], "talk").matches(
        r"\APID,COMM,IP,LADDR,LPORT,RADDR,RPORT,TX_KB,RX_KB,MS\n\d+,server,6,::1,7006,::1,6002,0.50,3.00,[\d.]+\n\z",
    );
}

#[test]
fn tcpaccept_names_the_process_that_accepts() {
    on_every_kernel();
    assert_eq!(
        fields(&on(&["tcpaccept", "--json"], "talk"), &ENDS),
        [
            json!(["server", 4, "127.0.0.1", 7004, "127.0.0.1", 6001]),
            json!(["server", 6, "::1", 7006, "::1", 6002]),
            json!(["server", 4, "127.0.0.1", 7004, "127.0.0.1", 6003]),
        ]
    );
}

#[test]
fn tcplife_gives_each_end_its_owner_and_its_exact_bytes() {
    on_every_kernel();
    let out = on(&["tcplife", "--json"], "talk");
    let mut rows = fields(
        &out,
        &["comm", "lport", "rport", "raddr", "sent", "received"],
    );
    rows.sort_by_key(ToString::to_string);
    assert_eq!(
        rows,
        [
            json!(["connections", 6001, 7004, "127.0.0.1", 3072, 512]),
            json!(["connections", 6002, 7006, "::1", 3072, 512]),
            json!(["connections", 6003, 7004, "127.0.0.1", 3072, 512]),
            json!(["connections", 6004, 7009, "127.0.0.1", 0, 0]),
            json!(["server", 7004, 6001, "127.0.0.1", 512, 3072]),
            json!(["server", 7004, 6003, "127.0.0.1", 512, 3072]),
            json!(["server", 7006, 6002, "::1", 512, 3072]),
        ]
    );
}

#[test]
fn tcplife_as_text() {
    let out = on(&["tcplife", "-L", "7006"], "talk");
    out.matches(r"\APID +COMM +LADDR +LPORT RADDR +RPORT TX_KB  RX_KB  MS\n\d+ +server +::1 +7006  ::1 +6002  0.50   3.00   [\d.]+\n\z");
}

// A retransmit comes from a timer, on whatever task is running, so these want a quiet machine.
#[test]
fn tcpretrans_charges_the_owner_of_a_connection_that_was_already_open() {
    needs!(Guest);
    let mut target = workload("connections").arg("lose").spawn();
    target.wait_for("connected");
    let tool = sonde(["tcpretrans", "-p"]).arg(target.pid()).attach();
    let target = target.finish();
    let out = tool.finish();
    let rows = out.lines()[2..]
        .iter()
        .map(|line| line[9..].to_owned())
        .collect::<Vec<_>>();
    let row = format!(
        "{:<7} 4  127.0.0.1:6001       R> 127.0.0.1:7004       ESTABLISHED",
        target.pid
    );
    assert_eq!(rows, vec![row; retransmitted(&target)], "{out}");
}

#[test]
fn tcpretrans_counts() {
    needs!(Guest);
    let out = on(&["tcpretrans", "-c"], "lose");
    let count = retransmitted(&out);
    out.matches(&format!(
        r"RETRANSMITS\n\[127.0.0.1\]#6001 +\[127.0.0.1\]#7004 +{count}\n\z"
    ));
}

#[test]
fn tcpretrans_shows_both_halves_of_a_handshake() {
    needs!(Guest);
    let out = on(&["tcpretrans", "--json"], "ignore");
    let mut rows = fields(&out, &["comm", "laddr", "lport", "rport", "state"]);
    rows.sort_by_key(ToString::to_string);
    rows.dedup();
    assert_eq!(
        rows,
        [
            json!(["connections", "::1", 6002, 7006, "SYN_SENT"]),
            json!(["connections", "::1", 7006, 6002, "NEW_SYN_RECV"]),
        ]
    );
}

#[test]
fn gethostlatency_shows_each_look_up() {
    on_every_kernel();
    let tool = sonde(["gethostlatency", "--json", "-p"]);
    let out = tool.tracing(workload("connections").arg("look-up"));
    let hosts = ["127.0.0.7", "", "127.0.0.8", "::1"];
    assert_eq!(
        fields(&out, &["comm", "host"]),
        hosts.map(|host| json!(["connections", host]))
    );
}
