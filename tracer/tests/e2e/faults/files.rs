//! Output files, and disks that fill.

use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use super::*;

const OLD: &str = "the last run's results, which took all night\n";

#[test]
fn a_run_that_fails_or_is_killed_leaves_the_old_file() {
    let (folder, target) = (tempfile::tempdir().unwrap(), echo());
    let kept = |name: &str, act: &dyn Fn(&str)| {
        let path = folder.path().join(name);
        fs::write(&path, OLD).unwrap();
        act(path.to_str().unwrap());
        assert_eq!(fs::read_to_string(&path).unwrap(), OLD);
        fs::remove_file(path).unwrap();
    };
    // No processor has that many watchpoints.
    kept("out.txt", &|path| {
        let text = (1..20).map(|page| format!("watchpoint:{:#x}:8:w {{ }}", page << 12));
        let refused = script(text.collect::<String>()).args(["-o", path, "-p"]);
        refused.arg(target.pid()).fails("Unable to attach");
    });
    let kill = |path: &str| {
        let tracer = tool("profile -o").arg(path).arg("-p").arg(target.pid());
        tracer.attach().signal(Signal::KILL);
    };
    kept("out.svg", &kill);
    kill(folder.path().join("new.svg").to_str().unwrap());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_run_that_succeeds_replaces_the_contents_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let [file, link, twin] = ["a.folded", "b.folded", "c.folded"].map(|it| folder.path().join(it));
    let rewrite = |path: &std::path::Path| {
        fs::write(&file, OLD).unwrap();
        let report = tool("report - -o").arg(path.display());
        report.stdin("a;b 1\n").run();
        assert_eq!(fs::read_to_string(&file).unwrap(), "a;b 1\n");
    };
    fs::write(&file, OLD).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o660)).unwrap();
    std::os::unix::fs::chown(&file, Some(USER), Some(USER)).unwrap();
    rewrite(&file);
    let about = file.metadata().unwrap();
    assert_eq!((about.mode() & 0o777, about.uid()), (0o660, USER));
    symlink(&file, &link).unwrap();
    rewrite(&link);
    fs::hard_link(&file, &twin).unwrap();
    rewrite(&twin);

    let silent = folder.path().join("silent.txt");
    fs::write(&silent, OLD).unwrap();
    script("begin { }").arg("-qo").arg(silent.display()).run();
    assert_eq!(fs::read_to_string(silent).unwrap().trim(), "");
}

#[test]
fn a_full_disk_spoils_no_profile_and_ends_no_command() {
    let folder = tempfile::tempdir().unwrap();
    let steps = r#"mount -t tmpfs -o size=8k none $1; cd $1; echo old > old.html; ln -s old.html link.html
        for name in old link new; do echo 'a;b 1' | $0 report - -o $name.html; done
        cat old.html; ls -A
        $0 strace -o log -- sh -c 'i=0; while [ $i -lt 2000 ]; do i=$((i+1)); echo; done >/dev/null; cat; echo done'
        echo "status $?""#;
    let mut shell = program("unshare")
        .args(["-m", "sh", "-c", steps, SONDE])
        .arg(folder.path().display())
        .spawn();
    shell.wait_for("goes on untraced");
    let out = shell.finish();
    out.is("old\nlink.html\nold.html\ndone\nstatus 1");
    assert_eq!(out.stderr.matches("No space left").count(), 4, "{out}");
}
