//! Heap snapshots of a program whose heap is known, as an ordinary user.

use std::fs;

use crate::harness::*;

/// Count, size and retained size.
fn row(out: &Output, ty: &str) -> Option<[i64; 3]> {
    let row = out.json().into_iter().find(|row| row["type"] == ty)?;
    Some(["count", "bytes", "retained"].map(|column| row[column].as_i64().unwrap()))
}

fn check(version: u32, server_gc: u8) {
    let folder = user_folder();
    let gcdump = |words: &str| {
        let command = sonde(["dotnet", "gcdump"]).args(words.split(' '));
        command.as_user().dir(folder.path())
    };
    let target = dotnet(version, "leaks").env("DOTNET_gcServer", server_gc);
    let mut target = target.as_user().spawn();
    for (more, total, file) in [(1000, 1000, "a"), (20_000, 21_000, "b")] {
        target.send_line(&more.to_string());
        target.wait_for(&format!("{total} orders"));
        let out = gcdump(&format!("collect -p {} -o {file}", target.pid())).run();
        out.stderr_lacks("WARNING");
    }

    let report = gcdump("report b.gcdump --json").run();
    assert_eq!(
        row(&report, "Shop.Order"),
        Some([21_000, 21_000 * 24, 21_000 * 128])
    );
    assert_eq!(
        row(&report, "Shop.Link"),
        Some([5000, 5000 * 24, 5000 * 24])
    );
    assert_eq!(row(&report, "Shop.Key"), Some([1, 24, 24 + 24 + 100_000]));
    assert_eq!(row(&report, "Shop.Garbage"), None);
    let change = gcdump("diff a.gcdump b.gcdump").run();
    change.matches(r"^ +\+480,000 +\+20,000 +\+2,560,000  Shop.Order  \[leaks.dll\]$");
    change.lacks("Shop.Link");

    const LIST: &str = "System.Collections.Generic.List<Shop.Order>";
    let holder = format!("[static var {LIST}.Orders]");
    gcdump("report b.gcdump --roots Order").run().is(&format!(
        "21,000 objects, 504,000 bytes, by paths such as:
    [static vars]\n    {holder}\n    {LIST}\n    Shop.Order[]\n    Shop.Order"
    ));
    gcdump("report b.gcdump -o b.folded").run();
    let folded = fs::read_to_string(folder.path().join("b.folded")).unwrap();
    let receipts = format!(
        "{holder};{LIST};Shop.Order[];Shop.Order;System.Byte[] {}\n",
        21_000 * 104
    );
    assert!(folded.contains(&receipts), "{folded}");
}

#[test]
fn counts_and_paths_are_those_planted() {
    for version in DOTNET_VERSIONS {
        check(version, 0);
        check(version, 1);
    }
}

#[test]
fn an_incomplete_snapshot_is_refused() {
    let folder = user_folder();
    let gcdump = |words: &str| {
        sonde(["dotnet", "gcdump"])
            .args(words.split(' '))
            .dir(folder.path())
    };
    let mut target = dotnet(10, "leaks").spawn();
    target.send_line("50000");
    target.wait_for("orders");
    let collect = format!("collect -p {} -o", target.pid());
    gcdump(&format!("{collect} missing/a.gcdump")).fails("cannot write missing/a.gcdump");

    // A runtime with a buffer this small drops most of the walk.
    for (megabytes, trace) in [(1, "lossy.nettrace"), (64, "whole.nettrace")] {
        let providers = "--providers Microsoft-Windows-DotNETRuntime:0x1980001:5";
        let words = format!(
            "trace {collect} {trace} {providers} --buffersize {megabytes} --duration 00:00:01"
        );
        sonde(["dotnet"])
            .args(words.split(' '))
            .dir(folder.path())
            .run();
    }
    gcdump("convert lossy.nettrace").fails("the snapshot is incomplete");
    assert!(!folder.path().join("lossy.gcdump").exists());
    gcdump("convert whole.nettrace").run();
    let report = gcdump("report whole.gcdump --json").run();
    assert_eq!(row(&report, "Shop.Order").unwrap()[0], 50_000);

    let whole = fs::read(folder.path().join("whole.gcdump")).unwrap();
    fs::write(folder.path().join("cut.gcdump"), &whole[..whole.len() / 2]).unwrap();
    gcdump("report cut.gcdump").fails("it is cut off");
    gcdump("report /etc/passwd").fails("not a valid .gcdump file");
    gcdump("report /dev/zero").fails("not a valid .gcdump file");
}

/// The files are those of a container with 4 MiB left, in a folder that only sonde sees.
#[test]
fn a_snapshot_that_would_pass_the_memory_limit_fails_instead() {
    let mut target = dotnet(10, "leaks").spawn();
    target.send_line("300000");
    target.wait_for("orders");
    let folder = user_folder();
    let collect = |limit: &str| {
        let container = format!(
            "mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && echo {limit} >memory.max && \
             echo 104857600 >memory.current && echo inactive_file 2097152 >memory.stat && exec \"$@\""
        );
        sonde(["dotnet", "gcdump", "collect", "-p"])
            .arg(target.pid())
            .arg("-o")
            .arg(folder.path().join("a.gcdump").display())
            .under(["unshare", "-m", "sh", "-c", &container, "sh"])
    };
    collect("106954752").fails("does not fit in the 4 MiB");
    collect("max").run();
}
