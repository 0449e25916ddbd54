//! Every command finds what was planted, on each runtime and collector.

use serde_json::{Value, json};

use super::*;

#[test]
fn dotnet_8_workstation() {
    let dump = check(faults(8, &[]), false);
    records_of_types(&dump);
    texts(&dump);
}

#[test]
fn dotnet_8_server() {
    check(faults(8, &[]), true);
}

#[test]
fn dotnet_9_workstation_with_segments() {
    check(faults(9, &[]).env("DOTNET_GCName", "libclrgc.so"), false);
}

#[test]
fn dotnet_9_server() {
    check(faults(9, &[]), true);
}

#[test]
fn dotnet_10_workstation() {
    records_of_types(&check(faults(10, &[]), false));
}

#[test]
fn dotnet_10_server() {
    check(faults(10, &[]), true);
}

fn check(program: Cmd, is_server: bool) -> Dump {
    let dump = Dump::of(
        &ready(program.env("DOTNET_gcServer", u8::from(is_server))),
        "Heap",
    );
    let [heap, spaces, stack, locks, pool, queue, stacks, thrown, session, mentioned, diagnosis, roots @ ..] = dump.answers([
        "dumpheap -stat",
        "eeheap",
        "clrthreads -name debit | clrstack",
        "syncblk",
        "threadpool",
        "threadpoolqueue",
        "dumpasync --coalesce --type Outer",
        "clrthreads -name handler | pe",
        "clrthreads -in Socket.Receive | rooted -type Planted.Connection | get Session.Id,Session.Phase,Pairs[*].Number",
        "clrthreads -name query | dso -type Planted.Request",
        "diagnose",
        "gcroot -type ^Planted.Entry$",
        "gcroot -type Garbage",
        "dumpheap -type PerThread | gcroot",
        "dumpheap -type ^Planted.Attached | gcroot",
        "dumpheap -type InStruct | gcroot",
"gcroot -type Planted.Handled",
"gcroot -type ^Planted.InGeneric",
    ]);

    let types = heap["statistics"].as_array().unwrap();
    let totals = |name| {
        types
            .iter()
            .find(|it| it["type"] == name)
            .map(|it| json!([it["count"], it["size"]]))
    };
    assert_eq!(totals("Planted.Entry"), Some(json!([12345, 12345 * 32])));
    assert_eq!(totals("Planted.Job"), Some(json!([50, 50 * 24])));
    assert_eq!(
        totals("Planted.Pair[]"),
        Some(json!([2, 2 * (24 + 2 * 16)]))
    );
    assert_eq!(spaces["gc"]["is_server"], is_server);
    assert!(
        spaces["loader"]["permanent"].as_u64() > Some(1 << 20) && spaces["loader"]["code"] != 0,
        "{spaces}"
    );

    let frames = stack["threads"][0]["frames"].as_array().unwrap();
    let transfer = frames.iter().find(|it| it["line"].is_number()).unwrap();
    assert!(
        text(&transfer["method"]).starts_with("Planted.Program.Transfer("),
        "{stack}"
    );
    assert_eq!(transfer["line"], line_of("// deadlock"));

    let lock = |name| {
        let lock = locks["locks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["object"]["type"] == name);
        let lock = lock.unwrap_or_else(|| panic!("{locks}"));
        json!([
            lock["kind"],
            lock["recursion"],
            column(&lock["owners"], "/name"),
            column(&lock["waiters"], "/name")
        ])
    };
    assert_eq!(
        lock("Planted.Account"),
        json!(["monitor", 1, ["debit"], ["credit", "audit"]])
    );
    assert_eq!(lock("Planted.Thin"), json!(["thin", 2, ["thin"], []]));

    assert_eq!(column(&json!([pool]), "/pool/running"), json!([4]));
    assert_eq!(pool["pool"]["queued"], 53);
    let work = json!([
        { "count": 50, "work": "Planted.Job" },
        { "count": 3, "work": "System.Threading.Tasks.Task {Planted.Program.Fail()}" },
    ]);
    assert_eq!(queue["statistics"], work);

    let groups = &stacks["groups"].as_array().unwrap()[1..4];
    for (group, (method, state)) in
        groups
            .iter()
            .zip([("<Inner>", 2), ("<Middle>", 1), ("<Outer>", 0)])
    {
        assert!(text(&group["name"]).contains(method), "{stacks}");
        assert_eq!(
            json!([group["count"], group["state"], group["depth"]]),
            json!([7, state, 3 - state])
        );
    }

    let exceptions = &thrown["exceptions"];
    assert_eq!(
        column(exceptions, "/message"),
        json!(["planted failure", "inner cause"])
    );
    assert_eq!(
        column(exceptions, "/frames/0/line"),
        json!(["planted failure", "inner cause"].map(line_of))
    );

    assert_eq!(
        column(&session["values"], "/value"),
        json!([4711, "Open", -5, 6])
    );
    assert_eq!(
        column(&mentioned["objects"], "/type"),
        json!(["Planted.Request"])
    );
    check_diagnosis(&diagnosis);
    check_roots(roots);
    dump
}

fn check_diagnosis(diagnosis: &Value) {
    let findings = &diagnosis["findings"];
    let kinds = [
        "deadlock",
        "deadlock",
        "lock_owner_in_io",
        "thread_pool_starvation",
        "sync_over_async",
        "sync_over_async",
        "dynamic_assemblies",
    ];
    assert_eq!(column(findings, "/kind"), json!(kinds), "{diagnosis:#}");
    let threads = |finding: usize| column(&findings[finding]["stacks"], "/threads/0/name");
    assert_eq!(threads(0), json!(["debit", "credit"]));
    assert_eq!(threads(1), json!(["writer", "reader"]));
    assert_eq!(threads(2), json!(["query", "queued"]));
    assert_eq!(threads(4), json!(["window"]));
    for (finding, words) in [
        (0, "Stuck behind them: thread"),
        (2, "blocked in I/O, in System.Net.Sockets.Socket.Receive("),
        (3, "4 of 4 busy workers are blocked, with 53 items queued"),
        (4, "<Load>"),
        (4, "resumes on this thread's Planted.OneThread"),
        (5, "4 threads blocked on a task"),
        (6, "300 named Serializer*"),
    ] {
        assert!(
            findings[finding].to_string().contains(words),
            "{words}: {:#}",
            findings[finding]
        );
    }
    // The list, its array, the entries, their payloads and the object that is attached to the list.
    let largest = &diagnosis["retainers"][0];
    assert_eq!(
        largest["retained"],
        32 + (24 + 16384 * 8) + 12345 * (32 + 1024) + 24
    );
    assert_eq!(largest["path"]["root"], "static Planted.Program.Cache");
}

fn check_roots(answers: [Value; 7]) {
    let [
        entries,
        garbage,
        per_thread,
        attached,
        in_structs,
        handled,
        generic,
    ] = answers;
    // The DAC misses both kinds on .NET 9 and 10, the first only with the server collector.
    assert_eq!(column(&handled["groups"], "/count"), json!([10]));
    assert_eq!(generic["garbage"], 0, "{generic}");
    assert_eq!(column(&entries["groups"], "/count"), json!([12345]));
    assert_eq!(
        column(&entries["groups"][0]["path"]["steps"], "/via"),
        json!([null, "._items", "[0]"])
    );
    assert_eq!(
        json!([garbage["groups"], garbage["garbage"]]),
        json!([[], 1])
    );
    assert_eq!(
        per_thread["paths"][0]["path"]["root"],
        "thread 0, static Planted.Program.mine"
    );
    assert_eq!(
        attached["paths"][0]["path"]["steps"][1]["via"],
        "(dependent)"
    );
    let paths = in_structs["paths"].to_string();
    assert_eq!(paths.matches("[1].Value").count(), 2, "{paths}");
    assert!(
        paths.contains("static Planted.Program.Spare")
            && paths.contains("stack of Planted.Program.Query("),
        "{paths}"
    );
}

/// The commands whose arguments are addresses from other commands.
fn records_of_types(dump: &Dump) {
    let [ty, method, program, found, domain, thread] = dump.answers([
        "name2ee faults!Planted.Entry",
        "name2ee faults.dll Planted.Program.Fail",
        "name2ee *!Planted.Program",
        "dumpheap -type ^Planted.Entry$ | where Id == 12344 | do",
        "dumpdomain",
        "clrthreads -name query",
    ]);
    let (ty, object) = (&ty["matches"][0], &found["objects"][0]);
    let (mt, address) = (text(&ty["mt"]), text(&object["address"]));
    assert_eq!(object["mt"], mt);
    assert_eq!(column(&object["fields"], "/name"), json!(["Id", "Payload"]));
    let dynamic = column(&domain["assemblies"], "/is_dynamic").to_string();
    assert_eq!(dynamic.matches("true").count(), 300);

    let [count, table, class, module, il, words, halves, _, rooted] = dump.answers([
        &format!("dumpheap -mt {mt} | count"),
        &format!("dumpmt -md {mt}"),
        &format!("dumpclass {}", text(&program["matches"][0]["class"])),
        &format!("dumpmodule -mt {}", text(&ty["module"])),
        &format!("dumpil {}", text(&method["matches"][0]["method"])),
        &format!("dq 0x{address} -c 1"),
        &format!("dd {address} -c 6"),
        &format!("setthread {}", thread["threads"][0]["thread"]),
        "rooted -type Planted.Session | get Id",
    ]);
    assert_eq!(count["count"], 12345);
    assert_eq!(table["type"]["base_size"], 32);
    assert_eq!(
        column(&table["methods"], "/name"),
        json!(["Planted.Entry..ctor(Int32)"])
    );
    assert_eq!(
        class["fields"][0]["value"]["type"],
        "System.Collections.Generic.List<Planted.Entry>"
    );
    assert!(module["types"].to_string().contains(mt));
    assert_eq!(
        il["instructions"][0],
        json!({ "offset": 0, "name": "ldstr", "operand": "\"inner cause\"" })
    );
    assert_eq!(
        il["instructions"][1]["operand"],
        "System.FormatException..ctor"
    );
    assert_eq!(words["lines"][0]["words"], json!([format!("{mt:0>16}")]));
    assert_eq!(halves["lines"][1]["words"][0], format!("{:08x}", 12344));
    assert_eq!(column(&rooted["values"], "/value"), json!([4711]));
}

/// From standard input, as an editor on Windows saves it. A command that fails stops nothing.
fn texts(dump: &Dump) {
    let commands = [
        "\u{feff}# a comment",
        "!DumpHeap -Stat -Type Planted.Job",
        "dumpheap -type Planted.Session | first | get User",
        "dumpheap -type Planted.Session | get Missing",
        "do 1234",
        "dumphep",
        "pstacks",
        "dumpasync --stats",
        "dumpasync --type Outer --fields",
        "dumpasync --tasks --completed",
        "dumpheap -stat -type Garbage -dead",
        "clrthreads -name query | clrstack -a",
    ];
    let out = dump
        .analyze(&[])
        .stdin(commands.join("\r\n"))
        .fails("there is no command `dumphep`");
    out.stderr_has("Planted.Session has no field Missing; it has Id, User, Phase")
        .stderr_has("the dump has no memory at 1234")
        .matches(r"50 +1,200 Planted.Job\nTotal 50 objects, 1,200 bytes")
        .has(r#"User = "ann\u{1b}[2J""#)
        .lacks("\x1b")
        .has("   4 System.Threading.ThreadPoolWorkQueue.Dispatch()")
        .matches(r" 7 Planted.Program\+<Middle>")
        .has("order = 6")
        .has("(RanToCompletion) System.Threading.Tasks.Task")
        .matches(r" 1 +24 Planted.Garbage")
        .matches(r"Program.Query\(.*\n(  .*\n)*  .* Planted.Request");
}

#[test]
fn rare_faults() {
    let in_order = regex::Regex::new("<Pooled>.*<Produce>.*<Consume>").unwrap();
    for version in [8, 10] {
        let dump = Dump::of(&ready(faults(version, &["rare"])), "Heap");
        let [diagnosis, chain, circle, finalizable, spaces] = dump.answers([
            "diagnose",
            "dumpasync --type Consume",
            "dumpasync --type Circle",
            "gcroot -type Stubborn",
            "eeheap -loader",
        ]);
        let findings = &diagnosis["findings"];
        let kinds = json!(["deadlock", "lock_abandoned", "finalizer_blocked"]);
        assert_eq!(column(findings, "/kind"), kinds, "{diagnosis:#}");
        assert_eq!(
            column(&findings[0]["stacks"], "/threads/0/name"),
            json!(["reader", "writer"])
        );
        assert!(
            findings[0]["details"]
                .to_string()
                .contains("the thin lock of"),
            "{diagnosis:#}"
        );
        let names = column(&chain["frames"], "/name").to_string();
        assert!(in_order.is_match(&names), "{names}");
        assert_eq!(column(&circle["frames"], "/state"), json!([1]));
        assert_eq!(finalizable["groups"][0]["path"]["root"], "finalizer queue");
        assert_eq!(spaces["loader"]["collectible_contexts"], 1);
    }
}

#[test]
fn a_self_contained_single_file_program() {
    let (folder, home) = (
        user_folder(),
        xtask::dotnet::host(10).unwrap().with_file_name(""),
    );
    let runtime = xtask::dotnet::runtime_folder(10).unwrap();
    let version = runtime.file_name().unwrap().display();
    let rid = if cfg!(target_arch = "aarch64") {
        "linux-arm64"
    } else {
        "linux-x64"
    };
    let host = format!(
        "packs/Microsoft.NETCore.App.Host.{rid}/{version}/runtimes/{rid}/native/singlefilehost"
    );
    let dll = xtask::dotnet::compile(&repository("tracer/tests/workloads/faults.cs")).unwrap();
    let sdk = xtask::dotnet::sdk_folder().unwrap();
    let places = [&sdk, &home.join(host), &runtime, &dll, folder.path()];
    (dotnet(10, "bundle").args(places.map(Path::display)))
        .timeout(120)
        .run();
    std::fs::copy(dll.with_extension("pdb"), folder.path().join("faults.pdb")).unwrap();

    let target = program(folder.path().join("faults").display())
        .env("DOTNET_PROCESSOR_COUNT", 2)
        .env("MALLOC_ARENA_MAX", 1)
        .under(["prlimit", "--stack=524288"]);
    let target = ready(target.as_user());
    (collect(&target, "Mini", &folder.path().join("mini")).as_user())
        .fails("only dumps of `--type Full`");
    let dump = Dump::of(&target, "Heap");
    dump.analyze(&["clrthreads"]).fails("no matching DAC");
    let commands = ["diagnose", "name2ee faults!Planted.Entry"];
    let out = (dump
        .analyze(&commands)
        .args(["--json", "--files"])
        .arg(runtime.display()))
    .run();
    let answers = out.stderr_lacks("WARNING").json();
    check_diagnosis(&answers[0]);
    let frames = column(&answers[0]["findings"][0]["stacks"][0]["frames"], "/line");
    assert!(
        frames
            .as_array()
            .unwrap()
            .contains(&json!(line_of("// deadlock"))),
        "{frames}"
    );
    assert_eq!(answers[1]["matches"].as_array().unwrap().len(), 1);
}

#[test]
fn a_process_that_may_not_use_ptrace_is_diagnosed_as_it_runs() {
    let locked_down = |command: Cmd| {
        command
            .under([workload_path("refuse"), "ptrace".into()])
            .as_user()
    };
    for version in [8, 10] {
        let target = dotnet(version, "faults").env("DOTNET_PROCESSOR_COUNT", 2);
        let target = ready(locked_down(target));
        let folder = user_folder();
        locked_down(collect(&target, "Heap", &folder.path().join("app.dump")))
            .fails("needs ptrace");
        let diagnose = sonde(["dotnet", "diagnose", "--json"]).arg(target.pid());
        let out = locked_down(diagnose).timeout(180).run();
        check_diagnosis(&out.stderr_has("copied the process as it ran").json()[0]);
    }
}

/// Several objects share the walk back along a list, and one alone does not.
#[test]
fn long_paths_are_the_same_for_one_object_and_for_many() {
    let dump = Dump::of(&ready(faults(10, &["200000"])), "Heap");
    let [many] = dump.answers(["dumpheap -type Planted.Link | first 300 | gcroot"]);
    let rows = [0, 1, 63, 64, 299].map(|at| &many["paths"][at]);
    let commands = rows.map(|row| format!("gcroot {}", text(&row["address"])));
    for (row, one) in rows
        .iter()
        .zip(dump.answers(commands.each_ref().map(String::as_str)))
    {
        assert!(
            row["path"]["steps"][12]["skipped"].as_u64() > Some(64),
            "{row}"
        );
        assert_eq!(row["path"], one["paths"][0]["path"]);
    }
}
