use super::*;

fn rule(kind: &str, settings: Value, limits: Value) -> Value {
    json!({ "Trigger": { "Type": kind, "Settings": settings }, "Limits": limits })
}

#[test]
fn rules_act_when_their_triggers_fire() {
    let pod = Pod::new();
    let once = || json!({ "ActionCount": 1 });
    let level = json!({ "ProviderName": "Test-Tank", "CounterName": "level", "GreaterThan": 10 });
    let mut full = rule("EventCounter", level, json!({ "ActionCount": 2 }));
    full["Filters"] =
        json!([{ "Key": "CommandLine", "Value": "WATCHED", "MatchType": "Contains" }]);
    full["Actions"] = json!([
        "Stacks",
        { "Type": "Execute", "Settings": { "Path": "cp", "Arguments": "$(Actions.Where.EgressPath) 'copy $(Process.ProcessId)'" } },
    ]);
    let depth = json!({ "MeterName": "Test.Tank", "InstrumentName": "depth", "GreaterThan": 10, "LessThan": 30 });
    let hourly = json!({ "ActionCount": 1, "ActionCountSlidingWindowDuration": "01:00:00" });
    let minute = "00:01:00";
    let sidecar = pod.listening(json!({
        "Templates:CollectionRuleActions:Stacks": { "Name": "Where", "Type": "CollectStacks", "Settings:Format": "PlainText" },
        "CollectionRuleDefaults": { "Actions:Egress": "out", "Triggers:SlidingWindowDuration": "00:00:00.4" },
        "CollectionRules": {
            "Full": full,
            "Deep": rule("EventMeter", depth, hourly),
            "Brief": rule("GCHeapSize", json!({ "GreaterThan": 1e6 }), json!({ "RuleDuration": "00:00:01" })),
            "Never": rule("ThreadpoolQueueLength", json!({}), once()),
            "Busy": rule("AspNetRequestCount", json!({ "RequestCount": 2, "SlidingWindowDuration": minute, "ExcludePaths": ["/status/2*"] }), once()),
            "Broken": rule("AspNetResponseStatus", json!({ "ResponseCount": 1, "StatusCodes": ["500-599"] }), once()),
            "Stuck": rule("AspNetRequestDuration", json!({ "RequestCount": 1, "RequestDuration": "00:00:00.1", "IncludePaths": ["/hang"] }), once()),
            "Other": { "Trigger:Type": "Startup", "Filters": [{ "ProcessName": "other" }] },
        },
    }));
    let mut target = ready(pod.suspended(10, "watched"));
    let state = |name: &str| sidecar.json("/collectionrules")[name]["state"].clone();
    let becomes = |name, wanted: &str| eventually(name, || (state(name) == wanted).then_some(()));
    becomes("Brief", "Finished");
    for _ in 0..3 {
        obey(&mut target, "get /status/200");
    }
    assert_eq!(
        ["Full", "Deep", "Never", "Busy", "Broken", "Stuck"].map(state),
        ["Running"; 6]
    );
    assert_eq!(state("Other"), Value::Null);

    obey(&mut target, "level 20");
    becomes("Deep", "Throttled");
    becomes("Full", "Finished");
    assert_eq!(pod.artifacts().len(), 2);
    let copy = std::fs::read_to_string(pod.path(&format!("copy {}", target.pid()))).unwrap();
    assert!(copy.contains("Watched.Main"), "{copy}");
    let deep = sidecar.json("/collectionrules/deep");
    assert_eq!(deep["actionCountSlidingWindowDurationLimit"], "01:00:00");
    assert_eq!(
        [
            &deep["lifetimeOccurrences"],
            &deep["slidingWindowOccurrences"],
            &deep["actionCountLimit"]
        ],
        [1, 1, 1]
    );

    // Each must still hear of requests after another has stopped listening.
    assert_eq!(state("Busy"), "Running");
    obey(&mut target, "get /status/404");
    obey(&mut target, "get /status/404");
    becomes("Busy", "Finished");
    assert_eq!(state("Broken"), "Running");
    obey(&mut target, "get /status/503");
    becomes("Broken", "Finished");
    obey(&mut target, "get /hang");
    becomes("Stuck", "Finished");
    assert_eq!(state("Never"), "Running");
    sidecar
        .0
        .process
        .interrupt()
        .stderr_lacks("WARNING")
        .stderr_lacks("ERROR");
}
