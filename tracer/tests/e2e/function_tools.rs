//! funccount, funclatency and memleak, on calls and blocks whose numbers are known.

use serde_json::{Value, json};

use crate::harness::*;
use crate::system_tools::{fields, run, total};

fn on_nested_calls(tool: &[&str], function: &str) -> Output {
    let path = workload_path("nested_calls");
    run(&[tool, &[&format!("{path}:{function}")]].concat(), &[&path])
}

#[test]
fn funccount_counts_functions_and_tracepoints() {
    on_every_kernel();
    on_nested_calls(&["funccount"], "climb*")
        .has("Tracing 2 functions for ")
        .matches(r"^FUNC +COUNT\nclimb_and_escape +2\nclimb +5\nDetaching...$");
    let tool = ["funccount", "--json", "t:syscalls:sys_enter_clock_nanos*"];
    assert_eq!(
        run(&tool, &[&workload_path("nested_calls")]).json(),
        [json!({"function": "tracepoint:syscalls:sys_enter_clock_nanosleep", "calls": 6})]
    );
}

#[test]
fn funclatency_is_right_under_recursion_and_longjmp() {
    on_every_kernel();
    let out = on_nested_calls(&["funclatency", "-F", "--json"], "climb*");
    let rows = out.stderr_has("Calls not timed: 1.").json();
    assert_eq!(rows.len(), 2, "{out}");
    // No sleep is shorter than was asked for.
    for (row, (name, calls, least_ms)) in rows
        .iter()
        .zip([("climb", 5, 30), ("climb_and_escape", 1, 20)])
    {
        assert_eq!(
            (&row["function"], total(&row["latency"])),
            (&json!(name), calls),
            "{out}"
        );
        assert!(
            row["time"]["total"].as_u64().unwrap() >= least_ms * 1_000_000,
            "{out}"
        );
    }
}

#[test]
fn funclatency_keeps_to_a_level_of_nesting() {
    for (level, counts) in [("1", [1, 1]), ("3", [3, 1])] {
        let out = on_nested_calls(&["funclatency", "-F", "--json", "-l", level], "climb*");
        let rows = out.json();
        let timed = Vec::from_iter(rows.iter().map(|row| total(&row["latency"])));
        assert_eq!(timed, counts, "{out}");
        // The outermost call holds all five sleeps.
        assert!(
            rows[0]["time"]["total"].as_u64().unwrap() >= 10_000_000,
            "{out}"
        );
    }
}

#[test]
fn funccount_finds_a_cpp_function_by_its_source_name() {
    let path = workload_path("lock_games_cpp");
    run(&["funccount", ":shop::nap"], &[&path]).matches(r"^shop::nap\(.* 10$");
}

#[test]
fn funclatency_finds_a_function_in_the_targets_program() {
    run(
        &["funclatency", "-m", ":climb"],
        &[&workload_path("nested_calls")],
    )
    .has("     msecs               : count     distribution\n")
    .matches(r"^avg = \d+ msecs, total: \d+ msecs, count: 5$");
    sonde(["funclatency", "t:sched:sched_switch"]).fails("only a function can be timed");
}

#[test]
fn funclatency_follows_goroutines_whose_stacks_move() {
    let path = workload_path("growing");
    run(&["funclatency", &format!("{path}:main.descend")], &[&path]).has("count: 2000\n");
}

#[test]
fn funclatency_times_every_call_of_a_kernel_function_that_recurses() {
    needs!(Guest, Kprobes);
    // A guest's files are in an overlay, which checks a permission by checking it again below.
    let target = program("ls").arg("/usr").spawn_held();
    let tools = ["funccount", "funclatency"].map(|tool| {
        sonde([tool, "--json", "inode_permission", "-p"])
            .arg(target.pid())
            .attach()
    });
    target.resume();
    target.finish();
    let [counted, timed] = tools.map(|tool| tool.finish().json().remove(0));
    assert_eq!(total(&timed["latency"]), counted["calls"]);
}

/// The workload's function, the bytes and the blocks of each row.
fn leaks(rows: &[Value]) -> Vec<Value> {
    let leak = |row: &Value| {
        let mut frames = row["stack"].as_array()?.iter().flat_map(Value::as_str);
        let (function, _) = frames
            .find(|frame| frame.starts_with("by_"))?
            .split_once('+')?;
        Some(json!([
            function,
            row["bytes"]["total"],
            row["bytes"]["count"]
        ]))
    };
    rows.iter().filter_map(leak).collect()
}

#[test]
fn memleak_shows_what_each_allocator_leaves_at_exit() {
    on_every_kernel();
    let out = sonde(["memleak", "--json", "1000", "-c", &workload_path("leaks")]).run();
    assert_eq!(
        leaks(&out.json()),
        [
            json!(["by_growing", 500000, 1]),
            json!(["by_calloc", 700, 1]),
            json!(["by_aligned_alloc", 640, 1]),
            json!(["by_posix_memalign", 600, 1]),
            json!(["by_failing_to_grow", 500, 1]),
        ],
        "{out}"
    );
}

#[test]
fn memleak_prints_what_is_outstanding_at_each_interval() {
    on_every_kernel();
    let target = workload("leaks").spawn_held();
    let tool = sonde(["memleak", "-a", "-z", "1000", "-Z", "1000", "0.2", "-p"]);
    let mut tool = tool.arg(target.pid()).attach();
    target.resume();
    tool.wait_until("two summaries", |stdout, _| {
        stdout.matches("3000 bytes in 3 ").count() >= 2
    });
    target.finish();
    tool.finish()
        .matches(r"^\[[\d:]{8}\] Top 10 stacks with outstanding allocations:\n3000 bytes in 3 allocations from stack\n +by_malloc\+0x\w+\n +main\+.*\n(        .*\n)+(    addr = 0x\w+ size = 1000\n){3}\n")
        .matches(r"allocations:\n\z");
}

#[test]
fn memleak_leaves_out_young_blocks_and_those_of_a_replaced_program() {
    let path = workload_path("leaks");
    let tool = ["memleak", "--json", "-T", "999", "1000"];
    run(&[&tool[..], &["-o", "1000000"]].concat(), &[&path]).is("");
    let out = run(&tool, &["env", "A=1", &path]);
    assert_eq!(leaks(&out.json()).len(), out.lines().len(), "{out}");
    sonde(["memleak", "-S", "no_", "--", &path]).fails("libc has no no_malloc");
}

#[test]
fn memleak_traces_the_kernel() {
    on_every_kernel();
    let mut target = workload("pipes").spawn_held();
    let tool = sonde(["memleak", "-K", "--json", "-T", "999", "1000", "-p"]);
    let tool = tool.arg(target.pid()).attach();
    target.resume();
    target.wait_for("opened");
    let out = tool.interrupt();
    // Each open pipe has its state and its ring of buffers.
    let rows = fields(&out, &["stack", "bytes"]);
    let is_pipe = |row: &&Value| {
        let stack = row[0].to_string();
        stack.contains("alloc_pipe_info+")
            && !stack.contains("_slab")
            && !stack.contains("alloc_pages")
    };
    let counts = Vec::from_iter(rows.iter().filter(is_pipe).map(|row| &row[1]["count"]));
    assert_eq!(counts, [20, 20], "{out}");
}
