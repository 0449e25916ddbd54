//! `dotnet` probes and the tools made of them, on real runtimes and as an ordinary user.

use serde_json::{Value, json};

use crate::harness::*;

const ORDERS: &str = "dotnet:My-Company.Orders";
const NEWEST: u32 = DOTNET_VERSIONS[DOTNET_VERSIONS.len() - 1];

/// A program that does these things and exits.
fn probed(version: u32, steps: &str) -> Cmd {
    dotnet(version, "probed").args(steps.split(' ')).arg("exit")
}

fn running(version: u32) -> Process {
    let mut process = dotnet(version, "probed").as_user().spawn();
    process.wait_for("ready");
    process
}

fn perform(process: &mut Process, step: &str) {
    process.send_line(step);
    process.wait_for(&format!("done {step}"));
}

/// The rows of a tool's JSON, without what the command printed among them.
fn rows(out: &Output) -> Vec<Value> {
    let rows = out.stdout.lines().flat_map(serde_json::from_str::<Value>);
    rows.collect()
}

fn tool(words: &str, version: u32, steps: &str) -> Vec<Value> {
    let command = probed(version, steps).to_string();
    let tool = sonde(words.split(' ')).args(["--json", "--"]);
    rows(&tool.args(command.split(' ')).as_user().run())
}

#[test]
fn the_runtimes_events_have_fields_and_stacks() {
    let text = "
        dotnet:runtime:ExceptionThrown { @[args.ExceptionType, ustack] = count(); @at = usym(args.ExceptionEIP); }
        dotnet:runtime:ContentionStop { @ns = hist(args.DurationNs); @least = min(args.DurationNs); }
        dotnet:runtime:GCSt* { printf(\"%s %s %s %d\\n\", probe, func, args.Reason, pid == cpid); }";
    for version in DOTNET_VERSIONS {
        let program = probed(version, "throw=40 contend=2 collect");
        let out = script(text).child(program).as_user().run();
        for (name, count) in [("Argument", 10), ("Timeout", 30)] {
            out.matches(&format!(
                r"@\[System.{name}Exception, \n( +System.*\n)* +Probed.Validate\n +Probed.Handle\n +Probed.Do\n +Probed.Main\n\]: {count}\n"
            ));
        }
        out.has("dotnet:runtime:GCStart GCStart Induced 1\n");
        assert!(out.value("@least") > 10_000_000, "{out}");
        out.stderr_lacks("WARNING");
    }
}

#[test]
fn a_programs_own_events_are_typed_as_they_arrive() {
    let text = format!(
        r#"{ORDERS}:* /args.total > 100/ {{ print(args); }}
        {ORDERS}:* /args.customer == "Ann"/ {{ printf("%s %s %d %.3f\n", func, args.total, args.total * 100, args.total / 2); }}
        {ORDERS}:* {{ @totals[args.customer] = sum(args.total); self.seen++; @seen = self.seen; }}
        {ORDERS}:Shipped {{ print((args, args.to.city, args.totl)); }}
        {ORDERS}:Refunded {{ @by[args.total] = args.total; printa("%#x %@d!\n", @by); }}
        {ORDERS}:Plaecd {{ print("never"); }}"#
    );
    for version in DOTNET_VERSIONS {
        let out = script(&text).child(probed(version, "sell")).as_user().run();
        out.has(
            "{ .customer = Zoë, .total = 100.25 }\nPlaced 100 10000 50.000\nPlaced 19.99 1999 9.995\n\
             { .total = 250, .isLate = true }\n0xfa 250!\n\
             ({ .to = { .city = Oslo }, .total = 7 }, Oslo, null)\n",
        );
        out.has("@totals[Zoë]: 100\n@totals[Ann]: 120\n@totals[null]: 257\n");
        assert_eq!(out.value("@seen"), 5);
        out.stderr_has("no field 'totl'")
            .stderr_has("Did you mean 'total'?")
            .stderr_has("Did you mean 'Placed'?")
            .stderr_lacks("no field 'customer'");
    }
}

#[test]
fn a_running_program_is_traced_from_a_read_only_filesystem_and_outlives_sonde() {
    let mut program = running(DOTNET_VERSIONS[0]);
    // No mount can be written to, and the user is dropped after that.
    let read_only = format!(
        "cut -d' ' -f2 /proc/mounts | while read -r m; do mount -o remount,bind,ro \"$m\"; done 2>/dev/null
         test -w /tmp && exit 9
         exec setpriv --reuid={USER} --regid={USER} --clear-groups \"$@\""
    );
    let text = format!(
        "dotnet:runtime:ExceptionThrown {{ printf(\"%s%s\", args.ExceptionMessage, ustack(1)); }}
         {ORDERS}:Tick {{ @ticks++; if (@ticks == 700) {{ exit(); }} }}"
    );
    let binary = xtask::cache::public_copy(SONDE.as_ref()).unwrap();
    let tracer = self::program(binary.display()).args(["-e", &text, "-p"]);
    let tracer = tracer.arg(program.pid());
    let mut tracer = (tracer.under(["unshare", "-m", "sh", "-c", &read_only, "sh"])).attach();
    perform(&mut program, "throw=1");
    tracer.wait_for("bad \\x1b[2Jid\n        Probed.Validate\n");
    perform(&mut program, "tick=1000");
    assert_eq!(tracer.finish().value("@ticks"), 700);

    let killed = script(&text)
        .arg("-p")
        .arg(program.pid())
        .as_user()
        .attach();
    killed.signal(Signal::KILL);
    killed.try_finish();
    perform(&mut program, "throw=2");
}

#[test]
fn a_crash_at_start_up_is_seen_with_its_stack() {
    let text = "dotnet:runtime:ExceptionThrown { @[args.ExceptionType, ustack] = count(); }";
    let out = script(text).child(probed(NEWEST, "crash")).as_user().run();
    out.has("ArgumentException")
        .has("Probed.Validate\n")
        .lacks("0x");
}

#[test]
fn each_event_of_a_flood_is_in_one_interval_or_counted_as_lost() {
    const TICKS: i64 = 200_000;
    let mut program = running(NEWEST);
    let text = format!(
        "{ORDERS}:Tick {{ @ticks = count(); }} interval:ms:5 {{ print(@ticks); clear(@ticks); }}"
    );
    let traced = || script(&text).arg("-p").arg(program.pid()).as_user();
    let (whole, stalled) = (traced(), traced().env("BPFTRACE_PERF_RB_PAGES", 256));
    let (whole, stalled) = (whole.attach(), stalled.attach());
    stalled.signal(Signal::STOP);
    perform(&mut program, &format!("tick={TICKS}"));
    stalled.signal(Signal::CONT);

    let sum_after = |text: &str, prefix: &str| -> i64 {
        let numbers = text.lines().filter_map(|line| line.strip_prefix(prefix));
        numbers.map(|it| it.parse::<i64>().unwrap()).sum()
    };
    let out = whole.interrupt();
    assert_eq!(sum_after(&out.stdout, "@ticks: "), TICKS, "{out}");
    out.stderr_lacks("ost");
    let out = stalled.interrupt();
    let lost = sum_after(&out.stderr, "WARNING: Total lost event count: ");
    assert!(lost > 0, "{out}");
    // The runtime ends a session with one event of its own, for which there may be no room.
    let extra = sum_after(&out.stdout, "@ticks: ") + lost - TICKS;
    assert!(matches!(extra, 0 | 1), "{extra}\n{out}");
}

#[test]
fn kernel_and_dotnet_probes_share_maps_in_the_order_of_their_events() {
    let text = format!(
        "begin {{ @inside[0] = (int64)curtask.pid; delete(@inside, 0); }}
         {ORDERS}:Entered {{ @inside[pid] = args.number; @all[probetype] = count(); @both = stats(1); }}
         {ORDERS}:Left {{ delete(@inside, pid); @own = sum(self.calls); self.calls = 0; }}
         t:syscalls:sys_enter_getppid /pid == cpid && has_key(@inside, pid)/ {{
           @calls[@inside[pid] % 3, comm == \"dotnet\"] = count();
           @stacks[ustack(1)] = count();
           self.calls++;
         }}
         t:syscalls:sys_exit_getppid /pid == cpid/ {{ @all[probetype] = count(); @both = stats(4); }}
         {ORDERS}:Entered /args.number == 2/ {{ print(\"entered\"); @armed = 1; }}
         t:syscalls:sys_exit_getppid /descends_from(cpid) && @armed/ {{ print(args.ret > 0 && latency > 0); }}
         {ORDERS}:Left /@armed/ {{ print(\"left\"); @armed = 0; }}"
    );
    let out = script(text).child(probed(NEWEST, "mark=30")).run();
    out.has("entered\ntrue\ntrue\nleft\n")
        .has("@calls[1, true]: 10\n@calls[2, true]: 20\n")
        .has("@all[dotnet]: 30\n@all[tracepoint]: 60\n")
        .has("@both: { .count = 90, .average = 3, .total = 270 }")
        .matches(r"@stacks\[\n +\w*getppid.*\n\]: 30\n");
    assert_eq!(out.value("@own"), 30);
}

#[test]
fn a_recording_is_replayed_on_its_own_clock() {
    let folder = user_folder();
    let file = folder.path().join("app.nettrace");
    let providers = "Microsoft-Windows-DotNETRuntime:0xc019:5,My-Company.Orders:0xffffffffffff:5";
    probed(NEWEST, "throw=8 sleep=30 sell collect")
        .env("DOTNET_EnableEventPipe", 1)
        .env("DOTNET_EventPipeOutputPath", file.display())
        .env("DOTNET_EventPipeConfig", providers)
        .as_user()
        .run();
    let replay = |cmd: Cmd| cmd.arg("--replay").arg(file.display()).as_user();
    let out = replay(script(
        "dotnet:runtime:ExceptionThrown { @thrown = count(); @last = nsecs; print(ustack); }
         interval:ms:1 /@last/ { @ms = count(); }
         dotnet:My-*:* /@last/ { print(probe); print((nsecs - @last) / 1000000 - @ms + 1 <= 1); exit(); }",
    ));
    let out = out.run();
    out.has("Probed.Handle\n")
        .has(&format!("{ORDERS}:Placed\ntrue\n"));
    assert_eq!(out.value("@thrown"), 8);
    assert!(out.value("@ms") >= 30, "{out}");

    let listing = replay(sonde(["-lv", "dotnet:My-*:*ed"])).run();
    listing.has(":Placed\n    string customer\n    double total\n");
    let pauses = rows(&replay(sonde(["dotnet", "gcpauses", "--json"])).run());
    assert_eq!(pauses[0]["reason"], "Induced");

    let bytes = std::fs::read(&file).unwrap();
    let count = || replay(script("dotnet:*:* { @ = count(); }"));
    std::fs::write(&file, &bytes[..bytes.len() / 2]).unwrap();
    assert!(count().run().stderr_has("cut off").value("@") > 0);
    std::fs::write(&file, "no trace at all, but some text").unwrap();
    count().fails("app.nettrace: byte 0");
}

#[test]
fn the_table_of_the_runtimes_events_fits_their_bytes() {
    use sonde_dotnet::nettrace::{Event, Reader};
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("all.nettrace");
    let mut misfits = std::collections::BTreeMap::new();
    for version in DOTNET_VERSIONS {
        probed(version, "throw contend pack=20000 collect")
            .env("DOTNET_EnableEventPipe", 1)
            .env("DOTNET_EventPipeOutputPath", file.display())
            .env(
                "DOTNET_EventPipeConfig",
                "Microsoft-Windows-DotNETRuntime:0xfffa17ff01f:5",
            )
            .run();
        let mut reader = Reader::new(std::fs::File::open(&file).unwrap());
        while let Some(event) = reader.next_event().unwrap() {
            let (ty, count) = (event.ty, event.values().count());
            let known = sonde_dotnet::manifest::event(&ty.provider, ty.id);
            let lacks_fields =
                count < ty.fields.len() && known.is_some_and(|it| it.version == ty.version);
            let shorter = event
                .payload
                .split_last()
                .map(|(_, payload)| Event { payload, ..event });
            if lacks_fields || shorter.is_some_and(|it| it.values().count() == count) {
                misfits.insert(
                    (version, ty.name.clone(), ty.id, ty.version),
                    event.payload.len(),
                );
            }
        }
        assert!(reader.types().len() > 50);
    }
    assert!(misfits.is_empty(), "{misfits:?}");
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    let gc = |body: &str| script(format!("dotnet:runtime:GCStart {{ {body} }}"));
    gc("").fails("needs a process");
    gc("print(args.Dept)").fails("Did you mean 'Depth'?");
    script("dotnet:runtime:GCStrat {}").fails("Did you mean 'GCStart'?");
    script("dotnet:My-*:Placed {}").fails("only by its whole name");
    gc("print(kstack)").fails("cannot have a kernel stack");
    let other = program("sleep").arg(60).spawn();
    gc("")
        .arg("-p")
        .arg(other.pid())
        .fails("not a .NET program");
    let mixed = "dotnet:runtime:GCStart { @at = args.Count; }
                 t:syscalls:sys_enter_getppid /pid == cpid/ { print(str(@at)); }";
    let mixed = script(mixed).child(program("true"));
    mixed.clone().fails("read memory that depends on a map");
    mixed.as_user().fails("Missing CAP_BPF");
    sonde(["-lv", "dotnet:runtime:ContentionStop"]).as_user().run().is(
        "dotnet:runtime:ContentionStop\n    uint8 ContentionFlags\n    uint16 ClrInstanceID\n    \
         double DurationNs",
    );
}

fn has_frame(stack: &Value, name: &str) -> bool {
    stack.to_string().contains(name)
}

#[test]
fn each_tool_finds_what_was_planted() {
    let [oldest, middle, newest] = DOTNET_VERSIONS;
    let thrown = tool("dotnet exceptions -c -t Timeout", oldest, "throw=8");
    assert_eq!(
        (thrown.len(), &thrown[0]["thrown"]),
        (1, &json!(6)),
        "{thrown:?}"
    );

    let pauses = tool("dotnet gcpauses", middle, "collect=3");
    let seen = pauses.iter().map(|it| (&it["generation"], &it["reason"]));
    assert_eq!(Vec::from_iter(seen), [(&json!(2), &json!("Induced")); 3]);

    let sites = tool("dotnet allocations", oldest, "pack=500000");
    let parcels = sites
        .iter()
        .filter(|it| it["type"] == "Parcel" && has_frame(it, "Probed.Pack"));
    let bytes: u64 = parcels.filter_map(|it| it["bytes"].as_u64()).sum();
    assert!((29_000_000..33_000_000).contains(&bytes), "{bytes}");

    for words in ["dotnet contention", "locks"] {
        let locks = tool(words, middle, "contend=3");
        let gate = locks.iter().find(|it| has_frame(it, "Probed.Queue"));
        assert_eq!(gate.unwrap()["time"]["count"], 3, "{locks:?}");
    }

    let growth = &tool("dotnet starvation", newest, "starve")[0];
    assert_eq!(growth["reason"], "Starvation");
    assert!(has_frame(&growth["stack"], "<Starve>"), "{growth}");
}

#[test]
fn each_request_has_its_own_calls_and_failures() {
    for version in DOTNET_VERSIONS {
        let server = dotnet(version, "outgoing").to_string();
        let tool = sonde(["dotnet", "requests", "--json", "--"]).args(server.split(' '));
        let paths = "/plain /secure /untrusted /refused /resolve\n";
        let out = tool.stdin(paths).as_user().run();
        let rows = rows(&out);
        let calls_of = |path: &str| {
            let target = format!("GET {path}");
            let last = rows.iter().position(|it| it["target"] == *target).unwrap();
            let own = rows[..=last].rsplit(|it| it["request"] != rows[last]["request"]);
            let text = |it: &Value| format!("{} {}", it["kind"], it["result"]).replace('"', "");
            let calls = own.take(1).flatten().map(text);
            Vec::from_iter(calls.map(|it| it.split(':').next().unwrap().to_owned())).join(", ")
        };
        for (path, calls) in [
            ("/plain", "connect ok, http 200, request ok"),
            ("/secure", "connect ok, tls ok, http 200, request ok"),
            (
                "/untrusted",
                "connect ok, tls failed, http failed, request failed",
            ),
            ("/refused", "connect failed, http failed, request failed"),
            ("/resolve", "dns ok, request ok"),
        ] {
            assert_eq!(calls_of(path), calls, "{out}");
        }
        out.has("failed: connection refused").has("\"127.0.0.1:");
        let slow = rows.iter().find(|it| it["result"] == "200").unwrap();
        assert!(slow["duration_ns"].as_u64() > Some(40_000_000), "{out}");
    }
}

#[test]
fn without_ebpf_a_spinning_thread_and_a_sleeping_one_look_different() {
    let mut program = running(NEWEST);
    perform(&mut program, "doze");
    perform(&mut program, "spin");
    let start = |words: &str| {
        let tool = sonde(words.split(' ')).args(["-f", "-p", &program.pid().to_string(), "1"]);
        let locked_down = [workload_path("refuse"), "perf_event_open,ptrace".into()];
        tool.under(locked_down).as_user().spawn()
    };
    let [on, off] = [start("profile -F 1000"), start("offcputime")].map(Process::finish);
    let weight = |out: &Output, frame: &str| -> u64 {
        let lines = out.stdout.lines().filter(|line| line.contains(frame));
        let number = |line: &str| line.rsplit(' ').next()?.parse::<u64>().ok();
        lines.filter_map(number).sum()
    };
    on.stderr_has("Using EventPipe");
    let (spun, dozed) = (weight(&on, "spinner;"), weight(&on, "Probed.Doze"));
    assert!(spun > 5 * dozed, "{on}");
    assert!(
        weight(&off, "Probed.Doze") > weight(&off, "Probed.Spin"),
        "{off}"
    );
}
