//! The lock tools, on a program whose waits are known.

use serde_json::Value;

use crate::harness::*;

/// The tool's JSON rows for one run of the workload, traced with `-p`.
fn rows(tool: &[&str], game: &str) -> Vec<Value> {
    sonde(tool)
        .args(["--json", "-p"])
        .tracing(workload("lock_games").arg(game))
        .json()
}

/// The one row for this lock whose stack has this function.
#[track_caller]
fn row<'a>(rows: &'a [Value], lock: &str, function: &str) -> &'a Value {
    let matching: Vec<_> = rows
        .iter()
        .filter(|row| row["name"] == lock && has_frame(&row["stack"], function))
        .collect();
    assert_eq!(matching.len(), 1, "{rows:#?}");
    matching[0]
}

fn has_frame(stack: &Value, function: &str) -> bool {
    stack.as_array().is_some_and(|frames| {
        frames
            .iter()
            .any(|frame| frame.as_str().unwrap().starts_with(function))
    })
}

/// How many values of a histogram may be `least` or more.
fn count_from(histogram: &Value, least: u64) -> u64 {
    let buckets = histogram.as_array().unwrap().iter();
    buckets
        .filter(|bucket| bucket["max"].as_u64() >= Some(least))
        .map(|bucket| bucket["count"].as_u64().unwrap())
        .sum()
}

#[test]
fn locks_shows_the_waiter_beside_the_holder() {
    on_every_kernel();
    let rows = rows(&["locks"], "contend");
    let lock = rows
        .iter()
        .find(|row| row["name"] == "accounts")
        .unwrap_or_else(|| panic!("{rows:#?}"));
    assert_eq!(lock["time"]["count"], 5);
    assert_eq!(count_from(&lock["latency"], 20_000_000), 5);
    let [pair] = &lock["details"].as_array().unwrap()[..] else {
        panic!("{lock:#}")
    };
    assert!(
        has_frame(&pair["waiter"], "patient_waiter") && has_frame(&pair["holder"], "slow_holder"),
        "{pair:#}"
    );
}

#[test]
fn locks_as_text() {
    let out = sonde(["locks", "--"])
        .arg(workload_path("lock_games"))
        .arg("contend")
        .run();
    out.matches(r"PID +COMM +WAITS +TOTAL +P50 +P99 +MAX LOCK +NAME\n\d+ +lock_games +5 +[\d.]+ m?s .* 0x[0-9a-f]+ accounts\n");
    out.matches(r"in 5 waits\n +waiter: +holder:\n")
        .matches(r"patient_waiter\+0x\w+ ")
        .has("slow_holder+");
}

#[test]
fn locks_leaves_out_a_thread_that_is_only_idle() {
    let on_idler = |flags: &[&str]| {
        let tool = sonde(["locks"]).args(flags);
        tool.args(["--", &workload_path("lock_games_cpp")]).run()
    };
    on_idler(&[]).lacks("shop::arrived");
    on_idler(&["--all"])
        .has("shop::arrived")
        .matches(r" shop::nap\+0x");
    sonde(["locks", "--", "true"])
        .run()
        .has("No wait for a lock began.");
}

#[test]
fn futexctn() {
    let rows = rows(&["futexctn"], "contend");
    assert_eq!(
        count_from(&row(&rows, "accounts", "patient_waiter")["latency"], 20_000),
        5
    );
}

#[test]
fn pmlock() {
    on_every_kernel();
    let rows = rows(&["pmlock"], "contend");
    assert_eq!(
        count_from(
            &row(&rows, "accounts", "patient_waiter")["results"],
            20_000_000
        ),
        5
    );
    assert_eq!(count_from(&row(&rows, "table", "main")["results"], 0), 7);
}

#[test]
fn pmheld() {
    let rows = rows(&["pmheld"], "contend");
    assert_eq!(
        count_from(
            &row(&rows, "accounts", "slow_holder")["results"],
            20_000_000
        ),
        5
    );
    assert_eq!(
        count_from(&row(&rows, "accounts", "patient_waiter")["results"], 0),
        5
    );
    assert_eq!(count_from(&row(&rows, "table", "main")["results"], 0), 7);
}

#[track_caller]
fn is_the_cycle(rows: &[Value], problem: &str) {
    let cycle = rows
        .iter()
        .find(|row| row["problem"] == problem)
        .unwrap_or_else(|| panic!("{rows:#?}"));
    let steps = cycle["details"].as_array().unwrap();
    assert_eq!(steps.len(), 2, "{cycle:#}");
    for (holds, wants, function) in [
        ("accounts", "journal", "transfer"),
        ("journal", "accounts", "audit"),
    ] {
        let is_step = |step: &Value| {
            step["holds"] == holds && step["wants"] == wants && has_frame(&step["asked"], function)
        };
        assert!(steps.iter().any(is_step), "{cycle:#}");
    }
}

#[test]
fn deadlock_finds_conflicting_orders() {
    on_every_kernel();
    let conflicting = rows(&["deadlock"], "orders");
    assert_eq!(conflicting.len(), 1);
    is_the_cycle(&conflicting, "Potential deadlock");
    assert_eq!(rows(&["deadlock"], "ordered"), Vec::<Value>::new());
}

#[test]
fn deadlock_explains_a_process_that_already_hangs() {
    let hung = workload("lock_games").arg("hang").spawn();
    is_the_cycle(
        &sonde(["deadlock", "--json", "-p"])
            .arg(hung.pid())
            .run()
            .json(),
        "Deadlock",
    );
}

#[test]
fn klockstat_counts_each_use_of_a_kernel_lock() {
    needs!(Kprobes);
    let calls = ["dd", "if=/dev/zero", "bs=1", "count=300", "status=none"];
    let pipeline = format!("{} | cat >/dev/null", calls.join(" "));
    let rows = sonde([
        "klockstat",
        "--json",
        "-c",
        "pipe_",
        "--",
        "sh",
        "-c",
        &pipeline,
    ])
    .run()
    .json();
    // The newest kernels lock in a helper when a write needs a new page.
    let is_write = |caller: String| caller.contains("pipe_write") || caller.contains("prefill");
    let total = |map: &str| {
        rows.iter()
            .filter(|row| is_write(row["caller"].to_string()))
            .filter_map(|row| row[map]["count"].as_u64())
            .sum::<u64>()
    };
    assert_eq!((total("wait"), total("hold")), (300, 300), "{rows:#?}");
}

#[test]
fn klockstat_finds_a_contended_lock() {
    needs!(Linux(5, 19));
    let rows = sonde(["klockstat", "--json", "-s", "6", "--"])
        .arg(workload_path("mapping_race"))
        .run()
        .json();
    let is_mapping =
        |row: &Value| has_frame(&row["caller"], "vm_m") || has_frame(&row["caller"], "__vm_munmap");
    assert!(rows.iter().any(is_mapping), "{rows:#?}");
}
