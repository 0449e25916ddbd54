//! Maps grow without a setting, keep to a limit where there is one, and start small.

use std::fs;

use super::*;

#[test]
fn counts_by_100_000_distinct_keys() {
    for tracer in old_and_new(&format!("{CALL} {{ @[args.count] = count(); }}")) {
        let out = lossless(tracer, keys(100_000, 2, 100_000));
        assert_eq!(numbers(&out, "@["), [2; 100_000]);
    }
}

#[test]
fn takes_a_million_keys_in_one_burst() {
    let text = format!("{CALL} {{ @m[args.count] = 1; }} end {{ print(len(@m)); clear(@m); }}");
    lossless(script(text), keys(1_000_000, 2, 1_000_000)).is("1000000");
}

const FILL: &str = "begin {
    $key = 0;
    while ($key < $1) { @m[$key] = $key; $key++; }
    print((len(@m), @m[0], @m[$1 - 1]));
    clear(@m); exit();
}";

#[test]
fn takes_a_million_keys_from_a_loop() {
    script(FILL).arg(1_000_000).run().is("(1000000, 0, 999999)");
}

#[test]
fn a_loop_fills_a_map_on_one_cpu_too() {
    let allowed = rustix::thread::sched_getcpu().to_string();
    let tracer = script(FILL).arg(200_000).under(["taskset", "-c", &allowed]);
    tracer.run().is("(200000, 0, 199999)");
}

#[test]
fn tables_are_added_on_every_kernel() {
    on_every_kernel();
    script(FILL).arg(40_000).run().is("(40000, 0, 39999)");
}

#[test]
fn many_long_keys_are_all_kept() {
    let body = "$text = str(args.buf); @counted[$text] = count(); @set[$text] = 1;";
    let out = lossless(
        script(format!("{CALL} {{ {body} }}")),
        long_keys(20_000, 2, 20_000),
    );
    assert_eq!(numbers(&out, "@counted["), [2; 20_000]);
    assert_eq!(numbers(&out, "@set["), [1; 20_000]);
}

#[test]
fn a_timer_inserts_many_keys_with_interrupts_off() {
    on_every_kernel();
    let text = "profile:hz:99 /@runs++ == 0/ { for ($key : 0..1000) { @m[$key, 0] = 1; } exit(); }";
    let out = script(text).run();
    assert_eq!(numbers(&out, "@m["), [1; 1000]);
}

#[test]
fn what_the_kernel_has_no_memory_for_is_summed_in_user_space() {
    on_every_kernel();
    // With interrupts off, only the tables that were allocated at the start take new keys.
    let text =
        "profile:hz:99 /@runs++ == 0/ { for ($key : 0..6000) { @m[$key] = sum($key); } exit(); }";
    let out = script(text).run();
    assert_eq!(out.rows("@m"), numbered(6000, |key| key));
}

#[test]
fn limits_are_exact_and_losses_are_counted() {
    on_every_kernel();
    let limits = ["let @m = hash(100);", "config = { max_map_keys = 100 }"];
    let uses = [
        "@m[args.count] = 1",
        "@m[str(args.buf)] = count()",
        "@m[args.count] = hist(args.pos)",
    ];
    for (limit, statement) in limits.into_iter().cycle().zip(uses) {
        let out = trace(
            format!("{limit} {CALL} {{ {statement}; }}"),
            long_keys(300, 1, 150),
        );
        assert_eq!(out.stdout.matches("@m[").count(), 100, "{out}");
        out.stderr_has("Updates lost to a full map: 100\n");
    }
}

#[test]
fn deleting_makes_room_under_a_limit() {
    let text = "let @m = hash(2); begin { @m[1] = 1; @m[2] = 2; delete(@m, 1); @m[3] = 3; @m[2] = 4; exit(); }";
    script(text)
        .run()
        .is("@m[3]: 3\n@m[2]: 4")
        .stderr_lacks("WARNING");
}

#[test]
fn an_evicting_map_keeps_the_newest_key() {
    on_every_kernel();
    let out = lossless(
        script(format!(
            "let @m = lruhash(500); {CALL} {{ @m[args.count] = 1; }}"
        )),
        keys(5000, 1, 5000),
    );
    assert!(out.rows("@m").len() <= 500, "{out}");
    out.has("@m[4999]: 1");
}

/// The bytes of kernel memory in the maps that a process has open.
fn map_memory(pid: u32) -> u64 {
    let files = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let infos = files.filter_map(|file| fs::read_to_string(file.ok()?.path()).ok());
    let memory = |info: String| {
        let line = info
            .lines()
            .find_map(|line| line.strip_prefix("memlock:"))?;
        info.contains("map_type:")
            .then(|| line.trim().parse::<u64>().unwrap())
    };
    infos.filter_map(memory).sum()
}

#[test]
fn a_small_script_takes_little_kernel_memory() {
    let cpus = std::thread::available_parallelism().unwrap().get() as u64;
    let tracer = script(format!("{CALL} {{ @[comm] = count(); }}"))
        .arg(0)
        .attach();
    let memory = map_memory(tracer.pid());
    assert!(
        (1..(3 << 19) + cpus * (64 << 10)).contains(&memory),
        "{memory} bytes"
    );
    tracer.interrupt();

    let mut tracer =
        script(r#"begin { @[1] = 1; printf("ready\n"); } self:signal:SIGUSR1 { exit(); }"#).spawn();
    tracer.wait_for("ready");
    let memory = map_memory(tracer.pid());
    assert!((1..64 << 10).contains(&memory), "{memory} bytes");
    tracer.interrupt();
}
