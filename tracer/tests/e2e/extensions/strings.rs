//! Patterns, paths and joined arguments, against what the C library and the shell make of them.

use std::ffi::CString;

use crate::harness::*;

#[allow(unsafe_code)]
fn fnmatch(pattern: &str, text: &str) -> bool {
    let [pattern, text] = [pattern, text].map(|text| CString::new(text).unwrap());
    // SAFETY: both strings are terminated.
    unsafe { libc::fnmatch(pattern.as_ptr(), text.as_ptr(), 0) == 0 }
}

#[test]
fn glob_agrees_with_fnmatch() {
    on_every_kernel();
    let mut rng = fastrand::Rng::with_seed(9);
    let mut draw = |parts: &[&str], most| -> String {
        (0..rng.usize(..=most))
            .map(|_| parts[rng.usize(..parts.len())])
            .collect()
    };
    let parts = [
        "a", "b", "/", "*", "*", "*", "?", "[ab]", "[!a]", "[]a-b]", "\\*",
    ];
    let mut patterns: Vec<_> = (0..24).map(|_| draw(&parts, 5)).collect();
    let mut texts: Vec<_> = (0..24)
        .map(|_| draw(&["a", "a", "b", "/", "*", "]"], 4))
        .collect();
    patterns.extend(["".into(), format!("*{}*b", "?a".repeat(40))]);
    texts.extend([
        format!("b{}b", "a".repeat(90)),
        format!("{}b", "a".repeat(79)),
    ]);

    let stores = texts
        .iter()
        .enumerate()
        .map(|(at, text)| format!("@t[{at}] = str_concat({text:?}, \"\");"));
    let calls: Vec<_> = patterns
        .iter()
        .map(|pattern| format!("glob($t, {pattern:?})"))
        .collect();
    let out = script(format!(
        "begin {{ {} for $i : 0..{} {{ $t = @t[$i]; print(({})); }} clear(@t); }}",
        String::from_iter(stores),
        texts.len(),
        calls.join(", ")
    ))
    .run();
    let row = |text: &String| {
        let answers = patterns
            .iter()
            .map(|pattern| fnmatch(pattern, text).to_string());
        format!("({})", Vec::from_iter(answers).join(", "))
    };
    out.is(&Vec::from_iter(texts.iter().map(row)).join("\n"));
}

#[test]
fn parts_of_paths_agree_with_the_shell() {
    let paths = [
        "",
        "/",
        "///",
        "a",
        "a/",
        "/a",
        "/a//b//",
        "a/b/c.txt",
        "../x",
    ];
    let each = |path| format!(r#"printf("%s|%s\n", basename("{path}"), dirname("{path}"));"#);
    let shell = program("sh")
        .args([
            "-c",
            r#"for p; do echo "$(basename "$p")|$(dirname "$p")"; done"#,
            "sh",
        ])
        .args(paths)
        .run();
    script(format!("begin {{ {} }}", paths.map(each).concat()))
        .run()
        .is(shell.stdout.trim_end());
}

#[test]
fn descriptors_and_arguments_are_values() {
    on_every_kernel();
    let out = trace(
        r#"t:syscalls:sys_enter_execve /pid == $1/ { @runs[join(args.argv, ",")] = count(); }
        t:syscalls:sys_enter_read /pid == $1 && args.count == 100/ { @reads[fd_path(args.fd), path(fd_file(args.fd))] = count(); }
        t:syscalls:sys_enter_openat /pid == $1 && ends_with(args.filename, "/chore") && starts_with(args.filename, "/no")/ {
          @opens[fd_path(args.dfd), basename(args.filename), fd_path(900), fd_path(1e9)] = count();
        }"#,
        workload("chores").arg("errand").dir("/usr/lib"),
    );
    out.matches(r"^@runs\[/.*/chores,errand\]: 1$");
    assert_eq!(out.value("@reads[/dev/zero, /dev/zero]"), 50);
    assert_eq!(out.value("@opens[/usr/lib, chore, , ]"), 1);
    out.stderr_lacks("WARNING");
}
