//! Taking dumps, and diagnosing a process that runs.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::json;

use super::*;

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        (entries.map(|it| it.unwrap().file_name().into_string().unwrap())).collect();
    names.sort();
    names
}

fn owner_and_mode(path: &Path) -> (u32, u32) {
    let file = path.metadata().unwrap();
    (file.uid(), file.mode() & 0o777)
}

#[test]
fn each_type_is_for_its_owner_alone() {
    let scratch = user_folder();
    let target = ready(faults(9, &["healthy"]).env("TMPDIR", scratch.path().display()));
    let before = names_in(scratch.path());
    let folder = user_folder();
    let path = folder.path().join("100%p full");
    fs::write(&path, "").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).unwrap();
    let dump = Dump { path, folder };

    let mut sizes = Vec::new();
    for kind in ["triage", "Mini", "Full"] {
        collect(&target, kind, &dump.path)
            .arg("--crashreport")
            .as_user()
            .run();
        assert_eq!(owner_and_mode(&dump.path), (USER, 0o600));
        sizes.push(dump.path.metadata().unwrap().len());
        let out = dump.analyze(&["clrstack", "dumpheap -stat"]).try_run();
        out.has("Planted.Program.Main(");
        match kind {
            "Full" => out.has("System.String"),
            _ => out.stderr_has("this dump does not hold the managed heap"),
        };
    }
    assert!(sizes[1] * 4 < sizes[2], "{sizes:?}");
    let report = "100%p full.crashreport.json";
    assert_eq!(names_in(dump.folder.path()), ["100%p full", report]);
    assert_eq!(
        owner_and_mode(&dump.folder.path().join(report)),
        (USER, 0o600)
    );

    let piped = collect(&target, "Mini", "-".as_ref())
        .as_user()
        .to_std()
        .output();
    assert!(piped.unwrap().stdout.starts_with(b"\x7fELF"));
    let diagnose = sonde(["dotnet", "diagnose"]).arg(target.pid());
    diagnose
        .as_user()
        .run()
        .has("No deadlock")
        .has("The largest retainers");
    collect(&target, "Mini", "/nonexistent/core".as_ref())
        .as_user()
        .fails("cannot write /nonexistent/core");
    assert_eq!(names_in(scratch.path()), before);
    target.finish();
}

/// The process can neither see nor write the folder that the dump is for.
#[test]
fn root_takes_a_dump_from_a_container() {
    let folder = TempDir::new().unwrap();
    let user = format!("setpriv --reuid={USER} --regid={USER} --clear-groups");
    let setup = format!("mount -t tmpfs none /tmp && exec {user} \"$@\"");
    let contained = dotnet(10, "faults")
        .arg("healthy")
        .under(["unshare", "-m", "sh", "-c", &setup, "sh"]);
    let target = ready(contained.under(["prlimit", "--stack=524288"]));
    let path = folder.path().join("core");
    collect(&target, "Mini", &path).run();
    assert_eq!(owner_and_mode(&path), (0, 0o600));
    let diagnose = sonde(["dotnet", "diagnose", "--json"]).arg(target.pid());
    assert_eq!(diagnose.run().json()[0]["findings"], json!([]));
    let left = names_in(format!("/proc/{}/root/tmp", target.pid()).as_ref());
    assert!(!left.iter().any(|name| name.contains("sonde")), "{left:?}");
    target.finish();
}

#[test]
fn a_crash_dump_names_its_exception() {
    let folder = user_folder();
    let path = folder.path().join("core");
    (faults(10, &["crash"]).env("DOTNET_DbgEnableMiniDump", 1))
        .env("DOTNET_DbgMiniDumpName", path.display())
        .env("TMPDIR", folder.path().display())
        .try_run();
    let out = sonde(["dotnet", "diagnose"])
        .arg(path.display())
        .as_user()
        .run();
    out.has("Crash: thread 0 got signal 6")
        .has("System.InvalidOperationException: planted failure")
        .has("System.FormatException: inner cause")
        .has("of the live heap");
}

/// The runtime's dump writer can leave such a stop behind.
#[test]
fn a_process_that_stops_during_its_dump_is_resumed() {
    let (target, folder) = (ready(faults(8, &["healthy"])), user_folder());
    let collecting = collect(&target, "Full", &folder.path().join("dump"));
    let mut sonde = collecting.as_user().spawn();
    sonde.wait_until("the dump is being written", |_, stderr| {
        let stages = fs::read_dir(folder.path()).unwrap().flatten();
        let mut files = stages
            .flat_map(|stage| fs::read_dir(stage.path()))
            .flatten();
        files.next().is_some() || stderr.contains("Wrote")
    });
    target.signal(rustix::process::Signal::STOP);
    sonde.finish().stderr_has("Wrote");
}
