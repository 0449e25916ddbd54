//! `sonde fmt`, and `sonde lsp` with Neovim as its client.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::harness::*;

const UNTIDY: &str = "begin{\n@a=1;// One.\nif(@a){exit()}}";
const TIDY: &str = "begin {\n  @a = 1; // One.\n  if (@a) { exit() }\n}\n";

#[test]
fn fmt_checks_and_rewrites_in_place() {
    let folder = tempfile::tempdir().unwrap();
    let [plain, link, windows, broken] =
        ["plain.bt", "link", "windows.bt", "broken.bt"].map(|name| folder.path().join(name));
    let saved_on_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    fs::write(&plain, UNTIDY).unwrap();
    fs::set_permissions(&plain, fs::Permissions::from_mode(0o751)).unwrap();
    symlink(&plain, &link).unwrap();
    fs::write(&windows, saved_on_windows(UNTIDY)).unwrap();
    let fmt = |flags: &[&str]| sonde(["fmt"]).args(flags).dir(folder.path()).try_run();

    assert_eq!(
        fmt(&["--check", "."])
            .is("./plain.bt\n./windows.bt")
            .status
            .code(),
        Some(1)
    );
    assert_eq!(fs::read_to_string(&plain).unwrap(), UNTIDY);
    fs::write(&broken, "begin {").unwrap();
    assert_eq!(
        fmt(&["broken.bt", "link", "windows.bt"])
            .stderr_has("broken.bt:1:")
            .status
            .code(),
        Some(2)
    );
    assert_eq!(fs::read_to_string(&broken).unwrap(), "begin {");
    assert_eq!(fs::read_to_string(&plain).unwrap(), TIDY);
    assert_eq!(
        fs::read_to_string(&windows).unwrap(),
        saved_on_windows(TIDY)
    );
    assert!(
        link.is_symlink() && fs::metadata(&plain).unwrap().permissions().mode() & 0o777 == 0o751
    );
    assert!(
        fmt(&["--check", "plain.bt", "windows.bt"])
            .is("")
            .status
            .success()
    );
    assert_eq!(sonde(["fmt"]).stdin(UNTIDY).run().stdout, TIDY);
}

#[test]
fn fmt_keeps_all_but_the_blanks_of_every_script() {
    let folder = tempfile::tempdir().unwrap();
    let originals = ["probes", "examples"].map(|name| repository(name).display().to_string());
    program("cp")
        .arg("-r")
        .args(&originals)
        .arg(folder.path().display())
        .run();
    let found = program("find")
        .args([".", "-name", "*.bt"])
        .dir(folder.path())
        .run();
    let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();
    // With no indentation left, there is something to do in each.
    for name in found.lines() {
        let flush_left: String = read(name)
            .lines()
            .map(|line| format!("{}\n", line.trim_start()))
            .collect();
        fs::write(folder.path().join(name), flush_left).unwrap();
    }
    sonde(["fmt", "."]).dir(folder.path()).run();
    sonde(["fmt", "--check", "."]).dir(folder.path()).run();
    let marks = |text: String| String::from_iter(text.split_whitespace());
    assert!(found.lines().len() > 70);
    for name in found.lines() {
        assert_eq!(
            marks(read(name)),
            marks(fs::read_to_string(repository(name)).unwrap()),
            "{name}"
        );
    }
}

/// What Neovim got for each step: `["complete" | "hover" | "definition", text with a | at the cursor]`,
/// `["diagnose", text]` or `["format", text]`.
fn in_neovim(file: &str, steps: Value) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let driver = format!(
        "luafile {}",
        repository("tracer/tests/e2e/editors.lua").display()
    );
    let editor = program("nvim")
        .args(["--headless", "--clean", "-n", "-c", &driver, file])
        .dir(folder.path());
    let editor = editor
        .env("XDG_CACHE_HOME", folder.path().display())
        .env("XDG_STATE_HOME", folder.path().display());
    editor
        .env("SONDE", SONDE)
        .env("STEPS", steps)
        .stdin("")
        .run()
        .json()
}

#[test]
fn neovim_gets_diagnostics_hovers_completions_and_formatting() {
    let openat = "t:syscalls:sys_enter_openat";
    let answers = in_neovim(
        "script.bt",
        json!([
            [
                "diagnose",
                format!("{openat} {{\n  printf(\"é😀 %s\", str(args.filenam));\n}}")
            ],
            ["diagnose", "begin { print(1); }"],
            ["complete", "t:sysc|"],
            [
                "complete",
                "// c\nbegin {}\ntracepoint:syscalls:sys_enter_opena|"
            ],
            ["complete", "rawtracepoint:sched_swi|"],
            ["complete", "fentry:vfs_truncat|"],
            ["complete", format!("{openat} {{ printf(\"%s\", str(args.|")],
            ["complete", format!("{openat} /args->fl| == 0/ {{ }}")],
            [
                "complete",
                "begin {\n  $t = curtask.real_parent;\n  print($t.mm.arg_|\n  exit();\n}"
            ],
            ["complete", "begin { (struct task_str|"],
            ["complete", "begin { @first = 1; @f| }"],
            ["complete", "begin { lhi| }"],
            ["complete", "begin { // lhi|"],
            ["hover", "t:syscalls:sys_enter_ki|ll { }"],
            ["hover", format!("{openat} {{ print(args.df|d); }}")],
            ["hover", "begin { @map[comm] = hi|st(1); }"],
            ["hover", "begin { @m|ap[pid] = count(); }"],
            [
                "hover",
                "// Doubles.\nmacro twice(x) { 2 * x }\nbegin { print(twi|ce(1)); }"
            ],
            [
                "definition",
                "\nmacro twice(x) { 2 * x }\nbegin { print(twi|ce(1)); }"
            ],
            ["format", UNTIDY],
        ]),
    );
    let mut answers = answers.into_iter();
    let mut next = || answers.next().unwrap();
    let [problem] = &next().as_array().unwrap().clone()[..] else {
        panic!("expected one diagnostic");
    };
    assert_eq!(problem["text"], "filenam");
    assert!(
        problem["message"]
            .as_str()
            .unwrap()
            .ends_with("Did you mean 'filename'?")
    );
    assert_eq!(next(), json!([]));
    assert_eq!(next(), json!(["syscalls:"]));
    assert_eq!(next(), json!(["sys_enter_openat", "sys_enter_openat2"]));
    assert_eq!(next(), json!(["sched_switch"]));
    assert_eq!(next(), json!(["vfs_truncate"]));
    assert_eq!(
        next(),
        json!(["__syscall_nr", "dfd", "filename", "flags", "mode"])
    );
    assert_eq!(next(), json!(["flags"]));
    assert_eq!(next(), json!(["arg_end", "arg_lock", "arg_start"]));
    assert!(next().as_array().unwrap().contains(&json!("task_struct")));
    assert_eq!(next(), json!(["@first"]));
    assert_eq!(next(), json!(["lhist"]));
    assert_eq!(next(), json!([]));
    for part in [
        "int sig",
        "dfd: int32",
        "buckets for each power of two",
        "map of uint32 to count()",
        "Doubles.",
    ] {
        let hover = next();
        assert!(
            hover.as_str().unwrap().contains(part),
            "no {part} in {hover}"
        );
    }
    assert_eq!(next(), json!(1));
    assert_eq!(next(), json!(TIDY.trim_end()));
}

#[test]
fn neovim_gets_diagnostics_for_d() {
    let answers = in_neovim(
        "program.d",
        json!([[
            "diagnose",
            "syscall::read:entry /pid == $target/ {\n  @[exename] = count();\n}"
        ]]),
    );
    assert_eq!(answers[0][0]["text"], "exename");
}
