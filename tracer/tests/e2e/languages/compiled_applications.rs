//! Profiles of real programs on HotSpot, Node.js and .NET.

use super::*;

/// Nearly all the samples that have `ours` in them must be whole, and start from `root`. Each of
/// `expected` must be in some sample.
#[track_caller]
fn assert_whole(runtime: Runtime, out: &Output, ours: &str, root: &str, expected: &[&str]) {
    const GAPS: [&str; 5] = [
        "[cut]",
        "[lost]",
        "[unknown]",
        "InterpreterEntryTrampoline;",
        ".dll]",
    ];
    let (mut all, mut whole) = (0, 0);
    for line in out.lines().into_iter().filter(|line| line.contains(ours)) {
        let (stack, count) = line.rsplit_once(' ').unwrap();
        let count: u32 = count.parse().unwrap();
        all += count;
        if stack.contains(root) && !GAPS.iter().any(|gap| stack.contains(gap)) {
            whole += count;
        }
    }
    let name = runtime.name;
    assert!(
        all >= 50 && 100 * whole >= 90 * all,
        "{name}: {whole} of {all} are whole\n{out}"
    );
    for pattern in expected {
        out.matches(pattern);
    }
}

fn profile() -> Cmd {
    sonde(["profile", "-U", "-f", "-F", "499"])
        .under(one_cpu())
        .timeout(240)
}

#[test]
fn javac() {
    for runtime in Runtime::chosen("java") {
        let folder = tempfile::tempdir().unwrap();
        let javac = runtime.prefix().unwrap().join("bin/javac");
        let sources = ["chain.java", "churn.java"].map(source);
        let out = profile()
            .arg("--")
            .arg(javac.display())
            .arg("-d")
            .arg(folder.path().display())
            .args(sources)
            .run();
        let attributing = r"JavaCompiler\.compile \(com/sun/tools/javac/main/JavaCompiler\.java:\d+\);.*Attr\.attribClass ";
        assert_whole(
            runtime,
            &out,
            "com.sun.tools.javac.comp.",
            "javac.Main.main (",
            &[attributing],
        );
    }
}

#[test]
fn tsc() {
    let tsc = conda("typescript=5").join("lib/node_modules/typescript/lib/tsc.js");
    for runtime in Runtime::chosen("node") {
        let node = runtime.program().unwrap();
        let command = [node.display(), tsc.display()];
        let flags = [
            "--noEmit",
            "--allowJs",
            "--lib",
            "es2020",
            &source("chain.js"),
        ];
        let out = profile().arg("--").args(command).args(flags).run();
        let parsing = r"createProgram \([^;]*tsc\.js:\d+\);.*parseSourceFile \(";
        assert_whole(runtime, &out, "tsc.js", "node::Start", &[parsing]);
    }
}

#[test]
fn an_asp_net_service() {
    for runtime in Runtime::chosen("dotnet") {
        let target = ready(run_on(runtime, "shop").arg(600));
        let text = format!(
            "{PLAIN} profile:hz:997 /pid == $1/ {{ @[ustack] = count(); @n++; if (@n >= 600) {{ exit(); }} }}"
        );
        let mut out = in_step_with(&target, script(text)).run();
        let fold = |(stack, count): (String, i64)| {
            let frames = frames(&stack).into_iter().rev();
            let frames = frames.map(|frame| if frame.starts_with("0x") { "" } else { frame });
            format!("{} {count}\n", Vec::from_iter(frames).join(";"))
        };
        out.stdout = out.rows("@").into_iter().map(fold).collect();
        let serving = r"Microsoft\.AspNetCore\..*;Shop\.Search@[^;]*shop\.cs:14;System\.Linq\.";
        assert_whole(
            runtime,
            &out,
            "Microsoft.AspNetCore.",
            "ThreadPoolWorkQueue.Dispatch",
            &[serving],
        );
    }
}
