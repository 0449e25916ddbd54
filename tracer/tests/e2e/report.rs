//! `sonde report`, and what other programs make of its files.

use std::fs;

use crate::harness::*;

const STACKS: &str = "app;main;load 30\napp;main;walk 20\napp;main;walk;walk 50\n";

#[test]
fn a_profile_passes_through_every_format() {
    let folder = tempfile::tempdir().unwrap();
    let names = [
        "a.folded",
        "b.svg",
        "c.pb.gz",
        "d.speedscope.json",
        "e.html",
    ];
    fs::write(folder.path().join(names[0]), STACKS).unwrap();
    for pair in names.windows(2) {
        sonde(["report", pair[0], "-o", pair[1]]).dir(&folder).run();
    }
    sonde(["report", "e.html"]).dir(&folder).run().is(STACKS);
}

#[test]
fn focus_keeps_what_passes_through_a_function() {
    let stacks = "main;idle 90\nmain;serve;parse 3\nmain;retry;serve;parse 4\nmain;serve;serve 1\n";
    let focused = |pattern| sonde(["report", "-", "--focus", pattern]).stdin(stacks);
    focused("^serve").run().is("serve;parse 7\nserve;serve 1");
    focused("absent").fails("no frame matches 'absent'");
}

#[test]
fn a_difference_has_both_counts() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("before"), "app;main;load 5\n").unwrap();
    let diff = sonde(["report", "--diff", "before", "-"])
        .dir(&folder)
        .stdin(STACKS);
    diff.run()
        .is("app;main;load 5 30\napp;main;walk 0 20\napp;main;walk;walk 0 50\n");
}

#[test]
fn a_bad_file_is_named_with_the_line_and_nothing_is_written() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("cut"), &STACKS[..25]).unwrap();
    sonde(["report", "cut", "-o", "x.svg"])
        .dir(&folder)
        .fails("cut: line 2: expected");
    sonde(["report", "cut", "-o", "x.png"])
        .dir(&folder)
        .fails("names no format");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn go_reads_our_pprof_and_we_read_gos() {
    let folder = tempfile::tempdir().unwrap();
    let pprof = |words: &[&str]| {
        program("go")
            .args(["tool", "pprof"])
            .args(words)
            .dir(&folder)
            .timeout(300)
            .run()
    };
    sonde(["report", "-", "-o", "ours.pprof"])
        .dir(&folder)
        .stdin(STACKS)
        .run();
    let top = pprof(&["-top", "ours.pprof"]);
    top.matches(r"^ +70 +70.00% .* 70 +70.00%  walk$")
        .matches(r"^ +0 .* 100 +100%  main$");
    pprof(&["-proto", "-output", "theirs.pb.gz", "ours.pprof"]);
    sonde(["report", "theirs.pb.gz"])
        .dir(&folder)
        .run()
        .is(STACKS);
}

/// `cargo xtask test` installs the packages that this needs.
#[test]
fn the_page_works_in_chromium() {
    let tests = program("npm")
        .arg("test")
        .dir(repository("report/src/profile/page"));
    tests.env("SONDE", SONDE).timeout(600).run();
}
