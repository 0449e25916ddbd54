//! `sonde dotnet ps`, `trace`, `counters` and `stack`, as an ordinary user.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::*;

const PLACED: &str = "Test-Orders/Placed";

/// A workload and the tools that watch it, with a temporary directory of their own.
struct Scene {
    folder: TempDir,
    target: Process,
}

impl Scene {
    fn new(version: u32) -> Self {
        let folder = user_folder();
        let mut target = inside(&folder, dotnet(version, "observed")).spawn();
        target.wait_for("ready");
        Self { folder, target }
    }

    fn tool(&self, words: &str) -> Cmd {
        tool(&self.folder, words)
    }

    fn watch(&self, words: &str) -> Cmd {
        self.tool(words).arg("-p").arg(self.target.pid())
    }

    fn record(&self, flags: &str) -> Process {
        let mut recorder = self.watch(&format!("trace collect {flags}")).spawn();
        recorder.wait_for("Recording");
        recorder
    }

    fn order(&mut self, line: &str) {
        self.target.send_line(line);
        self.target.wait_for(&format!("done {line}"));
    }

    /// Waits until the trace that is being written has an event.
    fn wait_for_event(&self, recorder: &mut Process, file: &str, event: &str) {
        let report = || self.tool(&format!("trace report {file} events")).try_run();
        recorder.wait_until(event, |_, _| report().stdout.contains(event));
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.path().join(file)).unwrap_or_default()
    }
}

fn inside(folder: &TempDir, command: Cmd) -> Cmd {
    let path = folder.path();
    command.as_user().dir(path).env("TMPDIR", path.display())
}

fn tool(folder: &TempDir, words: &str) -> Cmd {
    inside(folder, sonde(["dotnet"]).args(words.split_whitespace()))
}

fn words(command: Cmd) -> Vec<String> {
    let command = command.to_std();
    let all = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    all.map(|word| word.to_string_lossy().into()).collect()
}

fn count(report: &Output, event: &str) -> u64 {
    let mut rows = report.lines().into_iter();
    let count = rows.find_map(|row| row.strip_suffix(event)?.trim().parse().ok());
    count.unwrap_or_else(|| panic!("no {event}\n{report}"))
}

#[test]
fn traces_counts_and_stacks_on_each_runtime() {
    for version in DOTNET_VERSIONS {
        let mut scene = Scene::new(version);
        records_events_and_samples(&mut scene, version);
        collects_counters(&scene);
        (scene.watch("stack report").run())
            .matches(r"^Thread \(0x[0-9A-F]+\): tid \d+, napper, \w+\n(.*\n){0,2}  System.Private.CoreLib!System.Threading.Thread.Sleep\(int32\)\n(  observed!Program.Nap\(int32\)\n){4}")
            .has("observed!Program.Main(class System.String[])");
    }
}

fn records_events_and_samples(scene: &mut Scene, version: u32) {
    let flags = "\u{feff}# what to record\r\n--providers\tTest-Orders:0xFFFFFFFFFFFF:Verbose,Test-Lists\r\n--profile cpu-sampling,network";
    fs::write(scene.folder.path().join("flags.rsp"), flags).unwrap();
    let mut recorder = scene.record("@flags.rsp -o a.nettrace --format Speedscope");
    for order in ["flood 2500 4", "kinds", "fetch"] {
        scene.order(order);
    }
    let report = |flags: &str| {
        inside(
            &scene.folder,
            sonde(["report", "a.nettrace"]).args(flags.split_whitespace()),
        )
    };
    scene.wait_for_event(&mut recorder, "a.nettrace", "ThreadSample");
    recorder.interrupt().stderr_lacks("WARNING");

    let events = scene.tool("trace report a.nettrace events").run();
    assert_eq!(count(&events, PLACED), 10_000);
    assert_eq!(count(&events, "System.Net.Http/RequestStart"), 1);
    events
        .has("System.Net.Sockets/ConnectStart")
        .stderr_lacks("WARNING");
    let printed = scene.tool("trace report a.nettrace print").run();
    printed
        .has(r#"Kinds yes=true text="hé\x1b" large=-1099511627776 real=2.5 id=00112233-4455-6677-8899-aabbccddeeff"#)
        .has(r#"Shaped yes=true inner={n: 7} text="end""#).has("Listed list=[4, 5] more=false");
    let time = |line: &&str| {
        line.split_whitespace()
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    assert!(printed.lines().iter().map(time).is_sorted());

    let nap = "Program.Nap(int32);".repeat(4);
    let stacks = report("").run();
    stacks.has(&format!("{nap}System.Threading.Thread.Sleep(int32)"));
    assert_eq!(
        stacks.stdout.contains(";[native or waiting] "),
        version == 8
    );
    match version {
        8 => _ = report("-e managed").run().lacks("[native or waiting]"),
        _ => _ = report("-e managed").fails("only .NET 8 and earlier"),
    }
    report("-e Placed")
        .run()
        .matches(r"Program.Emit\(int32\);.* 10000$");
    report("-e Absent").fails("no stacks of 'Absent', only of samples");
    (scene
        .tool("trace report a.nettrace topN -n 99 --inclusive")
        .run())
    .matches(r"^\d+\. Program.Nap\(int32\) +[1-9][\d.]+% +0.00%$");
    assert!(
        scene
            .read("a.speedscope.json")
            .contains("Program.Nap(int32)")
    );

    scene
        .tool("trace convert a.nettrace --format Chromium")
        .run();
    let chromium: Value = serde_json::from_str(&scene.read("a.chromium.json")).unwrap();
    let marks = chromium["traceEvents"].as_array().unwrap().iter();
    let naps = marks.filter(|mark| mark["name"] == "Program.Nap(int32)");
    let phases: String = naps.map(|mark| mark["ph"].as_str().unwrap()).collect();
    assert!(
        phases.starts_with("BBBB") && phases.replace("BBBBEEEE", "").is_empty(),
        "{phases}"
    );
}

fn collects_counters(scene: &Scene) {
    let flags =
        "--counters Test-Orders,Test.Shop,System.Runtime[working-set] --refresh-interval 0.2";
    let mut collector = (scene.watch(&format!("counters collect {flags} --format json"))).spawn();
    // Values that are the same in every interval, and steps that the others go up by.
    let expected = [
        ("Test-Orders", "Mean (ms)", "", Ok(5.0)),
        ("Test-Orders", "sum (Count / 0.2 sec)", "", Err(3.0)),
        ("Test-Orders", "=Level, \"now\"", "", Ok(42.0)),
        ("Test-Orders", "growth (Count / 0.2 sec)", "", Ok(7.0)),
        ("Test.Shop", "sold (hats / 0.2 sec)", "colour=red", Err(2.0)),
        ("Test.Shop", "size (cm)", "Percentile=95", Ok(64.0)),
        ("Test.Shop", "heat", "", Ok(36.5)),
        ("Test.Shop", "queue", "", Ok(-3.0)),
    ];
    collector.wait_until("every kind of counter", |_, _| {
        let file: Value = serde_json::from_str(&scene.read("counter.json")).unwrap_or_default();
        let events = file["Events"].as_array().cloned().unwrap_or_default();
        expected.iter().all(|&(provider, name, tags, right)| {
            let is_it = |it: &&Value| {
                it["provider"] == provider && it["name"] == name && it["tags"] == tags
            };
            let mut values = events
                .iter()
                .filter(is_it)
                .flat_map(|it| it["value"].as_f64());
            values.any(|it| {
                right.map_or_else(|step| it > 0.0 && it % step == 0.0, |right| it == right)
            })
        })
    });
    // A second tool, with other settings, takes on those of the first.
    let mut monitor = scene
        .watch("counters monitor --counters Test.Shop[heat]")
        .spawn();
    monitor.wait_for("36.5");
    (monitor
        .interrupt()
        .matches(r"^\[Test.Shop\]\n    heat +36.5$"))
    .lacks("queue")
    .stderr_has("its interval of 0.2 s");
    collector.interrupt();
    let file = scene.read("counter.json");
    assert!(
        file.contains("Working Set (MB)") && !file.contains("CPU Usage"),
        "{file}"
    );

    let mut collector = scene
        .watch(&format!("counters collect {flags} -o -"))
        .spawn();
    collector.wait_for("Percentile=99");
    collector.wait_for("Level");
    (collector.interrupt())
        .matches("^Timestamp,Provider,Counter Name,Counter Type,Mean/Increment$")
        .matches(r#"^20[-\d]+T[:.\d]+Z,Test-Orders,"'=Level, ""now""",Metric,42$"#)
        .has("Test.Shop,size (cm)[Percentile=99],Metric,64");
}

#[test]
fn follows_the_requests_of_a_web_service() {
    let folder = user_folder();
    let mut target = inside(&folder, dotnet(10, "shop").arg(300)).spawn();
    target.wait_for("ready");
    let scene = Scene { folder, target };
    let mut recorder = scene.record("--profile http --rundown false -o http.nettrace");
    scene.wait_for_event(&mut recorder, "http.nettrace", "Hosting/RequestStart");
    recorder.interrupt();
    (scene.tool("trace report http.nettrace print").run())
        .has(r#"Microsoft.AspNetCore.Hosting/RequestStart method="GET" path="/search/"#);

    let flags = "--counters Microsoft.AspNetCore.Hosting,System.Runtime --refresh-interval 0.2";
    let mut monitor = scene.watch(&format!("counters monitor {flags}")).spawn();
    monitor.wait_for("http.route=/search/{count}");
    monitor.wait_for("dotnet.thread_pool.thread.count ({thread})");
    // The EventCounters of the same name give way to the meter.
    let out = monitor.interrupt();
    let (_, later) = out.stdout.split_once("dotnet.").unwrap();
    assert!(!later.contains("CPU Usage"), "{out}");
}

#[test]
fn a_trace_outlasts_sonde_and_its_target() {
    let mut scene = Scene::new(10);
    // Every event is either in the file or counted as lost.
    let recorder =
        scene.record("--providers Test-Orders --buffersize 1 --rundown false -o lossy.nettrace");
    recorder.signal(Signal::STOP);
    scene.order("emit 100000");
    recorder.signal(Signal::CONT);
    let recorded = recorder.interrupt();
    let report = scene.tool("trace report lossy.nettrace events").run();
    let lost = 100_000 - count(&report, PLACED);
    recorded.stderr_has(&format!("dropped {lost} events"));
    report.stderr_has(&format!("lacks {lost} events"));

    let flags = "--providers Test-Orders -o until.nettrace --rundown false \
                 --stopping-event-provider-name Test-Orders --stopping-event-event-name Placed \
                 --stopping-event-payload-filter number:4";
    let recorder = scene.record(flags);
    scene.order("emit 5");
    recorder.finish();

    let mut recorder = scene.record("--providers Test-Orders -o killed.nettrace");
    scene.order("emit 7");
    scene.wait_for_event(&mut recorder, "killed.nettrace", &format!(" 7 {PLACED}"));
    recorder.signal(Signal::KILL);
    recorder.try_finish();
    scene.order("emit 1000");
    let report = scene.tool("trace report killed.nettrace events").run();
    assert_eq!(count(report.stderr_lacks("cut off"), PLACED), 7);

    let mut recorder = scene.record("-o dead.nettrace");
    scene.wait_for_event(&mut recorder, "dead.nettrace", "SampleProfiler");
    // The thread that takes the spare list of methods ends once it has it.
    let status = format!("/proc/{}/status", recorder.pid());
    recorder.wait_until("the spare rundown", |_, _| {
        fs::read_to_string(&status)
            .unwrap()
            .contains("Threads:\t1\n")
    });
    scene.target.signal(Signal::KILL);
    recorder.finish().stderr_has("did not end the session");
    (scene
        .tool("trace report dead.nettrace topN --inclusive -n 99")
        .run())
    .has("Program.Nap(int32)")
    .stderr_lacks("WARNING");
    scene.watch("stack report").try_run().stderr_has("ERROR");
}

#[test]
fn traces_a_program_from_its_start() {
    let folder = user_folder();
    let crash = words(dotnet(9, "observed").arg("throw"));
    let out = tool(
        &folder,
        "trace collect --clrevents exception -o crash.nettrace --",
    )
    .args(crash);
    let out = out.fails("The command ended with status 134");
    assert_eq!(
        out.stderr_has("Unhandled exception. System").status.code(),
        Some(134)
    );
    (tool(&folder, "trace report crash.nettrace print").run())
        .has(r#"ExceptionType="System.InvalidOperationException" ExceptionMessage="planted""#);
    inside(
        &folder,
        sonde(["report", "crash.nettrace", "-e", "ExceptionThrown"]),
    )
    .run()
    .matches(r"^Program.Main\(.*\);Program.Obey\(")
    .lacks("[unknown]");

    // The second runtime inherits the port, and must not be left waiting at it.
    let emit = words(dotnet(8, "observed").args(["emit", "3"])).join(" ");
    (tool(
        &folder,
        "trace collect --providers Test-Orders --show-child-io -o two.nettrace -- sh -c",
    ))
    .arg(format!("{emit}; {emit}0"))
    .run()
    .is("done emit 3\ndone emit 30");
    let report = tool(&folder, "trace report two.nettrace events").run();
    assert_eq!(count(&report, PLACED), 3);
    tool(&folder, "trace collect -- false").fails("with status 1, before any .NET runtime");

    let flags = "trace collect --providers Test-Orders --diagnostic-port port -o port.nettrace";
    let mut recorder = tool(&folder, flags).spawn();
    recorder.wait_for("DOTNET_DiagnosticPorts=");
    (inside(&folder, dotnet(10, "observed").args(["emit", "9"])))
        .env(
            "DOTNET_DiagnosticPorts",
            folder.path().join("port").display(),
        )
        .run();
    recorder.finish();
    let report = tool(&folder, "trace report port.nettrace events").run();
    assert_eq!(count(&report, PLACED), 9);

    let names = fs::read_dir(folder.path()).unwrap().flatten();
    let names = names.map(|entry| entry.file_name().to_string_lossy().into_owned());
    assert_eq!(
        names
            .filter(|it| it == "port" || it.starts_with("sonde"))
            .count(),
        0
    );
}

#[test]
fn a_suspended_runtime_is_unharmed_by_a_session_that_leaves_it_so() {
    let folder = user_folder();
    let target = inside(&folder, dotnet(10, "observed").args(["emit", "5"]));
    let mut target = target.env("DOTNET_DefaultDiagnosticPortSuspend", 1).spawn();
    let stacks = tool(&folder, "stack report -p").arg(target.pid());
    target.wait_until("its socket", |_, _| {
        stacks
            .clone()
            .try_run()
            .stderr
            .contains("waiting at start-up")
    });
    let scene = Scene { folder, target };
    let collect = "trace collect --providers Test-Orders -o start.nettrace";
    (scene.watch(&format!("{collect} --resume-runtime false --duration 0")))
        .fails("waiting at start-up");
    scene.watch(collect).run();
    assert_eq!(
        count(
            &scene.tool("trace report start.nettrace events").run(),
            PLACED
        ),
        5
    );
    scene.target.finish().has("done emit 5");
}

/// Each side has a pid namespace, so `ps` sees no process of any other test.
#[test]
fn finds_runtimes_in_containers_and_from_a_sidecar() {
    let folder = user_folder();
    let contained = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"];
    let user = format!("setpriv --reuid={USER} --regid={USER} --clear-groups");
    let target = words(dotnet(8, "observed")).join(" ");
    let tools = format!("{user} {} dotnet", words(sonde([""; 0]).as_user())[0]);
    let shell = |script: String| {
        let shell = program("sh").args(["-c", &script]).under(contained);
        shell
            .dir(folder.path())
            .env("TMPDIR", folder.path().display())
    };

    let container = format!("mount -t tmpfs none /tmp; TMPDIR= exec {user} {target}");
    let host = shell(format!(
        "sleep 1000 | {} sh -c '{container}' > out &
         until grep -qs ready out; do sleep 0.05; done
         {tools} ps && {tools} stack report -n observed",
        contained.join(" ")
    ));
    (host
        .run()
        .matches(r"^ +\d+ +1 8\.0\.\d+ +observed +\S+dotnet \S+observed.dll$"))
    .has("observed!Program.Nap(int32)");

    let mut target = shell(format!("exec {user} {target}")).spawn();
    target.wait_for("ready");
    let read_only = "mount --bind -o ro . . && cd \"$PWD\"";
    shell(format!("{read_only} && {tools} ps && {tools} stack report -p 1 &&
                   {tools} trace collect -p 1 --duration 100ms -o - | {tools} trace report - events"))
    .run()
    .matches(r"^ +1 +1 8\.0\.\d+ +observed ")
    .has("observed!Program.Nap(int32)")
    .has("Microsoft-Windows-DotNETRuntimeRundown/");
    target.finish();
}

#[test]
fn names_what_is_wrong() {
    let folder = user_folder();
    let other = inside(&folder, program("cat")).spawn();
    (tool(&folder, "stack report -p").arg(other.pid())).fails("it is not a .NET program");
    tool(&folder, "stack report -p 4194999").fails("there is no process 4194999");
    tool(&folder, "trace collect").fails("name a process");
    tool(&folder, "trace collect -p 1 --profile none").fails("there is no profile 'none'");
    tool(&folder, "trace collect @absent.rsp").fails("absent.rsp: No such file");
    tool(&folder, "trace report - events")
        .stdin("hello")
        .fails("not a nettrace file");
    tool(&folder, "tracer").fails("is not a .NET tool");

    let link = folder.path().join("dotnet-trace");
    symlink(Path::new(SONDE), &link).unwrap();
    program(link.display())
        .arg("list-profiles")
        .run()
        .matches("^gc-verbose ");
}
