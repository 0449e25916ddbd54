//! The harness itself: the other tests are only as good as its checks.

use crate::harness::*;

/// This also leaves every workload in the cache for the guests.
#[test]
fn every_workload_compiles() {
    for name in all_workloads() {
        assert!(std::path::Path::new(&workload_path(&name)).is_file());
    }
}

#[test]
fn a_held_process_keeps_its_pid() {
    on_every_kernel();
    let held = program("sh").args(["-c", "echo $$"]).spawn_held();
    let pid = held.pid();
    assert_eq!(held.stdout(), "");
    held.resume();
    held.finish().is(&pid.to_string());
}

#[test]
#[should_panic(expected = "gave up after")]
fn a_wait_has_a_limit() {
    program("sleep").arg(100).timeout(0).run();
}

#[test]
#[should_panic(expected = "it exited while we waited")]
fn an_exit_ends_a_wait() {
    program("true").spawn().wait_for("never printed");
}

#[test]
fn maps_are_read_from_text() {
    let text = "@: 7\n@a[h]:\n@a[x, 1]: 2\n@a[\n  f+4@a.c\n]: 3\n@b[y]: 4\n@a[x, 1]: 5\n";
    let out = program("cat").stdin(text).run();
    assert_eq!(out.value("@"), 7);
    assert_eq!(out.value("@a[x, 1]"), 5);
    let rows = [("x, 1".to_owned(), 7), ("\n  f+4@a.c\n".to_owned(), 3)];
    assert_eq!(out.rows("@a"), rows.into());
}

#[test]
fn guests_have_the_features_that_tests_rely_on() {
    needs!(Guest, Kprobes, Fentry, KprobeMulti);
    assert!(kernel_version() >= (5, 18));
}

#[test]
fn an_ordinary_user_has_no_capabilities() {
    let out = program("cat").arg("/proc/self/status").as_user().run();
    out.has(&format!("Uid:\t{USER}"));
    out.has("CapEff:\t0000000000000000");
    sonde(["--version"]).as_user().run();
}

#[test]
fn one_program_runs_on_every_dotnet() {
    for version in DOTNET_VERSIONS {
        let out = dotnet(version, "version").as_user().run();
        out.is(&version.to_string());
    }
}
