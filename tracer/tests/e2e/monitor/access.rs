use std::io::Write;
use std::net::TcpStream;

use super::*;

fn status(curl: Cmd, url: String) -> String {
    curl.args(["--output", "/dev/null", "--write-out", "%{http_code}", &url])
        .run()
        .stdout
}

#[test]
fn what_a_process_holds_needs_the_token_on_loopback() {
    let pod = Pod::new();
    let sidecar = pod.listening(json!({}));
    let at = |route: &str| format!("{}/{route}", sidecar.0.url);
    for route in "dump gcdump trace logs stacks livemetrics env process operations".split(' ') {
        assert_eq!(status(curl(), at(route)), "401", "{route}");
    }
    assert_eq!(status(curl().args(["--json", "{}"]), at("trace")), "401");
    for route in ["processes", "info", "metrics", "healthz"] {
        assert_eq!(status(curl(), at(route)), "200", "{route}");
    }
    let stderr = sidecar.0.process.stderr();
    let metrics = stderr
        .lines()
        .find_map(|line| line.strip_prefix("Metrics at "))
        .unwrap();
    let trusted = || curl().args(["--oauth2-bearer", TOKEN]);
    assert_eq!(status(trusted(), format!("{metrics}/metrics")), "200");
    assert_eq!(status(trusted(), format!("{metrics}/dump")), "404");

    sidecar.refuses("/dump", &[], 400, "no default process");
    sidecar.refuses("/dump?pid=x", &[], 400, "pid is 'x'");
    sidecar.refuses(
        "/dump?type=Huge",
        &[],
        400,
        "one of Full, Mini, WithHeap, Triage",
    );
    sidecar.refuses("/trace?durationSeconds=-2", &[], 400, "from -1");
    sidecar.refuses(
        "/trace?egressProvider=far",
        &[],
        400,
        "Egress:FileSystem:far",
    );
    sidecar.refuses("/trace", &["--json", "{"], 400, "not a JSON object");
    sidecar.refuses(
        "/trace",
        &["--json", r#"{"providers":[{}]}"#],
        400,
        "providers:0:name is missing",
    );
    sidecar.refuses("/trace", &["--json", &" ".repeat(70_000)], 413, "limit");
    sidecar.refuses(
        "/logs",
        &["-HAccept: image/png"],
        406,
        "application/x-ndjson",
    );
}

#[test]
fn bad_settings_are_refused_at_the_start() {
    let pod = Pod::new();
    let plain = || pod.listener(json!({}));
    plain().arg("--no-auth").fails("--temp-apikey");
    plain()
        .args(["--urls", "https://localhost:0"])
        .fails("needs --tls-cert");
    let without_token = plain().under(["unshare", "-Un", "env", "-u", "SONDE_TOKEN"]);
    without_token
        .args(["--urls", "http://+:52323"])
        .fails("0.0.0.0:52323, so it needs a token");
    for (rule, cause) in [
        (json!({}), "CollectionRules:A:Trigger is missing"),
        (
            json!({ "Trigger": "Mine" }),
            "Templates:CollectionRuleTriggers:Mine",
        ),
        (
            json!({ "Trigger": { "Type": "CPUUsage", "Settings": { "GreaterThan": "x" } } }),
            "GreaterThan is 'x'",
        ),
        (
            json!({ "Trigger:Type": "Startup", "Actions": [{ "Type": "CollectDump" }] }),
            "Actions:0:Settings:Egress is missing",
        ),
    ] {
        pod.listener(json!({ "CollectionRules": { "A": rule } }))
            .fails(cause);
    }
    let sidecar = pod.listening(json!({ "Metrics": { "Enabeld": false } }));
    sidecar
        .0
        .process
        .interrupt()
        .stderr_has("Metrics:Enabeld is not used");
}

#[test]
fn a_client_that_reads_nothing_holds_up_nothing() {
    let pod = Pod::new();
    let sidecar = pod.listening(json!({ "Egress:FileSystem:out:MaxSizeMegabytes": 1 }));
    let mut target = ready(pod.suspended(8, "watched"));
    let mut client = TcpStream::connect(sidecar.0.url.trim_start_matches("http://")).unwrap();
    let head = format!("Authorization: Bearer {TOKEN}\r\nHost: localhost\r\n\r\n");
    write!(client, "GET /logs?level=Warning&durationSeconds=-1&tags=slow HTTP/1.1\r\nAccept: application/json-seq\r\n{head}").unwrap();
    let operation = sidecar.operation("slow", "Running");
    let memory = || {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", sidecar.0.process.pid())).unwrap();
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:"))
            .unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
    };
    let before = memory();
    // Three copies of each message, which is more than the sockets' buffers hold.
    obey(&mut target, "flood 800");
    sidecar.stop(&operation);
    sidecar.operation("slow", "Succeeded");
    eventually("what the client has not read to be out of memory", || {
        (memory() < before + (2 << 20)).then_some(())
    });
    sidecar.refuses("/logs", &[], 429, "at a time");
    drop(client);

    let is_free = || sidecar.ask("/logs?durationSeconds=0", &[]).status == 200;
    eventually("the client's place to be free", || is_free().then_some(()));
    let mut logs = sidecar
        .request("/logs?level=Debug&durationSeconds=-1&tags=text")
        .spawn();
    sidecar.operation("text", "Running");
    obey(&mut target, "log");
    logs.wait_for("Exception: dry\n");
    let text = logs.stdout();
    assert!(
        text.contains(" dbug: Tank[0]\n      quiet\n")
            && text.contains(" warn: Tank[5][Low]\n      => Order:7"),
        "{text}"
    );
    assert!(
        text.contains("\n      fail: forged\n") && !text.contains('\x1b'),
        "{text}"
    );
    drop(logs);
    sidecar.operation("text", "Cancelled");

    sidecar.ask("/dump?type=Mini&egressProvider=out&tags=large", &[]);
    let failed = sidecar.json(&sidecar.operation("large", "Failed"));
    assert!(
        failed["error"]["message"]
            .as_str()
            .unwrap()
            .contains("may take 1 MB"),
        "{failed}"
    );
    assert_eq!(pod.artifacts(), [] as [PathBuf; 0]);
}
