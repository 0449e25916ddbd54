//! The fuzzing target for the monitor's settings and rules.

use sonde_dotnet::counters::Settings;
use sonde_fuzz::{keep, seeds};

use super::{Egress, Filter, Monitor, Rules, Section, Surroundings, artifact, sources};

pub fn files() -> Vec<Vec<u8>> {
    seeds::texts(&[
        r#"{ "Egress": { "FileSystem": { "f": { "DirectoryPath": "/nowhere", "MaxSizeMegabytes": 5 } } }, // why
"CollectionRuleDefaults:Actions:Egress": "f", "CollectionRules": { "Busy": { "Filters": [{ "ProcessName": "a" }],
"Trigger": { "Type": "CPUUsage", "Settings": { "GreaterThan": 80, "SlidingWindowDuration": "00:00:30" } },
"Actions": [{ "Type": "CollectTrace", "Settings": { "Profile": "Cpu", "Duration": "00:00:10" } }],
"Limits": { "ActionCount": 2, "ActionCountSlidingWindowDuration": "01:00:00" }, } } }"#,
        r#"{ "Egress:FileSystem:f:DirectoryPath": "/nowhere", "CollectionRules": { "Errors": { "Trigger": {
"Type": "AspNetResponseStatus", "Settings": { "ResponseCount": 3, "StatusCodes": ["404", "500-599"],
"IncludePaths": ["/api/**/*"] } }, "Actions": [{ "Type": "CollectStacks", "Settings": { "Egress": "f" } }] } } }"#,
        r#"{ "DiagnosticPort": { "ConnectionMode": "Listen", "EndpointName": "/nowhere/port" },
"DefaultProcess": { "Filters": [{ "Key": "ProcessName", "Value": "a", "MatchType": "Contains" }] },
"Metrics": { "Providers": [{ "ProviderName": "P", "CounterNames": ["c"] }] } }"#,
    ])
}

/// Reads what [`Monitor::read`] does, and starts nothing.
pub fn file(input: &[u8]) -> bool {
    let mut root = Section::default();
    if sources::add_text(&mut root, String::from_utf8_lossy(input).into()).is_err() {
        return false;
    }
    keep(Monitor::port(&root, None));
    keep(root.at("Metrics").map(artifact::counters::selection));
    let filters = root.list("DefaultProcess:Filters");
    filters.into_iter().map(Filter::read).for_each(keep);
    let rules = Rules::read(&Surroundings {
        root: &root,
        egresses: &Egress::read_all(&root).unwrap_or_default(),
        counters: Settings {
            interval_seconds: 5.0,
            most_series: 10,
            most_histograms: 10,
        },
    });
    keep(root.unread());
    rules.is_ok()
}

#[test]
fn settings_that_would_take_for_ever_are_refused() {
    let long_list = format!(r#"{{"a":[{}0]}}"#, "0,".repeat(400_000));
    let long_key = format!(r#"{{"{}":[0]}}"#, "k".repeat(500_000));
    for text in [long_list, long_key] {
        let error = sources::add_text(&mut Section::default(), text).unwrap_err();
        assert!(error.to_string().contains("over"), "{error}");
    }
}
