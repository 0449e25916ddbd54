use super::*;
use crate::serve::{passes_promtool, sample};

fn keys(object: &Value) -> String {
    Vec::from_iter(object.as_object().unwrap().keys().cloned()).join(" ")
}

fn has_the_routes(version: u32, pod: &Pod, sidecar: &Sidecar, target: &mut Process) {
    let listed = &sidecar.json("/processes")[0];
    assert_eq!(keys(listed), "isDefault name pid uid");
    assert_eq!(
        (&listed["pid"], &listed["isDefault"]),
        (&json!(target.pid()), &json!(true))
    );
    let process = sidecar.json(&format!("/process?UID={}", listed["uid"].as_str().unwrap()));
    assert_eq!(
        keys(&process),
        "commandLine managedEntryPointAssemblyName name operatingSystem pid processArchitecture uid"
    );
    assert_eq!(process["managedEntryPointAssemblyName"], "watched");
    assert_eq!(
        sidecar.json("/env?name=Watched")["HOME"],
        json!(pod.0.path())
    );

    let stacks = sidecar
        .ask("/stacks", &["-HAccept: text/html, application/json;q=0.5"])
        .json();
    let main = stacks["stacks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["threadId"] == target.pid());
    let frame = main.unwrap()["frames"].as_array().unwrap().last().unwrap();
    assert_eq!(
        ["moduleName", "typeName", "methodName"].map(|key| &frame[key]),
        ["watched.dll", "Watched", "Main"]
    );

    let read = |words: &str| {
        sonde(["dotnet"])
            .args(words.split(' '))
            .dir(pod.0.path())
            .run()
    };
    let save = |route: &str, name: &str| {
        let answer = sidecar.ask(route, &["-o", pod.path(name).to_str().unwrap()]);
        assert_eq!(
            (answer.status, &*answer.media_type),
            (200, "application/octet-stream")
        );
    };
    save("/gcdump", "heap.gcdump");
    read("gcdump report heap.gcdump").matches(r" 1,234 +[\d,]+  Barrel ");
    save("/dump?type=mini", "core");
    read("dump analyze core -c clrstack -c exit").has("Watched.Main");

    // Each of these streams goes on while the others start and end.
    let stream = |route: &str, tag: &str, flags: &[&str]| {
        let route = format!("{route}durationSeconds=-1&tags={tag}");
        (
            sidecar.request(&route).args(flags).spawn(),
            sidecar.operation(tag, "Running"),
        )
    };
    let counters = r#"{"includeDefaultProviders": false, "meters": [{"meterName": "Test.Tank"}],
        "providers": [{"providerName": "Test-Tank", "counterNames": ["level"]}]}"#;
    let (mut live, live_operation) = stream("/livemetrics?", "live", &["--json", counters]);
    let (mut logs, logs_operation) = stream(
        "/logs?level=Warning&",
        "logs",
        &["-HAccept: application/x-ndjson"],
    );
    let (trace, trace_operation) = stream(
        "/trace?",
        "trace",
        &["-o", pod.path("a.nettrace").to_str().unwrap()],
    );
    sidecar.refuses("/logs", &[], 429, "1 logs at a time");
    obey(target, "get /status/204");
    sidecar.stop(&trace_operation);
    trace.finish();
    read("trace report a.nettrace topN --inclusive -n 99").has("Watched.Main");
    obey(target, "log");
    obey(target, "level 42");
    live.wait_until("both counters", |stdout, _| {
        let records = stdout
            .split_inclusive('\n')
            .filter_map(|it| it.strip_prefix('\x1e')?.strip_suffix('\n'));
        let records = Vec::from_iter(records.map(|it| serde_json::from_str::<Value>(it).unwrap()));
        let has = |name| {
            records.iter().any(|it| {
                it["name"] == name && it["value"] == 42.0 && it["counterType"] == "Metric"
            })
        };
        has("level") && has("depth")
    });
    logs.wait_for("\n");
    sidecar.stop(&live_operation);
    sidecar.stop(&logs_operation);
    live.finish().lacks("System.Runtime");
    let entries = logs.finish().json();
    let [entry] = &entries[..] else {
        panic!("{entries:?}")
    };
    assert_eq!(
        keys(entry),
        "Category EventId EventName Exception LogLevel Message Scopes State Timestamp"
    );
    assert_eq!(
        [&entry["LogLevel"], &entry["Message"]],
        ["Warning", "3 left\x1b\nfail: forged"]
    );
    assert_eq!(
        [&entry["State"]["Left"], &entry["Scopes"][0]["Order"]],
        ["3", "7"]
    );
    assert_eq!(sidecar.ask(&logs_operation, &[]).status, 201);

    obey(target, "level 8");
    let labels = format!("pid=\"{}\",process=\"watched\"", target.pid());
    let page = eventually("the last values", || {
        let page = sidecar.0.get("/metrics");
        let has = |series: String| page.stdout.contains(&series);
        (has(format!("testtank_level{{{labels}}} 8\n"))
            && has(format!("testtank_wait_seconds_count{{{labels}}} 2\n")))
        .then_some(page)
    });
    assert_eq!(
        sample(&page, &format!("testtank_wait_seconds_sum{{{labels}}}")),
        0.5
    );
    assert_eq!(
        sample(
            &page,
            &format!(r#"testtank_poured_total{{{labels},tag_pid="a,\"b"}}"#)
        ),
        50.0
    );
    assert!(
        sample(
            &page,
            &format!("systemruntime_working_set_bytes{{{labels}}}")
        ) > 1e7,
        ".NET {version}"
    );
    passes_promtool(&page);
}

fn tank() -> Value {
    json!({ "Metrics": {
        "Providers": [{ "ProviderName": "Test-Tank" }],
        "Meters": [{ "MeterName": "Test.Tank" }, { "MeterName": "System.Runtime" }, { "MeterName": "Microsoft.AspNetCore.Hosting" }],
    }})
}

#[test]
fn connects_to_dotnet_8() {
    let pod = Pod::new();
    let mut target = ready(pod.program(8, "watched"));
    let sidecar = pod.connecting(tank());
    assert_eq!(sidecar.json("/info")["diagnosticPortMode"], "Connect");
    has_the_routes(8, &pod, &sidecar, &mut target);

    let other = ready(pod.program(8, "observed"));
    sidecar.refuses("/stacks", &[], 400, "several processes");
    sidecar
        .ask(&format!("/stacks?pid={}", other.pid()), &[])
        .body
        .has("observed!Program.Nap");
    drop([target, other]);
    assert_eq!(sidecar.json("/processes"), json!([]));
}

#[test]
fn listens_for_dotnet_9_and_10() {
    for version in [9, 10] {
        let pod = Pod::new();
        let sidecar = pod.listening(tank());
        let mut target = ready(pod.suspended(version, "watched"));
        assert_eq!(
            sidecar.json("/info")["diagnosticPortName"],
            json!(pod.path("port"))
        );
        has_the_routes(version, &pod, &sidecar, &mut target);

        // SIGTERM ends a trace in good order.
        let started = sidecar.ask(
            "/trace?profile=GcCollect&durationSeconds=-1&egressProvider=out&tags=last",
            &[],
        );
        assert_eq!(
            (started.status, started.location),
            (202, sidecar.operation("last", "Running"))
        );
        sidecar.0.process.signal(Signal::TERM);
        sidecar
            .0
            .process
            .finish()
            .stderr_lacks("WARNING")
            .stderr_lacks("ERROR");
        assert!(
            pod.artifacts()[0].extension().unwrap() == "nettrace" && !pod.path("port").exists()
        );
        target.finish();
    }
}

#[test]
fn tells_apart_processes_that_are_each_pid_1() {
    let pod = Pod::new();
    let sonde = pod.apart(&["dotnet", "monitor", "collect", "--diagnostic-port", "port"]);
    let sidecar = Sidecar(Serving::start(pod.command(sonde, json!({}))));
    let container = || {
        let program = pod
            .inside(dotnet(10, "observed"))
            .env("DOTNET_DiagnosticPorts", "port");
        ready(program.under(["unshare", "-p", "--kill-child", "--mount-proc"]))
    };
    let [first, second] = [container(), container()];
    let page = eventually("both processes", || {
        let page = sidecar.0.get("/metrics");
        (page.stdout.matches("working_set_bytes{pid=\"1\"").count() == 2).then_some(page)
    });
    page.has("process=\"observed\"}")
        .has("process=\"observed\",uid=");
    sidecar.refuses("/process?pid=1", &[], 400, "several processes");
    first.finish();
    assert_eq!(
        sidecar.json("/process?pid=1")["managedEntryPointAssemblyName"],
        "observed"
    );
    second.finish();
}
