//! Each layout, with several threads at once.

use super::*;

const AGGREGATIONS: &str = "
    @count KEY = count(); @sum KEY = sum(args.pos - 600); @min KEY = min(args.pos - 5);
    @max KEY = max(-1 - args.pos); @avg KEY = avg(args.pos * 2); @stats KEY = stats(args.pos * 2);
    @up KEY++; @down KEY -= 2; @hist KEY = lhist(args.pos, 0, 1000, 500);";

#[track_caller]
fn check_aggregations(before: &str, key: &str, shown: &str, after: &str) {
    let body = AGGREGATIONS.replace(" KEY", key);
    for tracer in old_and_new(&format!("{before} {CALL} {{ {body} }} {after}")) {
        let out = lossless(tracer, keys(1000, 3, 1));
        let names = ["count", "sum", "min", "max", "avg", "up", "down"];
        let values = names.map(|name| out.value(&format!("@{name}{shown}")));
        assert_eq!(values, [3000, -301_500, -5, -1, 999, 3000, -6000], "{out}");
        out.has(".count = 3000, .average = 999, .total = 2997000");
        out.matches(r"^\[0, 500\) +1500 \|.*\n\[500, 1000\) +1500 \|");
    }
}

#[test]
fn aggregations_with_no_key() {
    on_every_kernel();
    check_aggregations("", "", "", "");
}

#[test]
fn aggregations_in_a_cache() {
    on_every_kernel();
    check_aggregations("", "[args.count, comm]", "[0, keys]", "");
}

#[test]
fn aggregations_in_a_table() {
    on_every_kernel();
    check_aggregations("config = { max_map_keys = 9 }", "[args.count]", "[0]", "");
}

#[test]
fn increments_from_four_threads_are_exact() {
    let body = "@x++; @keyed[1]++; @read++; if (@read < 0) { exit(); }";
    let out = lossless(script(format!("{CALL} {{ {body} }}")), keys(500_000, 4, 1));
    let values = ["@x", "@keyed[1]", "@read"].map(|name| out.value(name));
    assert_eq!(values, [2_000_000; 3]);
}

#[test]
fn each_increment_sees_a_value_of_its_own() {
    let body = "@tickets = sum(@next++); @keyed_tickets = sum(@keyed[7]++);";
    for tracer in old_and_new(&format!("{CALL} {{ {body} }}")) {
        let out = lossless(tracer, keys(10_000, 4, 1));
        let values = ["@tickets", "@keyed_tickets"].map(|name| out.value(name));
        assert_eq!(values, [39_999 * 40_000 / 2; 2]);
    }
}

#[test]
fn other_updates_are_atomic_too() {
    let body = "@bits[0] |= 1 << args.count; @odd ^= 1; @power *= 3;";
    let text = format!("begin {{ @power = (int64)1; }} {CALL} {{ {body} }}");
    let out = lossless(script(text), keys(10_001, 3, 10));
    let values = ["@bits[0]", "@odd", "@power"].map(|name| out.value(name));
    assert_eq!(values, [1023, 1, 3i64.wrapping_pow(30_003)]);
}

#[test]
fn a_probe_reads_the_sum_over_all_cpus() {
    on_every_kernel();
    let text = format!(
        r#"{CALL} {{ @n = count(); @low = min(args.pos + 3); @mean = avg(args.pos * 2); }}
        end {{ printf("%d %d %d\n", (int64)@n, (int64)@low, (int64)@mean); }}"#
    );
    lossless(script(text), keys(1000, 4, 1)).has("4000 3 999\n");
}

#[test]
fn strings_of_every_length_are_distinct_keys() {
    on_every_kernel();
    let body = "$text = str(args.buf);
        @counted[$text] = count(); @set[$text] = args.count; @twice[$text, 5, $text] += 1;";
    for tracer in old_and_new(&format!("{CALL} {{ {body} }}")) {
        let out = lossless(tracer, long_keys(600, 2, 200));
        let rows = |spell: &dyn Fn(String) -> String, value: &dyn Fn(i64) -> i64| {
            BTreeMap::from_iter((0..200).map(|key| (spell(spelling(key)), value(key))))
        };
        assert_eq!(out.rows("@counted"), rows(&|text| text, &|_| 6));
        assert_eq!(out.rows("@set"), rows(&|text| text, &|key| key));
        assert_eq!(
            out.rows("@twice"),
            rows(&|text| format!("{text}, 5, {text}"), &|_| 6)
        );
    }
}

#[test]
fn the_longest_strings_are_keys_too() {
    on_every_kernel();
    let text =
        format!("{CALL} {{ $text = str(args.buf); @counted[$text] = count(); @set[$text] = 1; }}");
    let old = [kernel_version() < (5, 11), true];
    for (tracer, old) in old_and_new(&text).into_iter().zip(old) {
        let out = tracer.tracing(keys(16, 1, 8).arg(140));
        assert_eq!(numbers(&out, "@counted["), [2; 8]);
        // A key of over 512 bytes fits no table of Linux 5.10, and user space cannot stand in here.
        assert_eq!(numbers(&out, "@set[").len(), if old { 4 } else { 8 });
        assert_eq!(out.stderr.contains(": 8\n"), old, "{out}");
    }
}

#[test]
fn a_loop_gives_back_string_keys() {
    on_every_kernel();
    let text = format!(
        r#"{CALL} {{ @m[str(args.buf), args.count, str(args.buf)] = count(); }}
        end {{ for ($entry : @m) {{ printf("%s %d %s\n", $entry.0.0, $entry.0.1, $entry.0.2); }} }}"#
    );
    for tracer in old_and_new(&text) {
        let out = lossless(tracer, long_keys(8, 1, 8));
        for key in 0..8 {
            out.has(&format!("{0} {key} {0}\n", spelling(key)));
        }
    }
}

#[test]
fn a_short_string_after_a_long_one_is_the_same_key() {
    let text = format!(
        "{CALL} {{ $text = str(args.buf);
            if (has_key(@open, $text)) {{ delete(@open, $text); @closed++; }} else {{ @open[$text] = $text; }}
        }}"
    );
    let out = lossless(script(text), long_keys(33, 1, 16));
    out.is("@closed: 16\n@open[0]: 0");
}

#[test]
fn each_thread_finds_its_own_value() {
    on_every_kernel();
    let text = format!(
        "{CALL} {{ @start[tid] = (args.pos + 1, comm); @last[tid] = args.pos; }}
        t:syscalls:sys_exit_pread64 /has_key(@start, tid)/ {{
            @right = sum(@start[tid].0 == @last[tid] + 1 ? 1 : 0);
            @deleted = sum(delete(@start, tid) ? 1 : 0);
        }}"
    );
    for tracer in old_and_new(&text) {
        let out = lossless(tracer, keys(50, 200, 1));
        assert_eq!([out.value("@right"), out.value("@deleted")], [10_000; 2]);
        out.lacks("@start");
        // The threads are gone, but their keys are not.
        assert_eq!(Vec::from_iter(out.rows("@last").into_values()), [49; 200]);
    }
}

#[test]
fn keys_that_share_a_slot_stay_apart() {
    on_every_kernel();
    // The second pass frees slots, and the third sets keys that went to the table in the first.
    let text = format!(
        "{CALL} {{
            if (args.pos / 3000 == 1 && args.count % 3 == 0) {{ delete(@m, args.count); }}
            else if (args.count % 3 != 0 || args.pos < 3000) {{ @m[args.count] = args.pos; }}
        }}"
    );
    let out = lossless(script(text), keys(9000, 1, 3000));
    let mut expected = numbered(3000, |key| key + 6000);
    expected.retain(|_, value| *value % 3 != 0);
    assert_eq!(out.rows("@m"), expected);
}

#[test]
fn a_value_of_several_words_is_never_half_written() {
    let text = format!(
        "{CALL} {{ $n = args.pos + tid; $value = ($n, $n, $n, $n, $n, $n, $n, $n, $n); @one = $value; @keyed[1] = $value; }}
        end {{ print((@one.0 - @one.8, @keyed[1].0 - @keyed[1].8, @one.4 > 0, @keyed[1].4 > 0)); }}"
    );
    lossless(script(text), keys(50_000, 4, 1)).has("(0, 0, true, true)");
}

#[test]
fn keys_with_one_hash_stay_apart() {
    // The cache multiplies the first word by this and adds the second, so each of these gives 0.
    let key = "args.count, (uint64)0 - args.count * 0x9e3779b97f4a7c15";
    let out = lossless(
        script(format!("{CALL} {{ @[{key}] = count(); }}")),
        keys(500, 2, 50),
    );
    assert_eq!(numbers(&out, "@["), [20; 50]);
}

#[test]
fn word_keys_use_all_64_bits() {
    let text =
        format!("{CALL} {{ @m[(int64)(args.count << 62)] = args.count; @n[-1 - args.pos] = 1; }}");
    let out = lossless(script(text), keys(4, 1, 4));
    let expected = (0..4).map(|key: i64| ((key << 62).to_string(), key));
    assert_eq!(out.rows("@m"), expected.collect());
    out.has("@n[-1]: 1").has("@n[-4]: 1");
}

#[test]
fn end_sees_the_keys_in_slots() {
    on_every_kernel();
    let text = format!(
        "{CALL} {{ @m[args.count] = args.count; }}
        end {{
            @m[5000] = 1; @length = len(@m);
            for ($entry : @m) {{ @total += $entry.1; delete(@m, $entry.0); }}
        }}"
    );
    for tracer in old_and_new(&text) {
        lossless(tracer, keys(5000, 1, 5000)).is("@length: 5001\n@total: 12497501");
    }
}

#[test]
fn a_loop_stops_in_any_tier() {
    on_every_kernel();
    let text = "begin {
        for ($key : 0..60000) { @m[$key] = 1; }
        for ($entry : @m) { @all++; }
        for ($entry : @m) { @some++; if (@some == 10) { break; } }
        for ($entry : @m) { @many++; if (@many == 50000) { break; } continue; }
        for ($entry : @m) { delete(@m, $entry.0); }
        exit();
    }";
    for tracer in old_and_new(text) {
        tracer.run().is("@all: 60000\n@many: 50000\n@some: 10");
    }
}

#[test]
fn one_probe_can_use_a_hundred_maps() {
    on_every_kernel();
    let statement = |map| match map % 4 {
        0 => format!("@m{map}[args.count] = sum({map});"),
        1 => format!("@m{map}[args.count] = {map} * 5;"),
        2 => format!("@m{map}[args.count] += {map};"),
        _ => format!("@m{map}[str(args.buf)] = max({map} * 5);"),
    };
    let body: String = (0..100).map(statement).collect();
    let text = format!("{CALL} {{ {body} }} end {{ clear(@m0); zero(@m1); }}");
    let out = lossless(script(text), long_keys(5, 1, 1));
    out.lacks("@m0[").has("@m1[0]: 0");
    (2..100).for_each(|map| assert_eq!(out.value(&format!("@m{map}[0]")), map * 5));
}

#[test]
fn one_probe_can_use_its_maps_in_thousands_of_places() {
    on_every_kernel();
    let lines = if in_guest() { 100 } else { 1000 };
    let line = |line| {
        format!(
            "@n[comm, {line}] = count(); @v[{line}] = @v[{line} - 1] + @t[$text]++; delete(@v, {line} - 1);
            @h[0] = hist({line});\n"
        )
    };
    let body: String = (1..=lines).map(line).collect();
    let text = format!("{CALL} {{ $text = str(args.buf); {body} }}");
    let out = lossless(sonde(["-"]).stdin(text), long_keys(1, 1, 1));
    assert_eq!(numbers(&out, "@n[keys, "), vec![1; lines as usize]);
    assert_eq!(numbers(&out, "@v["), [lines * (lines - 1) / 2]);
    assert_eq!([out.value("@t[0]"), histogram_total(&out)], [lines; 2]);
}

#[test]
fn probes_that_interrupt_each_other_lose_nothing() {
    let update = "@all[args_key % 50] = count(); @total++;";
    let text = format!(
        "{CALL} {{ {} }} profile:hz:9999 /pid == $1/ {{ {} @samples++; }}",
        update.replace("args_key", "args.count"),
        update.replace("args_key", "nsecs"),
    );
    let out = lossless(script(text), keys(300_000, 2, 50));
    let expected = 600_000 + out.value("@samples");
    assert_eq!(
        [out.rows("@all").values().sum(), out.value("@total")],
        [expected; 2]
    );
}
