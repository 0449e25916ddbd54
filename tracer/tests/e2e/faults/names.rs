//! Names and paths that hold any bytes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use super::*;

/// The harness has turned bytes that are not UTF-8 into U+FFFD, as some outputs do themselves.
#[track_caller]
fn is_text(out: &Output) -> &Output {
    let is_harmless = |c: char| !c.is_control() || c == '\n' || c == '\t';
    let all = out.stdout.chars().chain(out.stderr.chars());
    assert!(all.into_iter().all(is_harmless), "{out:?}");
    out
}

#[test]
fn stay_text_in_every_output() {
    let folder = tempfile::tempdir().unwrap();
    let path = (folder.path()).join(OsStr::from_bytes(b"\x1b[2J\"<x>;\n\xff \r"));
    let (original, link) = (workload_path("hostile"), folder.path().join("link"));
    let bytes = fs::read(&original).unwrap();
    let name = regex::bytes::Regex::new("to_be_renamed").unwrap();
    let renamed = name.replace_all(&bytes, b"\x1b[2J\"<x>;\n\\,\r");
    // Another process writes it, since a test that forks meanwhile would keep it from being executed.
    fs::write(&link, renamed).unwrap();
    let mut install = program("install").arg(link.display()).to_std();
    assert!(install.arg(&path).status().unwrap().success());
    fs::remove_file(&link)
        .and_then(|()| symlink(&path, &link))
        .unwrap();
    let mut target = program(link.display()).spawn();
    target.wait_for("ready");
    let pid = target.pid().to_string();
    let on_it = |command: Cmd| command.args(["-p", &pid]);

    let text = "uprobe:*:*2J* { @[comm, probe, func, ustack(perf)] = count(); exit(); }";
    is_text(&on_it(script(text)).run()).has("<x>");
    assert!(
        !is_text(&on_it(script(text).args(["-f", "json"])).run())
            .json()
            .is_empty()
    );
    is_text(&on_it(tool("-l uprobe:*:*2J*")).run()).has("<x>");
    is_text(&on_it(script("uprobe:*:*2J* { print(args.x); }")).fails("<x>"));
    let text = r#"uprobe:*:*2J* { system("echo %s", func); exit(); }"#;
    is_text(&on_it(script(text).arg("--unsafe")).run()).has("<x>;");
    let text = "pid$target:a.out:*2J*:entry { trace(execname); ustack(); exit(0); }";
    is_text(&on_it(tool("dtrace -n").arg(text)).run()).has("<x>");
    is_text(&on_it(tool("stack")).run()).has("<x>");
    assert_eq!(is_text(&on_it(tool("stack --json")).run()).json().len(), 1);
    for words in ["opensnoop", "opensnoop --json", "strace -y"] {
        let mut tracer = on_it(tool(words)).spawn();
        tracer.wait_for("<x>");
        let out = tracer.interrupt();
        is_text(&out);
        assert!(!words.ends_with("json") || !out.json().is_empty());
    }
    let folded = on_it(tool("stack -f")).run();
    assert_eq!(is_text(&folded).lines().len(), 1);
    for format in ["svg", "html"] {
        let page = folder.path().join("page").with_extension(format);
        let report = tool("report - -o").arg(page.display());
        report.stdin(folded.stdout.clone()).run();
        let page = fs::read_to_string(page).unwrap();
        assert!(page.contains("2J") && !page.contains("<x>"));
    }
}
