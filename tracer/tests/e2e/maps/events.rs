//! Events arrive whole, in order and promptly, and any that is lost is counted.

use std::fs;

use super::*;

#[test]
fn three_million_lines_reach_a_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = format!(r#"{CALL} {{ printf("%d\n", args.pos); }}"#);
    let tracer = sonde(["-o"]).arg(file.path().display()).args(["-e", &text]);
    lossless(tracer.timeout(180), keys(3_000_000, 1, 1));
    let output = fs::read_to_string(file.path()).unwrap();
    let numbers = output.lines().filter_map(|line| line.parse::<u32>().ok());
    assert!(numbers.eq(0..3_000_000), "{} lines", output.lines().count());
}

#[test]
fn each_thread_keeps_its_order() {
    on_every_kernel();
    let text =
        format!(r#"{CALL} {{ printf("%d %s %d %s\n", tid, str(args.buf), args.pos, comm); }}"#);
    let out = lossless(script(text), long_keys(2000, 4, 100));
    let mut next = BTreeMap::<&str, i64>::new();
    for line in out.lines() {
        let (thread, rest) = line.split_once(' ').unwrap();
        let call = next.entry(thread).or_default();
        assert_eq!(rest, format!("{} {call} keys", spelling(*call % 100)));
        *call += 1;
    }
    assert_eq!(Vec::from_iter(next.into_values()), [2000; 4]);
}

#[test]
fn a_quiet_script_shows_each_line_as_it_comes() {
    on_every_kernel();
    let text = r#"t:syscalls:sys_exit_read /pid == $1 && args.ret > 0/ { printf("read %d\n", ++@reads); }"#;
    let mut reader = program("cat").spawn();
    let mut tracer = script(text).arg(reader.pid()).attach();
    for read in 1..5 {
        reader.send_line("");
        tracer.wait_for(&format!("read {read}\n"));
    }
    tracer.interrupt();
}

#[test]
fn a_loop_in_begin_can_print_more_than_the_ring_holds() {
    on_every_kernel();
    for tracer in
        old_and_new(r#"begin { for ($line : 0..50000) { printf("%d\n", $line); } exit(); }"#)
    {
        assert_eq!(numbers(&tracer.run(), ""), Vec::from_iter(0..50_000));
    }
}

#[test]
fn the_reader_does_not_keep_waking_itself() {
    let text = "begin { @tracer = pid; @m = 1; }
        t:raw_syscalls:sys_enter /pid == @tracer/ { if (tid != pid) { @calls++; } clear(@m); }
        interval:ms:200 { exit(); }";
    // By the clock, it makes a few calls every 5 ms.
    let calls = script(text).run().value("@calls");
    assert!(calls < 10_000, "{calls} calls");
}

/// Runs `target` while sonde is stopped, so that nothing reads the ring.
fn while_stalled(text: &str, target: Cmd) -> Output {
    let target = target.spawn_held();
    let mut tracer = script(text).arg(target.pid()).attach();
    tracer.signal(Signal::STOP);
    tracer.wait_until_stopped();
    target.resume();
    target.finish();
    tracer.resume();
    tracer.finish()
}

const AT_EXIT: &str = "t:syscalls:sys_enter_exit_group /pid == $1/";

#[test]
fn a_full_ring_counts_its_losses_and_still_takes_control_events() {
    on_every_kernel();
    let text = format!(
        r#"config = {{ perf_rb_pages = 1 }}
        {CALL} {{ printf("line %d\n", args.pos); @calls++; }}
        {AT_EXIT} {{ print(@calls_by_key); clear(@calls_by_key); exit(); }}
        {CALL} {{ @calls_by_key[0] = count(); }}"#
    );
    let out = while_stalled(&text, keys(5000, 1, 1));
    let lines = numbers(&out, "line");
    assert!((1..200).contains(&lines.len()), "{out}");
    out.stderr_has(&format!(
        "Events lost to a full buffer: {}\n",
        5000 - lines.len()
    ));
    assert_eq!(
        out.lines()[lines.len()..],
        ["@calls_by_key[0]: 5000", "@calls: 5000"]
    );
}

#[test]
fn control_events_that_overflow_the_ring_are_replayed_after_the_data() {
    on_every_kernel();
    let text = format!(
        r#"config = {{ perf_rb_pages = 1; print_maps_on_exit = false }}
        begin {{ @m[1] = 2; @m[3] = 4; }}
        {CALL} {{ if (args.pos == 0) {{ printf("first\n"); }} print(@m, 1); }}
        {AT_EXIT} {{ exit(); }}"#
    );
    let out = while_stalled(&text, keys(6000, 1, 1));
    out.is(&format!("first\n{}", "@m[3]: 4\n".repeat(6000)));
}
